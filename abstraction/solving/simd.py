"""Vectors of four float64 values for compiled loops, which LLVM does not vectorise by itself.

The functions are numba intrinsics, so only compiled code can call them. They take flat indices
into C-contiguous arrays, and check no bounds.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def _define(return_type: types.Type) -> Callable[[Callable[..., ir.Value]], Any]:
    """Make an intrinsic of a function from an IR builder and IR values to an IR value.

    Callers omit the builder. An array arrives as its data pointer.
    """

    def decorate(generate: Callable[..., ir.Value]) -> Any:
        def generate_call(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
            arguments = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            result = generate(builder, *arguments)
            return context.get_dummy_value() if return_type is types.none else result

        @wraps(generate)
        def infer_type(typing_context: Any, *argument_types: types.Type) -> Any:
            return return_type(*argument_types), generate_call

        return intrinsic(infer_type)

    return decorate


def _get_vector_pointer(builder: Any, data: ir.Value, index: ir.Value) -> ir.Value:
    vector_type = ir.VectorType(data.type.pointee, LANES)
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())


def _pack(builder: Any, scalars: list[ir.Value]) -> ir.Value:
    vector = _VECTOR(None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INDEX(lane))
    return vector


def _get_element_pointers(
    builder: Any, data: ir.Value, indices: ir.Value, offset: ir.Value
) -> list[ir.Value]:
    first = builder.gep(indices, [offset])
    loaded = (builder.load(builder.gep(first, [_INDEX(lane)])) for lane in range(LANES))
    return [builder.gep(data, [builder.zext(index, ir.IntType(64))]) for index in loaded]


@_define(_vector)
def broadcast(builder: Any, scalar: ir.Value) -> ir.Value:
    """Return a vector with the float `scalar` in each lane."""
    return _pack(builder, [builder.fpext(scalar, _VECTOR.element)] * LANES)


@_define(_vector)
def load(builder: Any, data: ir.Value, index: ir.Value) -> ir.Value:
    """Return ``data[index : index + LANES]``, for floats or unsigned integers below 2 ** 31."""
    vector = builder.load(_get_vector_pointer(builder, data, index), align=1)
    if isinstance(data.type.pointee, ir.IntType):
        return builder.sitofp(builder.zext(vector, ir.VectorType(_INDEX, LANES)), _VECTOR)
    return builder.fpext(vector, _VECTOR)


@_define(types.none)
def store(builder: Any, data: ir.Value, index: ir.Value, vector: ir.Value) -> None:
    """Set ``data[index : index + LANES] = vector``."""
    builder.store(vector, _get_vector_pointer(builder, data, index), align=1)


@_define(_vector)
def gather(builder: Any, data: ir.Value, indices: ir.Value, offset: ir.Value) -> ir.Value:
    """Return ``data[indices[offset : offset + LANES]]``, for uint32 `indices`."""
    pointers = _get_element_pointers(builder, data, indices, offset)
    return _pack(builder, [builder.load(pointer) for pointer in pointers])


@_define(types.none)
def scatter(
    builder: Any, data: ir.Value, indices: ir.Value, offset: ir.Value, vector: ir.Value
) -> None:
    """Set ``data[indices[offset : offset + LANES]] = vector``, for uint32 `indices`."""
    for lane, pointer in enumerate(_get_element_pointers(builder, data, indices, offset)):
        builder.store(builder.extract_element(vector, _INDEX(lane)), pointer)


@_define(_vector)
def multiply_add(builder: Any, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """Return ``x * y + z``, fused where the processor can."""
    return builder.fadd(builder.fmul(x, y, flags=["contract"]), z, flags=["contract"])


@_define(_vector)
def maximum(builder: Any, x: ir.Value, y: ir.Value) -> ir.Value:
    """Return the larger of `x` and `y` in each lane."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_define(_vector)
def distance(builder: Any, x: ir.Value, y: ir.Value) -> ir.Value:
    """Return ``abs(x - y)``."""
    signature = ir.FunctionType(_VECTOR, [_VECTOR])
    absolute = builder.module.declare_intrinsic(f"llvm.fabs.v{LANES}f64", fnty=signature)
    return builder.call(absolute, [builder.fsub(x, y)])


@_define(_vector)
def select_equal(
    builder: Any, x: ir.Value, y: ir.Value, if_equal: ir.Value, otherwise: ir.Value
) -> ir.Value:
    """Return ``where(x == y, if_equal, otherwise)``."""
    return builder.select(builder.fcmp_ordered("==", x, y), if_equal, otherwise)


@_define(types.uint8)
def compare_less(builder: Any, x: ir.Value, y: ir.Value) -> ir.Value:
    """Return a mask whose bit i is set if ``x[i] < y[i]``."""
    bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(8))


@_define(types.float64)
def extract(builder: Any, vector: ir.Value, lane: ir.Value) -> ir.Value:
    """Return ``vector[lane]``."""
    return builder.extract_element(vector, lane)
