"""Shields that exclude failure, and shields that bound its probability.

For a bound over H steps, let Q(s, a) be the least probability of failure after a choice. A shield
with slack δ allows the actions with Q(s, a) ≤ min Q(s, ·) + δ. The worst agent that obeys it fails
with the probability W(s), which H backups with a maximum over the allowed actions give. W grows
with δ, so bisection finds the largest δ for which W is within the bound at the initial states.
The guarantee rests on W alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from abstraction.model.guarantee import Basis, SafetyGuarantee, get_start_mask
from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.model.shield import TabularShield
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.iteration import ProgressCallback
from abstraction.solving.safety import Safety
from abstraction.utils.parallel import WorkerPool

BISECTION_STEPS = 7
MIN_SLACK_RATIO = 1e-3  # the least slack that is tried, relative to risk / horizon

# Maps the probability of failure from each node to that of each (node, action), one step earlier.
type FailureOperator = Callable[[np.ndarray], np.ndarray]


def compute_shield(
    mdp: SparseMDP, pool: WorkerPool, progress_callback: ProgressCallback = int
) -> TabularShield:
    """Return the most permissive shield that excludes failure for any number of steps."""
    safety = Safety(mdp, pool, progress_callback)
    allowed = safety.compute_stationary_mask(get_step_limit(mdp.source.time_limit))
    fallback = safety.select_fallback(allowed)
    return TabularShield(
        mdp.states, allowed, safety.winning_region, fallback, safety.get_guarantee(), mdp
    )


def compute_risk_shield(
    mdp: SparseMDP,
    risk: float,
    horizon: int,
    cell_operator: FailureOperator | None,
    progress_callback: ProgressCallback = int,
) -> TabularShield:
    """Return a stationary shield under which any agent fails with a probability of at most `risk`.

    Parameters
    ----------
    mdp : SparseMDP
    risk : float
    horizon : int
        The number of steps that `risk` is for.
    cell_operator : callable or None
        Proved upper bounds, with the cells of the grid as nodes. With None, the probabilities are
        those of `mdp`.
    progress_callback : callable

    Returns
    -------
    TabularShield
        If the least risky actions meet the bound from every initial state, it covers them all.
        Otherwise it covers at least those from which they meet half of it.
    """
    if cell_operator is None:
        model = _RiskModel.from_states(mdp, horizon, progress_callback)
    else:
        model = _RiskModel.from_cells(mdp, cell_operator, horizon, progress_callback)
    least_risks = model.compute_least_risks()
    regrets = least_risks - reduce_over_actions(np.minimum, least_risks)[:, None]
    starts = get_start_mask(mdp)
    slack, state_risks = _search_slack(model, regrets, starts, risk)

    allowed = mdp.admissible_mask.copy()
    fallback = allowed.argmax(axis=1).astype(np.int32)
    # A state that only samples call unsafe is included, if its node has a bound.
    states = np.flatnonzero((model.nodes >= 0) & ~model.is_failed[model.nodes])
    allowed[states] = regrets[model.nodes[states]] <= slack
    fallback[states] = regrets[model.nodes[states]].argmin(axis=1)
    region = state_risks <= risk
    guarantee = replace(
        SafetyGuarantee.from_region(mdp, region, horizon),
        risk=risk,
        worst_risk=min(float(state_risks[starts].max()), 1.0),
    )
    if cell_operator is not None:
        guarantee = replace(guarantee, basis="enclosures")
    else:
        basis: Basis = "exact" if mdp.exact else "samples"
        guarantee = replace(guarantee, basis=basis, starts_enclosed=False, assumptions=())
    return TabularShield(mdp.states, allowed, region, fallback, guarantee, mdp)


@dataclass(frozen=True)
class _RiskModel:
    """Probabilities of failure over `horizon` steps, on nodes that are states or cells."""

    operator: FailureOperator
    action_mask: np.ndarray  # (nodes, actions), with at least one action in each row
    is_failed: np.ndarray  # (nodes,): where the probability is 1
    nodes: np.ndarray  # (states,): the node of each state, or −1 for a sink
    failed_states: np.ndarray  # (states,) bool
    horizon: int
    progress_callback: ProgressCallback

    @classmethod
    def from_states(
        cls, mdp: SparseMDP, horizon: int, progress_callback: ProgressCallback
    ) -> "_RiskModel":
        matrix = mdp.matrix()
        return cls(
            operator=lambda risks: (matrix @ risks).reshape(mdp.allowed.shape),
            action_mask=mdp.admissible_mask,
            is_failed=mdp.failed,
            nodes=np.where(mdp.states.is_sink, -1, np.arange(mdp.n_states)),
            failed_states=mdp.failed,
            horizon=horizon,
            progress_callback=progress_callback,
        )

    @classmethod
    def from_cells(
        cls,
        mdp: SparseMDP,
        operator: FailureOperator,
        horizon: int,
        progress_callback: ProgressCallback,
    ) -> "_RiskModel":
        """All states of a cell get its actions. A cell without a safe state counts as failed."""
        nodes = mdp.states.cells
        states = np.flatnonzero((nodes >= 0) & ~mdp.failed)
        is_failed = np.ones(mdp.grid.n_cells, bool)
        is_failed[nodes[states]] = False
        action_mask = np.ones((mdp.grid.n_cells, mdp.n_actions), bool)
        np.logical_and.at(action_mask, nodes[states], mdp.admissible_mask[states])
        action_mask[~reduce_over_actions(np.logical_or, action_mask)] = True
        return cls(operator, action_mask, is_failed, nodes, mdp.failed, horizon, progress_callback)

    def compute_least_risks(self) -> np.ndarray:
        """Return Q as (nodes, actions). It is infinite outside `action_mask`."""
        return self._iterate(self.action_mask, np.minimum, np.inf, lambda risks: False)[1]

    def compute_worst_risks(
        self, allowed: np.ndarray, states: np.ndarray, limit: float
    ) -> np.ndarray | None:
        """Return W for each state, or None as soon as it exceeds `limit` in one of `states`."""
        nodes = self.nodes[states & (self.nodes >= 0)]

        def exceeds_limit(risks: np.ndarray) -> bool:
            return bool((risks[nodes] > limit).any())

        risks = self._iterate(allowed, np.maximum, 0.0, exceeds_limit)[0]
        if exceeds_limit(risks):
            return None
        return np.where(self.failed_states, 1.0, np.where(self.nodes >= 0, risks[self.nodes], 0.0))

    def _iterate(
        self,
        action_mask: np.ndarray,
        reduction: np.ufunc,
        identity: float,
        should_stop: Callable[[np.ndarray], bool],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the risks of the nodes and of their choices, after the last backup."""
        risks = 1.0 * self.is_failed
        for _ in range(self.horizon):
            choice_risks = np.where(action_mask, self.operator(risks), identity)
            previous_risks = risks
            # The maximum makes the bound hold for every shorter horizon too.
            risks = np.maximum(reduce_over_actions(reduction, choice_risks), previous_risks)
            np.minimum(risks, 1, out=risks)
            self.progress_callback(1)
            if should_stop(risks) or np.array_equal(risks, previous_risks):
                break
        return risks, choice_risks


def _search_slack(
    model: _RiskModel, regrets: np.ndarray, starts: np.ndarray, risk: float
) -> tuple[float, np.ndarray]:
    """Return the largest slack found that keeps the starts covered, and W for each state."""
    state_risks = model.compute_worst_risks(regrets <= 0, starts, math.inf)
    assert state_risks is not None
    covered_starts = starts & (state_risks <= risk)
    best = 0.0, state_risks
    if not covered_starts.any():
        return best
    # If some starts are lost anyway, others are at the bound, and would leave no slack at all.
    inner_starts = starts & (state_risks <= risk / 2)
    if (starts & ~covered_starts).any() and inner_starts.any():
        covered_starts = inner_starts
    lower = MIN_SLACK_RATIO * risk / model.horizon
    slack = upper = risk
    for _ in range(BISECTION_STEPS + 1):
        state_risks = model.compute_worst_risks(regrets <= slack, covered_starts, risk)
        if state_risks is None:
            upper = slack
        else:
            lower = slack
            best = slack, state_risks
        if lower == upper:
            break
        slack = math.sqrt(lower) * math.sqrt(upper)
    return best
