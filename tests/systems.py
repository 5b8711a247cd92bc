"""Small environments that several test modules share, so that each kernel is compiled once."""

import math
import random
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abstraction import Axis, Grid
from uppaal_gym import Kernel, KernelEnv

DELIVERY_LABELS = {
    "A": lambda obs: (obs[..., 0] > 8) & (obs[..., 1] > 8),
    "B": lambda obs: (obs[..., 0] < 2) & (obs[..., 1] > 8),
}


class TankParameters(NamedTuple):
    unsafe_half_width: float = 0.0  # of an unsafe band around the level 4.037
    spike_width: float = 0.0  # of the range of noise around 0.37 that causes a large leak


def make_tank(max_leak=1.0, max_level=8, **parameters):
    """A pump keeps `level` in [2, 8]. The first two arguments stand for edits of the code."""

    def is_safe(p, state):
        in_band = abs(state[0] - 4.037) < p.unsafe_half_width
        return 2 <= state[0] <= max_level and not in_band

    def step(p, state, action, noise):
        leak = 0.2 + (max_leak - 0.2) * noise[0]
        if p.spike_width > 0:
            leak += 1.5 * math.exp(-(((noise[0] - 0.37) / p.spike_width) ** 2))
        successor = (state[0] + 1.5 * action - leak,)
        return successor, -action, not is_safe(p, successor)

    class TankEnv(KernelEnv):
        kernel = Kernel(lambda p, noise: (5.0 + noise[0],), step, is_safe, noise=1, start_noise=1)
        Parameters = TankParameters
        variables = ("level",)
        actions = ("off", "on")

        def bounds(self):
            return [-5], [15]

        def default_grid(self, coarse=False):
            return Grid([Axis("level", 2, 8, 60)])

    return gym.wrappers.TimeLimit(TankEnv(**parameters), 100)


def make_delivery():
    """A robot in [0, 10]² with Gaussian noise (Box–Muller) and an obstacle in the middle."""

    def is_safe(p, state):
        return not (4 <= state[0] <= 6 and 2 <= state[1] <= 8)

    def step(p, state, action, noise):
        radius = 0.3 * math.sqrt(-2 * math.log(1 - noise[0]))
        angle = 2 * math.pi * noise[1]
        x = state[0] + (1.0, -1.0, 0.0, 0.0)[action] + radius * math.cos(angle)
        y = state[1] + (0.0, 0.0, 1.0, -1.0)[action] + radius * math.sin(angle)
        successor = min(10.0, max(0.0, x)), min(10.0, max(0.0, y))
        return successor, -1.0, not is_safe(p, successor)

    class DeliveryEnv(KernelEnv):
        kernel = Kernel(lambda p, noise: (0.5, 0.5), step, is_safe, noise=2)
        variables = ("x", "y")
        actions = ("east", "west", "north", "south")

        def bounds(self):
            return [0, 0], [10, 10]

        def default_grid(self, coarse=False):
            return Grid([Axis("x", 0, 10, 20), Axis("y", 0, 10, 20)])

    return gym.wrappers.TimeLimit(DeliveryEnv(), 60)


class GaussianTank:
    """A tank in Python whose leak is unbounded, so that no policy is safe for ever."""

    observation_space = spaces.Box(0, 10, (1,), np.float64)
    action_space = spaces.Discrete(2)
    variables = ("level",)
    time_limit = 50

    def reset(self):
        return np.array([5.0])

    def is_safe(self, observation):
        return 2 <= observation[0] <= 8

    def step_from(self, observation, action):
        successor = observation + 1.5 * action - random.gauss(0.6, 0.25)
        return successor, -action, not self.is_safe(successor)


class ZeroCostLoop:
    """Action 0 fails, 1 advances from state 1 to the goal 3, and 2 waits, at no cost in state 2."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(3)
    time_limit = 20

    def reset(self):
        return 1

    def is_safe(self, observation):
        return observation != 0

    def step_from(self, observation, action):
        state = int(observation)
        successor = (0, min(state + 1, 3), state)[action]
        return successor, 0.0 if (state, action) == (2, 2) else -1.0, successor in (0, 3)


class Line(gym.Env):
    """Indices 3 (terminal) and 4 are in `observation_space`, but no episode steps from them."""

    observation_space = spaces.Box(0, 4, (1,), np.int64)
    action_space = spaces.Discrete(2)

    def __init__(self, convert_reward=float):
        self.convert_reward = convert_reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0])
        return self.state.copy(), {}

    def step(self, action):
        self.state = np.maximum(self.state + (1 if action else -1), 0)
        reward = self.convert_reward([-1.0, -1.0, -1.0, 5.0][self.state[0]])
        return self.state.copy(), reward, bool(self.state[0] == 3), False, {}
