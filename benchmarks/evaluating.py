"""Real steps a second in `evaluate`, for each default policy and for a small numpy network."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import uppaal_gym
from abstraction import Policy, abstract, evaluate, solve
from benchmarks.harness import Row, format_rate, measure_min_times
from benchmarks.stepping import IDS

EPISODES = 100_000
VECTOR_ENV_COUNT = 8192
VECTOR_STEPS = 100
HIDDEN_UNITS = 32
NETWORK_EPISODES = 20_000
SCALAR_EPISODES = 200
NETWORK_TARGET = 5e6  # steps a second


def generate_rows() -> Iterator[Row]:
    for name in IDS:
        env = gym.make(name)
        policy = solve(abstract(env, progress=False), progress=False)
        own_rate = _measure_rate(env, policy, EPISODES)
        peer = _measure_vector_loop(name, policy)
        yield Row.from_rates(
            f"{name}: `evaluate`, against a loop over `make_vec`", own_rate, peer, None
        )
    for name in ("RandomWalk-v0", "DCDCBoostConverter-v0"):
        env = gym.make(name)
        network = _create_network(env)
        own_rate = _measure_rate(env, network, NETWORK_EPISODES, batched=True)
        scalar = _measure_rate(env, network, SCALAR_EPISODES)
        description = f"{name}: network of {HIDDEN_UNITS} units, `batched=True` against `False`"
        row = Row.from_rates(description, own_rate, scalar, None)
        yield row._replace(target=format_rate(NETWORK_TARGET), met=own_rate >= NETWORK_TARGET)


def _measure_rate(env: gym.Env, policy: Callable, episodes: int, batched: bool = False) -> float:
    """The first call also computes the prediction, which later calls reuse."""
    run = partial(evaluate, env, policy, episodes, batched=batched, progress=False)
    step_count = run().mean_length * episodes
    return step_count / measure_min_times(run, rounds=3)[0]


def _measure_vector_loop(name: str, policy: Policy) -> float:
    envs = uppaal_gym.make_vec(name, VECTOR_ENV_COUNT)

    def run() -> None:
        observations, _ = envs.reset(seed=0)
        for _ in range(VECTOR_STEPS):
            observations = envs.step(policy.decide(observations.T, 0)[0])[0]

    return VECTOR_ENV_COUNT * VECTOR_STEPS / measure_min_times(run, rounds=3)[0]


def _create_network(env: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Return a float32 perceptron with one hidden layer and random weights."""
    generator = np.random.default_rng(0)
    inputs = generator.standard_normal((env.observation_space.shape[0], HIDDEN_UNITS), np.float32)
    biases = generator.standard_normal(HIDDEN_UNITS, np.float32)
    outputs = generator.standard_normal((HIDDEN_UNITS, env.action_space.n), np.float32)
    return lambda observations: (np.maximum(observations @ inputs + biases, 0) @ outputs).argmax(-1)
