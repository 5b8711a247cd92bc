"""The representation of an enclosure in the interpreter.

A register encloses the floating-point number that compiled code computes, in two ways: by an
interval, and by an affine form `center + Σ coefficient[k]·e[k] ± remainder`, where e[k] in [−1, 1]
is input k scaled to its box. The interval (−inf, inf) means any value, NaN included.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from llvmlite import ir

from abstraction.enclosure.simd import LANE_COUNT, Emitter, Mask, Vector, maximum, minimum

# The rows of a register. Each has `LANE_COUNT` values, and the coefficients come last.
LOWER, UPPER, CENTER, REMAINDER, MAGNITUDE, COEFFICIENTS = range(6)

EPSILON = 2.0**-52
AFFINE_ERROR = 2.0**-49  # relative to the terms of a linearization: 16 roundings
UNDERFLOW_ERROR = 1e-200
MAX_AFFINE_MAGNITUDE = 1e100  # so that an underflow in a slope is within UNDERFLOW_ERROR


@dataclass(frozen=True)
class Register:
    """The address of an enclosure for each lane."""

    emitter: Emitter
    pointer: ir.Value
    symbol_count: ir.Value

    def get_address(self, row: int, offset: ir.Value | None = None) -> ir.Value:
        """Return the address of row number `row + offset`."""
        builder = self.emitter.builder
        constant = self.symbol_count.type
        index = constant(row) if offset is None else builder.add(constant(row), offset)
        return builder.gep(self.pointer, [builder.mul(index, constant(LANE_COUNT))])

    def load(self, row: int, offset: ir.Value | None = None) -> Vector:
        """Load row number `row + offset`."""
        return self.emitter.load(self.get_address(row, offset))

    def store(self, row: int, value: Vector | float, offset: ir.Value | None = None) -> None:
        """Store row number `row + offset`."""
        self.emitter.store(self.get_address(row, offset), value)

    @cached_property
    def lower(self) -> Vector:
        return self.load(LOWER)

    @cached_property
    def upper(self) -> Vector:
        return self.load(UPPER)

    @cached_property
    def midpoint(self) -> Vector:
        return _compute_midpoint(self.lower, self.upper)

    @cached_property
    def radius(self) -> Vector:
        return maximum(self.upper - self.midpoint, self.midpoint - self.lower)

    @cached_property
    def max_absolute(self) -> Vector:
        return maximum(-self.lower, self.upper)

    @cached_property
    def min_absolute(self) -> Vector:
        return maximum(self.lower, -self.upper, 0)

    @cached_property
    def is_known(self) -> Mask:
        return self.upper < math.inf


class Bounds(NamedTuple):
    """An interval of the result z, and `|z − (x_slope·x + y_slope·y + offset)| <= error`.

    The inequality need only hold before z and these terms are rounded.
    """

    lower: Vector
    upper: Vector
    x_slope: Vector | float = 0.0
    y_slope: Vector | float = 0.0
    offset: Vector | float = 0.0
    error: Vector | float = math.inf

    def require(self, condition: Mask) -> "Bounds":
        """Make the result unknown in the lanes where `condition` is false."""
        return self._replace(upper=condition.select(self.upper, math.inf))


def _compute_midpoint(lower: Vector, upper: Vector) -> Vector:
    return minimum(maximum(0.5 * lower + 0.5 * upper, lower), upper)


def _normalize_interval(bounds: Bounds) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the bounds, a midpoint and a radius. The radius of an unknown value is infinite."""
    is_known = (abs(bounds.lower) < math.inf) & (abs(bounds.upper) < math.inf)
    lower = is_known.select(bounds.lower, -math.inf)
    upper = is_known.select(bounds.upper, math.inf)
    midpoint = is_known.select(_compute_midpoint(lower, upper), 0)
    return lower, upper, midpoint, maximum(upper - midpoint, midpoint - lower) * (1 + 2 * EPSILON)


def apply_interval(result: Register, bounds: Bounds) -> Mask:
    """Store the interval of `bounds`, and return the lanes where it is not empty."""
    lower, upper, midpoint, radius = _normalize_interval(bounds)
    for row, value in enumerate((lower, upper, midpoint, radius, abs(midpoint) + radius)):
        result.store(row, value)

    def clear_coefficient(k: ir.Value) -> list[Vector]:
        result.store(COEFFICIENTS, 0, k)
        return []

    result.emitter.sum_over(result.symbol_count, 0, clear_coefficient)
    return lower <= upper


def apply_linearization(result: Register, x: Register, y: Register, bounds: Bounds) -> Mask:
    """Store the enclosure that `bounds` describes, and return the lanes where it is not empty."""
    emitter = result.emitter
    lower, upper, midpoint, radius = _normalize_interval(bounds)
    x_slope, y_slope, offset, error = map(emitter.convert, bounds[2:])
    x_magnitude = x.load(MAGNITUDE)
    y_magnitude = y.load(MAGNITUDE)
    terms = abs(x_slope) * x_magnitude + abs(y_slope) * y_magnitude + (abs(offset) + error)
    remainder = abs(x_slope) * x.load(REMAINDER) + abs(y_slope) * y.load(REMAINDER) + error
    remainder += AFFINE_ERROR * terms + UNDERFLOW_ERROR
    center = x_slope * x.load(CENTER) + y_slope * y.load(CENTER) + offset

    # Where the remainder alone is wider than the interval, the interval is the better form.
    is_affine = (remainder < radius) & (upper < math.inf)
    is_affine &= x_magnitude + y_magnitude + terms < MAX_AFFINE_MAGNITUDE
    x_slope = is_affine.select(x_slope, 0)
    y_slope = is_affine.select(y_slope, 0)
    center = is_affine.select(center, midpoint)
    remainder = is_affine.select(remainder, radius)

    def store_coefficient(k: ir.Value) -> list[Vector]:
        coefficient = x_slope * x.load(COEFFICIENTS, k) + y_slope * y.load(COEFFICIENTS, k)
        result.store(COEFFICIENTS, coefficient, k)
        return [abs(coefficient)]

    deviation = emitter.sum_over(result.symbol_count, 1, store_coefficient)[0] + remainder
    deviation *= 1 + get_summation_error(result)
    lower = maximum(center - deviation, lower)
    upper = minimum(center + deviation, upper)
    result.store(LOWER, lower)
    result.store(UPPER, upper)
    result.store(CENTER, center)
    result.store(REMAINDER, remainder)
    result.store(MAGNITUDE, abs(center) + deviation)
    return lower <= upper


def get_summation_error(register: Register) -> Vector:
    """Return a bound on the relative error of a sum over the symbols and a few more terms."""
    count = register.emitter.builder.sitofp(register.symbol_count, ir.DoubleType())
    return (register.emitter.broadcast(count) + 8) * EPSILON
