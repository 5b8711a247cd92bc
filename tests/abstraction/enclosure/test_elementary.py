"""Each library function has a tight enclosure of its exact and its computed value."""

import math

import mpmath
import numpy as np
import pytest

from abstraction.utils.normal import normal_ppf
from tests.enclosures import compute_hull, create_dynamics


def compute_quantile(u):
    return mpmath.sqrt(2) * mpmath.erfinv(2 * u - 1)


# The function, its exact version, and a range of arguments.
UNARY = {
    "sqrt": (math.sqrt, mpmath.sqrt, 0, 50),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), -9, 9),
    "exp": (math.exp, mpmath.exp, -30, 30),
    "exp2": (np.exp2, lambda x: 2**x, -30, 30),
    "expm1": (math.expm1, mpmath.expm1, -5, 5),
    "log": (math.log, mpmath.log, 1e-3, 50),
    "log2": (np.log2, lambda x: mpmath.log(x, 2), 1e-3, 50),
    "log10": (math.log10, mpmath.log10, 1e-3, 50),
    "log1p": (math.log1p, mpmath.log1p, -0.99, 5),
    "sin": (math.sin, mpmath.sin, -20, 20),
    "large sin": (np.sin, mpmath.sin, 1e6, 1e6 + 9),
    "cos": (math.cos, mpmath.cos, -20, 20),
    "tan": (math.tan, mpmath.tan, -1.55, 1.55),
    "asin": (math.asin, mpmath.asin, -1, 1),
    "acos": (np.arccos, mpmath.acos, -1, 1),
    "atan": (math.atan, mpmath.atan, -20, 20),
    "sinh": (math.sinh, mpmath.sinh, -9, 9),
    "cosh": (math.cosh, mpmath.cosh, -9, 9),
    "tanh": (math.tanh, mpmath.tanh, -9, 9),
    "asinh": (math.asinh, mpmath.asinh, -9, 9),
    "acosh": (math.acosh, mpmath.acosh, 1, 9),
    "atanh": (math.atanh, mpmath.atanh, -0.99, 0.99),
    "erf": (math.erf, mpmath.erf, -5, 5),
    "erfc": (math.erfc, mpmath.erfc, -5, 9),
    "normal_ppf": (normal_ppf, compute_quantile, 1e-9, 1 - 1e-9),
    "radians": (math.radians, mpmath.radians, -400, 400),
    "degrees": (np.rad2deg, mpmath.degrees, -9, 9),
    "fifth power": (lambda x: x**5, lambda x: x**5, -3, 3),
    "real power": (lambda x: x**0.37, lambda x: x**0.37, 0, 9),
    "negative power": (lambda x: math.pow(x, -1.5), lambda x: x**-1.5, 0.1, 9),
}
BINARY = {
    "atan2": (math.atan2, mpmath.atan2, -2, 2),
    "hypot": (math.hypot, mpmath.hypot, -5, 5),
    "pow": (math.pow, mpmath.power, 0.1, 4),
}


def enclose(function, lower, upper):
    dynamics = create_dynamics(
        lambda p, state, action, noise: ((function(*state), *state[1:]), 0.0, False), len(lower)
    )
    return dynamics.enclose_step(np.array(lower, float), np.array(upper, float), 0, affine=True)


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_interval_and_affine_form_contain_the_exact_value(name):
    function, exact, low, high = (UNARY | BINARY)[name]
    rng = np.random.default_rng(0)
    lower = rng.uniform(low, high, (1 + (name in BINARY), 24))
    lower[:, 0] = low
    widths = (high - low) * np.tile([1, 0.3, 1e-2, 1e-5, 1e-13, 0], 4)
    upper = np.minimum(lower + widths * rng.random(lower.shape), high)
    paths = enclose(function, lower, upper)
    with mpmath.workdps(40):
        for box in range(lower.shape[1]):
            for share in (0, 1, *rng.random((3, len(lower)))):
                point = (lower[:, box] + share * (upper - lower)[:, box]).clip(
                    lower[:, box], upper[:, box]
                )
                values = [function(*point.tolist())]
                if name != "sqrt":  # which is correctly rounded, so that it has no margin
                    values.append(exact(*map(mpmath.mpf, point)))
                symbols = [
                    (2 * mpmath.mpf(x) - a - b) / (mpmath.mpf(b) - a) if a < b else 0
                    for x, a, b in zip(point, lower[:, box], upper[:, box], strict=True)
                ]
                assert any(
                    all(contains(paths, path, symbols, value) for value in values)
                    for path in np.flatnonzero(paths.box_index == box)
                )
    assert np.isfinite(paths.upper).all()
    # An affine form is exact to the first order, and the interval of a point to the rounding.
    scale = 1 + abs(paths.upper[0])
    assert (paths.remainder[0] < 1e-6 * scale)[widths[paths.box_index] == widths[3]].all()
    assert (paths.upper[0] - paths.lower[0] < 1e-11 * scale)[widths[paths.box_index] == 0].all()


def contains(paths, path, symbols, value):
    linear = mpmath.fdot(paths.coefficients[0, :, path].tolist(), symbols) + paths.center[0, path]
    is_in_interval = float(paths.lower[0, path]) <= value <= float(paths.upper[0, path])
    return is_in_interval and abs(value - linear) <= float(paths.remainder[0, path])


@pytest.mark.parametrize("function", [math.exp, math.sin, math.log, math.erf])
def test_enclosure_allows_for_a_library_that_is_wrong_by_four_ulp(function):
    paths = enclose(function, [[0.7]], [[0.7]])
    error = 4 * math.ulp(function(0.7))
    assert paths.lower[0, 0] < function(0.7) - error
    assert paths.upper[0, 0] > function(0.7) + error


@pytest.mark.parametrize(
    ("function", "lower", "upper"),
    [
        (math.sqrt, -1e-300, 1),
        (math.log, 0, 1),
        (math.asin, 0, 1.01),
        (math.tan, 1.5, 1.6),
        (math.exp, 0, 710),
        (normal_ppf, 0.5, 1.5),
        (lambda x: 1 / x, -1, 0),
        (lambda x: x**0.5, -1, 1),
        (lambda x: 0.0 * (x * x), 0, 1e200),
        (lambda x: max(0.0, min(1.0, math.sqrt(x))), -1, 1),
        (lambda x: math.sin(1 / x), 0, 1),
        (lambda x: x % 0.0, 1, 2),
        (lambda x: int(x), 0, 1e19),
        (lambda x: int(x) ** 70, 2, 2),
        (lambda x: int(x) * 2**40, 0, 1e9),
        (lambda x: np.float32(x), 0, 1e39),
    ],
)
def test_possible_nan_or_overflow_gives_an_unknown_result(function, lower, upper):
    hull = compute_hull(enclose(function, [[lower]], [[upper]]))
    assert (hull[0][0, 0], hull[1][0, 0]) == (-math.inf, math.inf)


def test_angle_across_the_branch_cut_has_a_path_for_each_side():
    paths = enclose(math.atan2, [[-0.1], [-2]], [[0.1], [-1]])
    assert sorted(np.round(paths.lower[0], 2)) == [-3.14, 3.04]
    assert sorted(np.round(paths.upper[0], 2)) == [-3.04, 3.14]


@pytest.mark.parametrize(
    "draw",
    [
        lambda noise: normal_ppf(noise[0]),
        lambda noise: math.sqrt(-2 * math.log(1 - noise[0])) * math.cos(math.tau * noise[1]),
        lambda noise: math.log1p(-noise[0]) - math.log1p(-noise[1]),
    ],
)
def test_unbounded_noise_is_unbounded_but_can_be_clamped(draw):
    def step(p, state, action, noise):
        x = 1e-3 * draw(noise)
        return (x, min(max(x, -5.0), 5.0)), 0.0, False

    paths = create_dynamics(step, 2, 2).enclose_step(np.zeros((2, 1)), np.zeros((2, 1)), 0)
    assert paths.lower[0, 0] < -1e9 < 1e9 < paths.upper[0, 0]
    assert (paths.lower[1, 0], paths.upper[1, 0]) == (-5, 5)
