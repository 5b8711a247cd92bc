"""Measures the time limit of an environment that truncates episodes by its own step counter."""

from contextlib import suppress

import numpy as np

from abstraction.adapters.cloning import EnvCloner
from abstraction.adapters.replay import create_random_policy
from abstraction.simulation.episodes import run_episode

MAX_STEP_COUNT = 2**12  # in all episodes


def measure_time_limit(cloner: EnvCloner) -> int | None:
    """Return the step at which two random episodes are truncated, if it is the same for both."""
    lengths: list[int] = []
    remaining = MAX_STEP_COUNT
    # Sampling does not need `step`, and reports the errors of the environment itself.
    with suppress(Exception), cloner.seeded(0) as clone:
        policy = create_random_policy(clone.env, np.random.default_rng(0))
        while remaining > 0 and len(lengths) < 2:
            truncated = [record[4] for record in run_episode(clone.env, policy, remaining)]
            remaining -= max(len(truncated) - 1, 1)
            if truncated[-1]:
                lengths.append(len(truncated) - 1)
    return lengths[0] if len(lengths) == 2 and lengths[0] == lengths[1] else None
