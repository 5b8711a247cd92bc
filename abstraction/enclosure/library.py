"""The symbolic versions of builtins and of the functions of `math`, `operator` and numpy."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial, reduce
from typing import Any

import numba
import numpy as np

from abstraction.enclosure import arrays, elementary
from abstraction.enclosure.arrays import Array, Conversion, apply_elementwise, create_array
from abstraction.enclosure.elementary import apply_function, scale_inexactly
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.rules import LIBRARY_ERROR
from abstraction.enclosure.tracing import get_trace
from abstraction.enclosure.values import (
    Kind,
    Value,
    finish_inexact,
    record,
    round_to_integer,
    select_extremum,
    to_value,
)

type Function = Callable[..., Any]

_minimum = partial(select_extremum, Op.MINIMUM)
_maximum = partial(select_extremum, Op.MAXIMUM)


class _FloatConversion(Conversion):
    """The builtin `float`. In compiled code it leaves a float32 as it is."""

    def __call__(self, operand: object) -> Value:
        value = to_value(float(operand) if isinstance(operand, str) else operand)
        return value if value.kind == Kind.FLOAT32 else self.convert(value)


def _define_ufunc(function: Callable[..., Value], operand_count: int = 1) -> Function:
    def apply(*operands: Any, out: Array | None = None) -> Array | Value:
        if len(operands) > operand_count:
            out = operands[operand_count]
        result = apply_elementwise(function, *operands[:operand_count])
        if out is None:
            return result
        for operand in operands[:operand_count]:
            arrays.require_no_overlap(operand, out)
        out[...] = result
        return out

    return apply


def _define_inexact(function: Callable[..., Value], operand_count: int = 1) -> Function:
    return _define_ufunc(lambda *values: finish_inexact(function(*values), *values), operand_count)


def _define_extremum(select: Callable[[Value, Value], Value]) -> Function:
    def apply(*operands: Any) -> Value:
        return reduce(select, map(to_value, operands if len(operands) > 1 else operands[0]))

    return apply


def _iterate_range(*limits: Value) -> Iterator[Value]:
    trace = get_trace()
    for index in range(*limits):
        trace.count_operation()
        yield to_value(index)


def _enumerate(items: Iterable[object], start: Value | int = 0) -> Iterator[tuple[Value, object]]:
    return ((to_value(index), item) for index, item in enumerate(items, operator.index(start)))


def _get_length(items: Sized) -> Value:
    return to_value(len(items))


def _sum(items: Iterable[Value], start: Value | int = 0) -> Value:
    return reduce(operator.add, items, to_value(start))


def _round(x: Value, digits: Value | None = None, to_int: bool = True) -> Value:
    if digits is None:
        return round_to_integer(Op.RINT, to_value(x), to_int)
    scale = 10.0 ** operator.index(digits)
    rounded = round_to_integer(Op.RINT, scale_inexactly(x, scale), to_int=False)
    return finish_inexact(scale_inexactly(rounded, 1 / scale), x)


def _round_array(x: object, decimals: Value | None = None) -> Array | Value:
    return apply_elementwise(partial(_round, digits=decimals, to_int=False), x)


def _clip(x: Value, lower: Value, upper: Value) -> Value:
    if lower > upper:  # implementations differ in which bound wins
        raise EnclosureError("np.clip has no enclosure rule for a minimum above the maximum")
    return _minimum(_maximum(x, lower, 3.0), upper, 3.0)


def _clip_array(x: object, lower: object, upper: object) -> Array | Value:
    result = apply_elementwise(_clip, x, lower, upper)
    return create_array(result, x.dtype) if isinstance(x, Array) else result  # as in numba


def _compute_sign(x: Value) -> Value:
    if x > 0:
        return Value(to_value(1).node, x.kind)
    return Value(to_value(-1).node, x.kind) if x < 0 else x


def _compute_fmod(x: Value, y: Value) -> Value:
    return -(-x % abs(y)) if x < 0 else x % abs(y)


def _compute_logarithm(base: float, x: Value) -> Value:
    return scale_inexactly(apply_function(Op.LOG, x), 1 / math.log(base))


def _is_finite(x: Value) -> Value:
    return abs(Value(x.node)) <= sys.float_info.max


def _may_be_special(label: float, x: Value) -> Value:
    """Return `isnan` or `isinf`: false for a known value, and otherwise undecided."""
    return ~_is_finite(x) & Value(record(Op.SIGN_BIT, x, None, label).node, Kind.BOOL)


def _select(condition: Value, x: Value, y: Value) -> Value:
    return create_array([x, y])[0 if condition else 1]  # type: ignore[return-value]


def _interpolate(x: object, points: Iterable[Value], values: Iterable[Value]) -> Array | Value:
    abscissas = [Value(to_value(point).node) for point in points]
    ordinates = [Value(to_value(value).node) for value in values]
    if not all(map(operator.lt, abscissas, abscissas[1:])):
        raise ValueError("np.interp needs increasing points")

    def interpolate(x: Value) -> Value:
        x = _clip(Value(x.node), abscissas[0], abscissas[-1])
        i = next((i for i in range(len(abscissas) - 2) if x < abscissas[i + 1]), -2)
        slope = (ordinates[i + 1] - ordinates[i]) / (abscissas[i + 1] - abscissas[i])
        result = slope * (x - abscissas[i]) + ordinates[i]
        return record(Op.WIDEN, result, abs(ordinates[i]) + abs(ordinates[i + 1]), LIBRARY_ERROR)

    return apply_elementwise(interpolate, x)


def _compute_norm(vector: Array) -> Value:
    values = list(vector.items.flat)
    return finish_inexact(reduce(elementary.compute_hypot, values, to_value(0.0)), *values)


def _convert_to_array(source: object, dtype: Conversion | None = None) -> Array:
    if isinstance(source, Array) and (dtype is None or dtype.kind == source.dtype.kind):
        return source
    return create_array(source, dtype)


def _define_filled(value: float) -> tuple[Function, Function]:
    """Return the versions of a function such as `np.zeros` and of its `_like` form."""
    return (
        lambda shape, dtype=None: arrays.fill_array(shape, value, dtype),
        lambda array, dtype=None: arrays.fill_array(
            array.shape, Value(to_value(value).node, array.dtype.kind), dtype
        ),
    )


def _create_table() -> dict[object, Function]:
    table: dict[object, Function] = {
        **{function: function for function in (zip, tuple, list, map, reversed, all, any, slice)},
        abs: abs,
        pow: operator.pow,
        divmod: lambda x, y: (to_value(x) // y, to_value(x) % y),
        min: _define_extremum(_minimum),
        max: _define_extremum(_maximum),
        **dict.fromkeys((range, numba.prange), lambda *limits: list(_iterate_range(*limits))),
        numba.literal_unroll: tuple,
        enumerate: _enumerate,
        len: _get_length,
        sum: _sum,
        round: _round,
        print: lambda *_: None,
        float: _FloatConversion(Kind.FLOAT),
        np.float64: Conversion(Kind.FLOAT),
        np.float32: Conversion(Kind.FLOAT32),
        **dict.fromkeys((int, np.int64), Conversion(Kind.INT)),
        **dict.fromkeys((bool, np.bool_), Conversion(Kind.BOOL)),
        math.pow: _define_inexact(lambda x, y: Value(x.node) ** Value(y.node), 2),
        **dict.fromkeys((np.round, np.around), _round_array),
        np.rint: _define_ufunc(partial(round_to_integer, Op.RINT, to_int=False)),
        np.absolute: _define_ufunc(abs),
        np.negative: _define_ufunc(operator.neg),
        np.square: _define_ufunc(lambda x: x * x),
        np.sign: _define_ufunc(_compute_sign),
        np.minimum: _define_ufunc(partial(_minimum, variant=1.0), 2),
        np.maximum: _define_ufunc(partial(_maximum, variant=1.0), 2),
        np.fmin: _define_ufunc(partial(_minimum, variant=2.0), 2),
        np.fmax: _define_ufunc(partial(_maximum, variant=2.0), 2),
        np.clip: _clip_array,
        np.where: _define_ufunc(_select, 3),
        np.logical_and: _define_ufunc(lambda x, y: x.to_boolean() & y.to_boolean(), 2),
        np.logical_or: _define_ufunc(lambda x, y: x.to_boolean() | y.to_boolean(), 2),
        np.logical_not: _define_ufunc(lambda x: ~x.to_boolean()),
        np.interp: _interpolate,
        np.linalg.norm: _compute_norm,
        np.array: create_array,
        np.copy: create_array,
        np.asarray: _convert_to_array,
        np.full: arrays.fill_array,
        **dict.fromkeys((np.dot, np.matmul), arrays.multiply_matrices),
    }
    for name, value in (("zeros", 0.0), ("ones", 1.0), ("empty", math.nan)):
        table[getattr(np, name)], table[getattr(np, f"{name}_like")] = _define_filled(value)
    for name in ("stack", "vstack", "hstack", "concatenate"):
        table[getattr(np, name)] = arrays.rearrange(getattr(np, name))
    for name in ("sum", "mean", "min", "max", "all", "any"):
        table[getattr(np, name)] = getattr(Array, name)
    for ufunc, name in (
        (np.add, "add"),
        (np.subtract, "sub"),
        (np.multiply, "mul"),
        (np.divide, "truediv"),
        (np.floor_divide, "floordiv"),
        (np.remainder, "mod"),
        (np.power, "pow"),
    ):
        table[getattr(operator, name)] = getattr(operator, name)
        table[ufunc] = _define_ufunc(partial(arrays.apply_operator, getattr(operator, name)), 2)
    for op in (Op.FLOOR, Op.CEIL, Op.TRUNC):
        for module in (math, np):
            function = partial(round_to_integer, op, to_int=module is math)
            table[getattr(module, op.name.lower())] = _define_ufunc(function)

    # numpy has most of these under the same names as `math`.
    shared = {
        op.name.lower(): _define_inexact(partial(apply_function, op))
        for op in Op
        if Op.EXP <= op <= Op.ERFC
    } | {
        "sqrt": _define_ufunc(elementary.compute_sqrt),
        "fabs": _define_ufunc(lambda x: abs(x if x.kind > Kind.INT else Value(x.node))),
        "fmod": _define_ufunc(_compute_fmod, 2),
        "copysign": _define_ufunc(elementary.compute_copysign, 2),
        "isfinite": _define_ufunc(_is_finite),
        "isnan": _define_ufunc(partial(_may_be_special, -1.0)),
        "isinf": _define_ufunc(partial(_may_be_special, -2.0)),
        "tan": _define_inexact(elementary.compute_tan),
        "cosh": _define_inexact(elementary.compute_cosh),
        "cbrt": _define_inexact(elementary.compute_cbrt),
        "atan2": _define_inexact(elementary.compute_atan2, 2),
        "hypot": _define_inexact(elementary.compute_hypot, 2),
        "log2": _define_inexact(partial(_compute_logarithm, 2)),
        "log10": _define_inexact(partial(_compute_logarithm, 10)),
        "exp2": _define_inexact(lambda x: elementary.compute_real_power(to_value(2.0), x)),
        "radians": _define_inexact(lambda x: scale_inexactly(x, math.pi / 180)),
        "degrees": _define_inexact(lambda x: scale_inexactly(x, 180 / math.pi)),
    }
    for name, rule in shared.items():
        for module in (math, np):
            if hasattr(module, name):
                table[getattr(module, name)] = rule
    table[np.deg2rad] = shared["radians"]
    table[np.rad2deg] = shared["degrees"]
    return table


LIBRARY = _create_table()
compute_normal_ppf = _define_ufunc(partial(apply_function, Op.NORMAL_PPF))
