"""Converts states, actions and noise between types, tuples and arrays, in compiled code.

These emit their few instructions directly. As jitted functions, they would double the compile time
of a kernel. They also fail to compile for a tuple of the wrong length, which would otherwise be
written past the end of an array. The argument `like` only provides a length and a type.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def is_number(numba_type: types.Type) -> bool:
    return isinstance(numba_type, types.Float | types.Integer | types.Boolean)


def is_state(numba_type: types.Type, length: int) -> bool:
    is_tuple = isinstance(numba_type, types.BaseTuple)
    return is_tuple and len(numba_type) == length and all(map(is_number, numba_type))


def is_step_result(numba_type: types.Type, length: int) -> bool:
    """Return whether `numba_type` is a state, a reward, a flag and optionally an integer."""
    if not isinstance(numba_type, types.BaseTuple) or len(numba_type) not in (3, 4):
        return False
    state, reward, *flags = numba_type.types
    are_integers = all(isinstance(flag, types.Integer | types.Boolean) for flag in flags)
    return is_state(state, length) and is_number(reward) and are_integers


@intrinsic
def cast_state(typing_context: Any, state: types.Type, like: types.Type) -> Any:
    """Return `state` in the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], state, like)

    return like(state, like), emit


@intrinsic
def round_state(typing_context: Any, state: types.Type, like: types.Type) -> Any:
    """Return `state` as float64, rounded to the precision of `like`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_rounding(context, builder, arguments[0], state, like)

    return (_get_float_tuple(like)(state, like), emit) if is_state(state, len(like)) else None


@intrinsic
def unpack_step(typing_context: Any, result: types.Type, like: types.Type) -> Any:
    """Return the `result` of a kernel's step as (rounded state, reward, terminated, detail)."""
    unpacked = types.Tuple([_get_float_tuple(like), types.float64, types.boolean, types.int64])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = cgutils.unpack_tuple(builder, arguments[0])
        converted = [_emit_rounding(context, builder, items[0], result[0], like)]
        converted += [
            context.cast(builder, items[j], result[j], unpacked[j]) for j in range(1, len(items))
        ]
        converted.append(context.get_constant(types.int64, 0))  # the default detail
        return context.make_tuple(builder, unpacked, converted[:4])

    return (unpacked(result, like), emit) if is_step_result(result, len(like)) else None


@intrinsic
def cast_bool(typing_context: Any, value: types.Type) -> Any:
    """Return `bool(value)` for a number. It rejects the None of a missing `return`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], value, types.boolean)

    return (types.boolean(value), emit) if is_number(value) else None


@intrinsic
def load_column(typing_context: Any, array: types.Type, index: types.Type, like: types.Type) -> Any:
    """Return `array[:, index]` as a tuple in the type of `like`."""
    return like(array, types.intp, like), _emit_column_load


@intrinsic
def load_action(typing_context: Any, table: types.Type, index: types.Type, like: types.Type) -> Any:
    """Return `table[:, index]` if `like` is a tuple, and otherwise `index` as an int64."""
    if isinstance(like, types.BaseTuple):
        return like(table, types.intp, like), _emit_column_load

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[1]

    return types.int64(table, types.int64, like), emit


@intrinsic
def store_column(
    typing_context: Any, array: types.Type, index: types.Type, values: types.Type
) -> Any:
    """Assign `array[:, index] = values`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for j, pointer in enumerate(_emit_column_pointers(context, builder, signature, arguments)):
            value = builder.extract_value(arguments[2], j)
            builder.store(context.cast(builder, value, values[j], array.dtype), pointer)
        return context.get_dummy_value()

    return types.none(array, types.intp, values), emit


def _get_float_tuple(like: types.Type) -> types.Type:
    return types.UniTuple(types.float64, len(like))


def _emit_rounding(
    context: Any, builder: Any, value: Any, value_type: types.Type, like: types.Type
) -> Any:
    narrowed = context.cast(builder, value, value_type, like)
    return context.cast(builder, narrowed, like, _get_float_tuple(like))


def _emit_column_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, _, like = signature.args
    values = [
        context.cast(builder, builder.load(pointer), array_type.dtype, like[j])
        for j, pointer in enumerate(_emit_column_pointers(context, builder, signature, arguments))
    ]
    return context.make_tuple(builder, like, values)


def _emit_column_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    array_type, _, like = signature.args
    array = context.make_array(array_type)(context, builder, arguments[0])
    rows = [context.get_constant(types.intp, j) for j in range(len(like))]
    return [
        cgutils.get_item_pointer(context, builder, array_type, array, [row, arguments[1]])
        for row in rows
    ]
