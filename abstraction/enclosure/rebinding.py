"""Copies a user's functions so that all their numbers and library calls are symbolic.

Constants are symbolic too, since Python and numba disagree on `0.1 ** 3`, `1 / 0` and `~True`.
"""

import builtins
import dis
import warnings
from collections.abc import Callable, Hashable
from enum import EnumType
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any, NoReturn

import numpy as np
from numba.extending import is_jitted

from abstraction.enclosure.arrays import create_constant_array
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.library import LIBRARY, compute_normal_ppf
from abstraction.enclosure.lists import guard_list_stores
from abstraction.enclosure.values import SCALAR_TYPES, Table, to_value
from abstraction.utils.normal import normal_ppf

_LIBRARY_MODULES = frozenset({"builtins", "math", "numba", "numpy", "operator", "random", "scipy"})
_MARKER = "__enclosed__"  # in the globals of each copy


class _Unsupported:
    """Stands for an object without enclosure rules, and raises when it is used."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise EnclosureError(self._reason)

    __getattr__ = __getitem__ = __iter__ = __bool__ = __eq__ = __ne__ = __call__
    __contains__ = __call__


class _Namespace:
    """Stands for a module, an enumeration or the instance of a bound method."""

    def __init__(self, source: object, convert: Callable[[object], object]) -> None:
        self.__source = source
        self.__convert = convert

    def __getattr__(self, name: str) -> object:
        return self.__convert(getattr(self.__source, name))


class Rebinder:
    """Converts objects for the graph of the active trace, each one once."""

    def __init__(self) -> None:
        # Each entry keeps its source alive, so that the id stays unique.
        self._copies: dict[int, tuple[object, Any]] = {}

    def convert(self, source: object) -> Any:
        """Return what a traced function sees in place of `source`."""
        if id(source) not in self._copies:
            try:
                self._copies[id(source)] = source, self._create_copy(source)
            except EnclosureError as error:
                self._copies[id(source)] = source, _Unsupported(error.reason)
        return self._copies[id(source)][1]

    def _create_copy(self, source: Any) -> object:
        if source is None or source is Ellipsis or isinstance(source, str):
            return source
        if isinstance(source, SCALAR_TYPES):
            return to_value(source)
        if isinstance(source, np.ndarray):
            return create_constant_array(source)
        if isinstance(source, tuple | list):
            create = getattr(source, "_make", Table if isinstance(source, tuple) else list)
            return create(map(self.convert, source))
        if isinstance(source, ModuleType | EnumType):
            return _Namespace(source, self.convert)
        if isinstance(source, Hashable) and source in LIBRARY:
            return LIBRARY[source]
        if isinstance(source, type) and issubclass(source, Exception):
            return source
        if isinstance(source, type) and issubclass(source, tuple) and hasattr(source, "_fields"):
            return lambda *values, **named: self._convert_defaults(source(*values, **named))
        if isinstance(source, MethodType):
            return partial(self.convert(source.__func__), _Namespace(source.__self__, self.convert))
        if isinstance(source, partial):
            options = {name: self.convert(value) for name, value in source.keywords.items()}
            return partial(self.convert(source.func), *self.convert(source.args), **options)
        if is_jitted(source):
            return self.convert(source.py_func)
        module = getattr(source, "__module__", None) or ""
        if isinstance(source, FunctionType) and module.partition(".")[0] not in _LIBRARY_MODULES:
            is_quantile = source.__code__ == normal_ppf.__code__
            return compute_normal_ppf if is_quantile else self._copy_function(source)
        name = getattr(source, "__name__", None) or f"an object of type {type(source).__name__}"
        raise EnclosureError(f"{name} has no enclosure rule")

    def _convert_defaults(self, instance: Any) -> object:
        defaults = instance._field_defaults
        used = [name for name in defaults if getattr(instance, name) is defaults[name]]
        return instance._replace(**{name: self.convert(defaults[name]) for name in used})

    def _copy_function(self, source: FunctionType) -> Callable[..., Any]:
        instructions = _list_instructions(source.__code__)
        cells = tuple(CellType() for _ in source.__closure__ or ())
        namespace: dict[str, object] = {_MARKER: True, "__builtins__": {}}
        copy = FunctionType(self._copy_code(source.__code__), namespace, None, None, cells)
        result = _add_guards(copy, instructions)
        self._copies[id(source)] = source, result  # before its globals, which may include itself
        copy.__defaults__ = tuple(map(self.convert, source.__defaults__ or ()))
        copy.__kwdefaults__ = {
            name: self.convert(value) for name, value in (source.__kwdefaults__ or {}).items()
        }
        visible = vars(builtins) | source.__globals__
        for instruction in instructions:
            if instruction.opname == "LOAD_GLOBAL" and instruction.argval in visible:
                namespace[instruction.argval] = self.convert(visible[instruction.argval])
        for cell, original in zip(cells, source.__closure__ or (), strict=True):
            cell.cell_contents = self.convert(original.cell_contents)
        return result

    def _copy_code(self, code: CodeType) -> CodeType:
        def convert(constant: object) -> object:
            if isinstance(constant, CodeType):
                return self._copy_code(constant)
            if isinstance(constant, tuple):
                return tuple(map(convert, constant))
            return constant if isinstance(constant, slice) else self.convert(constant)

        copy = code.replace(co_consts=tuple(map(convert, code.co_consts)))
        guard_list_stores(copy)
        return copy


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    instructions = list(dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            instructions += _list_instructions(constant)
    return instructions


def _add_guards(function: FunctionType, instructions: list[dis.Instruction]) -> Callable[..., Any]:
    """Refuse the constructs whose meaning operator overloading cannot control."""
    for previous, instruction in pairwise(instructions):
        reason = None
        if instruction.opname == "PUSH_EXC_INFO":
            reason = "`try` and `with` have no enclosure rule"
        elif instruction.opname == "IS_OP" and previous.argval is not None:
            reason = "`is` has no enclosure rule, except in `is None`"
        if reason is not None:
            lines = (each.positions.lineno for each in (instruction, previous) if each.positions)
            line = next(filter(None, lines), function.__code__.co_firstlineno)
            return partial(_raise, EnclosureError(reason, function.__code__.co_filename, line))
    if not any(instruction.opname == "UNARY_INVERT" for instruction in instructions):
        return function

    def call_strictly(*arguments: object, **options: object) -> object:
        # `not x` gives a Python bool, whose `~` is an integer. Python warns about that.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return function(*arguments, **options)

    return call_strictly


def _raise(error: EnclosureError, *arguments: object, **options: object) -> NoReturn:
    raise error


def _find_user_traceback(error: Exception) -> TracebackType | None:
    found = None
    traceback = error.__traceback__
    while traceback is not None:
        if _MARKER in traceback.tb_frame.f_globals:
            found = traceback
        traceback = traceback.tb_next
    return found


def is_raised_by_kernel(error: Exception) -> bool:
    """Return whether `error` comes from a `raise` or an `assert` in the user's code."""
    traceback = _find_user_traceback(error)
    if traceback is None:
        return False
    opcode = traceback.tb_frame.f_code.co_code[traceback.tb_lasti]
    return traceback.tb_next is None and dis.opname[opcode] == "RAISE_VARARGS"


def locate_error(error: Exception) -> EnclosureError:
    """Return `error` as an `EnclosureError` with the innermost line of the user's code."""
    if isinstance(error, EnclosureError) and error.filename is not None:
        return EnclosureError(*error.args)
    if isinstance(error, EnclosureError):
        reason = error.reason
    else:
        reason = f"this operation has no enclosure rule ({type(error).__name__}: {error})"
    traceback = _find_user_traceback(error)
    if traceback is None:
        return EnclosureError(reason)
    return EnclosureError(reason, traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
