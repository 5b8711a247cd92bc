"""Optimal probabilities and rewards of reaching a target, without a step bound.

Graph analysis settles the states with the probability 0 or 1, or an infinite reward. The rest is a
stochastic shortest path problem. Target states have no enabled choice. Each function returns the
values of all states, and a mask of choices whose policies all attain them. The mask is empty in a
state where every choice does.
"""

import numpy as np

from abstraction.model.system import TransitionSystem
from abstraction.solving.iteration import ProgressCallback
from abstraction.solving.qualitative import (
    find_almost_sure_choices,
    find_approaching_choices,
    find_avoiding_choices,
    find_recurrent_choices,
    has_choice,
    keep_closest_choices,
)
from abstraction.solving.shortest_path import find_fastest_actions, maximize_total_reward

type Solution = tuple[np.ndarray, np.ndarray]  # (n_states,) values, (n_states, n_actions) mask


def maximize_reachability(
    system: TransitionSystem,
    action_mask: np.ndarray,
    targets: np.ndarray,
    progress_callback: ProgressCallback,
) -> Solution:
    """Maximise the probability of reaching `targets`, and then minimise the expected steps."""
    approaching_mask = find_approaching_choices(system, action_mask, targets)
    sure_mask = find_almost_sure_choices(system, approaching_mask, targets)
    is_sure = targets | has_choice(sure_mask)
    values = 1.0 * is_sure
    uncertain_mask = approaching_mask & ~is_sure[:, None]
    optimal_mask = maximize_total_reward(system, uncertain_mask, None, values, progress_callback)
    return values.clip(0, 1), _keep_fastest(system, optimal_mask | sure_mask, progress_callback)


def minimize_reachability(
    system: TransitionSystem,
    action_mask: np.ndarray,
    targets: np.ndarray,
    progress_callback: ProgressCallback,
) -> Solution:
    """Minimise the probability of reaching `targets`."""
    avoiding_mask, can_avoid = _find_avoiding_region(system, action_mask, targets)
    is_uncertain = has_choice(find_approaching_choices(system, action_mask, can_avoid))
    values = -1.0 * ~(can_avoid | is_uncertain)
    uncertain_mask = action_mask & is_uncertain[:, None]
    optimal_mask = maximize_total_reward(
        system, uncertain_mask, None, values, progress_callback, is_always_proper=True
    )
    return (0 - values).clip(0, 1), optimal_mask | avoiding_mask


def maximize_reward_until(
    system: TransitionSystem,
    action_mask: np.ndarray,
    targets: np.ndarray,
    choice_rewards: np.ndarray,
    miss_value: float,
    progress_callback: ProgressCallback,
) -> Solution:
    """Maximise the total reward until `targets`, and then minimise the expected steps.

    A policy that misses `targets` with a positive probability has `miss_value`, which is ±∞.
    """
    if miss_value < 0:
        finite_mask = find_almost_sure_choices(system, action_mask, targets)
        missing_mask = np.zeros_like(action_mask)
    else:
        avoiding_mask, can_avoid = _find_avoiding_region(system, action_mask, targets)
        escaping_mask = find_approaching_choices(system, action_mask, can_avoid)
        missing_mask = avoiding_mask | keep_closest_choices(system, escaping_mask, can_avoid)
        finite_mask = action_mask & ~has_choice(missing_mask)[:, None]
    values = np.zeros(system.n_states)
    optimal_mask = maximize_total_reward(
        system,
        finite_mask,
        choice_rewards,
        values,
        progress_callback,
        is_always_proper=miss_value > 0,
    )
    values[~(targets | has_choice(finite_mask))] = miss_value
    return values, _keep_fastest(system, optimal_mask, progress_callback) | missing_mask


def maximize_unbounded_reward(
    system: TransitionSystem,
    action_mask: np.ndarray,
    choice_rewards: np.ndarray,
    progress_callback: ProgressCallback,
) -> Solution:
    """Maximise the total reward of an infinite run. All rewards have the same sign."""
    is_terminal = ~has_choice(action_mask)
    if (choice_rewards[action_mask] <= 0).all():
        free_mask = action_mask & (choice_rewards == 0)
        free_mask = find_avoiding_choices(system, free_mask, ~(has_choice(free_mask) | is_terminal))
        targets = is_terminal | has_choice(free_mask)
        values, optimal_mask = maximize_reward_until(
            system,
            action_mask & ~targets[:, None],
            targets,
            choice_rewards,
            -np.inf,
            progress_callback,
        )
        return values, optimal_mask | free_mask
    gaining_mask = action_mask & (choice_rewards > 0)
    recurrent_mask = find_recurrent_choices(system, action_mask, gaining_mask)
    is_recurrent = has_choice(recurrent_mask)
    escaping_mask = find_approaching_choices(system, action_mask, is_recurrent)
    infinite_mask = recurrent_mask | keep_closest_choices(system, escaping_mask, is_recurrent)
    is_gaining = has_choice(gaining_mask)
    can_gain = is_gaining | has_choice(find_approaching_choices(system, action_mask, is_gaining))
    finite_mask = action_mask & (can_gain & ~has_choice(infinite_mask))[:, None]
    values = np.zeros(system.n_states)
    optimal_mask = maximize_total_reward(
        system, finite_mask, choice_rewards, values, progress_callback
    )
    values[has_choice(infinite_mask)] = np.inf
    return values, _keep_fastest(system, optimal_mask, progress_callback) | infinite_mask


def _find_avoiding_region(
    system: TransitionSystem, action_mask: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the choices, and the states, from which `targets` can be avoided for ever."""
    avoiding_mask = find_avoiding_choices(system, action_mask, targets)
    return avoiding_mask, has_choice(avoiding_mask) | ~(has_choice(action_mask) | targets)


def _keep_fastest(
    system: TransitionSystem, action_mask: np.ndarray, progress_callback: ProgressCallback
) -> np.ndarray:
    actions = find_fastest_actions(system, action_mask, progress_callback)
    return action_mask & (actions[:, None] == np.arange(system.n_actions))
