"""Chooses the boxes into which the noise numbers are split.

Any partition gives sound bounds. This one is fitted to the kernel on a few probe states: its boxes
are narrow where the next state moves quickly with the noise, it has a cut at each discontinuity
that many probes share, and it isolates unbounded tails.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abstraction.partition.grid import Grid

LATTICE_SIZE = 2**53  # a noise number is an integer below this, divided by it
TAIL_SIZE = 8  # lattice points in the box that isolates a tail
JUMP_MARGIN = 16  # lattice points on each side of a discontinuity that rounding may blur
MAX_JUMPS = 64  # on each noise axis
MIN_JUMP_SHARE = 0.1  # of the probes
BOXES_PER_CELL = 2.0  # in the bulk of the distribution
TAIL_BOXES_PER_CELL = 0.5
# Even steps, and geometric ones towards both ends.
_TAIL = 2 ** np.arange(3, 47)
SAMPLES = np.r_[_TAIL, np.arange(1, 64) * 2**47, LATTICE_SIZE - _TAIL[::-1]]

# From probe indices (n,) and noise (noise_size, n) to the coordinates of the results, followed by
# rows for their other attributes, scaled so that 1 matters as much as a cell.
type Response = Callable[[np.ndarray, np.ndarray], np.ndarray]


class NoiseBoxes(NamedTuple):
    """Boxes of noise, as half-open ranges of lattice points of shape (noise_size, boxes)."""

    starts: np.ndarray
    stops: np.ndarray

    def select(self, indices: np.ndarray) -> "NoiseBoxes":
        """Return the boxes at `indices`."""
        return NoiseBoxes(self.starts[:, indices], self.stops[:, indices])

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest noise numbers in each box."""
        return self.starts / LATTICE_SIZE, (self.stops - 1) / LATTICE_SIZE

    def get_weights(self) -> np.ndarray:
        """Return the probability of each box, with one rounding for each axis."""
        return np.prod((self.stops - self.starts) / LATTICE_SIZE, axis=0)

    def bisect(self) -> "NoiseBoxes":
        """Return all lower halves and then all upper halves, along each box's longest axis."""
        columns = np.arange(self.starts.shape[1])
        axes = np.argmax(self.stops - self.starts, axis=0)
        middles = (self.starts[axes, columns] + self.stops[axes, columns]) // 2
        halves = self.select(np.tile(columns, 2))
        halves.stops[axes, columns] = middles
        halves.starts[axes, columns + len(columns)] = middles
        return halves


class _AxisProfile(NamedTuple):
    demand: np.ndarray  # the boxes that each interval between `SAMPLES` should get
    cuts: list[int]  # cuts to make whatever the budget


def partition_noise(
    respond: Response,
    probe_count: int,
    noise_size: int,
    grid: Grid,
    max_box_count: float,
    density: float,
) -> NoiseBoxes:
    """Split the unit cube of noise numbers into a product of intervals.

    Parameters
    ----------
    respond : callable
        The kernel at single points.
    probe_count, noise_size : int
    grid : Grid
    max_box_count : float
        The budget. Cuts at discontinuities and tails are not counted.
    density : float
        A factor on the number of intervals on each axis.
    """
    background = np.random.default_rng(1).integers(LATTICE_SIZE, size=(noise_size, probe_count))
    profiles = [_profile_axis(respond, background, axis, grid) for axis in range(noise_size)]
    counts = np.maximum([density * profile.demand.sum() for profile in profiles], 1)
    while np.prod(np.round(counts)) > max(max_box_count, 1):
        counts = np.maximum(counts * 0.95, 1)
    edges = []
    for profile, count in zip(profiles, np.round(counts).astype(int), strict=True):
        cumulative = np.r_[0, np.cumsum(profile.demand)]
        cuts = np.interp(np.arange(1, count) / count * cumulative[-1], cumulative, SAMPLES)
        edges.append(np.unique([0, *cuts.astype(np.int64), *profile.cuts, LATTICE_SIZE]))
    shape = [len(values) - 1 for values in edges]
    indices = np.indices(shape).reshape(noise_size, math.prod(shape))
    starts, stops = (
        np.array(list(map(np.take, edges, indices + shift)), np.int64).reshape(indices.shape)
        for shift in (0, 1)
    )
    return NoiseBoxes(starts, stops)


def _measure_distances(grid: Grid, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The greatest difference between two responses along any axis, in cells."""
    with np.errstate(invalid="ignore"):
        differences = np.nan_to_num(np.abs(second - first), posinf=0)
    for row, start, axis in zip(differences, first, grid.axes, strict=False):
        span = axis.span[1] - axis.span[0]
        if axis.periodic:
            np.minimum(row % span, -row % span, out=row)
        if axis.edges is None:
            row *= axis.cells / span
        else:
            indices = np.searchsorted(axis.edges[1:-1], np.nan_to_num(start))
            row /= np.diff(axis.edges)[indices]
        np.minimum(row, axis.cells, out=row)
    return differences.max(axis=0)


def _profile_axis(respond: Response, background: np.ndarray, axis: int, grid: Grid) -> _AxisProfile:
    probe_count = background.shape[1]

    def respond_at(values: np.ndarray) -> np.ndarray:
        """The responses of all probes, of shape (rows, probes, values)."""
        noise = background.repeat(len(values), axis=1)
        noise[axis] = np.tile(values, probe_count)
        probes = np.arange(probe_count).repeat(len(values))
        return respond(probes, noise / LATTICE_SIZE).reshape(-1, probe_count, len(values))

    responses = respond_at(SAMPLES)
    distances = _measure_distances(grid, responses[..., :-1], responses[..., 1:])
    # An interval holds a discontinuity if one half keeps nearly all of its distance, repeatedly.
    left = SAMPLES[:-1]
    right = SAMPLES[1:]
    intervals = np.arange(len(left))
    remaining = distances
    while True:
        is_candidate = (remaining > 0.25).mean(axis=0) >= MIN_JUMP_SHARE
        left, right, intervals = (array[is_candidate] for array in (left, right, intervals))
        remaining = remaining[:, is_candidate]
        if not (right - left > 1).any():
            break
        middle = (left + right) // 2
        at_left, at_middle, at_right = np.split(respond_at(np.r_[left, middle, right]), 3, axis=2)
        first_half = _measure_distances(grid, at_left, at_middle)
        second_half = _measure_distances(grid, at_middle, at_right)
        in_first = first_half.sum(axis=0) > second_half.sum(axis=0)
        left = np.where(in_first, left, middle)
        right = np.where(in_first, middle, right)
        remaining = np.where(in_first, first_half, second_half)
    # In an unbounded tail, adjacent lattice points are far apart without a discontinuity.
    is_interior = np.minimum(right, LATTICE_SIZE - right) > 2**12
    jumps = np.flatnonzero(is_interior)[:MAX_JUMPS]
    distances[:, intervals[jumps]] = np.maximum(
        distances[:, intervals[jumps]] - remaining[:, jumps], 0
    )
    cuts = [*(right[jumps] - JUMP_MARGIN), *(right[jumps] + JUMP_MARGIN)]
    if distances[:, :8].max() > 1e-3:
        cuts.append(TAIL_SIZE)
    if distances[:, -8:].max() > 1e-3:
        cuts.append(LATTICE_SIZE - TAIL_SIZE)

    # Probes that this noise number does not affect do not dilute the demand of the others.
    lengths = distances.sum(axis=0) / max(np.count_nonzero(distances.sum(axis=1) > 0.01), 1)
    # The sum of probability times length over the boxes is least for this density.
    roots = np.sqrt(lengths * np.diff(SAMPLES) / LATTICE_SIZE)
    return _AxisProfile(BOXES_PER_CELL * roots * roots.sum() + TAIL_BOXES_PER_CELL * lengths, cuts)
