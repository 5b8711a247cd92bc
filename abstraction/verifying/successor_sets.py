"""A set-valued MDP in compressed form, and its robust backup.

A choice has one set of successors for each box of noise. A set is a union of targets, and a target
is a box of cells with an event code. The sum over the sets of probability times least value is a
lower bound on the expectation.
"""

from typing import NamedTuple

import numpy as np

from abstraction.utils.jit import inline, jit
from abstraction.utils.random_bits import splitmix64
from abstraction.verifying.convolution import EPSILON
from abstraction.verifying.transitions import Continuation


class SuccessorSets(NamedTuple):
    """The successor sets of some choices.

    Attributes
    ----------
    indptr : ndarray of shape (choices + 1,)
        The entries of each choice.
    targets : ndarray of int32
        The target of each entry.
    weights : ndarray
        The probability of a set at its last entry, and 0 at its other entries.
    boxes : ndarray of shape (targets, 2)
        The first cell of each target, and its size on each axis less 1, both as flat cell
        indices. Boxes wrap around at the ends of the axes.
    events : ndarray of shape (targets,)
        The event code of each target or, after `index_events`, the index of that code.
    relative_error : float
        A bound on the rounding in a weighted sum over one choice.
    """

    indptr: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    boxes: np.ndarray
    events: np.ndarray
    relative_error: float

    @classmethod
    def from_paths(
        cls,
        choice_count: int,
        set_choices: np.ndarray,
        set_weights: np.ndarray,
        path_sets: np.ndarray,
        path_targets: np.ndarray,
    ) -> "SuccessorSets":
        """Compress the enclosed paths of all sets.

        Parameters
        ----------
        choice_count : int
        set_choices, set_weights : ndarray of shape (sets,)
        path_sets : ndarray of shape (paths,)
            The set of each path. Each set has at least one.
        path_targets : ndarray of shape (3, paths)
            The two columns of `boxes`, and the event code.
        """
        order = np.argsort(set_choices[path_sets] * len(set_choices) + path_sets, kind="stable")
        targets, first_paths = _deduplicate_columns(path_targets)
        indptr, entries, weights = _merge_sets(
            choice_count, set_choices, set_weights, path_sets[order], targets[order]
        )
        boxes = np.ascontiguousarray(path_targets[:2, first_paths].T)
        relative_error = (2 * np.bincount(set_choices).max() + 64) * EPSILON
        return cls(indptr, entries, weights, boxes, path_targets[2, first_paths], relative_error)

    def index_events(self, events: np.ndarray) -> "SuccessorSets":
        """Replace each event code by its index in the ascending array `events`."""
        return self._replace(events=np.searchsorted(events, self.events))

    def bound_values(
        self, shape: tuple[int, ...], continuation: Continuation, support_only: bool = False
    ) -> np.ndarray:
        """Bound the expectation, or the least possible value, of each choice from below.

        Returns
        -------
        ndarray of shape (channels, choices)
        """
        values = _minimize_targets(np.array(shape), self.boxes, self.events, *continuation)
        return _sum_sets(*self[:3], values, self.relative_error, support_only)


@jit
def _deduplicate_columns(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each of the (3, n) columns among the distinct ones, and where those occur."""
    size = 2
    while size < 2 * columns.shape[1]:
        size *= 2
    slots = np.full(size, -1, np.int32)
    numbers = np.empty(columns.shape[1], np.int32)
    first_columns = np.empty(columns.shape[1], np.int64)
    count = 0
    for column in range(columns.shape[1]):
        digest = np.uint64(0)
        for row in range(3):
            digest = splitmix64(digest + np.uint64(columns[row, column]))
        slot = np.int64(digest & np.uint64(size - 1))
        while slots[slot] >= 0 and not _are_equal(columns, column, first_columns[slots[slot]]):
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot] = count
            first_columns[count] = column
            count += 1
        numbers[column] = slots[slot]
    return numbers, first_columns[:count]


@inline
def _are_equal(columns: np.ndarray, first: int, second: int) -> bool:
    return (
        columns[0, first] == columns[0, second]
        and columns[1, first] == columns[1, second]
        and columns[2, first] == columns[2, second]
    )


@jit
def _merge_sets(
    choice_count: int,
    set_choices: np.ndarray,
    set_weights: np.ndarray,
    path_sets: np.ndarray,
    path_targets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Build the entries from sorted paths, adding up a choice's sets of the same single target."""
    indptr = np.zeros(choice_count + 1, np.int64)
    targets = np.empty(len(path_sets), np.int32)
    weights = np.empty(len(path_sets))
    singleton_entries = np.full(len(path_sets), -1, np.int64)
    count = 0
    set_start = 0
    for path in range(len(path_sets)):
        target = path_targets[path]
        if count == set_start or targets[count - 1] != target:
            targets[count] = target
            weights[count] = 0.0
            count += 1
        set_index = path_sets[path]
        if path + 1 < len(path_sets) and path_sets[path + 1] == set_index:
            continue
        choice = set_choices[set_index]
        entry = count - 1
        if entry == set_start:
            if singleton_entries[target] >= indptr[choice]:
                entry = singleton_entries[target]
                count -= 1
            singleton_entries[target] = entry
        weights[entry] += set_weights[set_index]
        set_start = indptr[choice + 1] = count
    return indptr, targets[:count].copy(), weights[:count].copy()


@jit
def list_box_cells(shape: np.ndarray, box: np.ndarray, cells: np.ndarray) -> int:
    """Write the cells of one row of `SuccessorSets.boxes` into `cells`, and return their number."""
    first = box[0]
    sizes = box[1]
    cells[0] = first
    count = 1
    stride = 1
    for axis in range(len(shape) - 1, -1, -1):
        if sizes == 0:
            break
        start = first % shape[axis]
        size = sizes % shape[axis] + 1
        for step in range(1, size):
            offset = (step if start + step < shape[axis] else step - shape[axis]) * stride
            for index in range(count):
                cells[step * count + index] = cells[index] + offset
        count *= size
        stride *= shape[axis]
        first //= shape[axis]
        sizes //= shape[axis]
    return count


@jit
def _minimize_targets(
    shape: np.ndarray,
    boxes: np.ndarray,
    events: np.ndarray,
    constants: np.ndarray,
    table_indices: np.ndarray,
    tables: np.ndarray,
) -> np.ndarray:
    values = np.empty((len(constants), len(boxes)))
    cells = np.empty(tables.shape[2], np.int64)
    for target in range(len(boxes)):
        table = table_indices[events[target]]
        count = list_box_cells(shape, boxes[target], cells) if table >= 0 else 0
        for channel in range(len(constants)):
            value = constants[channel, events[target]]
            for index in range(count):
                value = min(value, tables[table, channel, np.uint64(cells[index])])
            values[channel, target] = value
    return values


@jit
def _sum_sets(
    indptr: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    relative_error: float,
    support_only: bool,
) -> np.ndarray:
    bounds = np.empty((len(values), len(indptr) - 1))
    for channel in range(len(values)):
        for choice in range(len(indptr) - 1):
            total = 0.0
            magnitude = 0.0
            set_minimum = np.inf
            minimum = np.inf
            for entry in range(indptr[choice], indptr[choice + 1]):
                value = values[channel, np.uint64(targets[np.uint64(entry)])]
                set_minimum = min(set_minimum, value)
                weight = weights[np.uint64(entry)]
                if weight > 0:
                    minimum = min(minimum, set_minimum)
                    total += weight * set_minimum
                    magnitude += weight * abs(set_minimum)
                    set_minimum = np.inf
            # The minimum is a bound too, and keeps a constant value exact.
            expectation = total - relative_error * magnitude
            bounds[channel, choice] = minimum if support_only else max(expectation, minimum)
    return bounds
