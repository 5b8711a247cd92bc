"""Compiles the templates in `loops` for one kernel."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from abstraction.utils.jit import jit
from abstraction.utils.numba_internals import Dispatcher
from uppaal_gym.kernel import loops
from uppaal_gym.kernel.definition import Action, Kernel, KernelError, ParameterTuple
from uppaal_gym.kernel.diagnosis import COMPILE_ERRORS, diagnose_compile_error
from uppaal_gym.kernel.snapshot import Snapshot, compute_kernel_digest

type Template = Any  # a function of `loops`

# Keyed by digest, so that all the environments and unpickled copies of a kernel share its code.
_compiled: dict[str, tuple[Snapshot, dict[Template, Dispatcher]]] = {}
_lock = threading.Lock()


class Program:
    """A kernel and its parameters, with the current values of the globals that it reads.

    `action` is any value of the type that the kernel receives as its action.
    """

    def __init__(
        self,
        kernel: Kernel,
        parameters: ParameterTuple,
        variables: tuple[str, ...],
        dtype: np.dtype,
        action: Action,
    ) -> None:
        self.values = tuple(parameters)
        self.variables = variables
        is_integer = dtype.kind != "f"
        size = len(variables)
        bindings = {
            "START": kernel.start,
            "STEP": kernel.step,
            "IS_SAFE": kernel.is_safe,
            "ALLOWS": kernel.allows,
            "OUTCOMES": kernel.outcomes,
            "PARAMETERS": type(parameters),
            "HELD_NOISE": kernel.held_noise,
            "IS_INTEGER": is_integer,
            "STATE": (0.0,) * size,
            "OBSERVATION": (dtype.type(0),) * size,
            "ROUNDING": (0.0 if is_integer else dtype.type(0),) * size,
            "OUTPUT": (0 if is_integer else 0.0,) * size,
            "ACTION": action,
            "NOISE": (0.0,) * kernel.noise,
            "START_NOISE": (0.0,) * kernel.start_noise,
        }
        digest = compute_kernel_digest(_get_type_names(parameters), *bindings.values())
        with _lock:
            if digest not in _compiled:
                user_code = Snapshot(loops, digest, {}, boundscheck=True)
                frozen = {name: user_code.freeze(value) for name, value in bindings.items()}
                _compiled[digest] = Snapshot(loops, digest, frozen, boundscheck=False), {}
        self._snapshot, self._dispatchers = _compiled[digest]

    @property
    def bindings(self) -> dict[str, Any]:
        """The values of the upper-case names of `loops`, with the frozen kernel functions."""
        return self._snapshot.bindings

    def get_dispatcher(self, template: Template, nogil: bool = True) -> Dispatcher:
        """Return `template` as a jitted function of this kernel."""
        with _lock:
            if template not in self._dispatchers:
                copy = self._snapshot.copy_function(template)
                self._dispatchers[template] = jit(copy, nogil=nogil)
        return self._dispatchers[template]

    def run(self, template: Template, *arguments: object) -> Any:
        """Call `template` with the parameter values and `arguments`."""
        try:
            return self.get_dispatcher(template)(self.values, *arguments)
        except COMPILE_ERRORS as error:
            raise self._make_error(error) from None

    def bind(self, template: Template, bound: tuple, *examples: object) -> Callable[..., Any]:
        """Bind the first arguments of `template`. The rest must have the types of `examples`.

        The result keeps the GIL and skips numba's dispatch on types, which both take longer than a
        step. It converts Python numbers and checks the lengths of tuples, but no array type.
        """
        bound = (self.values, *bound)
        try:
            dispatcher = self.get_dispatcher(template, nogil=False)
            compiled = dispatcher.compile(tuple(map(numba.typeof, bound + examples)))
        except COMPILE_ERRORS as error:
            raise self._make_error(error) from None
        return partial(compiled, *bound)

    def _make_error(self, error: Exception) -> KernelError:
        return KernelError(
            diagnose_compile_error(self.bindings, self.values, self.variables, error)
        )


def _get_type_names(parameters: ParameterTuple) -> tuple[str, ...]:
    type_names = []
    for name, value in parameters._asdict().items():
        try:
            type_names.append(str(numba.typeof(value)))
        except (ValueError, numba.errors.NumbaError):
            raise KernelError(
                f"a kernel cannot read the parameter {name} = {value!r}: use numbers, tuples or "
                "numpy arrays"
            ) from None
    return tuple(type_names)
