"""`abstract` on Python environments, against a bare loop over the same step."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

import uppaal_gym
from abstraction import Axis, Grid, abstract
from benchmarks.harness import REFERENCE, ROOT, Row, measure_min_times, run_python

BUILD_SECONDS = 10  # of steps in each build, on one core
STEP_ONLY = (
    ", `step_from` alone"  # a build also calls `is_safe` and `allowed_actions`, if there are any
)
# Gymnasium's are stepped by setting the state, and those of uppaal-gym 1.0.1 by their `step_from`.
RANGES: dict[str, list[tuple[float, float]]] = {
    "CartPole-v1": [(-2.4, 2.4), (-2, 2), (-0.2, 0.2), (-2, 2)],
    "MountainCar-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "RandomWalkEnv": [(0, 1), (0, 1)],
    "BouncingBallEnv": [(0, 15), (-20, 20)],
    "BouncingBallEnv" + STEP_ONLY: [(0, 15), (-20, 20)],
}


def generate_rows() -> Iterator[Row]:
    for name in RANGES:
        bare, one, two = json.loads(run_python("-m", __name__, name, path=(REFERENCE, ROOT)))
        yield Row.from_rates(f"{name}: one worker", one, bare, 0.8)
        yield Row.from_rates(f"{name}: two workers", two, bare, 1.6)


def measure_rates(name: str) -> list[float]:
    """Return steps per second: of the bare loop, and of `abstract` with one and two workers."""
    env = _make_env(name)
    ranges = RANGES[name]
    grid = Grid(
        [Axis(f"a{j}", *ends, round(4096 ** (1 / len(ranges)))) for j, ends in enumerate(ranges)]
    )
    low, high = np.transpose(ranges)
    points = np.random.default_rng(0).uniform(low, high, (50_000, len(low))).astype(np.float32)
    loop = partial(_run_bare_loop, getattr(env, "unwrapped", env), list(points))
    abstract(env, grid, samples=1, workers=1, progress=False)  # compiles
    steps = BUILD_SECONDS * len(points) / measure_min_times(loop, rounds=2)[0]
    samples = round(steps / (grid.n_cells * env.action_space.n))
    counts = []

    def create_build(workers: int) -> Callable[[], object]:
        options: dict[str, Any] = {"samples": samples, "workers": workers, "progress": False}
        return lambda: counts.append(abstract(env, grid, **options).n_samples)

    # The loop runs for as long as a build does, so that both see the same load.
    repeats = round(steps / len(points))
    times = measure_min_times(
        lambda: [loop() for _ in range(repeats)], create_build(1), create_build(2), rounds=2
    )
    return [n / time for n, time in zip([repeats * len(points), *counts[:2]], times, strict=True)]


def _make_env(name: str) -> Any:
    if "-" in name:
        return gym.make(name)
    env = getattr(uppaal_gym, name.removesuffix(STEP_ONLY))()
    attributes = "reset", "step_from", "observation_space", "action_space"
    return (
        SimpleNamespace(**{key: getattr(env, key) for key in attributes})
        if STEP_ONLY in name
        else env
    )


def _run_bare_loop(env: Any, points: list[np.ndarray]) -> None:
    env.reset(seed=0)
    if hasattr(env, "step_from"):
        for i, point in enumerate(points):
            env.step_from(point, i & 1)
    else:
        for i, point in enumerate(points):
            env.state = point.astype(float)
            env.steps_beyond_terminated = None
            env.step(i & 1)


if __name__ == "__main__":
    print(json.dumps(measure_rates(sys.argv[1])))
