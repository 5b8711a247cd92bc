"""A user-defined kernel: keep a room between 18 and 24 °C with little heating."""

from typing import NamedTuple

import gymnasium as gym

from abstraction import Axis, Grid, abstract, evaluate, solve
from uppaal_gym import Kernel, KernelEnv, register


class Parameters(NamedTuple):
    outside: float = 5.0  # °C, with uniform noise of ±5
    power: float = 2.0  # °C per step, at the radiator's maximum


def start(p, noise):
    return 20 + 2 * noise[0], 0.5


def is_safe(p, state):
    return 18 <= state[0] <= 24


def step(p, state, action, noise):
    room, radiator = state
    radiator += 0.5 * (action - radiator)
    room += p.power * radiator - 0.05 * (room - p.outside - 10 * (noise[0] - 0.5))
    return (room, radiator), -action, not is_safe(p, (room, radiator))


class ThermostatEnv(KernelEnv):
    kernel = Kernel(start, step, is_safe, noise=1, start_noise=1)
    Parameters = Parameters
    variables = ("room", "radiator")
    actions = ("off", "on")

    def bounds(self):
        return [-50, 0], [50, 1]

    def default_grid(self, coarse=False):
        return Grid([Axis("room", 18, 24, 120), Axis("radiator", 0, 1, 64)])


register("Thermostat-v0", ThermostatEnv, time_limit=100)

if __name__ == "__main__":
    env = gym.make("Thermostat-v0")
    print(evaluate(env, solve(abstract(env))))
