"""The boxes of a grid's cells, and the cells that a box meets."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from abstraction.enclosure.coordinates import ROUND_TRIP_ERROR
from abstraction.enclosure.dynamics import MAX_NOISE, EnclosedDynamics, StepEnclosure
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.intervals import AxisIntervals, create_intervals, find_intervals
from abstraction.enclosure.program import Outcome
from abstraction.partition.axis import Axis
from abstraction.partition.binning import LATTICE_TOLERANCE, OFF_LATTICE
from abstraction.partition.coordinates import Coordinates, Polar
from abstraction.partition.grid import Grid

PROBE_CELL_COUNT = 256
PERIODIC_MARGIN = 1e-5  # in periods: how far rounding may take a wrapped value past the ends
MAX_ENUMERATED_POINTS = 32  # the mean number of lattice values in a cell that is split into them
MAX_EXTRA_PERIODS = 2  # that the observation space may add on each side of a periodic axis


class CellGeometry:
    """Converts between cells and boxes.

    A proof is an induction over the union of the cells' boxes. `locate_paths` therefore reports
    every result that may be outside that union, even if the grid would give it a cell.

    Attributes
    ----------
    axes : list of AxisIntervals
        The intervals of each axis.
    """

    def __init__(self, dynamics: EnclosedDynamics, axes: Sequence[AxisIntervals]) -> None:
        if dynamics.grid is None:
            raise ValueError("`dynamics` must have been created with a grid")
        self.dynamics = dynamics
        self.grid: Grid = dynamics.grid
        self.axes = list(axes)
        graph = dynamics.workspace.graph
        with dynamics.workspace.lock:
            self._quanta = {graph.add_input(i): axis.quantum for i, axis in enumerate(self.axes)}

    @classmethod
    def from_dynamics(
        cls, dynamics: EnclosedDynamics, space_low: np.ndarray, space_high: np.ndarray
    ) -> Self:
        """Create the geometry of the grid of `dynamics`.

        Parameters
        ----------
        dynamics : EnclosedDynamics
            A kernel with a grid.
        space_low, space_high : ndarray
            The bounds of the observation space. They only select the periods that a periodic axis
            covers, and the proof does not rely on them.

        Raises
        ------
        EnclosureError
            If the kernel does not wrap a periodic variable or leaves a lattice, or if the functions
            of the grid's `Coordinates` are not inverses of each other.
        """
        grid = dynamics.grid
        if grid is None:
            raise ValueError("`dynamics` must have been created with a grid")

        def create_axis(index: int, is_on_lattice: bool) -> AxisIntervals:
            axis = grid.axes[index]
            is_variable = _is_variable(grid, index)
            limits = -sys.float_info.max, sys.float_info.max
            if axis.periodic:
                space = (space_low[index], space_high[index]) if is_variable else None
                limits = _choose_periodic_range(grid, index, space)
            dtype = dynamics.dtype if is_variable else np.dtype(np.float64)
            intervals = create_intervals(axis, dtype, limits, is_on_lattice and is_variable)
            # An interval of values such as 0.2·k cannot be shown to stay on its lattice.
            is_enumerable = axis.cells < axis.points <= MAX_ENUMERATED_POINTS * axis.cells
            if intervals.is_on_lattice and not intervals.quantum and is_enumerable:
                exact_axis = replace(axis, cells=int(axis.points), edges=None)
                return replace(intervals, points=create_intervals(exact_axis, dtype, limits, True))
            return intervals

        geometry = cls(dynamics, [create_axis(i, True) for i in range(len(grid.axes))])
        inexact_axes = geometry._find_inexact_axes()
        geometry._check_steps(inexact_axes)
        while inexact_axes:
            axes = enumerate(geometry.axes)
            geometry = cls(
                dynamics, [create_axis(i, False) if i in inexact_axes else old for i, old in axes]
            )
            inexact_axes = geometry._find_inexact_axes()
        return geometry

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a proof on this grid assumes and does not check, besides docs/proofs.md."""
        assumptions = [
            f"{each.axis.name} stays within {LATTICE_TOLERANCE:g} steps of its lattice"
            for each in self.axes
            if each.axis.step is not None and not each.is_on_lattice
        ]
        if isinstance(self.grid.coordinates, Coordinates):
            assumptions.append(
                f"the `inverse` of the coordinates {self.grid.coordinates.name!r} undoes `forward` "
                f"to within {ROUND_TRIP_ERROR:g}"
            )
        return tuple(assumptions)

    def get_boxes(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the boxes of `cells`. On a periodic axis or a lattice, a cell can have several.

        Returns
        -------
        cell_index : ndarray
            For each box, its index into `cells`, in rising order.
        lower, upper : ndarray
            The boxes, as (axes, boxes).
        """
        cell_index = np.arange(len(cells))
        indices = self.grid.indices(cells)
        for j, each in enumerate(self.axes):
            if each.axis.periodic:
                count = each.axis.cells
                turns = count * np.arange(-(-len(each.lower) // count))
                candidates = ((indices[j] - each.first_index) % count)[:, None] + turns
                is_valid = np.r_[each.lower <= each.upper, False]
                rows, columns = np.nonzero(is_valid[np.minimum(candidates, len(each.lower))])
                cell_index = cell_index[rows]
                indices = indices[:, rows]
                indices[j] = candidates[rows, columns]
        lower = np.array([each.lower[i] for each, i in zip(self.axes, indices, strict=True)])
        upper = np.array([each.upper[i] for each, i in zip(self.axes, indices, strict=True)])
        for j, each in enumerate(self.axes):
            if each.points is not None:
                first, last = find_intervals(each.points, lower[j], upper[j])
                counts = np.maximum(last - first + 1, 0)
                rows = np.repeat(np.arange(len(counts)), counts)
                points = np.arange(len(rows)) + (last + 1 - np.cumsum(counts))[rows]
                cell_index = cell_index[rows]
                lower = lower[:, rows]
                upper = upper[:, rows]
                lower[j] = each.points.lower[points]
                upper[j] = each.points.upper[points]
        is_valid = (lower <= upper).all(axis=0)
        if is_valid.all():
            return cell_index, lower, upper
        return cell_index[is_valid], lower[:, is_valid], upper[:, is_valid]

    def locate_paths(
        self, paths: StepEnclosure, source_indices: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the cells that the result of each path may be in.

        Parameters
        ----------
        paths : StepEnclosure
            Results of the dynamics on boxes of `get_boxes` or parts of them.
        source_indices : ndarray, optional
            The index of each path's source cell on each axis, as (axes, paths).

        Returns
        -------
        first, last : ndarray
            Inclusive ranges of indices, as (axes, paths). A range may be empty. On a periodic
            axis, `last` may exceed the last index, and is to be taken modulo the cell count.
        may_leave : ndarray
            Whether each path may end outside the boxes of all cells.
        """
        first, last, may_leave = self.locate_intervals(paths, source_indices)
        for j, each in enumerate(self.axes):
            if each.axis.periodic:
                extent = np.minimum(last[j] - first[j], each.axis.cells - 1)
                first[j] = (first[j] + each.first_index) % each.axis.cells
                last[j] = first[j] + extent
        return first, last, may_leave

    def locate_intervals(
        self, paths: StepEnclosure, source_indices: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the same as `locate_paths`, but with indices into each axis's intervals."""
        first = np.empty(paths.lower.shape, np.int64)
        last = np.empty_like(first)
        may_leave = np.zeros(len(paths.box_index), bool)
        is_unchanged = np.zeros(first.shape, bool) if source_indices is None else paths.is_unchanged
        for j, each in enumerate(self.axes):
            if source_indices is not None and is_unchanged[j].all() and not each.axis.periodic:
                first[j] = last[j] = source_indices[j]
                continue
            first[j], last[j] = find_intervals(each, paths.lower[j], paths.upper[j])
            may_leave |= (paths.lower[j] <= each.below) | (paths.upper[j] >= each.above)
            if each.axis.step is not None:
                may_leave |= self._may_miss_lattice(paths, j, first[j], last[j])
        return first, last, may_leave

    def _may_miss_lattice(
        self, paths: StepEnclosure, j: int, first: np.ndarray, last: np.ndarray
    ) -> np.ndarray:
        each = self.axes[j]
        if not each.is_on_lattice:
            return first > last
        lower = paths.lower[j]
        upper = paths.upper[j]
        if each.points is not None:
            each = each.points
            first, last = find_intervals(each, lower, upper)
        index = np.minimum(first, len(each.lower) - 1)
        is_covered = (each.lower[index] <= lower) & (upper <= each.upper[index])
        if each.quantum:
            with np.errstate(invalid="ignore", over="ignore"):
                multiples = lower / each.quantum
                is_covered &= (lower == upper) & (multiples == np.rint(multiples))
            is_covered |= (lower < upper) & (self._get_quanta(paths, j) >= each.quantum)
        return ~is_covered | (first > last)

    def _get_quanta(self, paths: StepEnclosure, j: int) -> np.ndarray:
        """Return a power of two that divides coordinate `j` on each path, or 0."""
        workspace = paths.workspace
        quanta = self._quanta if workspace is self.dynamics.workspace else {}
        with workspace.lock:
            by_leaf = [
                workspace.graph.get_quantum(leaf.outputs[j], quanta) if leaf.outputs else 0.0
                for leaf in paths.leaves
            ]
        # A step raises if it gives a fraction for an integer observation.
        return np.maximum(by_leaf, float(self.dynamics.dtype.kind != "f"))[paths.leaf_index]

    def select_probe_cells(self) -> np.ndarray:
        """Return a fixed pseudorandom selection of cells that includes the first and the last."""
        cells = np.random.default_rng(0).integers(self.grid.n_cells, size=PROBE_CELL_COUNT)
        return np.unique(np.r_[0, cells, self.grid.n_cells - 1])

    def _find_inexact_axes(self) -> set[int]:
        """Return the lattice axes on which the kernel does not land exactly on lattice values."""
        candidates = [j for j, each in enumerate(self.axes) if each.is_on_lattice]
        if not candidates:
            return set()
        _, lower, upper = self.get_boxes(self.select_probe_cells())
        actions = range(self.dynamics.functions.action_count)
        results = [self.dynamics.enclose_step(lower, upper, action) for action in actions]
        inexact = set()
        for paths in (*results, self.dynamics.enclose_start()):
            for j in candidates:
                each = self.axes[j]
                first, last = find_intervals(each, paths.lower[j], paths.upper[j])
                is_inside = (paths.lower[j] > each.below) & (paths.upper[j] < each.above)
                is_inside &= paths.outcome == Outcome.RUNNING
                if (self._may_miss_lattice(paths, j, first, last) & is_inside).any():
                    inexact.add(j)
        return inexact

    def _check_steps(self, inexact_axes: set[int]) -> None:
        """Step from some corners, to test periodic axes, `inexact_axes` and `Coordinates`."""
        coordinates = self.grid.coordinates
        periodic_axes = [j for j, each in enumerate(self.axes) if each.axis.periodic]
        if not (periodic_axes or inexact_axes or isinstance(coordinates, Coordinates)):
            return
        corners = np.hstack(self.get_boxes(self.select_probe_cells())[1:])
        corners = corners[:, (abs(corners) < 1e30).all(axis=0)]
        functions = self.dynamics.functions
        noise = MAX_NOISE * np.random.default_rng(0).random((functions.noise_size, len(corners.T)))
        # With these dynamics, results are observations.
        plain = EnclosedDynamics(functions) if isinstance(coordinates, Coordinates) else None
        for action in range(functions.action_count):
            paths = self.dynamics.enclose_step(corners, corners, action, noise, noise)
            for j in periodic_axes:
                each = self.axes[j]
                is_outside = (paths.upper[j] <= each.below) | (paths.lower[j] >= each.above)
                if (is_outside & (paths.outcome == Outcome.RUNNING)).any():
                    raise EnclosureError(
                        f"the axis {each.axis.name!r} is periodic, but `step` does not wrap its "
                        f"variable into [{each.axis.low:g}, {each.axis.high:g}]"
                    )
            for j in inexact_axes:
                _check_lattice(self.grid.axes[j], paths.lower[j, paths.outcome == Outcome.RUNNING])
            if plain is not None:
                observations = self.grid.to_observations(corners)
                paths = plain.enclose_step(observations, observations, action, noise, noise)
                _check_round_trip(self.grid, paths.lower[:, paths.outcome == Outcome.RUNNING])


def _check_lattice(axis: Axis, values: np.ndarray) -> None:
    off_lattice = values[Grid([axis]).locate(values[None])[1] == OFF_LATTICE]
    if len(off_lattice):
        raise EnclosureError(
            f"a step gives {axis.name} = {off_lattice[0]:g}, which is off the lattice of that "
            f"axis, with steps of {axis.step:g}"
        )


def _check_round_trip(grid: Grid, observations: np.ndarray) -> None:
    observations = observations[:, np.isfinite(observations).all(axis=0)]
    observations = observations[:, grid.locate(observations)[1] == 0]
    error = abs(grid.to_observations(grid.to_coordinates(observations)) - observations)
    if not (error <= 0.5 * ROUND_TRIP_ERROR * (1 + abs(observations).max(axis=0))).all():
        raise EnclosureError(
            f"the `inverse` of {grid.coordinates} does not undo `forward`: the error is up to "
            f"{error.max():.3g}"
        )


def _is_variable(grid: Grid, index: int) -> bool:
    """Return whether coordinate `index` is a variable of the observation itself."""
    if isinstance(grid.coordinates, Polar):
        return not {index, index - 1} & set(grid.coordinates.first)
    return grid.coordinates is None


def _choose_periodic_range(
    grid: Grid, index: int, space: tuple[float, float] | None
) -> tuple[float, float]:
    """Return the values, before they are wrapped, that a proof covers on a periodic axis."""
    lower, upper = grid.axes[index].span
    period = upper - lower
    if isinstance(grid.coordinates, Polar) and index in grid.coordinates.first:
        lower, upper = -math.pi, math.pi
    elif space is None:
        lower -= period
        upper += period
    elif max(lower - space[0], space[1] - upper) <= MAX_EXTRA_PERIODS * period:
        lower = min(lower, float(space[0]))
        upper = max(upper, float(space[1]))
    margin = PERIODIC_MARGIN * max(period, abs(lower), abs(upper))
    return lower - margin, upper + margin
