"""Inspects a Gymnasium environment through its wrappers.

This is the only module that uses the private attributes of `TimeLimit`.
"""

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

# Wrappers that do not change observations, actions, rewards or termination. Another class declares
# the same with the attribute `keeps_dynamics = True`.
TRANSPARENT_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
    wrappers.RecordVideo,
)


def get_wrapper_chain(env: gym.Env) -> list[gym.Env]:
    """Return the layers of `env`, from the outermost wrapper to the unwrapped environment."""
    return [env, *get_wrapper_chain(env.env)] if isinstance(env, gym.Wrapper) else [env]


def strip_transparent_wrappers(env: gym.Env) -> gym.Env:
    """Return the outermost layer of `env` that is not a transparent wrapper."""
    return next(layer for layer in get_wrapper_chain(env) if not _is_transparent(layer))


def get_opaque_wrappers(env: gym.Env) -> list[gym.Wrapper]:
    """Return the wrappers of `env` that may change its dynamics, outermost first."""
    layers = get_wrapper_chain(env)
    return [each for each in layers if isinstance(each, gym.Wrapper) and not _is_transparent(each)]


def is_abstract_state_env(env: object) -> bool:
    """Return whether `env` observes a model's states, as stormvogel's `ModelEnv` does."""
    core = getattr(env, "unwrapped", None)
    if isinstance(core, gym.vector.SyncVectorEnv):
        core = core.envs[0].unwrapped
    marker = "_index_to_action"
    return hasattr(type(core), marker) or marker in getattr(core, "__dict__", ())


def get_time_limit(env: gym.Env) -> int | None:
    """Return the number of steps after which `env` truncates an episode, if it declares one."""
    *outer, core = get_wrapper_chain(env)
    limits: list[object] = [getattr(core, "time_limit", None)]
    limits += (get_max_episode_steps(w) for w in outer if isinstance(w, wrappers.TimeLimit))
    integers = (n for n in limits if isinstance(n, int | np.integer) and not isinstance(n, bool))
    return min(map(int, integers), default=None)


def get_max_episode_steps(wrapper: wrappers.TimeLimit) -> int:
    """Return the limit of a `TimeLimit` wrapper."""
    return wrapper._max_episode_steps


def set_max_episode_steps(wrapper: wrappers.TimeLimit, step_count: int) -> None:
    """Change the limit of a `TimeLimit` wrapper."""
    wrapper._max_episode_steps = step_count


def start_episode(wrapper: wrappers.TimeLimit) -> None:
    """Set the step counter of a `TimeLimit` wrapper to 0, so that `step` works without `reset`."""
    wrapper._elapsed_steps = 0  # type: ignore[assignment]


def _is_transparent(layer: gym.Env) -> bool:
    return type(layer) in TRANSPARENT_WRAPPERS or bool(vars(type(layer)).get("keeps_dynamics"))
