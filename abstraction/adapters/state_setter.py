"""Steps from any observation by setting the state of an environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from abstraction.simulation.spaces import Action
from abstraction.simulation.structure import Observation
from abstraction.simulation.wrappers import get_opaque_wrappers, get_wrapper_chain

type Transition = Callable[[Observation, Action], tuple[Observation, Any, bool]]
type SetState = Callable[[Any, Any], object]  # (unwrapped environment, state)
type ToState = Callable[[Observation], Any]
type Snapshot = list[dict[str, object]]  # the scalar attributes of each layer

STATE_ATTRIBUTES = "state", "s", "_state"


class StateNotSettableError(ValueError):
    """The state of an environment cannot be set from an observation, or is partly hidden."""


class StateSetter:
    """Implements `step_from` with an environment's `step`.

    Parameters
    ----------
    env : gymnasium.Env
        It must have been reset. Before each step its scalar attributes, such as step counters and
        flags, are restored to their present values.
    set_state : str, callable or None
        As for `Adapter`.
    to_state : callable or None
        As for `Adapter`.

    Raises
    ------
    StateNotSettableError
        If the environment has no attribute that holds the state.
    """

    def __init__(self, env: gym.Env, set_state: str | SetState | None, to_state: ToState | None):
        self._step = env.step
        self._core = env.unwrapped
        self._to_state = to_state
        self._set_state = set_state if callable(set_state) else _create_setter(env, set_state)
        limits = [layer for layer in get_wrapper_chain(env) if isinstance(layer, TimeLimit)]
        self._layers = [*get_stateful_layers(env), *limits]
        self._restored = [(vars(layer), _get_scalars(layer)) for layer in self._layers]

    def step_from(self, observation: Observation, action: Action) -> tuple[Observation, Any, bool]:
        """Return the next observation, the reward, and whether the step terminated."""
        for attributes, values in self._restored:
            attributes.update(values)
        self._set_state(self._core, self._to_state(observation) if self._to_state else observation)
        return self._step(action)[:3]

    def use_snapshot(self, snapshot: Snapshot) -> None:
        """Restore the values of `snapshot` before each later step."""
        for (_, values), replacement in zip(self._restored, snapshot, strict=False):
            values.update(replacement)


def get_stateful_layers(env: gym.Env) -> list[gym.Env]:
    """Return the layers whose attributes may affect a step, starting with the unwrapped one."""
    return [env.unwrapped, *get_opaque_wrappers(env)]


def take_snapshot(layers: list[gym.Env]) -> Snapshot:
    """Return the scalar attributes of each of `layers`."""
    return list(map(_get_scalars, layers))


def _get_scalars(layer: gym.Env) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(layer).items()
        if isinstance(value, _SCALAR_TYPES) and not name.startswith("_np_random")
    }


_SCALAR_TYPES = int, float, np.number, np.bool_, type(None)


def _create_setter(env: gym.Env, attribute: str | None) -> SetState:
    """Return a function that assigns the state attribute, in the type that it has now."""
    candidates = STATE_ATTRIBUTES if attribute is None else (attribute,)
    name = next((name for name in candidates if hasattr(env.unwrapped, name)), None)
    if name is None:
        listed = " or ".join(map(repr, candidates))
        raise StateNotSettableError(f"it has no step_from, and no attribute {listed}")
    current = getattr(env.unwrapped, name)
    if isinstance(current, np.ndarray):
        dtype = current.dtype
        ndim = current.ndim
        return lambda core, state: setattr(core, name, np.array(state, dtype, ndmin=ndim))
    if type(current) in (tuple, list) and all(map(np.isscalar, current)):
        return lambda core, state: setattr(core, name, type(current)(np.ravel(state).tolist()))
    if isinstance(current, int | float | np.number):
        return lambda core, state: setattr(core, name, _to_scalar(state))
    return lambda core, state: setattr(core, name, state)


def _to_scalar(state: Any) -> float:
    return state if type(state) is int else np.asarray(state).item()
