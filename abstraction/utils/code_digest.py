"""A digest of functions together with everything that they reference.

numba freezes globals into compiled code and inlines callees from other files. Code that is cached
under this digest is therefore never stale, and it needs no source file.
"""

import dis
import hashlib
from collections.abc import Callable, Iterator
from enum import EnumType
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.extending import is_jitted

from abstraction.utils.numba_internals import get_compile_options, unwrap_intrinsic

# numba has its own implementations for these, which change only with its version.
LIBRARIES = {"builtins", "cmath", "math", "numba", "numpy", "operator", "random"}

type Names = tuple[str, ...]
# Takes a function, the values of its globals and closure cells, and the names in its code.
type Visitor = Callable[[FunctionType, tuple[object, ...], Names], None]


def compute_digest(*values: object, visit: Visitor | None = None) -> str:
    """Return text that changes whenever the code that numba generates for `values` would.

    `visit` is called once for each Python function that is reached.
    """
    text = "\0".join(_describe(values, (), set(), visit))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]


def get_python_function(value: object) -> FunctionType | None:
    """Return the Python function in `value`, unless it belongs to one of `LIBRARIES`."""
    function = getattr(value, "py_func", None) if is_jitted(value) else value
    if isinstance(function, FunctionType) and not _is_library(function.__module__ or ""):
        return function
    return None


def is_user_module(value: object) -> bool:
    return isinstance(value, ModuleType) and not _is_library(value.__name__)


@lru_cache(1024)
def get_code_names(code: CodeType, only_globals: bool = False) -> Names:
    """Return the globals and attributes that `code` and its nested functions mention."""
    names = code.co_names
    if only_globals:
        names = tuple(i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    nested = (get_code_names(c, only_globals) for c in code.co_consts if isinstance(c, CodeType))
    return tuple(dict.fromkeys(sum(nested, names)))


def get_used_globals(function: FunctionType) -> dict[str, object]:
    names = get_code_names(function.__code__, only_globals=True)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def get_module_members(module: object, names: Names) -> dict[str, tuple[object, Names]]:
    """Return each of `names` in `module` with the remaining names, so that import cycles end."""
    return {
        name: (vars(module)[name], tuple(other for other in names if other != name))
        for name in names
        if name in vars(module)
    }


def _describe(
    value: object, names: Names, visited: set[FunctionType], visit: Visitor | None
) -> Iterator[str]:
    value = unwrap_intrinsic(value)
    parts: tuple[object, ...] = ()
    if function := get_python_function(value):
        yield f"{function.__qualname__} {function.__kwdefaults__} {get_compile_options(value)}"
        if function not in visited:
            visited.add(function)
            names = get_code_names(function.__code__)
            cells = (cell.cell_contents for cell in function.__closure__ or ())
            referenced = (*cells, *get_used_globals(function).values())
            if visit is not None:
                visit(function, referenced, names)
            parts = (function.__code__, function.__defaults__, *referenced)
    elif is_user_module(value):
        for name, (member, remaining) in get_module_members(value, names).items():
            yield name
            yield from _describe(member, remaining, visited, visit)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames} {value.co_argcount}"
        parts = value.co_consts
    elif isinstance(value, tuple):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        parts = value
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, EnumType):
        yield repr(list(value))
    elif isinstance(value, type) and hasattr(value, "_field_defaults"):
        parts = (vars(value).get("_fields"), *value._field_defaults.items())
    elif isinstance(value, FunctionType | ModuleType):
        yield f"{getattr(value, '__module__', '')} {value.__name__}"  # its repr has an address
    else:
        yield repr(value)
    for part in parts:
        yield from _describe(part, names, visited, visit)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES
