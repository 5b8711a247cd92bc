"""`Adapter`: `step_from`, action indices and classified terminations for any environment."""

from collections.abc import Callable, Sequence
from functools import cached_property
from types import NoneType
from typing import Any

import gymnasium as gym
import numpy as np

from abstraction.adapters.cloning import EnvCloner
from abstraction.adapters.dynamics_env import EnvLike, StepResult, to_gymnasium_env
from abstraction.adapters.gymnasium_metadata import get_env_defaults
from abstraction.adapters.replay import verify_state_setter
from abstraction.adapters.state_setter import SetState, StateSetter, ToState, Transition
from abstraction.simulation import spaces
from abstraction.simulation.forwarding import AttributeForwarding
from abstraction.simulation.safety_source import (
    FUNCTION,
    NO_SAFETY_SOURCE,
    SAFETY_FROM_ENVIRONMENT,
    SafetySource,
)
from abstraction.simulation.spaces import Action
from abstraction.simulation.status import DONE, GOAL, UNSAFE, classify_step
from abstraction.simulation.structure import Flattener, Observation
from abstraction.simulation.wrappers import (
    get_opaque_wrappers,
    get_wrapper_chain,
    strip_transparent_wrappers,
)
from abstraction.utils.validation import validate_action, validate_bool

type TerminationPredicate = Callable[[Observation, float], bool] | bool | None
type SafetyPredicate = Callable[[Observation], bool]
type ActionFilter = Callable[[Observation], Sequence[int]]


class Adapter(AttributeForwarding, gym.Wrapper):
    """Gives an environment the actions 0, 1, ... and the method `step_from`.

    `abstract` and `evaluate` apply it by themselves. Use it to declare what they cannot infer.
    Other attributes are read from, and assigned on, the wrapped environment.

    Parameters
    ----------
    env : gymnasium.Env, or an object with `reset` and `step_from`
    set_state : str or callable, optional
        The attribute that holds the state, or a function (unwrapped env, state) that sets it. By
        default `env.step_from` is used, or else the attribute `state`, `s` or `_state`.
    to_state : callable, optional
        A function from an observation to the state. By default they are the same.
    unsafe, goal : bool or callable, optional
        Which terminal steps are unsafe, and which reach the goal: True for all, or a function of
        the last (observation, reward). A terminal step that is neither is `done`.
    is_safe : callable, optional
        A function of an observation, which also applies to steps that do not terminate.
    actions : sequence, optional
        The action values. The default for a `Box` is evenly spaced values.
    check : bool, default True
        Whether to verify, by replaying real steps, that setting the state works. That is done at
        once if `set_state` or `to_state` is given, and otherwise before the state is first set.

    Raises
    ------
    TypeError
        If `env` is not an environment, or an argument is not a function.
    ValueError
        If a space is not supported, `actions` is invalid, or the check fails.
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        set_state: str | SetState | None = None,
        to_state: ToState | None = None,
        unsafe: TerminationPredicate = None,
        goal: TerminationPredicate = None,
        is_safe: SafetyPredicate | None = None,
        actions: Sequence[Action] | None = None,
        check: bool = True,
    ) -> None:
        super().__init__(to_gymnasium_env(env))
        _validate_function("set_state", set_state, str)
        _validate_function("to_state", to_state)
        _validate_function("unsafe", unsafe, bool)
        _validate_function("goal", goal, bool)
        _validate_function("is_safe", is_safe)
        spaces.to_box(self.observation_space)
        self.defaults = get_env_defaults(self.unwrapped)
        self.action_values = spaces.get_action_values(self.env.action_space, actions)
        self.action_names = tuple(map(spaces.format_action, self.action_values))
        self.remaps_actions = not all(
            type(value) is int and value == index for index, value in enumerate(self.action_values)
        )
        self.action_space = gym.spaces.Discrete(len(self.action_values))
        self._set_state = set_state
        self._to_state = to_state
        self._unsafe = unsafe
        self._goal = goal
        self._is_safe = is_safe
        declares_state = bool(set_state or to_state)
        has_step_from = hasattr(strip_transparent_wrappers(self.env), "step_from")
        self._sets_state = declares_state or not has_step_from
        self._needs_check = validate_bool("check", check)
        self._enable_forwarding()
        if declares_state:
            self.check()

    def step(self, action: Action) -> StepResult:
        """Step the environment with the action that has the index `action`."""
        if self.remaps_actions:
            action = self.action_values[validate_action(action, self.action_names)]
        return self.env.step(action)

    def step_from(self, observation: Observation, action: int) -> tuple[Observation, float, bool]:
        """Take one step from `observation`, on a copy. The current episode is not affected.

        Parameters
        ----------
        observation : array_like, dict or tuple
        action : int
            The index of the action.

        Returns
        -------
        tuple
            The next observation, the reward, and whether the step terminated.

        Raises
        ------
        ValueError
            If `action` is invalid, or the state cannot be set.
        """
        index = validate_action(action, self.action_names)
        observation = spaces.copy_observation(self.observation_space, observation)
        return self._step_from_copy(observation, index)

    def is_safe(self, observation: Observation) -> bool:
        """Return whether `observation` is safe. All are, without a safety predicate."""
        predicate = self.get_safety_predicate()
        return predicate is None or bool(predicate(observation))

    def allowed_actions(self, observation: Observation) -> list[int]:
        """Return the indices of the actions that are allowed at `observation`."""
        action_filter = self.get_action_filter()
        if action_filter is None:
            return list(range(len(self.action_values)))
        return list(action_filter(observation))

    def classify_termination(self, observation: Observation, reward: float) -> int:
        """Return `UNSAFE`, `GOAL` or `DONE` for the step that has just terminated."""
        if self._unsafe is not None or self._goal is not None:
            if _evaluate(self._unsafe, observation, reward) or not self.is_safe(observation):
                return UNSAFE
            return GOAL if _evaluate(self._goal, observation, reward) else DONE
        if self._inner_classifier is not None and self._is_safe is None:
            return self._inner_classifier(observation, reward)
        classify = self.defaults.classify_termination
        default = classify(self.unwrapped) if classify else DONE
        if default == UNSAFE or self.get_safety_predicate() is None:
            return default
        return classify_step(True, self.is_safe(observation))

    @property
    def safety_source(self) -> SafetySource:
        """What classifies observations and terminal steps as unsafe."""
        arguments = self._unsafe, self._goal, self._is_safe
        if arguments != (None, None, None):
            return SafetySource(True, *(FUNCTION if callable(a) else a for a in arguments))
        for layer in get_wrapper_chain(self.env):
            if isinstance(layer, Adapter):
                return layer.safety_source
        wrappers = (w for w in get_opaque_wrappers(self.env) if not _get_classifier(w))
        has_predicate = any(hasattr(layer, "is_safe") for layer in (*wrappers, self.unwrapped))
        is_defined = has_predicate or self.defaults.classify_termination is not None
        return SAFETY_FROM_ENVIRONMENT if is_defined else NO_SAFETY_SOURCE

    def check(self) -> None:
        """Verify that a step from a state that was set equals the step in a real episode.

        It runs once, and not at all with `check=False`.

        Raises
        ------
        StateNotSettableError
            A `ValueError` that names the step that differs.
        """
        if not self._needs_check:
            return
        if self._sets_state:
            verify_state_setter(self)
        elif isinstance(inner := strip_transparent_wrappers(self.env), Adapter):
            inner.check()
        self._needs_check = False

    # The same functions without validation and indirection, for loops.

    @cached_property
    def flatten(self) -> Flattener:
        """A function from an observation to the list of its variables."""
        return spaces.create_flattener(self.observation_space)

    def create_state_setter(self) -> StateSetter:
        """Return what sets the state of this instance, which must have been reset."""
        to_state = self._to_state or self.defaults.to_state
        return StateSetter(strip_transparent_wrappers(self.env), self._set_state, to_state)

    def create_transition(self) -> Transition:
        """Return `step_from` for this instance itself, which must have been reset."""
        inner: Any = strip_transparent_wrappers(self.env)
        step_from: Transition
        if self._sets_state:
            step_from = self.create_state_setter().step_from
        else:
            step_from = inner.create_transition() if isinstance(inner, Adapter) else inner.step_from
        values = self.action_values
        if self.remaps_actions:
            return lambda observation, action: step_from(observation, values[action])
        return step_from

    def get_safety_predicate(self) -> SafetyPredicate | None:
        """Return `is_safe`, or None if there is no predicate."""
        return self._is_safe or self._inner_is_safe

    def get_action_filter(self) -> ActionFilter | None:
        """Return `allowed_actions`, or None if all actions are always allowed."""
        allowed_actions = self._inner_allowed_actions
        if allowed_actions is None or not self.remaps_actions:
            return allowed_actions
        indices = {name: index for index, name in enumerate(self.action_names)}
        return lambda observation: [
            indices[name]
            for name in map(spaces.format_action, allowed_actions(observation))
            if name in indices
        ]

    @cached_property
    def _inner_is_safe(self) -> SafetyPredicate | None:
        return self._find_inner_method("is_safe")

    @cached_property
    def _inner_allowed_actions(self) -> ActionFilter | None:
        return self._find_inner_method("allowed_actions")

    @cached_property
    def _inner_classifier(self) -> Callable[[Observation, float], int] | None:
        """The `classify_termination` of an inner adapter or shield."""
        return next(filter(None, map(_get_classifier, get_wrapper_chain(self.env)[:-1])), None)

    @cached_property
    def _step_from_copy(self) -> Transition:
        self.check()
        with EnvCloner(self).seeded(int(np.random.default_rng().integers(2**63))) as copy:
            return copy.env.create_transition()

    def _find_inner_method(self, name: str) -> Callable[[Observation], Any] | None:
        """Return the outermost layer's method `name`, on the observations of this adapter."""
        owner = next((layer for layer in get_wrapper_chain(self.env) if hasattr(layer, name)), None)
        if owner is None:
            return None
        outer = [w for w in get_opaque_wrappers(self.env) if w not in get_opaque_wrappers(owner)]
        if name == "allowed_actions" and _transforms(outer, gym.ActionWrapper, "action_space"):
            return None  # its result is in another action space
        method = getattr(owner, name)
        if not _transforms(outer, gym.ObservationWrapper, "observation_space"):
            return method
        if (to_state := self._to_state) is not None:
            return lambda observation: method(to_state(observation))
        # Without the inverse only the current observation can be queried, which episodes need.
        return lambda _: method(owner.get_wrapper_attr("state"))

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(Adapter, name, None), cached_property)
        }


def adapt(env: EnvLike) -> Adapter:
    """Return `env` if it is an `Adapter`, and otherwise one with the default arguments."""
    return env if isinstance(env, Adapter) else Adapter(env)


def _validate_function(name: str, value: object, alternative: type = NoneType) -> None:
    if not (value is None or callable(value) or isinstance(value, alternative)):
        raise TypeError(f"{name} must be a function, not {value!r}")


def _evaluate(predicate: TerminationPredicate, observation: Observation, reward: float) -> bool:
    return bool(predicate(observation, reward) if callable(predicate) else predicate)


def _get_classifier(layer: gym.Env) -> Callable[[Observation, float], int] | None:
    has_classifier = hasattr(type(layer), "classify_termination")
    return layer.classify_termination if has_classifier else None  # type: ignore[attr-defined]


def _transforms(wrappers: list[gym.Wrapper], wrapper_type: type, space_name: str) -> bool:
    """Return whether one of `wrappers` is a `wrapper_type`, or changes the space `space_name`."""
    return any(
        isinstance(wrapper, wrapper_type)
        or getattr(wrapper, space_name) != getattr(wrapper.env, space_name)
        for wrapper in wrappers
    )
