"""The changes of a step-dependent action table."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from abstraction.utils.csr import select_csr_rows
from abstraction.utils.jit import jit


class ActionSchedule(NamedTuple):
    """For each state, the steps at which its action changes, in CSR form.

    From step ``steps[k]`` on, a state takes ``actions[k]``. Its entries k run from
    ``offsets[state]`` to ``offsets[state + 1]``, by increasing step.
    """

    offsets: np.ndarray  # (states + 1,) int64
    steps: np.ndarray  # int32
    actions: np.ndarray  # int32

    @classmethod
    def from_changes(
        cls, n_states: int, changes: Sequence[tuple[int, np.ndarray, np.ndarray]]
    ) -> "ActionSchedule":
        """Build a schedule from (step, states that change, their actions), by increasing step."""
        offsets = np.zeros(n_states + 1, np.int64)
        for _, states, _ in changes:
            offsets[1:][states] += 1
        next_entries = np.cumsum(offsets, out=offsets)[:-1].copy()
        steps, actions = np.empty((2, offsets[-1]), np.int32)
        for step, states, new_actions in changes:
            entries = next_entries[states]
            steps[entries] = step
            actions[entries] = new_actions
            next_entries[states] = entries + 1
        return cls(offsets, steps, actions)

    @classmethod
    def from_tables(cls, tables: Iterator[np.ndarray]) -> tuple[np.ndarray, "ActionSchedule"]:
        """Return the first of the action tables of step 0, 1, ..., and the schedule of the rest."""
        first = next(tables).copy()
        current = first.copy()
        changes = []
        for step, table in enumerate(tables, 1):
            states = np.flatnonzero(table != current)
            current[states] = table[states]
            changes.append((step, states, table[states]))
        return first, cls.from_changes(len(first), changes)

    def select(self, states: np.ndarray) -> "ActionSchedule":
        """Return the schedule of `states`, which may repeat, in that order."""
        offsets, entries = select_csr_rows(self.offsets, states)
        return ActionSchedule(offsets, self.steps[entries], self.actions[entries])

    def merge(self, other: "ActionSchedule", mask: np.ndarray) -> "ActionSchedule":
        """Return this schedule, with that of `other` in the states where `mask` is true."""
        both = ActionSchedule(
            np.r_[self.offsets, other.offsets[1:] + len(self.steps)],
            np.r_[self.steps, other.steps],
            np.r_[self.actions, other.actions],
        )
        return both.select(np.arange(len(mask)) + len(mask) * mask)

    def get_actions(self, first_actions: np.ndarray, states: np.ndarray, step: int) -> np.ndarray:
        """Return the actions of `states` at `step`, given those of all states at step 0."""
        return _look_up_actions(first_actions, *self, states, step)

    def get_entry_states(self) -> np.ndarray:
        """Return the state of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def update_table(self, table: np.ndarray) -> Iterator[np.ndarray]:
        """Yield `table`, changed in place, for step 0, 1, ... up to the last change."""
        states = self.get_entry_states()
        order = np.argsort(self.steps, kind="stable")
        bounds = np.searchsorted(self.steps[order], np.arange(self.steps.max(initial=0) + 2))
        for begin, end in pairwise(bounds):
            entries = order[begin:end]
            table[states[entries]] = self.actions[entries]
            yield table


@jit
def _look_up_actions(
    first_actions: np.ndarray,
    offsets: np.ndarray,
    steps: np.ndarray,
    actions: np.ndarray,
    states: np.ndarray,
    step: int,
) -> np.ndarray:
    result = np.empty(len(states), np.int32)
    for index, state in enumerate(states):
        result[index] = first_actions[state]
        for k in range(offsets[state], offsets[state + 1]):
            if steps[k] > step:
                break
            result[index] = actions[k]
    return result
