"""Fits a grid to an environment's variables: their order, units and integer values."""

import math
from dataclasses import replace

import numpy as np

from abstraction.partition.axis import Axis
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.spaces import get_integer_mask, get_space_bounds


def fit_grid(grid: Grid, simulator: Simulator) -> Grid:
    """Return `grid` with its axes in the order of the variables, with their units.

    An axis of an integer variable becomes a lattice.

    Raises
    ------
    ValueError
        If the axes do not correspond to the variables.
    """
    source = simulator.source
    variables = source.variables
    axes = grid.axes
    if grid.coordinates is None:
        if set(grid.names) == set(variables):
            axes = [grid.axis(name) for name in variables]
        elif len(axes) != len(variables) or any(
            name in variables and name != variable
            for name, variable in zip(grid.names, variables, strict=True)
        ):
            raise ValueError(
                f"the grid has the axes ({', '.join(grid.names)}), but {source.name} needs one "
                f"for each of ({', '.join(variables)})"
            )
        space = simulator.space
        axes = [
            _restrict_to_integers(axis, lower, upper) if is_integer else axis
            for axis, is_integer, lower, upper in zip(
                axes, get_integer_mask(space), *get_space_bounds(space), strict=True
            )
        ]
    elif len(grid.centres(np.zeros(1, int))) != len(variables):
        raise ValueError(f"the grid's coordinates do not give {source.name}'s {variables}")
    units = dict(zip(variables, source.units, strict=True))
    axes = [replace(axis, unit=axis.unit or units.get(axis.name, "")) for axis in axes]
    return replace(grid, axes=axes)


def _restrict_to_integers(axis: Axis, lower: float, upper: float) -> Axis:
    """Return `axis` for a variable that only takes the integers from `lower` to `upper`."""
    if axis.step is not None:
        return axis
    low = max(math.ceil(axis.low), lower)
    high = min(math.floor(axis.high), upper)
    if low > high:
        raise ValueError(f"axis {axis.name!r} holds none of the values {lower:g} to {upper:g}")
    if axis.edges is None or low == high:
        cells = int(min(axis.cells, high - low + 1))
        return replace(axis, low=low, high=high, cells=cells, step=1, edges=None)
    inner = sorted({math.ceil(edge) - 0.5 for edge in axis.edges[1:-1] if low < edge <= high})
    edges = low, *inner, high
    return replace(axis, low=low, high=high, cells=len(inner) + 1, step=1, edges=edges)
