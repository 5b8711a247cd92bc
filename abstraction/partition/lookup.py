"""Compiled lookup of the cell of a single observation."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from abstraction.partition.binning import OUT_OF_BOUNDS, bin_point
from abstraction.partition.coordinates import Angles, Coordinates, Polar
from abstraction.partition.grid import Grid
from abstraction.utils.jit import compile_partial, inline, jit_without_nrt

# How an axis follows from two variables x and y.
IDENTITY, ANGLE, RADIUS = range(3)


def create_cell_encoder(
    grid: Grid, size: int, dtype: np.dtype | None
) -> Callable[[ArrayLike], int]:
    """Create a function from one observation to the code of its cell.

    The code is twice the nearest cell, plus 1 if the observation is outside the grid. It is −1 for
    an observation that is not finite, is off the lattice, or does not have `size` variables.

    Parameters
    ----------
    grid : Grid
    size : int
        The number of variables.
    dtype : numpy.dtype or None
        If given, each observation is trusted to be a contiguous vector of this type.

    Returns
    -------
    callable
    """
    is_compiled = not isinstance(grid.coordinates, Coordinates)
    example = np.empty(size, dtype if is_compiled else None)
    if isinstance(grid.coordinates, Polar | Angles):
        arguments = *grid.rules, tabulate_conversion(grid, size), np.empty(len(grid.axes))
        encode = compile_partial(_encode_converted_point, *arguments, like=example)
    else:
        encode = compile_partial(_encode_point, *grid.rules, like=example)

    def convert_and_encode(observation: ArrayLike) -> int:
        point = np.array(observation, np.float64).ravel()
        if len(point) != size:
            return -1
        return encode(point if is_compiled else grid.to_coordinates(point[:, None]).flatten())

    return encode if is_compiled and dtype is not None else convert_and_encode


def tabulate_conversion(grid: Grid, variable_count: int) -> np.ndarray:
    """Return (operation, index of x, index of y) for each axis, for `convert_point`.

    The grid's coordinates must not be user-defined.
    """
    coordinates = grid.coordinates
    rows = [(IDENTITY, i, i) for i in range(variable_count)]
    if isinstance(coordinates, Polar):
        for i in coordinates.first:
            rows[i : i + 2] = (ANGLE, i, i + 1), (RADIUS, i, i + 1)
    elif isinstance(coordinates, Angles):
        for cosine, sine in coordinates.pairs:
            rows[cosine] = ANGLE, cosine, sine
        rows = [rows[i] for i in coordinates.get_axis_variables(variable_count)]
    return np.array(rows, np.int64)


@inline
def convert_point(conversion: np.ndarray, point: np.ndarray, out: np.ndarray) -> None:
    """Write the grid's coordinates of `point` to `out`. For compiled code."""
    for axis in range(len(conversion)):
        x = np.float64(point[conversion[axis, 1]])
        y = np.float64(point[conversion[axis, 2]])
        if conversion[axis, 0] == ANGLE:
            # atan2 is finite for an infinite argument, which must stay invalid.
            out[axis] = math.atan2(y, x) + 0.0 * (x + y)
        elif conversion[axis, 0] == RADIUS:
            out[axis] = math.sqrt(x * x + y * y)
        else:
            out[axis] = x


@inline
def _encode_cell(cell: int, location_flags: int) -> int:
    return -1 if location_flags > OUT_OF_BOUNDS else 2 * cell + location_flags


@jit_without_nrt
def _encode_point(rules: np.ndarray, edges: np.ndarray, point: np.ndarray) -> int:
    return _encode_cell(*bin_point(rules, edges, point))


@jit_without_nrt
def _encode_converted_point(
    rules: np.ndarray,
    edges: np.ndarray,
    conversion: np.ndarray,
    buffer: np.ndarray,
    point: np.ndarray,
) -> int:
    convert_point(conversion, point, buffer)
    return _encode_cell(*bin_point(rules, edges, buffer))
