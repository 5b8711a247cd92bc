"""Elementary functions of symbolic numbers.

The interpreter has only interval rules for them. Their affine forms are Taylor expansions about the
midpoint of the argument's interval, with the last derivative enclosed on that whole interval.
"""

import math
from collections.abc import Callable

from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.registers import UNDERFLOW_ERROR
from abstraction.enclosure.rules import LIBRARY_ERROR
from abstraction.enclosure.tracing import get_trace
from abstraction.enclosure.values import Kind, Value, finish, record, to_value

DERIVATIVE_ERROR = 2.0**-40  # relative: the formulas below have no cancellation
POWER_ERROR = 2.0**-40  # relative, of exp(y · log(x)), whose argument is below 746

# A noise number is a multiple of 2⁻⁵³ in [0, 1), so its logarithm and its quantile are bounded.
# These are just within the bounds. A result that reaches one stands for an unbounded distribution.
_TAIL_LIMITS = {Op.LOG: 36.7, Op.LOG1P: 36.7, Op.NORMAL_PPF: 8.2}


def _compute_gaussian(x: Value, scale: float) -> Value:
    return record(Op.EXP, scale * (x * x))


def _compute_inverse_root(x: Value) -> Value:
    return 1.0 / record(Op.SQRT, x)


def _compute_cosh_squared(x: Value) -> Value:
    sinh = record(Op.SINH, x)
    return 1.0 + sinh * sinh


# The derivative, from the argument and the function's value.
_DERIVATIVES: dict[Op, Callable[[Value, Value], Value]] = {
    Op.EXP: lambda x, value: value,
    Op.EXPM1: lambda x, value: record(Op.EXP, x),
    Op.LOG: lambda x, value: 1.0 / x,
    Op.LOG1P: lambda x, value: 1.0 / (1.0 + x),
    Op.SIN: lambda x, value: record(Op.COS, x),
    Op.COS: lambda x, value: -record(Op.SIN, x),
    Op.ASIN: lambda x, value: _compute_inverse_root((1.0 - x) * (1.0 + x)),
    Op.ACOS: lambda x, value: -_compute_inverse_root((1.0 - x) * (1.0 + x)),
    Op.ATAN: lambda x, value: 1.0 / (1.0 + x * x),
    Op.SINH: lambda x, value: record(Op.SQRT, 1.0 + value * value),
    Op.TANH: lambda x, value: 1.0 / _compute_cosh_squared(x),
    Op.ASINH: lambda x, value: _compute_inverse_root(1.0 + x * x),
    Op.ACOSH: lambda x, value: _compute_inverse_root((x - 1.0) * (x + 1.0)),
    Op.ATANH: lambda x, value: 1.0 / ((1.0 - x) * (1.0 + x)),
    Op.ERF: lambda x, value: 2 / math.sqrt(math.pi) * _compute_gaussian(x, -1.0),
    Op.ERFC: lambda x, value: -2 / math.sqrt(math.pi) * _compute_gaussian(x, -1.0),
    Op.NORMAL_PPF: lambda x, value: math.sqrt(math.tau) * _compute_gaussian(value, 0.5),
}
# The second derivative as a multiple of the value, where it is one.
_CURVATURES = {Op.EXP: 1.0, Op.SIN: -1.0, Op.COS: -1.0}


def _create_interval(x: Value, op: Op) -> Value:
    """Return a variable that ranges over the interval of `x`, and that no decision narrows."""
    return record(Op.INTERVAL, x, None, float(Op.SIN if op == Op.COS else op))


def _sum_expansion(interval: Value, center: Value, *terms: tuple[Value, Value]) -> Value:
    """Intersect `interval` with `center + Σ derivative · displacement`."""
    total = center
    for derivative, displacement in terms:
        factor = record(Op.INTERVAL, record(Op.WIDEN, derivative, None, DERIVATIVE_ERROR))
        total = record(Op.ADD, total, record(Op.MULTIPLY, factor, displacement))
    return record(Op.INTERSECT, interval, record(Op.WIDEN, total, interval, 2 * LIBRARY_ERROR))


def apply_function(op: Op, x: Value) -> Value:
    """Return the float64 result of the library function `op`."""
    trace = get_trace()
    x = Value(x.node)
    domain = _create_interval(x, op)
    result = record(op, domain)
    if op == Op.NORMAL_PPF:  # its derivative must be unknown where its argument is clamped
        result = record(Op.OPEN_TAILS, result, None, _TAIL_LIMITS[op])
    if trace.has_symbols(x.node):
        midpoint = record(Op.MIDPOINT, domain)
        center = record(op, midpoint)
        displacement = record(Op.SUBTRACT, x, midpoint)
        if op in _CURVATURES:
            terms = [
                (_DERIVATIVES[op](midpoint, center), displacement),
                (0.5 * _CURVATURES[op] * result, displacement * displacement),
            ]
        else:
            terms = [(_DERIVATIVES[op](domain, result), displacement)]
        result = _sum_expansion(result, center, *terms)
    if op in _TAIL_LIMITS and trace.graph.dependencies[x.node] & trace.noise_mask:
        result = record(Op.OPEN_TAILS, result, None, _TAIL_LIMITS[op])
    if op == Op.NORMAL_PPF:
        trace.graph.quantile_arguments[result.node] = x.node
    return result


def _add_library_error(x: Value, error: float = LIBRARY_ERROR) -> Value:
    return record(Op.WIDEN_RELATIVE, x, None, error)


def compute_sqrt(x: Value) -> Value:
    """Return the square root, which is correctly rounded."""
    root = record(Op.SQRT, x)
    return root if x.kind in (Kind.INT, Kind.FLOAT) else finish(root, Kind.FLOAT32)


def compute_real_power(x: Value, y: Value) -> Value:
    """Return `x ** y`, which is unknown where `x` may be negative."""
    x = Value(x.node)
    exponent = y.constant
    if exponent is None or not math.isfinite(exponent):
        logarithm = apply_function(Op.LOG, x)
        return _add_library_error(apply_function(Op.EXP, logarithm * Value(y.node)), POWER_ERROR)
    domain = _create_interval(x, Op.POWER)
    result = record(Op.POWER, domain, None, exponent)
    if not get_trace().has_symbols(x.node):
        return result
    midpoint = record(Op.MIDPOINT, domain)
    term = exponent * (result / domain), record(Op.SUBTRACT, x, midpoint)
    return _sum_expansion(result, record(Op.POWER, midpoint, None, exponent), term)


def has_sign_bit(x: Value) -> bool:
    """Decide the sign of `x`. A zero has both signs."""
    if x.constant and not math.isnan(x.constant):
        return x.constant < 0
    # Nodes do not keep the sign of a zero, so each use of a node is a separate decision.
    trace = get_trace()
    return trace.decide(trace.add(Op.SIGN_BIT, x.node, None, float(len(trace.decisions))))


def compute_copysign(x: Value, y: Value) -> Value:
    """Return the magnitude of `x` with the sign of `y`."""
    magnitude = record(Op.ABSOLUTE, x)
    result = -magnitude if has_sign_bit(y) else magnitude
    return result if Kind.FLOAT in (x.kind, y.kind) else finish(result, Kind.FLOAT32)


def compute_atan2(y: Value, x: Value) -> Value:
    """Return the angle of (x, y), with one path for each sign of `y`."""
    if y.constant == 0 and (x.constant or 0) > 0:
        return Value(y.node)
    is_negative = has_sign_bit(y)
    height = record(Op.ABSOLUTE, y)
    # These are new intervals on each path, since the decision has narrowed `y`.
    label = float(-1 - len(get_trace().decisions))
    y_domain, x_domain = (record(Op.INTERVAL, value, None, label) for value in (height, x))
    angle = record(Op.UPPER_ANGLE, y_domain, x_domain)
    if get_trace().has_symbols(angle.node):
        y_midpoint, x_midpoint = (record(Op.MIDPOINT, value) for value in (y_domain, x_domain))
        # The offset makes the derivatives unknown where the squares underflow.
        norm = record(Op.WIDEN, x_domain * x_domain + y_domain * y_domain, None, LIBRARY_ERROR)
        angle = _sum_expansion(
            angle,
            record(Op.UPPER_ANGLE, y_midpoint, x_midpoint),
            (x_domain / norm, record(Op.SUBTRACT, height, y_midpoint)),
            (-y_domain / norm, record(Op.SUBTRACT, x, x_midpoint)),
        )
    return -angle if is_negative else angle


def compute_hypot(x: Value, y: Value) -> Value:
    """Return the Euclidean norm of (x, y)."""
    square = record(Op.ADD, record(Op.SQUARE, x), record(Op.SQUARE, y))
    # The library avoids the underflow of the squares.
    norm = record(Op.WIDEN, record(Op.SQRT, square), to_value(math.sqrt(UNDERFLOW_ERROR)), 1.0)
    return _add_library_error(record(Op.AT_LEAST, norm, to_value(0.0)))


def compute_tan(x: Value) -> Value:
    """Return the tangent, which is unknown at a pole."""
    return _add_library_error(apply_function(Op.SIN, x) / apply_function(Op.COS, x))


def compute_cosh(x: Value) -> Value:
    """Return the hyperbolic cosine."""
    sinh = apply_function(Op.SINH, x)
    return _add_library_error(record(Op.SQRT, 1.0 + sinh * sinh))


def scale_inexactly(x: Value, factor: float) -> Value:
    """Return `x` times an irrational constant, whose nearest float64 is `factor`."""
    return _add_library_error(Value(x.node) * factor)


def compute_cbrt(x: Value) -> Value:
    """Return the cube root."""
    root = compute_real_power(record(Op.ABSOLUTE, x), to_value(1 / 3))
    return _add_library_error(-root if has_sign_bit(x) else root, POWER_ERROR)
