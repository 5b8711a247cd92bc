import mpmath
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from abstraction.verifying.convolution import AxisConvolution, AxisNoise
from abstraction.verifying.interpolation import add_box_minima


def compute_expectation(noise, edges, values, mean):
    """The expectation of a step function, in 50 digits."""

    def compute_cdf(edge):
        z = (mpmath.mpf(edge) - mean) / noise.scale
        return mpmath.ncdf(z) if noise.distribution == "normal" else min(max((z + 1) / 2, 0), 1)

    with mpmath.workdps(50):
        cdf = [0, *map(compute_cdf, edges), 1]
        return sum(value * (cdf[k + 1] - cdf[k]) for k, value in enumerate(values.tolist()))


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize("seed", range(12))
def test_interpolant_is_below_expectation_within_radius(distribution, seed):
    generator = np.random.default_rng(seed)
    noise = AxisNoise(distribution, 10 ** generator.uniform(-1.2, 0))
    edges = np.sort(generator.uniform(-1, 1, generator.integers(1, 8)))
    values = generator.choice([0, 1, -1, 1e-9, generator.random()], len(edges) + 1)
    node_count = generator.choice([3, 20, 150])
    radius = generator.choice([0, 0.01, 0.7, 3]) * noise.scale
    rounding = generator.choice([0, 0.01]) * noise.scale
    operator = AxisConvolution(noise, edges, -2, 4 / (node_count - 1), node_count, radius, rounding)
    (bounds,) = operator.bound_expectation(values[:, None])

    for point in np.r_[operator.nodes[:: node_count // 3], generator.uniform(-2, 2, 25)]:
        mean = point + radius * generator.choice([-1, 1, generator.uniform(-1, 1)])
        # The worst rounding moves each edge towards the side that has the higher value.
        shifted_edges = np.sort(edges + rounding * np.sign(np.diff(values)))
        expected = compute_expectation(noise, shifted_edges, values, mean)
        assert np.interp(point, operator.nodes, bounds) <= expected


def test_tail_probability_keeps_relative_precision():
    noise = AxisNoise("normal", 1.0)
    operator = AxisConvolution(noise, np.array([6.0]), -0.5, 1 / 64, 65, 0.0, 0.0)
    lower, negated_upper = operator.bound_expectation(np.array([[0.0, 0.0], [1.0, -1.0]]))
    expected = float(mpmath.ncdf(-6))  # 9.9e-10
    assert 0.998 * expected < lower[32] <= expected <= -negated_upper[32] < 1.0001 * expected


def test_support_bound_covers_reachable_segments_only():
    operator = AxisConvolution(AxisNoise("uniform", 1.0), np.array([0.0]), -3, 0.75, 9, 0.0, 0.0)
    (bounds,) = operator.bound_support(np.array([[1.0], [0.0]]))
    assert bounds.tolist() == [1, 1, 0, 0, 0, 0, 0, 0, 0]


def test_box_minimum_equals_dense_search():
    generator = np.random.default_rng(0)
    table = generator.random((2, 6, 5))
    # On a lattice of eighths, the dense search includes every vertex.
    corners = np.sort(generator.integers(-8, 48, (2, 100, 2)), axis=0) / 8
    lower, upper = corners.astype(np.float32)
    frames = np.array([[0.0, 1, 0]] * 2)
    minima = np.zeros((2, 100))
    add_box_minima(
        table.reshape(2, -1), (6, 5), (0, 1), frames, lower, upper, (1.0, 1.0), True, minima
    )

    interpolate = RegularGridInterpolator([range(6), range(5)], np.moveaxis(table, 0, -1))
    for box in range(100):
        axes = [np.arange(lower[box, j], upper[box, j] + 0.1, 1 / 8) for j in range(2)]
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2).clip(0, [5, 4])
        assert minima[:, box] == pytest.approx(interpolate(points).min(axis=0), abs=1e-14)
