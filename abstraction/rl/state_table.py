"""A table from cells to states that Python reads quickly. It leaves out the rare cases."""

from array import array
from collections import defaultdict
from functools import partial

import numpy as np

from abstraction.model.states import StateSpace
from abstraction.rl.view import to_int_array

MAX_DENSE_CELLS = 2**22  # of a grid that is only modelled in part
UNKNOWN = -1


def create_state_table(states: StateSpace) -> array | dict[int, int]:
    """Map each code of `create_cell_encoder` to its state, or to −2 − state outside the grid.

    A cell that is not exactly one state has `UNKNOWN`: it is not modelled, or it is divided.
    """
    indices = states.whole_cell_states
    cells = states.cells[indices]
    codes = np.r_[2 * cells, 2 * cells + 1]
    values = np.r_[indices, -2 - indices]
    if states.grid.n_cells > max(MAX_DENSE_CELLS, len(states)):
        return defaultdict(partial(int, UNKNOWN), zip(codes.tolist(), values.tolist(), strict=True))
    table = np.full(2 * states.grid.n_cells + 1, UNKNOWN, np.intc)
    table[codes] = values
    return to_int_array(table)
