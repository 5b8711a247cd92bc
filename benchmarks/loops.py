"""Typical stepping loops, timed on whichever `uppaal_gym` is first on the import path.

`python loops.py ID LOOP ...` prints the steps per second of each loop.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import uppaal_gym

STEP_COUNT = 20_000
ENV_COUNT = 4096

type Loop = Callable[[], int]  # returns the number of steps that it took


def step(name: str) -> Loop:
    env = gym.make(name)
    env.reset(seed=0)
    actions = _draw_actions(env, STEP_COUNT).tolist()

    def loop() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return STEP_COUNT

    return loop


def step_from(name: str, convert: Callable[[Any], Any] = np.asarray) -> Loop:
    """From the observations of random episodes."""
    env: Any = gym.make(name).unwrapped
    observation, _ = env.reset(seed=0)
    calls = []
    for action in _draw_actions(env, STEP_COUNT).tolist():
        calls.append((convert(observation), action))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated or len(calls) % 100 == 0:
            observation, _ = env.reset()

    def loop() -> int:
        for state, action in calls:
            env.step_from(state, action)
        return STEP_COUNT

    return loop


def step_from_tuple(name: str) -> Loop:
    return step_from(name, lambda observation: tuple(np.asarray(observation).tolist()))


def vector(name: str) -> Loop:
    has_make_vec = hasattr(uppaal_gym, "make_vec")
    envs = (
        uppaal_gym.make_vec(name, ENV_COUNT)
        if has_make_vec
        else gym.make_vec(name, ENV_COUNT, "sync")
    )
    envs.reset(seed=0)
    actions = _draw_actions(gym.make(name), (400 if has_make_vec else 4, ENV_COUNT))

    def loop() -> int:
        for row in actions:
            envs.step(row)
        return actions.size

    return loop


def _draw_actions(env: Any, size: int | tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(env.action_space.n, size=size)


def measure_best_rate(loop: Loop) -> float:
    def measure_rate() -> float:
        start_time = time.perf_counter()
        return loop() / (time.perf_counter() - start_time)

    return max(measure_rate() for _ in range(7))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the reference's observations leave its spaces
    print(json.dumps([measure_best_rate(globals()[loop](sys.argv[1])) for loop in sys.argv[2:]]))
