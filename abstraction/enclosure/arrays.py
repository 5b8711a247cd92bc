"""Small numpy arrays of symbolic numbers."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.registers import EPSILON
from abstraction.enclosure.values import (
    FLOAT32_EPSILON,
    Kind,
    Value,
    finish,
    get_kind,
    is_symbolic_action,
    record,
    round_to_integer,
    select_by_action,
    select_extremum,
    to_value,
)


class Conversion:
    """A numeric type such as `np.float32`, which is both a function and a dtype."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def __call__(self, operand: object) -> "Array | Value":
        return apply_elementwise(self.convert, operand)

    def convert(self, value: Value) -> Value:
        """Convert one number."""
        if self.kind == Kind.BOOL:
            return value.to_boolean()
        if self.kind == Kind.INT:
            return round_to_integer(Op.TRUNC, value, to_int=True)
        if self.kind == Kind.FLOAT32:
            return Value(record(Op.ROUND_TO_FLOAT32, value).node, Kind.FLOAT32)
        if self.kind == Kind.SMALL_INT:
            raise EnclosureError("integers of fewer than 64 bits have no enclosure rule")
        return Value(value.node, Kind.FLOAT, value.addend)


class ImplicitConversion(Conversion):
    """The dtype of an array that was inferred. numba may have inferred a wider one."""

    def convert(self, value: Value) -> Value:
        if value.kind == self.kind:
            return value
        if self.kind == Kind.FLOAT32:
            return finish(value, Kind.FLOAT32)
        if value.kind > self.kind:
            raise EnclosureError("storing a wider type in an array of integers has no rule")
        return super().convert(value)


def _to_items(operand: object) -> np.ndarray:
    """Return a number, a nested sequence or an `Array` as an object array of `Value`."""
    if isinstance(operand, Array):
        return operand.items
    if isinstance(operand, list | tuple):
        return np.stack([_to_items(item) for item in operand]) if operand else np.empty(0, object)
    items = np.empty((), object)
    items[()] = to_value(operand)
    return items


def _wrap(items: np.ndarray | Value) -> "Array | Value":
    if isinstance(items, Value):
        return items
    return Array(items) if items.ndim else items.item()


def apply_elementwise(function: Callable[..., Value], *operands: object) -> "Array | Value":
    """Apply `function` to numbers, or with broadcasting to arrays."""
    if not any(isinstance(operand, Array | list | tuple) for operand in operands):
        return function(*map(to_value, operands))
    arguments = np.broadcast_arrays(*map(_to_items, operands))
    items = np.empty(arguments[0].shape, object)
    for index in np.ndindex(items.shape):
        items[index] = function(*(argument[index] for argument in arguments))
    return create_array(Array(items))


def create_array(source: object, dtype: Conversion | None = None) -> "Array":
    """Return a new array with the elements of `source`, all of one kind."""
    items = _to_items(source).copy()
    dtype = dtype or ImplicitConversion(max((item.kind for item in items.flat), default=Kind.FLOAT))
    for index in np.ndindex(items.shape):
        items[index] = dtype.convert(items.item(index))
    return Array(items)


def create_constant_array(array: np.ndarray) -> "Array":
    """Return a read-only symbolic copy of `array`."""
    get_kind(array.dtype)
    items = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        items[index] = to_value(array[index])
    items.flags.writeable = False
    return Array(items)


def fill_array(shape: Any, value: object, dtype: Conversion | None = None) -> "Array":
    """Return an array of `shape` that has `value` in each element."""
    return create_array(Array(np.broadcast_to(_to_items(value), _to_indices(shape))), dtype)


def rearrange(function: Callable[..., np.ndarray]) -> Callable[..., "Array"]:
    """Return the symbolic version of a numpy function that joins a sequence of arrays."""

    def join(arrays: Sequence[object], *arguments: object, **options: object) -> Array:
        items = [_to_items(array) for array in arrays]
        options = {name: _to_indices(option) for name, option in options.items()}
        return create_array(Array(function(items, *_to_indices(arguments), **options)))

    return join


def sum_in_any_order(terms: Sequence[Value]) -> Value:
    """Enclose the sum of `terms` for every order of the additions, fused or not."""
    kind = max((term.kind for term in terms), default=Kind.FLOAT)
    if kind <= Kind.INT or len(terms) <= 2:
        return reduce(operator.add, terms) + 0 if len(terms) > 0 else to_value(0.0)
    total = reduce(operator.add, (Value(term.node) for term in terms))
    magnitude = reduce(operator.add, (abs(Value(term.node)) for term in terms))
    error = (len(terms) + 2) * (FLOAT32_EPSILON if kind == Kind.FLOAT32 else EPSILON)
    return finish(record(Op.WIDEN, total, magnitude, error), kind)


def multiply_matrices(first: object, second: object) -> "Array | Value":
    """Return `first @ second` for vectors and matrices."""
    left = _to_items(first)
    right = _to_items(second)
    if not (0 < left.ndim <= 2 and 0 < right.ndim <= 2 and left.shape[-1] == right.shape[0]):
        raise EnclosureError(f"cannot multiply arrays of shapes {left.shape} and {right.shape}")
    items = np.empty(left.shape[:-1] + right.shape[1:], object)
    for index in np.ndindex(items.shape):
        row = left[index[: left.ndim - 1]]
        column = right[:, *index[left.ndim - 1 :]]
        items[index] = sum_in_any_order([a * b for a, b in zip(row, column, strict=True)])
    return _wrap(items)


def _to_indices(key: Any) -> Any:
    """Return `key` with each symbolic integer or mask decided."""
    if isinstance(key, tuple | list):
        return type(key)(map(_to_indices, key))
    if isinstance(key, Array):
        decide = bool if key.dtype.kind == Kind.BOOL else operator.index
        return np.reshape([decide(item) for item in key.items.flat], key.items.shape)
    return operator.index(key) if isinstance(key, Value) else key


def require_no_overlap(operand: object, output: "Array") -> None:
    """Raise if `operand` overlaps `output`: numba would read what it has overwritten."""
    is_other_array = isinstance(operand, Array) and operand is not output
    if is_other_array and np.shares_memory(_to_items(operand), output.items):
        raise EnclosureError("an operand that overlaps the output array has no enclosure rule")


def apply_operator(function: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Apply an operator to two array elements. numpy's sum of two booleans is not an integer."""
    result = function(x, y)
    if x.kind == y.kind == Kind.BOOL and result.kind == Kind.INT:
        raise EnclosureError("arithmetic on two arrays of booleans has no enclosure rule")
    return result


def _define_operators(function: Callable[[Value, Value], Value]) -> tuple[Callable[..., Any], ...]:
    """Return the plain, the reflected and the in-place method of an operator."""
    apply = partial(apply_operator, function)

    def apply_in_place(self: "Array", other: object) -> "Array":
        require_no_overlap(other, self)
        self[...] = apply_elementwise(apply, self, other)
        return self

    return (
        lambda self, other: apply_elementwise(apply, self, other),
        lambda self, other: apply_elementwise(apply, other, self),
        apply_in_place,
    )


def _define_reduction(function: Callable[[list[Value]], Value]) -> Callable[..., "Array | Value"]:
    def apply(self: object, axis: Value | None = None) -> "Array | Value":
        items = _to_items(self)
        items = items.ravel() if axis is None else np.moveaxis(items, operator.index(axis), -1)
        results = np.empty(items.shape[:-1], object)
        for index in np.ndindex(results.shape):
            results[index] = function(list(items[index]))
        return _wrap(results)

    return apply


def _define_fold(op: Op, convert: Callable[[Value], Value]) -> Callable[..., "Array | Value"]:
    return _define_reduction(
        lambda values: reduce(lambda x, y: select_extremum(op, x, y), map(convert, values))
    )


class Array:
    """An array in a traced function. `items` is an object array of `Value`."""

    __array_ufunc__ = None

    def __init__(self, items: np.ndarray) -> None:
        self.items = items

    __add__, __radd__, __iadd__ = _define_operators(operator.add)
    __sub__, __rsub__, __isub__ = _define_operators(operator.sub)
    __mul__, __rmul__, __imul__ = _define_operators(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _define_operators(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _define_operators(operator.floordiv)
    __mod__, __rmod__, __imod__ = _define_operators(operator.mod)
    __pow__, __rpow__, __ipow__ = _define_operators(operator.pow)
    __and__, __rand__, __iand__ = _define_operators(operator.and_)
    __or__, __ror__, __ior__ = _define_operators(operator.or_)
    __xor__, __rxor__, __ixor__ = _define_operators(operator.xor)
    __lt__, __gt__ = _define_operators(operator.lt)[:2]
    __le__, __ge__ = _define_operators(operator.le)[:2]
    __eq__ = _define_operators(operator.eq)[0]
    __ne__ = _define_operators(operator.ne)[0]
    __matmul__ = dot = multiply_matrices

    sum = _define_reduction(sum_in_any_order)
    mean = _define_reduction(lambda values: sum_in_any_order(values) / len(values))
    min = _define_fold(Op.MINIMUM, to_value)
    max = _define_fold(Op.MAXIMUM, to_value)
    all = _define_fold(Op.MINIMUM, Value.to_boolean)
    any = _define_fold(Op.MAXIMUM, Value.to_boolean)

    def __imatmul__(self, other: object) -> "Array":  # type: ignore[misc]
        self[...] = self @ other
        return self

    def __neg__(self) -> "Array | Value":
        return apply_elementwise(operator.neg, self)

    def __abs__(self) -> "Array | Value":
        return apply_elementwise(abs, self)

    def __invert__(self) -> "Array | Value":
        return apply_elementwise(operator.invert, self)

    def __bool__(self) -> bool:
        return bool(self.items.item())

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator["Array | Value"]:
        return map(_wrap, self.items)

    def __getitem__(self, key: object) -> "Array | Value":
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if is_symbolic_action(first, len(self)) and not self.items.flags.writeable:
            row = np.empty(self.items.shape[1:], object)
            for index in np.ndindex(row.shape):
                row[index] = select_by_action(list(self.items[:, *index]))
            row.flags.writeable = False
            return _wrap(row[_to_indices(tuple(rest))])
        return _wrap(self.items[_to_indices(key)])

    def __setitem__(self, key: object, source: object) -> None:
        items = create_array(source, self.dtype).items
        self.items[_to_indices(key)] = items if items.ndim else items[()]

    @property
    def dtype(self) -> Conversion:
        return ImplicitConversion(self.items.flat[0].kind if self.items.size else Kind.FLOAT)

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(map(to_value, self.items.shape))

    @property
    def size(self) -> Value:
        return to_value(self.items.size)

    @property
    def ndim(self) -> Value:
        return to_value(self.items.ndim)

    @property
    def T(self) -> "Array":
        return Array(self.items.T)

    def copy(self) -> "Array":
        return Array(self.items.copy())

    def astype(self, dtype: Conversion) -> "Array":
        return create_array(self, dtype)

    def ravel(self) -> "Array":
        if self.items.flags.writeable and self.items.base is not None:
            raise EnclosureError("ravel of a view has no enclosure rule: numba may or may not copy")
        return Array(self.items.ravel())

    def reshape(self, *shape: object) -> "Array":
        return Array(self.items.reshape(*_to_indices(shape)))
