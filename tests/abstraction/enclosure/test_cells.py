"""Boxes of cells agree with the grid's own binning rule."""

import math

import numpy as np
import pytest

from abstraction import Axis, Coordinates, Grid, Polar
from abstraction.enclosure.cells import CellGeometry
from abstraction.enclosure.errors import EnclosureError
from tests.enclosures import create_dynamics


def keep_state(p, state, action, noise):
    return state, 0.0, False


def create_geometry(grid, step=keep_state, dtype="float64", noise_size=0):
    count = len(grid.axes)
    dynamics = create_dynamics(
        step, count, noise_size, grid, dtype=dtype, start=lambda p, noise: (1.0,) * count
    )
    return CellGeometry.from_dynamics(dynamics, np.full(count, -np.inf), np.full(count, np.inf))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "axis",
    [
        Axis("x", 4.9, 25.1, 404),
        Axis("x", -0.3, 0.3, 6, saturate="both"),
        Axis.uneven("x", [0, 1e-4, 0.3, 2], saturate="high"),
        Axis("x", -math.pi, math.pi, 7, periodic=True),
        Axis.uneven("x", [0, 0.1, 6, math.tau], periodic=True),
    ],
)
def test_boxes_are_exactly_the_values_that_the_grid_sends_to_each_cell(axis, dtype):
    grid = Grid([axis])
    cells, lower, upper = create_geometry(grid, dtype=dtype).get_boxes(np.arange(axis.cells))
    for bounds in (lower, upper):
        located, flags = grid.locate(bounds)
        assert located.tolist() == cells.tolist()
        assert not flags.any()
    order = np.argsort(lower[0])
    with np.errstate(over="ignore"):
        before = np.nextafter(lower[0, order].astype(dtype), -np.inf)
        after = np.nextafter(upper[0, order].astype(dtype), np.inf)
    assert np.array_equal(after[:-1], lower[0, order[1:]])
    if axis.periodic:
        assert before[0] < axis.low < axis.high < after[-1]
    else:
        assert grid.locate(np.array([[before[0], after[-1]]]))[1].all()


def test_integer_observations_have_integer_boxes():
    geometry = create_geometry(Grid([Axis("x", 0, 5, 2)]), dtype="int64")
    assert np.array(geometry.get_boxes(np.arange(2))[1:]).tolist() == [[[0, 3]], [[2, 5]]]


def locate_steps(geometry, cells):
    cell_index, lower, upper = geometry.get_boxes(np.asarray(cells))
    paths = geometry.dynamics.enclose_step(lower, upper, 0)
    sources = np.asarray(cells)[cell_index[paths.box_index]]
    return sources, *geometry.locate_paths(paths, geometry.grid.indices(sources))


def test_lattice_that_the_kernel_hits_exactly_needs_no_assumption():
    geometry = create_geometry(
        Grid([Axis.lattice("x", 0, 9)]),
        lambda p, s, a, noise: ((s[0] + int(3 * noise[0]),), 0.0, False),
        noise_size=1,
    )
    _, first, last, may_leave = locate_steps(geometry, [0, 7, 8])
    assert geometry.assumptions == ()
    assert (first.tolist(), last.tolist()) == ([[0, 7, 8]], [[2, 9, 9]])
    assert may_leave.tolist() == [False, False, True]


def test_interval_of_results_with_values_between_lattice_points_lists_an_assumption():
    geometry = create_geometry(
        Grid([Axis.lattice("x", 0, 9)]),
        lambda p, s, a, noise: ((1.0 + 0.5 * int(1.00001 * noise[0]),), 0.0, False),
        noise_size=1,
    )
    assert geometry.assumptions == ("x stays within 0.001 steps of its lattice",)


def test_step_that_is_seen_off_the_lattice_is_refused():
    grid = Grid([Axis("x", 0, 15, 2, step=1)])
    with pytest.raises(EnclosureError, match="off the lattice"):
        create_geometry(grid, lambda p, s, a, noise: ((0.5 * s[0] + 1,), 0.0, False))


def test_clock_that_drifts_is_covered_with_a_margin_and_an_assumption():
    grid = Grid([Axis.lattice("t", 0, 2, 0.1)])
    geometry = create_geometry(grid, lambda p, s, a, noise: ((s[0] + 0.1,), 0.0, False))
    _, lower, upper = geometry.get_boxes(np.arange(21))
    times = np.r_[0, np.cumsum([0.1] * 20)]
    assert ((lower < times) & (times < upper)).all()
    assert geometry.assumptions == ("t stays within 0.001 steps of its lattice",)
    _, first, last, _ = locate_steps(geometry, [7])
    assert first.tolist() == last.tolist() == [[8]]


def test_cell_with_several_values_of_a_decimal_lattice_has_a_box_for_each():
    geometry = create_geometry(
        Grid([Axis("t", 0, 1.9, 5, step=0.1, periodic=True)]),
        lambda p, s, a, noise: ((np.rint(10 * s[0] + 1) % 20 * 0.1,), 0.0, False),
    )
    sources, first, last, may_leave = locate_steps(geometry, [0, 4])
    assert geometry.assumptions == ()
    assert sources.tolist() == [0] * 4 + [4] * 4
    assert first.tolist() == last.tolist() == [[0, 0, 0, 1, 4, 4, 4, 0]]
    assert not may_leave.any()


@pytest.mark.parametrize("jump", [0.4, 1e-9])
def test_rare_step_off_the_lattice_may_leave(jump):
    geometry = create_geometry(
        Grid([Axis.lattice("x", 0, 10**5)]),
        lambda p, s, a, noise: ((s[0] + jump if s[0] == 777 else s[0],), 0.0, False),
    )
    assert locate_steps(geometry, [776, 777])[3].tolist() == [False, True]


def test_periodic_variable_that_is_not_wrapped_is_refused():
    grid = Grid([Axis("angle", 0, math.tau, 8, periodic=True)])
    with pytest.raises(EnclosureError, match="'angle' is periodic, but `step` does not wrap"):
        create_geometry(grid, lambda p, s, a, noise: ((s[0] + 0.1,), 0.0, False))


def rotate(p, state, action, noise):
    x, y = state
    return (0.8 * x - 0.6 * y, 0.6 * x + 0.8 * y), 0.0, False


def rotate_angle(p, state, action, noise):
    return ((state[0] + 0.7 * state[1]) % math.tau, state[1]), 0.0, False


SHEAR = Coordinates(
    "shear",
    lambda points: np.stack([points[0] + 0.5 * points[1], np.arcsinh(points[1])]),
    lambda points: np.array([points[0] - 0.5 * np.sinh(points[1]), np.sinh(points[1])]),
)
ANGLE = Axis("angle", -math.pi, math.pi, 24, periodic=True)
TURN = Axis("angle", 0, math.tau, 24, periodic=True)


@pytest.mark.parametrize(
    ("grid", "step"),
    [
        (Grid([ANGLE, Axis("radius", 0, 3, 12)], Polar()), rotate),
        (Grid([TURN, Axis("radius", 0, 3, 12)], Polar()), rotate),
        (Grid([Axis("u", -3, 3, 20), Axis("v", -2, 2, 20)], SHEAR), rotate),
        (Grid([TURN, Axis("speed", 0, 3, 12)]), rotate_angle),
    ],
)
def test_successors_of_points_are_in_the_located_ranges(grid, step):
    sources, first, last, may_leave = locate_steps(
        create_geometry(grid, step), np.arange(grid.n_cells)
    )
    assert np.median(last - first) <= 2
    rng = np.random.default_rng(0)
    cells = rng.integers(grid.n_cells, size=2000)
    lower, upper = grid.bounds(cells)
    shares = rng.choice([0, 1e-12, 0.3, 0.7, 1 - 1e-12, 1], lower.shape)
    points = grid.to_observations(lower + shares * (upper - lower))
    cells, source_flags = grid.locate(points)
    successors, flags = grid.locate(np.array(step((), points, 0, ())[0]))
    offsets = grid.indices(successors)[:, :, None] - first[:, None]
    is_in_range = (offsets % np.array(grid.shape)[:, None, None] <= (last - first)[:, None]).all(0)
    is_covered = np.where(flags[:, None] > 0, may_leave, is_in_range) & (cells[:, None] == sources)
    assert is_covered.any(axis=1)[source_flags == 0].all()


def test_coordinates_that_lose_information_are_refused():
    folded = Coordinates("fold", lambda points: np.abs(points), lambda points: points)
    with pytest.raises(EnclosureError, match="does not undo `forward`"):
        create_geometry(Grid([Axis("u", 0, 3, 5), Axis("v", 0, 3, 5)], folded), rotate)
