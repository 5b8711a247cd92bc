"""The policy with the largest return among the safest ones, or within a risk bound."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from abstraction.model import graph
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.constrained import solve_constrained
from abstraction.solving.iteration import ProgressCallback
from abstraction.solving.objective import Objective
from abstraction.solving.returns import choose_discount, solve_finite_horizon, solve_stationary
from abstraction.solving.safety import Safety
from abstraction.utils.parallel import WorkerPool, open_thread_pool
from abstraction.utils.progress import progress_bar
from abstraction.utils.validation import validate_float, validate_int

MAX_HORIZON = 1_000_000
GOAL_UNREACHABLE_WARNING = (
    "The safety constraint prevents this policy from ever reaching the goal. To accept a "
    "probability of failure, solve with risk=."
)


def synthesize_policy(
    mdp: SparseMDP,
    objective: Objective,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    risk: float | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> TabularPolicy:
    """Optimise `objective` on `mdp`. `abstraction.solve` documents the other parameters."""
    horizon = None if horizon is None else int(horizon)
    sweep_count = horizon if risk is None else None
    with (
        open_thread_pool(workers) as pool,
        progress_bar("solving", sweep_count, "sweeps", progress) as bar,
    ):
        arguments = mdp, objective, horizon, discount, pool, bar.update
        if risk is not None:
            solve_safely = partial(_solve_safety_first, *arguments)
            return solve_constrained(mdp, objective, risk, _ReturnSolver(*arguments), solve_safely)
        policy = _solve_safety_first(*arguments)
    for note in policy.notes:
        warnings.warn(note, stacklevel=3)
    return policy


def validate_objective(
    horizon: int | None, discount: float | None, risk: float | None, property: str | None = None
) -> None:
    """Raise `TypeError` or `ValueError` unless these arguments of `solve` are valid."""
    for name, value in (("horizon", horizon), ("discount", discount), ("risk", risk)):
        if property is not None and value is not None:
            raise ValueError(
                f"{name} cannot be combined with a property, which is the whole objective: "
                "put a step bound in the formula, as in F<=60"
            )
    if discount is not None and not 0 < validate_float("discount", discount) <= 1:
        raise ValueError(f"discount must be above 0 and at most 1, not {discount!r}")
    if risk is not None and not 0 <= validate_float("risk", risk) <= 1:
        raise ValueError(f"risk must be a probability, from 0 to 1, not {risk!r}")
    if horizon is not None and validate_int("horizon", horizon, minimum=1) > MAX_HORIZON:
        raise ValueError(f"horizon must be at most {MAX_HORIZON:,}, not {horizon:,}")


def _solve_safety_first(
    mdp: SparseMDP,
    objective: Objective,
    horizon: int | None,
    discount: float | None,
    pool: WorkerPool,
    progress_callback: ProgressCallback,
) -> TabularPolicy:
    safety = Safety(
        mdp, pool, progress_callback, avoid=objective.avoid, action_mask=objective.action_mask
    )
    if horizon is None:
        safest_mask = safety.compute_stationary_mask(get_step_limit(mdp.source.time_limit))
        has_winning_region = bool(safety.winning_mask[~mdp.states.is_sink].any())
        discount = discount or choose_discount(mdp, safest_mask, pool, has_winning_region)
        stages = [safety.winning_mask, safest_mask & ~safety.winning_mask]
        policy = solve_stationary(mdp, objective, discount, progress_callback, stages=stages)
    else:
        safest_mask = objective.action_mask
        mask_changes = safety.iter_mask_changes(horizon)
        policy = solve_finite_horizon(
            mdp, objective, horizon, discount or 1.0, pool, progress_callback, mask_changes
        )
    policy = replace(policy, guarantee=safety.get_guarantee(horizon))
    if _is_target_blocked(mdp, objective, policy, safest_mask):
        return replace(policy, notes=(GOAL_UNREACHABLE_WARNING,))
    return policy


class _ReturnSolver:
    """Maps choice rewards to the policy with the largest return, without regard to safety."""

    def __init__(
        self,
        mdp: SparseMDP,
        objective: Objective,
        horizon: int | None,
        discount: float | None,
        pool: WorkerPool,
        progress_callback: ProgressCallback,
    ) -> None:
        self.mdp = mdp
        self.objective = objective
        self.horizon = horizon
        self.discount = discount or (
            1.0 if horizon else choose_discount(mdp, objective.action_mask, pool)
        )
        self.pool = pool
        self.progress_callback = progress_callback
        self.last_values: np.ndarray | None = None

    def __call__(self, choice_rewards: np.ndarray) -> TabularPolicy:
        objective = replace(self.objective, choice_rewards=choice_rewards)
        if self.horizon is not None:
            return solve_finite_horizon(
                self.mdp, objective, self.horizon, self.discount, self.pool, self.progress_callback
            )
        policy = solve_stationary(
            self.mdp,
            objective,
            self.discount,
            self.progress_callback,
            initial_values=self.last_values,
        )
        self.last_values = policy.values
        return policy


def _is_target_blocked(
    mdp: SparseMDP, objective: Objective, policy: TabularPolicy, safest_mask: np.ndarray
) -> bool:
    """Return whether safety keeps `policy` from a goal that other choices could reach."""
    if not mdp.has_transition_to("goal"):
        return False
    if policy.horizon is not None:
        steps = graph.compute_distances(mdp, objective.action_mask, objective.target)[mdp.start > 0]
        is_in_reach = ((steps >= 0) & (steps < policy.horizon)).any()
        return bool(is_in_reach and policy.prediction and policy.prediction.goal_rate == 0)
    return bool(
        not graph.find_reachable(mdp, safest_mask)[objective.target].any()
        and graph.find_reachable(mdp, objective.action_mask)[objective.target].any()
    )
