"""The largest return whose probability of failure is within a bound: a constrained MDP.

A policy that maximises  return − λ · P(failure)  has the largest return of all that fail no more
often. The search moves the Lagrange multiplier λ until two adjacent such policies bracket the
bound. The optimum of the linear programme is a mixture of the two. To stay deterministic, the
feasible one instead adopts the other's actions in as many states, or steps, as the bound allows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from abstraction.model.mdp import SparseMDP, compute_row_means
from abstraction.model.policy import TabularPolicy
from abstraction.model.prediction import predict_episodes
from abstraction.model.schedule import ActionSchedule
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.objective import Objective

MAX_ITERATIONS = 40
RISK_ROUNDING_TOLERANCE = 1e-12
RELATIVE_TOLERANCE = 1e-6  # of returns, and of multipliers
GAP_WARNING_THRESHOLD = 1e-3  # the relative loss against the mixture that gets a note


class _Candidate(NamedTuple):
    policy: TabularPolicy
    value: float
    risk: float
    multiplier: float


def solve_constrained(
    mdp: SparseMDP,
    objective: Objective,
    risk_bound: float,
    maximize_return: Callable[[np.ndarray], TabularPolicy],
    solve_safety_first: Callable[[], TabularPolicy],
) -> TabularPolicy:
    """Maximise the return subject to a bound on the probability of visiting the avoid set.

    Parameters
    ----------
    mdp : SparseMDP
    objective : Objective
    risk_bound : float
    maximize_return : callable
        Returns the optimal policy for choice rewards of the shape (n_states, n_actions).
    solve_safety_first : callable
        Returns the optimal policy among the safest ones.

    Returns
    -------
    TabularPolicy

    Raises
    ------
    ValueError
        If no policy within the bound is found.
    """
    rewards = objective.choice_rewards
    # It exceeds what a run can save by leaving the grid, where the real episode continues.
    exit_cost = max(-float(rewards.min()), 0) * get_step_limit(mdp.source.time_limit)
    if mdp.has_transition_to("outside"):
        rewards = rewards - exit_cost * _compute_entry_probabilities(mdp, mdp.labels["outside"])
    if risk_bound == 1:
        return maximize_return(rewards)
    failure_probabilities = _compute_entry_probabilities(mdp, objective.avoid)

    def evaluate_policy(policy: TabularPolicy, multiplier: float) -> _Candidate:
        prediction = predict_episodes(
            mdp,
            policy.iter_actions(),
            policy.episode_length,
            objective.choice_rewards,
            objective.avoid,
        )
        value = prediction.mean_return - exit_cost * prediction.outside_rate
        return _Candidate(policy, value, prediction.unsafe_rate, multiplier)

    def solve_lagrangian(multiplier: float) -> _Candidate:
        policy = maximize_return(rewards - multiplier * failure_probabilities)
        return evaluate_policy(policy, multiplier)

    def is_feasible(candidate: _Candidate) -> bool:
        return candidate.risk <= risk_bound + RISK_ROUNDING_TOLERANCE

    if risk_bound > 0 and is_feasible(infeasible := solve_lagrangian(0)):
        return infeasible.policy
    feasible = evaluate_policy(solve_safety_first(), math.inf)
    if risk_bound == 0 and feasible.risk == 0:
        return feasible.policy  # which also respects the transitions of probability 0
    if risk_bound == 0 and is_feasible(infeasible := solve_lagrangian(0)):
        return infeasible.policy
    reward_scale = float(abs(objective.choice_rewards).max())
    scale = max(abs(infeasible.value), abs(feasible.value), reward_scale) or 1
    if not is_feasible(feasible):
        feasible = min(
            feasible, solve_lagrangian(scale / RELATIVE_TOLERANCE), key=attrgetter("risk")
        )
    if not is_feasible(feasible):
        raise ValueError(
            f"no policy was found whose risk is at most {risk_bound:g}: the least is "
            f"{feasible.risk:.6g}"
        )
    best, feasible, infeasible = _search_multiplier(
        feasible, infeasible, scale, solve_lagrangian, is_feasible
    )

    weight = (risk_bound - feasible.risk) / (infeasible.risk - feasible.risk)
    mixture_value = feasible.value + weight * (infeasible.value - feasible.value)
    for interpolate, count in _iter_interpolations(feasible.policy, infeasible.policy):
        lower = 0
        upper = count
        while upper - lower > 1:
            middle = (lower + upper) // 2
            if is_feasible(candidate := evaluate_policy(interpolate(middle), best.multiplier)):
                lower = middle
                best = max(best, candidate, key=attrgetter("value"))
            else:
                upper = middle
        if mixture_value - best.value <= GAP_WARNING_THRESHOLD * abs(mixture_value):
            return replace(best.policy, values=None, notes=())
    note = (
        f"A random mixture of two policies would give {mixture_value:.6g} at a risk of "
        f"{risk_bound:g}. This one is deterministic, and gives {best.value:.6g} at {best.risk:.3g}."
    ) + " One with a horizon may come closer." * (best.policy.horizon is None)
    return replace(best.policy, values=None, notes=(note,))


def _search_multiplier(
    feasible: _Candidate,
    infeasible: _Candidate,
    scale: float,
    solve_lagrangian: Callable[[float], _Candidate],
    is_feasible: Callable[[_Candidate], bool],
) -> tuple[_Candidate, _Candidate, _Candidate]:
    """Narrow the bracket. Return the best feasible candidate, and the two ends of the bracket."""
    best = feasible
    is_exact = infeasible.policy.discount == 1  # then the solver optimises the predicted return
    for _ in range(MAX_ITERATIONS):
        lower = infeasible.multiplier
        upper = feasible.multiplier
        multiplier = (infeasible.value - feasible.value) / (infeasible.risk - feasible.risk)
        if not is_exact and not lower * 1.01 < multiplier < upper / 1.01:
            if upper < 1.05 * lower or upper < RELATIVE_TOLERANCE * scale:
                break
            product = (lower or upper / 64) * min(upper, lower * 64 or math.inf)
            multiplier = math.sqrt(product) if product < math.inf else scale
        candidate = solve_lagrangian(max(multiplier, 0))
        gain = candidate.value - feasible.value - multiplier * (candidate.risk - feasible.risk)
        gap = abs(infeasible.value - feasible.value)
        if is_exact and gain <= RELATIVE_TOLERANCE * (RELATIVE_TOLERANCE * scale + gap):
            break
        if is_feasible(candidate):
            feasible = candidate
            best = max(best, candidate, key=attrgetter("value"))
        else:
            infeasible = candidate
        if not is_exact and infeasible.multiplier > scale / RELATIVE_TOLERANCE:
            break
    return best, feasible, infeasible


def _compute_entry_probabilities(mdp: SparseMDP, states: np.ndarray) -> np.ndarray:
    """Return the probability with which each choice enters the mask `states` from outside it."""
    means = compute_row_means(mdp.indptr, mdp.probabilities, 1.0 * states[mdp.successors])
    return means.reshape(mdp.allowed.shape) * ~states[:, None]


def _iter_interpolations(
    first: TabularPolicy, last: TabularPolicy
) -> Iterator[tuple[Callable[[int], TabularPolicy], int]]:
    """Yield (function, n): policies from `first` at 0 to `last` at n, by state and by step."""
    differs = np.zeros(len(first.actions), bool)
    pairs = zip(first.iter_actions(), last.iter_actions(), strict=True)
    for first_actions, last_actions in islice(pairs, first.horizon or 1):
        differs |= first_actions != last_actions
    states = np.flatnonzero(differs)
    yield lambda count: _override_states(first, last, states[:count]), len(states)
    if (horizon := first.horizon) is not None:
        yield lambda count: _switch_at_step(first, last, horizon - count), horizon
        yield lambda count: _switch_at_step(last, first, count), horizon


def _override_states(
    policy: TabularPolicy, other: TabularPolicy, states: np.ndarray
) -> TabularPolicy:
    """Return `policy` with the actions of `other` in `states`."""
    mask = np.zeros(len(policy.actions), bool)
    mask[states] = True
    switches = policy.switches and other.switches and policy.switches.merge(other.switches, mask)
    actions = np.where(mask, other.actions, policy.actions)
    return replace(
        policy, actions=actions, switches=switches, predictions={}, values=None, guarantee=None
    )


def _switch_at_step(policy: TabularPolicy, other: TabularPolicy, step: int) -> TabularPolicy:
    """Return `policy` until `step`, and from then on `other`, which has the same horizon."""
    tables = chain(
        islice(policy.iter_actions(), step), islice(other.iter_actions(), step, policy.horizon)
    )
    actions, switches = ActionSchedule.from_tables(tables)
    return replace(
        policy, actions=actions, switches=switches, predictions={}, values=None, guarantee=None
    )
