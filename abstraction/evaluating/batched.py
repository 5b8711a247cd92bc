"""Runs episodes on a compiled simulator, thousands at a time."""

from dataclasses import dataclass, replace

import numpy as np

from abstraction.evaluating.monitor import PropertyMonitor
from abstraction.evaluating.recorder import EpisodeRecorder
from abstraction.model.controller import Controller
from abstraction.model.function import FunctionController
from abstraction.results.counterexample import Cause, Counterexample
from abstraction.simulation.episodes import run_batch
from abstraction.simulation.seeding import create_streams
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.status import UNSAFE_NONTERMINAL
from abstraction.utils.jit import jit
from abstraction.utils.random_bits import GOLDEN_GAMMA, splitmix64
from abstraction.utils.validation import validate_actions

MIN_BATCH_SIZE = 256
MAX_BATCH_SIZE = 25_000  # so that a step's Python calls take a small share of its time
FUNCTION_BATCH_SIZE = 8192  # so that a network's activations stay in the processor's cache
MAX_BATCH_STEPS = 2**26  # of all episodes of a batch, which bounds the log of their actions
INITIAL_LOG_LENGTH = 1024  # in steps
EPISODE_STREAM = 0  # the purpose of the stream that a kernel's `reset` and `step` draw from


class EpisodeNoise:
    """The noise that a compiled environment draws after ``reset(seed=seed)``, for each seed.

    A stream gives the noise of the start and then that of each step. Noise that is held for the
    episode also precedes the start, where it stands for the previous episode.
    """

    def __init__(self, simulator: Simulator, seeds: np.ndarray) -> None:
        self._streams = create_streams(seeds, EPISODE_STREAM)
        self._start_size = simulator.start_noise_size
        self._step_size = simulator.noise_size
        self._start_offset = simulator.noise_size if simulator.holds_noise else 0
        self._stride = simulator.noise_size - self._start_offset

    def draw_start(self) -> np.ndarray:
        """Return the noise of all starts, as (start_noise_size, n)."""
        episodes = np.arange(len(self._streams), dtype=np.uint32)
        return _draw_noise(self._streams, episodes, self._start_offset, self._start_size)

    def draw_step(self, episodes: np.ndarray, step: int) -> np.ndarray:
        """Return the noise of `episodes` at `step`, as (noise_size, len(episodes))."""
        offset = self._start_offset + self._start_size + step * self._stride
        return _draw_noise(self._streams, episodes, offset, self._step_size)


@dataclass(frozen=True, eq=False)
class BatchRunner:
    """The task that runs `controller` for episodes of at most `max_steps` steps."""

    simulator: Simulator
    controller: Controller
    max_steps: int
    monitor: PropertyMonitor | None

    @property
    def task_size(self) -> int:
        """The number of episodes of one task."""
        is_function = isinstance(self.controller, FunctionController)
        size = FUNCTION_BATCH_SIZE if is_function else MAX_BATCH_SIZE
        return max(min(size, MAX_BATCH_STEPS // self.max_steps), MIN_BATCH_SIZE)

    def __call__(self, first_seed: int, count: int) -> EpisodeRecorder:
        """Run the episodes of `count` consecutive seeds. Counterexamples need `complete`."""
        simulator = self.simulator
        source = simulator.source
        controller = self.controller.seeded(np.random.Generator(np.random.SFC64(first_seed)))
        noise = EpisodeNoise(simulator, np.arange(first_seed, first_seed + count))
        starts = simulator.start(noise.draw_start())
        safe = simulator.is_safe(starts)
        recorder = EpisodeRecorder(count, self.monitor)
        recorder.add_starts(np.arange(count, dtype=np.uint32), starts, safe)

        action_count = len(source.actions)
        action_log = np.empty((INITIAL_LOG_LENGTH, count), np.min_scalar_type(action_count - 1))
        memory = controller.create_memory(count)
        unsafe = ~safe
        missing = np.zeros(count, bool)

        def get_inputs(
            observations: np.ndarray, episodes: np.ndarray, step: int
        ) -> tuple[np.ndarray, np.ndarray]:
            nonlocal missing, action_log
            if controller.has_memory:
                running_memory = memory[episodes]
                actions, missing = controller.decide_with_memory(
                    observations, step, running_memory, unsafe[episodes]
                )
                memory[episodes] = running_memory
            else:
                actions, missing = controller.decide(observations, step)
            actions = _to_indices(actions, len(episodes), source.actions)
            missing = np.ascontiguousarray(missing, bool)
            if missing.shape != episodes.shape:
                raise ValueError(
                    f"{type(controller).__name__}.decide must return a mask of the shape "
                    f"{episodes.shape} as its second result, got {missing.shape}"
                )
            if step == len(action_log):
                action_log = np.vstack([action_log, action_log])
            if not _log_actions(action_log[step], episodes, actions, action_count):
                validate_actions(actions, len(episodes), source.actions)
            return actions, noise.draw_step(episodes, step)

        for episodes, steps in run_batch(simulator, starts, get_inputs, self.max_steps):
            recorder.add_steps(episodes, steps, missing)
            if controller.has_memory:
                unsafe[episodes] = steps.status == UNSAFE_NONTERMINAL

        def create_counterexample(episode: int, cause: Cause) -> Counterexample:
            actions = action_log[: recorder.outcomes.lengths[episode], episode].astype(np.int32)
            return Counterexample(
                first_seed + episode, np.empty(0), actions, cause, source.variables
            )

        recorder.keep_counterexamples(create_counterexample)
        return recorder

    def complete(self, counterexample: Counterexample) -> Counterexample:
        """Replay a task's counterexample to add its observations, and convert its actions."""
        indices = counterexample.actions
        noise = EpisodeNoise(self.simulator, np.array([counterexample.seed]))
        start = self.simulator.start(noise.draw_start())
        steps = run_batch(
            self.simulator,
            start,
            lambda _, episodes, step: (indices[step : step + 1], noise.draw_step(episodes, step)),
            len(indices),
        )
        observations = np.hstack([start, *(result.observations for _, result in steps)]).T
        actions = np.array([self.simulator.source.to_action(index) for index in indices.tolist()])
        return replace(counterexample, observations=observations, actions=actions)


def _to_indices(actions: np.ndarray, count: int, names: tuple[str, ...]) -> np.ndarray:
    """Return a contiguous int32 vector. One that already is may still be out of range."""
    if type(actions) is np.ndarray and actions.dtype == np.int32 and actions.shape == (count,):
        return np.ascontiguousarray(actions)
    return validate_actions(actions, count, names).astype(np.int32)


@jit
def _draw_noise(streams: np.ndarray, episodes: np.ndarray, offset: int, size: int) -> np.ndarray:
    """Return the numbers `offset` to `offset + size - 1` of `next_uniform` for each stream."""
    noise = np.empty((size, len(episodes)))
    for j in range(size):
        increment = np.uint64(offset + j + 1) * GOLDEN_GAMMA
        for i in range(len(episodes)):
            bits = splitmix64(streams[episodes[i]] + increment)
            noise[j, i] = np.int64(bits >> np.uint64(11)) * 2.0**-53
    return noise


@jit
def _log_actions(
    log: np.ndarray, episodes: np.ndarray, actions: np.ndarray, action_count: int
) -> bool:
    """Store the actions by episode, and return whether all are valid indices."""
    is_identity = len(episodes) == len(log)
    highest = np.uint32(0)
    for i in range(len(episodes)):
        log[np.uint64(i) if is_identity else np.uint64(episodes[i])] = actions[i]
        highest = max(highest, np.uint32(actions[i]))
    return bool(highest < action_count)
