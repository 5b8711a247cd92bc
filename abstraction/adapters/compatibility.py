"""Compares a live environment with the one that a model, policy or shield was computed for."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import gymnasium as gym
from gymnasium.vector import VectorEnv

from abstraction.adapters.dispatch import create_simulator, get_env_metadata
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.simulation.compatibility import Difference, DifferenceKind, find_differences
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.fingerprint import Fingerprint
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.probes import repeat_probes
from abstraction.simulation.vector import get_active_wrappers, get_member_envs


def find_env_differences(
    expected: EnvMetadata, env: EnvLike | VectorEnv | list[gym.Env]
) -> list[Difference]:
    """Return how `env` differs from `expected`, in any of its copies if it is a vector or a list.

    It covers the arguments, the actions, the wrappers, the safety predicate and the dynamics.
    Raises as `find_differences` does.
    """
    if not isinstance(env, VectorEnv):
        return _compare_members(expected, env if isinstance(env, list) else [env])
    differences = _compare_members(expected, get_member_envs(env))
    if names := tuple(type(wrapper).__name__ for wrapper in get_active_wrappers(env)):
        name = "the list of vector wrappers"
        differences.append(Difference(DifferenceKind.WRAPPERS, name, (), names))
    return differences


def _compare_members(expected: EnvMetadata, members: Sequence[EnvLike]) -> list[Difference]:
    differences: list[Difference] = []
    probed: list[tuple[type, EnvMetadata]] = []
    for env in members:
        actual = get_env_metadata(env)
        if (type(getattr(env, "unwrapped", env)), actual) in probed:
            continue
        probed.append((type(getattr(env, "unwrapped", env)), actual))
        found = find_differences(expected, actual)
        if expected.fingerprint is not None and all(each.preserves_safety for each in found):
            # `unlucky` changes the results of the probes, so they run without it.
            restored = {d.name: d.expected for d in found if d.kind is DifferenceKind.ARGUMENT}
            fingerprint = _probe(env, expected.fingerprint, restored)
            actual = replace(actual, arguments=actual.arguments | restored, fingerprint=fingerprint)
            found += find_differences(expected, actual)
        differences += (each for each in found if each not in differences)
    return differences


def _probe(env: EnvLike, recorded: Fingerprint, arguments: dict[str, object]) -> Fingerprint | None:
    """Repeat the probes on `env` with other `arguments`, unless it cannot run them."""
    if recorded.compiled:
        core = copy.copy(getattr(env, "unwrapped", env))
        for name, value in arguments.items():
            setattr(core, name, value)
        kernel = get_compiled_simulator(core)
        return None if kernel is None else repeat_probes(kernel, recorded)
    # Running a policy needs no settable state, so `env` may lack the `Adapter` that set it.
    with suppress(ValueError):
        simulator = create_simulator(env, verify=False)
        if not simulator.compiled and not arguments:
            return repeat_probes(simulator, recorded)
    return None
