import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import Axis, Coordinates, Grid, Polar
from abstraction.partition.binning import NOT_FINITE, OFF_LATTICE, OUT_OF_BOUNDS
from abstraction.partition.coordinates import Angles
from abstraction.partition.lookup import create_cell_encoder


def locate(axis, values):
    cells, location_flags = Grid([axis]).locate(np.array([values], float))
    return cells.tolist(), location_flags.tolist()


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([1e-9, 1, 1e9]), st.booleans())
def test_cells_match_binary_search_of_edges(seed, cells, scale, even):
    rng = np.random.default_rng(seed)
    edges = np.linspace(-1, 2, cells + 1) if even else np.cumsum(rng.uniform(0.1, 1, cells + 1))
    edges *= scale
    axis = Axis("x", edges[0], edges[-1], cells) if even else Axis.uneven("x", edges)
    values = rng.uniform(edges[0], edges[-1], 200)
    assert locate(axis, values) == ((np.searchsorted(edges, values) - 1).tolist(), [0] * 200)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.booleans())
def test_each_centre_lies_in_its_own_cell(shape, lattice):
    grid = Grid([Axis(f"x{j}", -3, 9, n, step=1 if lattice else None) for j, n in enumerate(shape)])
    cells = np.arange(grid.n_cells)
    found, location_flags = grid.locate(grid.centres(cells))
    assert np.array_equal(found, cells)
    assert not location_flags.any()


def test_cell_includes_lower_edge_and_last_cell_includes_both():
    assert locate(Axis("x", 0, 1, 10), [0, 0.3, 0.7, 1]) == ([0, 3, 7, 9], [0] * 4)


def test_value_beyond_end_is_out_of_bounds_unless_saturated():
    assert locate(Axis("x", 0, 1, 4), [-1, 2]) == ([0, 3], [OUT_OF_BOUNDS, OUT_OF_BOUNDS])
    assert locate(Axis("x", 0, 1, 4, saturate="low"), [-1, 2]) == ([0, 3], [0, OUT_OF_BOUNDS])
    assert locate(Axis("x", 0, 1, 4), [np.nan])[1][0] & NOT_FINITE


def test_a_periodic_axis_wraps():
    assert locate(Axis("a", 0, 4, 4, periodic=True), [-0.5, 4.5, 41]) == ([3, 0, 1], [0] * 3)
    assert locate(Axis.lattice("t", 0, 0.8, 0.2, periodic=True), [1, -0.2]) == ([0, 4], [0, 0])


def test_value_off_lattice_is_flagged():
    assert locate(Axis.lattice("v", -4, 4, 2), [-4, 2, 0.5]) == ([0, 3, 2], [0, 0, OFF_LATTICE])


def test_polar_coordinates_are_those_of_complex_numbers():
    points = np.random.default_rng(0).normal(size=(3, 100))
    z, polar = points[1] + 1j * points[2], Polar((1,)).forward(points)
    assert np.allclose(polar, [points[0], np.angle(z), abs(z)])
    assert np.allclose(Polar((1,)).inverse(polar), points)


def test_angles_replace_cosine_and_sine():
    angle, speed = np.random.default_rng(0).uniform(-3, 3, (2, 100))
    points = np.array([np.sin(angle), speed, np.cos(angle)])
    angles = Angles(((2, 0),), 3)
    assert np.allclose(angles.forward(points), [speed, angle])
    assert np.allclose(angles.inverse(np.array([speed, angle])), points)


@pytest.mark.parametrize(
    ("coordinates", "size"), [(None, 3), (Polar((1,)), 3), (Angles(((3, 1),), 4), 4)]
)
def test_compiled_lookup_equals_batch_lookup(coordinates, size):
    grid = Grid([Axis(name, -2, 2, 7) for name in "abc"], coordinates)
    points = np.random.default_rng(0).normal(size=(size, 200))
    cells, location_flags = grid.locate(points)
    encode = create_cell_encoder(grid, size, None)
    assert list(map(encode, points.T)) == (2 * cells + location_flags).tolist()
    assert encode(np.r_[points[:-1, 0], np.inf]) == -1


def test_user_defined_coordinates():
    grid = Grid([Axis("log", 0, 3, 3)], Coordinates("log", np.log10, lambda x: 10**x))
    assert grid.locate(np.array([[2.0, 20, 200]]))[0].tolist() == [0, 1, 2]


def test_scaling_keeps_exact_axes_and_the_shape_of_uneven_ones():
    assert Axis.lattice("p", 0, 1).scaled(4).cells == 2
    assert Axis.uneven("x", [0, 1, 5]).scaled(2).edges == (0, 0.5, 1, 3, 5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Axis("x", 1, 0, 5), "'x' is reversed"),
        (lambda: Axis("x", 1, 1, 5), "'x' is empty"),
        (lambda: Axis("x", 0, 1, 0), "'x': cells"),
        (lambda: Axis("x", 0, np.inf, 2), "'x': high"),
        (lambda: Axis.uneven("x", [0, 2, 1]), "increasing edges"),
        (lambda: Axis.lattice("x", 0, 1, 0.3), "steps of 0.3"),
        (lambda: Grid([Axis("x", 0, 1, 2)] * 2), "two axes named 'x'"),
        (lambda: Grid([Axis("x", 0, 1, 2)]).with_axes(Axis("y", 0, 1, 2)), "unknown axis 'y'"),
    ],
)
def test_invalid_axis_error_names_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
