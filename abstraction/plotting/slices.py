"""A one- or two-dimensional slice through the states of an abstraction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from abstraction.model.states import StateSpace
from abstraction.partition.axis import Axis
from abstraction.partition.binning import OUT_OF_BOUNDS
from abstraction.partition.coordinates import Coordinates, Polar
from abstraction.partition.grid import Grid
from abstraction.utils.validation import validate_float

MAX_PIXELS = 1200  # along an axis
FINE_PIXELS = 500  # along an axis, where the image does not follow the cells' edges
SAMPLED_STATE_COUNT = 20_000


class Slice:
    """The pixels of a map, and the state in each.

    Parameters
    ----------
    space : StateSpace
    runs : sequence of array_like, shape (steps, variables)
        The first one selects the values of the axes that are neither shown nor in `at`.
    names : str, sequence of str or None
        The axes to show. The default is the two with the most cells.
    at : mapping of str to float
        Values of other axes.
    original : bool
        Whether the axes are the observation's variables, and not the grid's coordinates.

    Attributes
    ----------
    grid : Grid
        The axes of the plot: those of `space`, its variables, or a grid world's factors.
    shown : list of int
        The indices in `grid` of the horizontal axis and of the vertical one.
    fixed : dict of int to float
        The values of the other axes.
    edges : list of ndarray
        The edges of the pixels along each shown axis.
    states : ndarray of int, shape (rows, columns)
        The state in each pixel, or −1.
    is_grid_world : bool
        Whether the axes are the factors of a discrete observation.
    is_plane : bool
        Whether both axes have the same scale.
    """

    def __init__(
        self,
        space: StateSpace,
        runs: Sequence[ArrayLike],
        names: str | Sequence[str] | None,
        at: Mapping[str, float],
        original: bool,
    ) -> None:
        self.space = space
        self.grid = space.grid
        requested = {*([names] if isinstance(names, str) else names or ()), *at}
        self.is_grid_world = bool(space.source.factors) and not requested & {*space.grid.names}
        if self.is_grid_world:
            self.grid = _create_factor_grid(space.source.factors)
            if names is None:  # row-major order: the first factor runs down
                names = [name for name in self.grid.names if name not in at][1::-1]
        elif original and space.grid.coordinates:
            self.grid = _create_observation_grid(space)
        self.shown = _select_axes(self.grid, names, at)
        coordinates = space.grid.coordinates
        pairs = coordinates.first if original and isinstance(coordinates, Polar) else ()
        self.is_plane = self.is_grid_world or any(sorted(self.shown) == [i, i + 1] for i in pairs)
        defaults = self._find_default_point(runs)
        self.fixed = {
            j: _validate_position(axis, at[axis.name]) if axis.name in at else float(defaults[j])
            for j, axis in enumerate(self.grid.axes)
            if j not in self.shown
        }
        self.edges = self.get_edges(FINE_PIXELS if space.has_divided_cells else 1)
        self.states = self._locate_pixels()

    def get_edges(self, min_pixels: int, max_pixels: int = MAX_PIXELS) -> list[np.ndarray]:
        """Return edges of pixels along the shown axes, which merge or subdivide cells."""
        edges = []
        for axis in (self.grid.axes[j] for j in self.shown):
            indices = np.unique(np.linspace(0, axis.cells, max_pixels + 1).astype(int))
            count = len(indices) - 1
            parts = max(min_pixels // count, 1) if axis.step is None else 1
            positions = np.arange(count * parts + 1) / parts
            edges.append(np.interp(positions, np.arange(count + 1), axis.edge(indices)))
        return edges

    def get_pixel_centres(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        """Return the centres of pixels in the coordinates of `grid`, as (axes, rows · columns)."""
        centres = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges))
        points = np.empty((len(self.grid.axes), centres[0].size))
        for j, values in (dict(zip(self.shown, centres, strict=True)) | self.fixed).items():
            points[j] = np.ravel(values)
        return points

    def to_points(self, run: ArrayLike) -> np.ndarray:
        """Return (steps, variables) observations in the coordinates of `grid`, as (axes, steps)."""
        observations = np.asarray(run, np.float64)
        size = len(self.space.source.variables)
        count = len(observations) if observations.ndim else 0
        if not count or observations.size != count * size:
            raise ValueError(f"a run must have the shape (steps, {size}), not {observations.shape}")
        return self.grid.to_coordinates(observations.reshape(count, size).T)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return which (axes, n) points lie in the cells of the fixed values."""
        inside = np.ones(points.shape[1], bool)
        for j, value in self.fixed.items():
            axis = self.grid.axes[j]
            inside &= _locate_on_axis(axis, points[j]) == _locate_on_axis(axis, np.array([value]))
        return inside

    def describe_fixed_axes(self) -> list[str]:
        """Return text such as "R = 73 Ω" for each fixed axis that has several cells."""
        axes = self.grid.axes
        return [
            f"{axes[j].name} = {value:.4g} {axes[j].unit}".strip()
            for j, value in self.fixed.items()
            if axes[j].cells > 1
        ]

    def _locate_pixels(self) -> np.ndarray:
        space = self.space
        points = self.get_pixel_centres(self.edges)
        if self.grid is space.grid:
            cells, flags = replace(space.grid, coordinates=None).locate(points)
        else:
            cells, flags = space.grid.locate(self.grid.to_observations(points))
        states = np.where(flags & OUT_OF_BOUNDS, -1, space.find(cells))
        if space.has_divided_cells:
            divided = np.flatnonzero((states >= 0) & space.is_divided[states])
            if len(divided):
                states[divided] = space.locate(self.grid.to_observations(points[:, divided]))[0]
        return states.reshape(-1, len(self.edges[0]) - 1)

    def _find_default_point(self, runs: Sequence[ArrayLike]) -> list[float]:
        """Return a point of the slice in which the first run has the most steps.

        Without a run it is the start if that is a state, and otherwise a point of a central slice
        that has many states.
        """
        space = self.space
        axes = self.grid.axes
        if len(runs):
            sample = self.to_points(runs[0])
        else:
            start = space.start_state
            states = _sample_states(space) if start is None else np.array([start])
            sample = self.to_points(space.observations(states))
        cells = np.array(list(map(_locate_on_axis, axes, sample)))
        cells[self.shown] = 0
        _, slices, counts = np.unique(cells, axis=1, return_inverse=True, return_counts=True)
        is_candidate = counts[slices] >= counts.max() * (1 if len(runs) else 0.5)
        distances = abs(cells - np.median(cells, axis=1, keepdims=True)).sum(axis=0)
        point = sample[:, np.where(is_candidate, distances, np.inf).argmin()]
        return [
            value if axis.periodic else min(max(value, axis.low), axis.high)
            for axis, value in zip(axes, point, strict=True)
        ]


def _select_axes(
    grid: Grid, names: str | Sequence[str] | None, at: Mapping[str, float]
) -> list[int]:
    free = [axis for axis in grid.axes if axis not in map(grid.axis, at)]
    if names is None:
        finest = sorted(free, key=lambda axis: -axis.cells)[:2]
        names = [axis.name for axis in free if axis in finest]
    names = [names] if isinstance(names, str) else names
    shown = [grid.axes.index(grid.axis(name)) for name in names]
    if not 1 <= len(set(shown)) == len(shown) <= 2 or set(names) & set(at):
        raise ValueError(f"axes must be one or two of the axes that `at` leaves free, not {names}")
    return shown


def _validate_position(axis: Axis, value: object) -> float:
    position = validate_float(f"at[{axis.name!r}]", value)
    if Grid([axis]).locate(np.array([[position]]))[1][0] & OUT_OF_BOUNDS:
        raise ValueError(
            f"at[{axis.name!r}] must be from {axis.low:g} to {axis.high:g}, not {position:g}"
        )
    return position


def _create_observation_grid(space: StateSpace) -> Grid:
    """Return pixels over the observations that the grid of `space` covers."""
    lower, upper = space.grid.bounds(space.cells[_sample_states(space)])
    points = lower + (upper - lower) * np.random.default_rng(1).random(lower.shape)
    source = space.source
    rows = zip(source.variables, space.grid.to_observations(points), source.units, strict=True)
    return Grid(
        [
            Axis(name, values.min(), np.nextafter(values.max(), np.inf), FINE_PIXELS, unit=unit)
            for name, values, unit in rows
        ]
    )


def _create_factor_grid(factors: Sequence[tuple[str, int]]) -> Grid:
    """Return the grid whose row-major cell index is the discrete observation."""
    sizes = tuple(size for _, size in factors)
    coordinates = Coordinates("factors", partial(_unravel, sizes), partial(_ravel, sizes))
    return Grid([Axis.lattice(name, 0, size - 1) for name, size in factors], coordinates)


def _unravel(sizes: tuple[int, ...], observations: np.ndarray) -> np.ndarray:
    return np.array(np.unravel_index(np.rint(observations[0]).astype(int), sizes))


def _ravel(sizes: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index(tuple(np.rint(points).astype(int)), sizes)[None]


def _sample_states(space: StateSpace) -> np.ndarray:
    """Sample at random, since every n-th state may lie in one cell of an axis."""
    return np.random.default_rng(0).choice(np.flatnonzero(space.cells >= 0), SAMPLED_STATE_COUNT)


def _locate_on_axis(axis: Axis, values: np.ndarray) -> np.ndarray:
    return Grid([axis]).locate(values[None])[0]
