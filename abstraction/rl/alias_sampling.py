"""Samples an MDP's initial states and transitions in constant time, by the alias method."""

from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.utils import memory
from abstraction.utils.jit import inline, jit

# A row has a bucket for each entry. A sample that hits a bucket takes its `state` and `reward` with
# the probability `threshold`, and else those of the row's bucket `alias`. One load fetches it all.
BUCKET = np.dtype([("threshold", "f4"), ("alias", "i4"), ("state", "i4"), ("reward", "f8")])

_BUCKETS = WeakKeyDictionary[SparseMDP, np.ndarray]()  # shared by all environments on one MDP


class AliasTable(NamedTuple):
    """Distributions over states. Row r has the entries `indptr[r]` to `indptr[r + 1]`."""

    indptr: np.ndarray
    buckets: np.ndarray

    @classmethod
    def from_mdp(cls, mdp: SparseMDP) -> Self:
        """Return the table with a row for each choice."""
        if mdp not in _BUCKETS:
            subject = f"sampling from {len(mdp.successors):,} transitions"
            size = BUCKET.itemsize * len(mdp.successors)
            memory.require_bytes(size, subject, "use a coarser grid")
            arrays = mdp.indptr, mdp.probabilities, mdp.successors, mdp.rewards
            _BUCKETS[mdp] = _create_buckets(*arrays)
        return cls(mdp.indptr, _BUCKETS[mdp])

    @classmethod
    def from_weights(cls, weights: np.ndarray) -> Self:
        """Return one row without rewards, in proportion to `weights` of shape (states,)."""
        states = np.flatnonzero(weights)
        indptr = np.array([0, len(states)], np.int64)
        return cls(indptr, _create_buckets(indptr, weights[states], states, 0.0))


@inline
def locate_bucket(indptr: np.ndarray, row: int, uniform: float) -> tuple[int, float]:
    """Return the first entry of `row`, and the position of `uniform` in it, in buckets."""
    first = indptr[np.uint64(row)]
    return first, uniform * (indptr[np.uint64(row + 1)] - first)


@inline
def sample_entry(buckets: np.ndarray, first: int, position: float) -> int:
    """Return the entry for the result of `locate_bucket`. It never has probability 0."""
    offset = int(position)
    bucket = buckets[np.uint64(first + offset)]
    return first + offset + (bucket.alias - offset) * (position - offset >= bucket.threshold)


def _create_buckets(
    indptr: np.ndarray, weights: np.ndarray, states: np.ndarray, rewards: np.ndarray | float
) -> np.ndarray:
    buckets = np.empty(len(weights), BUCKET)
    buckets["state"] = states
    buckets["reward"] = rewards
    max_length = int(np.diff(indptr).max())
    _assign_aliases(indptr, weights, buckets, np.empty(max_length), np.empty(max_length, np.int64))
    return buckets


@jit
def _assign_aliases(
    indptr: np.ndarray,
    weights: np.ndarray,
    buckets: np.ndarray,
    residuals: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Vose's algorithm. `stack` has the small entries from its bottom, the large from its top."""
    for row in range(len(indptr) - 1):
        first = indptr[row]
        count = indptr[row + 1] - first
        total = 0.0
        mode = 0
        for j in range(count):
            total += weights[first + j]
            mode = j if weights[first + j] > weights[first + mode] else mode
        small = 0
        large = count
        for j in range(count):
            residuals[j] = weights[first + j] * count / total
            # These remain if rounding leaves the entry without an alias.
            buckets[first + j].threshold = residuals[j] > 0
            buckets[first + j].alias = mode
            if residuals[j] < 1:
                stack[small] = j
                small += 1
            else:
                large -= 1
                stack[large] = j
        while small > 0 and large < count:
            j = stack[small - 1]
            alias = stack[large]
            buckets[first + j].threshold = residuals[j]
            buckets[first + j].alias = alias
            residuals[alias] -= 1 - residuals[j]
            if residuals[alias] < 1:
                stack[small - 1] = alias
                large += 1
            else:
                small -= 1
