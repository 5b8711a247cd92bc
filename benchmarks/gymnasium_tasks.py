"""`uppaal-gym solve ID` on Gymnasium's environments: the time of the command, and the return."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from abstraction import load
from benchmarks.harness import ROOT, Row
from tests.blackjack import compute_blackjack_value

OPTIMISTIC_EXIT_STATUS = 3
MAX_PREDICTION_ERROR = 0.1  # relative
MAX_BLACKJACK_PREDICTION_ERROR = 0.01
THOUSAND_EPISODES = "--episodes", "1000"
TAXI = next(name for name in gym.registry if name.startswith("Taxi-"))


class Task(NamedTuple):
    name: str
    options: tuple[str, ...]
    max_seconds: float | None
    min_return: float | None = None  # the confidence interval must reach it
    checks_prediction: bool = False


TASKS = (
    Task(TAXI, THOUSAND_EPISODES, 5),
    Task(TAXI, ("--set", "fickle_passenger=True"), None, checks_prediction=True),
    Task("FrozenLake8x8-v1", THOUSAND_EPISODES, 10),
    Task("MountainCar-v0", (), 20, -98.5),
    Task("CartPole-v1", (), 20, 499.5),
    Task("Pendulum-v1", THOUSAND_EPISODES, 10, -144.5),
    Task("Acrobot-v1", (), 120, -100, checks_prediction=True),
)


def generate_rows() -> Iterator[Row]:
    for name in ("FrozenLake-v1", "Pendulum-v1", "Blackjack-v1"):  # fills numba's cache
        run_solve(name, "--budget", "4000", "--episodes", "2")
    for task in TASKS:
        yield from measure_task(task)
    yield from measure_blackjack()


def measure_task(task: Task) -> Iterator[Row]:
    """Yield the time, the real return and the prediction of `task`."""
    report, seconds = run_solve(task.name, *task.options)
    label = " ".join([task.name, *task.options])
    yield _create_time_row(label, seconds, task.max_seconds)
    low, high = report["return_interval"]
    actual = report["mean_return"]
    row = Row(f"{label}: real return", f"{actual:.4g} ({low:.4g} to {high:.4g})")
    if task.min_return is not None:
        row = row._replace(target=f"{task.min_return:g}", met=high >= task.min_return)
    yield row
    predicted = report["predicted_return"]
    row = Row(f"{label}: predicted return", f"{predicted:.4g}", f"{actual:.4g}")
    if task.checks_prediction:
        is_close = abs(predicted - actual) <= MAX_PREDICTION_ERROR * abs(predicted)
        row = row._replace(target=f"within {MAX_PREDICTION_ERROR:.0%}", met=is_close)
    yield row


def measure_blackjack(*options: str) -> Iterator[Row]:
    """Yield the time, and the policy's exact value against the optimum by dynamic programming."""
    with tempfile.TemporaryDirectory() as directory:
        report, seconds = run_solve("Blackjack-v1", *options, "--out", directory)
        value = compute_blackjack_value(load(Path(directory, "policy.npz")))
    optimum = compute_blackjack_value()
    predicted = report["predicted_return"]
    yield _create_time_row("Blackjack-v1", seconds, 60)
    peer = f"{optimum:.4f}"
    yield Row("Blackjack-v1: exact return", f"{value:.4f}", peer, "", "-0.05", value >= -0.05)
    target = f"within {MAX_BLACKJACK_PREDICTION_ERROR}"
    is_close = abs(predicted - optimum) <= MAX_BLACKJACK_PREDICTION_ERROR
    yield Row("Blackjack-v1: predicted return", f"{predicted:.4f}", peer, "", target, is_close)


def run_solve(*arguments: str) -> tuple[dict[str, Any], float]:
    """Return the report of the command, and its wall time with the interpreter's start."""
    command = [sys.executable, "-m", "uppaal_gym", "solve", *arguments, "--json"]
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    seconds = time.perf_counter() - start_time
    if result.returncode not in (0, OPTIMISTIC_EXIT_STATUS):
        raise RuntimeError(f"uppaal-gym solve {' '.join(arguments)} failed:\n{result.stderr}")
    return json.loads(result.stdout), seconds


def _create_time_row(label: str, seconds: float, max_seconds: float | None) -> Row:
    row = Row(f"{label}: time", f"{seconds:.1f} s")
    if max_seconds is None:
        return row
    return row._replace(target=f"{max_seconds:g} s", met=seconds <= max_seconds)
