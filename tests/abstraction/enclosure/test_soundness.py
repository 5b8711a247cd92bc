"""Compiled steps of random kernels lie in their enclosures, and stop doing so after a mutation."""

from dataclasses import replace

import numba
import numpy as np
import pytest

from abstraction.enclosure import elementary, interpreter, registers
from abstraction.enclosure.dynamics import EnclosedDynamics
from abstraction.enclosure.lowering import Lowering
from abstraction.enclosure.values import to_value
from tests.random_kernels import RandomKernel


@pytest.fixture(scope="module")
def kernels():
    return [RandomKernel(seed, action_count=16) for seed in range(4)]


def has_violation(kernels, dtype="float64", **options):
    return any(kernel.count_violations(dtype, **options)[0] for kernel in kernels)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_compiled_steps_lie_in_their_enclosures(kernels, dtype):
    for kernel in kernels:
        violation_count, finite_share = kernel.count_violations(dtype)
        assert violation_count == 0, kernel.source
        assert finite_share > 0.5


def test_check_fails_without_the_rounding_to_the_dtype(kernels, monkeypatch):
    monkeypatch.setattr(EnclosedDynamics, "_round_state", lambda _, s: tuple(map(to_value, s)))
    assert has_violation(kernels, "float32")


def test_check_fails_without_the_rounding_errors_of_affine_forms(kernels, monkeypatch):
    monkeypatch.setattr(registers, "AFFINE_ERROR", 0.0)
    monkeypatch.setattr(interpreter, "run_tree", numba.njit(interpreter.run_tree.py_func))
    assert has_violation(kernels)


def test_check_fails_without_the_second_derivative(kernels, monkeypatch):
    monkeypatch.setattr(elementary, "_CURVATURES", dict.fromkeys(elementary._CURVATURES, 0.0))
    assert has_violation(kernels)


def test_check_fails_without_one_path(kernels):
    def disable_last_path(paths):
        return replace(paths, lower=np.where(paths.leaf_index == 2, np.inf, paths.lower))

    assert has_violation(kernels, edit_paths=disable_last_path)


def test_check_fails_if_every_comparison_narrows_strictly(kernels, monkeypatch):
    assume_order = Lowering._assume_order
    monkeypatch.setattr(
        Lowering, "_assume_order", lambda self, x, y, strict: assume_order(self, x, y, True)
    )
    assert has_violation(kernels)
