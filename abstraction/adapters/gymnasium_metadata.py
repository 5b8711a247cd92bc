"""What Gymnasium's own environments do not declare: names, states and the meaning of termination.

Nothing here selects a grid, a method or a budget.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from abstraction.simulation.status import GOAL, UNSAFE
from abstraction.simulation.structure import Observation


class EnvDefaults(NamedTuple):
    """Defaults for an `Adapter` and for the metadata. Functions take the unwrapped environment."""

    variables: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    classify_termination: Callable[[Any], int] | None = None
    to_state: Callable[[Observation], object] | None = None
    get_factors: Callable[[Any], dict[str, int]] | None = None


def get_env_defaults(core: gym.Env) -> EnvDefaults:
    """Return the defaults of an unwrapped environment. A subclass has none: it may differ."""
    if not type(core).__module__.startswith("gymnasium.envs."):
        return EnvDefaults()
    return _DEFAULTS.get(type(core).__name__, EnvDefaults())


def _return_status(status: int, core: gym.Env) -> int:
    return status


def _classify_lake_termination(core: Any) -> int:
    return GOAL if core.desc.flat[core.s] == b"G" else UNSAFE


def _to_pendulum_state(observation: Observation) -> tuple[float, ...]:
    cosine, sine, velocity = observation
    return math.atan2(sine, cosine), velocity


def _to_acrobot_state(observation: Observation) -> tuple[float, ...]:
    cosine1, sine1, cosine2, sine2, *velocities = observation
    return math.atan2(sine1, cosine1), math.atan2(sine2, cosine2), *velocities


def _get_lake_factors(core: Any) -> dict[str, int]:
    return {"row": core.nrow, "column": core.ncol}


def _get_cliff_factors(core: Any) -> dict[str, int]:
    return dict(zip(("row", "column"), core.shape, strict=True))


def _get_taxi_factors(core: Any) -> dict[str, int]:
    return {"row": 5, "column": 5, "passenger": 5, "destination": 4}


_always_goal = partial(_return_status, GOAL)
_always_unsafe = partial(_return_status, UNSAFE)
_CAR_VARIABLES = "position", "velocity"
_DEFAULTS = {
    "AcrobotEnv": EnvDefaults(
        ("cos_theta1", "sin_theta1", "cos_theta2", "sin_theta2", "theta1_dot", "theta2_dot"),
        ("negative", "none", "positive"),
        _always_goal,
        _to_acrobot_state,
    ),
    "BlackjackEnv": EnvDefaults(("player_sum", "dealer_card", "usable_ace"), ("stick", "hit")),
    "CartPoleEnv": EnvDefaults(
        ("x", "x_dot", "theta", "theta_dot"), ("left", "right"), _always_unsafe
    ),
    "CliffWalkingEnv": EnvDefaults(
        ("s",), ("up", "right", "down", "left"), _always_goal, get_factors=_get_cliff_factors
    ),
    "Continuous_MountainCarEnv": EnvDefaults(_CAR_VARIABLES, (), _always_goal),
    "FrozenLakeEnv": EnvDefaults(
        ("s",),
        ("left", "down", "right", "up"),
        _classify_lake_termination,
        get_factors=_get_lake_factors,
    ),
    "MountainCarEnv": EnvDefaults(_CAR_VARIABLES, ("left", "coast", "right"), _always_goal),
    "PendulumEnv": EnvDefaults(
        ("cos_theta", "sin_theta", "theta_dot"), to_state=_to_pendulum_state
    ),
    "TaxiEnv": EnvDefaults(
        ("s",),
        ("south", "north", "east", "west", "pickup", "dropoff"),
        _always_goal,
        get_factors=_get_taxi_factors,
    ),
}
