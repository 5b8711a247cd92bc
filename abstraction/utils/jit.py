"""The decorators with which this project compiles functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from abstraction.utils.code_cache import CodeCache
from abstraction.utils.numba_internals import WITHOUT_NRT, Dispatcher, install_cache


def jit[F: Callable[..., object]](function: F, **options: object) -> F:
    """Compile `function` at its first call, release the GIL in it, and cache the code on disk."""
    defaults = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(function, **defaults | options)
    cache = CodeCache(dispatcher)
    install_cache(dispatcher, cache.read, cache.write)
    return dispatcher


def inline[F: Callable[..., object]](function: F) -> F:
    """Compile a small function into each compiled function that calls it."""
    return numba.njit(function, error_model="numpy", forceinline=True, no_cfunc_wrapper=True)


def jit_without_nrt[F: Callable[..., object]](function: F) -> F:
    """`jit` for a short function that allocates no array, without reference counting.

    It keeps the GIL, since releasing it takes longer than the call.
    """
    return jit(function, nogil=False, **WITHOUT_NRT)


def compile_partial(function: Dispatcher, *arguments: object, like: object) -> Callable[..., Any]:
    """Bind `arguments`. One more must follow, which is trusted to have the type of `like`."""
    signature = tuple(map(numba.typeof, (*arguments, like)))
    return partial(function.compile(signature), *arguments)
