"""Inspection of vector environments, and one interface for single and vector environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorRewardWrapper, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import vector as vector_wrappers

from abstraction.simulation.rewards import to_scalar_reward

# Vector wrappers that leave observations, actions and termination unchanged. Another one declares
# that with the class attribute `keeps_dynamics = True`.
PASSIVE_WRAPPERS = (
    VectorRewardWrapper,
    vector_wrappers.NormalizeReward,
    vector_wrappers.RecordEpisodeStatistics,
    vector_wrappers.HumanRendering,
)


def get_autoreset_mode(envs: VectorEnv) -> AutoresetMode:
    """Ask the instance: before Gymnasium 1.4, instances share `metadata["autoreset_mode"]`."""
    declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))


def get_active_wrappers(envs: VectorEnv) -> list[VectorWrapper]:
    """Return the vector wrappers of `envs` that may change observations or actions."""
    if not isinstance(envs, VectorWrapper):
        return []
    is_passive = isinstance(envs, PASSIVE_WRAPPERS) or vars(type(envs)).get("keeps_dynamics")
    is_passive = is_passive or type(envs) is getattr(vector_wrappers, "RecordVideo", None)
    return [envs] * (not is_passive) + get_active_wrappers(envs.env)


def get_member_envs(envs: VectorEnv) -> list[gym.Env]:
    """Return the single environments in `envs`, or none if they are inaccessible.

    A compiled vector environment has one for all its copies. Those of an asynchronous one live in
    other processes, so each is created again and given the parameters that it has there.
    """
    core = envs.unwrapped
    if isinstance(core, gym.vector.SyncVectorEnv):
        return list(core.envs)
    if isinstance(core, gym.vector.AsyncVectorEnv):
        members = [create_env() for create_env in core.env_fns]
        if all(hasattr(member.unwrapped, "find_changed_parameters") for member in members):
            for member, changed in zip(members, core.call("find_changed_parameters"), strict=True):
                for name, value in changed.items():
                    setattr(member.unwrapped, name, value)
        return members
    inner = getattr(core, "env", None)
    if isinstance(inner, VectorEnv):
        return get_member_envs(inner)
    return [inner] if isinstance(inner, gym.Env) else []


def to_vector_env(env: gym.Env | VectorEnv) -> "VectorEnv | SingleEnvVectorAdapter":
    """Return `env` as a vector environment that resets in the step after an episode ends."""
    if isinstance(env, gym.Env):
        return SingleEnvVectorAdapter(env)
    if not isinstance(env, VectorEnv):
        raise TypeError(f"env must be a Gymnasium environment or vector environment, not {env!r}")
    if (mode := get_autoreset_mode(env)) != AutoresetMode.NEXT_STEP:
        raise ValueError(f"{env} has {mode}: make it with AutoresetMode.NEXT_STEP, the default")
    return env


class SingleEnvVectorAdapter:
    """`SyncVectorEnv([env])` at a fraction of its cost. `info` is left as `env` gives it."""

    num_envs = 1

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self._needs_reset = False
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        self._needs_reset = False
        return self._batch(observation), info

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        if self._needs_reset:
            observations, info = self.reset()
            return observations, np.zeros(1), np.zeros(1, bool), np.zeros(1, bool), info
        observation, reward, terminated, truncated, info = self.env.step(actions.item())
        self._needs_reset = terminated or truncated
        flags = np.array([terminated], bool), np.array([truncated], bool)
        return self._batch(observation), np.array([to_scalar_reward(reward)]), *flags, info

    def _batch(self, observation: Any) -> Any:
        if isinstance(observation, dict | tuple):
            space = self.single_observation_space
            batch: Any = create_empty_array(space)
            return concatenate(space, [observation], batch)
        return np.array([observation])
