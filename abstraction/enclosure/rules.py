"""The enclosure rule of each operation. docs/proofs.md has the argument.

Rounding to nearest is monotone, so the bounds of an IEEE operation are that operation on the
operands' bounds. `apply_linearization` adds the rounding errors of the affine form.
"""

import math
from collections.abc import Callable
from functools import partial

from llvmlite import ir

from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.registers import (
    AFFINE_ERROR,
    CENTER,
    COEFFICIENTS,
    EPSILON,
    MAGNITUDE,
    MAX_AFFINE_MAGNITUDE,
    REMAINDER,
    UNDERFLOW_ERROR,
    Bounds,
    Register,
    get_summation_error,
)
from abstraction.enclosure.simd import Mask, Vector, maximum, minimum
from abstraction.utils.normal import normal_ppf

LIBRARY_ERROR = 2.0**-46  # relative, for two evaluations: each may be wrong by 32 ulp
UNBOUNDED = 1e30  # the bound of an unbounded distribution; finite, so that `max` can clamp it

type Rule = Callable[[Register, Register, Vector], Bounds]


# Arithmetic. An infinite bound of an operand makes a bound of the result infinite or NaN, unless
# the rule calls `require`.


def _add(x: Register, y: Register, _: Vector) -> Bounds:
    return Bounds(x.lower + y.lower, x.upper + y.upper, 1, 1, 0, 0)


def _subtract(x: Register, y: Register, _: Vector) -> Bounds:
    return Bounds(x.lower - y.upper, x.upper - y.lower, 1, -1, 0, 0)


def _negate(x: Register, y: Register, _: Vector) -> Bounds:
    return Bounds(-x.upper, -x.lower, -1, 0, 0, 0)


def _round_product_outward(a: Vector, b: Vector, scale: Vector | float) -> tuple[Vector, Vector]:
    product = a * b
    residual = a.call_intrinsic("fma", b, -product)
    spacing = abs(product) * (scale * EPSILON)
    return product - (residual < 0).select(spacing, 0), product + (residual > 0).select(spacing, 0)


def _multiply(x: Register, y: Register, _: Vector, fused: bool = False) -> Bounds:
    corners = [(a, b) for a in (x.lower, x.upper) for b in (y.lower, y.upper)]
    if fused:
        lower, upper = zip(*(_round_product_outward(a, b, 1) for a, b in corners), strict=True)
    else:
        lower = upper = tuple(a * b for a, b in corners)
    offset = -(x.midpoint * y.midpoint)
    bounds = Bounds(
        minimum(*lower), maximum(*upper), y.midpoint, x.midpoint, offset, x.radius * y.radius
    )
    return bounds.require(x.is_known & y.is_known)


def _square(x: Register, y: Register, fused: Vector) -> Bounds:
    lower = _round_product_outward(x.min_absolute, x.min_absolute, fused)[0]
    upper = _round_product_outward(x.max_absolute, x.max_absolute, fused)[1]
    error = 0.5 * x.radius * x.radius
    return Bounds(lower, upper, 2 * x.midpoint, 0, error - x.midpoint * x.midpoint, error)


def _divide(x: Register, y: Register, _: Vector) -> Bounds:
    corners = [a / b for a in (x.lower, x.upper) for b in (y.lower, y.upper)]
    # x / y = q + (x − q·y) / m + (x − q·y) · (1 / y − 1 / m), for any q and m.
    quotient = x.midpoint / y.midpoint
    inverse = 1 / y.midpoint
    residual = x.radius + abs(quotient) * y.radius + EPSILON * abs(x.midpoint)
    error = residual * abs(inverse) * (y.radius / y.min_absolute)
    bounds = Bounds(
        minimum(*corners), maximum(*corners), inverse, -quotient * inverse, quotient, error
    )
    return bounds.require(x.is_known & y.is_known & (y.min_absolute > 0))


def _linearize_positive_part(lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
    """Return s and e with `0 <= max(d, 0) − s·d <= 2·e` for each d in [lower, upper]."""
    slope = minimum(maximum(upper / (upper - lower), 0), 1)
    slope = (lower >= 0).select(1, slope)
    return slope, 0.5 * maximum(-slope * lower, (1 - slope) * upper, 0)


def _absolute(x: Register, y: Register, _: Vector) -> Bounds:
    slope, error = _linearize_positive_part(x.lower, x.upper)
    # The rounding of the slope is relative to 1, not to the slope itself.
    total_error = 2 * error + EPSILON * x.max_absolute
    return Bounds(x.min_absolute, x.max_absolute, 2 * slope - 1, 0, 2 * error, total_error)


def _maximum(x: Register, y: Register, _: Vector) -> Bounds:
    slope, error = _linearize_positive_part(x.lower - y.upper, x.upper - y.lower)
    lower = maximum(x.lower, y.lower)
    return Bounds(lower, maximum(x.upper, y.upper), slope, 1 - slope, error, error)


def _minimum(x: Register, y: Register, _: Vector) -> Bounds:
    slope, error = _linearize_positive_part(y.lower - x.upper, y.upper - x.lower)
    lower = minimum(x.lower, y.lower)
    return Bounds(lower, minimum(x.upper, y.upper), slope, 1 - slope, -error, error)


def _sqrt(x: Register, y: Register, _: Vector) -> Bounds:
    lower = x.lower.call_intrinsic("sqrt")
    upper = x.upper.call_intrinsic("sqrt")
    # With r = sqrt(x), r − (r² + lower·upper) / total = (r − lower) · (upper − r) / total.
    total = lower + upper
    error = 0.125 * (upper - lower) * ((upper - lower) / total)
    offset = lower * (upper / total) + error
    return Bounds(lower, upper, 1 / total, 0, offset, error + 2 * EPSILON * upper)


def _round_to_float32(x: Register, y: Register, optional: Vector) -> Bounds:
    lower = x.lower.round_to_float32()
    upper = x.upper.round_to_float32()
    lower = (optional > 0).select(minimum(lower, x.lower), lower)
    upper = (optional > 0).select(maximum(upper, x.upper), upper)
    return Bounds(lower, upper, 1, 0, 0, 2.0**-24 * x.max_absolute + 2.0**-149)


# Integers.

# The least and the greatest value of x − f(x), for each rounding function f.
ROUNDING_RESIDUALS = {
    Op.FLOOR: (0.0, 1.0),
    Op.CEIL: (-1.0, 0.0),
    Op.RINT: (-0.5, 0.5),
    Op.TRUNC: (-1.0, 1.0),
}


def _round_to_integer(op: Op, x: Register, y: Register, limit: Vector) -> Bounds:
    least, greatest = ROUNDING_RESIDUALS[op]
    lower = x.lower.call_intrinsic(op.name.lower())
    upper = x.upper.call_intrinsic(op.name.lower())
    bounds = Bounds(lower, upper, 1, 0, -(least + greatest) / 2, (greatest - least) / 2)
    return bounds.require(x.max_absolute < limit)


def _floor_quotient(x: Register, y: Register, limit: Vector) -> Bounds:
    def compute_quotient(a: Vector, b: Vector) -> Vector:
        quotient = (a / b).call_intrinsic("floor")
        return quotient - ((-quotient).call_intrinsic("fma", b, a) < 0).select(1, 0)

    corners = [compute_quotient(a, b) for a in (x.lower, x.upper) for b in (y.lower, y.upper)]
    bounds = Bounds(minimum(*corners), maximum(*corners))
    is_small = maximum(-bounds.lower, bounds.upper) < limit
    return bounds.require(x.is_known & y.is_known & (y.lower > 0) & is_small)


def _check_magnitude(x: Register, y: Register, limit: Vector) -> Bounds:
    return _restrict(x).require(x.max_absolute < limit)


def _split_point(x: Register, y: Register, _: Vector) -> Bounds:
    lower = x.lower.call_intrinsic("ceil")
    upper = x.upper.call_intrinsic("floor")
    point = (upper - lower).equals(1).select(lower, x.upper.call_intrinsic("ceil"))
    return Bounds(point, point)


# Booleans. A comparison with an unknown value is undecided.


def _decide(is_true: Mask, is_false: Mask) -> Bounds:
    return Bounds(is_true.select(1, 0), is_false.select(0, 1))


def _equal(x: Register, y: Register, _: Vector) -> Bounds:
    is_true = (x.upper <= y.lower) & (y.upper <= x.lower)
    return _decide(is_true, (x.upper < y.lower) | (y.upper < x.lower))


# The math library.


def _add_library_error(lower: Vector, upper: Vector) -> Bounds:
    def get_error(value: Vector) -> Vector:
        return LIBRARY_ERROR * abs(value) + minimum(abs(value), UNDERFLOW_ERROR)

    return Bounds(lower - get_error(lower), upper + get_error(upper))


def _apply_monotone(
    function: Callable[[float], float], x: Register, y: Register, _: Vector, rising: bool = True
) -> Bounds:
    values = [bound.call_scalar(function) for bound in (x.lower, x.upper)]
    return _add_library_error(*(values if rising else values[::-1])).require(x.is_known)


def _apply_positive(
    function: Callable[[float], float], x: Register, y: Register, p: Vector, rising: bool = True
) -> Bounds:
    """Enclose a monotone function that underflows to 0."""
    bounds = _apply_monotone(function, x, y, p, rising)
    return bounds._replace(upper=bounds.upper + UNDERFLOW_ERROR)


def _power(x: Register, y: Register, exponent: Vector) -> Bounds:
    first, second = (abs(bound).call_scalar(math.pow, exponent) for bound in (x.lower, x.upper))
    bounds = _add_library_error(minimum(first, second), maximum(first, second))
    bounds = bounds._replace(upper=bounds.upper + UNDERFLOW_ERROR)
    return bounds.require(x.is_known & (x.lower >= 0))


def _apply_sinusoid(
    function: Callable[[float], float], peak: float, x: Register, y: Register, _: Vector
) -> Bounds:
    """Enclose a function with the period 2π that has its maximum `peak` periods after 0."""
    first, second = (bound.call_scalar(function) for bound in (x.lower, x.upper))
    lower, upper, *_unused = _add_library_error(minimum(first, second), maximum(first, second))
    margin = AFFINE_ERROR * (x.max_absolute + 1)
    begin = x.lower * (1 / math.tau) - margin
    end = x.upper * (1 / math.tau) + margin

    def contains(phase: float) -> Mask:
        return (begin - phase).call_intrinsic("ceil") <= end - phase

    lower = contains(peak + 0.5).select(-1, maximum(lower, -1))
    upper = contains(peak).select(1, minimum(upper, 1))
    return Bounds(lower, upper).require(x.is_known)


def _upper_angle(x: Register, y: Register, _: Vector) -> Bounds:
    # A zero abscissa may have either sign.
    right = y.upper.equals(0).select(0.0, y.upper)
    left = y.lower.equals(0).select(-0.0, y.lower)
    near = abs(x.min_absolute)
    far = abs(x.max_absolute)
    lower = (right >= 0).select(near, far).call_scalar(math.atan2, right)
    upper = (left <= 0).select(near, far).call_scalar(math.atan2, left)
    bounds = _add_library_error(lower, upper)
    return bounds._replace(upper=bounds.upper + UNDERFLOW_ERROR).require(x.is_known & y.is_known)


# Facts. An unknown x stays unknown, since it may be NaN. An unknown y gives no information.


def _restrict(x: Register, lower: Vector | None = None, upper: Vector | None = None) -> Bounds:
    lower = x.lower if lower is None else maximum(lower, x.lower)
    upper = x.upper if upper is None else minimum(upper, x.upper)
    return Bounds(lower, upper, 1, 0, 0, 0).require(x.is_known)


def _get_successor(value: Vector) -> Vector:
    """Return the next float64 after `value`, or `value` itself if it is subnormal."""
    return value.equals(0).select(math.ulp(0), value + abs(value) * (0.5 * EPSILON * (1 + EPSILON)))


def _intersect(x: Register, y: Register, _: Vector) -> Bounds:
    return _restrict(x, y.lower, y.upper)._replace(x_slope=0, y_slope=1)


def _tighten(x: Register, y: Register, _: Vector) -> Bounds:
    """Bound x as slope·y + (x − slope·y), with the slope of least squares."""

    def get_products(k: ir.Value) -> list[Vector]:
        coefficient = y.load(COEFFICIENTS, k)
        return [x.load(COEFFICIENTS, k) * coefficient, coefficient * coefficient]

    def get_residual(k: ir.Value) -> list[Vector]:
        return [abs(x.load(COEFFICIENTS, k) - slope * y.load(COEFFICIENTS, k))]

    covariance, variance = x.emitter.sum_over(x.symbol_count, 2, get_products)
    slope = covariance / variance  # where this is NaN, so are the new bounds
    deviation = x.emitter.sum_over(x.symbol_count, 1, get_residual)[0]
    deviation += x.load(REMAINDER) + abs(slope) * y.load(REMAINDER) + UNDERFLOW_ERROR
    deviation += get_summation_error(x) * (x.load(MAGNITUDE) + abs(slope) * y.load(MAGNITUDE))
    center = x.load(CENTER) - slope * y.load(CENTER)
    ends = slope * y.lower, slope * y.upper
    is_finite = deviation < MAX_AFFINE_MAGNITUDE
    lower = is_finite.select(center + minimum(*ends) - deviation, -math.inf)
    upper = is_finite.select(center + maximum(*ends) + deviation, math.inf)
    return _restrict(x, lower, upper)


# Wider enclosures.


def _widen(x: Register, y: Register, factor: Vector) -> Bounds:
    error = factor * y.max_absolute + UNDERFLOW_ERROR
    return Bounds(x.lower - error, x.upper + error, 1, 0, 0, error)


def _widen_relative(x: Register, y: Register, factor: Vector) -> Bounds:
    lower = x.lower - factor * abs(x.lower)
    return Bounds(lower, x.upper + factor * abs(x.upper), 1, 0, 0, factor * x.max_absolute)


def _open_tails(x: Register, y: Register, limit: Vector) -> Bounds:
    lower = (x.lower <= -limit).select(minimum(x.lower, -UNBOUNDED), x.lower)
    upper = (x.upper >= limit).select(maximum(x.upper, UNBOUNDED), x.upper)
    return Bounds(lower, upper, 1, 0, 0, (x.max_absolute < limit).select(0, math.inf))


RULES: dict[Op, Rule] = {
    Op.ADD: _add,
    Op.SUBTRACT: _subtract,
    Op.MULTIPLY: _multiply,
    Op.DIVIDE: _divide,
    Op.NEGATE: _negate,
    Op.ABSOLUTE: _absolute,
    Op.MINIMUM: _minimum,
    Op.MAXIMUM: _maximum,
    Op.SQRT: _sqrt,
    Op.ROUND_TO_FLOAT32: _round_to_float32,
    Op.FUSED_MULTIPLY: partial(_multiply, fused=True),
    Op.SQUARE: _square,
    **{op: partial(_round_to_integer, op) for op in ROUNDING_RESIDUALS},
    Op.FLOOR_QUOTIENT: _floor_quotient,
    Op.CHECK_MAGNITUDE: _check_magnitude,
    Op.LESS: lambda x, y, _: _decide(x.upper < y.lower, x.lower >= y.upper),
    Op.LESS_EQUAL: lambda x, y, _: _decide(x.upper <= y.lower, x.lower > y.upper),
    Op.EQUAL: _equal,
    Op.SIGN_BIT: lambda x, y, _: _decide(x.upper < 0, x.lower > 0),
    Op.AND: lambda x, y, _: Bounds(minimum(x.lower, y.lower), minimum(x.upper, y.upper)),
    Op.OR: lambda x, y, _: Bounds(maximum(x.lower, y.lower), maximum(x.upper, y.upper)),
    Op.NOT: lambda x, y, _: Bounds(1 - x.upper, 1 - x.lower),
    Op.EXP: partial(_apply_positive, math.exp),
    Op.EXPM1: partial(_apply_monotone, math.expm1),
    Op.LOG: partial(_apply_monotone, math.log),
    Op.LOG1P: partial(_apply_monotone, math.log1p),
    Op.SIN: partial(_apply_sinusoid, math.sin, 0.25),
    Op.COS: partial(_apply_sinusoid, math.cos, 0.0),
    Op.ASIN: partial(_apply_monotone, math.asin),
    Op.ACOS: partial(_apply_monotone, math.acos, rising=False),
    Op.ATAN: partial(_apply_monotone, math.atan),
    Op.SINH: partial(_apply_monotone, math.sinh),
    Op.TANH: partial(_apply_monotone, math.tanh),
    Op.ASINH: partial(_apply_monotone, math.asinh),
    Op.ACOSH: partial(_apply_monotone, math.acosh),
    Op.ATANH: partial(_apply_monotone, math.atanh),
    Op.ERF: partial(_apply_monotone, math.erf),
    Op.ERFC: partial(_apply_positive, math.erfc, rising=False),
    Op.NORMAL_PPF: partial(_apply_monotone, normal_ppf),
    Op.POWER: _power,
    Op.UPPER_ANGLE: _upper_angle,
    Op.AT_MOST: lambda x, y, offset: _restrict(x, upper=y.upper + offset),
    Op.AT_LEAST: lambda x, y, offset: _restrict(x, lower=y.lower + offset),
    Op.BELOW: lambda x, y, _: _restrict(x, upper=-_get_successor(-y.upper)),
    Op.ABOVE: lambda x, y, _: _restrict(x, lower=_get_successor(y.lower)),
    Op.WITHIN: lambda x, y, _: _restrict(x, -y.upper, y.upper),
    Op.INTERSECT: _intersect,
    Op.TIGHTEN: _tighten,
    Op.WIDEN: _widen,
    Op.WIDEN_RELATIVE: _widen_relative,
    Op.OPEN_TAILS: _open_tails,
    Op.INTERVAL: lambda x, y, _: Bounds(x.lower, x.upper),
    Op.MIDPOINT: lambda x, y, _: Bounds(x.midpoint, x.midpoint).require(x.is_known),
    Op.SPLIT_POINT: _split_point,
}
