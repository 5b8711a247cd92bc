"""The compiled rule that maps a coordinate to its cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from abstraction.partition.axis import EDGE_TOLERANCE, Axis
from abstraction.utils.jit import inline, jit

# The location flags of a point. A flagged point is still assigned the nearest cell.
OUT_OF_BOUNDS = 1
OFF_LATTICE = 2
NOT_FINITE = 4

LATTICE_TOLERANCE = 1e-3  # in steps
# An uneven axis is cut into this many equal buckets for each cell. A guide table gives the first
# cell that a point of each bucket can be in, and a search of `search_width` cells does the rest.
BUCKETS_PER_CELL = 16

RULE = np.dtype(
    [(name, np.float64) for name in ("first", "scale", "minimum", "maximum", "low", "step")]
    + [("period", np.float64)]
    + [("cells", np.int64), ("edges_at", np.int64), ("search_width", np.int64)]
)


def build_binning_rules(axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray]:
    """Return a `RULE` for each axis, and the edges and guide table of each uneven one."""
    rules = []
    edges: list[float] = []
    for axis in axes:
        first, last = axis.span
        scale = axis.cells / (last - first)
        # An end such as 25.1 is 25.1000004 in a float32 observation, and that is still inside.
        with np.errstate(over="ignore"):
            minimum = float(np.float32(first))
            maximum = float(np.float32(last))
        minimum = minimum if 0 < (first - minimum) * scale < 1e-3 else first
        maximum = maximum if 0 < (maximum - last) * scale < 1e-3 else last
        if axis.periodic or axis.saturate in ("low", "both"):
            minimum = -np.inf
        if axis.periodic or axis.saturate in ("high", "both"):
            maximum = np.inf
        period = (last - first) * axis.periodic
        offset = -1 if axis.edges is None else len(edges)
        lattice = axis.low, axis.step or 0
        search_width = 0
        if axis.edges is not None:
            lower_edges = axis.edge(np.arange(axis.cells)) - EDGE_TOLERANCE / scale
            guide, search_width = _build_guide((lower_edges - first) * scale * BUCKETS_PER_CELL)
            edges += [*lower_edges.tolist(), *guide.tolist()]
        layout = axis.cells, offset, search_width
        rules.append((first, scale, minimum, maximum, *lattice, period, *layout))
    return np.array(rules, RULE), np.array(edges)


def _build_guide(positions: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the guide table and the search width, for the cells' lower edges in buckets.

    A point's position is computed as an edge's, so rounding cannot change their order.
    """
    cell_count = len(positions)
    buckets = np.arange(cell_count * BUCKETS_PER_CELL)
    edge_buckets = positions[1:].clip(0, buckets[-1]).astype(np.int64)
    first_cells = np.searchsorted(edge_buckets, buckets)
    width = int((np.searchsorted(edge_buckets, buckets, "right") - first_cells).max()) + 1
    return np.minimum(first_cells, cell_count - width), width


@inline
def _unpack_rule(rule: Any) -> tuple[float, ...]:
    """Return a rule as scalars, which a loop can keep in registers."""
    cells = float(rule.cells)
    return (
        rule.first,
        rule.scale,
        rule.minimum,
        rule.maximum,
        rule.low,
        rule.step,
        rule.period,
        cells,
    )


@inline
def _bin_coordinate(rule: tuple[float, ...], x: float) -> tuple[float, float, np.int32]:
    """Return `x` wrapped and rounded, its position in cells if the edges are even, and its flags.

    The flags are summed as floats, so that a loop over points is vectorised without AVX-512.
    """
    first, scale, minimum, maximum, low, step, period, cells = rule
    location_flags = 0.0 if abs(x) < np.inf else float(NOT_FINITE)
    if period:
        x -= period * np.floor((x - first) * (1 / period))
    if step:
        steps = (x - low) * (1 / step)
        nearest = np.rint(steps)
        inside = (x > first) & ((x - first) * scale < cells)
        is_off_lattice = inside & (abs(steps - nearest) > LATTICE_TOLERANCE)
        location_flags += float(OFF_LATTICE) if is_off_lattice else 0.0
        x = low + nearest * step
    location_flags += float(OUT_OF_BOUNDS) if (x < minimum) | (x > maximum) else 0.0
    return x, _clip_position((x - first) * scale + EDGE_TOLERANCE, cells), np.int32(location_flags)


@inline
def _clip_position(position: float, count: float) -> float:
    """Return a number whose integer part is in [0, count). NaN gives 0."""
    position = position if position > 0 else 0.0
    return position if position < count else count - 1


@inline
def _search_edges(
    edges: np.ndarray, offset: int, width: int, rule: tuple[float, ...], x: float
) -> int:
    """Return the index of `x` on the uneven axis whose edges and guide start at `offset`."""
    first, scale, _, _, _, _, _, cells = rule
    bucket = _clip_position((x - first) * scale * BUCKETS_PER_CELL, cells * BUCKETS_PER_CELL)
    index = int(edges[np.uint64(offset + int(cells) + int(bucket))])
    while width > 1:
        half = width // 2
        index += half * (x >= edges[np.uint64(offset + index + half)])
        width -= half
    return index


@inline
def bin_point(rules: np.ndarray, edges: np.ndarray, point: np.ndarray) -> tuple[int, int]:
    """Return the cell of one point, and its location flags."""
    cell = location_flags = 0
    for j in range(len(rules)):
        rule = _unpack_rule(rules[j])
        x, position, axis_flags = _bin_coordinate(rule, np.float64(point[j]))
        index = int(position)
        if rules[j].edges_at >= 0:
            index = _search_edges(edges, rules[j].edges_at, rules[j].search_width, rule, x)
        cell = cell * rules[j].cells + index
        location_flags |= int(axis_flags)
    return cell, location_flags


@inline
def _bin_even_axis(
    rule: tuple[float, ...], values: np.ndarray, cells: np.ndarray, location_flags: np.ndarray
) -> None:
    """Append an axis of fewer than 2³¹ cells, since only int32 conversions are vectorised."""
    size = np.uint32(rule[-1])
    for i in range(len(cells)):
        _, position, axis_flags = _bin_coordinate(rule, values[i])
        cells[i] = cells[i] * size + np.int32(position)
        location_flags[i] |= axis_flags


@jit
def bin_points(
    rules: np.ndarray,
    edges: np.ndarray,
    points: np.ndarray,
    cells: np.ndarray,
    location_flags: np.ndarray,
) -> None:
    """`bin_point` for `points` (axes, n), one axis at a time, into arrays of shape (n,)."""
    for i in range(len(cells)):
        cells[i] = location_flags[i] = 0
    for j in range(len(rules)):
        rule = _unpack_rule(rules[j])
        step, period = rule[5:7]
        size = rules[j].cells
        offset = rules[j].edges_at
        width = rules[j].search_width
        if offset >= 0 or size >= 2**31:
            for i in range(len(cells)):
                x, position, axis_flags = _bin_coordinate(rule, points[j, i])
                index = (
                    int(position) if offset < 0 else _search_edges(edges, offset, width, rule, x)
                )
                cells[i] = cells[i] * size + index
                location_flags[i] |= axis_flags
        elif step or period:
            _bin_even_axis(rule, points[j], cells, location_flags)
        else:  # constant zeros remove the code for lattices and periods
            _bin_even_axis((*rule[:5], 0.0, 0.0, rule[7]), points[j], cells, location_flags)
