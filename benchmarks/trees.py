"""The size of exact trees for published shields, and the return of small safe controllers.

The environment variable SHIELD_TABLES names a directory with the published tables. Without it,
those rows are skipped.
"""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np

import uppaal_gym  # noqa: F401  (registers the environments)
from abstraction import Axis, DecisionTree, Grid, abstract, compress, evaluate, solve
from benchmarks.harness import Row, format_rate, measure_min_times, measure_seconds

# File name: (the fewest published leaves, the target).
TABLES = {"random_walk": (44, 40), "bouncing_ball": (3342, 3100), "oil_pump": (3911, 3800)}
MAX_SECONDS = 5
IDS = (
    "RandomWalk-v0",
    "BouncingBall-v0",
    "CruiseControl-v0",
    "OilPump-v0",
    "DCDCBoostConverter-v0",
)
MAX_LEAVES = 256
MAX_RETURN_LOSS = 0.03
EPISODE_COUNT = 20_000


def generate_rows() -> Iterator[Row]:
    if directory := os.environ.get("SHIELD_TABLES"):
        for name in TABLES:
            yield _measure_table(Path(directory), name)
    for name in IDS:
        yield from _measure_controller(name)


def _measure_table(directory: Path, name: str) -> Row:
    with ZipFile(directory / f"{name}.zip") as archive:
        table = np.load(io.BytesIO(archive.read("grid.npy")))
    grid = Grid([Axis(f"x{index}", 0, cells, cells) for index, cells in enumerate(table.shape)])
    tree = DecisionTree.from_table(table, grid)
    is_exact = np.array_equal(tree.decide(grid.centres(np.arange(table.size)), 0)[0], table.ravel())
    duration = measure_seconds(lambda: DecisionTree.from_table(table, grid))
    published, target = TABLES[name]
    return Row(
        f"exact tree of the published shield: {name}",
        f"{tree.n_leaves:,} leaves in {duration:.2g} s" + ("" if is_exact else ", NOT exact"),
        f"{published:,} leaves, published",
        target=f"{target:,} leaves in {MAX_SECONDS} s",
        met=is_exact and tree.n_leaves <= target and duration <= MAX_SECONDS,
    )


def _measure_controller(name: str) -> Iterator[Row]:
    env = gym.make(name)
    policy = solve(abstract(env, progress=False), progress=False)
    tree = compress(policy, MAX_LEAVES, progress=False)
    duration = measure_seconds(lambda: compress(policy, MAX_LEAVES, progress=False))
    table_report = evaluate(env, policy, EPISODE_COUNT, progress=False)
    report = evaluate(env, tree, EPISODE_COUNT, progress=False)
    loss = (table_report.mean_return - report.mean_return) / abs(table_report.mean_return)
    yield Row(
        f"{name}: `max_leaves={MAX_LEAVES}`",
        f"{report.mean_return:.5g} with {tree.n_leaves} leaves, "
        f"{'proved' if tree.proved else 'not proved'}, {report.unsafe_episodes} unsafe, "
        f"in {duration:.2g} s",
        f"{table_report.mean_return:.5g}, the table",
        f"{-loss:+.2%}",
        f"proved, within {MAX_RETURN_LOSS:.0%}",
        tree.proved and loss <= MAX_RETURN_LOSS and not report.unsafe_episodes,
    )
    tree_time, table_time = measure_min_times(
        lambda: evaluate(env, tree, EPISODE_COUNT, progress=False),
        lambda: evaluate(env, policy, EPISODE_COUNT, progress=False),
        rounds=2,
    )
    yield Row(
        f"{name}: steps of `evaluate` with that tree",
        format_rate(EPISODE_COUNT * report.mean_length / tree_time),
        f"{format_rate(EPISODE_COUNT * table_report.mean_length / table_time)}, the table",
    )
