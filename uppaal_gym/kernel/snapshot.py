"""Copies functions for numba, together with the globals and functions that they reference.

numba reads a global when it compiles, and each entry point is compiled at its first call. The
copies make all of them, and the enclosures, use the same values, even if a notebook changes a
constant in between. They also let a kernel call functions that have no decorator.
"""

import random
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from abstraction.utils.code_digest import (
    compute_digest,
    get_code_names,
    get_module_members,
    get_python_function,
    get_used_globals,
    is_user_module,
)
from abstraction.utils.numba_internals import Dispatcher
from uppaal_gym.kernel.definition import KernelError

JIT_OPTIONS = {
    "error_model": "numpy",
    "forceinline": True,
    # Only compiled code calls the copies, and these wrappers are slow to compile.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def compute_kernel_digest(*values: object) -> str:
    """Return the digest of `values`. Raise `KernelError` if a function draws random numbers."""
    return compute_digest(values, visit=_reject_random_generators)


class Snapshot:
    """Copies of functions, in which each callee is a jitted copy too.

    The copies claim to be from `module`, which numba imports to load their cached code, and
    `bindings` replace globals of that module. Their names end in `digest`, since numba derives
    symbol names from them, and those must differ between kernels.
    """

    def __init__(
        self, module: ModuleType, digest: str, bindings: dict[str, Any], boundscheck: bool
    ) -> None:
        self.module = module
        self.digest = digest
        self.bindings = bindings
        self.boundscheck = boundscheck
        self._dispatchers: dict[FunctionType, Dispatcher] = {}

    def freeze(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """Return `value` as compiled code should see it. Of a module, only `names` are copied."""
        if function := get_python_function(value):
            if function not in self._dispatchers:
                copy = self._create_empty_copy(function)
                options = JIT_OPTIONS | {"boundscheck": self.boundscheck}
                self._dispatchers[function] = numba.njit(copy, **options)
                self._copy_references(copy, function)  # last, since `function` may be recursive
            return self._dispatchers[function]
        if is_user_module(value):
            module = ModuleType(value.__name__)
            for name, (member, remaining_names) in get_module_members(value, names).items():
                setattr(module, name, self.freeze(member, remaining_names))
            return module
        if type(value) is tuple:
            return tuple(map(self.freeze, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def copy_function(self, function: FunctionType) -> FunctionType:
        """Return a copy of `function` that is not jitted itself."""
        return self._copy_references(self._create_empty_copy(function), function)

    def _create_empty_copy(self, function: FunctionType) -> FunctionType:
        cells = tuple(CellType() for _ in function.__closure__ or ())
        namespace = {"__name__": self.module.__name__}
        copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        copy.__qualname__ = f"{function.__qualname__}_{self.digest}"
        return copy

    def _copy_references(self, copy: FunctionType, function: FunctionType) -> FunctionType:
        names = get_code_names(function.__code__)
        bindings = self.bindings if function.__globals__ is vars(self.module) else {}
        for name, value in get_used_globals(function).items():
            copy.__globals__.setdefault(name, bindings.get(name, self.freeze(value, names)))
        for cell, original in zip(copy.__closure__ or (), function.__closure__ or (), strict=True):
            cell.cell_contents = self.freeze(original.cell_contents, names)
        return copy


def _reject_random_generators(
    function: FunctionType, referenced: tuple[object, ...], names: tuple[str, ...]
) -> None:
    """numba would compile such draws, but seeds, Sobol points and enclosures would miss them."""
    generator_types = random.Random | np.random.RandomState | np.random.Generator
    for value in referenced:
        is_module = value is random or value is np.random or (value is np and "random" in names)
        if is_module or isinstance(getattr(value, "__self__", value), generator_types):
            raise KernelError(
                f"the kernel's {function.__name__} draws random numbers of its own: use its "
                "argument `noise`, and declare its length in Kernel(noise=, start_noise=)"
            )
