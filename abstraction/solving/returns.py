"""Policies that maximise the expected return."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from abstraction.model import graph
from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.model.policy import TabularPolicy
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.bellman import BellmanOperator
from abstraction.solving.iteration import (
    VALUE_TOLERANCE,
    ProgressCallback,
    converge_values,
    iterate_values,
    run_backward_induction,
)
from abstraction.solving.objective import Objective
from abstraction.solving.qualitative import keep_closest_choices
from abstraction.utils.parallel import WorkerPool

NEGLIGIBLE_SURVIVAL = 1e-9  # a probability of still running that counts as 0


def choose_discount(
    mdp: SparseMDP, action_mask: np.ndarray, pool: WorkerPool, has_winning_region: bool = False
) -> float:
    """Return 1 if all runs end within the time limit, and otherwise 1 − 1 / (time limit).

    Parameters
    ----------
    mdp : SparseMDP
    action_mask : ndarray of bool, shape (n_states, n_actions)
        The choices that runs may take.
    pool : WorkerPool
    has_winning_region : bool
        Whether some of these choices avoid failure for ever.
    """
    steps = get_step_limit(mdp.source.time_limit)
    is_terminal = mdp.states.is_sink
    is_endless = has_winning_region and not any(map(mdp.has_transition_to, ("goal", "done")))
    if not is_endless and (
        graph.compute_safe_steps(mdp, action_mask, is_terminal, False).max() < graph.UNBOUNDED
    ):
        operator = BellmanOperator(mdp, action_mask & ~is_terminal[:, None], keep_q_values=False)
        for survival, change in islice(iterate_values(operator, 1.0 * ~is_terminal, pool), steps):
            if survival.max() < NEGLIGIBLE_SURVIVAL:
                return 1.0
            if change * steps < survival.max() - NEGLIGIBLE_SURVIVAL:
                break
    return 1 - 1 / max(steps, 2)


def solve_stationary(
    mdp: SparseMDP,
    objective: Objective,
    discount: float,
    progress_callback: ProgressCallback = int,
    *,
    stages: Sequence[np.ndarray] | None = None,
    initial_values: np.ndarray | None = None,
) -> TabularPolicy:
    """Compute the stationary policy with the largest discounted return.

    Parameters
    ----------
    mdp : SparseMDP
    objective : Objective
        Its avoid set is not used: restrict the choices to be safe.
    discount : float
    progress_callback : callable
    stages : sequence of ndarray of bool, shape (n_states, n_actions), optional
        Masks in place of ``objective.action_mask``, none of which leads to a state of a later
        one. Each takes only the sweeps that it needs.
    initial_values : ndarray of shape (n_states,), optional
        A warm start. It is ignored without a discount, where it could change the result.

    Returns
    -------
    TabularPolicy

    Raises
    ------
    NotConvergedError
        If the undiscounted return is unbounded, or converges too slowly.
    """
    is_warm = initial_values is not None and discount < 1
    values = np.array(initial_values) if is_warm else np.zeros(mdp.n_states)
    optimal_mask = np.zeros(objective.action_mask.shape, bool)
    for action_mask in stages or [objective.action_mask]:
        action_mask = action_mask & ~mdp.states.is_sink[:, None]
        operator = BellmanOperator(mdp, action_mask, objective.choice_rewards, discount)
        converge_values(operator, values, progress_callback)
        # So small that the ties of a whole run cost no more than the iteration's own error.
        tolerance = VALUE_TOLERANCE * max(1 - discount, 1e-3) * np.abs(values).max()
        optimal_mask |= operator.expand_mask(operator.get_optimal_mask(tolerance))
    is_unreachable_goal = np.array_equal(objective.target, mdp.labels["goal"]) and not (
        mdp.has_transition_to("goal")
    )
    if not is_unreachable_goal and _has_ties(optimal_mask):
        optimal_mask = keep_closest_choices(mdp, optimal_mask, objective.target)
    if discount == 1 and _has_ties(optimal_mask):
        # Waiting then ties with collecting the value, but never collects it.
        optimal_mask = keep_closest_choices(mdp, optimal_mask, values == 0)
    actions = optimal_mask.argmax(axis=1).astype(np.int32)
    return TabularPolicy(mdp.states, actions, discount=discount, mdp=mdp, values=values)


def solve_finite_horizon(
    mdp: SparseMDP,
    objective: Objective,
    horizon: int,
    discount: float,
    pool: WorkerPool,
    progress_callback: ProgressCallback = int,
    mask_changes: Iterable[tuple[np.ndarray, np.ndarray]] = (),
) -> TabularPolicy:
    """Compute the step-dependent policy with the largest return over `horizon` steps.

    Parameters
    ----------
    mdp : SparseMDP
    objective : Objective
        Its avoid set is not used: pass `mask_changes` to be safe.
    horizon : int
    discount : float
    pool : WorkerPool
    progress_callback : callable
    mask_changes : iterable of (choices, is_enabled)
        For 1, 2, ... steps left, the choices that are enabled or disabled from then on.

    Returns
    -------
    TabularPolicy
    """
    rewards = objective.choice_rewards
    action_mask = objective.action_mask & ~mdp.states.is_sink[:, None]
    values, actions, schedule = run_backward_induction(
        BellmanOperator(mdp, action_mask, rewards, discount),
        np.zeros(mdp.n_states),
        np.zeros(mdp.n_states, np.int32),
        horizon,
        pool,
        progress_callback,
        reward_scale=max(rewards.max(), -rewards.min()),
        reward_changes=(
            (choices, np.where(is_enabled, rewards.ravel()[choices], -np.inf))
            for choices, is_enabled in mask_changes
        ),
    )
    return TabularPolicy(mdp.states, actions, horizon, schedule, discount, mdp=mdp, values=values)


def _has_ties(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask) > np.count_nonzero(reduce_over_actions(np.logical_or, mask)))
