import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from abstraction import Adapter, Axis, Grid, abstract, evaluate, solve
from abstraction.building.planning import plan_build
from tests.plain import Settable


def test_axes_end_at_terminal_boundaries(capsys):
    mdp = abstract(gym.make("CartPole-v1"), budget=2**14, workers=1)
    x, x_dot, theta, _ = mdp.grid.axes
    assert (x.low, x.high) == pytest.approx((-2.4, 2.4), abs=0.02)
    assert (theta.low, theta.high) == pytest.approx(np.radians([-12, 12]), abs=0.002)
    assert 1 < x_dot.high < 4
    assert 2**11 < mdp.n_samples <= 2**14 * 1.05
    assert "theta_dot" in capsys.readouterr().err


def test_axes_keep_bounds_of_space():
    env = gym.make("MountainCar-v0")
    mdp = abstract(env, budget=2**17)
    assert [x for a in mdp.grid.axes for x in (a.low, a.high)] == pytest.approx(
        [-1.2, 0.6, -0.07, 0.07]
    )
    report = evaluate(env, solve(mdp), 30)
    assert report.goal_rate == 1
    assert report.mean_return > -125


@pytest.mark.parametrize(
    ("shape", "dtype", "unit", "bound"),
    [
        ((1,), np.float32, 1e-10, 1e-9),
        ((), np.float64, 1e6, np.inf),
        ((2, 1), np.float16, 1, 6e4),
        ((1, 1, 2), np.uint8, 1, 255),
    ],
)
def test_box_of_any_shape_dtype_and_scale(shape, dtype, unit, bound):
    def move(state, action):
        return np.asarray(state + dtype(unit * (1 + action)), dtype)

    space = spaces.Box(0, bound, shape, dtype)
    env = Settable(space, np.zeros(shape, dtype), move, lambda state: state.flat[0] > 7.5 * unit)
    mdp = abstract(env, budget=2**14)
    assert mdp.grid.axes[0].high <= 10 * unit * (1 + 1e-6)
    report = evaluate(env, solve(mdp), 10)
    assert (report.mean_return, report.agrees) == (-4, True)


def test_discrete_space_with_offset_is_exact():
    actions = spaces.Discrete(2, start=5)
    env = Settable(
        spaces.Discrete(9, start=-3), -3, lambda s, a: min(s + a - 4, 5), lambda s: s == 5, actions
    )
    for grid in (None, Grid([Axis("s", -3, 6, 9)]), Grid([Axis("s", -3.5, 5.5, 9)])):
        policy = solve(abstract(env, grid, samples=2))
        assert policy.states.grid.axes == (Axis.lattice("s", -3, 5),)
        assert (policy(-3), policy.prediction.mean_return) == (6, -4)
    assert evaluate(env, policy, 5).mean_return == -4


def test_only_reachable_cells_of_huge_grid_are_built():
    space = spaces.MultiDiscrete([10**4] * 3, start=[1, 1, 1])
    env = Settable(
        space, np.ones(3, int), lambda s, a: s + np.eye(3, dtype=int)[a], lambda s: s.sum() > 12
    )
    mdp = abstract(Adapter(env, goal=True), budget=2**12)
    assert (mdp.grid.n_cells, mdp.n_states) == (10**12, 55 + 4)
    assert solve(mdp).prediction.goal_rate == 1


def test_too_many_variables_are_rejected():
    def make_env(size):
        box = spaces.Box(-1, 1, (size,), np.float64)
        return TimeLimit(Settable(box, np.zeros(size), lambda s, a: (s + a - 0.5) / 2), 5)

    with pytest.raises(ValueError, match="1,000 variables"):
        abstract(make_env(1000))
    with pytest.raises(ValueError, match="two cells to each of the 20 variables"):
        abstract(make_env(20), method="sampling")


class Rotor(Settable):
    """The observation is (sine, velocity, cosine). It terminates where |angle| > `max_angle`."""

    variables = "sin_phi", "velocity", "cos_phi"
    time_limit = 40

    def __init__(self, max_angle):
        def move(state, action):
            angle = np.arctan2(state[0], state[2]) + state[1]
            velocity = np.clip(0.9 * state[1] + 0.11 * max_angle * (action - 0.5), -1, 1)
            return np.array([np.sin(angle), velocity, np.cos(angle)])

        def is_terminal(state):
            return abs(np.arctan2(state[0], state[2])) > max_angle

        super().__init__(spaces.Box(-1, 1, (3,), np.float64), np.eye(3)[2], move, is_terminal)


@pytest.mark.parametrize(("max_angle", "end"), [(4, np.pi), (0.5, 0.5)])
def test_unit_circle_pair_is_one_axis(max_angle, end):
    grid = plan_build(TimeLimit(Rotor(max_angle), 40), progress=False).grid
    assert (grid.names, grid.coordinates.pairs) == (("velocity", "phi"), ((2, 0),))
    angle = grid.axis("phi")
    assert angle.periodic == (max_angle > np.pi)
    assert (angle.low, angle.high) == pytest.approx((-end, end), rel=0.1)


def test_many_continuous_axes_select_rollouts(capsys):
    def move(state, action):
        return np.roll(state, 1) * 0.9 + 0.1 * action

    env = TimeLimit(Settable(spaces.Box(0, 9, (4,), np.float64), np.zeros(4), move), 50)
    plan = plan_build(env)
    assert plan.method == "rollouts"
    assert "4 continuous axes is too coarse" in capsys.readouterr().err
    assert not plan.grid.locate(np.full((4, 1), 9.0))[1].any()  # the axes saturate
    assert plan_build(env, plan.grid).method == "sampling"
