"""`Kernel`, which defines an environment's dynamics, and the helpers that its functions call."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import isfunction
from typing import Any

import numpy as np

from abstraction.utils.jit import inline
from abstraction.utils.normal import normal_ppf as normal_ppf
from abstraction.utils.validation import validate_int

type State = tuple[float, ...]
type Noise = tuple[float, ...]
type Action = int | tuple[float, ...]  # an index, or an element of a `Box`
type Step = tuple[State, float, bool]
type ParameterTuple = Any  # an instance of the environment's own `NamedTuple`


class KernelError(ValueError):
    """An error in the definition of an environment, as opposed to an error in a call."""


@inline
def single(x: float) -> float:
    """Round to float32, so that a comparison in a kernel agrees with a float32 observation.

    Parameters
    ----------
    x : float
        A state variable or a threshold.

    Returns
    -------
    float
        The nearest float32 value, as a float64.
    """
    return np.float64(np.float32(x))


def is_always_safe(parameters: ParameterTuple, state: State) -> bool:
    return True


def is_always_allowed(parameters: ParameterTuple, state: State, action: Action) -> bool:
    return True


@dataclass(frozen=True)
class Kernel:
    """The dynamics of an environment, as functions that numba can compile. They need no decorator.

    `p` is the environment's `Parameters`, `state` is a tuple of floats, and `noise` is a tuple of
    independent numbers that are uniform on [0, 1). `action` is an index or, if the action space is
    a `Box`, a tuple of floats.

    Parameters
    ----------
    start : callable
        `start(p, noise)` returns the initial state.
    step : callable
        `step(p, state, action, noise)` returns `(next_state, reward, terminated)`. An optional
        fourth value, an integer, is passed to the environment's `info` method.
    is_safe : callable, optional
        `is_safe(p, state)`. An episode that terminates in a safe state has reached its goal.
    allows : callable, optional
        `allows(p, state, action)` restricts `allowed_actions` in safe states.
    outcomes : callable, optional
        `outcomes(p, state, action, noise, weights)` enumerates discrete noise, for exact
        probabilities. It fills rows of the array `noise` and entries of `weights`, and returns
        their count, which is at most the environment's `max_outcomes`.
    noise, start_noise : int
        The length of `noise` for `step` and for `start`.
    held_noise : bool
        Whether all the steps of an episode get the same `noise`, as for a secret.

    Raises
    ------
    ValueError
        If a function is not a Python function, or a length is negative.
    """

    start: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    is_safe: Callable[..., bool] = is_always_safe
    allows: Callable[..., bool] = is_always_allowed
    outcomes: Callable[..., int] | None = None
    noise: int = 0
    start_noise: int = 0
    held_noise: bool = False

    def __post_init__(self) -> None:
        optional_names = () if self.outcomes is None else ("outcomes",)
        for name in ("start", "step", "is_safe", "allows", *optional_names):
            function = getattr(self, name)
            if not isfunction(getattr(function, "py_func", function)):
                raise KernelError(f"a kernel's {name} must be a plain function, not {function!r}")
        for name in ("noise", "start_noise"):
            object.__setattr__(self, name, validate_int(name, getattr(self, name), minimum=0))
