"""Kernels for the tests of proved bounds."""

import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from abstraction import Axis, Grid
from uppaal_gym import Kernel, KernelEnv, normal_ppf, single

NO_NOISE, NORMAL, UNIFORM = range(3)
PLANE_LABELS = {"A": "x < -0.4 & y > 0.1", "B": "x * y > 0.15"}


def make_line(step, start=0.0, noise=1, actions=("go",), axis=None, dtype="float64", **functions):
    """One variable `x`. `step(x, action, noise)` returns (x, reward, terminated)."""
    attributes = {"actions": actions, "dtype": dtype, "variables": ("x",)}

    def step_state(p, state, action, noise):
        x, reward, terminated = step(state[0], action, noise)
        return (x,), reward, terminated

    attributes["kernel"] = Kernel(lambda p, noise: (start,), step_state, noise=noise, **functions)
    attributes["bounds"] = lambda self: ([-100], [100])
    attributes["default_grid"] = lambda self, coarse: Grid([axis or Axis("x", -10, 10, 200)])
    return type("LineEnv", (KernelEnv,), attributes)()


class PlaneParameters(NamedTuple):
    matrix: tuple[float, float, float, float] = (0.9, 0.1, -0.1, 0.9)
    push: float = 0.25
    distributions: tuple[int, int] = (NORMAL, NORMAL)
    scales: tuple[float, float] = (0.15, 0.15)
    curvature: float = 0.0
    reflection_probability: float = 0.0
    noise_growth: float = 0.0  # with |x|, so that the noise is not additive
    ends_when_unsafe: bool = True
    start_centre: tuple[float, float] = (-0.3, -0.3)
    start_width: float = 0.0


def start_in_plane(p, noise):
    return p.start_centre[0] + p.start_width * (noise[0] - 0.5), p.start_centre[1]


def is_safe_in_plane(p, state):
    return (max(abs(state[0]), abs(state[1])) <= 1) & (math.hypot(state[0], state[1] - 0.6) > 0.2)


def draw_noise(distribution, number):
    if distribution == NORMAL:
        return normal_ppf(number)
    return 2 * number - 1 if distribution == UNIFORM else 0.0


def step_in_plane(p, state, action, noise):
    a, b, c, d = p.matrix
    x = a * state[0] + b * state[1] + p.push * (action - 1)
    y = c * state[0] + d * state[1] + p.curvature * math.sin(3 * state[0]) + 0.1 * (action == 1)
    if p.reflection_probability > 0 and noise[2] < p.reflection_probability:
        x = -x
    scale = p.scales[0] * (1 + p.noise_growth * abs(x)) if p.noise_growth else p.scales[0]
    x = single(x + scale * draw_noise(p.distributions[0], noise[0]))
    y = single(y + p.scales[1] * draw_noise(p.distributions[1], noise[1]))
    is_unsafe = not is_safe_in_plane(p, (x, y))
    has_arrived = (x >= 0.45) & (abs(y) <= 0.33)
    return (x, y), state[0] - 0.2 * action, has_arrived | (is_unsafe & p.ends_when_unsafe)


class PlaneEnv(KernelEnv):
    """Reach a box on the right, past a round obstacle."""

    kernel = Kernel(start_in_plane, step_in_plane, is_safe_in_plane, noise=3, start_noise=1)
    Parameters = PlaneParameters
    variables = ("x", "y")
    actions = ("left", "up", "right")
    dtype = "float32"

    def bounds(self):
        return [-100, -100], [100, 100]

    def default_grid(self, coarse=False):
        return make_plane_grid(40, 40)


def make_plane_grid(columns, rows):
    return Grid([Axis("x", -1, 1, columns), Axis("y", -1, 1, rows)])


def make_plane(**parameters):
    return gym.wrappers.TimeLimit(PlaneEnv(**parameters), 60)


def make_random_plane(generator):
    return make_plane(
        matrix=tuple((np.eye(2).ravel() * 0.8 + generator.uniform(-0.3, 0.3, 4)).tolist()),
        push=generator.uniform(0.1, 0.4),
        distributions=tuple(generator.choice(3, 2, p=[0.2, 0.5, 0.3]).tolist()),
        scales=tuple(generator.uniform(0.05, 0.3, 2).tolist()),
        curvature=generator.choice([0, 0.2]),
        reflection_probability=generator.choice([0, 0.3]),
        noise_growth=generator.choice([0, 0, 0.5]),
        ends_when_unsafe=bool(generator.random() < 0.7),
        start_centre=tuple(generator.uniform(-0.5, 0.3, 2).tolist()),
        start_width=generator.choice([0, 0.5]),
    )
