"""Verifies that a shield applies to an environment, when it is wrapped and whenever it changes."""

from collections.abc import Iterable
from operator import is_

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from abstraction.adapters.compatibility import find_env_differences
from abstraction.model.controller import Controller
from abstraction.model.shield import TabularShield
from abstraction.rl.base import ViewEnv, ViewVectorEnv
from abstraction.rl.real_envs import find_real_differences
from abstraction.simulation.compatibility import (
    Difference,
    DifferenceKind,
    find_differences,
)
from abstraction.simulation.vector import get_active_wrappers, get_member_envs
from abstraction.simulation.wrappers import get_wrapper_chain
from abstraction.utils.validation import validate_instance

STATE_ATTRIBUTES = frozenset({"state", "s", "_state"})


class ShieldBinding:
    """A shield on a real or an abstract environment, single or vector.

    `state_map` has the shield's state for each state of an abstract environment. It is None for a
    real one, whose observations are located instead.
    """

    def __init__(self, env: gym.Env | VectorEnv, shield: TabularShield | Controller) -> None:
        if hasattr(shield, "to_shield"):  # a decision tree
            shield = shield.to_shield()
        description = "the result of shield(mdp), or its tree"
        self.shield = validate_instance("shield", shield, TabularShield, description)
        self._env = env
        self._views = _find_view_envs(env)
        self.is_asynchronous = isinstance(env.unwrapped, AsyncVectorEnv)
        self.verify()
        self.state_map = self._map_states() if self._views else None
        real_envs = [] if self.is_asynchronous else self._get_real_envs()
        self._cores = [getattr(e.unwrapped, "dynamics", e.unwrapped) for e in real_envs]
        self.take_snapshot()

    def verify(self) -> None:
        """Raise `ValueError` unless the shield was computed for the environment as it is now."""
        source = self.shield.states.source
        if not self._views:
            differences = find_env_differences(source, self._env)
        else:
            differences = _find_wrapper_differences(self._env)
            for view_source in {id(v.states): v.states.source for v in self._views}.values():
                differences += find_differences(source, view_source)
            differences += find_real_differences(source, self._get_real_envs())
        self.shield.validate_differences(differences)

    def take_snapshot(self) -> None:
        """Remember the attributes of the real environments, after their own `step` or `reset`."""
        self._snapshots = [vars(core).copy() for core in self._cores]

    def check_assignments(self) -> set[str]:
        """Verify the shield again if an attribute was assigned since the snapshot.

        Returns the names of those that hold the state, which are not a reason to.
        """
        changed = self._find_assignments()
        if changed - STATE_ATTRIBUTES:
            self.verify()
        if changed:
            self.take_snapshot()
        return changed & STATE_ATTRIBUTES

    def __getstate__(self) -> dict[str, object]:
        """The snapshots compare by identity, and hold what the environments do not pickle."""
        if self._find_assignments() - STATE_ATTRIBUTES:
            self.verify()
        return vars(self) | {"_snapshots": []}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.take_snapshot()

    def _find_assignments(self) -> set[str]:
        changed: set[str] = set()
        for core, snapshot in zip(self._cores, self._snapshots, strict=False):
            current = vars(core)
            is_same_size = len(current) == len(snapshot)
            if not (is_same_size and all(map(is_, current.values(), snapshot.values()))):
                changed |= {k for k, value in current.items() if snapshot.get(k) is not value}
        return changed

    def _get_real_envs(self) -> list[gym.Env]:
        if not self._views:
            return _get_singles([self._env])
        return _get_singles(view.env for view in self._views if hasattr(view, "env"))

    def _map_states(self) -> np.ndarray:
        states = self._views[0].states
        is_shared = all(view.states is states for view in self._views)
        state_map = self.shield.states.find_states(states)
        is_uniform = is_shared or all(
            view.states.grid == states.grid
            and np.array_equal(self.shield.states.find_states(view.states), state_map)
            for view in self._views
        )
        if states.grid != self.shield.states.grid or not is_uniform or (state_map < 0).any():
            raise ValueError(
                f"the shield is for another abstraction ({self.shield.states.grid}) than this "
                f"environment ({states.grid}): compute it from the same MDP, or shield the real "
                "environment"
            )
        return state_map


def _find_view_envs(env: gym.Env | VectorEnv) -> list[ViewEnv | ViewVectorEnv]:
    """Return the abstract or concrete environments in `env`: none if it is a real one."""
    if isinstance(env.unwrapped, ViewVectorEnv):
        return [env.unwrapped]
    cores = [member.unwrapped for member in _get_singles([env])]
    return [core for core in cores if isinstance(core, ViewEnv)]


def _get_singles(envs: Iterable[gym.Env | VectorEnv]) -> list[gym.Env]:
    return [
        single
        for env in envs
        for single in (get_member_envs(env) if isinstance(env, VectorEnv) else [env])
    ]


def _find_wrapper_differences(env: gym.Env | VectorEnv) -> list[Difference]:
    """The shield reads the state from an abstract environment, so only its actions must be kept."""
    layers: list[object] = [*get_active_wrappers(env)] if isinstance(env, VectorEnv) else []
    if not isinstance(env.unwrapped, ViewVectorEnv):
        layers += (layer for single in _get_singles([env]) for layer in get_wrapper_chain(single))
    changing = gym.ActionWrapper, gym.vector.VectorActionWrapper
    names = tuple({type(layer).__name__: None for layer in layers if isinstance(layer, changing)})
    return [Difference(DifferenceKind.WRAPPERS, "the list of wrappers", (), names)] if names else []
