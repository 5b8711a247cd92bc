"""`ConcreteEnv`: the real environment, observed as its abstraction is."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
from gymnasium.wrappers import TimeLimit

from abstraction.adapters.dynamics_env import EnvLike, to_gymnasium_env
from abstraction.api.mdp import MDP
from abstraction.model.states import SINKS
from abstraction.partition.lookup import create_cell_encoder
from abstraction.rl.base import Info, ViewEnv
from abstraction.rl.observations import ObsType
from abstraction.rl.property_envs import AcceptsProperty
from abstraction.rl.real_envs import (
    find_real_differences,
    get_safety_adapter,
    number_actions,
    report_differences,
)
from abstraction.rl.state_mapping import create_view, get_model_view, get_true_labels, locate_states
from abstraction.rl.state_table import UNKNOWN, create_state_table
from abstraction.rl.view import INIT
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.forwarding import AttributeForwarding
from abstraction.simulation.status import GOAL, RUNNING, UNSAFE, UNSAFE_NONTERMINAL
from abstraction.simulation.wrappers import get_time_limit

if TYPE_CHECKING:
    from stormvogel.model import Model


class ConcreteEnv(AcceptsProperty, AttributeForwarding, ViewEnv):
    """A real environment with the observations and actions of `AbstractEnv` or `ModelEnv`.

    Rewards and termination are the real ones. `info` gains the "state", its "action_mask", the
    "labels" of the real "observation", and "missing": whether the model lacks this state, so that
    the nearest stands in. Assignments, as to `state` or a parameter, go to `env`.

    Parameters
    ----------
    env : gymnasium.Env
    model : MDP or stormvogel.Model
        An abstraction of `env`, or the result of its `to_stormvogel()`.
    obs_type : {"index", "valuations", "centre"}
        As for `AbstractEnv`.
    property : str, optional
        As for `AbstractEnv`. It needs an MDP as `model`.

    Raises
    ------
    ValueError
        If `model` is of another environment, or has other actions.

    Warns
    -----
    UserWarning
        If the arguments, wrappers, safety predicate or dynamics of `env` differ.
    """

    model_parameter = "model"

    def __init__(
        self,
        env: EnvLike,
        model: "MDP | Model",
        obs_type: ObsType = "index",
        *,
        property: str | None = None,
    ) -> None:
        env = to_gymnasium_env(env)
        super().__init__(create_view(model, obs_type))
        states = self.states
        self.env = number_actions(env, states.source)
        report_differences(find_real_differences(states.source, [self.env]))
        self.metadata = self.env.metadata
        self.render_mode = self.env.render_mode
        self._is_kernel = get_compiled_simulator(self.env) is not None
        self._model_view = get_model_view(self.view)
        self._state_table = create_state_table(states)
        # With labels there are several sinks of each name, so the observation decides.
        self._sinks = {
            status: UNKNOWN if states.labels else states.sinks[name]
            for status, name in enumerate(SINKS, UNSAFE)
        }
        self._start = None if states.start_point is None else states.start_point.tolist()
        self._bind_methods()
        self._enable_forwarding()

    @property
    def time_limit(self) -> int | None:
        return get_time_limit(self.env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self._reset(seed=seed, options=options)
        if seed is not None:
            super().reset(seed=int(seed))
        self._position.steps_left = self._step_limit
        missing = False
        status = RUNNING
        state: Any = self.states.start_state
        if not self._is_start(observation):
            state = self._state_table[self._encode_cell(observation)]
            if state < 0 or self._tests_each_step:
                state, _, missing, status = self._locate(observation, 0.0, RUNNING, state)
        index = INIT if self._model_view else state  # a model has one state for all starts
        return self._enter(state, index, missing, status, observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        position = self._position
        try:
            action = position.actions[action]
        except (KeyError, TypeError):
            action = self._resolve_action(action)
        observation, reward, terminated, truncated, info = self._step(action)
        if self._step_limit:
            position.steps_left -= 1
            truncated = truncated or position.steps_left <= 0
        if not terminated:
            status = RUNNING
            state = self._state_table[self._encode_cell(observation)]
        elif self._is_kernel:
            state = self._sinks[status := GOAL if self._is_safe(observation) else UNSAFE]
        else:
            status = self._adapter.classify_termination(observation, cast(float, reward))
            state = self._sinks[status]
        if state >= 0 and self._has_fast_path:  # `_enter`, inlined
            position.state = position.index = info["state"] = state
            position.actions, mask, labels, _, _ = self._state_infos[state]
            info["labels"] = [*labels]
            info["action_mask"] = mask.copy()
            info["observation"] = observation
            info["missing"] = False
            encoded = state if self._is_indexed else self._encode(state)
            return encoded, reward, terminated, truncated, info
        index = state
        missing = False
        if self._tests_each_step and not terminated and not self._is_safe(observation):
            index = UNKNOWN
        elif self._model_view and state >= 0:
            index = self._model_view.first_copy[state]
            while reward > self._model_view.reward_limits[index]:
                index += 1
        if index < 0:
            state, index, missing, status = self._locate(observation, reward, status, state)
        encoded, info = self._enter(state, index, missing, status, observation, info)
        return encoded, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "state" and self._is_kernel and self._position.state >= 0:
            observation = self.env.get_wrapper_attr("state")
            self._enter(*self._locate(observation, 0.0, RUNNING, UNKNOWN), observation, {})

    def __getstate__(self) -> dict[str, Any]:
        bound = "_encode_cell", "_reset", "_step", "_adapter", "_is_safe"
        return {name: value for name, value in vars(self).items() if name not in bound}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_methods()

    def _bind_methods(self) -> None:
        source = self.states.source
        self._adapter = get_safety_adapter(self.env)
        self._is_safe: Any = self._adapter.get_safety_predicate()
        # A kernel's `is_safe` costs a third of its step, and the build found where it is needed.
        self._tests_each_step = not self._is_kernel and self._is_safe is not None
        self._has_fast_path = self._is_kernel and not (self._model_view or self.states.labels)
        dtype = np.dtype(source.dtype) if self._is_kernel else None
        encode_cell = create_cell_encoder(self.states.grid, len(source.variables), dtype)
        self._encode_cell = encode_cell
        if source.structure is not None:
            self._encode_cell = lambda observation: encode_cell(source.flatten(observation))
        self._reset = self.env.reset
        self._step = self.env.step
        self._step_limit = 0
        outermost = getattr(self._step, "__self__", None)
        if type(outermost) is TimeLimit:  # counting the steps here saves a call
            self._step = outermost.env.step
            self._step_limit = get_time_limit(outermost) or 0

    def _is_start(self, observation: Any) -> bool:
        if self._start is None:
            return False
        values = observation if self._is_kernel else self.states.source.flatten(observation)
        return values.tolist() == self._start

    def _locate(
        self, observation: object, reward: Any, status: int, entry: int
    ) -> tuple[int, int, bool, int]:
        """Return the state, its index, whether that is only the nearest, and the full status.

        `entry` is the state table's entry for `observation`.
        """
        if status == RUNNING and self._is_safe and not self._is_safe(observation):
            status = UNSAFE_NONTERMINAL
        if status == RUNNING and entry != UNKNOWN and not self._model_view:
            state = entry if entry >= 0 else -2 - entry
            return state, state, entry < 0, status
        point = self.states.source.flatten(observation)[:, None]
        step = np.array([status]), np.ravel(reward), np.zeros(1, bool)
        states, indices, missing = locate_states(self.view, point, *step)
        return states.item(), indices.item(), missing.item(), status

    def _enter(
        self, state: int, index: int, missing: bool, status: int, observation: object, info: Info
    ) -> tuple[Any, Info]:
        """Move to `state`, and return the agent's observation and the extended `info`."""
        position = self._position
        position.state = state
        position.index = index
        position.actions, mask, labels, _, _ = self._state_infos[index]
        states = self.states
        if states.labels:
            point = states.source.flatten(observation)[:, None]
            values = states.evaluate_labels(point, np.array([status]))[0]
            labels = get_true_labels(states, labels, status, values)
        elif missing:
            labels = get_true_labels(states, labels, status, ())
        added = {
            "state": self._model_view.model_states[index] if self._model_view else index,
            "labels": [*labels],
            "action_mask": mask.copy(),
            "observation": observation,
            "missing": missing,
        }
        return index if self._is_indexed else self._encode(index), info | added if info else added
