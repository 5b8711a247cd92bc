"""`KernelEnv`: Gymnasium's episodes, on a kernel's `Dynamics`."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from abstraction.simulation.seeding import NO_STEP_LIMIT
from abstraction.utils.validation import validate_float, validate_int
from uppaal_gym.kernel.definition import Action, ParameterTuple, State
from uppaal_gym.kernel.dynamics import Bounds, Dynamics
from uppaal_gym.kernel.parameters import is_builtin_class
from uppaal_gym.kernel.rendering import BLUE, OFFSCREEN_MODES, Renderer
from uppaal_gym.kernel.simulator import KernelSimulator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type ObservationBounds = Literal["reachable", "nominal"]


@dataclass(slots=True)
class _Episode:
    state: State | None = None
    elapsed_steps: int = 0
    last_action: Action | None = None
    time_limit: int = NO_STEP_LIMIT


@dataclass(frozen=True)
class _VariableAttribute:
    """Reads one state variable as an attribute of an environment."""

    name: str

    def __get__(self, env: "KernelEnv | None", owner: type) -> Any:
        if env is None:
            return self
        if self.name not in env.variables:  # they can depend on the constructor's arguments
            raise AttributeError(f"{self.name!r} is none of the variables {env.variables}")
        return env._get_variable(env.variables.index(self.name))


class KernelEnv(Dynamics, gym.Env[np.ndarray, Any]):
    """An environment whose dynamics are a `Kernel`, and whose observation is its whole state.

    A subclass sets `kernel`, `variables`, `actions` and `Parameters`, and defines `bounds`. For
    continuous actions it sets `action_space` to a `Box`, and `actions` to the values that are
    abstracted. It may also define `check`, `default_grid`, `nominal_bounds`, `info` and `draw`.
    Each parameter is a keyword argument and an attribute, and each variable is an attribute.

    Parameters
    ----------
    render_mode : str, optional
        One of `metadata["render_modes"]`.
    unlucky : bool
        The value of the parameter `unlucky`, which by convention fixes the noise at a worst case.
    observation_bounds : {"reachable", "nominal"}
        Whether `observation_space` is the `Box` of `bounds`, which contains every episode, or that
        of `nominal_bounds`. It has no effect on the dynamics or on an abstraction.
    **parameters
        Values for the fields of `Parameters`.

    Raises
    ------
    TypeError
        If a parameter is unknown, is missing or has the wrong type.
    ValueError
        If a value or the definition of the class is invalid.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        unlucky: bool = False,
        *,
        observation_bounds: ObservationBounds = "reachable",
        **parameters: Any,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            modes = ", ".join(self.metadata["render_modes"])
            raise ValueError(f"unknown render_mode {render_mode!r}: use None or one of {modes}")
        self._episode = _Episode()
        self._renderer = Renderer()
        super().__init__(self.np_random_seed)
        self.render_mode = render_mode
        self._observation_bounds: ObservationBounds = "reachable"
        self._set_parameters(parameters | ({} if unlucky is False else {"unlucky": unlucky}))
        self.observation_bounds = observation_bounds
        for name in self.variables:
            if not hasattr(type(self), name):  # a parameter or a method keeps its name
                setattr(type(self), name, _VariableAttribute(name))

    # What a subclass defines.

    def nominal_bounds(self) -> Bounds:
        """Return the bounds for `observation_bounds="nominal"`, which episodes may exceed."""
        raise ValueError(
            f'observation_bounds="nominal" requires {type(self).__name__} to define '
            "nominal_bounds()"
        )

    def info(self, steps: Any, detail: Any) -> dict[str, Any]:
        """Return the `info` dictionary of a step.

        Parameters
        ----------
        steps : int or ndarray
            The number of steps in the episode so far. It is an array in a vector environment.
        detail : int or ndarray
            The fourth value of the kernel's `step`, or 0.

        Returns
        -------
        dict
        """
        return {}

    def vector_info(self, steps: np.ndarray, details: np.ndarray, mask: np.ndarray) -> dict:
        """Return `info` in Gymnasium's vector form, for the sub-environments in `mask`."""
        info = self.info(steps, details)
        for key, value in list(info.items()):
            value = np.broadcast_to(value, mask.shape) if np.ndim(value) == 0 else value
            info[key] = value if mask.all() else np.where(mask, value, np.zeros_like(value))
            info[f"_{key}"] = mask.copy()
        return info

    def draw(self, axes: "Axes", state: State, action: Any) -> None:
        """Draw one frame.

        Parameters
        ----------
        axes : matplotlib.axes.Axes
        state : tuple of float
        action : int, tuple of float or None
            The action that led to `state`, or None at the start of an episode.
        """
        axes.barh(range(len(state)), state, tick_label=self.variables, color=BLUE)
        title = "" if action is None else self.action_set.get_name(action)
        axes.set_title(title, parse_math=False)

    # Gymnasium's interface.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `seed` fixes its noise, and that of `step_from`."""
        if seed is not None:
            seed = validate_int("seed", seed, minimum=0)
            super().reset(seed=seed)
            self._seed_streams(seed)
        episode = self._episode
        episode.state = self._reset()
        episode.elapsed_steps = 0
        episode.last_action = None
        if self._has_window:
            self.render()
        return np.array(episode.state, self.dtype), self.info(0, 0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Take `action`. It raises `ValueError` unless that is in `action_space`."""
        try:
            action = self._action_indices[action]
        except (KeyError, TypeError):
            action = self._action_set.validate(action)
        episode = self._episode
        if episode.state is None:
            raise gym.error.ResetNeeded("call reset(), or set state, before step()")
        try:
            state, reward, terminated, detail = self._step(episode.state, action)
        except ValueError as error:
            raise self._make_step_error(episode.state, action, error) from None
        episode.state = state
        episode.last_action = action
        episode.elapsed_steps = steps = episode.elapsed_steps + 1
        if self._has_window:
            self.render()
        truncated = steps >= episode.time_limit
        return np.array(state, self.dtype), reward, terminated, truncated, self.info(steps, detail)

    def render(self) -> Any:
        """Return a frame or update the window, as `render_mode` specifies."""
        if self.render_mode is None:
            gym.logger.warn("render() does nothing without a render_mode, such as 'rgb_array'")
            return None
        state = tuple(self.state.tolist())
        draw = partial(self.draw, state=state, action=self._episode.last_action)
        if self._has_window:
            return self._renderer.show_window(draw, self.metadata["render_fps"])
        return self._renderer.render_frame(draw)

    def close(self) -> None:
        """Close the window, if there is one."""
        self._renderer.close()

    # For vector environments and samplers.

    def render_state(self, state: ArrayLike, action: Action | None) -> Any:
        """Assign `state`, as if `action` had led to it, and render."""
        self.state = state
        self._episode.last_action = action
        return self.render()

    def simulator(self) -> KernelSimulator | None:
        """Return the batch interface, or None if Python code overrides part of the dynamics."""
        for name in ("step", "reset", "step_from", "is_safe", "allowed_actions"):
            owner = next(cls for cls in type(self).__mro__ if name in vars(cls))
            if name in vars(self) or not is_builtin_class(owner):
                return None
        return KernelSimulator(self, self.time_limit)

    # Attributes.

    @property
    def state(self) -> np.ndarray:
        """A copy of the current observation. An assignment continues the episode from there."""
        if self._episode.state is None:
            raise gym.error.ResetNeeded("there is no state before reset()")
        return np.array(self._episode.state, self.dtype)

    @state.setter
    def state(self, value: ArrayLike) -> None:
        self._episode.state = tuple(np.array(self._validate_state(value), self.dtype).tolist())

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which this object truncates, regardless of its wrappers."""
        return None if self._episode.time_limit == NO_STEP_LIMIT else self._episode.time_limit

    @time_limit.setter
    def time_limit(self, steps: int | None) -> None:
        self._episode.time_limit = (
            NO_STEP_LIMIT if steps is None else validate_int("the time limit", steps, minimum=1)
        )

    @property
    def observation_bounds(self) -> ObservationBounds:
        """Which bounds `observation_space` has."""
        return self._observation_bounds

    @observation_bounds.setter
    def observation_bounds(self, choice: ObservationBounds) -> None:
        if choice == "reachable":
            self.observation_space = self.reachable_space
        elif choice == "nominal":
            self.observation_space = self._create_box("nominal_bounds", self.nominal_bounds())
        else:
            raise ValueError(f'observation_bounds must be "reachable" or "nominal", not {choice!r}')
        self._observation_bounds = choice

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_variable_attribute(name):
            self._set_variable(self.variables.index(name), value)
            return
        super().__setattr__(name, value)
        if name == "render_mode":
            self._has_window = value not in OFFSCREEN_MODES
        elif name == "np_random":
            self._seed_streams(int(value.integers(2**63)))

    def _is_variable_attribute(self, name: str) -> bool:
        """An attribute that a subclass assigned before `KernelEnv.__init__` is not one."""
        if not isinstance(getattr(type(self), name, None), _VariableAttribute):
            return False
        if not hasattr(self, "_parameters") or name in vars(self):
            return False
        if name not in self.variables:
            raise AttributeError(f"{name!r} is none of the variables {self.variables}")
        return True

    def _get_variable(self, index: int) -> float:
        if self._episode.state is None:
            raise AttributeError(
                f"the variable {self.variables[index]} is undefined before reset()"
            )
        return self._episode.state[index]

    def _set_variable(self, index: int, value: object) -> None:
        state = self.state.tolist()
        state[index] = validate_float(self.variables[index], value)
        self.state = state

    def _get_assignable_names(self) -> list[str]:
        return ["state", *self.variables, *super()._get_assignable_names()]

    def _apply_parameters(self, parameters: ParameterTuple) -> None:
        super()._apply_parameters(parameters)
        self.observation_bounds = self._observation_bounds


def create_variable_alias(index: int) -> property:
    """Return a property that reads and assigns the state variable `index` of a `KernelEnv`."""
    return property(
        lambda env: env._get_variable(index), lambda env, value: env._set_variable(index, value)
    )
