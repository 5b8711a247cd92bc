"""The expression graph that tracing records. Equal expressions are one node."""

import math
import operator
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.rules import ROUNDING_RESIDUALS
from abstraction.utils.normal import normal_ppf

COMPARISONS = frozenset({Op.LESS, Op.LESS_EQUAL, Op.EQUAL})
_INTEGER_OPS = frozenset(
    {*ROUNDING_RESIDUALS, *COMPARISONS, Op.AND, Op.OR, Op.NOT, Op.SIGN_BIT}
    | {Op.FLOOR_QUOTIENT, Op.SPLIT_POINT}
)
_SELECTING_OPS = frozenset({Op.ADD, Op.SUBTRACT, Op.MINIMUM, Op.MAXIMUM})
_PRESERVING_OPS = frozenset(
    {Op.NEGATE, Op.ABSOLUTE, Op.ROUND_TO_FLOAT32, Op.CHECK_MAGNITUDE, Op.AT_MOST, Op.AT_LEAST}
)


def _round_to_float32(x: float) -> float:
    return float(np.float32(x)) if abs(x) < 3e38 else math.nan


def _ignore_second(function: Callable[[float], float]) -> Callable[[float, float], float]:
    return lambda x, _: function(x)


# Operations that Python computes exactly as compiled code does.
_EXACT_FUNCTIONS: dict[Op, Callable[[float, float], float]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.NEGATE: _ignore_second(operator.neg),
    Op.ABSOLUTE: _ignore_second(abs),
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
    Op.SQRT: _ignore_second(math.sqrt),
    Op.ROUND_TO_FLOAT32: _ignore_second(_round_to_float32),
    Op.FLOOR: _ignore_second(math.floor),
    Op.CEIL: _ignore_second(math.ceil),
    Op.RINT: _ignore_second(round),
    Op.TRUNC: _ignore_second(math.trunc),
    Op.FLOOR_QUOTIENT: operator.floordiv,
    Op.CHECK_MAGNITUDE: _ignore_second(float),
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.EQUAL: operator.eq,
    Op.AND: min,
    Op.OR: max,
    Op.NOT: _ignore_second(operator.not_),
}
_APPROXIMATE_FUNCTIONS = _EXACT_FUNCTIONS | {
    Op.FUSED_MULTIPLY: operator.mul,
    Op.SQUARE: operator.mul,
    Op.SIGN_BIT: lambda x, _: x < 0,
    Op.NORMAL_PPF: _ignore_second(normal_ppf),
    Op.POWER: math.pow,
    Op.UPPER_ANGLE: lambda x, y: math.atan2(abs(x), y),
    **{op: _ignore_second(getattr(math, op.name.lower())) for op in Op if Op.EXP <= op <= Op.ERFC},
}
_LIMITED_OPS = frozenset({*ROUNDING_RESIDUALS, Op.FLOOR_QUOTIENT, Op.CHECK_MAGNITUDE})


class Node(NamedTuple):
    """An operation on two earlier nodes. A unary operation has `y == x`."""

    op: Op
    x: int
    y: int
    parameter: float


class Graph:
    """Nodes in topological order. A node's index identifies it, and node 0 is the constant 0.

    Attributes
    ----------
    constants : list of float or None
        The value of each node that is constant.
    dependencies : list of int
        For each node, the bit mask of the inputs that it depends on.
    float32_nodes : set of int
        The nodes that rounding to float32 does not change.
    quantile_arguments : dict
        The argument of each node that is a result of `normal_ppf`.
    action_constants : dict
        The node of each `Op.ACTION_CONSTANT`, by the nodes that it stands for under each action.
    results : dict
        The cache of `Trace.call_cached`.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: list[float | None] = []
        self.dependencies: list[int] = []
        self.float32_nodes: set[int] = set()
        self.quantile_arguments: dict[int, int] = {}
        self.action_constants: dict[tuple[int, ...], int] = {}
        self.results: dict[Hashable, tuple[Any, int]] = {}
        self._indices: dict[tuple[Op, int, int, float], int] = {}
        self.add_constant(0.0)

    def add_constant(self, value: float) -> int:
        """Return the node of `value`. The sign of a zero is not kept."""
        key = Op.CONSTANT, 0, 0, math.nan if math.isnan(value) else float(value)
        index = self._indices.get(key)
        return self._append(key, key[3], 0) if index is None else index

    def add_input(self, input_index: int) -> int:
        """Return the node of an input."""
        key = Op.INPUT, 0, 0, float(input_index)
        index = self._indices.get(key)
        return self._append(key, None, 1 << input_index) if index is None else index

    def add_action_constant(self, nodes: tuple[int, ...]) -> int:
        """Return a node that stands for `nodes[action]`."""
        if nodes not in self.action_constants:
            label = float(len(self.action_constants))
            self.action_constants[nodes] = self.add(Op.ACTION_CONSTANT, 0, None, label)
        return self.action_constants[nodes]

    def add(self, op: Op, x: int, y: int | None = None, parameter: float = 0.0) -> int:
        """Return the node of an operation, or a simpler one with the same value."""
        key = op, x, x if y is None else y, parameter
        index = self._indices.get(key)
        if index is None:
            index = self._simplify(*key)
            if index is None:
                index = self._append(key, None, self.dependencies[x] | self.dependencies[key[2]])
            self._indices[key] = index
            if op == Op.ROUND_TO_FLOAT32 and not parameter:
                self.float32_nodes.add(index)
        return index

    def _append(self, key: tuple[Op, int, int, float], value: float | None, inputs: int) -> int:
        self.nodes.append(Node(*key))
        self.constants.append(value)
        self.dependencies.append(inputs)
        self._indices[key] = len(self.nodes) - 1
        return len(self.nodes) - 1

    def _simplify(self, op: Op, x: int, y: int, parameter: float) -> int | None:
        first = self.constants[x]
        second = self.constants[y]
        if first is not None and second is not None:
            value = _fold_constants(op, first, second, parameter)
            if value is not None:
                return self.add_constant(value)
        if op == Op.ROUND_TO_FLOAT32 and x in self.float32_nodes:
            return x
        if op == Op.NOT and self.nodes[x].op == Op.NOT:
            return self.nodes[x].x
        if (op == Op.SUBTRACT and second == 0) or (op == Op.DIVIDE and second == 1):
            return x
        for constant, constant_node, other in ((first, x, y), (second, y, x)):
            if constant is not None and constant == _NEUTRAL_ELEMENTS.get(op):
                return other
            if constant is not None and op in (Op.AND, Op.OR):
                return constant_node
        return None

    def find_missing(self, root: int, known: Container[int]) -> list[int]:
        """Return, in topological order, the nodes that `root` needs and that are not `known`."""
        found = set()
        pending = [root]
        while pending:
            index = pending.pop()
            if index not in known and index not in found:
                found.add(index)
                pending += self.nodes[index][1:3]
        return sorted(found)

    def estimate(self, root: int, values: dict[int, float]) -> float:
        """Evaluate `root` approximately at one point, and add the nodes on the way to `values`."""
        for index in self.find_missing(root, values):
            op, x, y, parameter = self.nodes[index]
            if op in (Op.CONSTANT, Op.INPUT):
                values[index] = parameter
                continue
            function = _APPROXIMATE_FUNCTIONS.get(op)
            second = parameter if op == Op.POWER else values[y]
            try:
                values[index] = float(function(values[x], second)) if function else values[x]
            except (ArithmeticError, ValueError):
                values[index] = math.nan
        return values[root]

    def get_quantum(self, root: int, quanta: dict[int, float]) -> float:
        """Return a power of two of which every finite value of `root` is a multiple, or 0.

        `quanta` has the known results, of inputs in particular, and receives the new ones.
        """
        for index in self.find_missing(root, quanta):
            op, x, y, parameter = self.nodes[index]
            divisor = self.constants[y]
            quantum = 0.0
            if op == Op.CONSTANT:
                quantum = compute_quantum(parameter)
            elif op in _INTEGER_OPS:
                quantum = 1.0
            elif op in _PRESERVING_OPS:
                quantum = quanta[x]
            elif op in _SELECTING_OPS:
                quantum = min(quanta[x], quanta[y])
            elif op in (Op.MULTIPLY, Op.FUSED_MULTIPLY, Op.SQUARE):
                quantum = quanta[x] * quanta[y]
            elif op == Op.DIVIDE and divisor is not None and is_power_of_two(divisor):
                quantum = quanta[x] / abs(divisor)
            quanta[index] = min(quantum, MAX_QUANTUM)
        return quanta[root]

    def iterate_implications(self, condition: int, value: bool) -> Iterator[tuple[int, bool]]:
        """Yield the truth values that follow from `condition == value`, including that one."""
        pending = [(condition, value)]
        seen = set()
        while pending:
            fact = pending.pop()
            if fact not in seen:
                seen.add(fact)
                yield fact
                op, x, y, _ = self.nodes[fact[0]]
                if op == Op.NOT:
                    pending.append((x, not fact[1]))
                elif op == (Op.AND if fact[1] else Op.OR):
                    pending += (x, fact[1]), (y, fact[1])

    def substitute(self, root: int, copies: dict[int, int]) -> int:
        """Return the node of `root` with each key of `copies` replaced by its value.

        `copies` receives the nodes on the way.
        """
        for index in self.find_missing(root, copies):
            op, x, y, parameter = self.nodes[index]
            is_leaf = op in (Op.CONSTANT, Op.INPUT)
            copies[index] = index if is_leaf else self.add(op, copies[x], copies[y], parameter)
        return copies[root]


MAX_QUANTUM = 2.0**64
_NEUTRAL_ELEMENTS = {
    Op.ADD: 0.0,
    Op.MULTIPLY: 1.0,
    Op.MINIMUM: math.inf,
    Op.MAXIMUM: -math.inf,
    Op.AND: 1.0,
    Op.OR: 0.0,
}


def _fold_constants(op: Op, x: float, y: float, parameter: float) -> float | None:
    """Return the result of an operation if it is finite and certain."""
    if op == Op.NEGATE:
        return -x
    function = _EXACT_FUNCTIONS.get(op)
    if function is None or not (math.isfinite(x) and math.isfinite(y)):
        return None
    try:
        result = float(function(x, y))
    except (ArithmeticError, ValueError):
        return None
    if op == Op.ROUND_TO_FLOAT32 and parameter and result != x:
        return None
    return result if abs(result) < (parameter if op in _LIMITED_OPS else math.inf) else None


def compute_quantum(value: float) -> float:
    """Return the greatest power of two, up to `MAX_QUANTUM`, of which `value` is a multiple."""
    if not math.isfinite(value):
        return 0.0
    numerator, denominator = float(value).as_integer_ratio()
    return min((numerator & -numerator) / denominator, MAX_QUANTUM) if value else MAX_QUANTUM


def is_power_of_two(value: float) -> bool:
    """Return whether the magnitude of `value` is a power of two."""
    return abs(math.frexp(value)[0]) == 0.5
