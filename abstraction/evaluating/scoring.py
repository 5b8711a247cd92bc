"""Runs an agent on an environment that reports labels in `info`."""

import operator
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from abstraction.evaluating.outcomes import (
    GOAL_FLAG,
    OUTSIDE_FLAG,
    UNSAFE_FLAGS,
    EpisodeOutcomes,
    validate_episode_count,
)
from abstraction.results.report import Score
from abstraction.simulation.episodes import run_episode
from abstraction.simulation.metadata import get_step_limit
from abstraction.simulation.vector import get_member_envs, to_vector_env
from abstraction.simulation.wrappers import get_time_limit, is_abstract_state_env
from abstraction.utils.validation import validate_int

DEFAULT_SCORE_EPISODES = 1000
_LABEL_FLAGS = {"goal": GOAL_FLAG, "unsafe": UNSAFE_FLAGS, "outside": UNSAFE_FLAGS | OUTSIDE_FLAG}

type Agent = Callable[[Any], Any]


def score_episodes(
    env: gym.Env | gym.vector.VectorEnv, agent: Agent, episodes: int, seed: int, steps: int | None
) -> Score:
    """Implement `abstraction.score` for an abstract or a concrete environment."""
    episodes = validate_episode_count(episodes)
    seed = validate_int("seed", seed, minimum=0)
    if not callable(agent):
        raise TypeError(f"agent must be a function of an observation, not {agent!r}")
    if not (is_abstract_state_env(env) or isinstance(env, gym.vector.AsyncVectorEnv)):
        raise ValueError(f"{env} does not report unsafe states: wrap it in a ConcreteVectorEnv")
    env_count = to_vector_env(env).num_envs
    if steps is None:
        steps = get_step_limit(_find_time_limit(env))
    steps = validate_int("steps", steps, minimum=1)
    outcomes = EpisodeOutcomes.create(episodes + env_count)
    for first in range(0, episodes, env_count):
        part = EpisodeOutcomes._make(column[first : first + env_count] for column in outcomes)
        if isinstance(env, gym.Env):
            _score_single(env, agent, steps, None if first else seed, part)
        else:
            _score_vector(env, agent, steps, None if first else seed, part)
    outcomes = EpisodeOutcomes._make(column[:episodes] for column in outcomes)
    return Score(episodes, steps, *outcomes.summarize())


def _find_time_limit(env: gym.Env | gym.vector.VectorEnv) -> int | None:
    if isinstance(env, gym.Env):
        return get_time_limit(env)
    if hasattr(env.unwrapped, "time_limit"):
        return env.unwrapped.time_limit
    return max((get_time_limit(member) or 0 for member in get_member_envs(env)), default=None)


def _score_single(
    env: gym.Env, agent: Agent, steps: int, seed: int | None, out: EpisodeOutcomes
) -> None:
    labels: set[str] = set()
    missing = False
    rewards = []
    for *_, reward, _, _, info in run_episode(env, lambda obs, _: agent(obs), steps, seed):
        rewards.append(reward)
        labels.update(info.get("labels", ()))
        missing = missing or info.get("missing", False)
    out.returns[:] = sum(rewards)
    out.lengths[:] = len(rewards) - 1
    out.flags[:] = _get_flags(labels) | OUTSIDE_FLAG * bool(missing)


def _score_vector(
    envs: gym.vector.VectorEnv, agent: Agent, steps: int, seed: int | None, out: EpisodeOutcomes
) -> None:
    """Run one episode on each sub-environment. Later ones would bias towards short episodes."""
    running = np.ones(envs.num_envs, bool)
    records = run_episode(
        envs, lambda obs, _: agent(obs), steps, seed, lambda *_: not running.any()
    )
    for step, (_, _, rewards, terminated, truncated, info) in enumerate(records):
        np.add(out.returns, rewards, out=out.returns, where=running)
        out.lengths[running] = step
        out.flags[running & info.get("missing", False)] |= OUTSIDE_FLAG
        if "labels" in info:
            for i in np.flatnonzero(running & info["labels"].astype(bool)).tolist():
                out.flags[i] |= _get_flags(info["labels"][i])
        running &= np.logical_not(terminated | truncated)


def _get_flags(labels: Collection[str]) -> int:
    return reduce(operator.or_, (_LABEL_FLAGS.get(name, 0) for name in labels), 0)
