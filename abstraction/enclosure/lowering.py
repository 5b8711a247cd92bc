"""Turns the nodes that one path needs into instructions, and narrows values at its decisions."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from abstraction.enclosure.graph import COMPARISONS, Graph
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.rules import ROUNDING_RESIDUALS

MAX_TIGHTENING_CONSTRAINTS = 2  # the latest ones, besides those on rounded values

# The operations whose rules give no linearization.
_INTERVAL_OPS = frozenset(
    {op for op in Op if Op.LESS <= op <= Op.UPPER_ANGLE}
    | {Op.INPUT, Op.FLOOR_QUOTIENT, Op.INTERVAL, Op.MIDPOINT, Op.SPLIT_POINT}
)

type Instruction = tuple[Op, int, int, int, bool, float]  # as in the interpreter, and the parameter


class Lowering:
    """The instructions of one path. A node is computed when it is first needed.

    Registers are identified by their offsets in memory.

    Parameters
    ----------
    graph : Graph
        The nodes.
    symbols : sequence of int
        The inputs on which affine forms depend.
    quanta : dict
        The cache for `Graph.get_quantum`.
    register_size : int
        The number of float64 values in a register.
    get_constant_register : callable
        Returns the register that always holds a constant.
    """

    def __init__(
        self,
        graph: Graph,
        symbols: Sequence[int],
        quanta: dict[int, float],
        register_size: int,
        get_constant_register: Callable[[float], int],
    ) -> None:
        self.instructions: list[Instruction] = []
        self._graph = graph
        self._symbols = list(symbols)
        self._symbol_mask = sum(1 << index for index in symbols)
        self._quanta = quanta
        self._register_size = register_size
        self._get_constant_register = get_constant_register
        self._registers: dict[int, int] = {}
        self._pending_facts: dict[int, list[tuple[Op, int, float]]] = defaultdict(list)
        self._affine: set[int] = set()  # the registers that can have coefficients
        self._constraints: list[int] = []
        self._rounding_constraints: list[int] = []

    def get_register(self, node: int) -> int:
        """Return the register of `node`, with all that the decisions so far imply."""
        if node not in self._registers:
            for missing in self._graph.find_missing(node, self._registers):
                self._registers[missing] = self._compute(missing)
        for op, bound, parameter in self._pending_facts.pop(node, ()):
            self._registers[node] = self._emit(op, self._registers[node], bound, parameter)
        return self._registers[node]

    def get_output_register(self, node: int, outputs: Sequence[int]) -> int:
        """Return the register of `node`, tightened by the decisions on related values."""
        register = self.get_register(node)
        symbols = self._graph.dependencies[node] & self._symbol_mask

        def select_related(nodes: list[int]) -> list[int]:
            related = (each for each in nodes if self._graph.dependencies[each] & symbols)
            return [each for each in dict.fromkeys(related) if each not in outputs]

        if self._graph.nodes[node].op != Op.INPUT:
            latest = select_related(self._constraints)[-MAX_TIGHTENING_CONSTRAINTS:]
            for constraint in select_related(self._rounding_constraints) + latest:
                register = self._emit(Op.TIGHTEN, register, self.get_register(constraint))
        return register

    def assume(self, condition: int, outcome: bool) -> None:
        """Record that the boolean node `condition` has the value `outcome` from here on."""
        for node, value in self._graph.iterate_implications(condition, outcome):
            op, x, y, _ = self._graph.nodes[node]
            self._registers[node] = self._get_constant_register(float(value))
            if op == Op.SIGN_BIT:
                self._assume_order(*((x, 0) if value else (0, x)), strict=False)
            elif op in COMPARISONS:
                pairs = [(x, y)]
                if y == 0 and self._graph.nodes[x].op == Op.SUBTRACT:
                    pairs.append(self._graph.nodes[x][1:3])
                for left, right in pairs:
                    self._assume_comparison(op, left, right, value)

    def _assume_comparison(self, op: Op, x: int, y: int, value: bool) -> None:
        if op != Op.EQUAL:
            self._assume_order(*((x, y) if value else (y, x)), strict=(op == Op.LESS) == value)
        elif value:
            self._assume_order(x, y, strict=False)
            self._assume_order(y, x, strict=False)

    def _assume_order(self, lesser: int, greater: int, strict: bool) -> None:
        lesser_register = self.get_register(lesser)
        greater_register = self.get_register(greater)
        ops = Op.AT_MOST, Op.AT_LEAST
        gap = 0.0
        if strict:
            gap = min(self._graph.get_quantum(node, self._quanta) for node in (lesser, greater))
            if gap < 1:
                ops = Op.BELOW, Op.ABOVE
        self._add_fact(lesser, ops[0], greater_register, -gap)
        self._add_fact(greater, ops[1], lesser_register, gap)

    def _add_fact(self, node: int, fact: Op, bound: int, parameter: float) -> None:
        op, x, _, node_parameter = self._graph.nodes[node]
        # One use of a fused product says nothing about the rounding in another.
        is_fused = op == Op.FUSED_MULTIPLY or (op == Op.SQUARE and node_parameter)
        if op in (Op.CONSTANT, Op.SPLIT_POINT) or is_fused:
            return
        self._pending_facts[node].append((fact, bound, parameter))
        is_upper_bound = fact in (Op.AT_MOST, Op.BELOW)
        if op in ROUNDING_RESIDUALS:
            residual = ROUNDING_RESIDUALS[op][is_upper_bound]
            fact = Op.AT_MOST if is_upper_bound else Op.AT_LEAST
            self._pending_facts[x].append((fact, self.get_register(node), residual))
            self._rounding_constraints.append(x)
        elif op == Op.ABSOLUTE and is_upper_bound:
            self._pending_facts[x].append((Op.WITHIN, self.get_register(node), 0.0))
            self._constraints.append(x)
        else:
            self._constraints.append(node)

    def _compute(self, node: int) -> int:
        op, x, y, parameter = self._graph.nodes[node]
        if op == Op.CONSTANT:
            return self._get_constant_register(parameter)
        if op == Op.INPUT:
            symbol = self._symbols.index(int(parameter)) if parameter in self._symbols else -1
            return self._emit(op, self._get_constant_register(0.0), symbol, parameter)
        return self._emit(op, self.get_register(x), self.get_register(y), parameter)

    def _emit(self, op: Op, x: int, y: int, parameter: float = 0.0) -> int:
        register = len(self.instructions) * self._register_size
        is_affine = op not in _INTERVAL_OPS and (x in self._affine or y in self._affine)
        if is_affine or (op == Op.INPUT and y >= 0):
            self._affine.add(register)
        self.instructions.append((op, register, x, y, is_affine, parameter))
        return register
