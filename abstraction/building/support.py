"""Adds the possible successors that enclosures give to sampled transitions."""

from collections.abc import Callable

import numpy as np

from abstraction.building.aggregation import create_hash_table, merge_successors
from abstraction.building.batches import StateBatch, TransitionBatch
from abstraction.building.enclosing import Encloser, Support
from abstraction.model.states import StateKind, decode_keys, encode_keys
from abstraction.utils.csr import select_csr_rows

SINK_KINDS = (StateKind.UNSAFE, StateKind.OUTSIDE, StateKind.GOAL)


def add_possible_successors(
    transitions: TransitionBatch,
    states: StateBatch,
    encloser: Encloser,
    encode_cells: Callable[[np.ndarray], np.ndarray],
) -> TransitionBatch:
    """Add each possible successor that no sample reached, as a transition of probability 0.

    All states of a cell get the support and the allowed actions of the whole cell. So they are all
    safe or all unsafe, and one of them, whose code `encode_cells` returns, can stand for the cell.
    """
    support = _enclose_states(states, encloser)
    sink_masks = np.array([support.may_be_unsafe, support.may_leave, support.may_reach_goal])
    lengths = transitions.lengths.copy()
    max_lengths = lengths + np.diff(support.indptr) + len(SINK_KINDS)
    merged = np.empty(max_lengths.sum(), np.int64)
    positions = np.empty(len(transitions.successors), np.int64)
    size = merge_successors(
        lengths,
        transitions.successors.astype(np.int64, copy=False),
        support.indptr,
        encode_cells(support.cells),
        sink_masks,
        encode_keys(encloser.grid, SINK_KINDS),
        *create_hash_table(max_lengths.max()),
        merged,
        positions,
    )
    probabilities, rewards = np.zeros((2, size))
    probabilities[positions] = transitions.probabilities
    rewards[positions] = transitions.rewards
    has_action = support.must_allow.any(axis=1, keepdims=True)
    return transitions._replace(
        lengths=lengths,
        successors=merged[:size],
        probabilities=probabilities,
        rewards=rewards,
        allowed=np.where(has_action, support.must_allow, transitions.allowed),
    )


def _enclose_states(states: StateBatch, encloser: Encloser) -> Support:
    """Return the support of each choice. It is empty in the unsafe part of a cell."""
    kinds, cells = decode_keys(encloser.grid, states.keys)
    if (kinds == StateKind.CELL).all():
        return encloser.enclose_cells(cells)
    parts = [
        (indices, encloser.enclose_point(states.representatives[indices[0]]))
        for indices in np.argwhere(kinds == StateKind.START)
    ]
    if len(indices := np.flatnonzero(kinds == StateKind.CELL)):
        parts.append((indices, encloser.enclose_cells(cells[indices])))

    action_count = encloser.action_count
    first_entries, lengths = np.zeros((2, len(kinds), action_count), np.int64)
    flags = np.zeros((4, len(kinds), action_count), bool)
    successors = np.zeros(0, np.int64)
    for indices, part in parts:
        first_entries[indices] = len(successors) + part.indptr[:-1].reshape(-1, action_count)
        lengths[indices] = np.diff(part.indptr).reshape(-1, action_count)
        flags[:, indices] = [mask.reshape(-1, action_count) for mask in part[2:]]
        successors = np.r_[successors, part.cells]
    bounds = np.stack([first_entries, first_entries + lengths], axis=-1).ravel()
    indptr, entries = select_csr_rows(bounds, np.arange(0, len(bounds), 2))
    may_be_unsafe, may_leave, may_reach_goal = flags[:3].reshape(3, -1)
    return Support(indptr, successors[entries], may_be_unsafe, may_leave, may_reach_goal, flags[3])
