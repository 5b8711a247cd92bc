"""The policies under which rollouts are collected, computed from the MDP so far."""

import warnings
from dataclasses import replace

import numpy as np

from abstraction.building.rollouts.collection import BehaviorPolicy
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.objective import Objective
from abstraction.solving.synthesis import synthesize_policy

TRAINING_HORIZON = 100  # 1 / (1 − discount) of the greedy policies, at most
EXPLORATION_DISCOUNT = 0.97
EXPLORATION_MAX_EPSILON = 0.3


def create_random_behavior(action_count: int) -> BehaviorPolicy:
    """Return the policy for the first rollouts, which knows no cell."""
    empty = np.zeros(0, np.int64)
    return BehaviorPolicy(empty, empty, np.zeros((0, action_count), bool), 0.0, True)


def create_exploring_behavior(mdp: SparseMDP, visits: np.ndarray) -> BehaviorPolicy:
    """Return the policy that maximises the bonus 1 / √visits, and ignores rewards and failures."""
    has_untried = (mdp.allowed & (visits == 0)).any(axis=1, keepdims=True)
    bonus = np.where(has_untried, 1.0, (1.0 + visits) ** -0.5) * ~mdp.states.is_sink[:, None]
    nowhere = np.zeros(mdp.n_states, bool)
    objective = Objective(nowhere, nowhere, bonus, mdp.admissible_mask)
    policy = _synthesize(mdp, objective, EXPLORATION_DISCOUNT)
    return create_behavior(policy, visits, EXPLORATION_MAX_EPSILON)._replace(prefers_untried=True)


def compute_greedy_policy(mdp: SparseMDP) -> TabularPolicy:
    """Return the policy that `solve(mdp)` gives."""
    return _synthesize(mdp, Objective.from_mdp(mdp), None)


def compute_training_policy(mdp: SparseMDP) -> TabularPolicy:
    """Return nearly the same, in less time if episodes are long."""
    is_long = get_step_limit(mdp.source.time_limit) > TRAINING_HORIZON
    return _synthesize(mdp, Objective.from_mdp(mdp), 1 - 1 / TRAINING_HORIZON if is_long else None)


def compute_cautious_policy(
    mdp: SparseMDP, visits: np.ndarray, penalty: float, discount: float | None
) -> TabularPolicy:
    """Return the best policy if a choice costs `penalty` / √visits mean absolute rewards more."""
    scale = np.average(abs(mdp.rewards), weights=mdp.counts)
    costs = penalty * scale * np.maximum(visits, 1) ** -0.5 * ~mdp.states.is_sink[:, None]
    objective = replace(Objective.from_mdp(mdp), choice_rewards=mdp.choice_rewards - costs)
    return _synthesize(mdp, objective, discount)


def create_behavior(
    policy: TabularPolicy, visits: np.ndarray, max_epsilon: float
) -> BehaviorPolicy:
    """Return `policy` on cells. A cell with several states follows the most visited one."""
    totals = visits.sum(axis=1)
    states = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    cells, firsts = np.unique(policy.states.cells[states], return_index=True)
    states = states[firsts]
    return BehaviorPolicy(cells, policy.actions[states], visits[states] > 0, max_epsilon, False)


def _synthesize(mdp: SparseMDP, objective: Objective, discount: float | None) -> TabularPolicy:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # notes on the policy
        return synthesize_policy(mdp, objective, discount=discount, workers=1, progress=False)
