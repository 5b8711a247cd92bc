"""The interval MDP of a kernel, with Storm as the oracle."""

import numpy as np
import pytest
from scipy import stats

from abstraction import Axis, Grid, verify
from tests.bounded_systems import make_line, make_plane, make_plane_grid
from uppaal_gym import normal_ppf

stormpy = pytest.importorskip("stormpy")
MODES = stormpy.UncertaintyResolutionMode


def check_with_storm(model, text, mode):
    (formula,) = stormpy.parse_properties(text)
    result = stormpy.model_checking(model, formula, uncertainty_resolution_mode=mode)
    return np.array(result.get_value_vector())


@pytest.mark.parametrize("is_additive", [True, False])
def test_intervals_contain_probabilities_of_every_point_in_cell(is_additive):
    def step(x, action, noise):
        successor = 0.8 * x + normal_ppf(noise[0])
        return (successor if is_additive else min(successor, 5.0)), x, False

    env = make_line(step)
    grid = Grid([Axis("x", -3, 3, 12)])
    model = verify(env, "P=? [X x > 0]", grid=grid).solution.build_interval_mdp()
    model.validate()
    edges = np.linspace(-3, 3, 13)
    for cell in range(12):
        row = slice(*model.indptr[cell : cell + 2])
        cells = model.states.cells[model.successors[row]]
        lower, upper = (
            np.bincount(cells + 1, ends[row], 13)[1:] for ends in (model.lower, model.upper)
        )
        for x in np.linspace(edges[cell], edges[cell + 1] - 1e-6, 5):
            expected = np.diff(stats.norm.cdf(edges - 0.8 * x))
            # The edges between cells lie 1e-9 cells below their nominal values.
            assert (lower <= expected + 1e-9).all()
            assert (expected - 1e-9 <= upper).all()
            assert model.reward_lower[cell, 0] <= x <= model.reward_upper[cell, 0]
    assert model.lower[model.indptr[6] : model.indptr[7]].sum() > (0.8 if is_additive else 0.03)


@pytest.mark.parametrize("suffix", [".umb", ".drn"])
def test_storm_brackets_true_value_on_exported_file(suffix, tmp_path):
    def step(x, action, noise):
        x += (0.1, 0.17)[action] + 0.04 * (2 * noise[0] - 1)
        return x, 0.0, x >= 1

    env = make_line(step, actions=("slow", "fast"), axis=Axis("x", 0, 1, 400))
    text = 'Pmax=? [F<=6 "goal"]'
    (path,) = verify(env, text).export(tmp_path / f"walk{suffix}")
    if suffix == ".umb":
        model = stormpy.build_model_from_umb(str(path))
    else:
        model = stormpy.build_model_from_drn[stormpy.Interval](str(path))
    (start,) = model.initial_states
    # Six fast steps cover 6 * 0.13 plus 0.08 times a sum of six uniform numbers.
    expected = stats.irwinhall(6).sf((1 - 6 * 0.13) / 0.08)
    lower, upper = (
        check_with_storm(model, text, mode)[start] for mode in (MODES.ROBUST, MODES.COOPERATIVE)
    )
    assert expected - 0.15 < lower <= expected <= upper < expected + 0.15


@pytest.mark.parametrize(
    ("text", "storm_text"),
    [('Pmax=? [F<=9 "goal"]',) * 2, ("Pmin=? [F<=9 x > 4.05]", 'Pmin=? [F<=9 "high"]')],
)
def test_storm_equals_our_solver_on_same_model(text, storm_text):
    """With one set of successors for each choice, both models allow the same distributions."""

    def step(x, action, noise):
        x = 0.93 * x + 0.4 + 0.77 * action
        return x, 0.0, x > 9.01

    grid = Grid([Axis("x", 0, 10, 20)])
    bounds = verify(
        make_line(step, noise=0, actions=("a", "b")), text, grid=grid, labels={"high": "x > 4.05"}
    )
    ours = bounds.get_bounds(grid.centres(np.arange(20)).T)
    model = bounds.to_stormpy()
    modes = (MODES.ROBUST, MODES.COOPERATIVE)[:: 1 if "max" in text else -1]
    for values, mode in zip(ours, modes, strict=True):
        assert check_with_storm(model, storm_text, mode)[:20] == pytest.approx(values, abs=1e-9)
    assert (ours[0] < ours[1]).any()


def test_storm_equals_our_solver_on_exact_grid():
    def step(x, action, noise):
        x += 1 if noise[0] < 0.3 + 0.3 * action else -1
        return x, -1.0 - action, x <= 0 or x >= 6

    env = make_line(step, 3, actions=("a", "b"), axis=Axis.lattice("x", 1, 5))
    bounds = verify(env, "Pmax=? [F<=9 x >= 6]", labels={"top": "x >= 6"})
    values = check_with_storm(bounds.to_stormpy(), 'Pmax=? [F<=9 "top"]', MODES.ROBUST)
    assert values[:5] == pytest.approx(bounds.get_bounds(np.arange(1, 6)[:, None])[0], abs=1e-9)
    assert 0.1 < bounds.lower < 0.9


def test_states_for_labels_and_unsafe_parts():
    env = make_plane(ends_when_unsafe=False, distributions=(2, 2), start_width=0.5)
    text = 'Pmin=? [F<=3 "unsafe" | "outside" | "A"]'
    bounds = verify(env, text, grid=make_plane_grid(6, 6), labels={"A": "y < -0.33"})
    model = bounds.solution.build_interval_mdp()
    model.validate()
    assert (model.labels["unsafe"] & ~model.states.is_sink).any()
    assert model.states.has_divided_cells
    storm_model = bounds.to_stormpy()
    lower, upper = (
        check_with_storm(storm_model, text, mode)[:36] for mode in (MODES.COOPERATIVE, MODES.ROBUST)
    )
    fine = verify(env, text, grid=make_plane_grid(100, 100), labels={"A": "y < -0.33"})
    centres = model.grid.centres(np.arange(36))
    is_safe = env.unwrapped.simulator().is_safe(centres)
    fine_lower, fine_upper = fine.get_bounds(centres.T)
    assert (lower <= fine_upper + 1e-9)[is_safe].all()
    assert (fine_lower <= upper + 1e-9)[is_safe].all()
    assert bounds.to_stormvogel().is_interval_model()


def test_storm_neither_relies_on_nor_excludes_partly_allowed_action():
    def step(x, action, noise):
        return x, 0.0, action == 1

    def allows(p, state, action):
        return action == 0 or state[0] > 1.5

    axis = Axis("x", 0, 3, 3)
    env = make_line(step, 0.5, noise=0, actions=("wait", "finish"), axis=axis, allows=allows)
    text = 'Pmax=? [F<=1 "goal"]'
    model = verify(env, text).to_stormpy()
    assert check_with_storm(model, text, MODES.ROBUST)[:3].tolist() == [0, 0, 1]
    assert check_with_storm(model, text, MODES.COOPERATIVE)[:3].tolist() == [0, 1, 1]


def test_lower_bounds_of_zero_are_refused_for_prism(tmp_path):
    bounds = verify(
        make_line(lambda x, action, noise: (x + 0.33, 0.0, False), noise=0), "P=? [X x > 0]"
    )
    with pytest.raises(ValueError, match="lower bound"):
        bounds.export(tmp_path / "line.tra")
    assert not list(tmp_path.iterdir())


def test_model_that_is_too_large_is_refused_before_it_is_built(tmp_path):
    bounds = verify(make_plane(), 'Pmax=? [F<=0 "goal"]', grid=make_plane_grid(600, 600))
    with pytest.raises(ValueError, match=r"e\+\d+ transitions.*coarser `grid`"):
        bounds.export(tmp_path / "plane.umb")
