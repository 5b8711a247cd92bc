"""Derives a grid for rollouts. Its axes saturate, so that no episode leaves it."""

import math

import numpy as np

from abstraction.building.survey import Coordinate, Survey
from abstraction.partition.axis import Axis
from abstraction.partition.grid import Grid

UNIFORM_SHARE = 0.9  # of the mixture with the surveyed values whose quantiles are the edges
CDF_POINT_COUNT = 1025
MAX_BOUND_DISTANCE = 0.5  # in ranges of the survey: an axis extends to a bound this near
MAX_CELLS = 2**46
MAX_AXIS_CELLS = 256
# Only visited cells cost steps. The survey may occupy one cell for this many steps of each action.
STEPS_PER_OCCUPIED_CELL = 160
MAX_OCCUPIED_SHARE = 0.5  # of the number of surveyed points
COARSE_DIVISOR = 16


def derive_rollout_grid(survey: Survey, step_count: int, action_count: int, coarse: bool) -> Grid:
    """Return the finest grid whose visited cells `step_count` steps can estimate."""
    observations = survey.rollouts.observations
    occupied_limit = min(
        step_count / (action_count * STEPS_PER_OCCUPIED_CELL * (COARSE_DIVISOR if coarse else 1)),
        MAX_OCCUPIED_SHARE * observations.shape[1],
    )
    ranges = list(map(_find_range, survey.coordinates))

    def create_axes(cell_count: int) -> list[Axis]:
        pairs = zip(survey.coordinates, ranges, strict=True)
        return [_create_axis(each, *ends, cell_count) for each, ends in pairs]

    best = create_axes(2)
    cell_count = 3
    while cell_count <= MAX_AXIS_CELLS:
        axes = create_axes(cell_count)
        if math.prod(axis.cells for axis in axes) > MAX_CELLS:
            break
        if len(np.unique(Grid(axes, survey.angles).locate(observations)[0])) > occupied_limit:
            break
        best = axes
        cell_count += max(cell_count // 12, 1)
    return Grid(best, survey.angles)


def _find_range(coordinate: Coordinate) -> tuple[float, float]:
    is_small = coordinate.high - coordinate.low < MAX_AXIS_CELLS and coordinate.has_integer_dtype
    if coordinate.is_categorical or coordinate.is_periodic or is_small:
        return coordinate.low, coordinate.high
    low = coordinate.values.min()
    high = coordinate.values.max()
    distance = MAX_BOUND_DISTANCE * (high - low)
    return (
        coordinate.low if 0 <= low - coordinate.low <= distance else low,
        coordinate.high if 0 <= coordinate.high - high <= distance else high,
    )


def _create_axis(coordinate: Coordinate, low: float, high: float, cell_count: int) -> Axis:
    name = coordinate.name
    if coordinate.is_categorical:
        return Axis.lattice(name, low, high)
    if coordinate.is_periodic:
        return Axis(name, low, high, cell_count + cell_count % 2, periodic=True)
    if coordinate.has_integer_dtype:
        cell_count = min(cell_count, int(high - low) + 1)
        return Axis(name, low, high, cell_count, step=1, saturate="both")
    if coordinate.is_integer:  # not a lattice: a fraction may still occur
        cell_count = min(cell_count, int(high - low) + 1)
        return Axis(name, low - 0.5, high + 0.5, cell_count, saturate="both")
    if low == high:  # one cell for the constant, and one on each side
        margin = 1e-3 * max(abs(low), 1)
        return Axis(name, low - margin, high + margin, 3, saturate="both")
    return Axis.uneven(name, _compute_edges(coordinate, low, high, cell_count), saturate="both")


def _compute_edges(coordinate: Coordinate, low: float, high: float, cell_count: int) -> list[float]:
    """Return edges that are closer together where the survey has more values.

    One is at 0, since the sign of a velocity or an error often decides the action.
    """
    points = np.linspace(low, high, CDF_POINT_COUNT)
    counts = np.histogram(coordinate.values, points)[0]
    masses = UNIFORM_SHARE / len(counts) + (1 - UNIFORM_SHARE) * counts / max(int(counts.sum()), 1)
    cdf = np.r_[0, np.cumsum(masses) / masses.sum()]
    zero_level = float(np.interp(0, points, cdf))
    negative_count = round(cell_count * zero_level)
    if not 0 < negative_count < cell_count:
        return np.interp(np.linspace(0, 1, cell_count + 1), cdf, points).tolist()
    indices = np.arange(cell_count + 1)
    levels = np.interp(indices, [0, negative_count, cell_count], [0, zero_level, 1])
    return np.where(indices == negative_count, 0, np.interp(levels, cdf, points)).tolist()
