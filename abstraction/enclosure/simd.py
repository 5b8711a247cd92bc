"""Python operators that emit LLVM vector instructions, in which the enclosure rules are written.

numba takes several seconds to type and vectorise the same rules as ordinary loops.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

LANE_COUNT = 8  # boxes that one instruction processes

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)


@dataclass(frozen=True)
class Emitter:
    """The function that is being generated."""

    context: BaseContext
    builder: ir.IRBuilder

    def convert(self, value: "Vector | float") -> "Vector":
        """Return `value` as a vector, with a number repeated in each lane."""
        if isinstance(value, Vector):
            return value
        return Vector(self, ir.Constant(VECTOR, [float(value)] * LANE_COUNT))

    def broadcast(self, scalar: ir.Value) -> "Vector":
        """Repeat a run-time float64 in each lane."""
        single = self.builder.insert_element(ir.Constant(VECTOR, None), scalar, INT32(0))
        indices = ir.Constant(ir.VectorType(INT32, LANE_COUNT), None)
        return Vector(self, self.builder.shuffle_vector(single, single, indices))

    def load(self, pointer: ir.Value) -> "Vector":
        """Load `LANE_COUNT` consecutive float64 values."""
        pointer = self.builder.bitcast(pointer, VECTOR.as_pointer())
        return Vector(self, self.builder.load(pointer, align=8))

    def store(self, pointer: ir.Value, value: "Vector | float") -> None:
        """Store `LANE_COUNT` consecutive float64 values."""
        pointer = self.builder.bitcast(pointer, VECTOR.as_pointer())
        self.builder.store(self.convert(value).value, pointer, align=8)

    def sum_over(
        self, count: ir.Value, size: int, get_terms: Callable[[ir.Value], Sequence["Vector"]]
    ) -> list["Vector"]:
        """Sum each of the `size` terms of `get_terms(index)` over `range(count)`."""
        builder = self.builder
        totals = [cgutils.alloca_once_value(builder, self.convert(0).value) for _ in range(size)]
        with cgutils.for_range(builder, count) as loop:
            for total, term in zip(totals, get_terms(loop.index), strict=True):
                builder.store(builder.fadd(builder.load(total), term.value), total)
        return [Vector(self, builder.load(total)) for total in totals]


@dataclass(frozen=True)
class Mask:
    """One boolean for each lane."""

    emitter: Emitter
    value: ir.Value

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.emitter, self.emitter.builder.and_(self.value, other.value))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.emitter, self.emitter.builder.or_(self.value, other.value))

    def select(self, if_true: "Vector | float", if_false: "Vector | float") -> "Vector":
        """Choose one of two values in each lane."""
        values = (self.emitter.convert(value).value for value in (if_true, if_false))
        return Vector(self.emitter, self.emitter.builder.select(self.value, *values))

    def pack(self) -> ir.Value:
        """Return an int64 that has bit i set if lane i is true."""
        builder = self.emitter.builder
        return builder.zext(builder.bitcast(self.value, ir.IntType(LANE_COUNT)), INT64)


def _define_arithmetic(
    name: str, reflected: bool = False
) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def emit(self: "Vector", other: "Vector | float") -> "Vector":
        operands = [self.value, self.emitter.convert(other).value]
        instruction = getattr(self.emitter.builder, name)
        return Vector(self.emitter, instruction(*(operands[::-1] if reflected else operands)))

    return emit


def _define_comparison(symbol: str) -> Callable[["Vector", "Vector | float"], Mask]:
    def emit(self: "Vector", other: "Vector | float") -> Mask:
        operand = self.emitter.convert(other).value
        return Mask(self.emitter, self.emitter.builder.fcmp_ordered(symbol, self.value, operand))

    return emit


@dataclass(frozen=True)
class Vector:
    """One float64 for each lane. Arithmetic is IEEE 754, and a comparison with NaN is false."""

    emitter: Emitter
    value: ir.Value

    __add__ = __radd__ = _define_arithmetic("fadd")
    __mul__ = __rmul__ = _define_arithmetic("fmul")
    __sub__ = _define_arithmetic("fsub")
    __rsub__ = _define_arithmetic("fsub", reflected=True)
    __truediv__ = _define_arithmetic("fdiv")
    __rtruediv__ = _define_arithmetic("fdiv", reflected=True)
    __lt__ = _define_comparison("<")
    __le__ = _define_comparison("<=")
    __gt__ = _define_comparison(">")
    __ge__ = _define_comparison(">=")
    equals = _define_comparison("==")

    def __neg__(self) -> "Vector":
        return Vector(self.emitter, self.emitter.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.call_intrinsic("fabs")

    def call_intrinsic(self, name: str, *others: "Vector") -> "Vector":
        """Apply the LLVM intrinsic `name`, such as "floor" or "fma"."""
        builder = self.emitter.builder
        arguments = [vector.value for vector in (self, *others)]
        signature = ir.FunctionType(VECTOR, [VECTOR] * len(arguments))
        name = f"llvm.{name}.v{LANE_COUNT}f64"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        return Vector(self.emitter, builder.call(function, arguments))

    def call_scalar(self, function: Callable[..., float], *others: "Vector") -> "Vector":
        """Apply numba's implementation of `function` to each lane."""
        context = self.emitter.context
        builder = self.emitter.builder
        vectors = [vector.value for vector in (self, *others)]
        function_type = context.typing_context.resolve_value_type(function)
        signature = function_type.get_call_type(
            context.typing_context, (types.float64,) * len(vectors), {}
        )
        implementation = context.get_function(function_type, signature)
        buffers = [
            builder.bitcast(cgutils.alloca_once_value(builder, vector), VECTOR.element.as_pointer())
            for vector in vectors
        ]
        # Adjacent boxes often have the same arguments, and then share one call.
        previous = [cgutils.alloca_once(builder, INT64) for _ in vectors]
        result = cgutils.alloca_once(builder, VECTOR.element)
        with cgutils.for_range(builder, INT32(LANE_COUNT)) as loop:
            pointers = [builder.gep(buffer, [loop.index]) for buffer in buffers]
            arguments = [builder.load(pointer) for pointer in pointers]
            is_new = builder.icmp_signed("==", loop.index, INT32(0))
            for argument, variable in zip(arguments, previous, strict=True):
                bits = builder.bitcast(argument, INT64)
                is_new = builder.or_(
                    is_new, builder.icmp_signed("!=", bits, builder.load(variable))
                )
                builder.store(bits, variable)
            with builder.if_then(is_new):
                builder.store(implementation(builder, arguments), result)
            builder.store(builder.load(result), pointers[0])
        return self.emitter.load(buffers[0])

    def round_to_float32(self) -> "Vector":
        """Round to the nearest float32, and convert back."""
        builder = self.emitter.builder
        rounded = builder.fptrunc(self.value, ir.VectorType(ir.FloatType(), LANE_COUNT))
        return Vector(self.emitter, builder.fpext(rounded, VECTOR))


def minimum(first: Vector, *others: Vector | float) -> Vector:
    """Return the least operand. If one of two is NaN, the result is the second."""
    for other in others:
        first = (first < other).select(first, other)
    return first


def maximum(first: Vector, *others: Vector | float) -> Vector:
    """Return the greatest operand. If one of two is NaN, the result is the second."""
    for other in others:
        first = (first > other).select(first, other)
    return first
