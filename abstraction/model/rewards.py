"""The reward structures of an MDP."""

import numpy as np

from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.mdp import SparseMDP, compute_row_means

REWARD_NAMES = ("reward", "cost", "gain")


def split_costs_and_gains(mdp: SparseMDP) -> dict[str, np.ndarray]:
    """Return the expected negative part ("cost") and positive part ("gain") of each choice."""
    means = mdp.choice_rewards.ravel()
    if mdp.rewards.min() >= 0 or mdp.rewards.max() <= 0:
        return {"cost": np.maximum(0.0 - means, 0), "gain": np.maximum(means + 0.0, 0)}
    return {
        name: np.maximum(compute_choice_means(mdp, np.maximum(sign * mdp.rewards, 0)), 0)
        for name, sign in (("cost", -1), ("gain", 1))
    }


def compute_choice_means(mdp: SparseMDP, values: np.ndarray) -> np.ndarray:
    """Return the expectation of `values`, which has a number for each transition, by choice."""
    return compute_row_means(mdp.indptr, mdp.probabilities, np.asarray(values, np.float64))


def get_reward_bounds(mdp: IntervalMDP, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return bounds by choice on the structures `names`, which are among `REWARD_NAMES`.

    "cost" and "gain" are the negative and the positive part of a choice's expected reward. Unless
    the rewards are exact, each structure has a `_lower` and an `_upper` entry. One with an infinite
    value is omitted.
    """
    lower = np.where(mdp.available, mdp.reward_lower, 0.0).ravel()
    upper = np.where(mdp.available, mdp.reward_upper, 0.0).ravel()
    bounds = {
        "reward": (lower, upper),
        "cost": (np.maximum(0.0 - upper, 0), np.maximum(0.0 - lower, 0)),
        "gain": (np.maximum(lower + 0.0, 0), np.maximum(upper + 0.0, 0)),
    }
    suffixes = ("",) if mdp.has_exact_rewards else ("_lower", "_upper")
    return {
        name + suffix: values
        for name in names
        for suffix, values in zip(suffixes, bounds[name], strict=False)
        if np.isfinite(values).all()
    }
