"""A kernel with its parameters and spaces, as methods that are independent of any episode."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abstraction import Grid
from abstraction.simulation.seeding import create_streams
from abstraction.utils.validation import validate_observation
from uppaal_gym.kernel import loops
from uppaal_gym.kernel.actions import ActionSet, create_action_set, validate_names
from uppaal_gym.kernel.definition import Action, Kernel, KernelError, ParameterTuple, State, Step
from uppaal_gym.kernel.parameters import Parameterised
from uppaal_gym.kernel.program import Program

type Bounds = tuple[Sequence[float], Sequence[float]]

_COMPILED_ATTRIBUTES = ("program", "_reset", "_step", "_step_from", "_is_safe", "_allows")


class Dynamics(Parameterised):
    """The planning methods, and the compiled functions that they and episodes call."""

    kernel: ClassVar[Kernel]
    variables: tuple[str, ...]
    actions: Sequence[Any]  # names or, with a `Box`, the values that are abstracted
    action_space: spaces.Space
    units: tuple[str, ...] = ()
    # A kernel that terminates on an unrounded state could disagree with a float32 observation.
    dtype: ClassVar[Any] = np.dtype(np.float64)
    only_reachable: ClassVar[bool] = False  # whether `step` is undefined in unreachable states

    def __init__(self, seed: int) -> None:
        self._validate_definition()
        self._streams = np.empty(2, np.uint64)
        self._seed_streams(seed)
        self._action_set: ActionSet = create_action_set(
            type(self).__name__, getattr(self, "action_space", None), getattr(self, "actions", None)
        )
        self._action_indices = self._action_set.indices
        self.action_space = self._action_set.space

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.dtype = np.dtype(cls.dtype)

    # What a subclass defines.

    def bounds(self) -> Bounds:
        """Return the lower and the upper bounds of the variables over all reachable states."""
        raise NotImplementedError(f"{type(self).__name__} must define bounds()")

    def default_grid(self, coarse: bool = False) -> Grid | None:
        """Return the grid of `abstract(env)`.

        Parameters
        ----------
        coarse : bool
            Whether to return the grid of `abstract(env, "coarse")`.

        Returns
        -------
        Grid or None
            With None, `abstract` derives a grid.
        """
        return None

    @property
    def max_outcomes(self) -> int:
        """The maximum number of outcomes that `kernel.outcomes` lists for one choice."""
        return 1024

    # The planning methods.

    def step_from(self, state: ArrayLike, action: Any) -> Step:
        """Sample one transition, without affecting the episode.

        Parameters
        ----------
        state : array_like
            One number for each variable.
        action : int or array_like
            An element of `action_space`.

        Returns
        -------
        next_state : tuple
        reward : float
        terminated : bool

        Raises
        ------
        ValueError
            If `state` or `action` is invalid, or the result is not finite.
        """
        try:
            if type(state) is tuple:
                return self._step_from(state, self._action_indices[action])
            if type(state) is np.ndarray:
                return self._step_from(tuple(state.tolist()), self._action_indices[action])
            return self._step_from(_to_tuple(state), self._action_indices[action])
        except (KeyError, TypeError, ValueError):
            pass  # the slow path converts other forms, and reports errors
        state = self._validate_state(state)
        action = self._action_set.validate(action)
        try:
            return self._step_from(state, action)
        except ValueError as error:
            raise self._make_step_error(state, action, error) from None

    def is_safe(self, observation: ArrayLike) -> bool:
        """Evaluate the safety predicate.

        Parameters
        ----------
        observation : array_like
            One number for each variable. It is rounded to `dtype`.

        Returns
        -------
        bool

        Raises
        ------
        ValueError
            If `observation` has the wrong length or is not finite.
        """
        try:
            return self._is_safe(_to_tuple(observation))
        except (TypeError, ValueError):
            return self._is_safe(self._validate_state(observation))

    def allowed_actions(self, observation: ArrayLike) -> list[Any]:
        """List the actions that the kernel's `allows` accepts.

        Parameters
        ----------
        observation : array_like
            One number for each variable.

        Returns
        -------
        list
            Indices or, with a `Box`, elements of `actions`. It is empty in an unsafe state.

        Raises
        ------
        ValueError
            If `observation` has the wrong length or is not finite.
        """
        try:
            state = _to_tuple(observation)
            is_safe = self._is_safe(state)
        except (TypeError, ValueError):
            state = self._validate_state(observation)
            is_safe = self._is_safe(state)
        return self._action_set.select(self._allows, state) if is_safe else []

    # For simulators and vector environments.

    @property
    def action_set(self) -> ActionSet:
        """The names and values of the actions, and their validation."""
        return self._action_set

    @cached_property
    def program(self) -> Program:
        """The compiled kernel. It reads the kernel's globals at the first access."""
        action = self._action_set.example
        return Program(self.kernel, self.parameters, self.variables, self.dtype, action)

    @property
    def reachable_space(self) -> spaces.Box:
        """The `Box` of `bounds`, which contains every episode."""
        return self._reachable_space

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "actions" and hasattr(self, "_action_set"):
            raise AttributeError("actions cannot change: assign it before super().__init__()")
        super().__setattr__(name, value)
        if name == "kernel":
            self._clear_compiled()

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in _COMPILED_ATTRIBUTES}

    def _validate_definition(self) -> None:
        owner = type(self).__name__
        if not isinstance(getattr(self, "kernel", None), Kernel):
            raise KernelError(f"{owner} must set kernel = Kernel(start, step, ...)")
        validate_names(f"{owner}.variables", getattr(self, "variables", None))
        if self.units and (isinstance(self.units, str) or len(self.units) != len(self.variables)):
            raise KernelError(f"{owner}.units must have one for each of {self.variables}")
        if self.dtype.kind not in "iu" and self.dtype not in (np.float32, np.float64):
            raise KernelError(
                f"{owner}.dtype must be float32, float64 or an integer, not {self.dtype}"
            )

    def _apply_parameters(self, parameters: ParameterTuple) -> None:
        super()._apply_parameters(parameters)
        self._clear_compiled()
        self._reachable_space = self._create_box("bounds", self.bounds())

    def _create_box(self, method_name: str, bounds: Bounds) -> spaces.Box:
        low, high = (np.array(bound, self.dtype) for bound in bounds)
        if not low.shape == high.shape == (len(self.variables),):
            raise ValueError(
                f"{method_name}() must return two lists with a number for each of "
                f"{self.variables}, not {bounds}"
            )
        return spaces.Box(low, high, dtype=self.dtype.type)

    def _clear_compiled(self) -> None:
        for name in _COMPILED_ATTRIBUTES:
            if name in vars(self):
                delattr(self, name)

    def _seed_streams(self, seed: int) -> None:
        for stream in (loops.EPISODE_STREAM, loops.PLANNING_STREAM):
            self._streams[stream] = create_streams([seed], stream)[0]

    def _validate_state(self, state: object) -> State:
        values = validate_observation(state, self.variables, "the state")
        if self.dtype.kind != "f" and np.any(values % 1):
            raise ValueError(f"the state must be whole numbers, not {values.tolist()}")
        if self.dtype.kind == "f" and np.abs(values).max() > np.finfo(self.dtype).max:
            raise ValueError(f"the state {values.tolist()} is too large for {self.dtype}")
        return tuple(values.tolist())

    def _make_step_error(self, state: State, action: Action, error: ValueError) -> ValueError:
        if isinstance(error, KernelError):
            return error
        return ValueError(f"cannot take action {action} from {state}: {error}")

    # The entry points, each compiled at its first call.

    @property
    def _example_choice(self) -> tuple[State, Action]:
        return (0.0,) * len(self.variables), self._action_set.example

    @cached_property
    def _reset(self) -> Callable[[], State]:
        return self.program.bind(loops.reset, (self._streams,))

    @cached_property
    def _step(self) -> Callable[[State, Action], tuple[State, float, bool, int]]:
        return self.program.bind(loops.step, (self._streams,), *self._example_choice)

    @cached_property
    def _step_from(self) -> Callable[[State, Action], Step]:
        return self.program.bind(loops.step_from, (self._streams,), *self._example_choice)

    @cached_property
    def _is_safe(self) -> Callable[[State], bool]:
        return self.program.bind(loops.is_safe, (), self._example_choice[0])

    @cached_property
    def _allows(self) -> Callable[[State, Action], bool]:
        return self.program.bind(loops.allows, (), *self._example_choice)


def _to_tuple(state: object) -> State:
    if type(state) is np.ndarray:
        return tuple(state.tolist())
    if type(state) is list or type(state) is tuple:
        return tuple(state)
    raise TypeError
