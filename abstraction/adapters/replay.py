"""Verifies that setting an environment's state reproduces the steps of real episodes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from abstraction.adapters.cloning import EnvCloner, SeededEnv
from abstraction.adapters.state_setter import (
    Snapshot,
    StateNotSettableError,
    StateSetter,
    get_stateful_layers,
    take_snapshot,
)
from abstraction.simulation.episodes import STOP, run_episode
from abstraction.simulation.metadata import DEFAULT_STEP_LIMIT, get_step_limit
from abstraction.simulation.rewards import to_scalar_reward
from abstraction.simulation.spaces import Action
from abstraction.simulation.structure import Flattener, Observation
from abstraction.simulation.wrappers import get_opaque_wrappers, get_time_limit

REPLAYED_STEP_COUNT = 300
SURVEYED_STEP_COUNT = 4096  # steps that collect observations and values of scalar attributes
COMPARED_STEP_COUNT = 512  # of those, the steps that are taken with two sets of values
TOLERANCE = 1e-3  # relative to a variable's mean change in a step
ADVICE = "Say how, with Adapter(env, set_state=..., to_state=...)"


class AdapterLike(Protocol):
    """The members of `Adapter` that this module uses."""

    env: gym.Env
    action_values: list[Action]
    flatten: Flattener

    def allowed_actions(self, observation: Observation) -> list[int]: ...

    def create_state_setter(self) -> StateSetter: ...


class _Step(NamedTuple):
    observation: Observation
    action: int
    result: np.ndarray  # the next observation's variables, the reward and `terminated`
    snapshot: Snapshot  # before the step
    seed: tuple[int, int]


def verify_state_setter(adapter: Any) -> None:
    """Raise `StateNotSettableError` unless the observation determines the step of an `Adapter`.

    Real steps are taken again from their observations, in another order. Hidden state that
    rarely has an effect is found by exchanging the values of scalar attributes between steps.
    """
    cloner = EnvCloner(adapter)
    try:
        with cloner.seeded(1) as clone:
            clone.env.create_state_setter()
    except Exception as error:
        raise _create_error(adapter, error) from error
    with cloner.seeded(0) as clone:
        steps = _record_steps(clone, REPLAYED_STEP_COUNT, reseed=True)
        has_varying_attributes = any(step.snapshot != steps[0].snapshot for step in steps)
        survey = _record_steps(clone, SURVEYED_STEP_COUNT * has_varying_attributes, reseed=False)
    tolerance = _compute_tolerance(adapter.flatten, steps)
    try:
        with cloner.seeded(1) as clone:
            _replay_steps(clone, steps, tolerance)
            _exchange_snapshots(clone, survey, tolerance)
    except Exception as error:
        raise _create_error(adapter, error) from error


def create_random_policy(
    adapter: AdapterLike, generator: np.random.Generator
) -> Callable[[Observation, int], object]:
    """Return a `select_action` for `run_episode`: a uniformly random allowed action index."""

    def select_action(observation: Observation, step: int) -> object:
        allowed = adapter.allowed_actions(observation)
        return allowed[int(generator.random() * len(allowed))] if allowed else STOP

    return select_action


def _record_steps(clone: SeededEnv, count: int, reseed: bool) -> list[_Step]:
    """Return at least `count` steps from two or more whole random episodes."""
    generator = np.random.default_rng(count)
    steps: list[_Step] = []
    episode_count = 0
    while count and (len(steps) < count or episode_count < 2):
        steps += _record_episode(clone, generator, len(steps), reseed)
        episode_count += 1
        if not steps:
            raise ValueError("allowed_actions is empty at the start of an episode")
    return steps


def _record_episode(
    clone: SeededEnv, generator: np.random.Generator, offset: int, reseed: bool
) -> Iterator[_Step]:
    env = clone.env
    layers = get_stateful_layers(env.env)
    max_steps = min(get_step_limit(get_time_limit(env)), DEFAULT_STEP_LIMIT)
    records = run_episode(env, create_random_policy(env, generator), max_steps)
    previous: Observation = None
    snapshot: Snapshot = []
    for index, (action, observation, reward, terminated, truncated, _) in enumerate(records):
        if index == 1 or (index and not truncated):  # a time limit may interrupt a repeated action
            result = _flatten_result(env.flatten, observation, reward, terminated)
            yield _Step(previous, action, result, snapshot, (offset, index - 1))
        previous = copy.deepcopy(observation)
        snapshot = take_snapshot(layers)
        if reseed:
            clone.reseed((offset, index))


def _compute_tolerance(flatten: Flattener, steps: Sequence[_Step]) -> np.ndarray:
    results = np.array([step.result for step in steps])
    changes = abs(results[:, :-2] - [flatten(step.observation) for step in steps])
    precision = np.finfo(np.float32).eps * 8 * abs(results).max(axis=0)
    return precision + TOLERANCE * np.r_[changes.mean(axis=0), results[:, -2].std(), 0]


def _replay_steps(clone: SeededEnv, steps: Sequence[_Step], tolerance: np.ndarray) -> None:
    setter = clone.env.create_state_setter()
    for index in np.random.default_rng(0).permutation(len(steps)).tolist():
        step = steps[index]
        clone.reseed(step.seed)
        actual = _repeat_step(clone.env, setter, step)
        if not (abs(actual - step.result) <= tolerance).all():
            raise StateNotSettableError(
                f"{_format_choice(clone.env, step)} gave {_format_result(step.result)} in an "
                f"episode, but {_format_result(actual)} once the state was set. The step depends "
                "on more than what was set: there is hidden state"
            )


def _exchange_snapshots(clone: SeededEnv, steps: Sequence[_Step], tolerance: np.ndarray) -> None:
    """Raise if the result of a step depends on whose scalar attributes the environment has."""
    setter = clone.env.create_state_setter()
    generator = np.random.default_rng(0)

    def compare(step: _Step, other: Snapshot, reseed: bool) -> list[np.ndarray] | None:
        results = []
        for snapshot in (step.snapshot, other):
            setter.use_snapshot(snapshot)
            if reseed:
                clone.reseed(step.seed)
            results.append(_repeat_step(clone.env, setter, step))
        return None if (abs(results[0] - results[1]) <= tolerance).all() else results

    for index in generator.permutation(len(steps))[:COMPARED_STEP_COUNT].tolist():
        step = steps[index]
        other = steps[int(generator.integers(len(steps)))].snapshot
        # Seeding takes longer than a step, and is only needed where the results differ.
        if compare(step, other, False) and (results := compare(step, other, True)):
            names = [
                repr(name)
                for layer, attributes in enumerate(other)
                for name in attributes
                if compare(step, _replace_attribute(step.snapshot, other, layer, name), True)
            ]
            raise StateNotSettableError(
                f"{_format_choice(clone.env, step)} gives {_format_result(results[0])} or "
                f"{_format_result(results[1])}, depending on hidden state in "
                + (f"the attribute {', '.join(names)}" if names else "its attributes")
            )


def _replace_attribute(snapshot: Snapshot, other: Snapshot, layer: int, name: str) -> Snapshot:
    result = list(snapshot)
    result[layer] = snapshot[layer] | {name: other[layer][name]}
    return result


def _repeat_step(adapter: AdapterLike, setter: StateSetter, step: _Step) -> np.ndarray:
    action = adapter.action_values[step.action]
    result = setter.step_from(copy.deepcopy(step.observation), action)
    return _flatten_result(adapter.flatten, *result)


def _flatten_result(
    flatten: Flattener, observation: Observation, reward: object, terminated: bool
) -> np.ndarray:
    return np.array([*flatten(observation), to_scalar_reward(reward), terminated], np.float64)


def _format_choice(adapter: AdapterLike, step: _Step) -> str:
    return f"from the observation {adapter.flatten(step.observation)}, action {step.action}"


def _format_result(result: np.ndarray) -> str:
    termination = " and termination" if result[-1] else ""
    return f"{result[:-2].tolist()} with the reward {result[-2]:g}{termination}"


def _create_error(adapter: gym.Wrapper, error: Exception) -> StateNotSettableError:
    cause = str(error) if isinstance(error, StateNotSettableError) else repr(error)
    wrappers = ", ".join(type(wrapper).__name__ for wrapper in get_opaque_wrappers(adapter.env))
    subject = type(adapter.unwrapped).__name__ + (f" under {wrappers}" if wrappers else "")
    return StateNotSettableError(
        f"cannot set the state of {subject}: {cause.rstrip('.')}. {ADVICE}"
        + (", or remove the wrappers" if wrappers else "")
    )
