"""UPPAAL's expressions, as syntax trees of `abstraction.logic`, which evaluates them.

Python's parser reads the text, since it has the same qualified names, calls and number literals.
Nothing is executed.
"""

import ast
import re
import warnings
from collections.abc import Callable
from itertools import islice

from abstraction.logic.syntax import Constant, Node, Operation, is_numeric, iter_nodes

type Resolver = Callable[[str], Node]  # for a name such as `Car.v[0]`; ValueError if it is unknown

MAX_NODES = 2000
ZERO = Constant(0.0)
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "=",
    ast.NotEq: "!=",
}
# Python's `~` binds as tightly as UPPAAL's `!`.
_PYTHON_SYMBOLS = {"&&": " and ", "||": " or ", "!": "~"}
_UPPAAL_SYMBOLS = {" and ": " && ", " or ": " || ", "~": "!"}


def _apply(operator: str, *operands: Node) -> Node:
    return Operation(operator, operands)


def _round_towards_zero(if_positive: Node, if_negative: Node) -> Node:
    positive = _apply("max", _apply("floor", if_positive), ZERO)
    return _apply("+", positive, _apply("min", _apply("ceil", if_negative), ZERO))


def _round_to_nearest(x: Node) -> Node:
    return _round_towards_zero(_apply("+", x, Constant(0.5)), _apply("-", x, Constant(0.5)))


def _compute_remainder(x: Node, y: Node) -> Node:
    parts = (_apply("max", part, ZERO) for part in (x, _apply("negate", x)))
    return _apply("-", *(_apply("mod", part, _apply("abs", y)) for part in parts))


# By name and argument count: an operator of `abstraction.logic`, or a definition in those.
_FUNCTIONS: dict[tuple[str, int], str | Callable[..., Node]] = {
    **{(name, 1): name for name in ("abs", "sqrt", "exp", "sin", "cos", "tan", "floor", "ceil")},
    **{(name, 2): name for name in ("atan2", "hypot", "pow")},
    ("fabs", 1): "abs",
    ("ln", 1): "log",
    ("fmin", 2): "min",
    ("fmax", 2): "max",
    ("fmod", 2): _compute_remainder,
    ("round", 1): _round_to_nearest,
    ("trunc", 1): lambda x: _round_towards_zero(x, x),
    ("fint", 1): lambda x: _round_towards_zero(x, x),
}


def parse_expression(text: str, resolve: Resolver) -> Node:
    """Return the expression of `text` as a number. Raises `ValueError` with the cause."""
    try:
        return _to_number(_convert(_parse_text(text), resolve))
    except RecursionError:
        raise ValueError(f"cannot evaluate {text!r}: it is nested too deeply") from None


def parse_guard(text: str, resolve: Resolver) -> tuple[Node, list[str]]:
    """Return a condition that the guard `text` implies, and the parts that cannot be evaluated.

    Each such part is replaced by the truth value that enables the edge.
    """
    unevaluated = []

    def relax(node: ast.expr, assumption: bool) -> Node:
        match node:
            case ast.BoolOp(operator, operands):
                parts = (relax(operand, assumption) for operand in operands)
                return _apply("&" if isinstance(operator, ast.And) else "|", *parts)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return _apply("!", relax(operand, not assumption))
        try:
            return _to_truth_value(_convert(node, resolve))
        except ValueError:
            unevaluated.append(_format_text(node))
            return Constant(assumption)

    conditions: list[Node] = []
    is_conjunction = len(split_at_top_level(text, r"\|\||\?|\b(?:or|imply|forall|exists)\b")) == 1
    for conjunct in split_at_top_level(text, r"&&|\band\b") if is_conjunction else [text]:
        try:
            conditions.append(relax(_parse_text(conjunct), True))
        except (ValueError, RecursionError):
            unevaluated.append(conjunct)
    if len(conditions) > 1:
        return _apply("&", *conditions), unevaluated
    return conditions[0] if conditions else Constant(True), unevaluated


def split_at_top_level(text: str, separator: str) -> list[str]:
    """Split `text` at the matches of the pattern `separator` that are outside all brackets."""
    parts = []
    depth = 0
    begin = 0
    for match in re.finditer(rf"(?P<open>[(\[{{])|(?P<close>[)\]}}])|{separator}", text):
        depth += {"open": 1, "close": -1}.get(match.lastgroup or "", 0)
        if match.lastgroup is None and depth == 0:
            parts.append(text[begin : match.start()].strip())
            begin = match.end()
    return [*parts, text[begin:].strip()]


def _parse_text(text: str) -> ast.expr:
    source = re.sub(r"&&|\|\||!(?!=)", lambda match: _PYTHON_SYMBOLS[match[0]], text).strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError(f"cannot evaluate {text!r}: its syntax is not supported") from None


def _format_text(node: ast.expr) -> str:
    return re.sub(" and | or |~", lambda match: _UPPAAL_SYMBOLS[match[0]], ast.unparse(node))


def _convert(node: ast.expr, resolve: Resolver) -> Node:
    operation: str | Callable[..., Node]
    convert_operand = _to_number
    match node:
        case ast.Constant(int() | float() as value) if abs(value) < 1e308:
            return Constant(float(value))
        case ast.Name("true" | "false" as name):
            return Constant(name == "true")
        case ast.BinOp(left, ast.Div(), right) if not (_is_double(left) or _is_double(right)):
            raise ValueError(
                f"{_format_text(node)} may be a division of integers, which truncates "
                "(write 2.0 for 2, or 1.0 * a / b)"
            )
        case ast.BinOp(left, arithmetic, right) if type(arithmetic) in _ARITHMETIC:
            operation = _ARITHMETIC[type(arithmetic)]
            operands = [left, right]
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            operation = _COMPARISONS[type(comparison)]
            operands = [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            operation = "negate"
            operands = [operand]
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            operation = "!"
            operands = [operand]
            convert_operand = _to_truth_value
        case ast.BoolOp(connective, operands):
            operation = "&" if isinstance(connective, ast.And) else "|"
            convert_operand = _to_truth_value
        case ast.Call(ast.Name(name), operands, []) if (name, len(operands)) in _FUNCTIONS:
            operation = _FUNCTIONS[name, len(operands)]
        case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call():
            return resolve(_format_text(node))
        case _:
            raise ValueError(f"cannot evaluate {_format_text(node)!r}: unsupported operator")
    parts = [convert_operand(_convert(operand, resolve)) for operand in operands]
    result = _apply(operation, *parts) if isinstance(operation, str) else operation(*parts)
    if next(islice(iter_nodes(result), MAX_NODES, None), None) is not None:
        raise ValueError(f"cannot evaluate an expression of more than {MAX_NODES} operations")
    return result


def _to_number(node: Node) -> Node:
    return node if is_numeric(node) else _apply("*", node, Constant(1.0))


def _to_truth_value(node: Node) -> Node:
    return _apply("!=", node, ZERO) if is_numeric(node) else node


def _is_double(node: ast.expr) -> bool:
    match node:
        case ast.Constant(float()):
            return True
        case ast.Call(ast.Name(name), arguments):
            return (name, len(arguments)) in _FUNCTIONS and name not in ("abs", "fint")
        case ast.BinOp(left, _, right):
            return _is_double(left) or _is_double(right)
        case ast.UnaryOp(ast.USub(), operand):
            return _is_double(operand)
    return False
