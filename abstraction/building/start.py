"""The initial distribution of an abstraction."""

from typing import NamedTuple

import numpy as np

from abstraction.building.points import generate_sobol_points
from abstraction.model.states import StateKind, encode_keys
from abstraction.partition.binning import NOT_FINITE, OFF_LATTICE, OUT_OF_BOUNDS
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator

RESET_COUNT = 2**16
PYTHON_RESET_COUNT = 2**12


class StartSamples(NamedTuple):
    """Equally likely initial observations."""

    observations: np.ndarray  # (variables, n)
    keys: np.ndarray  # (n,)
    point: np.ndarray | None  # the only initial observation, if it has a state of its own
    is_constant: bool


def sample_starts(simulator: Simulator, grid: Grid, seed: int) -> StartSamples:
    """Reset the environment many times. Raises `ValueError` if a start has no cell."""
    noise_size = simulator.start_noise_size
    count = PYTHON_RESET_COUNT if not simulator.compiled else RESET_COUNT if noise_size else 1
    noise = (generate_sobol_points(noise_size, count, seed) + 0.5) * 2.0**-32
    with simulator.seeded(seed) as simulator:
        observations = simulator.start(noise)
        safe = simulator.is_safe(observations)
    cells, location_flags = grid.locate(observations)
    if location_flags.any():
        invalid = observations[:, [location_flags.argmax()]]
        raise ValueError(format_start_error(grid, invalid, location_flags.max()))
    is_constant = bool((observations == observations[:, :1]).all())
    point = observations[:, 0].copy() if is_constant and not grid.exact else None
    kinds = np.where(safe, StateKind.CELL, StateKind.UNSAFE_PART)
    if point is not None:
        kinds[:] = StateKind.START
    return StartSamples(observations, encode_keys(grid, kinds, cells), point, is_constant)


def format_start_error(grid: Grid, observation: np.ndarray, location_flags: int) -> str:
    """Say why the initial `observation`, of shape (variables, 1), has no cell."""
    start = f"the start ({', '.join(f'{x:g}' for x in observation[:, 0])})"
    if not location_flags & NOT_FINITE:
        for axis, value in zip(grid.axes, grid.to_coordinates(observation), strict=True):
            axis_flags = Grid([axis]).locate(value[None])[1][0]
            cause = f"it has {axis.name} = {value[0]:g}, and that axis"
            if axis_flags & OUT_OF_BOUNDS:
                return f"{start} is outside the grid: {cause} is {axis.low:g} to {axis.high:g}"
            if axis_flags & OFF_LATTICE:
                return f"{start} is off the lattice: {cause} has steps of {axis.step:g}"
    return f"{start} is not finite"
