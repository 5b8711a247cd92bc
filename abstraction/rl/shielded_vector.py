"""The vector form of `ShieldedEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import ArrayLike

from abstraction.model.controller import Controller
from abstraction.model.shield import TabularShield
from abstraction.rl.base import Info, ViewVectorEnv
from abstraction.rl.shield_binding import ShieldBinding
from abstraction.simulation.spaces import to_box
from abstraction.simulation.vector import get_autoreset_mode
from abstraction.utils.validation import validate_actions


class ShieldedVectorEnv(VectorWrapper):
    """What `ShieldedEnv` returns for a vector environment. Each result has a row for each copy.

    The parameters of an asynchronous environment are verified at each `reset`.
    """

    def __init__(self, env: VectorEnv, shield: TabularShield | Controller) -> None:
        super().__init__(env)
        self._binding = ShieldBinding(env, shield)
        self.shield = self._binding.shield
        if self._binding.state_map is None:
            self._validate_spaces()
        self._states: np.ndarray | None = None
        self._missing = np.zeros(env.num_envs, bool)
        self._needs_reset = np.zeros(env.num_envs, bool)
        self._resets_in_next_step = get_autoreset_mode(env) == AutoresetMode.NEXT_STEP

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        if self._binding.is_asynchronous:
            self._binding.verify()
        self._binding.check_assignments()
        self._needs_reset = self._needs_reset & ~np.asarray((options or {}).get("reset_mask", True))
        observations, info = self.env.reset(seed=seed, options=options)
        return observations, self._update_states(observations, info)

    def step(self, actions: ArrayLike) -> tuple[Any, Any, Any, Any, Info]:
        self._binding.check_assignments()
        shield = self.shield
        states = self._get_current_states()
        requested = validate_actions(actions, self.num_envs, shield.states.source.actions)
        corrected = shield.correct(states, requested)
        is_stepping = ~self._needs_reset
        added = {
            "shield_action": corrected,
            "shield_replaced": (corrected != requested) & is_stepping,
            "shield_sure": shield.sure[states] & ~self._missing & is_stepping,
        }
        observations, rewards, terminated, truncated, info = self.env.step(corrected)
        self._needs_reset = (terminated | truncated) & self._resets_in_next_step
        info = info | added | {f"_{key}": is_stepping.copy() for key in added}
        return observations, rewards, terminated, truncated, self._update_states(observations, info)

    def action_masks(self) -> np.ndarray:
        """Return which actions the shield allows, as booleans of shape (num_envs, actions)."""
        return self.shield.allowed.take(self._get_current_states(), axis=0)

    def allowed_actions(self) -> list[list[int]]:
        """Return the allowed actions of each copy."""
        return [np.flatnonzero(mask).tolist() for mask in self.action_masks()]

    def _validate_spaces(self) -> None:
        """This is all that can be checked of a vector environment that hides its copies."""
        source = self.shield.states.source
        size = to_box(self.single_observation_space).low.size
        action_space = gym.spaces.Discrete(len(source.actions))
        if size != len(source.variables) or self.single_action_space != action_space:
            raise ValueError(
                f"the shield is for {len(source.variables)} variables and {action_space}, not for "
                f"{self.single_observation_space} and {self.single_action_space}"
            )

    def _get_current_states(self) -> np.ndarray:
        if self._states is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._states

    def _update_states(self, observations: Any, info: Info) -> Info:
        state_map = self._binding.state_map
        if state_map is None:
            states = self.shield.states
            self._states, self._missing = states.locate(states.source.flatten_batch(observations))
        else:
            core: Any = self.unwrapped
            is_native = isinstance(core, ViewVectorEnv)
            self._states = state_map[core.state_index if is_native else [*core.call("state_index")]]
            self._missing = info.get("missing", np.zeros(self.num_envs, bool))
        self._binding.take_snapshot()
        mask = self.action_masks().view(np.int8)
        return info | {"action_mask": mask, "_action_mask": np.ones(self.num_envs, bool)}
