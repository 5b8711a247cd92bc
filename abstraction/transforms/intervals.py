"""Confidence intervals on the probabilities of an MDP that was built from rollouts."""

import math

import numpy as np

from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import count_keys
from abstraction.utils.validation import validate_bool, validate_float

MARKOV_ASSUMPTION = (
    "the successors of each choice are independent draws from one distribution, as they are if "
    "the state is Markov; rewards are sample means; untried choices are omitted"
)
LUMPING_NOTE = "`outside` also stands for all successors that were not observed"
SUPPORT_ASSUMPTION = "every possible successor of a tried choice was observed"


def compute_interval_mdp(
    mdp: SparseMDP, confidence: float = 0.95, complete_support: bool = False
) -> IntervalMDP:
    """Return an interval MDP that contains the true probabilities, all at once, with `confidence`.

    The intervals are Clopper–Pearson's. Their level is corrected, by a union bound, for all
    possible transitions and for all sample sizes, since exploration chooses both from the data.

    Parameters
    ----------
    mdp : SparseMDP
        It must have `counts`, as `abstract(env, method="rollouts")` gives.
    confidence : float, default 0.95
    complete_support : bool, default False
        Whether to assume that every possible successor was observed. Otherwise each choice gets a
        transition to `outside` for the others, whose lower bound of 0 PRISM does not accept.

    Returns
    -------
    IntervalMDP
        Its `assumption` states when `confidence` holds.

    Raises
    ------
    ValueError
        If `mdp` has no counts, or `confidence` is not strictly between 0 and 1.
    """
    if not 0 < validate_float("confidence", confidence) < 1:
        raise ValueError(f"confidence must be above 0 and below 1, not {confidence!r}")
    complete_support = validate_bool("complete_support", complete_support)
    if mdp.counts is None or mdp.start_counts is None:
        raise ValueError(
            "confidence intervals need the counts of independent samples: build the MDP with "
            "abstract(env, method='rollouts'), or use verify for a kernel"
        )
    # The start distribution is one more row, after those of the choices.
    start_row = mdp.allowed.size
    starts = np.flatnonzero(mdp.start_counts)
    rows = np.repeat(np.arange(start_row + 1), np.r_[np.diff(mdp.indptr), len(starts)])
    successors = np.r_[mdp.successors, starts]
    counts = np.r_[mdp.counts, mdp.start_counts[starts]]
    totals = np.bincount(rows, counts, start_row + 1)
    # Each row has two bounds for each possible successor, and one for the unobserved ones.
    log_state_count = math.log(count_keys(mdp.grid)) + len(mdp.states.labels) * math.log(2)
    log_bound_count = math.log(3 * (mdp.n_actions + 1)) + 2 * log_state_count
    sizes = np.maximum(totals, 1)
    log_levels = math.log1p(-confidence) - log_bound_count - np.log(sizes * (sizes + 1))
    lower, upper = _compute_clopper_pearson(counts, totals[rows], np.exp(log_levels[rows]))

    is_sink_row = np.r_[np.repeat(mdp.states.is_sink, mdp.n_actions), False]
    lengths = np.bincount(rows, minlength=start_row + 1)
    if complete_support:
        lower[lengths[rows] == 1] = 1
    else:
        lower[is_sink_row[rows]] = 1
        # All n samples lie in a given set with a probability of at most (its mass)^n.
        unobserved = -np.expm1((log_levels - lengths * log_state_count) / sizes)
        unobserved[totals == 0] = 1
        open_rows = np.flatnonzero((lengths > 0) & ~is_sink_row)
        outside = mdp.states.sinks["outside"]
        is_outside = (successors == outside) & ~is_sink_row[rows]
        upper[is_outside] = np.minimum(upper[is_outside] + unobserved[rows[is_outside]], 1)
        added = np.setdiff1d(open_rows, rows[is_outside])
        positions = np.searchsorted(rows, added, side="right")
        rows = np.insert(rows, positions, added)
        successors = np.insert(successors, positions, outside)
        lower = np.insert(lower, positions, 0)
        upper = np.insert(upper, positions, unobserved[added])

    indptr = np.searchsorted(rows, np.arange(start_row + 1))
    end = indptr[-1]
    support = SUPPORT_ASSUMPTION if complete_support else LUMPING_NOTE
    return IntervalMDP(
        mdp.states,
        indptr,
        successors[:end].astype(np.int32),
        lower[:end],
        upper[:end],
        mdp.choice_rewards,
        mdp.choice_rewards,
        np.bincount(successors[end:], lower[end:], mdp.n_states),
        np.bincount(successors[end:], upper[end:], mdp.n_states),
        mdp.allowed,
        mdp.labels,
        confidence=float(confidence),
        assumption=f"{MARKOV_ASSUMPTION}; {support}",
    )


def _compute_clopper_pearson(
    counts: np.ndarray, totals: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds, each of which errs with probability `levels` at most."""
    from scipy.special import betainccinv, betaincinv

    others = totals - counts
    lower = np.where(counts > 0, betaincinv(np.maximum(counts, 1), others + 1, levels), 0.0)
    upper = np.where(others > 0, betainccinv(counts + 1, np.maximum(others, 1), levels), 1.0)
    return lower, upper
