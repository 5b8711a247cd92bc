"""Runs plain functions on boxes, for the tests of enclosures."""

import numpy as np

from abstraction.enclosure.dynamics import EnclosedDynamics, KernelFunctions


def accept_all(p, state, action=0):
    return True


def start_at_zero(p, noise):
    return (0.0,)


def create_functions(step, variable_count=1, noise_size=0, dtype="float64", **fields):
    defaults = KernelFunctions(
        start_at_zero, step, accept_all, accept_all, (), variable_count, 1, noise_size, 0, dtype
    )
    return defaults._replace(**fields)


def create_dynamics(step, variable_count=1, noise_size=0, grid=None, max_paths=256, **fields):
    functions = create_functions(step, variable_count, noise_size, **fields)
    return EnclosedDynamics(functions, grid, max_paths)


def compute_hull(paths):
    """Return the bounds of each box over all its paths, as (variables, boxes) each."""
    lower = np.full((paths.box_count, len(paths.lower)), np.inf)
    upper = -lower
    np.minimum.at(lower, paths.box_index, paths.lower.T)
    np.maximum.at(upper, paths.box_index, paths.upper.T)
    return lower.T, upper.T
