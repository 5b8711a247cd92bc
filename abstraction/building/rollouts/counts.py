"""A table of observed transitions, with their counts and rewards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class TransitionCounts(NamedTuple):
    """One entry for each (state, action, successor). All arrays have the shape (transitions,)."""

    states: np.ndarray
    actions: np.ndarray
    successors: np.ndarray
    counts: np.ndarray  # int64
    reward_sums: np.ndarray
    min_rewards: np.ndarray
    max_rewards: np.ndarray

    @property
    def mean_rewards(self) -> np.ndarray:
        """The mean reward of each transition. A constant reward is exact."""
        means = self.reward_sums / np.maximum(self.counts, 1)
        return np.clip(means, self.min_rewards, self.max_rewards)

    def select(self, selection: np.ndarray) -> "TransitionCounts":
        """Return the entries of a mask or an index array."""
        return TransitionCounts._make(column[selection] for column in self)

    def renumber(self, indices: np.ndarray) -> "TransitionCounts":
        """Return the table with each state s replaced by `indices[s]`."""
        return self._replace(states=indices[self.states], successors=indices[self.successors])


def count_transitions(
    states: np.ndarray, actions: np.ndarray, successors: np.ndarray, rewards: np.ndarray
) -> TransitionCounts:
    """Return the table of individual steps."""
    ones = np.ones(len(states), np.int64)
    steps = TransitionCounts(states, actions, successors, ones, rewards, rewards, rewards)
    return merge_counts([steps])


def merge_counts(tables: Sequence[TransitionCounts]) -> TransitionCounts:
    """Return the sum of `tables`, sorted by state, action and successor."""
    table = TransitionCounts._make(map(np.concatenate, zip(*tables, strict=True)))
    if not len(table.states):
        return table
    columns = table.states, table.actions, table.successors
    codes = np.ravel_multi_index(columns, [int(column.max()) + 1 for column in columns])
    order = np.argsort(codes, kind="stable")
    firsts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    entries = order[firsts]
    return TransitionCounts(
        table.states[entries],
        table.actions[entries],
        table.successors[entries],
        np.add.reduceat(table.counts[order], firsts),
        np.add.reduceat(table.reward_sums[order], firsts),
        np.minimum.reduceat(table.min_rewards[order], firsts),
        np.maximum.reduceat(table.max_rewards[order], firsts),
    )
