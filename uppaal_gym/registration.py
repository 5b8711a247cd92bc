"""The environments' ids. This module does not import numba, so `import uppaal_gym` is fast."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from abstraction.simulation.wrappers import (
    get_time_limit,
    start_episode,
    strip_transparent_wrappers,
)


class Entry(NamedTuple):
    """The registration of a built-in environment."""

    id: str
    module: str  # in `uppaal_gym.envs`
    class_name: str
    time_limit: int | None
    limit_argument: str | None = None  # the constructor's argument for a time limit


ENTRIES = (
    Entry("BouncingBall-v0", "bouncing_ball", "BouncingBallEnv", 400, "max_n_steps"),
    Entry("CruiseControl-v0", "cruise_control", "CruiseControlEnv", 120, "max_steps"),
    Entry("DCDCBoostConverter-v0", "dcdc_boost", "DCDCBoostConverterEnv", 120),
    Entry("OilPump-v0", "oil_pump", "OilPumpEnv", 120),
    Entry("RandomWalk-v0", "random_walk", "RandomWalkEnv", None),
    Entry("Spiral-v0", "spiral", "SpiralEnv", 2000, "max_n_steps"),
    Entry("PasswordGuessing-v0", "password_guessing", "PasswordEnv", 10),
)
_LIMIT_ATTRIBUTES = {"time_limit", *(entry.limit_argument for entry in ENTRIES)}


class _DefaultLimit(int):
    """A registered `max_episode_steps`, as opposed to an equal one that the user passed."""


class PlanningWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Forwards the planning methods, the state, the variables and the parameters of a `KernelEnv`.

    Gymnasium's own wrappers forward no attributes. It also replaces the default `TimeLimit` of a
    built-in environment by the limit that was passed to its constructor.
    """

    keeps_dynamics = True  # see `abstraction.simulation.wrappers`

    def __init__(self, env: gym.Env) -> None:
        if isinstance(env, gym.wrappers.TimeLimit):
            limit = env.spec and env.spec.max_episode_steps
            if isinstance(limit, _DefaultLimit):
                env = gym.wrappers.TimeLimit(env.env, get_time_limit(env.env) or int(limit))
            start_episode(env)  # an assignment to `state` starts an episode without reset()
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        # Bound methods, so that this layer adds no call to a step.
        for name in ("step", "reset", "step_from", "allowed_actions", "is_safe"):
            setattr(self, name, env.get_wrapper_attr(name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.unwrapped, name)

    def __setattr__(self, name: str, value: object) -> None:
        is_local = name.startswith("_") or name == "env" or hasattr(type(self), name)
        if is_local or callable(value):
            super().__setattr__(name, value)
        elif name in _LIMIT_ATTRIBUTES:
            raise AttributeError(
                f"{name} cannot change the time limit after gym.make: use "
                "gym.make(id, max_episode_steps=...)"
            )
        else:
            setattr(self.unwrapped, name, value)


def register(
    id: str, entry_point: Callable[..., Any] | str, time_limit: int | None = None, **kwargs: Any
) -> None:
    """Register a `KernelEnv`, so that `gym.make(id)` has the planning methods and attributes.

    Parameters
    ----------
    id : str
        The Gymnasium id, such as "Thermostat-v0".
    entry_point : type or str
        The subclass of `KernelEnv`, or "module:class".
    time_limit : int, optional
        The default of `max_episode_steps`.
    **kwargs
        Default arguments of the constructor.
    """
    gym.register(
        id,
        entry_point,
        max_episode_steps=time_limit,
        # A `KernelEnv` does these checks itself, at a fraction of the wrappers' cost.
        order_enforce=False,
        disable_env_checker=True,
        additional_wrappers=(PlanningWrapper.wrapper_spec(),),
        kwargs=kwargs,
    )


def register_builtin_envs() -> None:
    for entry in ENTRIES:
        entry_point = f"uppaal_gym.envs:{entry.class_name}"
        if entry.limit_argument and entry.time_limit:
            kwargs = {entry.limit_argument: None}
            register(entry.id, entry_point, _DefaultLimit(entry.time_limit), **kwargs)
        else:
            register(entry.id, entry_point, entry.time_limit)


def make_vec(id: str | EnvSpec | gym.Env, num_envs: int = 1, **kwargs: Any) -> gym.vector.VectorEnv:
    """Create a vector environment that steps all its sub-environments in one compiled loop.

    Parameters
    ----------
    id : str, EnvSpec or gymnasium.Env
        The id or spec of a `KernelEnv`, or an instance to copy.
    num_envs : int
        The number of sub-environments.
    **kwargs
        Arguments of `gym.make`.

    Returns
    -------
    gymnasium.vector.VectorEnv
        With next-step autoreset. Its results equal those of `gym.make_vec`, bit for bit.

    Raises
    ------
    ValueError
        If the environment is not a `KernelEnv`, if a wrapper or an override changes its dynamics,
        or if `kwargs` are passed with an instance.
    """
    from uppaal_gym.kernel.env import KernelEnv
    from uppaal_gym.kernel.vector import KernelVectorEnv

    if isinstance(id, gym.Env) and kwargs:
        raise ValueError(f"{', '.join(kwargs)} cannot be applied to an existing environment")
    env = copy.deepcopy(id) if isinstance(id, gym.Env) else gym.make(id, **kwargs)
    core = strip_transparent_wrappers(env)
    if not isinstance(core, KernelEnv) or core.simulator() is None:
        raise ValueError(f"{env} is not a plain KernelEnv: use gymnasium.make_vec for it")
    envs = KernelVectorEnv(core, num_envs, get_time_limit(env))
    envs.spec = env.spec
    return envs
