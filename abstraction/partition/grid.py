"""A grid: the product of some axes, with its cells numbered in row-major order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abstraction.partition.axis import Axis
from abstraction.partition.binning import bin_points, build_binning_rules
from abstraction.partition.coordinates import Angles, Coordinates, Polar

MAX_CELLS = 2**62  # so that the key of every state fits in an int64


@dataclass(frozen=True)
class Grid:
    """A partition of the observations into boxes. Arrays of points have the shape (variables, n).

    Parameters
    ----------
    axes : sequence of Axis
        One for each variable of the observation or, with `coordinates`, for each coordinate.
    coordinates : Polar, Angles or Coordinates, optional
        The change of coordinates from observations to the axes.

    Raises
    ------
    TypeError
        If an argument has another type.
    ValueError
        If there is no axis, two axes have the same name, `coordinates` needs more axes, or there
        are 2⁶² cells or more.
    """

    axes: Sequence[Axis]
    coordinates: Polar | Angles | Coordinates | None = None

    def __post_init__(self) -> None:
        axes = (self.axes,) if isinstance(self.axes, Axis) else tuple(self.axes)
        if not axes or not all(isinstance(axis, Axis) for axis in axes):
            error = TypeError if axes else ValueError
            raise error(f"a grid needs a list of Axis(name, low, high, cells), not {axes!r}")
        object.__setattr__(self, "axes", axes)
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"the grid has two axes named {name!r}")
        if self._count_required_axes() > len(axes):
            raise ValueError(f"{self.coordinates} needs more than the grid's {len(axes)} axes")
        if self.n_cells >= MAX_CELLS:
            raise ValueError(
                f"the grid {self} has {self.n_cells:.1e} cells, which is past the limit of "
                f"{MAX_CELLS:.1e}: use fewer cells"
            )

    def _count_required_axes(self) -> int:
        match self.coordinates:
            case Polar(first):
                return first[-1] + 2
            case Angles(pairs, variable_count):
                return variable_count - len(pairs)
            case Coordinates() | None:
                return 1
        raise TypeError(
            f"coordinates must be Polar, Angles or Coordinates, not {self.coordinates!r}"
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(axis.cells for axis in self.axes)

    @cached_property
    def n_cells(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def exact(self) -> bool:
        """Whether each cell is a single point."""
        return all(axis.exact for axis in self.axes)

    @cached_property
    def rules(self) -> tuple[np.ndarray, np.ndarray]:
        """The axes as the functions of `partition.binning` take them."""
        return build_binning_rules(self.axes)

    def __str__(self) -> str:
        return " × ".join(f"{axis.cells} {axis.name}" for axis in self.axes)

    def describe(self) -> str:
        """Return a line of text for each axis."""
        width = max(map(len, self.names))
        return "\n".join(
            f"  {a.name:<{width}}  {a.low:.6g} to {a.high:.6g} {a.unit}".rstrip()
            + (f", {a.cells} exact values" if a.exact else f", {a.cells} cells")
            + (" of uneven width" if a.edges else "")
            for a in self.axes
        )

    def axis(self, name: str) -> Axis:
        """Return the axis with `name`. Raises `ValueError` if there is none."""
        if name not in self.names:
            raise ValueError(f"unknown axis {name!r}: the axes are {', '.join(self.names)}")
        return self.axes[self.names.index(name)]

    def with_axes(self, *axes: Axis) -> "Grid":
        """Return a copy in which some axes are replaced.

        Parameters
        ----------
        *axes : Axis
            Each replaces the axis that has its name.

        Returns
        -------
        Grid

        Raises
        ------
        ValueError
            If the grid has no axis with one of the names.
        """
        replacements = {self.axis(axis.name).name: axis for axis in axes}
        return replace(self, axes=[replacements.get(axis.name, axis) for axis in self.axes])

    def to_coordinates(self, observations: np.ndarray) -> np.ndarray:
        """Convert (variables, n) observations to the grid's coordinates, (axes, n)."""
        points = np.ascontiguousarray(observations, np.float64)
        if self.coordinates is None:
            return points
        points = np.ascontiguousarray(self.coordinates.forward(points), np.float64)
        if points.shape != (len(self.axes), observations.shape[1]):
            raise ValueError(
                f"{self.coordinates} gave the shape {points.shape} for {observations.shape[1]} "
                f"observations: it must give one row for each of the {len(self.axes)} axes"
            )
        return points

    def to_observations(self, points: np.ndarray) -> np.ndarray:
        """Convert (axes, n) points in the grid's coordinates to observations, (variables, n)."""
        if self.coordinates is None:
            return points
        return np.ascontiguousarray(self.coordinates.inverse(points), np.float64)

    def locate(
        self, observations: np.ndarray, out: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest cell of each observation, and its flags (see `partition.binning`)."""
        points = self.to_coordinates(observations)
        if len(points) != len(self.axes):
            raise ValueError(f"the grid {self} does not fit points of {len(points)} variables")
        n = points.shape[1]
        cells, location_flags = out or (np.empty(n, np.int64), np.empty(n, np.uint8))
        bin_points(*self.rules, points, cells, location_flags)
        return cells, location_flags

    def indices(self, cells: np.ndarray) -> np.ndarray:
        """Return the index of each of `cells` along each axis, as (axes, n)."""
        return np.array(np.unravel_index(cells, self.shape))

    def bounds(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of `cells` in the grid's coordinates, as two (axes, n) arrays."""
        lower, upper = zip(*map(Axis.bounds, self.axes, self.indices(cells)), strict=True)
        return np.array(lower), np.array(upper)

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """Return the observation at the centre of each of `cells`, rounded down to any lattice."""
        lower, upper = self.bounds(cells)
        half = (upper - lower) / 2
        for j, axis in enumerate(self.axes):
            if axis.step:
                half[j] = np.floor(half[j] / axis.step + 0.25) * axis.step
        return self.to_observations(lower + half)
