"""One run of a Python function on symbolic values, along one path through its branches."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.graph import Graph
from abstraction.enclosure.opcodes import Op

MAX_OPERATIONS = 200_000  # on one path
MAX_DECISIONS = 4096  # on one path
MAX_INTEGER_SPLITS = 6  # on one path

_active: ContextVar["Trace"] = ContextVar("trace")
get_trace = _active.get


class PathLimitError(Exception):
    """The path has more than `MAX_DECISIONS` decisions, so its result is unknown."""


class Trace:
    """Records operations in a graph, and chooses the branch at each undecided condition.

    Parameters
    ----------
    graph : Graph
        Receives the operations.
    symbol_mask : int
        The bit mask of the inputs on which affine forms depend.
    noise_mask : int
        The bit mask of the inputs that are noise.
    prefix : sequence of bool
        The outcomes of the first decisions.
    point : sequence of float
        A value for each input. Later decisions follow it, so that the path is probably feasible.
    compute_real_power : callable
        The rule of `**` for a real exponent, which is itself written with the other operators.

    Attributes
    ----------
    decisions : list of (int, bool)
        The condition and the outcome of each decision so far.
    symbolic_action : (int, int) or None
        The node of the action's index and the number of actions, if all are traced at once.
    """

    def __init__(
        self,
        graph: Graph,
        symbol_mask: int,
        noise_mask: int,
        prefix: Sequence[bool],
        point: Sequence[float],
        compute_real_power: Callable[[Any, Any], Any],
    ) -> None:
        self.graph = graph
        self.symbol_mask = symbol_mask
        self.noise_mask = noise_mask
        self.compute_real_power = compute_real_power
        self.decisions: list[tuple[int, bool]] = []
        self.symbolic_action: tuple[int, int] | None = None
        self.operation_count = 0
        self._prefix = prefix
        self._estimates = {graph.add_input(index): value for index, value in enumerate(point)}
        self._facts: dict[int, bool] = {}
        self._split_count = 0
        self._query_count = 0  # calls whose effect depends on the path

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the trace on which symbolic values record their operations."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def add(self, op: Op, x: int, y: int | None = None, parameter: float = 0.0) -> int:
        """Record an operation, and return its node."""
        self.count_operation()
        return self.graph.add(op, x, y, parameter)

    def call_cached[T](self, key: Hashable, function: Callable[..., T], *arguments: object) -> T:
        """Call `function`. Later paths reuse its result, if that did not depend on this one."""
        entry = self.graph.results.get(key)
        if entry is not None:
            self.count_operation(entry[1])
            return entry[0]
        operation_count = self.operation_count
        query_count = self._query_count
        result = function(*arguments)
        if self._query_count == query_count:
            self.graph.results[key] = result, self.operation_count - operation_count
        return result

    def count_operation(self, count: int = 1) -> None:
        """Raise `EnclosureError` if the path has more than `MAX_OPERATIONS` operations."""
        self.operation_count += count
        if self.operation_count > MAX_OPERATIONS:
            raise EnclosureError(f"a path has more than {MAX_OPERATIONS:,} operations")

    def has_symbols(self, node: int) -> bool:
        """Return whether the affine form of `node` can have a coefficient other than 0."""
        return bool(self.graph.dependencies[node] & self.symbol_mask)

    def decide(self, condition: int) -> bool:
        """Return the value of the boolean node `condition` on this path."""
        self.count_operation()
        constant = self.graph.constants[condition]
        if constant is not None:
            return bool(constant)
        self._query_count += 1
        if self.graph.nodes[condition].op == Op.NOT:
            return not self.decide(self.graph.nodes[condition].x)
        if condition not in self._facts:
            depth = len(self.decisions)
            if depth >= MAX_DECISIONS:
                raise PathLimitError
            if depth < len(self._prefix):
                outcome = self._prefix[depth]
            else:
                outcome = bool(self.graph.estimate(condition, self._estimates))
            self.decisions.append((condition, outcome))
            self._facts.update(self.graph.iterate_implications(condition, outcome))
        return self._facts[condition]

    def split_integer(self, node: int) -> None:
        """Fork where the integer `node` has two values, as it has where an angle wraps."""
        self._query_count += self.has_symbols(node)
        if self.has_symbols(node) and self._split_count < MAX_INTEGER_SPLITS:
            self._split_count += 1
            self.decide(self.add(Op.LESS_EQUAL, node, self.add(Op.SPLIT_POINT, node)))
