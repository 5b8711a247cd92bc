"""The syntax tree of the property language, and its text form."""

from collections.abc import Iterator
from dataclasses import dataclass

COMPARISONS = ("<", "<=", ">", ">=", "=", "!=")
CONNECTIVES = ("!", "&", "|", "=>", "<=>")
# Operators with a higher precedence bind more tightly. "negate" is the unary minus.
PRECEDENCE = {"=>": 1, "<=>": 2, "|": 3, "&": 4, "!": 5, "+": 7, "-": 7, "*": 8, "/": 8}
PRECEDENCE |= dict.fromkeys(COMPARISONS, 6) | {"negate": 9, "^": 10}
PRIMARY_PRECEDENCE = 11


class UnsupportedFormulaError(ValueError):
    """A well-formed property for which there is no finite automaton within the size limits."""


class AutomatonTooLargeError(UnsupportedFormulaError):
    """A property whose automaton exceeds a size limit."""


@dataclass(frozen=True)
class Constant:
    """A number, `true` or `false`."""

    value: float | bool


@dataclass(frozen=True)
class Variable:
    """The variable in row `index` of an array of observations."""

    name: str
    index: int


@dataclass(frozen=True)
class Label:
    """A quoted label name."""

    name: str


@dataclass(frozen=True)
class Operation:
    """An arithmetic operator, a function, a comparison or a Boolean connective."""

    operator: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Temporal:
    """X, F, G, U, W or R over the steps `lower` to `upper`, both included. None is unbounded."""

    operator: str
    operands: tuple["Node", ...]
    lower: int = 0
    upper: int | None = None


@dataclass(frozen=True)
class Cumulative:
    """The reward path formula C, with an optional step bound and discount factor."""

    steps: int | None = None
    discount: float | None = None


@dataclass(frozen=True)
class LongRun:
    """The reward path formula LRA."""


@dataclass(frozen=True)
class Query:
    """P, R, T or LRA of its one operand, as a value (=?) or compared with a threshold."""

    operator: str
    operands: tuple["Node", ...]
    direction: str | None = None  # "min" or "max"
    comparison: str | None = None
    threshold: float | None = None
    reward_name: str | None = None


type Node = Constant | Variable | Label | Operation | Temporal | Cumulative | LongRun | Query


def get_operands(node: Node) -> tuple[Node, ...]:
    """Return the children of `node`."""
    return node.operands if isinstance(node, Operation | Temporal | Query) else ()


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all its descendants, in the order of the text."""
    yield node
    for operand in get_operands(node):
        yield from iter_nodes(operand)


def contains_type(node: Node, *types: type) -> bool:
    """Return whether `node` or a descendant is an instance of one of `types`."""
    return any(isinstance(descendant, types) for descendant in iter_nodes(node))


def is_numeric(node: Node) -> bool:
    """Return whether `node` has a number as its value, and not a truth value."""
    match node:
        case Constant(value):
            return not isinstance(value, bool)
        case Operation(operator):
            return operator not in COMPARISONS + CONNECTIVES
    return isinstance(node, Variable)


def format_node(node: Node) -> str:
    """Return text that parses to `node`."""
    match node:
        case Constant(value):
            return str(value).lower() if isinstance(value, bool) else _format_number(value)
        case Variable(name):
            return name
        case Label(name):
            return f'"{name}"'
        case Operation():
            return _format_operation(node)
        case Temporal(operator, operands):
            *left, right = (_format_operand(operand, PRIMARY_PRECEDENCE) for operand in operands)
            return " ".join([*left, operator + format_bounds(node.lower, node.upper), right])
        case Cumulative(steps, discount):
            bound = "" if steps is None else f"<={steps}"
            return f"C{bound}" + ("" if discount is None else f"discount={discount!r}")
        case Query():
            name = "" if node.reward_name is None else f'{{"{node.reward_name}"}}'
            test = "=?" if node.comparison is None else f"{node.comparison}{node.threshold!r}"
            operand = format_node(node.operands[0])
            return f"{node.operator}{name}{node.direction or ''}{test} [{operand}]"
    return "LRA"


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_bounds(lower: int, upper: int | None) -> str:
    """Return the text that follows a temporal operator with these step bounds."""
    if upper is None:
        return f">={lower}" if lower else ""
    return f"[{lower},{upper}]" if lower else f"<={upper}"


def _format_operation(node: Operation) -> str:
    if node.operator not in PRECEDENCE:
        return f"{node.operator}({', '.join(map(format_node, node.operands))})"
    precedence = PRECEDENCE[node.operator]
    if len(node.operands) == 1:
        symbol = "!" if node.operator == "!" else "-"
        return symbol + _format_operand(node.operands[0], PRIMARY_PRECEDENCE)
    is_left_associative = node.operator in ("+", "-", "*", "/")
    first = _format_operand(node.operands[0], precedence + (not is_left_associative))
    others = (_format_operand(operand, precedence + 1) for operand in node.operands[1:])
    return f" {node.operator} ".join([first, *others])


def _format_operand(node: Node, min_precedence: int) -> str:
    precedence = 0 if isinstance(node, Temporal) else PRIMARY_PRECEDENCE
    if isinstance(node, Operation):
        precedence = PRECEDENCE.get(node.operator, PRIMARY_PRECEDENCE)
    return f"({format_node(node)})" if precedence < min_precedence else format_node(node)
