"""Bounds contain values that are known exactly, and are narrow around them."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from abstraction import Axis, Grid, abstract, verify
from abstraction.verifying.risk import FailureBackup
from tests.bounded_systems import make_line
from uppaal_gym import normal_ppf

ADDITIVE = "additive noise"
GENERAL = "noise boxes"


def step_normal(x, action, noise):
    return x + normal_ppf(noise[0]), 0.0, False


def step_clamped_normal(x, action, noise):
    """The clamp changes no probability of these tests, but the noise is no longer additive."""
    return max(min(x + normal_ppf(noise[0]), 9.5), -9.5), 0.0, False


def assert_contains(bounds, expected, max_width, method=None):
    assert bounds.lower <= expected <= bounds.upper
    assert bounds.width <= max_width
    assert method in (None, bounds.method)


@pytest.mark.parametrize(
    ("step", "method"), [(step_normal, ADDITIVE), (step_clamped_normal, GENERAL)]
)
class TestNormalNoise:
    def test_sum_of_three_steps(self, step, method):
        bounds = verify(make_line(step), "P=? [X X X x > 1.234]", tolerance=0.02)
        assert_contains(bounds, stats.norm.sf(1.234 / math.sqrt(3)), 0.02, method)
        assert bounds.stop_reason == "tolerance"

    def test_tiny_probability_keeps_relative_precision(self, step, method):
        expected = stats.norm.sf(6)
        grid = Grid([Axis("x", -10, 10, 1000)])
        bounds = verify(make_line(step), "P=? [F<=1 x > 6]", grid=grid)
        assert_contains(bounds, expected, expected * (0.2 if method == ADDITIVE else 1.5), method)
        complement = verify(make_line(step), "P=? [G<=1 x <= 6]", grid=grid)
        assert_contains(complement, 1 - expected, 1.01 * bounds.width + 1e-12)

    def test_each_cell_contains_value_of_its_observations(self, step, method):
        bounds = verify(make_line(step), "P=? [X X x > 0.5]")
        points = np.r_[np.linspace(-3, 3, 61), np.nextafter(np.linspace(-3, 3, 61), -9)]
        lower, upper = bounds.get_bounds(points[:, None])
        expected = stats.norm.cdf((points - 0.5) / math.sqrt(2))
        assert (lower <= expected).all()
        assert (expected <= upper).all()
        assert (upper - lower).max() < 0.15

    @pytest.mark.parametrize("cells", [1, 2, 7])
    def test_crude_grid_and_leaving_it_widen_without_bias(self, step, method, cells):
        grid = Grid([Axis("x", -0.5, 1, cells)])
        bounds = verify(make_line(step), "P=? [X X x > 0.7]", grid=grid)
        assert_contains(bounds, stats.norm.sf(0.7 / math.sqrt(2)), 1)
        assert bounds.width > 0.4  # the probability of leaving in the first step
        assert "leave the grid" in str(bounds)

    def test_failure_backup_bounds_probability_of_leaving(self, step, method):
        grid = Grid([Axis("x", -6, 6, 120)])
        risks = FailureBackup(make_line(step).simulator(), grid).bound_choices(np.full(120, 0.25))
        lower, upper = grid.bounds(np.arange(120))
        farthest = np.maximum(-lower[0], upper[0]) - 1e-9
        expected = 0.25 + 0.75 * (stats.norm.sf(6 - farthest) + stats.norm.sf(6 + farthest))
        assert (risks[:, 0] >= expected).all()
        assert risks[:, 0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sum_of_uniform_noise_on_saturating_axis(dtype):
    axis = Axis("x", -1, 4, 1250, saturate="both")
    env = make_line(lambda x, action, noise: (x + noise[0], 0.0, False), axis=axis, dtype=dtype)
    expected = stats.irwinhall(4).sf(2.5)
    assert_contains(verify(env, "P=? [F<=4 x >= 2.5]"), expected, 0.01, ADDITIVE)
    assert verify(env, "P=? [F<=2 x >= 2.5]").upper == 0


def test_mixture_with_component_without_noise():
    def step(x, action, noise):
        if noise[1] < 0.3:
            return x + 2.0, 0.0, False
        return x + 0.5 * normal_ppf(noise[0]), 0.0, False

    bounds = verify(make_line(step, noise=2), "P=? [X X x > 2.33]", tolerance=0.02)
    expected = 0.09 + 0.42 * stats.norm.sf(0.33 / 0.5) + 0.49 * stats.norm.sf(2.33 / 0.5**0.5)
    assert_contains(bounds, expected, 0.02, ADDITIVE)


def test_rare_event_in_discrete_noise_is_exact():
    env = make_line(
        lambda x, action, noise: (x, 0.0, 0.37 < noise[0] < 0.37 + 1e-9),
        axis=Axis.lattice("x", 0, 0),
    )
    assert_contains(verify(env, 'P=? [F<=10 "goal"]'), 1e-8, 1e-10, GENERAL)


def step_gambler(x, action, noise):
    x += action * (1 if noise[0] < 0.4 else -1)
    return x, -1.0 * action, x <= 0 or x >= 6


@pytest.fixture(scope="module")
def gambler():
    """Waiting is an end component in each state."""
    return make_line(step_gambler, 3, actions=("wait", "bet"), axis=Axis.lattice("x", 1, 5))


RUIN = 1 - (1 - 1.5**3) / (1 - 1.5**6)


@pytest.mark.parametrize(
    ("text", "expected", "action"),
    [
        ("Pmax=? [F x >= 6]", 1 - RUIN, 1),
        ("Pmin=? [F x >= 6]", 0, 0),
        ("Pmax=? [G x > 0]", 1, 0),
        ("Pmin=? [G x > 0]", 1 - RUIN, 1),
    ],
)
def test_unbounded_probability_converges_despite_end_components(gambler, text, expected, action):
    bounds = verify(gambler, text)
    assert_contains(bounds, expected, 1e-5)
    assert bounds.stop_reason == "finished"
    assert_contains(verify(gambler, text, policy=bounds.policy), expected, 1e-5)
    if action:
        assert [bounds.policy([x]) for x in range(1, 6)] == [action] * 5


def test_end_component_with_additive_noise():
    def step(x, action, noise):
        if action == 0:
            return x, 0.0, abs(x) >= 1
        x = x + 20 * (noise[0] - 0.75)
        return x, 0.0, abs(x) >= 1

    axis = Axis("x", -1, 1, 50)
    bounds = verify(make_line(step, actions=("wait", "jump"), axis=axis), "Pmax=? [F x >= 1]")
    # V(x) = (x + 4) / 20 + (1 / 20) * integral of V over [-1, 1], if the run always jumps.
    assert_contains(bounds, 0.2 / 0.9, 0.06)


def test_unfinished_iteration_widens_bounds(gambler, monkeypatch):
    monkeypatch.setattr("abstraction.verifying.fixed_point.MAX_SWEEPS", 5)
    bounds = verify(gambler, "Pmax=? [F x >= 6]")
    assert_contains(bounds, 1 - RUIN, 1)
    assert bounds.stop_reason == "sweeps"
    assert bounds.lower > 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rmin=? [C<=4]", -(4 - 0.4**3 - 0.6**3)),
        ('R{"cost"}max=? [C<=4]', 4 - 0.4**3 - 0.6**3),
        ('R{"gain"}max=? [C<=4]', 0),
        ("Rmax=? [C<=4]", 0),
        ("Rmin=? [C<=0]", 0),
    ],
)
def test_reward_over_horizon(gambler, text, expected):
    assert_contains(verify(gambler, text), expected, 1e-10)


def test_reward_outside_grid_is_bounded_by_its_range():
    def make(get_reward):
        return make_line(
            lambda x, action, noise: (0.5 * x + normal_ppf(noise[0]), get_reward(x), False), 1.0
        )

    expected = sum(math.cos(0.5**k) * math.exp(-(1 - 0.25**k) / 1.5) for k in range(3))
    assert_contains(verify(make(math.cos), "R=? [C<=3]", tolerance=0.05), expected, 0.05, ADDITIVE)
    unbounded = verify(make(lambda x: x * x), "R=? [C<=3]")
    assert 3 < unbounded.lower <= 1 + 1.25 + 1.3125
    assert unbounded.upper >= 1 + 1.25 + 1.3125


@pytest.mark.parametrize("maximize", [True, False])
def test_cruise_control_matches_dynamic_programming(maximize):
    env = gym.make("CruiseControl-v0", max_sensor_distance=20, v_ego_max=6, v_front_max=6)
    mdp = abstract(env)
    assert mdp.exact
    matrix = mdp.matrix()
    select = np.nanmax if maximize else np.nanmin
    is_admissible = mdp.allowed | ~mdp.allowed.any(axis=1, keepdims=True)
    rewards = np.zeros(mdp.n_states)
    risks = mdp.labels["unsafe"].astype(float)
    for _ in range(12):
        returns = mdp.choice_rewards + (matrix @ rewards).reshape(mdp.allowed.shape)
        rewards = select(np.where(is_admissible, returns, np.nan), axis=1)
        risks = select(
            np.where(is_admissible, (matrix @ risks).reshape(returns.shape), np.nan), axis=1
        )
    direction = "max" if maximize else "min"
    cells = np.arange(mdp.grid.n_cells)
    observations = mdp.grid.centres(cells).T
    for text, values in (
        (f"R{direction}=? [C<=12]", rewards),
        (f'P{direction}=? [F<=12 "unsafe"]', risks),
    ):
        bounds = verify(env, text)
        lower, upper = bounds.get_bounds(observations)
        rounding = 1e-13 * np.abs(values[cells])  # of the dynamic program
        assert (lower <= values[cells] + rounding).all()
        assert (values[cells] - rounding <= upper).all()
        assert bounds.width <= 1e-6 * max(1, abs(bounds.lower))


def test_termination_at_zero_keeps_fast_path():
    def step(x, action, noise):
        x = x + normal_ppf(noise[0])
        return x, 0.0, x <= 0

    bounds = verify(make_line(step, 1.0), 'P=? [X "goal"]')
    assert_contains(bounds, stats.norm.cdf(-1), 0.05, ADDITIVE)


def test_branch_on_single_noise_value_is_not_dropped():
    def step(x, action, noise):
        if noise[1] <= 0.0:
            return x + 5.0, 0.0, False
        return 0.5 * x + 0.1 * noise[0], 0.0, False

    assert_contains(verify(make_line(step, noise=2), "P=? [X x > 4]"), 2.0**-53, 1)
