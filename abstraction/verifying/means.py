"""Encloses the mean of additive noise on the cells of a grid."""

from typing import NamedTuple

import numpy as np

from abstraction.enclosure.additive import Component
from abstraction.partition.grid import Grid
from abstraction.verifying.system import System, compute_hulls

# The part of a saturating cell that is this many ranges of its axis away is enclosed separately.
FAR_DISTANCE = 16
MAX_ROUNDING = 0.25  # as a share of the noise's scale


class NotAdditiveError(Exception):
    """The fast path does not apply to this kernel on this grid."""


class CellBoxes(NamedTuple):
    """Closed boxes of shape (axes, boxes) that cover `cell_count` cells, and the cell of each."""

    cell_count: int
    cells: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def extend_ranges(grid: Grid, factor: float) -> np.ndarray:
    """Return the range of each axis, extended by `factor` times its length, as (axes, 2)."""
    ranges = np.array([(axis.low, axis.high) for axis in grid.axes])
    return ranges + np.diff(ranges) * [-factor, factor]


def split_far_parts(system: System, cells: slice) -> CellBoxes:
    """Return the boxes of `cells`, where the far part of an unbounded cell is a box of its own."""
    box_cells, lower, upper = system.get_boxes(cells)
    for axis, limits in enumerate(extend_ranges(system.grid, FAR_DISTANCE).astype(system.dtype)):
        for limit in limits:
            divided = np.flatnonzero((lower[axis] < limit) & (limit < upper[axis]))
            if len(divided):
                box_cells = np.r_[box_cells, box_cells[divided]]
                lower = np.hstack([lower, lower[:, divided]])
                upper = np.hstack([upper, upper[:, divided]])
                upper[axis, divided] = lower[axis, -len(divided) :] = limit
    return CellBoxes(cells.stop - cells.start, box_cells, lower, upper)


def enclose_means(
    system: System, action: int, component: Component, boxes: CellBoxes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Enclose the mean of one component on each cell.

    Far from the grid, rounding can exceed the noise. If the next state then stays beyond
    ``extend_ranges(grid, 1)``, where the values are constant, an infinite mean stands for it.

    Returns
    -------
    lower, upper : ndarray of shape (axes, cells)
    rounding : ndarray of shape (axes,)
        A bound on the part of the error that depends on the noise.

    Raises
    ------
    NotAdditiveError
        If rounding exceeds the noise elsewhere.
    """
    paths = component.enclose_mean(boxes.lower, boxes.upper)
    assert paths.rounding is not None
    is_imprecise = ~(paths.rounding <= MAX_ROUNDING * component.scales[:, None])
    rounding = paths.rounding.max(axis=1, initial=0, where=~is_imprecise)
    if is_imprecise.any():
        axes, columns = np.nonzero(is_imprecise)
        sources = paths.box_index[columns]
        steps = system.dynamics.enclose_step(
            boxes.lower[:, sources], boxes.upper[:, sources], action
        )
        lower, upper = (ends[axes, range(len(axes))] for ends in compute_hulls(steps, len(axes)))
        limits = extend_ranges(system.grid, 1)[axes]
        is_below = upper < limits[:, 0]
        if not (is_below | (lower > limits[:, 1])).all():
            raise NotAdditiveError
        paths.lower[axes, columns] = np.where(is_below, -np.inf, lower)
        paths.upper[axes, columns] = np.where(is_below, upper, np.inf)
    return *compute_hulls(paths, boxes.cell_count, boxes.cells), rounding
