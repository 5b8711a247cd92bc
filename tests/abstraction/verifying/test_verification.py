"""The arguments of `verify`, its refinement, and its result."""

import itertools
import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Axis, Grid, evaluate, plot, verify
from abstraction.utils import memory
from abstraction.verifying import system
from tests.bounded_systems import make_line, make_plane, make_plane_grid

GOAL = 'Pmax=? [F<=6 "goal"]'
WALK_GRID = Grid([Axis("x", 0, 1, 100), Axis("t", 0, 1, 25)])


@pytest.fixture(scope="module")
def walk():
    return gym.make("RandomWalk-v0")


@pytest.fixture(scope="module")
def bounds(walk):
    return verify(walk, GOAL, grid=WALK_GRID, tolerance=0.05)


def test_tolerance_refines_only_the_axis_that_matters(bounds):
    assert bounds.stop_reason == "tolerance"
    assert bounds.width <= 0.05
    assert bounds.grid.shape[0] >= 800
    assert bounds.grid.shape[1] == 25
    assert bounds.get_bounds([0, 0]) == pytest.approx((bounds.lower, bounds.upper))


def test_all_axes_are_refined_where_no_single_one_helps():
    grid = make_plane_grid(1, 1)
    bounds = verify(
        make_plane(scales=(0.05, 0.05)), 'Pmax=? [F<=8 "goal"]', grid=grid, tolerance=0.3
    )
    assert bounds.stop_reason == "tolerance"
    assert min(bounds.grid.shape) > 1


@pytest.mark.parametrize("check_count", [0, 200])
def test_timeout_returns_bounds_so_far(walk, bounds, monkeypatch, check_count):
    clock = itertools.count()
    monkeypatch.setattr(system, "monotonic", lambda: next(clock))
    result = verify(walk, GOAL, grid=WALK_GRID, tolerance=1e-9, timeout=check_count + 0.5)
    assert result.stop_reason == "timeout"
    assert "timeout" in str(result)
    assert result.lower <= bounds.upper
    assert result.upper >= bounds.lower
    assert result.width < 0.5 if check_count else (result.lower, result.upper) == (0, 1)
    assert result.policy([0, 0], 0) in (0, 1)


def test_memory_ends_refinement(walk, monkeypatch):
    budgets = itertools.chain([2**40] * 4, itertools.repeat(0))
    monkeypatch.setattr(memory, "get_available_bytes", lambda: next(budgets))
    result = verify(walk, GOAL, grid=WALK_GRID, tolerance=1e-9)
    assert result.stop_reason == "memory"
    assert result.width < 0.5


def test_refinement_ends_when_it_stops_narrowing_the_bounds():
    env = make_line(lambda x, action, noise: (x + 100.0, 0.0, False), noise=0)
    result = verify(env, "P=? [F x > 1000]", tolerance=0.1)
    assert (result.lower, result.upper, result.stop_reason) == (0, 1, "resolution")
    assert result.may_leave_grid


def test_function_label_equals_text_label():
    env = make_line(lambda x, action, noise: (x + noise[0], 0.0, False))
    definitions = (
        "x > 0.55 & abs(x) < 1.2",
        lambda obs: (obs[..., 0] > 0.55) & (abs(obs[..., 0]) < 1.2),
    )
    text, function = (verify(env, 'P=? [X X "A"]', labels={"A": item}) for item in definitions)
    assert (function.lower, function.upper) == pytest.approx((text.lower, text.upper))
    assert text.lower <= 1 - 0.55**2 / 2 - 0.8**2 / 2 <= text.upper < text.lower + 0.4


def test_only_allowed_actions_count():
    def allows(p, state, action):
        return action == 0 or state[0] >= 1

    axis = Axis.lattice("x", 0, 20)
    env = make_line(
        lambda x, a, noise: (x + 1 + 2 * a, 0.0, False),
        noise=0,
        actions=("a", "b"),
        axis=axis,
        allows=allows,
    )
    assert verify(env, "Pmax=? [X x = 3]").upper == 0
    assert verify(env, "Pmax=? [X X x = 4]").lower == 1


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, True), (0.635, None), (0.7, False)])
def test_threshold_is_decided_only_outside_the_bounds(bounds, threshold, expected):
    assert replace(bounds, property=f'Pmax>={threshold} [F<=6 "goal"]').holds is expected


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (0.123456, 0.654321, "[0.1234, 0.6544]"),
        (1.00001e-9, 1.20001e-9, "[1e-09, 1.201e-09]"),
        (1 - 2.55e-9, 1 - 1.25e-16, "[0.999999997449, 1]"),
        (-7.00001, math.inf, "[-7.001, inf]"),
        (0.0, 0.0, "[0, 0]"),
    ],
)
def test_printed_bounds_are_rounded_outwards(bounds, lower, upper, expected):
    text = replace(bounds, lower=lower, upper=upper).format_interval()
    printed_lower, printed_upper = map(float, text.strip("[]").split(","))
    assert printed_lower <= lower <= upper <= printed_upper
    assert (printed_lower, printed_upper) == pytest.approx(
        eval(expected, {"inf": math.inf}), 1e-11, 0
    )


def test_estimate_outside_the_bounds_is_inconsistent(walk, bounds):
    report = evaluate(walk, bounds.policy, 10_000, property=GOAL)
    assert bounds.is_consistent_with(report)
    assert not replace(bounds, lower=0.7, upper=0.8).is_consistent_with(report)
    assert not replace(bounds, lower=0.5, upper=0.55).is_consistent_with(report)


def test_observation_outside_grid_gets_trivial_bounds(bounds):
    lower, upper = bounds.get_bounds([[-0.5, 0.0], [0.95, 0.1]])
    assert lower.tolist() == [0, pytest.approx(1)]
    assert upper.tolist() == [1, 1]


@pytest.mark.parametrize("observations", [[[0, 0, 0]], [[0, math.nan]], "x", 1.0])
def test_invalid_observations_are_refused(bounds, observations):
    with pytest.raises(ValueError, match="observations"):
        bounds.get_bounds(observations)


def test_plot_shows_both_bounds_and_width(bounds):
    panels = {ax.get_title(): ax.images[-1].get_array() for ax in plot(bounds).axes if ax.images}
    assert list(panels) == ["lower bound", "upper bound", "width"]
    assert panels["lower bound"][0, 0] == pytest.approx(bounds.lower)
    assert np.allclose(panels["width"], panels["upper bound"] - panels["lower bound"])


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        ('P=? [F "goal"]', {}, ValueError, "Pmax or Pmin, or pass `policy`"),
        ('Rmax=? [F "goal"]', {}, ValueError, "over a horizon"),
        ('Pmax=? [G F "goal"]', {}, ValueError, "unsupported"),
        ('Pmax=? [F "late"]', {}, ValueError, 'no label "late"'),
        ('Pmax=? [F "A"]', {"labels": {"A": lambda obs: obs[..., 0] > 0}}, ValueError, "as text"),
        (GOAL, {"tolerance": 0}, ValueError, "`tolerance` must be positive"),
        (GOAL, {"timeout": "1"}, TypeError, "timeout"),
        (GOAL, {"policy": lambda observation: 0}, TypeError, "`evaluate` takes any function"),
        (
            GOAL,
            {"grid": Grid([Axis(name, 0, 1, 10**6) for name in "xt"])},
            ValueError,
            "Axis.cells",
        ),
    ],
)
def test_invalid_arguments_are_refused(walk, text, options, error, message):
    with pytest.raises(error, match=message):
        verify(walk, text, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make("CartPole-v1"), "`evaluate`.*`Kernel`"),
        (lambda: gym.wrappers.TransformReward(gym.make("RandomWalk-v0"), abs), "wrapper"),
        (
            lambda: make_line(lambda x, a, noise: (noise[0], 0.0, False), held_noise=True),
            "held_noise",
        ),
        (
            lambda: make_line(lambda x, a, noise: (math.lgamma(x), 0.0, False)),
            r"\.py:\d+: .*lgamma",
        ),
    ],
)
def test_environment_that_cannot_be_enclosed_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        verify(make(), 'Pmax=? [F<=2 "goal"]')
