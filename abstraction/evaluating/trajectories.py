"""Real trajectories: to plot, and to compare a table with the function that it was made from."""

from contextlib import closing

import numpy as np

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.cloning import EnvCloner
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.evaluating.arguments import (
    find_policy_differences,
    get_episode_steps,
    get_first_seed,
    validate_policy,
)
from abstraction.evaluating.sequential import PolicyLike, SequentialRunner
from abstraction.model.controller import Controller
from abstraction.model.function import FunctionController
from abstraction.model.policy import TabularPolicy
from abstraction.utils.validation import validate_int

# Of the episodes on which a table is compared with its function.
MAX_COMPARED_EPISODES = 200
MAX_COMPARED_STEPS = 5000


def real_runs(
    env: EnvLike, policy: PolicyLike, n: int, seed: int = 0, *, steps: int | None = None
) -> list[np.ndarray]:
    """Run episodes on a copy of an environment, and return their observations.

    Parameters
    ----------
    env : gymnasium.Env
    policy : Controller or callable
        As for `evaluate`.
    n : int
        The number of episodes.
    seed : int
    steps : int, optional
        The limit on the length of an episode, as for `evaluate`.

    Returns
    -------
    list of ndarray, shape (length + 1, variables)

    Raises
    ------
    TypeError
        If `policy` is not callable.
    ValueError
        If `policy` was computed for another class of environment.
    """
    n = validate_int("n", n, minimum=1)
    validate_policy(policy)
    find_policy_differences(env, policy)
    trajectories = _create_runner(env, policy, steps).iter_trajectories(get_first_seed(seed), n)
    return [trajectory.observations for trajectory in trajectories]


def measure_mismatch(
    env: EnvLike, table: TabularPolicy, origin: Controller, seed: int, steps: int
) -> tuple[int, int]:
    """Compare a table with its origin along real episodes of the table.

    Returns
    -------
    mismatch_count, decision_count : int
    """
    runner = _create_runner(env, table, steps)
    observations: list[np.ndarray] = []
    step_numbers: list[int] = []
    trajectories = runner.iter_trajectories(get_first_seed(seed), MAX_COMPARED_EPISODES)
    with closing(trajectories):
        for trajectory in trajectories:
            observations.append(trajectory.observations[:-1])
            step_numbers += range(len(trajectory.actions))
            if len(step_numbers) >= MAX_COMPARED_STEPS:
                break
    points = np.concatenate(observations).T
    # A function does not depend on the step, so one call serves all observations.
    point_steps = np.array(step_numbers) * (not isinstance(origin, FunctionController))
    mismatch_count = 0
    for step in np.unique(point_steps).tolist():
        batch = points.compress(point_steps == step, axis=1)
        differs = table.decide(batch, step)[0] != origin.decide(batch, step)[0]
        mismatch_count += int(np.count_nonzero(differs))
    return mismatch_count, len(step_numbers)


def _create_runner(env: EnvLike, policy: PolicyLike, steps: int | None) -> SequentialRunner:
    source = get_env_metadata(env)
    max_steps = get_episode_steps(source.time_limit, policy, steps)
    open_env = EnvCloner(adapt(env)).seeded
    return SequentialRunner(open_env, source, isinstance(env, Adapter), policy, max_steps)
