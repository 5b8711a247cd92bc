"""Checks one query with Storm, and refuses those that Storm would get wrong."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from abstraction.formats.explicit import build_explicit_model
from abstraction.formats.storm import build_storm_model, convert_storm_scheduler, silence_storm
from abstraction.logic.syntax import (
    Constant,
    Cumulative,
    Label,
    LongRun,
    Node,
    Operation,
    Query,
    Temporal,
    contains_type,
    format_node,
    get_operands,
    iter_nodes,
)
from abstraction.model.graph import has_cycle
from abstraction.model.mdp import SparseMDP, compute_row_means
from abstraction.model.monitoring import evaluate_state_formula, get_label_masks
from abstraction.model.policy import TabularPolicy
from abstraction.model.reward_queries import get_choice_rewards
from abstraction.utils.parallel import run_interruptible

FINE_PRECISION = "1/1000000000"  # for a value that is the difference of two larger ones
# Storm may visit this many transitions, or do this many sweeps, whichever is more.
MAX_TRANSITION_VISITS = 10**10
MIN_SWEEP_LIMIT = 30_000
VISITS_PER_SWEEP = 100  # the fixed cost of a sweep
MAX_LTL_STEP_BOUNDS = 12  # in total: Storm's LTL automata grow exponentially with step bounds


class StormResult(NamedTuple):
    """The answer to a query."""

    values: np.ndarray  # (n_states,)
    create_policy: Callable[[], TabularPolicy] | None = None  # from Storm's scheduler
    miss_value: float | None = None  # of R [F target], if it is not that of `get_miss_value`


def is_storm_native(query: Query) -> bool:
    """Return whether Storm checks `query` without translating it to an automaton."""
    path = query.operands[0]
    if query.operator != "P":
        return True
    return (
        isinstance(path, Temporal)
        and not any(contains_type(operand, Temporal) for operand in path.operands)
        and not path.lower
        and (path.operator in ("F", "U") or (path.operator == "G" and path.upper is None))
    )


class StormChecker:
    """Checks queries without nested queries on `mdp`. Errors quote the user's `text`."""

    def __init__(self, mdp: SparseMDP, text: str) -> None:
        self.mdp = mdp
        self.text = text
        self.stormpy: Any = None
        self.model: Any = None
        self.label_names: dict[str, str] = {}
        self.extract_scheduler = False
        self.is_sound = True

    def check(self, query: Query, *, extract_scheduler: bool = False) -> StormResult:
        """Compute the value of `query`, without its threshold, in each state.

        Raises
        ------
        ImportError
            If Storm is not installed.
        ValueError
            If Storm refuses the query, would get it wrong, or would not finish.
        """
        query = replace(query, comparison=None, threshold=None)
        path = query.operands[0]
        if not is_storm_native(query):
            self._require_small_bounds(path)
            extract_scheduler = False  # it would have a memory that only Storm can update
        self.extract_scheduler = extract_scheduler and self.mdp.n_actions > 1
        # Storm's sound method for the long-run average of a chain can iterate for ever.
        self.is_sound = self.mdp.n_actions > 1 or not (query.operator == "LRA" or path == LongRun())
        with silence_storm() as self.stormpy:
            try:
                self._build_model(path)
                if query.reward_name is None:
                    return self._solve(query)
                rewards = get_choice_rewards(self.mdp, query.reward_name)
                if _is_unbounded(path) and rewards.min() < 0:
                    return self._solve_signed_total(query)
                return self._solve(query, rewards)
            except RuntimeError as error:
                cause = re.sub(r"^(\w+Exception: )+", "", " ".join(str(error).split()))
                raise self._make_error(f"Storm reports: {cause}") from None

    def _make_error(self, cause: str) -> ValueError:
        return ValueError(f"cannot check {self.text!r}: {cause}")

    def _require_small_bounds(self, path: Node) -> None:
        total = sum(
            node.upper or node.lower for node in iter_nodes(path) if isinstance(node, Temporal)
        )
        if total > MAX_LTL_STEP_BOUNDS:
            raise self._make_error(
                "a formula that is neither co-safe nor a safety formula goes to Storm, whose "
                f"automaton grows exponentially with step bounds. They add up to {total}, and the "
                f"limit is {MAX_LTL_STEP_BOUNDS}: bound every F and U, or every G"
            )

    def _build_model(self, path: Node) -> None:
        """Each start is initial. Labels get generated names, which no export has to change."""
        masks = get_label_masks(self.mdp)
        names = dict.fromkeys(node.name for node in iter_nodes(path) if isinstance(node, Label))
        self.label_names = {name: f"atom{index}" for index, name in enumerate(names)}
        model = build_explicit_model(self.mdp, rewards={}, one_init=False)
        labels = {"init": model.labels["init"], "everywhere": np.ones(model.n_states, bool)}
        for name, generated_name in self.label_names.items():
            labels[generated_name] = np.pad(masks[name], (0, model.n_states - self.mdp.n_states))
        self.model = build_storm_model(replace(model, labels=labels), names=False)

    def _solve_signed_total(self, query: Query) -> StormResult:
        """Compute an unbounded total from totals of costs: Storm needs rewards of one sign.

        If all gains are paid on entering the target, a run collects one of them. Charging the
        largest gain on entry then leaves only costs, and lowers each total by that amount.
        """
        mdp = self.mdp
        path = query.operands[0]
        has_target = isinstance(path, Temporal)
        targets = np.zeros(mdp.n_states, bool)
        if has_target:
            targets = evaluate_state_formula(mdp, get_operands(path)[-1])
        costs = np.where(targets[:, None], 0, -mdp.choice_rewards)
        charge = 0.0
        if costs.min() < 0:
            is_entering = targets[mdp.successors] & (mdp.probabilities > 0)
            charge = mdp.rewards[is_entering].max(initial=0)
            means = compute_row_means(
                mdp.indptr, mdp.probabilities, charge * is_entering - mdp.rewards
            )
            costs = np.where(targets[:, None], 0, means.reshape(costs.shape))
        if costs.min() >= -1e-12 * charge:
            opposite = query.direction and {"min": "max", "max": "min"}[query.direction]
            result = self._solve(
                replace(query, direction=opposite), costs.clip(0), is_fine=charge > 0
            )
            return result._replace(values=np.where(targets, 0, charge - result.values))
        if mdp.n_actions == 1:
            cost, gain = (
                self._solve(query, get_choice_rewards(mdp, name), is_fine=True).values
                for name in ("cost", "gain")
            )
            if has_target or not (np.isinf(cost) & np.isinf(gain)).any():
                return StormResult(np.where(np.isinf(cost), 0, gain) - cost)
        elif has_target and not has_cycle(mdp, ~targets & ~mdp.states.is_sink):
            return self._solve(query, mdp.choice_rewards)._replace(miss_value=np.inf)
        raise self._make_error(
            "the model has cycles and rewards of both signs, on which Storm gets an unbounded "
            'total wrong: ask for R{"cost"} or R{"gain"}, or bound it with C<=k or Cdiscount=γ'
        )

    def _solve(
        self, query: Query, choice_rewards: np.ndarray | None = None, *, is_fine: bool = False
    ) -> StormResult:
        mdp = self.mdp
        if choice_rewards is not None:
            query = replace(query, reward_name=self._add_rewards(choice_rewards))
        formula = self.stormpy.parse_properties(format_node(self._translate(query)))[0]
        sweep_limit = max(
            MAX_TRANSITION_VISITS // (mdp.n_transitions + VISITS_PER_SWEEP), MIN_SWEEP_LIMIT
        )
        is_limited = is_storm_native(query) and _is_unbounded(query.operands[0])
        result = self._run(formula, is_fine, sweep_limit if is_limited else None)
        values = result.get_value_vector()
        # Storm does not report reaching the limit. It then has no bounds, and fewer sweeps differ.
        is_doubtful = is_limited and not (result.has_lower_bounds() and result.has_upper_bounds())
        if (
            is_doubtful
            and self._run(formula, is_fine, sweep_limit // 2).get_value_vector() != values
        ):
            raise self._make_error(
                f"Storm has not converged after {sweep_limit:,} sweeps, since runs can take very "
                "long to end: bound the steps, as in F<=400 or C<=400"
            )
        create_policy = None
        if self.extract_scheduler and result.has_scheduler():
            scheduler = result.get_scheduler()
            if scheduler.memoryless and scheduler.deterministic:
                create_policy = partial(convert_storm_scheduler, mdp, scheduler)
        return StormResult(np.array(values, float)[: mdp.n_states], create_policy)

    def _add_rewards(self, choice_rewards: np.ndarray) -> str:
        name = f"rewards{len(self.model.reward_models)}"
        vector = choice_rewards[self.mdp.available]
        vector = np.pad(vector, (0, self.model.nr_choices - len(vector))).tolist()
        reward_model = self.stormpy.models.SparseRewardModel[float]
        self.model.add_reward_model(name, reward_model(optional_state_action_reward_vector=vector))
        return name

    def _translate(self, node: Node) -> Node:
        """Rename the labels, and eliminate the operators that Storm does not parse."""
        if isinstance(node, Label):
            return Label(self.label_names[node.name])
        if isinstance(node, Constant):  # Storm takes a negated constant for an unknown label
            return Label("everywhere") if node.value else _negate(Label("everywhere"))
        if not isinstance(node, Operation | Temporal | Query):
            return node
        operands = tuple(map(self._translate, node.operands))
        if isinstance(node, Query):
            return replace(node, operands=operands)
        match node.operator, operands:
            case "=>", (left, right):
                return Operation("|", (_negate(left), right))
            case "<=>", (left, right):
                neither = _negate(Operation("|", operands))
                return Operation("|", (Operation("&", operands), neither))
            case "W", (left, right):
                neither = _negate(Operation("|", operands))
                return _negate(replace(node, operator="U", operands=(_negate(right), neither)))
            case "R", _:
                return _negate(replace(node, operator="U", operands=tuple(map(_negate, operands))))
            case "G", (operand,) if node != Temporal("G", node.operands):
                return _negate(replace(node, operator="F", operands=(_negate(operand),)))
        return replace(node, operands=operands)

    def _run(self, formula: Any, is_fine: bool, sweep_limit: int | None) -> Any:
        environments = self.stormpy.environments
        environment = environments.sound() if self.is_sound else environments.Environment()
        for method in environment.solver().min_max(), environment.solver().native():
            if is_fine:
                method.precision = self.stormpy.Rational(FINE_PRECISION)
            if sweep_limit:
                method.maximal_number_of_iterations = sweep_limit
        options = {"extract_scheduler": self.extract_scheduler, "environment": environment}
        return run_interruptible(
            partial(self.stormpy.model_checking, self.model, formula, **options)
        )


def _negate(node: Node) -> Node:
    return Operation("!", (node,))


def _is_unbounded(path: Node) -> bool:
    return path == Cumulative() or (isinstance(path, Temporal) and path.upper is None)
