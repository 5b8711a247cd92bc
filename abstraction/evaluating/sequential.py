"""Runs episodes one at a time, through an environment's own `reset` and `step`."""

import random
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abstraction.adapters.adapter import Adapter
from abstraction.adapters.cloning import SeededEnv
from abstraction.evaluating.monitor import PropertyMonitor
from abstraction.evaluating.outcomes import TRUNCATED_FLAG
from abstraction.evaluating.recorder import EpisodeRecorder
from abstraction.model.controller import Controller
from abstraction.model.function import FunctionController
from abstraction.results.counterexample import Cause, Counterexample
from abstraction.simulation.episodes import run_episode
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.rewards import to_scalar_reward
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import RUNNING, UNSAFE, UNSAFE_NONTERMINAL
from abstraction.utils.validation import validate_action

MIN_TASK_SIZE = 16  # in episodes
TASK_STEPS = 2**13  # of all episodes of a task
MAX_TASK_VALUES = 2**24  # of all its observations

type PolicyLike = Controller | Callable[[Any], Any]
# From (observation, step, whether the observation is unsafe) to (action, missing).
type ActionFunction = Callable[[Any, int, bool], tuple[Any, bool]]


class Trajectory(NamedTuple):
    """An episode of n steps."""

    seed: int
    observations: np.ndarray  # (n + 1, variables) float64
    actions: list[Any]  # n, as the environment takes them
    rewards: np.ndarray  # (n,) float64
    status: np.ndarray  # (n + 1,) uint8, of each observation
    missing: np.ndarray  # (n,) bool
    truncated: bool  # by the environment, before the limit on steps


@dataclass(frozen=True, eq=False)
class SequentialRunner:
    """The task that runs `policy` for episodes of at most `max_steps` steps.

    Attributes
    ----------
    open_env : callable
        From a seed to a context manager for the adapted environment or a copy of it.
    source : EnvMetadata
    is_adapter : bool
        Whether the user's environment is the `Adapter` itself, so that actions are indices.
    policy : Controller or callable
    max_steps : int
    monitor : PropertyMonitor or None
    """

    open_env: Callable[[int], AbstractContextManager[SeededEnv]]
    source: EnvMetadata
    is_adapter: bool
    policy: PolicyLike
    max_steps: int
    monitor: PropertyMonitor | None = None

    @property
    def task_size(self) -> int:
        """The number of episodes of one task."""
        size = max(TASK_STEPS // self.max_steps, MIN_TASK_SIZE)
        episode_values = self.max_steps * len(self.source.variables)
        return min(size, max(MAX_TASK_VALUES // episode_values, 1))

    def __call__(self, first_seed: int, count: int) -> EpisodeRecorder:
        """Run the episodes of `count` consecutive seeds."""
        recorder = EpisodeRecorder(count, self.monitor)
        trajectories = list(self.iter_trajectories(first_seed, count))
        indices = np.arange(count, dtype=np.uint32)
        starts = np.array([each.observations[0] for each in trajectories]).T.copy()
        safe = np.array([each.status[0] == RUNNING for each in trajectories])
        recorder.add_starts(indices, starts, safe)
        steps = StepBatch(
            np.concatenate([each.observations[1:] for each in trajectories]).T.copy(),
            np.concatenate([each.rewards for each in trajectories]),
            np.concatenate([each.status[1:] for each in trajectories]),
        )
        episodes = np.repeat(indices, [len(each.actions) for each in trajectories])
        recorder.add_steps(episodes, steps, np.concatenate([each.missing for each in trajectories]))
        recorder.outcomes.flags[[each.truncated for each in trajectories]] |= TRUNCATED_FLAG

        def create_counterexample(episode: int, cause: Cause) -> Counterexample:
            seed, observations, actions, *_ = trajectories[episode]
            if len(set(map(np.shape, actions))) > 1:  # such as 0 beside [1]
                actions = list(map(np.ravel, actions))
            return Counterexample(
                seed, observations, np.array(actions), cause, self.source.variables
            )

        recorder.keep_counterexamples(create_counterexample)
        return recorder

    def complete(self, counterexample: Counterexample) -> Counterexample:
        """Return a task's counterexample, which is complete."""
        return counterexample

    def iter_trajectories(self, first_seed: int, count: int) -> Generator[Trajectory]:
        """Yield the episodes of `count` consecutive seeds."""
        with self.open_env(first_seed) as seeded:
            start_episode = self._prepare_policy(first_seed)
            for seed in range(first_seed, first_seed + count):
                yield self._run_episode(seeded.env, start_episode(), seed)

    def _run_episode(self, adapter: Adapter, act: ActionFunction, seed: int) -> Trajectory:
        is_safe = adapter.get_safety_predicate()
        flatten = adapter.flatten if self.source.structure else np.array
        observations, actions, rewards, status, missing = [], [], [], list[int](), []

        def select_action(observation: Any, step: int) -> Any:
            action, is_missing = act(observation, step, status[-1] != RUNNING)
            actions.append(action.copy() if type(action) is np.ndarray else action)
            missing.append(is_missing)
            return action

        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002 (the environment may draw from it)
        env = adapter if self.is_adapter else adapter.env
        for record in run_episode(env, select_action, self.max_steps, seed):
            _, observation, reward, terminated, truncated, _ = record
            observations.append(flatten(observation))
            rewards.append(reward if type(reward) is float else to_scalar_reward(reward))
            status.append(
                RUNNING if is_safe is None or is_safe(observation) else UNSAFE_NONTERMINAL
            )
        truncated = bool(truncated) and len(actions) < self.max_steps
        if terminated:
            ending = adapter.classify_termination(observation, rewards[-1])
            # Some environments also report termination at their own time limit.
            status[-1] = ending if ending == UNSAFE or not truncated else status[-1]
        return Trajectory(
            seed,
            _stack_rows(observations),
            actions,
            np.array(rewards[1:]),
            np.array(status, np.uint8),
            np.array(missing, bool),
            truncated,
        )

    def _prepare_policy(self, seed: int) -> Callable[[], ActionFunction]:
        """Return a function that starts an episode of the policy."""
        policy = self.policy
        source = self.source
        if isinstance(policy, Controller) and not isinstance(policy, FunctionController):
            controller = policy.seeded(np.random.Generator(np.random.SFC64(seed)))
            return lambda: _start_controller(controller, source)

        # A function's actions go to the environment as they are: they may be continuous.
        def act(observation: Any, step: int, unsafe: bool) -> tuple[Any, bool]:
            if isinstance(policy, FunctionController):
                action = policy.compute_actions(source.flatten(observation)[:, None])[0]
            else:
                action = policy(observation)
            return validate_action(action, source.actions) if self.is_adapter else action, False

        return lambda: act


def _start_controller(controller: Controller, source: EnvMetadata) -> ActionFunction:
    memory = controller.create_memory(1) if controller.has_memory else None
    action_count = len(source.actions)
    controller.reset()

    def act(observation: Any, step: int, unsafe: bool) -> tuple[Any, bool]:
        if memory is None:
            point = source.flatten(observation) if source.structure else observation
            index, missing = controller.decide_one(point, step)
        else:
            point = source.flatten(observation)[:, None]
            (index,), (missing,) = controller.decide_with_memory(
                point, step, memory, np.array([unsafe])
            )
        if type(index) is not int or not 0 <= index < action_count:
            index = validate_action(index, source.actions)
        return source.to_action(index), missing

    return act


def _stack_rows(values: list[Any]) -> np.ndarray:
    """Return `values` as the rows of a float64 matrix, even if their shapes differ."""
    try:
        return np.array(values, np.float64).reshape(len(values), -1)
    except ValueError:
        return np.array(list(map(np.ravel, values)), np.float64)
