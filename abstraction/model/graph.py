"""Graph algorithms on the transitions of an MDP."""

import numpy as np

from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.model.system import TransitionSystem
from abstraction.utils.jit import jit

UNBOUNDED = np.iinfo(np.int32).max


def has_cycle(mdp: SparseMDP, states: np.ndarray) -> bool:
    """Return whether a trajectory can stay within the mask `states` for any number of steps."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    matrix = mdp.matrix()
    rows = matrix.data, matrix.indices, matrix.indptr[:: mdp.n_actions].copy()
    subgraph = sparse.csr_array(rows, shape=(mdp.n_states, mdp.n_states))[states][:, states]
    subgraph.sum_duplicates()
    component_count = connected_components(subgraph, connection="strong", return_labels=False)
    return bool(component_count < subgraph.shape[0] or subgraph.diagonal().any())


def compute_safe_steps(
    mdp: TransitionSystem, action_mask: np.ndarray, avoid: np.ndarray, corners: bool
) -> np.ndarray:
    """Compute for how many steps each choice can keep every trajectory out of `avoid`.

    Parameters
    ----------
    mdp : TransitionSystem
    action_mask : ndarray of bool, shape (states, actions)
        The choices that may be taken.
    avoid : ndarray of bool, shape (states,)
    corners : bool
        Whether transitions of probability 0 count.

    Returns
    -------
    ndarray of int32, shape (states, actions)
        `UNBOUNDED` where there is no bound, and −1 for a choice that is not in `action_mask` or
        belongs to a state in `avoid`.
    """
    required_counts = reduce_over_actions(np.add, action_mask).astype(np.int32)
    predecessors = _find_predecessors(mdp, action_mask, corners)
    return _compute_attractor(*predecessors, action_mask, required_counts, avoid)


def compute_distances(
    mdp: TransitionSystem, action_mask: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Compute the length of the shortest path to `targets` after each choice.

    The arguments and the result are as in `compute_safe_steps`.
    """
    required_counts = np.ones(mdp.n_states, np.int32)
    predecessors = _find_predecessors(mdp, action_mask, possible=False)
    return _compute_attractor(*predecessors, action_mask, required_counts, targets)


def find_reachable(mdp: SparseMDP, action_mask: np.ndarray, possible: bool = False) -> np.ndarray:
    """Return the mask of the states that the choices in `action_mask` reach from the start.

    With `possible`, transitions and initial states of probability 0 count too.
    """
    starts = mdp.start > 0
    if possible and mdp.possible_starts is not None:
        starts |= mdp.possible_starts
    arrays = mdp.indptr, mdp.successors, mdp.probabilities
    return _search_forward(*arrays, action_mask, _get_threshold(possible), starts)


def _get_threshold(possible: bool) -> float:
    """Return the probability that a transition must exceed to be an edge."""
    return -1.0 if possible else 0.0


def _find_predecessors(
    mdp: TransitionSystem, action_mask: np.ndarray, possible: bool
) -> tuple[np.ndarray, np.ndarray]:
    arrays = mdp.indptr, mdp.successors, mdp.probabilities
    return _transpose(*arrays, action_mask, _get_threshold(possible))


@jit
def _transpose(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    action_mask: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return, as CSR offsets and entries, the choices with an edge to each state."""
    choice_mask = action_mask.ravel()
    offsets = np.zeros(len(action_mask) + 2, np.int64)
    for choice in range(len(choice_mask)):
        if choice_mask[choice]:
            for k in range(np.uint64(indptr[choice]), np.uint64(indptr[choice + 1])):
                offsets[np.uint32(successors[k] + 2)] += probabilities[k] > threshold
    for state in range(2, len(offsets)):
        offsets[state] += offsets[state - 1]
    choices = np.empty(offsets[-1], np.uint32)
    for choice in range(len(choice_mask)):
        if choice_mask[choice]:
            for k in range(np.uint64(indptr[choice]), np.uint64(indptr[choice + 1])):
                if probabilities[k] > threshold:
                    row = np.uint32(successors[k] + 1)
                    choices[np.uint64(offsets[row])] = choice
                    offsets[row] += 1
    return offsets, choices


@jit
def _compute_attractor(
    offsets: np.ndarray,
    choices: np.ndarray,
    action_mask: np.ndarray,
    required_counts: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Search backwards from `targets`, and return the level at which each choice is reached.

    A state joins the attractor once `required_counts` of its choices have an edge into it.
    """
    state_count, action_count = action_mask.shape
    levels = np.empty(action_mask.size, np.int32)
    queue = np.empty(state_count, np.int32)
    state_levels = np.zeros(state_count, np.int32)
    head = tail = 0
    for state in range(state_count):
        for action in range(action_count):
            is_enabled = action_mask[state, action] and not targets[state]
            levels[state * action_count + action] = UNBOUNDED if is_enabled else -1
        if targets[state]:
            queue[tail] = state
            tail += 1
    while head < tail:
        member = queue[head]
        head += 1
        for k in range(np.uint64(offsets[member]), np.uint64(offsets[member + 1])):
            choice = choices[k]
            if levels[choice] == UNBOUNDED:
                levels[choice] = state_levels[member]
                state = choice // np.uint32(action_count)
                required_counts[state] -= 1
                if required_counts[state] == 0:
                    queue[tail] = state
                    state_levels[state] = state_levels[member] + 1
                    tail += 1
    return levels.reshape(action_mask.shape)


@jit
def _search_forward(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    action_mask: np.ndarray,
    threshold: float,
    visited: np.ndarray,
) -> np.ndarray:
    """Extend the mask `visited` in place, depth first."""
    state_count, action_count = action_mask.shape
    stack = np.empty(state_count, np.int32)
    size = 0
    for state in range(state_count):
        if visited[state]:
            stack[size] = state
            size += 1
    while size:
        size -= 1
        state = stack[size]
        for action in range(action_count):
            if action_mask[state, action]:
                choice = state * action_count + action
                for k in range(indptr[choice], indptr[choice + 1]):
                    if probabilities[k] > threshold and not visited[successors[k]]:
                        visited[successors[k]] = True
                        stack[size] = successors[k]
                        size += 1
    return visited
