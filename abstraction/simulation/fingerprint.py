"""A record of an environment's behaviour, which identifies its dynamics and safety predicate.

A digest of the code would reject saved files after a rename or under a new Python version.
"""

from typing import NamedTuple

import numpy as np

RELATIVE_TOLERANCE = 1e-5  # for math libraries that differ in the last bits
SIGNIFICANCE = 1e-10  # of the sign test on an environment that draws its own noise
MIN, MEAN, MAX = range(3)


class Fingerprint(NamedTuple):
    """The results of fixed probes. The last axis of each array runs over the probes.

    A result is summarised by the MIN, MEAN and MAX of its repetitions, since a Python environment
    draws its own noise. It is NaN where the environment raised an error.
    """

    compiled: bool
    observations: np.ndarray  # (variables, n)
    actions: np.ndarray  # (n,) int32
    noise: np.ndarray  # (noise_size, n)
    steps: np.ndarray  # (3, variables + 3, n): successor, reward, termination and status
    starts: np.ndarray  # (3, variables, k)
    safety_points: np.ndarray  # (variables, m): many lie close to the boundary of the safe set
    safe: np.ndarray  # (m,) bool

    def find_changed_step(self, other: "Fingerprint", with_status: bool) -> int | None:
        """Return the index of a step probe of both whose results differ."""
        shared = _find_equal_columns(self._stack_inputs(), other._stack_inputs())
        rows = slice(None if with_status else -1)
        index = _find_changed_result(self.steps[:, rows, shared], other.steps[:, rows, shared])
        return None if index is None else int(shared[index])

    def has_changed_starts(self, other: "Fingerprint") -> bool:
        same_shape = self.starts.shape == other.starts.shape
        return same_shape and _find_changed_result(self.starts, other.starts) is not None

    def find_changed_safety(self, other: "Fingerprint") -> int | None:
        """Return the index of a point of both that only one classifies as safe."""
        shared = _find_equal_columns(self.safety_points, other.safety_points)
        changed = shared[self.safe[shared] != other.safe[shared]]
        return int(changed[0]) if len(changed) else None

    def _stack_inputs(self) -> np.ndarray:
        return np.vstack([self.observations, self.actions, self.noise])


def _find_equal_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if len(first) != len(second):
        return np.empty(0, np.int64)
    count = min(first.shape[1], second.shape[1])
    return np.flatnonzero((first[:, :count] == second[:, :count]).all(axis=0))


def _find_changed_result(old: np.ndarray, new: np.ndarray) -> int | None:
    """Return a probe at which two summaries differ by more than rounding and chance."""
    scale = np.nan_to_num(abs(old)).max(axis=(0, 2), initial=0)[:, None]
    tolerance = RELATIVE_TOLERANCE * (abs(old[MEAN]) + 1e-2 * scale)
    changed = (new[MIN] > old[MAX] + tolerance) | (old[MIN] > new[MAX] + tolerance)
    changed |= np.isnan(new[MEAN]) & ~np.isnan(old[MEAN])
    if not changed.any():
        # With the same dynamics, either mean is as likely to be the greater one.
        greater = new[MEAN] > old[MEAN] + tolerance
        less = new[MEAN] < old[MEAN] - tolerance
        changed = (greater | less) & _is_significant(greater, less)[:, None]
    return int(changed.any(axis=0).argmax()) if changed.any() else None


def _is_significant(greater: np.ndarray, less: np.ndarray) -> np.ndarray:
    """The two-sided sign test for each row, by Hoeffding's bound."""
    excess = greater.sum(axis=1) - less.sum(axis=1)
    return excess**2 > 2 * (greater | less).sum(axis=1) * np.log(2 / SIGNIFICANCE)
