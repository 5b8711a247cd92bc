"""The variables that identify a state in an exported model, and their decoding."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from abstraction.model.states import SINKS, StateKind, StateSpace, encode_keys
from abstraction.utils.names import make_unique_name

if TYPE_CHECKING:
    from stormvogel.model import State

# The values of the variable `status`. Only stormvogel models have the last four.
STATUS = ("running", "init", "unsafe part", *SINKS, *(f"{sink} end" for sink in SINKS))
RUNNING, INIT, UNSAFE_PART, FIRST_SINK = range(4)
STATUS_BY_KIND = np.array([*range(FIRST_SINK, FIRST_SINK + len(SINKS)), INIT, UNSAFE_PART, RUNNING])


class Variable(NamedTuple):
    """An integer variable from 0 to `maximum`, with its value in each state of a model."""

    name: str
    maximum: int
    values: np.ndarray


def get_variables(space: StateSpace, start: np.ndarray, states: np.ndarray) -> list[Variable]:
    """Return the cell's index on each axis, `status`, and each label that divides a state.

    The entry −1 in `states` stands for the initial distribution `start`, and shows its most likely
    state. A sink shows the cell 0.
    """
    grid = space.grid
    shown = np.where(states < 0, start.argmax(), states)
    indices = grid.indices(np.maximum(space.cells[shown], 0))
    status = np.where(states < 0, INIT, STATUS_BY_KIND[space.kinds[shown]])
    variables = [
        Variable(axis.name, axis.cells - 1, values)
        for axis, values in zip(grid.axes, indices, strict=True)
    ]
    status_name, *label_names = _get_variable_names(space)
    variables.append(Variable(status_name, len(STATUS) - 1, status))
    for name, values in zip(label_names, space.label_values.T, strict=True):
        if (values != values[space.default_states]).any():
            variables.append(Variable(name, 1, values[shown].astype(np.int64)))
    return variables


def decode_valuation(space: StateSpace, state: "State") -> tuple[int, int]:
    """Return the state of `space` that a stormvogel state stands for, and its `status`.

    It reads the valuation, which copies of a model and the partial models of `simulate` keep. An
    `init` gives its most likely start.
    """
    grid = space.grid
    mapping = getattr(state.model, "abstraction", None)
    if mapping is not None and mapping.states is not space:
        require_same_abstraction(space, mapping.states)
    values = {variable.label: value for variable, value in state.valuations.items()}
    maxima = {variable.label: getattr(variable.domain, "hi", None) for variable in state.valuations}
    status_name, *label_names = _get_variable_names(space)
    if status_name not in values or [maxima.get(n) for n in grid.names] != [
        size - 1 for size in grid.shape
    ]:
        raise ValueError(f"{state} is not a state of a model of the grid {grid}")
    status = values[status_name]
    if status == INIT and space.start_state is not None:
        return space.start_state, status
    cell = np.ravel_multi_index([values[name] for name in grid.names], grid.shape)
    kind = StateKind.UNSAFE_PART if status == UNSAFE_PART else StateKind.CELL
    if status >= FIRST_SINK:
        kind = StateKind((status - FIRST_SINK) % len(SINKS))
    found = space.find(encode_keys(grid, [kind], cell))
    if found[0] < 0:
        found = space.locate(grid.centres(np.array([cell])))[0]
    if space.is_divided[found[0]]:
        label_values = np.array([[values.get(name, 0) for name in label_names]], bool)
        known = np.array([name in values for name in label_names])
        found = space.select_by_labels(found, label_values, known)
    return int(found[0]), status


def require_same_abstraction(expected: StateSpace, actual: StateSpace) -> None:
    """Raise unless the states `actual` of a model have the grid and environment of `expected`."""
    if (expected.source.name, expected.grid) != (actual.source.name, actual.grid):
        raise ValueError(
            f"the model is of {actual.source.name} on {actual.grid}, which is another "
            f"abstraction than {expected.source.name} on {expected.grid}: use the model's own "
            "MDP, and its `tabulate` for a policy"
        )


def _get_variable_names(space: StateSpace) -> list[str]:
    """Return the name of the status variable, and then that of each label's variable."""
    names = list(space.grid.names)
    for name in ("status", *(f"is_{label}" for label in space.labels)):
        names.append(make_unique_name(name, names))
    return names[len(space.grid.names) :]
