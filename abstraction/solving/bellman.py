"""The Bellman operator.

For values v, choice rewards r and a discount factor γ,

    Q(s, a) = r(s, a) + γ · Σ P(s, a, s') · v(s')        (T v)(s) = max over enabled a of Q(s, a)

To minimise, negate the rewards and the values. The iterations over T are in `iteration`.
"""

from itertools import pairwise

import numpy as np

from abstraction.model.mdp import reduce_over_actions
from abstraction.model.system import TransitionSystem
from abstraction.solving import simd
from abstraction.solving.simd import LANES
from abstraction.solving.sliced_ell import build_sliced_ell
from abstraction.utils.jit import jit
from abstraction.utils.parallel import WorkerPool

TIE_TOLERANCE = 1e-13  # relative: an action must be better by this much to replace the best one
TASKS_PER_THREAD = 4  # threads take tasks from a queue, since some take longer than others
MIN_TASK_COST = 400_000  # in matrix elements: a smaller task is done before a thread wakes
CHOICE_COST = 8  # of one action of a block, in matrix elements


class BellmanOperator:
    """The operator T on the enabled choices of a model.

    Parameters
    ----------
    system : TransitionSystem
    action_mask : ndarray of bool, shape (n_states, n_actions)
        The enabled choices. T leaves the value of a state without one unchanged.
    choice_rewards : ndarray of shape (n_states, n_actions), optional
        By default 0.
    discount : float
    lower_bound : float
        A value that has fallen to it is known to stay there, so its update may be skipped.
    keep_q_values : bool
        Whether sweeps store Q, which `q_values` and `get_optimal_mask` need. It is an attribute,
        and may be changed between sweeps.

    Attributes
    ----------
    states : ndarray of uint32
        The states with an enabled choice, in increasing order.
    best_actions : ndarray of unsigned integers
        For each of `states`, a best action in the last sweep. A tie keeps the earlier one.
    """

    def __init__(
        self,
        system: TransitionSystem,
        action_mask: np.ndarray,
        choice_rewards: np.ndarray | None = None,
        discount: float = 1.0,
        lower_bound: float = -np.inf,
        *,
        keep_q_values: bool = True,
    ) -> None:
        self.shape = action_mask.shape
        self.discount = float(discount)
        self.lower_bound = float(lower_bound)
        self.keep_q_values = keep_q_values
        self.states = np.flatnonzero(reduce_over_actions(np.logical_or, action_mask)).astype(
            np.uint32
        )
        # The last block is filled with copies of the last state.
        self._lane_states = np.r_[
            self.states, np.repeat(self.states[-1:], -len(self.states) % LANES)
        ]
        self._lane_actions = np.zeros(len(self._lane_states), np.min_scalar_type(system.n_actions))
        self.best_actions = self._lane_actions[: len(self.states)]
        self._matrix = build_sliced_ell(system, self._lane_states, action_mask)
        # These two have the shape (blocks, actions, lanes). A disabled choice has the reward −∞.
        self._rewards = np.empty((*self._matrix.widths.shape, LANES))
        self._q_values = np.empty_like(self._rewards)
        rewards = np.zeros((0, 0)) if choice_rewards is None else choice_rewards
        _fill_rewards(
            self._lane_states, action_mask, np.ascontiguousarray(rewards, float), self._rewards
        )
        block_indices = np.arange(self.n_blocks + 1)
        self._costs = self._matrix.offsets + CHOICE_COST * system.n_actions * block_indices

    @property
    def n_blocks(self) -> int:
        """The number of blocks, each of which is `LANES` states that are updated together."""
        return len(self._rewards)

    @property
    def q_values(self) -> np.ndarray:
        """Q in the last sweep that stored it, with the shape (len(states), n_actions)."""
        return self._q_values.transpose(0, 2, 1).reshape(-1, self.shape[1])[: len(self.states)]

    def set_rewards(self, choices: np.ndarray, rewards: np.ndarray) -> None:
        """Change the rewards of choices that were enabled at the start. −∞ disables a choice."""
        states, actions = np.divmod(choices, self.shape[1])
        blocks, lanes = np.divmod(np.searchsorted(self.states, states.astype(np.uint32)), LANES)
        self._rewards[blocks, actions, lanes] = rewards
        if len(self.states) % LANES:
            last_lane = len(self.states) % LANES - 1
            self._rewards[-1, :, last_lane:] = self._rewards[-1, :, last_lane, None]

    def apply(self, values: np.ndarray, out: np.ndarray, pool: WorkerPool | None = None) -> float:
        """Write T `values` to the entries `states` of `out`, and return the largest change.

        Parameters
        ----------
        values, out : ndarray of float64, shape (n_states,)
            Distinct arrays. `values` is finite wherever an enabled choice leads.
        pool : WorkerPool, optional
            Threads that share the sweep.
        """
        task_count = min(
            TASKS_PER_THREAD * (pool.count if pool else 0), self._costs[-1] // MIN_TASK_COST
        )
        if pool is None or pool.executor is None or task_count <= 1:
            return self._sweep(values, out, 0, self.n_blocks)
        if task_count > pool.count:
            task_count -= task_count % pool.count  # so that no thread idles in the last round
        shares = self._costs[-1] * np.arange(task_count + 1) // task_count
        tasks = iter(list(pairwise(self._costs.searchsorted(shares).tolist())))

        def run_tasks() -> float:
            return max((self._sweep(values, out, *task) for task in tasks), default=0.0)

        futures = [pool.executor.submit(run_tasks) for _ in range(min(pool.count, task_count) - 1)]
        return max(run_tasks(), *(future.result() for future in futures))

    def apply_in_place(self, values: np.ndarray, *, reverse: bool = False) -> float:
        """Do a Gauss–Seidel sweep, which uses new values at once. Return the largest change."""
        blocks = (self.n_blocks - 1, -1) if reverse else (0, self.n_blocks)
        return self._sweep(values, values, *blocks)

    def get_optimal_mask(self, tolerance: float) -> np.ndarray:
        """Return which of `q_values` are within `tolerance` of that of their best action."""
        return _find_optimal_actions(self._q_values, self.best_actions, tolerance)

    def expand_mask(self, mask: np.ndarray) -> np.ndarray:
        """Convert a mask with a row for each of `states` to the shape (n_states, n_actions)."""
        return _expand_mask(mask, self.states, np.zeros(self.shape, bool))

    def _sweep(self, values: np.ndarray, out: np.ndarray, first: int, stop: int) -> float:
        rows = self._lane_states, self._rewards, self._q_values, self._lane_actions
        options = self.discount, self.lower_bound, self.keep_q_values
        return _sweep_blocks(tuple(self._matrix), rows, options, values, out, first, stop)


@jit
def _sweep_blocks(
    matrix: tuple[np.ndarray, ...],
    rows: tuple[np.ndarray, ...],
    options: tuple[float, float, bool],
    values: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> float:
    """Update the blocks `first:stop`, downwards if `stop` is lower. `out` may be `values`."""
    offsets, widths, successors, weights = matrix
    states, rewards, q_values, best_actions = rows
    discount, lower_bound, keep_q_values = options
    n_actions = widths.shape[1]
    zero = simd.broadcast(0.0)
    change = zero
    for index in range(first, stop, 1 if stop >= first else -1):
        block = np.uint64(index)
        row = LANES * index
        old_values = simd.gather(values, states, row)
        if not simd.compare_less(simd.broadcast(lower_bound), old_values):
            simd.scatter(out, states, row, old_values)
            continue
        k = np.uint64(offsets[block])
        incumbents = simd.load(best_actions, row)
        mean = argmax = zero
        best = incumbent_q = simd.broadcast(-np.inf)
        for action in range(n_actions):
            width = widths[block, action]
            if width > 0:
                mean = zero
                for _ in range(width):
                    successor_values = simd.gather(values, successors, k)
                    mean = simd.multiply_add(simd.load(weights, k), successor_values, mean)
                    k += np.uint64(LANES)
            elif width < 0:
                mean = zero
                for _ in range(-width):
                    successor_values = simd.load(values, np.uint64(successors[k]))
                    mean = simd.multiply_add(simd.broadcast(weights[k]), successor_values, mean)
                    k += np.uint64(1)
            choice = row * n_actions + LANES * action
            q = simd.multiply_add(simd.broadcast(discount), mean, simd.load(rewards, choice))
            if keep_q_values:
                simd.store(q_values, choice, q)
            action_vector = simd.broadcast(float(action))
            incumbent_q = simd.select_equal(incumbents, action_vector, q, incumbent_q)
            new_best = simd.maximum(q, best)
            argmax = simd.select_equal(new_best, best, argmax, action_vector)
            best = new_best
        threshold = simd.multiply_add(
            simd.broadcast(-TIE_TOLERANCE), simd.distance(best, zero), best
        )
        switched_lanes = simd.compare_less(incumbent_q, threshold)
        if switched_lanes:
            for lane in range(LANES):
                if switched_lanes >> lane & 1:
                    best_actions[row + lane] = simd.extract(argmax, lane)
        change = simd.maximum(change, simd.distance(best, old_values))
        simd.scatter(out, states, row, best)
    largest = 0.0
    for lane in range(LANES):
        largest = max(largest, simd.extract(change, lane))
    return largest


@jit
def _fill_rewards(
    states: np.ndarray, action_mask: np.ndarray, rewards: np.ndarray, out: np.ndarray
) -> None:
    for index, state in enumerate(states):
        for action in range(action_mask.shape[1]):
            reward = rewards[state, action] if rewards.size else 0.0
            out[index // LANES, action, index % LANES] = (
                reward if action_mask[state, action] else -np.inf
            )


@jit
def _find_optimal_actions(
    q_values: np.ndarray, best_actions: np.ndarray, tolerance: float
) -> np.ndarray:
    mask = np.empty((len(best_actions), q_values.shape[1]), np.bool_)
    for index in range(len(best_actions)):
        block = np.uint64(index // LANES)
        lane = np.uint64(index % LANES)
        threshold = q_values[block, np.uint32(best_actions[index]), lane] - tolerance
        for action in range(q_values.shape[1]):
            mask[index, action] = q_values[block, action, lane] >= threshold
    return mask


@jit
def _expand_mask(mask: np.ndarray, states: np.ndarray, out: np.ndarray) -> np.ndarray:
    for index, state in enumerate(states):
        for action in range(mask.shape[1]):
            out[state, action] = mask[index, action]
    return out
