"""A finite MDP whose probabilities are known to lie in intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstraction.model.states import StateSpace
from abstraction.partition.grid import Grid
from abstraction.simulation.metadata import EnvMetadata

SUM_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class IntervalMDP:
    """The layout of `SparseMDP`, with an interval in place of each probability.

    Attributes
    ----------
    states : StateSpace
    indptr : ndarray of int64, shape (n_states * n_actions + 1,)
        The transitions of choice ``state * n_actions + action``. A choice without transitions is
        unavailable. A terminal state has self-loops.
    successors : ndarray of int32, shape (transitions,)
        Distinct within each choice.
    lower, upper : ndarray of shape (transitions,)
        The bounds on each probability. A lower bound may be 0.
    reward_lower, reward_upper : ndarray of shape (n_states, n_actions)
        The bounds on the expected reward of each choice, which may be infinite.
    start_lower, start_upper : ndarray of shape (n_states,)
        The bounds on the start distribution.
    allowed : ndarray of bool, shape (n_states, n_actions)
        The environment's `allowed_actions`.
    labels : dict of str to ndarray of bool, shape (n_states,)
    confidence : float or None
        The probability with which the intervals hold, or None if they are proved.
    assumption : str
        The assumption under which `confidence` holds.
    """

    states: StateSpace
    indptr: np.ndarray
    successors: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    reward_lower: np.ndarray
    reward_upper: np.ndarray
    start_lower: np.ndarray
    start_upper: np.ndarray
    allowed: np.ndarray
    labels: dict[str, np.ndarray]
    confidence: float | None = None
    assumption: str = ""

    @property
    def grid(self) -> Grid:
        """The grid of the states."""
        return self.states.grid

    @property
    def source(self) -> EnvMetadata:
        """The environment that the model describes."""
        return self.states.source

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self.allowed.shape[1]

    @property
    def n_transitions(self) -> int:
        """The number of transitions."""
        return len(self.successors)

    @cached_property
    def available(self) -> np.ndarray:
        """Which choices have transitions, of shape (n_states, n_actions)."""
        return (np.diff(self.indptr) > 0).reshape(self.allowed.shape)

    @cached_property
    def has_zero_lower_bound(self) -> bool:
        """Whether a transition, or a possible start, may have the probability 0."""
        return not (self.lower.all() and self.start_lower[self.start_upper > 0].all())

    @cached_property
    def has_exact_rewards(self) -> bool:
        """Whether the two bounds on the reward are equal for each available choice."""
        return bool((self.reward_lower == self.reward_upper)[self.available].all())

    def validate(self) -> None:
        """Check that the intervals of each choice, and of the start, contain a distribution.

        Raises
        ------
        ValueError
            If an interval is reversed or not within [0, 1], if the lower bounds of a choice sum
            to more than 1, or if its upper bounds sum to less.
        """
        choices = np.flatnonzero(self.available)
        starts = np.r_[self.indptr[choices], self.n_transitions]
        lower = np.r_[self.lower, self.start_lower]
        upper = np.r_[self.upper, self.start_upper]
        lower_sums = np.add.reduceat(lower, starts)
        upper_sums = np.add.reduceat(upper, starts)
        is_ordered = np.logical_and.reduceat((lower >= 0) & (lower <= upper) & (upper <= 1), starts)
        is_valid = (
            is_ordered & (lower_sums <= 1 + SUM_TOLERANCE) & (upper_sums >= 1 - SUM_TOLERANCE)
        )
        if is_valid.all():
            return
        row = int(is_valid.argmin())
        subject = "the start distribution"
        if row < len(choices):
            subject = "state {}, action {}".format(*divmod(choices[row], self.n_actions))
        cause = "an interval does not satisfy 0 <= lower <= upper <= 1"
        if is_ordered[row]:
            cause = f"`lower` sums to {lower_sums[row]:.15g} and `upper` to {upper_sums[row]:.15g}"
        raise ValueError(f"the intervals of {subject} contain no distribution: {cause}")

    def __repr__(self) -> str:
        basis = "proved" if self.confidence is None else f"at confidence {self.confidence:g}"
        return (
            f"Interval MDP of {self.source.name} on {self.grid}: {self.n_states:,} states, "
            f"{self.n_transitions:,} transitions, {basis}"
        )
