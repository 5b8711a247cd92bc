"""Random policies, probe observations and loaders of exported code, for the tests of trees."""

import ctypes
import runpy
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st

from abstraction import Axis, Policy
from abstraction.model.states import StateKind, StateSpace, encode_keys
from abstraction.simulation.metadata import EnvMetadata

PLANE = EnvMetadata("Plane", {}, ("a", "b"), ("", ""), ("left", "right", "up"), "float32", None)
C_FLAGS = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Werror -ffp-contract=fast -O1"


def make_random_policy(source, grid, seed=0, start=None, modelled_fraction=1.0):
    """Return a random action for each cell, so that any misplaced threshold changes an action."""
    rng = np.random.default_rng(seed)
    cells = np.flatnonzero(np.r_[True, rng.random(grid.n_cells - 1) < modelled_fraction])
    keys = np.r_[cells, encode_keys(grid, np.arange(StateKind.START + (start is not None)))]
    actions = rng.integers(len(source.actions), size=len(keys), dtype=np.int32)
    return Policy(StateSpace(source, grid, keys, start), actions)


@st.composite
def draw_axis(draw, name):
    low = draw(st.sampled_from([-1, 0, 0.3]))
    cells = draw(st.integers(1, 6))
    periodic = draw(st.booleans())
    choices = [
        Axis(name, low, low + 1.5, cells, periodic=periodic),
        Axis(name, low, low + 2, cells, step=0.25, periodic=periodic),
        Axis.lattice(name, low, low + 0.5 * cells, 0.5, periodic=periodic),
        Axis.uneven(name, low + np.arange(cells + 1) ** 2 / 10, periodic=periodic),
    ]
    return draw(st.sampled_from(choices))


def get_neighbours(values):
    return np.r_[np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)]


def make_probes(tree, count=2000):
    """Return (variables, n) observations: random ones, and each threshold with its neighbours."""
    rng = np.random.default_rng(0)
    low, high = np.array([axis.span for axis in tree.grid.axes]).T[:, :, None]

    def sample(size, margin):
        return low + (high - low) * rng.uniform(-margin, 1 + margin, (len(low), size))

    parts = [sample(count, 0), sample(count, 2), sample(count, 0).round(1)]
    for row, (feature, axis) in enumerate(zip(tree.feature_set.axes, tree.grid.axes, strict=True)):
        values = np.r_[np.unique(tree.nodes.numbers[tree.nodes.features == feature]), axis.span]
        if axis.periodic:
            values = (values + np.arange(-2, 3)[:, None] * (high - low)[row]).ravel()
        values = np.tile(get_neighbours(values), 8)
        parts.append(sample(len(values), 0))
        parts[-1][row] = values
    return tree.grid.to_observations(np.concatenate(parts, axis=1))


def load_exported(tree, path):
    """Export `tree` as C or Python, and return its functions with Python's signatures."""
    tree.export(path)
    if path.suffix == ".py":
        return SimpleNamespace(**runpy.run_path(str(path)))
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    library_path = path.with_suffix(".so")
    command = ["cc", *C_FLAGS.split(), "-shared", "-fPIC", path, "-o", library_path, "-lm"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    library = ctypes.CDLL(str(library_path))

    def wrap(name, result_type=ctypes.c_int):
        def call(observation, *integers):
            function = getattr(library, f"{path.stem}_{name}")
            function.restype = result_type
            return function((ctypes.c_double * len(observation))(*observation), *map(int, integers))

        return call

    def get_allowed_actions(observation):
        mask = wrap("get_allowed_actions", ctypes.POINTER(ctypes.c_ubyte))(observation)
        return [action for action in range(len(tree.action_names)) if mask[action]]

    def read_strings(name, count):
        strings = (ctypes.c_char_p * count).in_dll(library, f"{path.stem}_{name}") if count else ()
        return tuple(string.decode() for string in strings)

    return SimpleNamespace(
        get_action=wrap("get_action"),
        update_memory=wrap("update_memory"),
        get_allowed_actions=get_allowed_actions,
        VARIABLES=read_strings("variable_names", len(tree.variables)),
        ACTIONS=read_strings("action_names", len(tree.action_names)),
    )
