"""Validation of user-supplied arguments. Each error names the argument and its value."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

MAX_LISTED_ACTIONS = 8


def validate_float(name: str, value: object) -> float:
    """Return `value` as a finite float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a finite number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def validate_int(name: str, value: object, minimum: int | None = None) -> int:
    """Return `value` as an int, if it is integer-valued and at least `minimum`."""
    error: type[Exception] = TypeError
    if isinstance(value, Real) and not isinstance(value, bool):
        if value % 1 == 0 and not (minimum is not None and value < minimum):
            return int(value)  # type: ignore[call-overload]
        error = ValueError
    bound = "" if minimum is None else f" of at least {minimum}"
    raise error(f"{name} must be a whole number{bound}, not {value!r}")


def validate_bool(name: str, value: object) -> bool:
    """Return `value` as a bool. A string is refused, since "False" would be true."""
    is_integer = isinstance(value, bool | np.bool_ | int)
    if not is_integer or value not in (0, 1):
        error = ValueError if is_integer else TypeError
        raise error(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_instance[T](name: str, value: object, expected: type[T], description: str) -> T:
    """Return `value` if it is an `expected`, which `description` names for the user."""
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be {description}, not {type(value).__name__}")
    return value


def validate_action(action: object, names: Sequence[str]) -> int:
    """Return an integer-valued scalar or one-element array as an index into `names`."""
    try:
        return range(len(names)).index(np.asarray(action).item())
    except (TypeError, ValueError):
        raise make_action_error(action, names) from None


def validate_actions(actions: ArrayLike, count: int, names: Sequence[str]) -> np.ndarray:
    """Return one valid action index for each of `count` environments, as an int64 array."""
    array = np.asarray(actions)
    if array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"actions must be {count} integers, not {array.dtype} of shape {array.shape}"
        )
    array = array.reshape(count)
    if array.dtype.kind == "f" or array.min() < 0 or array.max() >= len(names):
        invalid = ~np.isin(array, np.arange(len(names)))
        if invalid.any():
            raise make_action_error(array[invalid][0].item(), names)
    return array.astype(np.int64)


def make_action_error(action: object, names: Sequence[str]) -> ValueError:
    valid = [f"{i} ({name})" for i, name in enumerate(names)]
    listed = ", ".join(valid) if len(valid) <= MAX_LISTED_ACTIONS else f"{valid[0]} to {valid[-1]}"
    return ValueError(f"invalid action {action!r}: the valid actions are {listed}")


def validate_observation(
    value: object, variables: Sequence[str], name: str = "observation"
) -> np.ndarray:
    """Return `value` as a float64 vector with one finite number for each of `variables`."""
    expected = f"{name} must be {len(variables)} numbers ({', '.join(variables)})"
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{expected}, not {value!r}") from None
    if hasattr(value, "valuations"):
        raise ValueError(
            f"{expected}, not a model's state: give stormvogel policy.scheduler(model)"
        )
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{expected}, not {value!r}")
    if array.size != len(variables):
        raise ValueError(f"{expected}, but has shape {array.shape}")
    array = array.astype(np.float64).ravel()
    for variable, x in zip(variables, array.tolist(), strict=True):
        if not math.isfinite(x):
            text = "NaN" if math.isnan(x) else x
            raise ValueError(f"{name} {array.tolist()} has {variable} = {text}: it must be finite")
    return array
