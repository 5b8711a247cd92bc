"""Changes of coordinates between observations and the axes of a grid."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from abstraction.utils.validation import validate_int


@dataclass(frozen=True)
class Coordinates:
    """A user-defined change of coordinates.

    Parameters
    ----------
    name : str
        A saved file holds only this name, so `load` needs the object to be passed again.
    forward : callable
        Maps observations of shape (variables, n) to the grid's coordinates, (axes, n).
    inverse : callable
        The inverse of `forward`.
    """

    name: str
    forward: Callable[[np.ndarray], np.ndarray] = field(compare=False, repr=False)
    inverse: Callable[[np.ndarray], np.ndarray] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Polar:
    """Polar coordinates for pairs of adjacent variables.

    Parameters
    ----------
    first : tuple of int
        For each index i, the variables i and i + 1 become an angle in [−π, π] and a radius.

    Raises
    ------
    ValueError
        If `first` is empty, or the pairs overlap.
    """

    first: tuple[int, ...] = (0,)

    def __post_init__(self) -> None:
        first = tuple(sorted(validate_int("Polar: an index", i, minimum=0) for i in self.first))
        if not first or np.any(np.diff(first) < 2):
            raise ValueError(f"Polar needs pairs that do not overlap, not those at {self.first}")
        object.__setattr__(self, "first", first)

    def forward(self, points: np.ndarray) -> np.ndarray:
        """Convert Cartesian points of shape (variables, n) to polar coordinates."""
        polar = points.copy()
        for i in self.first:
            x, y = points[i : i + 2]
            np.arctan2(y, x, out=polar[i])
            np.sqrt(x * x + y * y, out=polar[i + 1])
        return polar

    def inverse(self, polar: np.ndarray) -> np.ndarray:
        """Convert polar points of shape (variables, n) to Cartesian coordinates."""
        points = polar.copy()
        for i in self.first:
            points[i : i + 2] = _to_cartesian(polar[i], polar[i + 1])
        return points


@dataclass(frozen=True)
class Angles:
    """One angle in [−π, π] for each pair of variables on the unit circle.

    The angle takes the position of the cosine, and the sine has no axis.

    Parameters
    ----------
    pairs : tuple of (int, int)
        The indices of a cosine and its sine.
    n_variables : int
        The number of variables of an observation.

    Raises
    ------
    ValueError
        If `pairs` is empty, or its indices are not distinct and below `n_variables`.
    """

    pairs: tuple[tuple[int, int], ...]
    n_variables: int

    def __post_init__(self) -> None:
        indices = [validate_int("Angles: an index", i, 0) for pair in self.pairs for i in pair]
        variable_count = validate_int("Angles: n_variables", self.n_variables, minimum=2)
        are_pairs = {len(pair) for pair in self.pairs} == {2}
        if not are_pairs or len(set(indices)) < len(indices) or max(indices) >= variable_count:
            raise ValueError(
                f"Angles needs pairs of distinct indices below {variable_count}, not {self.pairs}"
            )
        object.__setattr__(self, "pairs", tuple(zip(indices[::2], indices[1::2], strict=True)))
        object.__setattr__(self, "n_variables", variable_count)

    def get_axis_variables(self, variable_count: int) -> list[int]:
        """Return, for each axis, the index of its variable or of its cosine."""
        sines = {sine for _, sine in self.pairs}
        return [i for i in range(variable_count) if i not in sines]

    def forward(self, points: np.ndarray) -> np.ndarray:
        """Convert observations of shape (variables, n) to (axes, n)."""
        variables = self.get_axis_variables(len(points))
        angles = points[variables]
        for cosine, sine in self.pairs:
            np.arctan2(points[sine], points[cosine], out=angles[variables.index(cosine)])
        return angles

    def inverse(self, angles: np.ndarray) -> np.ndarray:
        """Convert points of shape (axes, n) to observations, (variables, n)."""
        points = np.empty((len(angles) + len(self.pairs), angles.shape[1]))
        points[self.get_axis_variables(len(points))] = angles
        for cosine, sine in self.pairs:
            points[[cosine, sine]] = _to_cartesian(points[cosine], 1.0)
        return points


def _to_cartesian(angle: np.ndarray, radius: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    # One tangent gives both the sine and the cosine, at a fraction of their cost.
    tangent = np.tan(0.5 * angle)
    square = tangent * tangent
    scale = radius / (1 + square)
    return scale * (1 - square), 2 * scale * tangent
