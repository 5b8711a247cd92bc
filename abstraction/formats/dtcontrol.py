"""A policy or a shield as the CSV file from which dtControl learns a decision tree."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.states import StateKind, StateSpace
from abstraction.model.tree import TreeController
from abstraction.utils.files import atomic_write
from abstraction.utils.names import make_unique_name

MAX_ROWS = 50_000_000  # dtControl holds them all in memory, as Python lists
ROWS_PER_CHUNK = 2**16


def write(controller: TabularPolicy | TabularShield, path: Path) -> list[Path]:
    """Write a row for each state of a policy or a shield, and each action that it allows there.

    Parameters
    ----------
    controller : Policy or Shield
    path : pathlib.Path

    Returns
    -------
    list of pathlib.Path
        The CSV file, and NAME_config.json, from which dtControl reads the names.

    Raises
    ------
    TypeError
        If `controller` is another kind of controller.
    ValueError
        If it is a tree, has memory, or needs more than `MAX_ROWS` rows.
    """
    if isinstance(controller, TreeController):
        raise ValueError("dtControl's input is a table: export the Policy or Shield, not its tree")
    if not isinstance(controller, TabularPolicy | TabularShield):
        raise TypeError(
            f"a file for dtControl needs a Policy or a Shield, got {type(controller).__name__}: "
            "mdp.tabulate(controller) converts any other controller to a Policy"
        )
    space = controller.states
    states = _select_states(space)
    horizon = None
    if isinstance(controller, TabularPolicy):
        controller.require_memoryless("export to dtControl")
        kind = "NON-PERMISSIVE"
        horizon = controller.horizon
        row_count = len(states) * (horizon or 1)
    else:
        kind = "PERMISSIVE"
        row_count = int(controller.allowed[states].sum())
    if row_count > MAX_ROWS:
        raise ValueError(
            f"{path} would have {row_count:,} rows, and the limit is {MAX_ROWS:,}: use "
            "a coarser grid" + (", or a policy without a horizon" if horizon else "")
        )
    labels = np.flatnonzero(space.has_divided_cells & np.ones(len(space.labels), bool))
    names = list(space.grid.names)
    for name in [list(space.labels)[label] for label in labels] + ["step"] * bool(horizon):
        names.append(make_unique_name(name, names))
    config = {
        "x_column_names": names,
        "y_column_types": {"categorical": [0]},
        "y_category_names": {"0": space.source.actions},
    }
    config_path = path.with_name(f"{path.stem}_config.json")
    with atomic_write(path) as temporary_path, atomic_write(config_path) as temporary_config_path:
        with temporary_path.open("w", encoding="ascii", newline="\n") as file:
            file.write(f"#{kind}\n#BEGIN {len(names)} 1\n")
            for batch in _iter_choices(controller, states):
                for begin in range(0, len(batch[0]), ROWS_PER_CHUNK):
                    chunk, *columns = (array[begin : begin + ROWS_PER_CHUNK] for array in batch)
                    truth_values = space.label_values[chunk][:, labels].T.astype(int)
                    file.write(_format_rows([*_get_points(space, chunk), *truth_values, *columns]))
        temporary_config_path.write_text(json.dumps(config, indent=2) + "\n", encoding="ascii")
    return [path, config_path]


def _select_states(space: StateSpace) -> np.ndarray:
    """Return the cells and the start state, which replaces a cell whose centre it is."""
    states = np.flatnonzero(space.kinds == StateKind.CELL)
    if space.start_state is None:
        return states
    is_duplicate = space.cells[states] == space.cells[space.start_state]
    is_duplicate &= (space.label_values[states] == space.label_values[space.start_state]).all(
        axis=1
    )
    points = _get_points(space, np.r_[space.start_state, states[is_duplicate]])
    if np.allclose(points[:, :1], points[:, 1:], rtol=1e-7, atol=0):
        states = states[~is_duplicate]
    return np.r_[states, space.start_state]


def _iter_choices(
    controller: TabularPolicy | TabularShield, states: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield batches of (states, actions) or, with a horizon, of (states, steps, actions)."""
    if isinstance(controller, TabularShield):
        rows, actions = np.nonzero(controller.allowed[states])
        yield states[rows], actions
    elif controller.horizon is None:
        yield states, controller.actions[states]
    else:
        for step, actions in enumerate(islice(controller.iter_actions(), controller.horizon)):
            yield states, np.full(len(states), step), actions[states]


def _get_points(space: StateSpace, states: np.ndarray) -> np.ndarray:
    """Return the centres of `states` in the grid's coordinates, as (axes, n)."""
    points = replace(space.grid, coordinates=None).centres(space.cells[states])
    if space.start_point is not None:
        start = space.grid.to_coordinates(space.start_point[:, None])
        points[:, states == space.start_state] = start
    return points


def _format_rows(columns: list[np.ndarray]) -> str:
    """Return CSV text. A column has few distinct values, so each is formatted once."""
    texts = []
    for column in columns:
        values, inverse = np.unique(column, return_inverse=True)
        texts.append(np.array([f"{value:.12g}" for value in values], object)[inverse].tolist())
    return "\n".join(map(",".join, zip(*texts, strict=True))) + "\n"
