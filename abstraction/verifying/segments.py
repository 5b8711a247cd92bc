"""A partition of the next states into boxes, each in one cell and with one event where possible.

Each axis is cut at the edges of the cells, and at the thresholds where the event changes. So a
predicate that compares variables with constants divides no segment, wherever the cells' edges are.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from abstraction.verifying.events import INSIDE, OUTSIDE, is_ambiguous
from abstraction.verifying.means import extend_ranges
from abstraction.verifying.system import System, TaskRunner
from abstraction.verifying.transitions import Continuation, split_cells

LINE_COUNT = 256  # random lines along each axis on which thresholds are searched for
MAX_LINE_SAMPLES = 128
MAX_THRESHOLDS = 32  # on each axis
CHUNK_SIZE = 2**16

# From closed boxes of next states, (variables, n) each, to their event codes without a location.
type Classifier = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Segments(NamedTuple):
    """The product of the segments of all axes.

    Attributes
    ----------
    edges : list of ndarray
        For each axis, the least value of each segment but the first.
    cells : ndarray of int32
        The cell of each box, in the shape of the product. It is 0 outside the grid.
    event_indices : ndarray
        The index into `events` of each box.
    events : ndarray of int64
    """

    edges: list[np.ndarray]
    cells: np.ndarray
    event_indices: np.ndarray
    events: np.ndarray

    def get_values(self, continuation: Continuation, channel: int) -> np.ndarray:
        """Return one channel of `continuation` on each box."""
        values = continuation.constants[channel][self.event_indices]
        for index, table in enumerate(continuation.tables):
            uses_table = (continuation.table_indices == index)[self.event_indices]
            np.minimum(values, table[channel][self.cells], out=values, where=uses_table)
        return values


def build_segments(
    system: System, classify: Classifier, reach: np.ndarray, runner: TaskRunner
) -> Segments:
    """Cut the space of next states into segments, and find the event of each.

    Parameters
    ----------
    system : System
        Its axes are neither periodic nor lattices, and its dtype is a floating-point type.
    classify : callable
    reach : ndarray of shape (variables, 2)
        A box that contains every next state.
    runner : TaskRunner
    """
    grid = system.grid
    with np.errstate(over="ignore"):
        cell_edges = [
            np.r_[axis.lower, axis.above].astype(system.dtype) for axis in system.geometry.axes
        ]
        outer = np.nextafter(reach.astype(system.dtype), np.array([-np.inf, np.inf], system.dtype))
    # No observation is infinite: the step that would give one raises.
    outer = outer.clip(np.finfo(system.dtype).min, np.finfo(system.dtype).max)
    limits = extend_ranges(grid, 1)
    thresholds = _find_thresholds(system, classify, outer)
    thresholds = [
        values[(values > low) & (values < high)]
        for values, (low, high) in zip(thresholds, limits, strict=True)
    ]
    edges = []
    for values, (first, last) in zip(map(np.union1d, cell_edges, thresholds), outer, strict=True):
        reachable = values[(values > first) & (values <= last)]
        edges.append(reachable if len(reachable) else np.array([last]))

    # Most boxes inherit their event from the few regions between thresholds.
    if math.prod(len(values) + 1 for values in thresholds) > CHUNK_SIZE * 16:
        thresholds = [values[:0] for values in thresholds]
    region_shape = tuple(len(values) + 1 for values in thresholds)
    regions = np.arange(math.prod(region_shape))
    codes = _classify_boxes(classify, thresholds, outer, regions, runner).reshape(region_shape)
    codes = codes[np.ix_(*map(_get_containing_segments, thresholds, edges, outer))]
    undecided = np.flatnonzero(is_ambiguous(codes, len(system.atoms)))
    codes.flat[undecided] = _classify_boxes(classify, edges, outer, undecided, runner)

    cells = np.zeros((), np.int32)
    is_inside = np.ones((), bool)
    for cell_count, indices in zip(
        grid.shape, map(_get_containing_segments, cell_edges, edges, outer), strict=True
    ):
        is_inside = is_inside[..., None] & (indices > 0) & (indices <= cell_count)
        cells = cells[..., None] * cell_count + (indices - 1).clip(0, cell_count - 1).astype("i4")
    codes |= np.where(is_inside, np.uint8(INSIDE), np.uint8(OUTSIDE))
    events = np.unique(codes)
    event_indices = np.searchsorted(events, codes).astype(np.min_scalar_type(len(events)))
    return Segments([values.astype(np.float64) for values in edges], cells, event_indices, events)


def _get_containing_segments(
    coarse_edges: np.ndarray, fine_edges: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    return np.searchsorted(coarse_edges, np.concatenate([ends[:1], fine_edges]), "right")


def _classify_boxes(
    classify: Classifier,
    edges: Sequence[np.ndarray],
    outer: np.ndarray,
    boxes: np.ndarray,
    runner: TaskRunner,
) -> np.ndarray:
    """The event codes of the boxes with the given flat indices in the product of segments."""
    lower = [np.r_[ends[:1], values] for values, ends in zip(edges, outer, strict=True)]
    upper = [
        np.r_[np.nextafter(values, -np.inf), ends[1:]]
        for values, ends in zip(edges, outer, strict=True)
    ]

    def classify_chunk(chunk: slice) -> np.ndarray:
        indices = np.unravel_index(boxes[chunk], tuple(map(len, lower)))
        return classify(
            *(np.array(list(map(np.take, ends, indices)), np.float64) for ends in (lower, upper))
        )

    chunks = split_cells(len(boxes), CHUNK_SIZE)
    return np.concatenate([np.empty(0, np.int64), *runner.map(classify_chunk, chunks)])


def _find_thresholds(system: System, classify: Classifier, outer: np.ndarray) -> list[np.ndarray]:
    """The values on each axis at which the event changes on several lines along that axis.

    This is a heuristic: a threshold that it misses leaves an ambiguous event.
    """
    generator = np.random.default_rng(0)
    axes = system.grid.axes
    thresholds = []
    for index, (axis, ends) in enumerate(zip(axes, outer, strict=True)):
        samples = np.linspace(axis.low, axis.high, min(4 * axis.cells, MAX_LINE_SAMPLES) + 1)
        samples = np.union1d(samples.astype(system.dtype), ends.clip(-1e30, 1e30))
        samples = np.unique(samples.clip(*ends))
        lines = np.array([generator.uniform(other.low, other.high, LINE_COUNT) for other in axes])
        lines = lines.astype(system.dtype).astype(np.float64)

        def classify_points(
            points: np.ndarray, values: np.ndarray, index: int = index
        ) -> np.ndarray:
            points[index] = values
            return classify(points, points)

        codes = classify_points(lines.repeat(len(samples), axis=1), np.tile(samples, LINE_COUNT))
        codes = codes.reshape(LINE_COUNT, len(samples))
        line_indices, positions = np.nonzero(codes[:, 1:] != codes[:, :-1])
        # Search for the end of the left event and for the start of the right one, which differ
        # where rounding leaves values between them undecided.
        finds_end = np.repeat([True, False], len(positions))
        line_indices = np.tile(line_indices, 2)
        positions = np.tile(positions, 2)
        references = codes[line_indices, positions + ~finds_end]
        points = lines[:, line_indices].copy()
        left = _to_ordinals(samples[positions])
        right = _to_ordinals(samples[positions + 1])
        while (left + 1 < right).any():
            middle = (left >> 1) + (right >> 1) + (left & right & 1)
            codes = classify_points(points, _from_ordinals(middle, system.dtype))
            is_left = (codes == references) == finds_end
            left = np.where(is_left, middle, left)
            right = np.where(is_left, right, middle)
        values, counts = np.unique(_from_ordinals(right, system.dtype), return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[:MAX_THRESHOLDS]
        thresholds.append(np.sort(values[most_frequent[counts[most_frequent] > 2]]))
    return thresholds


def _to_ordinals(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats, and consecutive for adjacent floats."""
    magnitudes = np.abs(values).view(f"i{values.itemsize}").astype(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def _from_ordinals(ordinals: np.ndarray, dtype: np.dtype) -> np.ndarray:
    magnitudes = np.abs(ordinals).astype(f"i{dtype.itemsize}").view(dtype)
    return np.where(ordinals < 0, -magnitudes, magnitudes)
