"""Stochastic shortest paths: the largest total reward until a run leaves a set of states.

The states without an enabled choice are the boundary, and their values are given. A policy is
proper if it reaches the boundary with probability 1. All functions here require that one exists.
"""

import numpy as np

from abstraction.model.mdp import reduce_over_actions
from abstraction.model.system import TransitionSystem
from abstraction.solving.bellman import BellmanOperator
from abstraction.solving.iteration import (
    MAX_SWEEPS,
    NotConvergedError,
    ProgressCallback,
    converge_values,
)
from abstraction.solving.qualitative import (
    find_approaching_choices,
    has_choice,
    keep_closest_choices,
)
from abstraction.utils.csr import select_csr_rows

MAX_DIRECT_STATES = 2000  # up to here, policies are evaluated by sparse LU decomposition
MAX_POLICY_ITERATIONS = 1000
OPTIMALITY_TOLERANCE = 1e-11  # relative: what an optimal choice may lose in one step
UNBOUNDED_GAIN_THRESHOLD = 1e-6  # relative: a gain of a cycle that is not a rounding error
STEP_COUNT_TOLERANCE = 0.01  # relative: of the expected number of steps of the fastest policy
MAX_PROGRESS_SWEEPS = 2000
ADVICE = "runs take very long to end, or a cycle gains without bound. Bound the steps, as in F<=400"


def maximize_total_reward(
    system: TransitionSystem,
    action_mask: np.ndarray,
    choice_rewards: np.ndarray | None,
    values: np.ndarray,
    progress_callback: ProgressCallback,
    *,
    is_always_proper: bool = False,
) -> np.ndarray:
    """Compute the largest expected total reward over proper policies.

    Small systems are solved by policy iteration. Others are solved by value iteration from a lower
    bound, so that a cycle without rewards cannot keep a value that no proper policy attains.

    Parameters
    ----------
    system : TransitionSystem
    action_mask : ndarray of bool, shape (n_states, n_actions)
    choice_rewards : ndarray of shape (n_states, n_actions), or None for 0
    values : ndarray of shape (n_states,)
        The values of the boundary, and 0 elsewhere. It receives the result. Unless
        `is_always_proper`, the boundary values are not negative.
    progress_callback : callable
    is_always_proper : bool
        Whether every policy is proper, so that the fixed point is unique.

    Returns
    -------
    ndarray of bool, shape (n_states, n_actions)
        The optimal choices. They contain a proper policy, and each such policy attains `values`.

    Raises
    ------
    NotConvergedError
        If the total is unbounded, or the iteration is too slow.
    """
    states = np.flatnonzero(has_choice(action_mask))
    if not len(states):
        return action_mask
    if len(states) <= MAX_DIRECT_STATES:
        return _iterate_policies(system, action_mask, choice_rewards, values, states)
    lowest_reward = 0 if choice_rewards is None else choice_rewards[action_mask].min()
    if lowest_reward < 0 and not is_always_proper:
        step_counts, change, _ = _minimize_steps(system, action_mask, MAX_SWEEPS, progress_callback)
        if change >= 1:
            raise NotConvergedError(f"value iteration has not converged: {ADVICE}")
        values[states] = lowest_reward * step_counts[states] / (1 - change)
    operator = BellmanOperator(system, action_mask, choice_rewards)
    converge_values(operator, values, progress_callback, ADVICE)
    return operator.expand_mask(_find_optimal_choices(operator.q_values, values[states]))


def find_fastest_actions(
    system: TransitionSystem, action_mask: np.ndarray, progress_callback: ProgressCallback = int
) -> np.ndarray:
    """Return a proper policy within `action_mask` that needs the fewest steps on average.

    Parameters
    ----------
    system : TransitionSystem
    action_mask : ndarray of bool, shape (n_states, n_actions)
    progress_callback : callable

    Returns
    -------
    ndarray of int, shape (n_states,)
        The actions, with 0 on the boundary. If runs take more than about `MAX_PROGRESS_SWEEPS`
        steps, the policy is proper but may not be the fastest.
    """
    if np.count_nonzero(action_mask) == np.count_nonzero(has_choice(action_mask)):
        return action_mask.argmax(axis=1)
    _, change, actions = _minimize_steps(
        system, action_mask, MAX_PROGRESS_SWEEPS, progress_callback
    )
    if change > STEP_COUNT_TOLERANCE:
        is_trapped = _find_trapped_states(system, action_mask, actions)
        escapes = keep_closest_choices(system, action_mask, ~is_trapped).argmax(axis=1)
        actions = np.where(is_trapped, escapes, actions)
    return actions


def _minimize_steps(
    system: TransitionSystem,
    action_mask: np.ndarray,
    max_sweeps: int,
    progress_callback: ProgressCallback,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return lower bounds on the expected steps, their residual r, and the greedy actions.

    If r < 1, those actions are proper, and need at most 1 / (1 − r) times the lower bounds.
    """
    rewards = np.full(action_mask.shape, -1.0)
    operator = BellmanOperator(system, action_mask, rewards, keep_q_values=False)
    values = np.zeros(system.n_states)
    for sweep in range(max_sweeps):
        progress_callback(1)
        if operator.apply_in_place(values, reverse=sweep % 2 == 1) < STEP_COUNT_TOLERANCE:
            break
    change = operator.apply(values, np.empty_like(values))
    actions = np.zeros(system.n_states, np.int64)
    actions[operator.states] = operator.best_actions
    return -values, change, actions


def _find_trapped_states(
    system: TransitionSystem, action_mask: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Return the states from which `actions` cannot reach the boundary."""
    is_inner = has_choice(action_mask)
    policy_mask = action_mask & (actions[:, None] == np.arange(system.n_actions))
    return is_inner & ~has_choice(find_approaching_choices(system, policy_mask, ~is_inner))


def _find_optimal_choices(q_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compare with `values`, not the largest Q: the action that last raised a value then stays."""
    thresholds = np.minimum(values, reduce_over_actions(np.maximum, q_values))
    return q_values >= (thresholds - OPTIMALITY_TOLERANCE * np.abs(thresholds))[:, None]


def _iterate_policies(
    system: TransitionSystem,
    action_mask: np.ndarray,
    choice_rewards: np.ndarray | None,
    values: np.ndarray,
    states: np.ndarray,
) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    choices = (states[:, None] * system.n_actions + np.arange(system.n_actions)).ravel()
    indptr, entries = select_csr_rows(system.indptr, choices)
    arrays = system.probabilities[entries], system.successors[entries], indptr
    matrix = sparse.csr_array(arrays, shape=(len(choices), system.n_states))
    matrix.eliminate_zeros()
    constants = matrix @ values + (0 if choice_rewards is None else choice_rewards.ravel()[choices])
    constants[~action_mask.ravel()[choices]] = -np.inf
    matrix = matrix[:, states]
    identity = sparse.identity(len(states), format="csr")
    first_rows = system.n_actions * np.arange(len(states))
    actions = find_fastest_actions(system, action_mask)
    for _ in range(MAX_POLICY_ITERATIONS):
        rows = first_rows + actions[states]
        values[states] = solution = spsolve((identity - matrix[rows]).tocsc(), constants[rows])
        q_values = constants + matrix @ solution
        gains = q_values.reshape(len(states), -1).max(axis=1) - q_values[rows]
        scale = np.abs(solution).max()
        improves = gains > OPTIMALITY_TOLERANCE * np.maximum(np.abs(solution), 1e-3 * scale)
        improved = actions.copy()
        improved[states[improves]] = q_values.reshape(len(states), -1).argmax(axis=1)[improves]
        is_trapped = _find_trapped_states(system, action_mask, improved)
        if (
            not np.isfinite(scale)
            or (gains[is_trapped[states]] > UNBOUNDED_GAIN_THRESHOLD * scale).any()
        ):
            break
        improved[is_trapped] = actions[is_trapped]
        if np.array_equal(improved, actions):
            optimal_mask = np.zeros_like(action_mask)
            optimal_mask[states] = _find_optimal_choices(
                q_values.reshape(len(states), -1), q_values[rows]
            )
            return optimal_mask
        actions = improved
    raise NotConvergedError(f"policy iteration has not converged: {ADVICE}")
