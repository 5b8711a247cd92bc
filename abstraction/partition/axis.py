"""One axis of a grid: the partition of a coordinate into intervals."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from abstraction.utils.validation import validate_bool, validate_float, validate_int

type Saturation = Literal["low", "high", "both"] | None

# A value this close below an edge, in cells, counts as on it: 0.3 / 0.1 is 2.9999999999999996.
EDGE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Axis:
    """A closed interval, divided into cells. A cell includes its lower edge.

    Parameters
    ----------
    name : str
    low, high : float
        The ends of the interval.
    cells : int
        The number of cells.
    step : float, optional
        The coordinate takes only the values low, low + step, ..., high (a lattice).
    periodic : bool
        Whether the coordinate wraps. On a lattice, `low` follows `high`.
    saturate : {"low", "high", "both"}, optional
        Values beyond that end belong to its last cell. Otherwise they are outside the grid.
    edges : tuple of float, optional
        The `cells + 1` edges, if they are uneven. See `Axis.uneven`.
    unit : str
        The unit of the coordinate, for plots and tables.

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If the interval or a cell is empty, or the arguments contradict each other.
    """

    name: str
    low: float
    high: float
    cells: int
    _: KW_ONLY
    step: float | None = None
    periodic: bool = False
    saturate: Saturation = None
    edges: tuple[float, ...] | None = None
    unit: str = ""

    @classmethod
    def lattice(cls, name: str, low: float, high: float, step: float = 1, **options: Any) -> Self:
        """Create an exact axis, with one cell for each of low, low + step, ..., high.

        Parameters
        ----------
        name, low, high, step, **options
            As for `Axis`, which also lists the errors.

        Returns
        -------
        Axis
        """
        low = validate_float(f"axis {name!r}: low", low)
        high = validate_float(f"axis {name!r}: high", high)
        step = validate_float(f"axis {name!r}: step", step)
        points = round((high - low) / step) + 1 if step else 1
        return cls(name, low, high, max(points, 1), step=step, **options)

    @classmethod
    def uneven(cls, name: str, edges: Iterable[float], **options: Any) -> Self:
        """Create an axis with cells of different widths.

        Parameters
        ----------
        name, **options
            As for `Axis`, which also lists the errors.
        edges : iterable of float
            At least two edges, in increasing order.

        Returns
        -------
        Axis
        """
        edges = tuple(edges)
        if len(edges) < 2:
            raise ValueError(f"axis {name!r} is empty: it needs two edges or more, not {edges}")
        return cls(name, edges[0], edges[-1], len(edges) - 1, edges=edges, **options)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            error = ValueError if isinstance(self.name, str) else TypeError
            raise error(f"an axis needs a name as its first argument, not {self.name!r}")
        axis = f"axis {self.name!r}"
        validated: dict[str, Any] = {
            "low": validate_float(f"{axis}: low", self.low),
            "high": validate_float(f"{axis}: high", self.high),
            "cells": validate_int(f"{axis}: cells", self.cells, minimum=1),
            "periodic": validate_bool(f"{axis}: periodic", self.periodic),
        }
        if self.step is not None:
            validated["step"] = validate_float(f"{axis}: step", self.step)
        if self.edges is not None:
            validated["edges"] = tuple(validate_float(f"{axis}: an edge", x) for x in self.edges)
        vars(self).update(validated)
        if message := self._find_error():
            raise ValueError(f"{axis} {message}")

    def _find_error(self) -> str | None:
        if self.low > self.high:
            return f"is reversed: low {self.low:g} is above high {self.high:g}"
        if self.low == self.high and self.step is None:
            return f"is empty: low and high are both {self.low:g}"
        if self.saturate not in (None, "low", "high", "both"):
            return f"has saturate={self.saturate!r}: use 'low', 'high', 'both' or None"
        if self.saturate and self.periodic:
            return "is periodic, so it has no end to saturate at"
        if self.edges is not None:
            ends = (len(self.edges) - 1, *self.edges[:1], *self.edges[-1:])
            if ends != (self.cells, self.low, self.high) or np.any(np.diff(self.edges) <= 0):
                return f"needs {self.cells + 1} increasing edges from low to high, not {self.edges}"
        return None if self.step is None else self._find_lattice_error(self.step)

    def _find_lattice_error(self, step: float) -> str | None:
        if step <= 0:
            return f"needs a step above 0, not {step:g}"
        steps = (self.high - self.low) / step
        if not math.isclose(steps, round(steps), abs_tol=1e-6, rel_tol=1e-12):
            return f"cannot get from {self.low:g} to {self.high:g} in steps of {step:g}"
        if self.cells > self.points:
            return f"has {self.cells} cells for only {self.points} values in steps of {step:g}"
        if self.edges is not None and np.any(np.less(*self.bounds(np.arange(self.cells))[::-1])):
            return f"has a cell with no value in steps of {step:g} between its edges"
        return None

    def scaled(self, factor: float) -> "Axis":
        """Change the resolution of the axis.

        Parameters
        ----------
        factor : float
            The ratio of the new number of cells to the present one.

        Returns
        -------
        Axis
            The axis itself if it is exact or has a single cell.
        """
        if self.exact or self.cells == 1:
            return self
        cells = int(min(max(round(self.cells * factor), 1), self.points))
        if self.edges is None or self.step is not None:
            return replace(self, cells=cells, edges=None)
        positions = np.linspace(0, self.cells, cells + 1)
        edges = np.interp(positions, np.arange(self.cells + 1), self.edges)
        return replace(self, cells=cells, edges=tuple(edges.tolist()))

    @property
    def points(self) -> float:
        """The number of values that the coordinate can take."""
        return math.inf if self.step is None else round((self.high - self.low) / self.step) + 1

    @property
    def exact(self) -> bool:
        """Whether each cell is a single value."""
        return self.cells == self.points

    @property
    def span(self) -> tuple[float, float]:
        """The outer edges. A lattice reaches half a step past its first and last values."""
        margin = (self.step or 0) / 2
        return self.low - margin, self.high + margin

    def edge(self, index: np.ndarray) -> np.ndarray:
        """Return the lower edge of each cell in `index`. The index `cells` gives the upper end."""
        first, last = self.span
        if self.edges is not None:
            return np.array([first, *self.edges[1:-1], last])[index]
        return first + (last - first) * (index / self.cells)

    def bounds(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges of each cell in `index` or, on a lattice, its first and last values."""
        if self.step is not None and self.exact and self.edges is None:
            return self.low + self.step * index, self.low + self.step * index
        lower = self.edge(index)
        upper = self.edge(index + 1)
        if self.step is None:
            return lower, upper
        first, after = (
            np.ceil((x - self.low) / self.step - EDGE_TOLERANCE) for x in (lower, upper)
        )
        return self.low + self.step * first, self.low + self.step * (after - 1)
