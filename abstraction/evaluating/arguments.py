"""Validation and defaults of the arguments that `evaluate` and `real_runs` share."""

import numpy as np

from abstraction.adapters.compatibility import find_env_differences
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.model.controller import Controller, get_policy_metadata
from abstraction.simulation.compatibility import Difference
from abstraction.simulation.metadata import get_step_limit
from abstraction.utils.validation import validate_int


def validate_policy(policy: object) -> None:
    """Raise `TypeError` unless `policy` is a controller or a function."""
    if not (isinstance(policy, Controller) or callable(policy)):
        raise TypeError(f"policy must be a Policy or a function of an observation, not {policy!r}")


def get_episode_steps(time_limit: int | None, policy: object, steps: int | None = None) -> int:
    """Return the least of `time_limit`, the horizon of `policy` and `steps`, or the default."""
    if steps is not None:
        steps = validate_int("steps", steps, minimum=1)
    horizon = policy.horizon if isinstance(policy, Controller) else None
    return get_step_limit(min(filter(None, (time_limit, horizon, steps)), default=None))


def get_first_seed(seed: int) -> int:
    """Return the seed of the first episode. Later episodes have consecutive seeds.

    It has 31 bits, so that the episodes' seeds are valid for `np.random.seed`.
    """
    sequence = np.random.SeedSequence(validate_int("seed", seed, minimum=0))
    return int(sequence.generate_state(1)[0]) >> 1


def find_policy_differences(env: EnvLike, policy: object) -> list[Difference]:
    """Return how `env` differs from the environment that `policy` records, if it records one."""
    source = get_policy_metadata(policy)
    return [] if source is None else find_env_differences(source, env)
