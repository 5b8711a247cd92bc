"""The rewards that an R property refers to."""

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.model.rewards import split_costs_and_gains


def get_choice_rewards(mdp: SparseMDP, name: str) -> np.ndarray:
    """Return the mean "reward", "cost" or "gain" of each choice, as (n_states, n_actions)."""
    if name == "reward":
        return mdp.choice_rewards
    return split_costs_and_gains(mdp)[name].reshape(mdp.allowed.shape)


def get_miss_value(choice_rewards: np.ndarray) -> float:
    """Return the value of ``R [F target]`` under a policy that can miss the target.

    It is ∞ as in PRISM. Where rewards are negative it is −∞, the negation of an infinite cost.
    """
    return -np.inf if choice_rewards.min() < 0 else np.inf
