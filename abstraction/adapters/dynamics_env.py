"""Gymnasium's interface for an object that only has `reset` and `step_from`."""

import inspect
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from abstraction.simulation.spaces import Action, copy_observation, infer_observation_space
from abstraction.simulation.structure import Observation
from abstraction.simulation.wrappers import get_wrapper_chain

type StepResult = tuple[Observation, Any, bool, bool, dict[str, Any]]


class Dynamics(Protocol):
    """An environment that is not a `gymnasium.Env`."""

    def reset(self) -> Observation: ...

    def step_from(
        self, observation: Observation, action: Action
    ) -> tuple[Observation, float, bool]: ...


type EnvLike = gym.Env | Dynamics


class DynamicsEnv(gym.Env):
    """Runs episodes by chaining `dynamics.step_from`. Other attributes are those of `dynamics`."""

    def __init__(self, dynamics: Any) -> None:
        for method in ("step_from", "reset"):
            if not callable(getattr(dynamics, method, None)):
                raise TypeError(
                    f"an environment must be a gymnasium.Env, or have the methods reset() and "
                    f"step_from(observation, action): {dynamics!r} has no {method}"
                )
        self.dynamics = dynamics
        self._accepts_seed = isinstance(dynamics, gym.Env) and _accepts_seed(dynamics)
        self.action_space = getattr(dynamics, "action_space", None)  # type: ignore[assignment]
        space = getattr(dynamics, "observation_space", None)
        if space is None:
            space = infer_observation_space(self.reset()[0])
        self.observation_space = space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if self._accepts_seed:
            result = self.dynamics.reset(seed=seed)
        else:
            result = _reset_without_seed(self.dynamics, seed)
        self._observation = _split_info(result, getattr(self, "observation_space", None))[0]
        self._step_count = 0
        return self._observation, {}

    def step(self, action: Action) -> StepResult:
        observation = copy_observation(self.observation_space, self._observation)
        self._observation, reward, terminated = self.dynamics.step_from(observation, action)
        self._step_count += 1
        truncated = self._step_count == getattr(self.dynamics, "time_limit", None)
        return self._observation, reward, terminated, truncated, {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dynamics":
            raise AttributeError(name)
        return getattr(self.dynamics, name)

    def __setattr__(self, name: str, value: object) -> None:
        is_local = name.startswith("_") or name in _LOCAL_ATTRIBUTES
        if is_local:
            super().__setattr__(name, value)
        else:
            setattr(self.dynamics, name, value)


_LOCAL_ATTRIBUTES = "dynamics", "action_space", "observation_space", "np_random", "render_mode"


class SeedlessReset(gym.Wrapper):
    """Adds the arguments `seed` and `options` to an environment whose `reset` takes none."""

    keeps_dynamics = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        return _split_info(_reset_without_seed(self.env, seed), self.observation_space)


def to_gymnasium_env(env: EnvLike) -> gym.Env:
    """Return `env` with Gymnasium's `reset` and `step`.

    Raises
    ------
    TypeError
        If `env` is a vector environment, an id, or lacks the methods of an environment.
    """
    if isinstance(env, gym.vector.VectorEnv | str):
        raise TypeError(f"expected one environment, as gym.make gives it, not {env!r}")
    if not isinstance(env, gym.Env) or type(env).step is gym.Env.step:
        return DynamicsEnv(env)
    if not isinstance(env, gym.Wrapper):
        return env if _accepts_seed(env) else SeedlessReset(env)
    has_shim = any(isinstance(layer, SeedlessReset) for layer in get_wrapper_chain(env))
    if not has_shim and not _accepts_seed(env.unwrapped):
        raise TypeError(
            f"{type(env.unwrapped).__name__}.reset takes no seed, so {type(env).__name__} cannot "
            "call it: define reset(self, *, seed=None, options=None)"
        )
    return env


def _accepts_seed(env: gym.Env) -> bool:
    parameters = inspect.signature(type(env).reset).parameters
    return "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _reset_without_seed(env: Any, seed: int | None) -> Any:
    if seed is not None and isinstance(env, gym.Env):
        env.np_random = np.random.default_rng(seed)
    return env.reset()


def _split_info(result: Any, space: gym.Space | None) -> tuple[Observation, dict[str, Any]]:
    """Return (observation, info) from what a `reset` gave, with or without `info`."""
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    if has_info and isinstance(space, gym.spaces.Tuple):
        has_info = not space.contains(result)
    return result if has_info else (result, {})
