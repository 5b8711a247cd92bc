"""A finite MDP, as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from abstraction.model.settings import BuildSettings
from abstraction.model.states import StateSpace
from abstraction.partition.grid import Grid
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.jit import jit

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False)
class SparseMDP:
    """An MDP in compressed sparse row form, with a row for each choice.

    Choice c = state · n_actions + action has the transitions `indptr[c]` to `indptr[c + 1]`, in no
    particular order. A choice without transitions is unavailable. A transition of probability 0 is
    possible but was not sampled: it counts for safety, and for nothing else.

    Attributes
    ----------
    states : StateSpace
    indptr : ndarray of int64, shape (choices + 1,)
    successors : ndarray of int32, shape (transitions,)
    probabilities : ndarray of float64, shape (transitions,)
    rewards : ndarray of float64, shape (transitions,)
        The mean reward of the steps that take each transition.
    start : ndarray of float64, shape (states,)
        The initial distribution.
    allowed : ndarray of bool, shape (states, actions)
        The environment's `allowed_actions`.
    labels : dict of str to ndarray of bool, shape (states,)
        "unsafe", "goal", "done" and "outside", and then the user's labels.
    n_samples : int
        The number of simulated steps.
    exact : bool
        Whether the probabilities are the environment's own, and not estimates.
    proved : bool
        Whether enclosures show that each choice has a transition to a failure state, or else to
        every cell that it can lead to.
    unproved_reason : str
        Why `proved` is false. It has the file and line if a kernel could not be enclosed.
    assumptions : tuple of str
        The assumptions that the enclosures make.
    possible_starts : ndarray of bool, shape (states,), or None
        The states in which an episode can start, according to the enclosures.
    sampled_winning_mask : ndarray of bool, shape (states, actions), or None
        If the enclosures do not prove every start safe, the choices that corner samples find safe.
    counts, start_counts : ndarray of int64, shapes (transitions,) and (states,), or None
        How often rollouts took each transition, and started in each state.
    settings : BuildSettings or None
        The arguments of `abstract`.
    """

    states: StateSpace
    indptr: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    allowed: np.ndarray
    labels: dict[str, np.ndarray]
    n_samples: int = 0
    exact: bool = False
    proved: bool = False
    unproved_reason: str = ""
    assumptions: tuple[str, ...] = ()
    possible_starts: np.ndarray | None = None
    counts: np.ndarray | None = None
    start_counts: np.ndarray | None = None
    settings: BuildSettings | None = None
    sampled_winning_mask: np.ndarray | None = None

    @property
    def grid(self) -> Grid:
        """The grid whose cells are the states."""
        return self.states.grid

    @property
    def source(self) -> EnvMetadata:
        """The description of the abstracted environment."""
        return self.states.source

    @property
    def n_states(self) -> int:
        """The number of states, sinks included."""
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.source.actions)

    @cached_property
    def n_transitions(self) -> int:
        """The number of transitions with a positive probability."""
        return int(np.count_nonzero(self.probabilities))

    @cached_property
    def available(self) -> np.ndarray:
        """The (states, actions) mask of the choices that have transitions."""
        return (self.indptr[1:] > self.indptr[:-1]).reshape(self.allowed.shape)

    @cached_property
    def admissible_mask(self) -> np.ndarray:
        """The choices of a controller: the allowed ones or, if there are none, the available."""
        mask = self.allowed & self.available
        return np.where(reduce_over_actions(np.logical_or, mask)[:, None], mask, self.available)

    @cached_property
    def failed(self) -> np.ndarray:
        """The mask of the states that count as failure: "unsafe" and "outside"."""
        return self.labels["unsafe"] | self.labels["outside"]

    @cached_property
    def choice_rewards(self) -> np.ndarray:
        """The expected reward of each choice, as (states, actions)."""
        means = compute_row_means(self.indptr, self.probabilities, self.rewards)
        return means.reshape(self.allowed.shape)

    def has_transition_to(self, sink: str) -> bool:
        """Return whether a non-terminal state has a transition into a sink with that name."""
        return bool(self._is_successor[self.states.get_sink_mask(sink)].any())

    @cached_property
    def _is_successor(self) -> np.ndarray:
        is_successor = np.zeros(self.n_states, bool)
        state_offsets = np.ascontiguousarray(self.indptr[:: self.n_actions])
        _mark_successors(state_offsets, self.successors, self.states.is_sink, is_successor)
        return is_successor

    def matrix(self) -> "csr_array":
        """Return the probabilities as a matrix.

        Returns
        -------
        scipy.sparse.csr_array of shape (choices, states)
            A copy, with sorted indices and without zeros.
        """
        from scipy.sparse import csr_array

        indptr, successors, probabilities = self.select_transitions(self.probabilities > 0)
        shape = self.allowed.size, self.n_states
        matrix = csr_array((probabilities, successors, indptr), shape=shape)
        matrix.sort_indices()
        return matrix

    def select_transitions(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return copies of `indptr`, `successors` and `probabilities` for the entries in `mask`."""
        kept = np.flatnonzero(mask)
        return np.searchsorted(kept, self.indptr), self.successors[kept], self.probabilities[kept]

    def state_of(self, observation: object) -> int:
        """Return the state of an observation in a running episode.

        Parameters
        ----------
        observation : array_like, or the environment's own observation

        Returns
        -------
        int
            A state with the label "outside" if the observation's cell is not modelled.

        Raises
        ------
        ValueError
            If `observation` does not have one finite number for each variable.
        """
        state, missing = self.states.locate_one(observation)
        if not missing:
            return state
        outside = np.array([self.states.sinks["outside"]])
        return int(self.states.match_labels(outside, self.source.flatten(observation)[:, None])[0])

    def __repr__(self) -> str:
        actions = "1 action" if self.n_actions == 1 else f"{self.n_actions} actions"
        unit = "samples" if self.counts is None else "steps of rollouts"
        basis = "exact" if self.exact else f"from {self.n_samples:,} {unit}"
        return (
            f"MDP of {self.source.name} on {self.grid}: {self.n_states:,} states, "
            f"{actions}, {self.n_transitions:,} transitions, {basis}"
        )


def reduce_over_actions(operation: np.ufunc, array: np.ndarray) -> np.ndarray:
    """Reduce each row of (states, actions). numpy takes ten times as long along a short row."""
    return operation.reduce(np.asfortranarray(array), axis=1)


@jit
def _mark_successors(
    state_offsets: np.ndarray, successors: np.ndarray, is_sink: np.ndarray, out: np.ndarray
) -> None:
    for state in range(len(is_sink)):
        if not is_sink[state]:
            for k in range(np.uint64(state_offsets[state]), np.uint64(state_offsets[state + 1])):
                out[np.uint32(successors[k])] = True


@jit
def compute_row_means(
    indptr: np.ndarray, probabilities: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the expectation of `values` in each row, or 0 for an empty row."""
    means = np.zeros(len(indptr) - 1)
    for row in range(len(means)):
        if indptr[row] < indptr[row + 1]:
            first = values[indptr[row]]
            deviation = 0.0  # from `first`, so that the mean of a constant is exact
            for k in range(indptr[row] + 1, indptr[row + 1]):
                deviation += probabilities[k] * (values[k] - first)
            means[row] = first + deviation
    return means
