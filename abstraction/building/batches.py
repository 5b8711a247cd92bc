"""The argument and the result of a sampling task."""

from typing import NamedTuple

import numpy as np

# By state code, an observation in each state that covers only part of its cell.
type RepresentativePoints = dict[int, np.ndarray]


class StateBatch(NamedTuple):
    """Non-terminal states to sample."""

    keys: np.ndarray  # (states,)
    label_values: np.ndarray  # (states, labels)
    representatives: np.ndarray  # (states, variables): an observation in the state, or NaN

    @classmethod
    def from_cells(cls, cells: np.ndarray, variable_count: int) -> "StateBatch":
        """Return the states of `cells`, without labels."""
        representatives = np.broadcast_to(np.nan, (len(cells), variable_count))
        return cls(cells, np.zeros((len(cells), 0), bool), representatives)

    def select(self, rows: slice) -> "StateBatch":
        """Return some of the states."""
        return StateBatch(self.keys[rows], self.label_values[rows], self.representatives[rows])


class TransitionBatch(NamedTuple):
    """The choices of some states. Successors are codes of a `StateCodec`."""

    lengths: np.ndarray  # (states · actions,): the number of transitions of each choice
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    allowed: np.ndarray  # (states, actions)
    unsafe: np.ndarray  # (states,)
    representatives: RepresentativePoints  # of the successors
    sample_count: int
    random_choice_count: int = 0  # only adaptive sampling counts them
