"""Every use of numba's private API, apart from the code generation in kernel intrinsics.

pyproject.toml bounds numba's version, and tests/abstraction/utils/test_jit.py covers each use.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.cpython.unsafe.tuple import tuple_setitem as tuple_setitem
from numba.misc.appdirs import user_cache_dir

# The options of a function that allocates no array, and so needs no reference counting.
WITHOUT_NRT = {"_nrt": False}

type Dispatcher = Any  # what `numba.njit` returns: numba has no type annotations


def get_user_cache_directory() -> str:
    return user_cache_dir(appname="numba", appauthor=False)


def get_compile_options(value: object) -> str:
    """Return the options of a jitted function as text, and "" for any other value."""
    options = getattr(value, "targetoptions", {}) if numba.extending.is_jitted(value) else {}
    pairs = ((name, sorted(x) if isinstance(x, set) else x) for name, x in options.items())
    return " ".join(sorted(f"{name}={option}" for name, option in pairs))


def unwrap_intrinsic(value: object) -> object:
    """Return the defining function of an `intrinsic`, and any other value unchanged."""
    return value.__wrapped__ if isinstance(value, numba.core.extending._Intrinsic) else value


def infer_return_type(dispatcher: Dispatcher, arguments: tuple[object, ...]) -> Any:
    """Compile `dispatcher` for `arguments` as a compiled caller would, and return its type."""
    _, _, signature, _ = dispatcher.get_call_template(tuple(map(numba.typeof, arguments)), {})
    return dispatcher.overloads[signature].signature.return_type


def install_cache(
    dispatcher: Dispatcher,
    read: Callable[[str], bytes | None],
    write: Callable[[str, bytes], None],
) -> None:
    """Make `dispatcher` keep its machine code through `read` and `write`.

    Their key identifies the argument types, the processor and numba's configuration.
    """

    def format_key(signature: object, codegen: Any) -> str:
        config = numba.config
        settings = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.USING_SVML
        return f"{numba.__version__} {signature} {codegen.magic_tuple()} {settings}"

    class Cache(caching.NullCache):
        def load_overload(self, signature: object, context: Any) -> object:
            context.refresh()
            data = read(format_key(signature, context.codegen()))
            if data is None:
                return None
            return compiler.CompileResult._rebuild(context, *serialize.loads(data))

        def save_overload(self, signature: object, result: Any) -> None:
            if not (result.lifted or result.library.has_dynamic_globals):
                write(format_key(signature, result.codegen), serialize.dumps(result._reduce()))

    dispatcher._cache = Cache()
