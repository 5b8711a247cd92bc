"""`sweep`: one problem at several resolutions, to see whether the result converges."""

import time
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace

from abstraction.adapters.dynamics_env import EnvLike
from abstraction.api.building import abstract
from abstraction.api.solving import solve
from abstraction.building.planning import Method, plan_build
from abstraction.evaluating.evaluation import evaluate
from abstraction.partition.grid import Grid
from abstraction.results.sweep import Level, Sweep
from abstraction.utils.validation import validate_float

DEFAULT_FACTORS = 0.125, 0.25, 0.5, 1.0


def sweep(
    env: EnvLike,
    factors: Iterable[float] = DEFAULT_FACTORS,
    grid: Grid | str | None = None,
    *,
    method: Method | None = None,
    samples: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    budget: int | None = None,
    reachable: bool | None = None,
    horizon: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Abstract, solve and evaluate at several resolutions.

    Parameters
    ----------
    env : gymnasium.Env
    factors : iterable of float
        Multipliers of the number of cells along each axis of `grid` that is not exact.
    grid, method, samples, seed, budget, reachable
        As for `abstract`.
    episodes : int, optional
        As for `evaluate`.
    horizon : int, optional
        As for `solve`.
    workers, executor, progress
        As for `abstract` and `evaluate`.

    Returns
    -------
    Sweep
        A level for each distinct grid, from the coarsest.

    Raises
    ------
    ValueError
        If `factors` is empty, or has a number that is not positive.
    """
    factors = sorted(validate_float("a factor", factor) for factor in factors)
    if not factors or factors[0] <= 0:
        raise ValueError(f"factors must be one or more numbers above 0, not {factors}")
    plan = plan_build(
        env,
        grid,
        method=method,
        samples=samples,
        reachable=reachable,
        budget=budget,
        seed=seed,
        progress=progress,
    )
    axes = plan.grid.axes
    grids = (replace(plan.grid, axes=[axis.scaled(factor) for axis in axes]) for factor in factors)
    levels: list[Level] = []
    for scaled_grid in dict.fromkeys(grids):
        # The first level runs twice, so that its time excludes compilation.
        for _ in range(1 if levels else 2):
            start_time = time.perf_counter()
            mdp = abstract(
                env,
                scaled_grid,
                method=plan.method,
                samples=plan.samples,
                seed=seed,
                reachable=plan.reachable,
                budget=plan.budget,
                workers=workers,
                executor=executor,
                progress=progress,
            )
            policy = solve(mdp, horizon=horizon, workers=workers, progress=progress)
            seconds = time.perf_counter() - start_time
        report = evaluate(
            env, policy, episodes, seed, workers=workers, executor=executor, progress=progress
        )
        levels.append(Level(scaled_grid, mdp.n_states, mdp.n_transitions, seconds, report))
    return Sweep(plan.simulator.source.name, tuple(levels))
