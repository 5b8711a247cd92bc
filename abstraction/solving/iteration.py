"""Iterations over the Bellman operator."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from abstraction.model.schedule import ActionSchedule
from abstraction.solving.bellman import BellmanOperator
from abstraction.utils.jit import jit
from abstraction.utils.parallel import WorkerPool

type ProgressCallback = Callable[[int], object]  # takes the number of sweeps since the last call

VALUE_TOLERANCE = 1e-7  # the error that an iteration may leave, relative to the largest value
ROUNDING_TOLERANCE = 1e-15  # a relative change that is only rounding
MAX_SWEEPS = 200_000
MAX_EXTRAPOLATIONS = 200
COMPARISON_CHUNK_SIZE = 128
STALL_SWEEPS = 4000  # an undiscounted iteration is stalled if they shrink the change by under 1%


class NotConvergedError(ArithmeticError, ValueError):
    """An iteration has not converged, so there is no result."""


def iterate_values(
    operator: BellmanOperator, values: np.ndarray, pool: WorkerPool | None = None
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield T `values`, T² `values`, ..., each with its largest change. The arrays are reused."""
    values = values.copy()
    out = values.copy()
    while True:
        yield out, operator.apply(values, out, pool)
        values, out = out, values


def converge_values(
    operator: BellmanOperator,
    values: np.ndarray,
    progress_callback: ProgressCallback = int,
    advice: str = "use a lower discount or a horizon",
) -> None:
    """Iterate `values` to a fixed point of `operator`, in place, and store its Q values.

    Gauss–Seidel sweeps alternate in direction, which propagates values along any axis that the
    dynamics follow. When the changes shrink by a constant ratio, the rest of their geometric
    series is added at once. That needs a discount: without one there can be many fixed points,
    and an extrapolation could pass the right one.

    Parameters
    ----------
    operator : BellmanOperator
    values : ndarray of shape (n_states,)
    progress_callback : callable
    advice : str
        The end of the error message.

    Raises
    ------
    NotConvergedError
        After `MAX_SWEEPS` sweeps, or if the iteration stalls.
    """
    discount = operator.discount
    previous_values = values.copy()
    changes = np.zeros((2, len(operator.states)))  # of the last two iterations, alternately
    last_size = checkpoint_size = np.inf
    slowest_ratio = 0.0
    extrapolations_left = MAX_EXTRAPOLATIONS if discount < 1 else 0
    boundary_scale = np.abs(np.delete(values, operator.states)).max(initial=0)
    operator.keep_q_values = False
    for sweep_count in range(2, MAX_SWEEPS + 1, 2):
        operator.apply_in_place(values)
        operator.apply_in_place(values, reverse=True)
        progress_callback(2)
        changes = changes[::-1]
        size, scale, ratio, residual = _fit_ratio(
            operator.states, values, previous_values, *changes
        )
        if ratio < 1 and residual < 0.1 * size:
            slowest_ratio = max(slowest_ratio, ratio)
        # The error is at most size / (1 − γ). Without a discount, observed ratios estimate γ.
        rate = discount if discount < 1 else max(slowest_ratio, size / last_size)
        if discount < 1:
            scale = max(scale, boundary_scale)
        if size <= scale * max(VALUE_TOLERANCE * (1 - rate), ROUNDING_TOLERANCE) and (
            discount < 1 or sweep_count > 2 or size == 0
        ):
            operator.keep_q_values = True
            operator.apply(values, previous_values)
            return
        if 0.5 < ratio < 1 and residual < 0.5 * (1 - ratio) * size and extrapolations_left:
            values[operator.states] += changes[0] * (ratio / (1 - ratio))
            previous_values[:] = values
            changes[0] = 0
            extrapolations_left -= 1
        last_size = size
        if discount == 1 and sweep_count % STALL_SWEEPS == 0:
            if size > 0.99 * checkpoint_size:
                break
            checkpoint_size = size
    raise NotConvergedError(
        f"value iteration has not converged after {sweep_count:,} sweeps with the discount "
        f"{discount:g} (the last change was {size:.1e}): {advice}"
    )


def run_backward_induction(
    operator: BellmanOperator,
    final_values: np.ndarray,
    final_actions: np.ndarray,
    horizon: int,
    pool: WorkerPool,
    progress_callback: ProgressCallback,
    *,
    reward_scale: float = 0.0,
    reward_changes: Iterable[tuple[np.ndarray, np.ndarray]] = (),
) -> tuple[np.ndarray, np.ndarray, ActionSchedule]:
    """Solve for `horizon` steps.

    A tie keeps the action of the next step, which has fewer steps left and so makes progress.

    Parameters
    ----------
    operator : BellmanOperator
    final_values : ndarray of shape (n_states,)
        The values when no step is left.
    final_actions : ndarray of int32, shape (n_states,)
        The actions that win ties in the last step, and those of states without enabled choices.
    horizon : int
    pool : WorkerPool
    progress_callback : callable
    reward_scale : float
        The largest absolute reward. Sweeps stop when their change is a rounding error of it.
    reward_changes : iterable of (choices, rewards)
        The arguments of ``operator.set_rewards`` for 1, 2, ... steps left.

    Returns
    -------
    values : ndarray of shape (n_states,)
        At step 0.
    actions : ndarray of int32, shape (n_states,)
        At step 0.
    schedule : ActionSchedule
        The later actions.
    """
    operator.keep_q_values = False
    operator.best_actions[:] = final_actions[operator.states]
    changes = iter(reward_changes)
    sweeps = iterate_values(operator, final_values, pool)
    later_actions = operator.best_actions.copy()
    values = final_values
    index_buffer = np.empty(len(later_actions), np.int64)
    log = []
    is_fixed_point = False
    for step in reversed(range(horizon)):
        if (reward_change := next(changes, None)) and len(reward_change[0]):
            operator.set_rewards(*reward_change)
            is_fixed_point = False
        progress_callback(1)
        if is_fixed_point:
            continue
        values, change = next(sweeps)
        is_fixed_point = change <= ROUNDING_TOLERANCE * reward_scale
        switched = index_buffer[
            : _find_differences(operator.best_actions, later_actions, index_buffer)
        ]
        if step < horizon - 1:
            log.append((step + 1, operator.states[switched], later_actions[switched]))
        later_actions[switched] = operator.best_actions[switched]
    actions = final_actions.copy()
    actions[operator.states] = later_actions
    return values, actions, ActionSchedule.from_changes(len(actions), log[::-1])


@jit
def _find_differences(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> int:
    """List the indices at which two arrays differ in `out`, and return their count."""
    count = 0
    for begin in range(0, len(first), COMPARISON_CHUNK_SIZE):
        indices = range(np.uint64(begin), np.uint64(min(begin + COMPARISON_CHUNK_SIZE, len(first))))
        differs = False
        for index in indices:  # is vectorised, and most chunks are equal
            differs |= first[index] != second[index]
        if differs:
            for index in indices:
                out[count] = index
                count += first[index] != second[index]
    return count


@jit
def _fit_ratio(
    states: np.ndarray,
    values: np.ndarray,
    previous_values: np.ndarray,
    change: np.ndarray,
    last_change: np.ndarray,
) -> tuple[float, float, float, float]:
    """Compute `change` in `states`, and update `previous_values`.

    Returns the largest change, the largest value, the least-squares ratio of `change` to
    `last_change`, and the largest residual of that fit.
    """
    size = scale = product = norm = residual = 0.0
    for index, state in enumerate(states):
        change[index] = values[state] - previous_values[state]
        previous_values[state] = values[state]
        size = max(size, abs(change[index]))
        scale = max(scale, abs(values[state]))
        product += change[index] * last_change[index]
        norm += last_change[index] * last_change[index]
    ratio = product / norm if norm else 0.0
    for index in range(len(states)):
        residual = max(residual, abs(change[index] - ratio * last_change[index]))
    return size, scale, ratio, residual
