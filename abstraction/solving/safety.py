"""The safety game on an MDP, and the safest choices where it is lost.

A choice is winning for k steps if, with suitable choices after it, no transition leads to failure
within k steps. Transitions of probability 0 count, so this is a proof if they come from enclosures.
A state without a winning choice keeps those within `RISK_TOLERANCE` of its least probability of
failure. If a proof does not cover every initial state, `margins` narrows them further.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from abstraction.model import graph
from abstraction.model.guarantee import SafetyGuarantee
from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.solving.bellman import BellmanOperator
from abstraction.solving.iteration import iterate_values
from abstraction.solving.margins import compute_margins, keep_largest_margins
from abstraction.utils.parallel import WorkerPool

RISK_TOLERANCE = 1e-6
CONVERGENCE_TOLERANCE = 0.1 * RISK_TOLERANCE  # what the remaining sweeps may add to a risk
MAX_RISK = 1 - 1e-12  # a risk that cannot grow


class Safety:
    """Solves the safety game.

    Parameters
    ----------
    mdp : SparseMDP
    pool : WorkerPool
    progress_callback : callable
        Takes the number of sweeps since its last call.
    avoid : ndarray of bool, shape (states,), optional
        By default `mdp.failed`.
    action_mask : ndarray of bool, shape (states, actions), optional
        The choices that may be taken. By default `mdp.admissible_mask`.

    Attributes
    ----------
    safe_steps : ndarray of int32, shape (states, actions)
        For how many steps each choice is winning.
    winning_mask : ndarray of bool, shape (states, actions)
        The choices that are winning for any number of steps.
    winning_region : ndarray of bool, shape (states,)
        The states that have one.
    """

    def __init__(
        self,
        mdp: SparseMDP,
        pool: WorkerPool,
        progress_callback: Callable[[int], object] = int,
        *,
        avoid: np.ndarray | None = None,
        action_mask: np.ndarray | None = None,
    ) -> None:
        self.mdp = mdp
        self.pool = pool
        self.progress_callback = progress_callback
        self.avoid = mdp.failed if avoid is None else avoid
        self.action_mask = mdp.admissible_mask if action_mask is None else action_mask
        self.safe_steps = graph.compute_safe_steps(mdp, self.action_mask, self.avoid, True)
        self.winning_mask = self.safe_steps == graph.UNBOUNDED
        self._state_safe_steps = reduce_over_actions(np.maximum, self.safe_steps)
        self.winning_region = self._state_safe_steps == graph.UNBOUNDED
        # Its values are negated probabilities of failure.
        losing_mask = self.action_mask & ~(self.winning_region | self.avoid)[:, None]
        self._operator = BellmanOperator(mdp, losing_mask, lower_bound=-MAX_RISK)

    def get_guarantee(self, horizon: int | None = None) -> SafetyGuarantee:
        """Return the guarantee of a policy that keeps to the masks for `horizon`."""
        region = self._state_safe_steps >= (horizon or graph.UNBOUNDED)
        return SafetyGuarantee.from_region(self.mdp, region, horizon)

    def compute_stationary_mask(self, steps: int) -> np.ndarray:
        """Return the safest choices of a stationary policy. Risks are those over `steps` steps."""
        for _ in self._iterate_min_risk(steps):
            self.progress_callback(1)
        least_risky = self._operator.get_optimal_mask(RISK_TOLERANCE)
        if self._needs_margins(None):
            least_risky = keep_largest_margins(least_risky, self._compute_margins())
        avoided_choices = self.action_mask & self.avoid[:, None]
        return self.winning_mask | self._operator.expand_mask(least_risky) | avoided_choices

    def select_fallback(self, allowed: np.ndarray) -> np.ndarray:
        """Return an action for each state: a least risky one of the mask `allowed`."""
        fallback = allowed.argmax(axis=1).astype(np.int32)
        states = self._operator.states
        fallback[states] = np.where(allowed[states], self._operator.q_values, -2).argmax(axis=1)
        return fallback

    def iter_mask_changes(self, horizon: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (choices, is_enabled): how the safest choices change as 1, 2, ... steps are left.

        With no step left, they are those of `action_mask`.
        """
        margins = None
        if self._needs_margins(horizon):
            for _ in self._iterate_min_risk(horizon):
                pass
            margins = self._compute_margins()
        # In the winning region, a choice is disabled once, when more steps are left than it wins.
        safe_steps = self.safe_steps.ravel()
        finite = np.flatnonzero(
            self.winning_region[:, None] & self.action_mask & ~self.winning_mask
        )
        finite = finite[np.argsort(safe_steps[finite], kind="stable")]
        offsets = np.searchsorted(safe_steps[finite], np.arange(horizon + 1))
        losing_changes = self._iter_losing_changes(horizon, margins)
        for index, (choices, is_enabled) in enumerate(losing_changes):
            disabled = finite[offsets[index] : offsets[index + 1]]
            yield np.r_[disabled, choices], np.r_[np.zeros(len(disabled), bool), is_enabled]

    def _iter_losing_changes(
        self, horizon: int, margins: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`iter_mask_changes` for the states outside the winning region."""
        states = self._operator.states
        action_count = self.mdp.n_actions
        choices = (states[:, None] * np.int64(action_count) + range(action_count)).ravel()
        choice_steps = self.safe_steps[states]
        state_steps = self._state_safe_steps[states, None]
        max_steps = state_steps.max(initial=0)
        previous_mask = self.action_mask[states]
        sweeps = self._iterate_min_risk(horizon)
        for steps_left in range(1, horizon + 1):
            has_new_risks = next(sweeps, False)
            if not has_new_risks and steps_left > max_steps + 1:
                yield choices[:0], np.zeros(0, bool)
                continue
            mask = self._operator.get_optimal_mask(RISK_TOLERANCE)
            if margins is not None:
                mask = keep_largest_margins(mask, margins)
            if steps_left <= max_steps:
                mask = np.where(state_steps >= steps_left, choice_steps >= steps_left, mask)
            changed = np.flatnonzero(mask != previous_mask)
            previous_mask = mask
            yield choices[changed], mask.take(changed)

    def _iterate_min_risk(self, steps: int) -> Iterator[bool]:
        """Sweep for the horizons 1, 2, ..., `steps`, or until the Q values have converged."""
        sweeps = islice(iterate_values(self._operator, -1.0 * self.avoid, self.pool), steps)
        for count, (_, change) in enumerate(sweeps, 1):
            yield True
            if change * (steps - count) < CONVERGENCE_TOLERANCE:  # a sweep never enlarges a change
                return

    def _needs_margins(self, horizon: int | None) -> bool:
        """A sampled MDP needs none, since its corner samples already provide one."""
        return self.mdp.proved and self.get_guarantee(horizon).coverage < 1

    def _compute_margins(self) -> np.ndarray:
        """Return the margins of the operator's states, from the risks of its last sweep."""
        operator = self._operator
        is_risky = operator.expand_mask(operator.q_values < -RISK_TOLERANCE) & self.action_mask
        is_risky |= self.avoid[:, None]
        least_risky = operator.expand_mask(operator.get_optimal_mask(RISK_TOLERANCE))
        safest_mask = self.winning_mask | least_risky
        return compute_margins(self.mdp, self.safe_steps, safest_mask, is_risky)[operator.states]
