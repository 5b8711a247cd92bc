"""Evaluates expressions over variables, at points and on boxes."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from abstraction.logic.syntax import Constant, Label, Node, Operation, Variable

type Interval = tuple[np.ndarray, np.ndarray]  # NaN bounds: the value may be anything, or NaN

# Name to (function, argument count). A count of None is two or more.
FUNCTIONS: dict[str, tuple[np.ufunc, int | None]] = {
    "abs": (np.absolute, 1),
    "atan2": (np.arctan2, 2),
    "ceil": (np.ceil, 1),
    "cos": (np.cos, 1),
    "exp": (np.exp, 1),
    "floor": (np.floor, 1),
    "hypot": (np.hypot, 2),
    "log": (np.log, 1),
    "max": (np.maximum, None),
    "min": (np.minimum, None),
    "mod": (np.mod, 2),
    "pow": (np.power, 2),
    "sin": (np.sin, 1),
    "sqrt": (np.sqrt, 1),
    "tan": (np.tan, 1),
}
_POINT_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: function for name, (function, _) in FUNCTIONS.items()},
    "negate": np.negative,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "=": np.equal,
    "!=": np.not_equal,
    "!": np.logical_not,
    "&": np.logical_and,
    "|": np.logical_or,
    "=>": lambda left, right: ~left | right,
    "<=>": np.equal,
}
# Covers the error of numpy's transcendental functions (at most 4 ulp) at both points compared.
LIBRARY_RELATIVE_ERROR = 2.0**-48
MAX_PERIODIC_ARGUMENT = 1e6  # beyond it, the phase of an argument is treated as unknown
PHASE_MARGIN = 1e-8  # in periods; far above the rounding error of a phase up to that argument


def evaluate_points(
    node: Node, points: np.ndarray, labels: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """Evaluate an expression in float64 arithmetic.

    Parameters
    ----------
    node : Node
        An expression without temporal operators.
    points : ndarray of shape (variables, n)
    labels : mapping of str to ndarray of bool, shape (n,), optional
        The truth values of the labels in `node`.

    Returns
    -------
    ndarray of shape (n,), or of shape () if `node` has no variable
    """
    match node:
        case Constant(value):
            return np.asarray(value)
        case Variable(_, index):
            return points[index]
        case Label(name) if labels is not None:
            return labels[name]
        case Operation(operator, operands):
            values = [evaluate_points(operand, points, labels) for operand in operands]
            with np.errstate(all="ignore"):
                return _apply(_POINT_OPERATIONS[operator], values)
    raise TypeError(f"node must be an expression over variables, got {node!r}")


def evaluate_boxes(node: Node, lower: np.ndarray, upper: np.ndarray) -> Interval:
    """Enclose the results of `evaluate_points` on closed boxes.

    Correctly rounded operations are monotone, so their results at the bounds enclose their
    floating-point results in between. Only library functions are widened.

    Parameters
    ----------
    node : Node
        An expression without labels and temporal operators.
    lower, upper : ndarray of shape (variables, n)

    Returns
    -------
    lower, upper : ndarray
        Bounds of the value. For a truth value, with False < True: whether it holds at all points
        of a box, and whether it may hold at some.
    """
    match node:
        case Constant(value):
            return np.asarray(value), np.asarray(value)
        case Variable(_, index):
            return lower[index], upper[index]
        case Operation(operator, operands):
            intervals = [evaluate_boxes(operand, lower, upper) for operand in operands]
            with np.errstate(all="ignore"):
                return _apply(_INTERVAL_OPERATIONS[operator], intervals)
    raise TypeError(f"node must be an expression over variables, got {node!r}")


def _apply[T](operation: Callable[..., T], arguments: list[T]) -> T:
    return operation(arguments[0]) if len(arguments) == 1 else reduce(operation, arguments)


def _invalidate(interval: Interval, is_unknown: np.ndarray | bool = False) -> Interval:
    """Set both bounds to NaN where `is_unknown`, or where one of them is NaN."""
    lower, upper = interval
    is_unknown = is_unknown | np.isnan(lower) | np.isnan(upper)
    return np.where(is_unknown, np.nan, lower), np.where(is_unknown, np.nan, upper)


def _widen(interval: Interval) -> Interval:
    lower, upper = interval
    shrink = 1 - LIBRARY_RELATIVE_ERROR
    grow = 1 + LIBRARY_RELATIVE_ERROR
    margin = np.finfo(float).tiny
    largest = np.finfo(float).max
    lower = np.minimum(lower, largest)
    upper = np.maximum(upper, -largest)
    return (
        lower * np.where(lower > 0, shrink, grow) - margin,
        upper * np.where(upper > 0, grow, shrink) + margin,
    )


def _enclose_corners(function: np.ufunc, left: Interval, right: Interval) -> Interval:
    corners = [function(x, y) for x in left for y in right]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _contains_zero(x: Interval) -> np.ndarray:
    return (x[0] <= 0) & (x[1] >= 0)


def _is_unbounded(x: Interval) -> np.ndarray:
    return np.isinf(x[0]) | np.isinf(x[1])


def _enclose_monotone(function: np.ufunc) -> Callable[..., Interval]:
    return lambda *arguments: _invalidate(
        (function(*(x[0] for x in arguments)), function(*(x[1] for x in arguments)))
    )


def _enclose_negation(x: Interval) -> Interval:
    return -x[1], -x[0]


def _enclose_sum(x: Interval, y: Interval) -> Interval:
    return _enclose_corners(np.add, x, y)  # all four, since inf - inf is NaN


def _enclose_product(x: Interval, y: Interval) -> Interval:
    may_be_nan = (_contains_zero(x) & _is_unbounded(y)) | (_contains_zero(y) & _is_unbounded(x))
    return _invalidate(_enclose_corners(np.multiply, x, y), may_be_nan)


def _enclose_absolute(x: Interval) -> Interval:
    return np.maximum(np.maximum(x[0], -x[1]), 0), np.maximum(-x[0], x[1])


def _enclose_power(base: Interval, exponent: Interval) -> Interval:
    is_integer = (exponent[0] == exponent[1]) & (np.mod(exponent[0], 1) == 0)
    is_even = is_integer & (np.mod(exponent[0], 2) == 0)
    magnitude = _enclose_absolute(base)
    base = np.where(is_even, magnitude[0], base[0]), np.where(is_even, magnitude[1], base[1])
    is_unknown = ((base[0] < 0) & ~is_integer) | (_contains_zero(base) & (exponent[0] < 0))
    is_unknown |= np.isnan(base[0]) | np.isnan(exponent[0])
    lower, upper = _widen(_enclose_corners(np.power, base, exponent))
    return _invalidate((np.where(base[0] >= 0, np.maximum(lower, 0), lower), upper), is_unknown)


def _enclose_modulo(x: Interval, modulus: Interval) -> Interval:
    remainders = np.mod(x[0], modulus[0]), np.mod(x[1], modulus[0])
    is_monotone = (modulus[0] == modulus[1]) & (x[1] - x[0] < modulus[0] / 2)
    is_monotone &= remainders[0] <= remainders[1]
    lower = np.where(is_monotone, remainders[0], np.minimum(modulus[0], 0))
    upper = np.where(is_monotone, remainders[1], np.maximum(modulus[1], 0))
    return _invalidate((lower, upper), _contains_zero(modulus) | ~np.isfinite(x[1] - x[0]))


def _may_contain_phase(x: Interval, phase: float, period: float) -> np.ndarray:
    """Return whether `x` may contain `phase` plus a multiple of `period`."""
    first = np.ceil((x[0] - phase) / period - PHASE_MARGIN)
    last = np.floor((x[1] - phase) / period + PHASE_MARGIN)
    return (first <= last) | (_enclose_absolute(x)[1] > MAX_PERIODIC_ARGUMENT)


def _enclose_wave(function: np.ufunc, peak: float, x: Interval) -> Interval:
    ends = function(x[0]), function(x[1])
    lower = np.where(_may_contain_phase(x, peak + np.pi, 2 * np.pi), -1, np.minimum(*ends))
    upper = np.where(_may_contain_phase(x, peak, 2 * np.pi), 1, np.maximum(*ends))
    return _invalidate(_widen((lower, upper)), _is_unbounded(x))


def _enclose_tangent(x: Interval) -> Interval:
    bounds = _widen((np.tan(x[0]), np.tan(x[1])))
    return _invalidate(bounds, _may_contain_phase(x, np.pi / 2, np.pi))


def _enclose_angle(y: Interval, x: Interval) -> Interval:
    touches_cut = _contains_zero(y) & (x[0] <= 0)
    lower, upper = _enclose_corners(np.arctan2, y, x)
    bounds = np.where(touches_cut, -np.pi, lower), np.where(touches_cut, np.pi, upper)
    return _widen(bounds)


def _enclose_less(x: Interval, y: Interval) -> Interval:
    return x[1] < y[0], ~(x[0] >= y[1])


def _enclose_less_equal(x: Interval, y: Interval) -> Interval:
    return x[1] <= y[0], ~(x[0] > y[1])


def _enclose_not(x: Interval) -> Interval:
    return ~x[1], ~x[0]


def _enclose_and(x: Interval, y: Interval) -> Interval:
    return x[0] & y[0], x[1] & y[1]


def _enclose_implication(x: Interval, y: Interval) -> Interval:
    return _enclose_not(_enclose_and(x, _enclose_not(y)))


def _enclose_equal(x: Interval, y: Interval) -> Interval:
    return _enclose_and(_enclose_less_equal(x, y), _enclose_less_equal(y, x))


_INTERVAL_OPERATIONS: dict[str, Callable[..., Interval]] = {
    **{
        name: _enclose_monotone(FUNCTIONS[name][0])
        for name in ("ceil", "floor", "max", "min", "sqrt")
    },
    "abs": _enclose_absolute,
    "atan2": _enclose_angle,
    "cos": lambda x: _enclose_wave(np.cos, 0, x),
    "exp": lambda x: _widen(_enclose_monotone(np.exp)(x)),
    "hypot": lambda x, y: _widen(
        _enclose_monotone(np.hypot)(_enclose_absolute(x), _enclose_absolute(y))
    ),
    "log": lambda x: _widen(_enclose_monotone(np.log)(x)),
    "mod": _enclose_modulo,
    "pow": _enclose_power,
    "sin": lambda x: _enclose_wave(np.sin, np.pi / 2, x),
    "tan": _enclose_tangent,
    "negate": _enclose_negation,
    "+": _enclose_sum,
    "-": lambda x, y: _enclose_sum(x, _enclose_negation(y)),
    "*": _enclose_product,
    "/": lambda x, y: _invalidate(_enclose_corners(np.divide, x, y), _contains_zero(y)),
    "^": _enclose_power,
    "<": _enclose_less,
    "<=": _enclose_less_equal,
    ">": lambda x, y: _enclose_less(y, x),
    ">=": lambda x, y: _enclose_less_equal(y, x),
    "=": _enclose_equal,
    "!=": lambda x, y: _enclose_not(_enclose_equal(x, y)),
    "!": _enclose_not,
    "&": _enclose_and,
    "|": lambda x, y: (x[0] | y[0], x[1] | y[1]),
    "=>": _enclose_implication,
    "<=>": lambda x, y: _enclose_and(_enclose_implication(x, y), _enclose_implication(y, x)),
}
