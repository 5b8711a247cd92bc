"""What value iteration needs from the one-step dynamics, whichever way they are bounded.

Every computation gives lower bounds. An array of values has several channels, and a channel that
holds negated values thereby gives an upper bound.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np


class Continuation(NamedTuple):
    """Lower bounds on the value after a step, by the step's event and the cell that it reaches.

    The value is the minimum of the event's constant and of its table at the cell.

    Attributes
    ----------
    constants : ndarray of shape (channels, events)
        Infinite where only the table applies.
    table_indices : ndarray of shape (events,)
        The index into `tables`, or -1 where only the constant applies.
    tables : ndarray of shape (tables, channels, cells)
    """

    constants: np.ndarray
    table_indices: np.ndarray
    tables: np.ndarray

    def select_channel(self, channel: int) -> "Continuation":
        """Return the continuation with only the channel at index `channel`."""
        tables = np.ascontiguousarray(self.tables[:, [channel]])
        return Continuation(self.constants[[channel]], self.table_indices, tables)


# From the index of a chunk to the bounds of its choices, of shape (actions, channels, cells).
type ChoiceBounds = Callable[[int], np.ndarray]


class Transitions(Protocol):
    """The dynamics of all cells of a grid, in chunks of consecutive cells.

    Attributes
    ----------
    method : str
        The name of the method, for reports.
    chunks : list of slice
        The cells of each chunk.
    events : ndarray of int64
        The distinct event codes that a step can give, in ascending order.
    """

    method: str
    chunks: list[slice]
    events: np.ndarray

    def bound_expectations(self, continuation: Continuation) -> ChoiceBounds:
        """Bound the expectation of `continuation` from below, over each cell."""

    def bound_supports(self, continuation: Continuation) -> ChoiceBounds:
        """Bound the least possible value of `continuation` from below, without rounding."""

    def get_rewards(self, chunk_index: int) -> np.ndarray:
        """Return lower bounds on the expected reward and its negation, as (actions, 2, cells)."""


def split_cells(cell_count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices of at most `chunk_size` cells that cover `cell_count` cells."""
    starts = range(0, cell_count, chunk_size)
    return [slice(start, min(start + chunk_size, cell_count)) for start in starts]
