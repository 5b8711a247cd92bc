"""Refines the grid, and the partition of the noise, until the bounds at the start are narrow.

Each round doubles the resolution of one dimension: an axis, or the noise. A doubling that does not
narrow the bounds is undone. The next dimension is the one whose last doubling gained most. If no
single dimension helps, as on a grid too coarse for any bound, all of them are doubled.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from abstraction.partition.axis import Axis
from abstraction.partition.grid import Grid
from abstraction.utils.memory import TooLargeError
from abstraction.verifying.noise_boxes import NoiseBoxTransitions
from abstraction.verifying.solution import Solution
from abstraction.verifying.system import DeadlineError

MIN_RELATIVE_GAIN = 0.03
MAX_STALLED_ROUNDS = 4  # consecutive doublings of all dimensions without a gain
MAX_NOISE_LEVEL = 12
NOISE = -1  # the dimension that is not an axis


def refine_bounds(
    solve_on_grid: Callable[[Grid, int], Solution],
    first: Solution,
    tolerance: float,
    report_progress: Callable[[Solution], object],
) -> Solution:
    """Refine until the width at the start is at most `tolerance`.

    Parameters
    ----------
    solve_on_grid : callable
        Computes a solution from a grid and a noise level.
    first : Solution
    tolerance : float
    report_progress : callable
        Receives the narrowest solution so far, before each round.

    Returns
    -------
    Solution
        The narrowest, with the `stop_reason` "tolerance", "timeout", "memory" or "resolution".
    """
    best = current = first
    expected_gains: dict[int, float] = {}
    rejected: set[int] = set()
    stalled_count = 0
    while best.width > tolerance:
        report_progress(best)
        dimensions = _list_dimensions(current)
        if not dimensions or stalled_count == MAX_STALLED_ROUNDS:
            return replace(best, stop_reason="resolution")
        candidates = [dimension for dimension in dimensions if dimension not in rejected]
        if candidates:
            dimensions = [max(candidates, key=lambda item: expected_gains.get(item, math.inf))]
        try:
            trial = solve_on_grid(*_double_resolution(current, dimensions))
        except DeadlineError:
            return replace(best, stop_reason="timeout")
        except TooLargeError:
            return replace(best, stop_reason="memory")
        gain = current.width - trial.width if math.isfinite(current.width) else 0.0
        if trial.width < best.width:
            best = trial
        has_gained = gain > MIN_RELATIVE_GAIN * current.width
        stalled_count = 0 if has_gained else stalled_count + (not candidates)
        if candidates:
            expected_gains[dimensions[0]] = gain / 2
        else:
            expected_gains.clear()
        if has_gained or not candidates:
            current = trial
            # After a stalled round, single dimensions are not worth another trial.
            rejected = set() if has_gained else set(dimensions)
        else:
            rejected.update(dimensions)
    return replace(best, stop_reason="tolerance")


def _list_dimensions(solution: Solution) -> list[int]:
    dimensions = [index for index, axis in enumerate(solution.system.grid.axes) if not axis.exact]
    has_noise_boxes = solution.method == NoiseBoxTransitions.method
    if has_noise_boxes and solution.system.functions.noise_size:
        dimensions += [NOISE] * (solution.noise_level < MAX_NOISE_LEVEL)
    return dimensions


def _double_resolution(solution: Solution, dimensions: Iterable[int]) -> tuple[Grid, int]:
    grid = solution.system.grid
    axes = [_double_axis(grid.axes[index]) for index in dimensions if index != NOISE]
    return grid.with_axes(*axes), solution.noise_level + (NOISE in dimensions)


def _double_axis(axis: Axis) -> Axis:
    return replace(axis, cells=2, edges=None) if axis.cells == 1 else axis.scaled(2)
