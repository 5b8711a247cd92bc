"""`MDP.check`: the value of a property for the start distribution, and a policy that attains it.

Storm checks PCTL, reward properties and general LTL. Co-safe and safety LTL go to the product with
our own automaton, which stays small under step bounds. Nested queries become labels first.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from abstraction.checking.atoms import add_property_labels
from abstraction.checking.storm_backend import StormChecker, is_storm_native
from abstraction.logic.property import Property, parse_property
from abstraction.logic.syntax import (
    AutomatonTooLargeError,
    Label,
    Node,
    Operation,
    Query,
    Temporal,
    UnsupportedFormulaError,
    contains_type,
)
from abstraction.model import graph
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import evaluate_state_formula, get_label_masks
from abstraction.model.policy import TabularPolicy
from abstraction.results.check import CheckResult
from abstraction.solving.properties import solve_property
from abstraction.transforms.induced import induce_chain
from abstraction.utils.names import make_unique_name

LEAVES_GRID_WARNING = (
    "runs of this model can leave the grid, and their later labels and rewards do not count: "
    'name "outside" in the property, or check mdp.induced(policy) for a policy that stays inside'
)
ATTAINMENT_TOLERANCE = 1e-4  # of the values of one of Storm's schedulers, relative to the largest

type _PolicyFactory = Callable[[], TabularPolicy | None]


def check_property(mdp: SparseMDP, text: str) -> CheckResult:
    """Implement `MDP.check`."""
    prop = parse_property(text, mdp.source.variables)
    mdp = add_property_labels(mdp, prop)
    result = _check_formula(mdp, prop, is_nested=False)
    if "outside" not in prop.labels and _can_leave_grid(mdp):
        warnings.warn(LEAVES_GRID_WARNING, stacklevel=3)
    return result


def has_automaton(prop: Property) -> bool:
    """Return whether `prop` can be solved without Storm, and monitored on real episodes.

    Raises
    ------
    AutomatonTooLargeError
        If its automaton exceeds a size limit, and Storm would need one too.
    """
    try:
        _ = prop.automaton
    except UnsupportedFormulaError as error:
        if (
            isinstance(error, AutomatonTooLargeError)
            and prop.query
            and not is_storm_native(prop.query)
        ):
            raise
        return False
    return True


def _can_leave_grid(mdp: SparseMDP) -> bool:
    return bool(graph.find_reachable(mdp, mdp.available)[mdp.labels["outside"]].any())


def _check_formula(mdp: SparseMDP, prop: Property, is_nested: bool) -> CheckResult:
    starts = np.flatnonzero(mdp.start)
    if prop.query is None:
        labelled, formula = _label_queries(mdp, prop, prop.formula)
        if contains_type(formula, Temporal):
            raise _make_error(
                prop, "a temporal operator must be inside P [...], as in Pmax=? [...]"
            )
        truth_values = evaluate_state_formula(labelled, formula)
        return CheckResult(prop.text, bool(truth_values[starts].all()), truth_values, mdp, None)
    if prop.comparison is None and is_nested:
        raise _make_error(prop, "a query inside a formula needs a threshold, as in P>=0.9 [...]")
    if prop.direction is None and mdp.n_actions > 1:
        raise _make_error(
            prop,
            "the value depends on the policy: put min or max before =?, or check "
            "mdp.induced(policy)",
        )
    labelled, path = _label_queries(mdp, prop, prop.query.operands[0])
    query = replace(prop.query, operands=(path,), direction=prop.direction)
    values, create_policy = _compute_values(labelled, replace(prop, formula=query), query)
    if mdp.n_actions == 1:
        create_policy = None
    elif create_policy and (labelled is not mdp or "init" in prop.labels or prop.kind is None):
        create_policy = partial(_create_plain_policy, mdp, create_policy)
    # The clip keeps rounding from moving a value that all starts share, such as 1.
    start_values = values[starts]
    value = float(np.clip(mdp.start[starts] @ start_values, start_values.min(), start_values.max()))
    if prop.comparison is None:
        return CheckResult(prop.text, value, values, mdp, create_policy)
    truth_values = np.asarray(prop.compare(values))
    return CheckResult(prop.text, bool(prop.compare(value)), truth_values, mdp, create_policy)


def _label_queries(mdp: SparseMDP, prop: Property, node: Node) -> tuple[SparseMDP, Node]:
    """Replace each outermost query in `node` by a new label of `mdp`."""
    if isinstance(node, Query):
        name = make_unique_name("query", get_label_masks(mdp))
        mask = _check_formula(mdp, replace(prop, formula=node), is_nested=True).values
        return replace(mdp, labels=mdp.labels | {name: mask}), Label(name)
    if not isinstance(node, Operation | Temporal):
        return mdp, node
    operands = []
    for operand in node.operands:
        mdp, operand = _label_queries(mdp, prop, operand)
        operands.append(operand)
    return mdp, replace(node, operands=tuple(operands))


def _compute_values(
    mdp: SparseMDP, prop: Property, query: Query
) -> tuple[np.ndarray, _PolicyFactory | None]:
    """Return the values of `query`, which has no nested query, and how to get a policy."""
    choice_rewards = None
    if query.operator == "T":
        prop = replace(prop, formula=replace(query, operator="R", reward_name="cost"))
        choice_rewards = np.ones(mdp.allowed.shape)
    has_solver = has_automaton(prop)
    solve = partial(solve_property, mdp, prop, mdp.available, choice_rewards=choice_rewards)
    if has_solver and not is_storm_native(query):
        policy = solve()
        assert policy.values is not None
        return policy.values, lambda: policy
    result = StormChecker(mdp, prop.text).check(query, extract_scheduler=not has_solver)
    if has_solver:
        return result.values, partial(solve, miss_value=result.miss_value)
    if result.create_policy is None:
        return result.values, None
    return result.values, partial(
        _verify_policy, mdp, prop, query, result.values, result.create_policy
    )


def _verify_policy(
    mdp: SparseMDP,
    prop: Property,
    query: Query,
    values: np.ndarray,
    create_policy: Callable[[], TabularPolicy],
) -> TabularPolicy | None:
    """Return Storm's policy if its chain attains `values`. It can stay in a cycle of ties."""
    policy = create_policy()
    chain = induce_chain(mdp, policy)
    tolerance = ATTAINMENT_TOLERANCE * np.abs(values[np.isfinite(values)]).max(initial=0)
    with suppress(ValueError):
        attained = StormChecker(chain, prop.text).check(replace(query, direction=None)).values
        if np.allclose(attained, values, rtol=0, atol=tolerance):
            return policy
    return None


def _create_plain_policy(mdp: SparseMDP, create_policy: _PolicyFactory) -> TabularPolicy | None:
    """Drop the property from a policy, since it cannot be monitored on real observations."""
    policy = create_policy()
    if policy is None or policy.has_memory:
        return None
    return replace(policy, mdp=mdp, property=None, automaton=None, predictions={})


def _make_error(prop: Property, cause: str) -> ValueError:
    return ValueError(f"cannot check {prop.text!r}: {cause}")
