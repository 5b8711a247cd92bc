"""The environments for learning beside stormvogel's `ModelEnv`, and what `train` reaches."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stormvogel.gym_env import ModelEnv

from abstraction import AbstractEnv, AbstractVectorEnv, ConcreteEnv, abstract, solve
from benchmarks.harness import Row, format_rate, measure_min_times, run_python
from benchmarks.stepping import IDS

STEPS, PEER_STEPS, VECTOR_STEPS, NUM_ENVS = 20_000, 4000, 200, 4096
MAX_OVERHEAD, MAX_SECONDS, MAX_UNSAFE_RATE = 1.5, 60, 0.01


def create_step_loop(env: Any, actions: list[int]) -> Callable[[], None]:
    def run_steps() -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run_steps


def create_vector_loop(envs: Any, actions: np.ndarray) -> Callable[[], None]:
    envs.reset(seed=0)

    def run_steps() -> None:
        for row in actions:
            envs.step(row)

    return run_steps


def record_actions(env: gym.Env, policy: Any) -> list[int]:
    """Return the actions of `policy`, from which `create_step_loop` reproduces its episodes."""
    (observation, _), actions = env.reset(seed=0), []
    for _ in range(STEPS):
        actions.append(policy(observation))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            observation, _ = env.reset()
    return actions


def measure_stepping(name: str) -> Iterator[Row]:
    """On the coarse grid, since `ModelEnv` needs a stormvogel model."""
    mdp = abstract(gym.make(name), "coarse")
    vector_actions = np.random.default_rng(0).integers(mdp.n_actions, size=(VECTOR_STEPS, NUM_ENVS))
    scalar_actions = vector_actions.ravel()[:STEPS].tolist()
    peer_time, single, vector = measure_min_times(
        create_step_loop(ModelEnv(mdp.to_stormvogel()), scalar_actions[:PEER_STEPS]),
        create_step_loop(AbstractEnv(mdp), scalar_actions),
        create_vector_loop(AbstractVectorEnv(mdp, NUM_ENVS), vector_actions),
    )
    peer = PEER_STEPS / peer_time
    yield Row.from_rates(f"{name}: `AbstractEnv.step`", STEPS / single, peer, 5)
    yield Row.from_rates(
        f"{name}: `AbstractVectorEnv`, {NUM_ENVS}", vector_actions.size / vector, peer, 200
    )

    actions = record_actions(gym.make(name), solve(mdp))
    envs = gym.make(name), ConcreteEnv(gym.make(name), mdp)
    bare_time, wrapped_time = measure_min_times(
        *(create_step_loop(env, actions) for env in envs), rounds=15
    )
    yield Row(
        f"{name}: `ConcreteEnv.step`, beside a bare step",
        format_rate(STEPS / wrapped_time),
        format_rate(STEPS / bare_time),
        f"{wrapped_time / bare_time:.2f}× the time",
        f"{MAX_OVERHEAD:g}×",
        wrapped_time / bare_time <= MAX_OVERHEAD,
    )


def measure_training(name: str) -> Row:
    start_time = time.perf_counter()
    report = json.loads(run_python("-m", "uppaal_gym", "train", name, "--json"))
    seconds = time.perf_counter() - start_time
    return Row(
        f"{name}: `uppaal-gym train`, real return",
        f"{report['mean_return']:.5g}, {report['unsafe_rate']:.2%} unsafe, {seconds:.0f} s",
        f"optimum {report['optimal_return']:.5g}",
        target=f"{MAX_UNSAFE_RATE:.0%} unsafe, {MAX_SECONDS} s",
        met=report["unsafe_rate"] <= MAX_UNSAFE_RATE and seconds <= MAX_SECONDS,
    )


def generate_rows() -> Iterator[Row]:
    for name in IDS:
        yield from measure_stepping(name)
    yield from map(measure_training, IDS)
