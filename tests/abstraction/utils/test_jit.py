"""The cache of compiled code, and the other uses of numba's private API."""

import importlib
import sys

import numba
import numpy as np
import pytest

from abstraction.utils.jit import compile_partial, jit, jit_without_nrt
from abstraction.utils.numba_internals import infer_return_type, tuple_setitem
from abstraction.utils.progress import notify_on_compile

CALLER = """
from abstraction.utils.jit import jit
from cache_test_callee import add_offset
compute = jit(lambda x: 2 * add_offset(x))
"""
CALLEE = "from abstraction.utils.jit import inline\nadd_offset = inline(lambda x: x + {})"


@pytest.fixture
def run_program(tmp_path, monkeypatch):
    """Import two modules afresh, and return their result and whether numba compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def run(offset):
        for name, text in ("caller", CALLER), ("callee", CALLEE.format(offset)):
            (tmp_path / f"cache_test_{name}.py").write_text(text)
            sys.modules.pop(f"cache_test_{name}", None)
        importlib.invalidate_caches()
        compilations = []
        with notify_on_compile(lambda: compilations.append(1)):
            return importlib.import_module("cache_test_caller").compute(1), bool(compilations)

    return run


def test_cache_hits_until_callee_in_another_file_changes(run_program):
    assert [run_program(offset) for offset in (1, 1, 5)] == [(4, True), (4, False), (12, True)]


def test_truncated_entry_is_compiled_again(run_program, tmp_path):
    run_program(1)
    (entry,) = (tmp_path / "cache").rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [run_program(1), run_program(1)] == [(4, True), (4, False)]


def test_unwritable_cache_only_costs_compilation(run_program, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert [run_program(1), run_program(1)] == [(4, True), (4, True)]


def test_function_without_nrt_cannot_allocate():
    with pytest.raises((numba.errors.NumbaError, RuntimeError), match="NRT"):
        jit_without_nrt(lambda size: np.zeros(size).sum())(3)


def test_partial_application_tuple_update_and_type_inference():
    replace_first = jit(lambda values, value: tuple_setitem(values, 0, value))
    assert compile_partial(replace_first, (1.0, 2.0), like=0.0)(5.0) == (5.0, 2.0)
    assert infer_return_type(numba.njit(lambda x: x > 0), (1.0,)) == numba.types.boolean
