"""Benchmark systems of stochastic control, as kernels.

The first seven are those of Mathiesen, Haesaert and Laurenti (arXiv 2411.11803), with the
parameters of their harness, github.com/Zinoex/IntervalMDPAbstractions.jl. The Dubins car is from
github.com/tbadings/imdp-synthesis, and the package delivery from the tutorial of SySCoRe.

An episode terminates in the goal, at an obstacle, or outside the system's box. The sources define
a start only for the last two systems: the others start uniformly in their box.

    PYTHONPATH=examples uppaal-gym verify control_systems:CarParking-v0 'Pmax=? [F<=10 "goal"]'
"""

import math
from itertools import product

import gymnasium as gym
import numpy as np

from abstraction import Axis, Grid, verify
from uppaal_gym import Kernel, KernelEnv, normal_ppf, register


def is_in_box(state, x_low, x_high, y_low, y_high):
    x, y = state[:2]
    return (x >= x_low) & (x <= x_high) & (y >= y_low) & (y <= y_high)


def define_system(name, kernel, axes, inputs=None):
    """Register `name`-v0. `inputs` has the values of each component of the action."""

    class System(KernelEnv):
        variables = tuple(axis.name for axis in axes)
        actions = list(product(*inputs)) if inputs else ("none",)

        def bounds(self):
            return [-1000] * len(axes), [1000] * len(axes)

        def default_grid(self, coarse=False):
            return Grid(axes)

    System.__name__ = System.__qualname__ = name
    System.kernel = kernel
    if inputs:
        System.action_space = gym.spaces.Box(
            *np.array([(u[0], u[-1]) for u in inputs]).T, dtype=float
        )
    register(f"{name}-v0", System, time_limit=1000)


def make_square(half_width, cells):
    return [Axis(name, -half_width, half_width, cells) for name in ("x", "y")]


# Car parking.


def start_in_yard(p, noise):
    return 20 * noise[0] - 10, 20 * noise[1] - 10


def is_car_safe(p, state):
    return is_in_box(state, -10, 10, -10, 10) and not is_in_box(state, 4, 10, 0, 4)


def step_car(p, state, u, noise):
    x = 0.9 * state[0] + 0.7 * u[0] + normal_ppf(noise[0])
    y = 0.9 * state[1] + 0.7 * u[1] + normal_ppf(noise[1])
    return (x, y), 0.0, is_in_box((x, y), 4, 10, -4, 0) or not is_car_safe(p, (x, y))


car = Kernel(start_in_yard, step_car, is_car_safe, noise=2, start_noise=2)
define_system("CarParking", car, make_square(10, 40), [(-1.0, 0.0, 1.0)] * 2)


# A robot, without and with an obstacle.


def define_robot(name, has_obstacle, cells, input_count):
    def is_safe(p, state):
        is_at_obstacle = has_obstacle and is_in_box(state, -2, 2, -2, 2)
        return is_in_box(state, -10, 10, -10, 10) and not is_at_obstacle

    def step(p, state, u, noise):
        x = state[0] + 10 * u[0] * math.cos(u[1]) + math.sqrt(0.75) * normal_ppf(noise[0])
        y = state[1] + 10 * u[0] * math.sin(u[1]) + math.sqrt(0.75) * normal_ppf(noise[1])
        return (x, y), 0.0, is_in_box((x, y), 5, 7, 5, 7) or not is_safe(p, (x, y))

    kernel = Kernel(start_in_yard, step, is_safe, noise=2, start_noise=2)
    define_system(name, kernel, make_square(10, cells), [np.linspace(-1, 1, input_count)] * 2)


define_robot("Robot", False, 20, 11)
define_robot("RobotObstacle", True, 40, 21)


# The Van der Pol oscillator. The benchmark has (1 - x)**2, not the usual 1 - x**2.


def start_oscillator(p, noise):
    return 8 * noise[0] - 4, 8 * noise[1] - 4


def is_oscillator_safe(p, state):
    return is_in_box(state, -4, 4, -4, 4)


def step_oscillator(p, state, u, noise):
    x, y = state
    state = (
        x + 0.1 * y + math.sqrt(0.2) * normal_ppf(noise[0]),
        y + 0.1 * (-x + (1 - x) ** 2 * y) + u[0] + math.sqrt(0.2) * normal_ppf(noise[1]),
    )
    return state, 0.0, is_in_box(state, -1.4, -0.7, -2.9, -2) or not is_oscillator_safe(p, state)


oscillator = Kernel(start_oscillator, step_oscillator, is_oscillator_safe, noise=2, start_noise=2)
define_system("VanDerPol", oscillator, make_square(4, 50), [np.linspace(-1, 1, 11)])


# A linear system that switches between two modes at random.


def start_switched(p, noise):
    return 4 * noise[0] - 2, 4 * noise[1] - 2


def is_switched_safe(p, state):
    return is_in_box(state, -2, 2, -2, 2) and not is_in_box(state, 1, 2, 0, 1)


def step_switched(p, state, action, noise):
    x, y = state
    z = normal_ppf(noise[0]), normal_ppf(noise[1])
    if noise[2] < 0.7:
        state = 0.1 * x + 0.9 * y + 0.3 * z[0], 0.8 * x + 0.2 * y + 0.2 * z[1]
    else:
        state = 0.8 * x + 0.2 * y + 0.2 * z[0], 0.1 * x + 0.9 * y + 0.1 * z[1]
    return state, 0.0, is_in_box(state, -1, 0, -1, 1) or not is_switched_safe(p, state)


switched = Kernel(start_switched, step_switched, is_switched_safe, noise=3, start_noise=2)
define_system("Switched", switched, make_square(2, 40))


# A building: the temperatures of two zones and of their radiators.


def start_building(p, noise):
    return 18.75 + 2.5 * noise[0], 18.75 + 2.5 * noise[1], 29.5 + 7 * noise[2], 29.5 + 7 * noise[3]


def is_building_safe(p, state):
    has_safe_zones = is_in_box(state, 18.75, 21.25, 18.75, 21.25)
    return has_safe_zones and is_in_box(state[2:], 29.5, 36.5, 29.5, 36.5)


def step_building(p, state, u, noise):
    z1, z2, r1, r2 = state
    state = (
        0.6682 * z1 + 0.02632 * r1 + 0.1320 * u[0] + 3.4378 + normal_ppf(noise[0]) / 12.9199**0.5,
        0.683 * z2 + 0.02096 * r2 + 0.1402 * u[0] + 2.9272 + normal_ppf(noise[1]) / 12.9199**0.5,
        1.0005 * z1 - 0.000499 * r1 + 13.0207 + normal_ppf(noise[2]) / 2.5826**0.5,
        0.8004 * z2 + 0.1996 * r2 + 10.4166 + normal_ppf(noise[3]) / 3.2276**0.5,
    )
    return state, 0.0, not is_building_safe(p, state)


building = Kernel(start_building, step_building, is_building_safe, noise=4, start_noise=4)
zones = [Axis(f"zone{i}", 18.75, 21.25, 5) for i in (1, 2)]
radiators = [Axis(f"radiator{i}", 29.5, 36.5, 7) for i in (1, 2)]
define_system("Building", building, zones + radiators, [(17.0, 18.0, 19.0, 20.0)])


# A linear system with six variables.


def start_linear(p, noise):
    a, b, c, d, e, f = noise
    return 2 * a - 1, 2 * b - 1, 2 * c - 1, 2 * d - 1, 2 * e - 1, 2 * f - 1


def is_linear_safe(p, state):
    return min(state) >= -1 and max(state) <= 1


def step_linear(p, state, action, noise):
    def move(i):
        return 0.7 * state[i] - 0.1 * state[(i + 1) % 6] + 0.1 * normal_ppf(noise[i])

    successor = move(0), move(1), move(2), move(3), move(4), move(5)
    return successor, 0.0, not is_linear_safe(p, successor)


linear = Kernel(start_linear, step_linear, is_linear_safe, noise=6, start_noise=6)
define_system("Linear6D", linear, [Axis(f"x{i}", -1, 1, 8) for i in range(1, 7)])


# A Dubins car, with noise on its heading.


def is_dubins_safe(p, state):
    is_at_wall = is_in_box(state, -10, -1, -1, 1) or is_in_box(state, -1, 1, -5, 5)
    return is_in_box(state, -10, 10, -10, 10) and not is_at_wall


def step_dubins(p, state, u, noise):
    x, y, heading = state
    turned = heading + 0.85 * u[0] + 0.1 * normal_ppf(noise[0])
    turned = (turned + math.pi) % (2 * math.pi) - math.pi
    state = x + u[1] * math.cos(heading), y + u[1] * math.sin(heading), turned
    return state, 0.0, is_in_box(state, -10, -5, 5, 10) or not is_dubins_safe(p, state)


dubins = Kernel(lambda p, noise: (-7.5, -7.5, 0.0), step_dubins, is_dubins_safe, noise=1)
poses = [*make_square(10, 20), Axis("heading", -math.pi, math.pi, 16, periodic=True)]
steering = np.linspace(-math.pi / 2, math.pi / 2, 7)
define_system("Dubins", dubins, poses, [steering, np.linspace(-3, 3, 5)])


# Package delivery: collect a package, and deliver it without passing where it would be lost.

DELIVERY_PROPERTY = 'Pmax=? [F ("collect" & (!"lose" U "deliver"))]'
DELIVERY_LABELS = {
    "collect": "x >= 5 & x <= 6 & y >= -1 & y <= 1",
    "lose": "x >= 0 & x <= 1 & y >= -5 & y <= 1",
    "deliver": "x >= -4 & x <= -2 & y >= -4 & y <= -3",
}


def is_courier_safe(p, state):
    return is_in_box(state, -6, 6, -6, 6)


def step_courier(p, state, u, noise):
    x = 0.9 * state[0] + u[0] + math.sqrt(0.2) * normal_ppf(noise[0])
    y = 0.9 * state[1] + u[1] + math.sqrt(0.2) * normal_ppf(noise[1])
    return (x, y), 0.0, not is_courier_safe(p, (x, y))


courier = Kernel(lambda p, noise: (-5.0, -5.0), step_courier, is_courier_safe, noise=2)
define_system("PackageDelivery", courier, make_square(6, 48), [(-1.0, 0.0, 1.0)] * 2)

if __name__ == "__main__":
    print(verify(gym.make("CarParking-v0"), 'Pmax=? [F<=10 "goal"]', tolerance=0.05))
