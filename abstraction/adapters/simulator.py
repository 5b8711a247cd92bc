"""A `Simulator` that calls an environment's Python methods, one observation at a time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.cloning import EnvCloner
from abstraction.adapters.description import describe_env
from abstraction.adapters.dynamics_env import DynamicsEnv, EnvLike
from abstraction.adapters.state_setter import Transition
from abstraction.adapters.time_limit import measure_time_limit
from abstraction.partition.grid import Grid
from abstraction.simulation.rewards import to_scalar_reward
from abstraction.simulation.simulator import Simulator, StepBatch
from abstraction.simulation.status import DONE, RUNNING, UNSAFE_NONTERMINAL
from abstraction.simulation.structure import Observation, unbatch


class PythonSimulator(Simulator):
    """Its batch methods work on the instance that `seeded` yields, which has a copy as `env`."""

    compiled = False
    noise_size = 0
    start_noise_size = 0
    env: Adapter

    def __init__(self, env: EnvLike) -> None:
        self.adapter = adapt(env)
        self.source = describe_env(env)
        self.space = self.adapter.observation_space
        self.restricts_actions = self.adapter.get_action_filter() is not None
        self.cloner = EnvCloner(self.adapter)
        self.is_process_bound = bool(self.cloner.pickle_error)

    def check_state_setter(self) -> None:
        """Raise `StateNotSettableError` unless `step` reproduces real steps."""
        self.adapter.check()

    def update_time_limit(self) -> None:
        """Lower the time limit in `source` to the step at which episodes are in fact truncated."""
        if isinstance(self.adapter.unwrapped, DynamicsEnv):
            return
        if limit := measure_time_limit(self.cloner):
            limit = min(limit, self.source.time_limit or limit)
            self.source = replace(self.source, time_limit=limit)

    @contextmanager
    def seeded(self, *seed: int) -> Iterator[Self]:
        with self.cloner.seeded(*seed) as clone:
            simulator = copy.copy(self)
            simulator.env = clone.env
            yield simulator

    def default_grid(self, coarse: bool) -> Grid | None:
        with self.cloner.seeded(0) as clone:
            core = clone.env.unwrapped
            get_grid = getattr(core, "default_grid", None)
            return get_grid(coarse) if get_grid and core.observation_space == self.space else None

    def start(self, noise: np.ndarray) -> np.ndarray:
        starts = [self.env.flatten(self.env.reset()[0]) for _ in range(noise.shape[1])]
        for start in starts:
            if len(start) != len(self.source.variables):
                raise ValueError(f"reset gave {start}, which does not fit {self.space}")
        return self.round_values(np.array(starts, np.float64)).T.copy()

    def step(
        self, observations: np.ndarray, actions: np.ndarray, noise: np.ndarray, out: StepBatch
    ) -> None:
        taken = slice(None) if actions.min() >= 0 else np.flatnonzero(actions >= 0)
        out.observations[:] = observations
        out.rewards[:] = 0
        out.status[:] = DONE
        observations = observations[:, taken]
        actions = actions[taken]
        if not len(actions):
            return
        try:
            successors, rewards, status = self._run_steps(observations, actions)
        except _StepError as error:
            index, cause = error.args
            raise ValueError(
                f"from the state {observations[:, index].tolist()}, action {actions[index]} {cause}"
            ) from error.__cause__
        out.observations[:, taken] = self.round_values(successors).T
        out.rewards[taken] = rewards
        out.status[taken] = status

    def is_safe(self, observations: np.ndarray) -> np.ndarray:
        predicate = self.env.get_safety_predicate()
        if predicate is None:
            return np.ones(observations.shape[1], bool)
        return np.fromiter(self._map_method("is_safe", predicate, observations), bool)

    def allowed(self, observations: np.ndarray) -> np.ndarray:
        count = observations.shape[1]
        action_count = len(self.source.actions)
        action_filter = self.env.get_action_filter()
        if action_filter is None:
            return np.ones((count, action_count), bool)
        results = self._map_method("allowed_actions", action_filter, observations)
        if set(map(type, results)) != {list}:
            results = list(map(list, results))
        if all_equal := results.count(results[0]) == count:
            results = results[:1]
        actions = list(chain.from_iterable(results))
        validate_allowed_actions(set(actions), action_count)
        mask = np.zeros((len(results), action_count), bool)
        rows = np.repeat(np.arange(len(results)), np.fromiter(map(len, results), int))
        mask[rows, np.array(actions, int)] = True
        return np.repeat(mask, count, axis=0) if all_equal else mask

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return float64 `values` rounded to the dtype of the observations."""
        dtype = np.dtype(self.source.dtype)
        return values.astype(dtype).astype(np.float64) if dtype.kind == "f" else values

    @cached_property
    def _step_from(self) -> Transition:
        return self.env.create_transition()

    def _run_steps(self, observations: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the successors (n, variables), rewards and status. This is the inner loop."""
        step_from = self._step_from
        is_safe = self.env.get_safety_predicate()
        classify_termination = self.env.classify_termination
        flatten = self.env.flatten
        size = len(observations)
        is_vector = self.source.structure is None and len(self.source.shape or ()) == 1
        vector_type = np.ndarray if is_vector else None
        values: list[Any] = []  # copied at once, since an environment may reuse its array
        rewards: list[Any] = []
        status = np.full(len(actions), RUNNING, np.uint8)
        expected_length = 0
        try:
            for observation, action in zip(self._unbatch(observations), actions.tolist()):  # noqa: B905
                successor, reward, terminated = step_from(observation, action)
                if type(successor) is vector_type:
                    values += successor.tolist()
                else:
                    values += successor if is_vector else flatten(successor)
                expected_length += size
                if len(values) != expected_length:
                    raise _StepError(
                        len(rewards), f"gave {flatten(successor)}, which is not {size} numbers"
                    )
                if terminated:
                    status[len(rewards)] = classify_termination(successor, reward)
                elif is_safe and not is_safe(successor):
                    status[len(rewards)] = UNSAFE_NONTERMINAL
                rewards.append(reward)
        except _StepError:
            raise
        except Exception as error:
            method = "is_safe" if expected_length > size * len(rewards) else "step_from"
            raise _StepError(len(rewards), f"failed in {method} with {error!r}") from error
        return (
            _convert_numbers(values, size, _to_scalar_variable).reshape(-1, size),
            _convert_numbers(rewards, 1, to_scalar_reward),
            status,
        )

    def _unbatch(self, observations: np.ndarray) -> list[Observation]:
        """Return the environment's own observations, in new memory that it may modify."""
        return unbatch(self.source.to_observations(observations))

    def _map_method(
        self, name: str, method: Callable[[Observation], Any], observations: np.ndarray
    ) -> list[Any]:
        results: list[Any] = []
        try:
            results += map(method, self._unbatch(observations))
        except Exception as error:
            state = observations[:, len(results)].tolist()
            raise ValueError(f"at the state {state}, {name} failed with {error!r}") from error
        return results

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "adapter"}


def validate_allowed_actions(actions: set[Any], action_count: int) -> None:
    """Raise `ValueError` unless the `actions` that `allowed_actions` gave are action indices."""
    if any(isinstance(a, bool | np.bool_) or a not in range(action_count) for a in actions):
        raise ValueError(
            f"allowed_actions must list actions from 0 to {action_count - 1}, but it gave "
            f"{sorted(actions)}"
        )


class _StepError(Exception):
    """Its arguments are the index of the step in the batch, and the cause."""


def _to_scalar_variable(value: object) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"an observation must consist of numbers, not {value!r}")
    return array.item()


def _convert_numbers(
    values: list[Any], values_per_step: int, convert: Callable[[object], float]
) -> np.ndarray:
    try:
        return np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError):
        numbers: list[float] = []
    try:
        numbers += map(convert, values)
    except ValueError as error:
        raise _StepError(len(numbers) // values_per_step, f"is invalid: {error}") from None
    return np.array(numbers, np.float64)
