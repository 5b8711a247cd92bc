import numpy as np
import pytest
from gymnasium import spaces

from abstraction import Axis, Grid, abstract, shield

GRID = Grid([Axis("x", 0, 30, 30), Axis("y", 0, 30, 30)])


class UnsafeDisc:
    """The state is constant, and a step inside the disc fails."""

    observation_space = spaces.Box(0, 30, (2,), np.float64)
    action_space = spaces.Discrete(1)

    def __init__(self, centre, radius):
        self.centre = centre
        self.radius = radius

    def reset(self):
        return np.zeros(2)

    def step_from(self, observation, action):
        is_inside = np.hypot(*(observation - self.centre)) < self.radius
        return np.full(2, 30.0) if is_inside else observation, 0.0, bool(is_inside)

    def is_safe(self, observation):
        return observation[0] < 30


@pytest.mark.parametrize(
    ("depth", "labels"), [(0.002, None), (0.02, {"band": lambda obs: obs[..., 1] % 1 < 0.1})]
)
def test_failure_between_two_corners_is_found(depth, labels):
    env = UnsafeDisc(np.array([15.5, 15.5]), 2.5 + depth)
    mdp = abstract(env, GRID, samples=16, labels=labels, workers=1)
    lower, upper = GRID.bounds(np.arange(GRID.n_cells))
    gap = np.hypot(*(np.clip(env.centre[:, None], lower, upper) - env.centre[:, None]))
    states = ~mdp.states.is_sink & (mdp.start == 0)
    assert np.array_equal(shield(mdp).sure[states], gap[mdp.states.cells[states]] >= env.radius)
    assert np.allclose(mdp.matrix().sum(axis=1), 1)
