"""Optimal policies for properties."""

import warnings
from dataclasses import replace
from itertools import islice

import numpy as np

from abstraction.logic.automaton import SATISFIED, VIOLATED, Automaton
from abstraction.logic.property import Property
from abstraction.logic.syntax import UnsupportedFormulaError
from abstraction.model import graph
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.reward_queries import get_choice_rewards, get_miss_value
from abstraction.model.schedule import ActionSchedule
from abstraction.solving.bellman import BellmanOperator
from abstraction.solving.iteration import ProgressCallback, iterate_values, run_backward_induction
from abstraction.solving.qualitative import has_choice
from abstraction.solving.reachability import (
    maximize_reachability,
    maximize_reward_until,
    maximize_unbounded_reward,
    minimize_reachability,
)
from abstraction.transforms.product import Product, build_product
from abstraction.utils.parallel import WorkerPool, open_thread_pool
from abstraction.utils.progress import progress_bar

# Of the risk that breaks ties between optimal actions: a later failure is preferred.
RISK_HORIZON = 20
RISK_DISCOUNT = 0.9

LEAVES_GRID_WARNING = (
    "With this policy {:.3g}% of the episodes leave the grid, where the abstraction ends but the "
    'real episode continues. Name "outside" in the property, as in G !("unsafe" | "outside").'
)
INFINITE_VALUE_WARNING = (
    "The value of this property is infinite, since runs can miss the target or never end. Use a "
    'target that is always reached, such as "end", a step bound, or a probability.'
)
TRIVIAL_VALUE_WARNING = (
    "The probability of this property is {} for every policy on this abstraction, so the "
    "policy is arbitrary. Check the labels, and the step bound or its absence."
)


def validate_synthesis_property(prop: Property) -> None:
    """Check that `synthesize_property_policy` can solve `prop`.

    Raises
    ------
    UnsupportedFormulaError
        If `prop` has no automaton within the size limits.
    ValueError
        If it does not say whether to maximise or to minimise, or names "init".
    """
    _ = prop.automaton  # raises for a formula outside the supported classes
    if prop.query is None or prop.query.direction is None:
        raise ValueError(
            f"the property {prop.text!r} has no direction to optimise: write {prop.kind}max or "
            f"{prop.kind}min"
        )
    if "init" in prop.labels:
        raise ValueError(
            f'the property {prop.text!r} names "init", which is no function of the observation'
        )


def synthesize_property_policy(
    mdp: SparseMDP, prop: Property, *, workers: int | None = None, progress: bool | None = None
) -> TabularPolicy:
    """Solve `prop` with the environment's allowed actions, and warn of a misleading result."""
    validate_synthesis_property(prop)
    policy = solve_property(mdp, prop, mdp.admissible_mask, workers=workers, progress=progress)
    assert policy.values is not None
    start_values = policy.values[mdp.start > 0]
    notes = []
    if np.isinf(start_values).any():
        notes.append(INFINITE_VALUE_WARNING)
    worst_probability = int(prop.direction == "min")
    if prop.kind == "P" and (start_values == worst_probability).all():
        notes.append(TRIVIAL_VALUE_WARNING.format(worst_probability))
    can_gain_outside = prop.kind == "R" or not _maximizes_witness(prop)
    if can_gain_outside and "outside" not in prop.labels and mdp.has_transition_to("outside"):
        prediction = policy.prediction
        if prediction is not None and prediction.outside_rate > 0:
            notes.append(LEAVES_GRID_WARNING.format(100 * prediction.outside_rate))
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return replace(policy, notes=tuple(notes))


def solve_property(
    mdp: SparseMDP,
    prop: Property,
    action_mask: np.ndarray,
    *,
    choice_rewards: np.ndarray | None = None,
    miss_value: float | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> TabularPolicy:
    """Compute a policy that attains the optimal value of a property from every state.

    Among optimal actions it takes those that decide the property soonest or, where the aim is to
    avoid something, the safest. It also takes the safest once the property is decided.

    Parameters
    ----------
    mdp : SparseMDP
        It has each atom of `prop` as a label.
    prop : Property
        With an automaton, or ``R [C<=k]`` or ``R [C]``. Without a direction it is maximised.
    action_mask : ndarray of bool, shape (n_states, n_actions)
        The choices that the policy may take.
    choice_rewards : ndarray of shape (n_states, n_actions), optional
        In place of the rewards that an R property names.
    miss_value : float, optional
        In place of the result of `get_miss_value`.
    workers : int, optional
    progress : bool, optional

    Returns
    -------
    TabularPolicy
        With the optimal `values`.

    Raises
    ------
    NotConvergedError
        If an unbounded value is infinite through a cycle, or converges too slowly.
    TooLargeError
        If the product with the automaton does not fit in memory.
    """
    if choice_rewards is None:
        choice_rewards = get_choice_rewards(mdp, prop.reward_name or "reward")
    with (
        open_thread_pool(workers) as pool,
        progress_bar("solving", None, "sweeps", progress) as bar,
    ):
        solver = _PropertySolver(mdp, prop, action_mask, pool, bar.update)
        if prop.reward_steps is not None:
            return solver.solve_cumulative_reward(choice_rewards, prop.reward_steps)
        if prop.automaton is None:
            return solver.solve_total_reward(choice_rewards)
        if prop.kind == "P":
            return solver.solve_probability(prop.automaton)
        miss_value = miss_value or get_miss_value(choice_rewards)
        return solver.solve_reward_until(prop.automaton, choice_rewards, miss_value)


def _maximizes_witness(prop: Property) -> bool:
    """Return whether `prop` seeks the verdict that a finite trace can show, or avoids it."""
    return (prop.direction == "min") == bool(prop.automaton and prop.automaton.is_safety)


def _rank_by_safety(mdp: SparseMDP, action_mask: np.ndarray, pool: WorkerPool) -> np.ndarray:
    """Rank the choices: those that can avoid failure for ever first, then by short-term risk."""
    is_safe = graph.compute_safe_steps(mdp, action_mask, mdp.failed, True) == graph.UNBOUNDED
    ranks = np.where(action_mask, 1.0 * is_safe, -2.0)
    is_at_risk = ~(has_choice(is_safe) | mdp.failed)
    operator = BellmanOperator(mdp, action_mask & is_at_risk[:, None], discount=RISK_DISCOUNT)
    for _ in islice(iterate_values(operator, -1.0 * mdp.failed, pool), RISK_HORIZON):
        pass
    ranks[operator.states] = np.maximum(operator.q_values, -2)
    return ranks


def _select_actions(optimal_mask: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the optimal action of highest rank. Without optimal actions, all are candidates."""
    candidates = optimal_mask | ~has_choice(optimal_mask)[:, None]
    return np.where(candidates, ranks, ranks.min() - 1).argmax(axis=1).astype(np.int32)


class _PropertySolver:
    def __init__(
        self,
        mdp: SparseMDP,
        prop: Property,
        action_mask: np.ndarray,
        pool: WorkerPool,
        progress_callback: ProgressCallback,
    ) -> None:
        self.mdp = mdp
        self.prop = prop
        self.action_mask = action_mask & ~mdp.states.is_sink[:, None]
        self.pool = pool
        self.progress_callback = progress_callback
        self.sign = -1.0 if prop.direction == "min" else 1.0
        self.safety_ranks = _rank_by_safety(mdp, action_mask, pool)
        self.safest_actions = self.safety_ranks.argmax(axis=1).astype(np.int32)

    def solve_cumulative_reward(self, choice_rewards: np.ndarray, steps: int) -> TabularPolicy:
        mdp = self.mdp
        values, actions, schedule = run_backward_induction(
            BellmanOperator(mdp, self.action_mask, self.sign * choice_rewards),
            np.zeros(mdp.n_states),
            self.safest_actions,
            steps,
            self.pool,
            self.progress_callback,
        )
        return self._create_policy(
            self.sign * values + 0.0, actions, steps or None, schedule if steps else None
        )

    def solve_total_reward(self, choice_rewards: np.ndarray) -> TabularPolicy:
        rewards = choice_rewards[self.action_mask]
        if rewards.min(initial=0) < 0 < rewards.max(initial=0):
            raise UnsupportedFormulaError(
                f"unsupported property {self.prop.text!r}: with rewards of both signs, the "
                "operator C needs a step bound, as in C<=100"
            )
        values, optimal_mask = maximize_unbounded_reward(
            self.mdp, self.action_mask, self.sign * choice_rewards, self.progress_callback
        )
        actions = _select_actions(optimal_mask, self.safety_ranks)
        return self._create_policy(self.sign * values + 0.0, actions, None, None)

    def solve_reward_until(
        self, automaton: Automaton, choice_rewards: np.ndarray, miss_value: float
    ) -> TabularPolicy:
        product = build_product(self.mdp, automaton)
        problem = product, product.lift(self.action_mask), product.get_verdict_mask(SATISFIED)
        rewards = product.lift(self.sign * choice_rewards)
        values, optimal_mask = maximize_reward_until(
            *problem, rewards, self.sign * miss_value, self.progress_callback
        )
        values = values[product.entry_states]
        if (values[self.mdp.start > 0] == -np.inf).any():
            # Every policy has this value, so take one that reaches the target most often.
            likeliest_mask = maximize_reachability(*problem, self.progress_callback)[1]
            optimal_mask = np.where(has_choice(optimal_mask)[:, None], optimal_mask, likeliest_mask)
        actions = _select_actions(optimal_mask, product.lift(self.safety_ranks))
        return self._convert_policy(product, automaton, self.sign * values + 0.0, actions, None)

    def solve_probability(self, automaton: Automaton) -> TabularPolicy:
        """Solve without a bound after the horizon, and then backwards from the horizon."""
        product = build_product(self.mdp, automaton)
        action_mask = product.lift(self.action_mask)
        witness = product.get_verdict_mask(VIOLATED if automaton.is_safety else SATISFIED)
        is_maximum = _maximizes_witness(self.prop)
        is_expiring = (product.expiry != np.arange(product.n_states))[:, None]
        values = 1.0 * witness
        optimal_mask = action_mask & ~is_expiring
        if optimal_mask.any():
            optimize = maximize_reachability if is_maximum else minimize_reachability
            values, optimal_mask = optimize(product, optimal_mask, witness, self.progress_callback)
        actions = _select_actions(optimal_mask, product.lift(self.safety_ranks))
        values = values[product.expiry]
        schedule = None
        if automaton.horizon and (action_mask := action_mask & is_expiring).any():
            sign = 1.0 if is_maximum else -1.0
            values, actions, schedule = run_backward_induction(
                BellmanOperator(product, action_mask),
                sign * values,
                actions,
                automaton.horizon,
                self.pool,
                self.progress_callback,
            )
            values = np.minimum(np.abs(values), 1)
        values = values[product.entry_states]
        values = 1 - values if automaton.is_safety else values
        return self._convert_policy(product, automaton, values, actions, schedule)

    def _convert_policy(
        self,
        product: Product,
        automaton: Automaton,
        values: np.ndarray,
        actions: np.ndarray,
        schedule: ActionSchedule | None,
    ) -> TabularPolicy:
        """Convert a policy on `product`. It needs no memory if the product has one layer."""
        n_states = self.mdp.n_states
        layer_count = len(product.layers)
        if layer_count == 0:
            return self._create_policy(values, self.safest_actions, None, None)
        if layer_count == 1:
            horizon = automaton.horizon if schedule else None
            schedule = schedule and schedule.select(np.arange(n_states))
            return self._create_policy(values, actions[:n_states], horizon, schedule)
        table = np.tile(self.safest_actions, (automaton.n_states, 1))
        table[product.layers] = actions[: layer_count * n_states].reshape(layer_count, n_states)
        rows = np.full(table.shape, product.n_states - 1)  # a state whose action never changes
        rows[product.layers] = np.arange(layer_count * n_states).reshape(layer_count, n_states)
        return self._create_policy(values, table, None, schedule and schedule.select(rows.ravel()))

    def _create_policy(
        self,
        values: np.ndarray,
        actions: np.ndarray,
        horizon: int | None,
        schedule: ActionSchedule | None,
    ) -> TabularPolicy:
        return TabularPolicy(
            self.mdp.states,
            actions,
            horizon,
            schedule,
            mdp=self.mdp,
            values=values,
            property=self.prop.text,
            automaton=self.prop.automaton,
        )
