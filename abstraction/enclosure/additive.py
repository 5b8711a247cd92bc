"""Recognises steps of the form next = mean(state) + scale · noise, and finite mixtures of them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations, pairwise, product
from operator import or_
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from abstraction.enclosure.dynamics import EnclosedDynamics, StepEnclosure
from abstraction.enclosure.graph import Graph
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.program import Leaf, Outcome
from abstraction.enclosure.registers import EPSILON
from abstraction.enclosure.tracing import get_trace
from abstraction.enclosure.values import Kind, Value
from abstraction.utils.normal import NORMAL_PPF_ERROR, NORMAL_PPF_LIMIT

MAX_STATIC_OPERATIONS = 500_000  # traced on all the paths of a step
MIN_SHARING_ACTIONS = 8  # from which all actions are traced at once
MAX_COMPONENTS = 64
MAX_NOISY_OPERATIONS = 64  # between a noise number and the next state
MAX_SCALE_ERROR = 2.0**-40  # relative, of a scale that is computed from parameters

type Distribution = Literal["normal", "uniform"]
type Decisions = tuple[tuple[int, bool], ...]
type Cases[T] = tuple[tuple[Decisions, T], ...]


class _NotAdditiveError(Exception):
    """The step does not have the additive form."""


class _Path(NamedTuple):
    decisions: Decisions
    next_state: tuple[int, ...]
    terminated: int


class _Structure(NamedTuple):
    steps: Cases[tuple[int, ...]]  # the next state, without the decisions on its own noise
    termination: Cases[tuple[int, ...]]  # `terminated`, where the inputs are the next state


_shared_structures: WeakKeyDictionary[EnclosedDynamics, _Structure | None] = WeakKeyDictionary()


class _Term(NamedTuple):
    """A node as `mean + scale · z`, to within `relative_error · magnitude`. All three are nodes."""

    mean: int
    magnitude: int
    scale: int = 0
    relative_error: float = 0.0
    distribution: Distribution | None = None
    noise_input: int | None = None


@dataclass(frozen=True, eq=False)
class Component:
    """One component of a mixture, in which next = mean(state) + scales · z + error.

    The elements of z are independent. Each is standard normal or uniform on [−1, 1].

    Attributes
    ----------
    weight : float
        The probability of the component.
    distributions : tuple
        For each variable "normal", "uniform", or None if it has no noise.
    scales : ndarray
        For each variable, the standard deviation or the half-width.
    """

    weight: float
    distributions: tuple[Distribution | None, ...]
    scales: np.ndarray
    _dynamics: EnclosedDynamics
    _cases: Cases[tuple[int, ...]]

    def enclose_mean(
        self, lower: np.ndarray, upper: np.ndarray, affine: bool = False
    ) -> StepEnclosure:
        """Enclose the mean plus the error on boxes of states.

        The result's `rounding` bounds the error alone. The mean does not depend on the noise, and
        a variable's error depends on no noise number but its own.
        """
        cases = self._cases

        def trace_mean() -> Leaf:
            outputs = _select_case(cases)
            return Leaf(Outcome.EXCLUDED) if outputs is None else Leaf(Outcome.RUNNING, outputs)

        return self._dynamics.enclose_function(
            ("mean", cases), trace_mean, lower, upper, affine, extra_count=len(self.scales)
        )


@dataclass(frozen=True, eq=False)
class AdditiveNoise:
    """The step of one action, as a mixture of components with additive noise."""

    components: tuple[Component, ...]
    _dynamics: EnclosedDynamics
    _termination: Cases[tuple[int, ...]]

    @property
    def outcome_key(self) -> Hashable:
        """A key that two actions of one kernel share only if `enclose_outcome` is the same."""
        return self._termination

    def enclose_outcome(self, lower: np.ndarray, upper: np.ndarray) -> StepEnclosure:
        """Enclose the outcome of a step that ends in each box of next states."""
        dynamics = self._dynamics
        termination = self._termination

        def trace_outcome() -> Leaf:
            state, _ = dynamics.trace_state()
            terminated = _select_case(termination)
            if terminated is None:
                return Leaf(Outcome.EXCLUDED)
            outcome = dynamics.trace_outcome(state, Value(terminated[0], Kind.BOOL))
            return Leaf(outcome, tuple(value.node for value in state))

        return dynamics.enclose_function(("outcome", termination), trace_outcome, lower, upper)


def find_additive_noise(dynamics: EnclosedDynamics, action: int) -> AdditiveNoise | None:
    """Recognise additive noise in the traced step of an action.

    Each variable of the next state must be a noise-free expression plus a constant multiple of
    `noise[k]` or `normal_ppf(noise[k])`, with its own k. Comparisons of other noise numbers with
    constants may choose between such forms. Termination must depend on the next state alone.

    Parameters
    ----------
    dynamics : EnclosedDynamics
        The kernel.
    action : int
        The index of the action.

    Returns
    -------
    AdditiveNoise or None
        None if the step has another form, or if the grid has coordinates.
    """
    if dynamics.coordinates is not None:
        return None
    graph = dynamics.workspace.graph
    try:
        with dynamics.workspace.lock:
            structure = _get_shared_structure(dynamics) or _find_structure(dynamics, int(action))
            copies = {node: nodes[action] for nodes, node in graph.action_constants.items()}
            steps = _specialize_cases(graph, structure.steps, copies)
            termination = _specialize_cases(graph, structure.termination, copies)
            return AdditiveNoise(_find_components(dynamics, steps), dynamics, termination)
    except _NotAdditiveError:
        return None


def _get_shared_structure(dynamics: EnclosedDynamics) -> _Structure | None:
    """Return the structure of all actions, if there are many and they can be traced at once."""
    if dynamics not in _shared_structures:
        _shared_structures[dynamics] = None
        if dynamics.functions.action_count >= MIN_SHARING_ACTIONS:
            with suppress(_NotAdditiveError):
                _shared_structures[dynamics] = _find_structure(dynamics, None)
    return _shared_structures[dynamics]


def _find_structure(dynamics: EnclosedDynamics, action: int | None) -> _Structure:
    paths = _enumerate_paths(dynamics, action)
    dependencies = dynamics.workspace.graph.dependencies
    used_inputs = reduce(or_, (dependencies[node] for path in paths for node in path.next_state))
    used_noise = used_inputs & dynamics.workspace.noise_mask
    steps = (
        (tuple(each for each in decisions if not dependencies[each[0]] & used_noise), next_state)
        for decisions, next_state, _ in paths
    )
    return _Structure(tuple(dict.fromkeys(steps)), _find_termination(dynamics, paths))


def _enumerate_paths(dynamics: EnclosedDynamics, action: int | None) -> list[_Path]:
    """Trace every path through the step, feasible or not. None stands for every action."""
    graph = dynamics.workspace.graph
    action_count = dynamics.functions.action_count
    indices = tuple(map(graph.add_constant, range(action_count))) if action is None else ()

    def trace_step() -> Leaf:
        index = Value(graph.add_action_constant(indices), Kind.INT) if action is None else action
        if isinstance(index, Value):
            get_trace().symbolic_action = index.node, action_count
        next_state, _, terminated = dynamics.trace_transition(dynamics.trace_state()[0], index)
        return Leaf(Outcome.RUNNING, tuple(value.node for value in (*next_state, terminated)))

    paths: list[_Path] = []
    prefixes: list[tuple[bool, ...]] = [()]
    operation_count = 0
    while prefixes:
        prefix = prefixes.pop()
        trace, leaf = dynamics.workspace.trace_path(trace_step, prefix, ())
        outcomes = tuple(outcome for _, outcome in trace.decisions)
        prefixes += [(*outcomes[:i], not outcomes[i]) for i in range(len(prefix), len(outcomes))]
        operation_count += trace.operation_count
        if leaf.outcome != Outcome.RUNNING or operation_count > MAX_STATIC_OPERATIONS:
            raise _NotAdditiveError
        paths.append(_Path(tuple(trace.decisions), leaf.outputs[:-1], leaf.outputs[-1]))
        if len(paths) == 1 and action is not None:  # most other forms show on the first path
            for node in paths[0].next_state:
                _decompose(graph, node, dynamics.workspace.noise_mask)
    return paths


def _specialize_cases(
    graph: Graph, cases: Cases[tuple[int, ...]], copies: dict[int, int]
) -> Cases[tuple[int, ...]]:
    """Return the cases that are possible after the substitution `copies`."""
    nodes = {node for _, results in cases for node in results}
    nodes.update(condition for decisions, _ in cases for condition, _ in decisions)
    if [graph.substitute(node, copies) for node in nodes] == list(nodes):
        return cases
    specialized = []
    for decisions, results in cases:
        decisions = tuple((copies[condition], outcome) for condition, outcome in decisions)
        if all(graph.constants[condition] != (not outcome) for condition, outcome in decisions):
            undecided = tuple(each for each in decisions if graph.constants[each[0]] is None)
            specialized.append((undecided, tuple(copies[node] for node in results)))
    return tuple(specialized)


def _create_cases[T](cases: Iterable[tuple[Decisions, T]]) -> Cases[T]:
    """Return the distinct cases, after checking that their decisions determine their results."""
    distinct = tuple(dict.fromkeys(cases))
    bits: dict[int, int] = {}
    groups: dict[T, list[list[int]]] = {}
    for decisions, result in distinct:
        masks = [0, 0]  # the conditions that are false, and those that are true
        for condition, outcome in decisions:
            masks[outcome] |= bits.setdefault(condition, 1 << len(bits))
        groups.setdefault(result, []).append(masks)
    for first, second in combinations(groups.values(), 2):
        if not all(a[0] & b[1] or a[1] & b[0] for a in first for b in second):
            raise _NotAdditiveError
    return distinct if len(groups) > 1 else (((), distinct[0][1]),)


def _select_case[T](cases: Cases[T]) -> T | None:
    """Return the result of the first case whose decisions hold on the active trace."""
    decide = get_trace().decide
    for decisions, result in cases:
        if all(decide(condition) == outcome for condition, outcome in decisions):
            return result
    return None


def _find_termination(dynamics: EnclosedDynamics, paths: Sequence[_Path]) -> Cases[tuple[int, ...]]:
    """Return `terminated` as a function of the inputs, which stand for the next state."""
    graph = dynamics.workspace.graph
    input_count = dynamics.axis_count + dynamics.functions.noise_size
    placeholders = [graph.add_input(input_count + j) for j in range(dynamics.axis_count)]
    inputs = {placeholder: graph.add_input(j) for j, placeholder in enumerate(placeholders)}

    @cache
    def rewrite(node: int, next_state: tuple[int, ...]) -> int | None:
        pairs = zip(next_state, placeholders, strict=True)
        node = graph.substitute(node, {old: new for old, new in pairs if graph.dependencies[old]})
        is_pure = not graph.dependencies[node] % (1 << input_count)
        return graph.substitute(node, inputs) if is_pure else None

    cases = []
    for decisions, next_state, terminated in paths:
        result = rewrite(terminated, next_state)
        if result is None:
            raise _NotAdditiveError
        rewritten = ((rewrite(condition, next_state), outcome) for condition, outcome in decisions)
        cases.append((tuple((c, outcome) for c, outcome in rewritten if c is not None), (result,)))
    return _create_cases(cases)


def _find_components(
    dynamics: EnclosedDynamics, steps: Cases[tuple[int, ...]]
) -> tuple[Component, ...]:
    graph = dynamics.workspace.graph
    noise_mask = dynamics.workspace.noise_mask
    terms = {node: _decompose(graph, node, noise_mask) for _, nodes in steps for node in nodes}
    thresholds: dict[int, set[float]] = {}
    selectors = set()
    for condition in {condition for decisions, _ in steps for condition, _ in decisions}:
        for node, threshold in _find_thresholds(graph, condition, noise_mask):
            selectors.add(condition)
            thresholds.setdefault(node, {0.0, 1.0}).add(min(max(threshold, 0.0), 1.0))
    ranges = [list(pairwise(sorted(values))) for values in thresholds.values()]
    if math.prod(map(len, ranges)) > MAX_COMPONENTS:
        raise _NotAdditiveError

    components = []
    for box in product(*ranges):
        point = {node: sum(ends) / 2 for node, ends in zip(thresholds, box, strict=True)}
        excluded = {(condition, not graph.estimate(condition, point)) for condition in selectors}
        cases = _create_cases(
            (
                tuple(each for each in decisions if not graph.dependencies[each[0]] & noise_mask),
                tuple(terms[node] for node in next_state),
            )
            for decisions, next_state in steps
            if excluded.isdisjoint(decisions)
        )
        weight = math.prod(upper - lower for lower, upper in box)
        components.append(_create_component(dynamics, weight, cases))
    return tuple(components)


def _find_thresholds(graph: Graph, condition: int, noise_mask: int) -> list[tuple[int, float]]:
    """Return each (input, constant) pair if `condition` only compares noise with constants."""
    thresholds = []
    pending = [condition]
    while pending:
        op, x, y, _ = graph.nodes[pending.pop()]
        if op in (Op.AND, Op.OR, Op.NOT):
            pending += {x, y}
            continue
        node, other = (x, y) if graph.constants[x] is None else (y, x)
        threshold = graph.constants[other]
        is_noise = graph.nodes[node].op == Op.INPUT and graph.dependencies[node] & noise_mask
        if op not in (Op.LESS, Op.LESS_EQUAL) or not is_noise:
            return []
        if threshold is None or math.isnan(threshold):
            return []
        thresholds.append((node, threshold))
    return thresholds


def _decompose(graph: Graph, node: int, noise_mask: int, depth: int = 0) -> _Term:
    """Write `node` as a noise-free mean plus a constant multiple of one noise term."""
    op, x, y, _ = graph.nodes[node]
    constant = graph.add_constant
    if not graph.dependencies[node] & noise_mask:
        return _Term(node, graph.add(Op.ABSOLUTE, node))
    if op == Op.INPUT:
        return _Term(constant(0.5), constant(1), constant(0.5), 0.0, "uniform", node)
    argument = graph.quantile_arguments.get(node)
    if argument is not None and graph.nodes[argument].op == Op.INPUT:
        limit = constant(NORMAL_PPF_LIMIT)
        return _Term(constant(0), limit, constant(1), NORMAL_PPF_ERROR, "normal", argument)
    if depth > MAX_NOISY_OPERATIONS:
        raise _NotAdditiveError

    is_first_noisy = bool(graph.dependencies[x] & noise_mask)
    noisy, other = (x, y) if is_first_noisy else (y, x)
    term = _decompose(graph, noisy, noise_mask, depth + 1)
    # The step, the mean and the scale are each rounded once.
    term = term._replace(relative_error=term.relative_error + 2 * EPSILON)
    if op == Op.ROUND_TO_FLOAT32:
        return term._replace(
            magnitude=graph.add(Op.ADD, term.magnitude, constant(2.0**-126)),
            relative_error=term.relative_error + 2.0**-24,
        )
    if op == Op.NEGATE or (op == Op.SUBTRACT and not is_first_noisy):
        term = term._replace(
            mean=graph.add(Op.NEGATE, term.mean), scale=graph.add(Op.NEGATE, term.scale)
        )
        if op == Op.NEGATE:
            return term
        op = Op.ADD
    size = graph.add(Op.ABSOLUTE, other)
    if op in (Op.ADD, Op.SUBTRACT) and not graph.dependencies[other] & noise_mask:
        return term._replace(
            mean=graph.add(op, term.mean, other), magnitude=graph.add(Op.ADD, term.magnitude, size)
        )
    is_scaling = op in (Op.MULTIPLY, Op.FUSED_MULTIPLY) or (op == Op.DIVIDE and is_first_noisy)
    if not is_scaling or graph.dependencies[other]:
        raise _NotAdditiveError
    op = Op.DIVIDE if op == Op.DIVIDE else Op.MULTIPLY
    return term._replace(
        mean=graph.add(op, term.mean, other),
        magnitude=graph.add(op, term.magnitude, size),
        scale=graph.add(op, term.scale, other),
    )


def _create_component(
    dynamics: EnclosedDynamics, weight: float, cases: Cases[tuple[_Term, ...]]
) -> Component:
    graph = dynamics.workspace.graph
    forms = {
        tuple((term.scale, term.distribution, term.noise_input) for term in terms)
        for _, terms in cases
    }
    terms = cases[0][1]
    noise_inputs = [term.noise_input for term in terms if term.noise_input is not None]
    if len(forms) > 1 or len(set(noise_inputs)) < len(noise_inputs):
        raise _NotAdditiveError
    scales, scale_error = _evaluate_scales(dynamics, tuple(term.scale for term in terms))

    def create_outputs(terms: tuple[_Term, ...]) -> tuple[int, ...]:
        means = []
        errors = []
        for term in terms:
            if term.distribution is None:
                means.append(term.mean)
                errors.append(graph.add_constant(0))
                continue
            # The factor covers the terms of second order, and the rounding of the bound itself.
            factor = 1.001 * (term.relative_error + scale_error)
            errors.append(graph.add(Op.WIDEN, graph.add_constant(0), term.magnitude, factor))
            means.append(graph.add(Op.WIDEN, term.mean, term.magnitude, factor))
        return (*means, *errors)

    distributions = tuple(
        term.distribution if scale else None for term, scale in zip(terms, scales, strict=True)
    )
    outputs = tuple((decisions, create_outputs(terms)) for decisions, terms in cases)
    return Component(weight, distributions, scales, dynamics, outputs)


def _evaluate_scales(
    dynamics: EnclosedDynamics, nodes: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    """Return the magnitudes of nodes that depend on no input, and their relative error."""
    box = np.zeros((dynamics.axis_count, 1))
    paths = dynamics.enclose_function(
        ("scales", nodes), lambda: Leaf(Outcome.RUNNING, nodes), box, box
    )
    scales = abs(paths.upper[:, 0])
    widths = (paths.upper - paths.lower)[:, 0]
    if not (np.isfinite(scales) & (widths <= MAX_SCALE_ERROR * scales)).all():
        raise _NotAdditiveError
    return scales, MAX_SCALE_ERROR if widths.any() else 0.0
