"""Changes of coordinates on symbolic numbers."""

from collections.abc import Sequence
from functools import reduce

from abstraction.enclosure.arrays import create_array
from abstraction.enclosure.elementary import apply_function, compute_atan2
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.rebinding import Rebinder
from abstraction.enclosure.values import Value, record, select_extremum, to_value
from abstraction.partition.coordinates import Coordinates, Polar

# How far `inverse(forward(x))` may be from x, relative to 1 plus the largest variable.
ROUND_TRIP_ERROR = 1e-9
# The same for `Polar`, relative to the radius. It covers the errors of atan2 and of the norm.
POLAR_ERROR = 2.0**-43
MIN_POLAR_RADIUS = 1e-150  # below it, the squares in the norm underflow


def convert_to_observation(
    coordinates: Polar | Coordinates, point: Sequence[Value], rebinder: Rebinder
) -> list[Value]:
    """Enclose each observation whose computed coordinates are `point`."""
    if isinstance(coordinates, Coordinates):
        values = _call_on_column(rebinder.convert(coordinates.inverse), point)
        largest = reduce(lambda x, y: select_extremum(Op.MAXIMUM, x, y), map(abs, values))
        return [record(Op.WIDEN, value, 1.0 + largest, ROUND_TRIP_ERROR) for value in values]
    values = list(point)
    for first in coordinates.first:
        angle, radius = point[first : first + 2]
        scale = abs(radius) + to_value(MIN_POLAR_RADIUS / POLAR_ERROR)
        for index, op in enumerate((Op.COS, Op.SIN), first):
            product = record(Op.MULTIPLY, radius, apply_function(op, angle))
            values[index] = record(Op.WIDEN, product, scale, POLAR_ERROR)
    return values


def convert_to_coordinates(
    coordinates: Polar | Coordinates,
    observation: Sequence[Value],
    rebinder: Rebinder,
    source: tuple[Sequence[Value], Sequence[Value]] | None,
) -> list[Value]:
    """Enclose the coordinates that the grid computes for `observation`.

    `source` has another observation and its coordinates. A coordinate that depends only on
    variables which the two observations share is returned as that of `source`.
    """
    if isinstance(coordinates, Coordinates):
        forward = rebinder.convert(coordinates.forward)
        values = _call_on_column(forward, observation)
        if source is None:
            return values
        triples = zip(values, _call_on_column(forward, source[0]), source[1], strict=True)
        return [same if new.node == old.node else new for new, old, same in triples]
    values = list(observation)
    for first in coordinates.first:
        pair = slice(first, first + 2)
        x, y = observation[pair]
        if source is not None and [x.node, y.node] == [value.node for value in source[0][pair]]:
            values[pair] = source[1][pair]
        else:
            angle = compute_atan2(y, x)
            values[pair] = angle, record(Op.SQRT, x * x + y * y)
    return values


def _call_on_column(function: object, values: Sequence[Value]) -> list[Value]:
    result = create_array(function(create_array([[value] for value in values])))  # type: ignore[operator]
    if result.items.shape[1:] != (1,):
        raise EnclosureError("the functions of `Coordinates` must return (variables, n) arrays")
    return [Value(value.node) for value in result.items[:, 0]]
