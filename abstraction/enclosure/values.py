"""Symbolic numbers, whose operators record what numba's compiled code computes."""

import math
import sys
from collections.abc import Callable, Sequence
from enum import IntEnum
from fractions import Fraction
from typing import Any

import numpy as np

from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.graph import is_power_of_two
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.registers import EPSILON
from abstraction.enclosure.rules import LIBRARY_ERROR
from abstraction.enclosure.tracing import get_trace

INTEGER_LIMIT = 2.0**53  # below it, float64 arithmetic on integers is exact
QUOTIENT_LIMIT = 2.0**50  # below it, the floor division of floats is exact
FLOAT32_LIBRARY_ERROR = 2.0**-18
FLOAT32_EPSILON = 2.0**-23
SCALAR_TYPES = (int, float, np.integer, np.floating, np.bool_)


class Kind(IntEnum):
    """The type of a number in compiled code."""

    BOOL = 0
    SMALL_INT = 1  # fewer than 64 bits
    INT = 2
    FLOAT32 = 3  # or float64: numba unifies the types that a variable has on all paths
    FLOAT = 4


def _define_operator(
    function: Callable[["Value", "Value"], "Value"], reflected: bool = False
) -> Callable[["Value", "Number"], "Value"]:
    def apply(self: "Value", other: "Number") -> "Value":
        if type(other) is not Value:
            if not isinstance(other, SCALAR_TYPES):
                return NotImplemented
            other = to_value(other)
        x, y = (other, self) if reflected else (self, other)
        # Each path repeats the operations before its last branch.
        key = function, x.node, x.kind, x.addend, y.node, y.kind, y.addend
        return get_trace().call_cached(key, function, x, y)

    return apply


def _define_operators(
    function: Callable[["Value", "Value"], "Value"],
) -> tuple[Callable[["Value", "Number"], "Value"], Callable[["Value", "Number"], "Value"]]:
    return _define_operator(function), _define_operator(function, reflected=True)


def get_kind(dtype: np.dtype) -> Kind:
    """Return the `Kind` of a numpy dtype, or raise `EnclosureError` if it has no rules."""
    if dtype.kind == "b":
        return Kind.BOOL
    if dtype.kind == "i":
        return Kind.INT if dtype.itemsize == 8 else Kind.SMALL_INT
    if dtype in (np.float32, np.float64):
        return Kind.FLOAT32 if dtype == np.float32 else Kind.FLOAT
    raise EnclosureError(f"numbers of type {dtype} have no enclosure rules")


def to_value(number: object) -> "Value":
    """Return `number` as a `Value`, or raise `EnclosureError` if it is not a number."""
    if type(number) is Value:
        return number
    if not isinstance(number, SCALAR_TYPES):
        raise EnclosureError(f"expected a number, got {type(number).__name__}")
    if isinstance(number, np.generic):
        kind = get_kind(number.dtype)
    elif isinstance(number, int):
        kind = Kind.BOOL if isinstance(number, bool) else Kind.INT
    else:
        kind = Kind.FLOAT
    graph = get_trace().graph
    if kind >= Kind.FLOAT32 or abs(int(number)) < INTEGER_LIMIT:
        return Value(graph.add_constant(float(number)), kind)
    # A large integer is unknown. The parameter keeps different ones apart.
    return Value(graph.add(Op.INTERVAL, graph.add_constant(math.nan), None, int(number)), kind)


def record(op: Op, x: "Value", y: "Value | None" = None, parameter: float = 0.0) -> "Value":
    """Record `op` as an operation on float64 values."""
    return Value(get_trace().add(op, x.node, y.node if y is not None else None, parameter))


def _promote(x: "Value", y: "Value") -> tuple["Value", "Value", Kind]:
    """Return the operands as compiled code converts them, and the kind of an arithmetic result."""
    kind = max(x.kind, y.kind)
    if kind == Kind.FLOAT32:
        x, y = (value if value.kind == kind else finish(value, kind) for value in (x, y))
    elif kind == Kind.SMALL_INT:
        raise EnclosureError("arithmetic on integers of fewer than 64 bits has no enclosure rule")
    return x, y, max(kind, Kind.INT)


def finish(result: "Value", kind: Kind) -> "Value":
    """Allow for the overflow and the rounding of a float64 `result` that is computed as `kind`."""
    if kind == Kind.FLOAT32:
        result = record(Op.ROUND_TO_FLOAT32, result, parameter=1.0)
    elif kind <= Kind.INT:
        result = record(Op.CHECK_MAGNITUDE, result, parameter=INTEGER_LIMIT)
    return Value(result.node, kind)


def finish_inexact(result: "Value", *operands: "Value") -> "Value":
    """Allow for a library function that numba may evaluate in float32."""
    kinds = {operand.kind for operand in operands}
    if Kind.FLOAT in kinds or kinds == {Kind.INT}:
        return result
    return finish(record(Op.WIDEN_RELATIVE, result, None, FLOAT32_LIBRARY_ERROR), Kind.FLOAT32)


def _combine(op: Op, x: "Value", y: "Value") -> "Value":
    x, y, kind = _promote(x, y)
    return finish(Value(get_trace().add(op, x.addend, y.addend)), kind)


def _multiply(x: "Value", y: "Value") -> "Value":
    is_exact = Kind.BOOL in (x.kind, y.kind)
    x, y, kind = _promote(x, y)
    factors = [factor for factor in (x.constant, y.constant) if factor is not None]
    is_square = x.node == y.node and not factors
    product = record(Op.SQUARE if is_square else Op.MULTIPLY, x, y)
    if product.constant is not None and all(map(math.isfinite, factors)):
        is_exact |= math.prod(map(Fraction, factors)) == product.constant
    if is_exact or kind == Kind.INT or any(map(is_power_of_two, factors)):
        return finish(product, kind)
    fused = record(Op.SQUARE, x, y, 1.0) if is_square else record(Op.FUSED_MULTIPLY, x, y)
    return finish(fused, kind) if kind == Kind.FLOAT32 else Value(product.node, kind, fused.node)


def _divide(x: "Value", y: "Value") -> "Value":
    x, y, kind = _promote(x, y)
    return finish(record(Op.DIVIDE, x, y), Kind.FLOAT if kind == Kind.INT else kind)


def _compute_floor_quotient(x: "Value", y: "Value") -> "Value":
    x, y, kind = _promote(x, y)
    if y < 0:
        return _compute_floor_quotient(-x, -y)
    limit = 2.0**20 if kind == Kind.FLOAT32 else QUOTIENT_LIMIT
    quotient = record(Op.FLOOR_QUOTIENT, x, y, limit)
    get_trace().split_integer(quotient.node)
    return Value(quotient.node, kind)


def _compute_remainder(x: "Value", y: "Value") -> "Value":
    x, y, kind = _promote(x, y)
    if y < 0:
        return -_compute_remainder(-x, -y)
    if x.constant is not None and y.constant and kind != Kind.FLOAT32:
        remainder = x.constant % y.constant
        if math.isfinite(remainder):
            return Value(to_value(remainder).node, kind)
    # Compiled code rounds the exact remainder once, as a fused multiply-add does.
    multiple = record(Op.FUSED_MULTIPLY, _compute_floor_quotient(x, y), y)
    result = record(Op.AT_LEAST, record(Op.SUBTRACT, x, multiple), to_value(0.0))
    # The kind of an integer divisor may be float in compiled code, but its value is the same.
    return finish(record(Op.AT_MOST, result, y, -1.0 if kind == Kind.INT else 0.0), kind)


def _raise_to_integer(x: "Value", exponent: int) -> "Value":
    """Return `x ** exponent` by repeated squaring, for an exponent above 0."""
    if exponent == 1:
        return x
    half = _raise_to_integer(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _raise_to_power(x: "Value", y: "Value") -> "Value":
    if y.kind <= Kind.INT:
        exponent: float | None = y.__index__()
    else:
        exponent = y.constant
    if exponent is None or exponent % 1 != 0:
        return finish_inexact(get_trace().compute_real_power(x, y), x, y)
    kind = _promote(x, y)[2]
    if exponent == 0:
        return Value(to_value(1).node, kind)
    if kind == Kind.INT:
        if exponent < 0:
            raise EnclosureError("an integer to a negative integer power has no enclosure rule")
        return _raise_to_integer(finish(x, kind), int(exponent))
    # numba either squares repeatedly, with one rounding for each factor, or calls pow.
    error = 2 * abs(exponent) * (FLOAT32_EPSILON if kind == Kind.FLOAT32 else EPSILON)
    if error > 0.1:
        raise EnclosureError(f"the exponent {exponent:g} is too large for an enclosure")
    result = _raise_to_integer(Value(x.node), abs(int(exponent)))
    if exponent in (1, 2) and y.kind <= Kind.INT:
        result = Value(result.addend)  # pow is rounded up or down
    else:
        result = 1.0 / result if exponent < 0 else result
        error += LIBRARY_ERROR * (1 if y.kind <= Kind.INT else 2)
        result = record(Op.WIDEN_RELATIVE, result, None, error)
    return finish_inexact(result, x, y) if kind == Kind.FLOAT32 else result


def _compare(op: Op, x: "Value", y: "Value") -> "Value":
    trace = get_trace()
    if max(x.kind, y.kind) == Kind.FLOAT32:
        x, y, _ = _promote(x, y)
    if op == Op.LESS and y.constant == math.inf:
        return _compare(Op.LESS_EQUAL, x, to_value(sys.float_info.max))
    if op == Op.LESS and x.constant == -math.inf:
        return _compare(Op.LESS_EQUAL, to_value(-sys.float_info.max), y)
    dependencies = trace.graph.dependencies
    if dependencies[x.node] & dependencies[y.node] & trace.symbol_mask:
        # The rounded difference has the sign of the exact one, and its affine form can cancel.
        return Value(trace.add(op, trace.add(Op.SUBTRACT, x.node, y.node), 0), Kind.BOOL)
    return Value(trace.add(op, x.node, y.node), Kind.BOOL)


def _apply_bitwise(name: str, x: "Value", y: "Value") -> "Value":
    if max(x.kind, y.kind) > Kind.INT:
        raise EnclosureError(f"the operator {name} needs booleans or integers")
    if x.kind == y.kind == Kind.BOOL and name in ("and", "or", "xor"):
        if name == "xor":
            return x != y
        return Value(record(Op.AND if name == "and" else Op.OR, x, y).node, Kind.BOOL)
    _promote(x, y)
    if "shift" in name and not 0 <= y.__index__() < 64:
        raise EnclosureError("a shift by less than 0 or more than 63 bits has no enclosure rule")
    return to_value(getattr(x.__index__(), f"__{name}__")(y.__index__()))


def select_extremum(op: Op, x: "Value", y: "Value", variant: float = 0.0) -> "Value":
    """Return the result of `Op.MINIMUM` or `Op.MAXIMUM`, in the common kind of its operands.

    Functions that treat NaN differently have different values of `variant`, and so of the node.
    """
    kind = max(x.kind, y.kind)
    if kind == Kind.FLOAT32:
        x, y, _ = _promote(x, y)
    if kind == Kind.BOOL:
        op = Op.AND if op == Op.MINIMUM else Op.OR
    return Value(record(op, x, y, variant).node, kind)


def round_to_integer(op: Op, x: "Value", to_int: bool) -> "Value":
    """Return the result of a rounding `op`, as an int64 or in the kind of `x`."""
    if x.kind <= Kind.INT:
        return Value(x.node, Kind.INT) if to_int else x
    result = record(op, x, None, INTEGER_LIMIT if to_int else math.inf)
    get_trace().split_integer(result.node)
    return Value(result.node, Kind.INT if to_int else x.kind)


class Value:
    """A number in a traced function.

    Parameters
    ----------
    node : int
        Its node in the graph of the active trace.
    kind : Kind
        Its type in compiled code.
    addend : int, optional
        The node to use in a sum. For a product it includes the unrounded value, which a fused
        multiply-add would use.
    """

    __slots__ = ("addend", "kind", "node")
    __array_ufunc__ = None  # numpy's scalars defer to the reflected operators

    def __init__(self, node: int, kind: Kind = Kind.FLOAT, addend: int | None = None) -> None:
        self.node = node
        self.kind = kind
        self.addend = node if addend is None else addend

    @property
    def constant(self) -> float | None:
        """The value, if it depends on no input and has no error."""
        return get_trace().graph.constants[self.node]

    __add__, __radd__ = _define_operators(lambda x, y: _combine(Op.ADD, x, y))
    __sub__, __rsub__ = _define_operators(lambda x, y: _combine(Op.SUBTRACT, x, y))
    __mul__, __rmul__ = _define_operators(_multiply)
    __truediv__, __rtruediv__ = _define_operators(_divide)
    __floordiv__, __rfloordiv__ = _define_operators(_compute_floor_quotient)
    __mod__, __rmod__ = _define_operators(_compute_remainder)
    __pow__, __rpow__ = _define_operators(_raise_to_power)
    __and__, __rand__ = _define_operators(lambda x, y: _apply_bitwise("and", x, y))
    __or__, __ror__ = _define_operators(lambda x, y: _apply_bitwise("or", x, y))
    __xor__, __rxor__ = _define_operators(lambda x, y: _apply_bitwise("xor", x, y))
    __lshift__, __rlshift__ = _define_operators(lambda x, y: _apply_bitwise("lshift", x, y))
    __rshift__, __rrshift__ = _define_operators(lambda x, y: _apply_bitwise("rshift", x, y))
    __lt__, __gt__ = _define_operators(lambda x, y: _compare(Op.LESS, x, y))
    __le__, __ge__ = _define_operators(lambda x, y: _compare(Op.LESS_EQUAL, x, y))
    __eq__ = _define_operator(lambda x, y: _compare(Op.EQUAL, x, y))  # type: ignore[assignment]
    __ne__ = _define_operator(lambda x, y: ~_compare(Op.EQUAL, x, y))  # type: ignore[assignment]

    def __pos__(self) -> "Value":
        return self if self.kind > Kind.INT else self + 0

    def __neg__(self) -> "Value":
        trace = get_trace()
        kind = _promote(self, self)[2]
        return Value(trace.add(Op.NEGATE, self.node), kind, trace.add(Op.NEGATE, self.addend))

    def __abs__(self) -> "Value":
        if self.kind == Kind.BOOL:
            return self
        return Value(record(Op.ABSOLUTE, self).node, _promote(self, self)[2])

    def __invert__(self) -> "Value":
        if self.kind == Kind.BOOL:
            return Value(record(Op.NOT, self).node, Kind.BOOL)
        return -self - 1

    def __bool__(self) -> bool:
        return get_trace().decide(self.to_boolean().node)

    def to_boolean(self) -> "Value":
        """Return whether the value is not 0, without a decision."""
        return self if self.kind == Kind.BOOL else self != 0

    def __index__(self) -> int:
        """Fork into one path for each value of an integer, by exponential and binary search."""
        constant = self.constant
        if self.kind > Kind.INT:
            raise EnclosureError("an index or a loop count must be an integer, not a float")
        if constant is not None and math.isfinite(constant):
            return int(constant)
        if get_trace().symbolic_action is not None:
            raise EnclosureError("an index cannot be decided for all actions at once")
        if self < 0:
            return -(-Value(self.node, Kind.INT)).__index__()
        lower = 0
        upper = 1
        while not self < upper:
            if upper >= INTEGER_LIMIT / 2:
                raise EnclosureError("an index or a loop count is unbounded")
            lower = upper
            upper *= 2
        while upper - lower > 1:
            middle = (lower + upper) // 2
            if self < middle:
                upper = middle
            else:
                lower = middle
        return lower

    def __float__(self) -> float:
        raise EnclosureError("this function has no enclosure rule")


type Number = Value | float


def is_symbolic_action(key: object, length: int) -> bool:
    """Return whether `key` stands for every action's index, and these are all below `length`."""
    action = get_trace().symbolic_action
    if action is None or not isinstance(key, Value):
        return False
    return key.node == action[0] and action[1] <= length


def select_by_action(rows: Sequence[Any]) -> Any:
    """Return `rows[action]` for the symbolic action. A row is a constant or a tuple of rows."""
    trace = get_trace()
    rows = list(rows)[: trace.symbolic_action[1] if trace.symbolic_action else 0]
    if all(isinstance(row, Table) for row in rows):
        return tuple(map(select_by_action, zip(*rows, strict=True)))
    values = list(map(to_value, rows))
    if len({value.kind for value in values}) > 1 or None in (value.constant for value in values):
        raise EnclosureError("only constants of one type can be selected for all actions at once")
    nodes = tuple(value.node for value in values)
    return Value(trace.graph.add_action_constant(nodes), values[0].kind)


class Table(tuple):
    """A constant tuple, which the symbolic action can index."""

    def __getitem__(self, key: Any) -> Any:
        if not is_symbolic_action(key, len(self)):
            return super().__getitem__(key)
        if "selection" not in vars(self):
            self.selection = select_by_action(self)
        return self.selection
