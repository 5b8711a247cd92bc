"""Derives a grid for sampling, for an environment that has none."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from abstraction.building.random_runs import step_randomly
from abstraction.building.sizing import SamplingBudget
from abstraction.building.survey import Coordinate, Survey
from abstraction.partition.axis import Axis
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator, StepBatch
from abstraction.simulation.spaces import get_categorical_mask, get_space_bounds
from abstraction.simulation.status import UNSAFE_NONTERMINAL

MAX_CELLS = 2**18
MAX_COARSE_CELLS = 2**13
MAX_AXIS_CELLS = 1000
MAX_BOUND_DISTANCE = 8  # in ranges of the rollouts: a bound of the space that is farther is ignored
MARGIN = 0.1  # in ranges of the rollouts: added beyond them where there is no usable bound
PROBE_COUNT = 1024
CELLS_PER_DISPLACEMENT = 1.5  # the resolution that suffices, relative to the mean step
MIN_SUFFICIENT_CELLS = 2**12


class StepStatistics(NamedTuple):
    """What steps from the points of a `Survey` show."""

    is_deterministic: bool
    displacements: np.ndarray  # (axes,): the mean absolute change of each coordinate


class _Range(NamedTuple):
    low: float
    high: float
    step: float | None

    @property
    def value_count(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf


def derive_exact_grid(simulator: Simulator) -> Grid | None:
    """Return the grid with a cell for each observation, if all variables are categorical."""
    if not get_categorical_mask(simulator.space).all():
        return None
    bounds = get_space_bounds(simulator.space)
    return Grid(list(map(Axis.lattice, simulator.source.variables, *bounds)))


def measure_steps(simulator: Simulator, survey: Survey, seed: int) -> StepStatistics:
    """Take the same steps twice, from some observations of `survey`, with different noise."""
    generator = np.random.default_rng(seed)
    observations = survey.rollouts.observations
    observations = observations.take(generator.integers(observations.shape[1], size=PROBE_COUNT), 1)
    with simulator.seeded(seed) as seeded:
        actions, first = step_randomly(seeded, observations, generator)
        second = StepBatch.empty(*observations.shape)
        noise = generator.random((seeded.noise_size, PROBE_COUNT))
        seeded.step(observations, actions, noise, second)
    changes = abs(survey.to_points(first.observations) - survey.to_points(observations))
    for change, coordinate in zip(changes, survey.coordinates, strict=True):
        if coordinate.is_periodic:
            np.minimum(change, 2 * math.pi - change, out=change)
    return StepStatistics(all(map(np.array_equal, first, second)), changes.mean(axis=1))


def derive_sampling_grid(
    simulator: Simulator,
    survey: Survey,
    budget: SamplingBudget,
    coarse: bool,
    seed: int,
    displacements: np.ndarray | None = None,
) -> Grid:
    """Return a grid over the region that episodes can visit, with the cells that `budget` allows.

    Parameters
    ----------
    simulator : Simulator
    survey : Survey
    budget : SamplingBudget
    coarse : bool
        Whether to limit the grid to `MAX_COARSE_CELLS`.
    seed : int
    displacements : ndarray of shape (axes,), optional
        If given, cells are not much smaller than these mean steps, even if `budget` allows it.

    Raises
    ------
    ValueError
        If `budget` does not allow two cells on each axis.
    """
    coordinates = survey.coordinates
    ranges = [_find_range(simulator, survey, index, seed) for index in range(len(coordinates))]
    limits = [each.value_count for each in ranges]
    varying = [index for index, limit in enumerate(limits) if limit > MAX_AXIS_CELLS]
    if displacements is not None:
        for index in varying:
            width = ranges[index].high - ranges[index].low
            sufficient = CELLS_PER_DISPLACEMENT * width / (displacements[index] or width)
            sufficient = max(sufficient, MIN_SUFFICIENT_CELLS ** (1 / len(varying)))
            limits[index] = min(round(sufficient), MAX_AXIS_CELLS)
    total = min(
        budget.compute_cell_limit(simulator, len(varying)),
        MAX_COARSE_CELLS if coarse else MAX_CELLS,
    )
    counts = _allocate_cells(total, limits, [each.is_categorical for each in coordinates])
    if any(count < min(limit, 2) for count, limit in zip(counts, limits, strict=True)):
        raise ValueError(
            f"a budget of {budget.budget:,} steps does not give two cells to each of the "
            f"{len(limits)} variables of {simulator.source.name}: raise the budget, or pass a grid"
        )
    axes = [
        Axis(each.name, low, high, count, step=step, periodic=each.is_periodic)
        for each, (low, high, step), count in zip(coordinates, ranges, counts, strict=True)
    ]
    return Grid(axes, survey.angles)


def _find_range(simulator: Simulator, survey: Survey, index: int, seed: int) -> _Range:
    coordinate = survey.coordinates[index]
    if coordinate.is_categorical or coordinate.is_periodic:
        return _Range(coordinate.low, coordinate.high, 1 if coordinate.is_categorical else None)
    low, high = (_find_end(simulator, survey, index, side, seed) for side in (-1, 1))
    if coordinate.is_integer:
        return _Range(math.ceil(low), math.floor(high), 1)
    # A constant is a lattice of one value.
    return _Range(low, high, 1e-3 * (abs(low) or 1) if low == high else None)


def _find_end(simulator: Simulator, survey: Survey, index: int, side: int, seed: int) -> float:
    """Return the upper (`side` = 1) or lower (−1) end of an axis.

    It is a terminal boundary, or else the bound of the space, or else just beyond the rollouts.
    """
    steps_to_failure = survey.rollouts.steps_to_failure
    finite = steps_to_failure[steps_to_failure < np.inf]
    # The grid need not cover points near failure, since leaving it is failure too.
    points = survey.points[:, steps_to_failure >= (np.median(finite) if len(finite) else 0)]
    coordinate: Coordinate = survey.coordinates[index]
    bound = side * (coordinate.high if side > 0 else coordinate.low)
    extreme = (side * points[index]).max()
    width = np.ptp(points[index])
    farthest = extreme + MAX_BOUND_DISTANCE * (width or max(abs(extreme), 1))
    if width and extreme < bound:
        generator = np.random.default_rng(seed)
        probes = points.take(generator.integers(points.shape[1], size=PROBE_COUNT), axis=1)
        offsets = (min(bound, farthest) - extreme) * np.linspace(0, 1, PROBE_COUNT) ** 2
        probes[index] = side * (extreme + offsets)
        if not (points[index] % 1).any():
            probes[index] = np.trunc(probes[index])
        # A point at which the step raises is not a terminal boundary, and may be unreachable.
        with suppress(ValueError), simulator.seeded(seed) as seeded:
            _, result = step_randomly(seeded, survey.to_observations(probes), generator)
            values = side * survey.to_points(result.observations)[index]
            boundary = _find_terminal_boundary(values, result.status > UNSAFE_NONTERMINAL)
            if boundary is not None:
                return side * max(boundary, extreme)
    return side * float(bound if extreme <= bound <= farthest else extreme + MARGIN * width)


def _find_terminal_boundary(values: np.ndarray, terminated: np.ndarray) -> float | None:
    """Return the value from which all steps terminate, if most of those just below it do not."""
    order = np.argsort(values, kind="stable")
    terminated = terminated[order]
    first = np.flatnonzero(~terminated).max(initial=-1) + 1
    if 0 < first < 0.95 * len(terminated) and terminated[max(first - 50, 0) : first].mean() < 0.2:
        return float(values[order[first]])
    return None


def _allocate_cells(total: int, limits: Sequence[float], is_fixed: Sequence[bool]) -> list[int]:
    """Divide `total` cells equally among the axes, up to their `limits`, fixed axes first."""
    counts = [0] * len(limits)
    order = sorted(range(len(limits)), key=lambda index: (not is_fixed[index], limits[index]))
    for position, index in enumerate(order):
        remaining_axes = len(order) - position
        share = min(int(total ** (1 / remaining_axes) + 1e-9), MAX_AXIS_CELLS)
        fits = is_fixed[index] or limits[index] <= (total if remaining_axes == 1 else share)
        counts[index] = int(limits[index]) if fits else share
        total //= max(counts[index], 1)
    return counts
