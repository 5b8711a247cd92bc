import math

import mpmath
import numba
import numpy as np
import pytest

from abstraction.utils.normal import NORMAL_PPF_ERROR, NORMAL_PPF_LIMIT, normal_ppf

_rng = np.random.default_rng(0)
_tails = 2.0 ** _rng.uniform(-53, -1, 150)
PROBABILITIES = [*_rng.random(150), *_tails, *(1 - _tails), 0.075, 0.925, 0.5 + 2.0**-53]


def test_error_is_within_the_stated_bound():
    with mpmath.workdps(40):
        for u in PROBABILITIES:
            expected = mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(u) - 1)
            assert abs(normal_ppf(u) - expected) <= NORMAL_PPF_ERROR * abs(expected)


def test_compiled_code_gives_the_same_values():
    compiled = numba.njit(lambda u: normal_ppf(u))
    assert [compiled(u) for u in PROBABILITIES] == [normal_ppf(u) for u in PROBABILITIES]


def test_ends_are_finite_and_ordered():
    assert -NORMAL_PPF_LIMIT < normal_ppf(0.0) == -normal_ppf(1.0) < normal_ppf(2.0**-53)


@pytest.mark.parametrize("u", [-0.1, 1.1, math.nan])
def test_argument_that_is_no_probability_gives_nan(u):
    assert math.isnan(normal_ppf(u))
