"""Random rollouts, which show where an environment goes before its grid is chosen.

Each episode repeats its actions with a probability of its own, since a new random action at each
step stays near the start.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from abstraction.adapters.simulator import PythonSimulator
from abstraction.adapters.trajectories import record_trajectories
from abstraction.simulation.episodes import run_batch
from abstraction.simulation.metadata import get_step_limit
from abstraction.simulation.simulator import NOT_TAKEN, Simulator, StepBatch
from abstraction.simulation.status import DONE, UNSAFE

COMPILED_STEP_COUNT = 2**18
PYTHON_STEP_COUNT = 2**14
MIN_EPISODE_COUNT = 32


class RandomRollouts(NamedTuple):
    """The observations from which random episodes took a step."""

    observations: np.ndarray  # (variables, n)
    steps_to_failure: np.ndarray  # (n,): infinite unless the episode terminated unsafely
    termination_rate: float  # the share of the episodes that terminated


def run_random_rollouts(
    simulator: Simulator, seed: int, perturb: Callable[[np.ndarray], np.ndarray] | None = None
) -> RandomRollouts:
    """Run random episodes in batches, with `simulator.step`.

    `perturb` moves the observations after each step, and ends an episode by returning NaN.
    """
    generator = np.random.default_rng(seed)
    remaining = COMPILED_STEP_COUNT if simulator.compiled else PYTHON_STEP_COUNT
    time_limit = get_step_limit(simulator.source.time_limit)
    episode_count = max(remaining // time_limit, MIN_EPISODE_COUNT)
    max_steps = min(time_limit, remaining // MIN_EPISODE_COUNT)
    batches = []
    with simulator.seeded(seed) as seeded:
        while remaining > 0:
            batches.append(_run_random_batch(seeded, generator, episode_count, max_steps, perturb))
            remaining -= len(batches[-1].steps_to_failure)
    observations, steps_to_failure, rates = zip(*batches, strict=True)
    return RandomRollouts(np.hstack(observations), np.hstack(steps_to_failure), np.mean(rates))


def run_random_episodes(simulator: PythonSimulator, seed: int) -> RandomRollouts:
    """Run random episodes one by one, with the environment's `reset` and `step`."""
    agent = _RepeatingAgent(simulator, np.random.default_rng(seed))
    with simulator.seeded(seed) as seeded:
        trajectories = record_trajectories(seeded, agent, PYTHON_STEP_COUNT)
    starts = trajectories.episode_starts
    ends = np.r_[starts[1:], len(trajectories.status)] - 1
    last_status = trajectories.status[ends]
    failure_indices = np.repeat(np.where(last_status == UNSAFE, ends, np.inf), ends - starts + 1)
    running = np.flatnonzero(trajectories.status < UNSAFE)
    return RandomRollouts(
        trajectories.observations.take(running, axis=1),
        failure_indices[running] - running,
        float(np.mean(last_status >= UNSAFE)),
    )


def step_randomly(
    simulator: Simulator, observations: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, StepBatch]:
    """Take a random allowed action from each observation. Return the actions and the result."""
    count = observations.shape[1]
    priorities = generator.random((count, len(simulator.source.actions)))
    actions = _select_actions(simulator, observations, priorities)
    result = StepBatch.empty(*observations.shape)
    simulator.step(observations, actions, generator.random((simulator.noise_size, count)), result)
    result.check(observations, actions)
    return actions, result


def _run_random_batch(
    simulator: Simulator,
    generator: np.random.Generator,
    count: int,
    max_steps: int,
    perturb: Callable[[np.ndarray], np.ndarray] | None,
) -> RandomRollouts:
    starts = simulator.start(generator.random((simulator.start_noise_size, count)))
    switch_probabilities = _draw_switch_probabilities(generator, max_steps, count)
    priorities = generator.random((count, len(simulator.source.actions)))
    inputs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def get_inputs(
        observations: np.ndarray, episodes: np.ndarray, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        switching = episodes[generator.random(len(episodes)) < switch_probabilities[episodes]]
        priorities[switching] = generator.random((len(switching), priorities.shape[1]))
        actions = _select_actions(simulator, observations, priorities[episodes])
        inputs.append((observations, actions, episodes))
        return actions, generator.random((simulator.noise_size, len(episodes)))

    failure_steps = np.full(count, np.inf)
    terminated_count = 0
    for episodes, result in run_batch(simulator, starts, get_inputs, max_steps):
        result.check(*inputs[-1][:2])
        failure_steps[episodes[result.status == UNSAFE]] = len(inputs)
        terminated_count += int(np.count_nonzero(result.status >= UNSAFE))
        if perturb is not None:
            result.observations[:] = perturb(result.observations)
            result.status[np.isnan(result.observations[0])] = DONE
    return RandomRollouts(
        np.hstack([observations for observations, _, _ in inputs]),
        np.hstack([failure_steps[episodes] - step for step, (*_, episodes) in enumerate(inputs)]),
        terminated_count / count,
    )


def _draw_switch_probabilities(
    generator: np.random.Generator, max_steps: int, count: int
) -> np.ndarray:
    return (2.0 * max_steps) ** -(generator.random(count) ** 2)


def _select_actions(
    simulator: Simulator, observations: np.ndarray, priorities: np.ndarray
) -> np.ndarray:
    """Return the allowed action with the highest of the (n, actions) `priorities` in [0, 1)."""
    allowed = simulator.allowed(observations)
    actions = (priorities + allowed).argmax(axis=1).astype(np.int32)
    if simulator.restricts_actions:
        actions[~allowed.any(axis=1)] = NOT_TAKEN
    return actions


class _RepeatingAgent:
    """Repeats its last action while that is allowed, until it switches at random."""

    def __init__(self, simulator: Simulator, generator: np.random.Generator) -> None:
        self.generator = generator
        time_limit = get_step_limit(simulator.source.time_limit)
        self.max_steps = min(time_limit, PYTHON_STEP_COUNT // MIN_EPISODE_COUNT)
        self.switch_probability = 1.0
        self.action = -1

    def __call__(self, values: list[float], allowed: Sequence[int], step: int) -> int | None:
        if step == 0:
            self.action = -1
            (self.switch_probability,) = _draw_switch_probabilities(
                self.generator, self.max_steps, 1
            )
        if self.action not in allowed or self.generator.random() < self.switch_probability:
            self.action = allowed[int(self.generator.random() * len(allowed))]
        return self.action if step < self.max_steps else None
