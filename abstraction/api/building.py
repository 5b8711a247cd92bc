"""`abstract`: from an environment and a grid to an MDP."""

from concurrent.futures import Executor

from abstraction.adapters.dynamics_env import EnvLike
from abstraction.api.mdp import MDP
from abstraction.building.build import build_mdp
from abstraction.building.planning import Method
from abstraction.model.labels import LabelDefinitions
from abstraction.partition.grid import Grid
from abstraction.utils.records import convert_record


def abstract(
    env: EnvLike,
    grid: Grid | str | None = None,
    *,
    method: Method | None = None,
    samples: int | None = None,
    seed: int = 0,
    labels: LabelDefinitions | None = None,
    reachable: bool | None = None,
    budget: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> MDP:
    """Build the finite MDP whose states are the cells of `grid`.

    Parameters
    ----------
    env : gymnasium.Env, or an object with `reset` and `step_from`
    grid : Grid or "coarse", optional
        By default the environment's own grid. If it has none, one is derived.
    method : {"sampling", "rollouts"}, optional
        "sampling" steps from points of each cell, so it must be able to set the state. "rollouts"
        runs whole episodes. By default rollouts are used, with a message, if the state cannot be
        set or is partly hidden, or if a derived grid would be too coarse for sampling.
    samples : int, optional
        For sampling, the number of Sobol points, of the cell and the noise, for each choice. On a
        lattice with discrete noise the probabilities are exact instead.
    seed : int, default 0
        It determines the result, whatever `workers` and `executor` are.
    labels : mapping, optional
        For each name, text over the variables or a function of a batch of observations.
    reachable : bool, optional
        Whether to build only the states that the start can reach. By default it does so if the
        grid is too large, or was derived for a Python environment. Rollouts always do.
    budget : int, optional
        The number of steps that a derived grid, the default `samples` and rollouts aim at.
    workers : int, optional
        The number of cores. By default, all.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the tasks in place of local workers.
    progress : bool, optional
        Whether to show a progress bar: by default, in a terminal. False also hides messages.

    Returns
    -------
    MDP
        For a kernel that can be enclosed, `proved` is true: it has the possible successors too.

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If the grid does not fit the environment or the memory, more than 5·10¹¹ samples are
        requested, a label or a step is invalid, or sampling is requested where the state cannot be
        set.
    """
    result = build_mdp(
        env,
        grid=grid,
        method=method,
        samples=samples,
        seed=seed,
        labels=labels,
        reachable=reachable,
        budget=budget,
        workers=workers,
        executor=executor,
        progress=progress,
    )
    return convert_record(result, MDP)
