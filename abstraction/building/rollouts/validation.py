"""Removes the selection bias from an estimated MDP, with held-out episodes of its best policy.

The maximum over estimated choices is optimistic. So is a cell whose samples come from other points
than those that the policy visits. Episodes of a fixed policy have neither bias.
"""

from collections.abc import Sequence

import numpy as np

from abstraction.building.rollouts.behavior import compute_greedy_policy
from abstraction.building.rollouts.collection import RolloutBatch
from abstraction.building.rollouts.counts import TransitionCounts, merge_counts
from abstraction.building.rollouts.estimation import ModelEstimator
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy

MAX_STANDARD_ERRORS = 3.0
RETURN_TOLERANCE = 0.01  # relative
MAX_DEVIATIONS = 3  # then a state keeps only its validated choices, which bounds the iterations


def score_episodes(batches: Sequence[RolloutBatch]) -> tuple[float, float]:
    """Return a key that orders policies as `solve` does: by safety, and then by return."""
    returns, failed = _get_episodes(batches)
    return -failed.mean(), returns.mean()


def matches_prediction(policy: TabularPolicy, batches: Sequence[RolloutBatch]) -> bool:
    """Return whether the returns and the failures of the episodes are as `policy` predicts."""
    prediction = policy.prediction
    assert prediction is not None
    returns, failed = _get_episodes(batches)
    scale = MAX_STANDARD_ERRORS / np.sqrt(len(returns))
    return_error = scale * returns.std() + RETURN_TOLERANCE * abs(returns.mean())
    return bool(
        abs(prediction.mean_return - returns.mean()) <= return_error
        and failed.mean() - prediction.unsafe_rate <= scale * failed.std()
    )


def estimate_validated_mdp(
    estimator: ModelEstimator, training: TransitionCounts, batches: Sequence[RolloutBatch]
) -> SparseMDP:
    """Return an MDP whose optimal policy takes the choices of the held-out `batches`.

    Those choices and the start distribution are estimated from `batches` alone, and the others
    from `training`. A choice that the optimal policy would take instead of a validated one becomes
    unavailable: its advantage is unconfirmed.
    """
    estimator.start_counts[:] = 0
    held_out = estimator.register(batches)
    is_validated = estimator.count_visits(held_out) > 0
    is_kept = ~is_validated.ravel()[estimator.get_choices(training)]
    table = merge_counts([training.select(is_kept), held_out])
    choices = estimator.get_choices(table)
    states = np.flatnonzero(is_validated.any(axis=1))
    is_available = np.ones(is_validated.shape, bool)
    deviation_counts = np.zeros(len(states), int)
    while True:
        mdp = estimator.estimate_mdp(table.select(is_available.ravel()[choices]))
        actions = compute_greedy_policy(mdp).actions[states]
        deviates = ~is_validated[states, actions]
        if not deviates.any():
            return mdp
        is_available[states[deviates], actions[deviates]] = False
        deviation_counts += deviates
        exhausted = states[deviation_counts >= MAX_DEVIATIONS]
        is_available[exhausted] = is_validated[exhausted]


def _get_episodes(batches: Sequence[RolloutBatch]) -> tuple[np.ndarray, np.ndarray]:
    """Return the return of each episode, and whether it failed."""
    returns = np.concatenate([batch.returns for batch in batches])
    return returns, np.concatenate([batch.failed for batch in batches])
