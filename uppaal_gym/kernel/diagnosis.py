"""Translates numba's compile errors into statements about the kernel's functions."""

import inspect
import linecache
import re
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba import types

from abstraction.utils.numba_internals import infer_return_type
from uppaal_gym.kernel.intrinsics import is_number, is_state, is_step_result

COMPILE_ERRORS = (numba.errors.NumbaError, numba.errors.UnsupportedBytecodeError)


def diagnose_compile_error(
    bindings: dict[str, Any], values: tuple, variables: tuple[str, ...], error: Exception
) -> str:
    """Describe the first error of the kernel in a `Program`'s `bindings`, or else `error`."""
    errors = _find_errors(bindings, values, variables)
    return next(errors, f"numba cannot compile the kernel: {_summarize_error(error)}")


def _find_errors(
    bindings: dict[str, Any], values: tuple, variables: tuple[str, ...]
) -> Iterator[str]:
    """Compile each function separately, and check its signature and return type."""
    size = len(variables)
    names = _format_tuple(list(variables))
    state = f"a tuple of {size} number{'s' * (size > 1)} {names}"
    result = f"(state, reward, terminated), where state is {state}"
    p = bindings["PARAMETERS"](*values)
    state_arguments = {"p": p, "state": bindings["STATE"]}
    choice_arguments = state_arguments | {"action": bindings["ACTION"]}
    step_arguments = choice_arguments | {"noise": bindings["NOISE"]}
    outcome_arguments = choice_arguments | {"noise": np.zeros((1, 1)), "weights": np.zeros(1)}
    for name, arguments, is_valid, expected in (
        ("start", {"p": p, "noise": bindings["START_NOISE"]}, lambda t: is_state(t, size), state),
        ("step", step_arguments, lambda t: is_step_result(t, size), result),
        ("is_safe", state_arguments, is_number, "True or False"),
        ("allows", choice_arguments, is_number, "True or False"),
        ("outcomes", outcome_arguments, lambda t: isinstance(t, types.Integer), "a count"),
    ):
        dispatcher = bindings[name.upper()]
        if dispatcher is None:
            continue
        signature = inspect.signature(dispatcher.py_func)
        try:
            signature.bind(*arguments.values())
        except TypeError:
            yield f"the kernel's {name} must take ({', '.join(arguments)}), not {signature}"
        try:
            actual = infer_return_type(dispatcher, tuple(arguments.values()))
        except COMPILE_ERRORS as error:
            summary = _summarize_error(error)
            hint = _format_tuple_hint(name, arguments, summary)
            yield f"numba cannot compile the kernel's {name}: {summary}{hint}"
        if not is_valid(actual):
            yield f"the kernel's {name} must return {expected}, but returns {_format_type(actual)}"


def _format_tuple_hint(name: str, arguments: dict[str, Any], summary: str) -> str:
    """State the lengths of `noise` and `action`, if the error may concern one of them."""
    hint = ""
    if isinstance(noise := arguments.get("noise"), tuple) and re.search("noise|[Tt]uple", summary):
        option = "start_noise" if name == "start" else "noise"
        hint += f"\nIts noise has the length {len(noise)}, from Kernel({option}={len(noise)})."
    if isinstance(action := arguments.get("action"), tuple) and re.search("[Tt]uple", summary):
        hint += f"\nIts action is a tuple of length {len(action)}, since action_space is a Box."
    return hint


def _summarize_error(error: Exception) -> str:
    """Return the cause and its source line, without numba's passes and candidate lists."""
    text = re.sub(r"\x1b\[\d+m|Failed in nopython mode pipeline.*\n", "", str(error))
    cause = re.split(r"There are \d+ candidate|\n\s*File \"|\nDuring:", text)[0]
    summary = " ".join(cause.split())
    if location := re.search(r'File "(.*)", line (\d+)', text):
        source = linecache.getline(location[1], int(location[2])).strip()
        summary += f"\nSee {location[1]}, line {location[2]}" + (f": {source}" if source else "")
    return summary


def _format_type(numba_type: types.Type) -> str:
    if isinstance(numba_type, types.BaseTuple):
        return _format_tuple(list(map(_format_type, numba_type)))
    return str(types.unliteral(numba_type))


def _format_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
