"""The values that the binning rule sends to each cell of one axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from abstraction.enclosure.graph import compute_quantum
from abstraction.partition.axis import Axis
from abstraction.partition.binning import LATTICE_TOLERANCE, OUT_OF_BOUNDS
from abstraction.partition.grid import Grid


@dataclass(frozen=True, eq=False)
class AxisIntervals:
    """The values of one coordinate that a proof covers, as closed intervals in rising order.

    Interval i is in the cell `(i + first_index) % axis.cells`. It is empty if its bounds cross.
    """

    axis: Axis
    lower: np.ndarray
    upper: np.ndarray
    first_index: int
    below: float  # the greatest value that is too small for the grid, or −inf
    above: float
    is_on_lattice: bool = False  # whether the intervals have no margin around lattice values
    points: "AxisIntervals | None" = None  # one for each lattice value, if boxes are split so

    @property
    def quantum(self) -> float:
        """The step, if it is a power of two whose multiples are the lattice, and otherwise 0."""
        step = self.axis.step
        if step is None or not self.is_on_lattice:
            return 0.0
        return step if min(compute_quantum(self.axis.low), compute_quantum(step)) == step else 0.0


def find_intervals(
    intervals: AxisIntervals, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last interval that each closed range meets."""
    first = np.searchsorted(intervals.upper, lower, "left")
    return first, np.searchsorted(intervals.lower, upper, "right") - 1


def create_intervals(
    axis: Axis, dtype: np.dtype, limits: tuple[float, float], is_on_lattice: bool
) -> AxisIntervals:
    """Find the intervals by bisection on the binning rule itself, which is monotone."""
    grid = Grid([axis])
    start, end = axis.span

    def compute_index(values: np.ndarray) -> np.ndarray:
        indices, flags = grid.locate(values[None])
        if not axis.periodic:
            outside = np.where(values > (start + end) / 2, axis.cells, -1)
            return np.where(flags & OUT_OF_BOUNDS, outside, indices)
        if axis.cells == 1 and axis.step is None:
            return indices
        centers = (axis.edge(indices) + axis.edge(indices + 1)) / 2
        return indices + axis.cells * np.rint((values - centers) / (end - start)).astype(np.int64)

    first, last = compute_index(np.array(limits)) if axis.periodic else (0, axis.cells - 1)
    indices = np.arange(first, last + 2)
    with np.errstate(over="ignore"):
        edges = _bisect_floats(
            lambda values: compute_index(values) >= indices, limits, len(indices)
        )
        lower = _round_up(edges[:-1], dtype)
        upper = -_round_up(-np.nextafter(edges[1:], -np.inf), dtype)
        below = -_round_up(-np.nextafter(edges[:1], -np.inf), dtype)[0]
        above = _round_up(edges[-1:], dtype)[0]
    intervals = AxisIntervals(axis, lower, upper, int(first), float(below), float(above))
    if axis.step is None:
        return intervals

    turns, cells = np.divmod(indices[:-1], axis.cells)
    points = np.rint((np.array(axis.bounds(cells)) - axis.low) / axis.step) + turns * axis.points
    values = axis.low + axis.step * points
    if is_on_lattice:
        values = values.astype(np.float32 if dtype == np.float32 else np.float64)
    else:
        values += np.array([[-1], [1]]) * 1.001 * LATTICE_TOLERANCE * axis.step
    lattice_lower = np.maximum(lower, values[0])
    lattice_upper = np.minimum(upper, values[1])
    if axis.saturate in ("low", "both"):
        lattice_lower[0] = lower[0]
    if axis.saturate in ("high", "both"):
        lattice_upper[-1] = upper[-1]
    return replace(intervals, lower=lattice_lower, upper=lattice_upper, is_on_lattice=is_on_lattice)


def _bisect_floats(
    predicate: Callable[[np.ndarray], np.ndarray], limits: tuple[float, float], count: int
) -> np.ndarray:
    """Return the least float64 within `limits` at which each of `count` predicates holds.

    The predicates are monotone. Where one never holds, the result is the float after `limits`.
    """

    def reorder(bits: np.ndarray) -> np.ndarray:
        """Convert between the bits of floats and integers that have the same order."""
        return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)

    lower, upper = (reorder(np.full(count, limit).view(np.int64)) for limit in limits)
    upper += 1
    while (is_open := lower < upper).any():
        middle = (lower >> 1) + (upper >> 1) + (lower & upper & 1)
        holds = predicate(np.clip(reorder(middle).view(np.float64), *limits))
        upper = np.where(is_open & holds, middle, upper)
        lower = np.where(is_open & ~holds, middle + 1, lower)
    return reorder(lower).view(np.float64)


def _round_up(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the least value of `dtype` that is not below each of `values`, as float64."""
    if dtype.kind != "f":
        return np.ceil(values)
    rounded = values.astype(dtype)
    return np.where(rounded < values, np.nextafter(rounded, np.inf), rounded).astype(np.float64)
