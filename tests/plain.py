"""Python environments, as users write them."""

import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift:
    """Not a `gymnasium.Env`: x moves by 0.1 or 0.2, plus noise from the global generators."""

    observation_space = spaces.Box(0, 1.5, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, noise=0.05):
        self.noise = noise

    def reset(self):
        return np.zeros(1)

    def step_from(self, observation, action):
        noise = self.noise * (np.random.random() + random.random())  # noqa: NPY002
        x = observation[0] + 0.1 * (1 + action) + noise
        return (x,), -1.0 - 2 * action, x >= 1


class Settable(gym.Env):
    """`move(state, action)` on any spaces. It terminates when `ends(state)`."""

    def __init__(self, observation_space, first, move, ends=lambda state: False, actions=None):
        self.observation_space = observation_space
        self.action_space = actions or spaces.Discrete(2)
        self.first = first
        self.move = move
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.first
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.observation_space.contains(self.state)
        self.state = self.move(self.state, action)
        return self.state, -1.0, bool(self.ends(self.state)), False, {}


def is_same_mdp(a, b):
    names = "indptr", "successors", "probabilities", "rewards", "start", "allowed"
    arrays = [(getattr(a, name), getattr(b, name)) for name in names]
    return all(np.array_equal(*pair) for pair in [*arrays, (a.states.keys, b.states.keys)])
