"""`ShieldedEnv`: a real or an abstract environment under a shield."""

from copy import copy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.adapters.dynamics_env import EnvLike, to_gymnasium_env
from abstraction.model.controller import Controller
from abstraction.model.shield import TabularShield
from abstraction.rl.base import Info
from abstraction.rl.shield_binding import ShieldBinding
from abstraction.rl.shielded_vector import ShieldedVectorEnv
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.forwarding import AttributeForwarding
from abstraction.simulation.wrappers import strip_transparent_wrappers
from abstraction.utils.validation import validate_action, validate_observation


class ShieldedEnv(AttributeForwarding, gym.Wrapper):
    """Replaces each action that a shield forbids.

    `allowed_actions`, `action_masks()` and `info["action_mask"]` have the allowed actions. After a
    step, `info` also has the "shield_action" that was taken, whether it was "shield_replaced", and
    "shield_sure", which is False outside the winning region. Assignments go to `env`.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        Real, abstract or concrete. For a vector environment, the result is a vector wrapper.
    shield : Shield or DecisionTree
        The result of `shield`, or of compressing that.

    Raises
    ------
    ValueError
        If `env` has other arguments, wrappers, dynamics or safety predicate than `shield` was
        computed for. `reset` and `step` raise it too, after an assignment that makes it so.
    TypeError
        If `shield` is not a shield.
    """

    def __new__(cls, env: object = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(env, VectorEnv):
            return ShieldedVectorEnv(env, *arguments, **options)
        return super().__new__(cls)

    def __init__(self, env: EnvLike, shield: TabularShield | Controller) -> None:
        super().__init__(to_gymnasium_env(env))
        self._binding = ShieldBinding(self.env, shield)
        self.shield = self._binding.shield
        self._masks = self.shield.allowed.astype(np.int8)
        is_real = self._binding.state_map is None
        action_indices = range(self._masks.shape[1])
        # The environment's own actions, unless they are the indices 0, 1, ...
        self._action_values: list[Any] = []
        if is_real and (source := get_env_metadata(self.env)).action_values:
            self._action_values = list(map(source.to_action, action_indices))
        self._action_indices = {} if self._action_values else {i: i for i in action_indices}
        # A kernel keeps its state where an assignment changes no attribute.
        self._is_kernel = is_real and get_compiled_simulator(self.env) is not None
        self._location = _Location()
        self._enable_forwarding()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._binding.check_assignments()
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._update_location(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        state = self._get_current_state()
        action, replaced = self._correct(state, action)
        sure = not self._location.missing and bool(self.shield.sure[state])
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | {"shield_action": action, "shield_replaced": replaced, "shield_sure": sure}
        return observation, reward, terminated, truncated, self._update_location(observation, info)

    def action_masks(self) -> np.ndarray:
        """Return which actions the shield allows now, as booleans."""
        return self.shield.allowed[self._get_current_state()].copy()

    def allowed_actions(self, observation: object = None) -> list[Any]:
        """Return the actions that the shield allows at `observation`, by default the current."""
        state_map = self._binding.state_map
        if observation is None:
            state = self._get_current_state()
        elif state_map is None:
            state = self.shield.states.locate_one(observation)[0]
        else:
            state = state_map[self.env.get_wrapper_attr("state_of")(observation)]
        return list(map(self._to_action, np.flatnonzero(self.shield.allowed[state]).tolist()))

    def is_safe(self, observation: Any) -> bool:
        """Return the real environment's `is_safe`."""
        return self._adapter.is_safe(observation)

    def classify_termination(self, observation: Any, reward: float) -> int:
        """As for `Adapter`."""
        return self._adapter.classify_termination(observation, reward)

    def step_from(self, observation: Any, action: Any) -> tuple[Any, float, bool]:
        """Return the real environment's `step_from`, with a forbidden action replaced."""
        action, _ = self._correct(self.shield.states.locate_one(observation)[0], action)
        step_from = getattr(strip_transparent_wrappers(self.env), "step_from", None)
        if step_from is None:
            return self._adapter.step_from(observation, self._find_nearest_action(action)[0])
        return step_from(observation, action)

    @cached_property
    def _adapter(self) -> Adapter:
        return adapt(self.env)

    def _to_action(self, index: int) -> Any:
        return copy(self._action_values[index]) if self._action_values else index

    def _correct(self, state: int, action: Any) -> tuple[Any, bool]:
        """Return the action to take, and whether it replaces `action`."""
        try:
            index = self._action_indices[action]
            is_listed = True
        except (KeyError, TypeError):
            index, is_listed = self._find_nearest_action(action)
        if self.shield.allowed[state, index]:
            return self._to_action(index), not is_listed
        return self._to_action(int(self.shield.fallback[state])), True

    def _find_nearest_action(self, action: object) -> tuple[int, bool]:
        """Return the index of the shield's nearest action, and whether that equals `action`."""
        if not self._action_values:
            return validate_action(action, self.shield.states.source.actions), True
        values = np.reshape(self._action_values, (len(self._action_values), -1)).astype(float)
        point = validate_observation(action, ("action",) * values.shape[1], "the action")
        index = int(np.square(values - point).sum(axis=1).argmin())
        is_listed = np.allclose(values[index], point, rtol=1e-6, atol=0)
        if not (is_listed or isinstance(self.action_space, gym.spaces.Box)):
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        return index, is_listed

    def _get_current_state(self) -> int:
        """Return the shield's state, also after the environment's state was assigned."""
        location = self._location
        assigned = self._binding.check_assignments()
        if self._binding.state_map is not None:
            if location.state >= 0:
                location.state = self._binding.state_map[self._get_state_index()]
        elif self._is_kernel:
            observation = self.unwrapped.state  # type: ignore[attr-defined]
            if observation.tobytes() != location.observation:
                self._update_location(observation, {})
        elif assigned:
            self._update_location(getattr(self.unwrapped, assigned.pop()), {})
        if location.state < 0:
            raise gym.error.ResetNeeded("call reset() first")
        return location.state

    def _get_state_index(self) -> int:
        return self.unwrapped.state_index  # type: ignore[attr-defined]

    def _update_location(self, observation: Any, info: Info) -> Info:
        location = self._location
        if self._binding.state_map is None:
            location.state, location.missing = self.shield.states.locate_one(observation)
            location.observation = observation.tobytes() if self._is_kernel else b""
        else:
            location.state = self._binding.state_map[self._get_state_index()]
            location.missing = bool(info.get("missing", False))
        self._binding.take_snapshot()
        return info | {"action_mask": self._masks[location.state].copy()}


class _Location:
    state = -1
    missing = False
    observation = b""
