"""The width, time and memory of `verify` on the control benchmarks and the built-in systems."""

import importlib
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from abstraction import Bounds, verify
from benchmarks.harness import ROOT, Row, get_peak_bytes, run_in_new_process

REACH = 'Pmax=? [F<=10 "goal"]'
STAY = 'Pmax=? [G<=10 !"unsafe"]'
BUILT_IN_TIMEOUT_SECONDS = 90
BUILT_IN_TOLERANCE = 0.01
CHUNK_SIZE = 2**18


class Case(NamedTuple):
    """A benchmark. Without `cells`, the grid is refined to `target` at the start."""

    name: str
    property: str
    target: float
    cells: tuple[int, ...] | None = None
    peer: str = ""
    goal: tuple[float, float, float, float] | None = None  # whose cells the mean leaves out


MEAN_WIDTH_CASES = (
    Case("CarParking", REACH, 0.015, (1200, 1200), "0.269, 0.389", (4, 10, -4, 0)),
    Case("Robot", REACH, 0.005, (100, 100), "0.889, 0.111", (5, 7, 5, 7)),
    Case("RobotObstacle", REACH, 0.004, (80, 80), "0.980, 0.020", (5, 7, 5, 7)),
    Case("VanDerPol", REACH, 0.012, (1000, 1000), "0.070, 0.335", (-1.4, -0.7, -2.9, -2)),
    Case("Switched", REACH, 0.012, (1120, 1120), "0.411, 0.283", (-1, 0, -1, 1)),
    Case("Building", STAY, 0.07, (60, 60, 18, 14), "0.263, 0.734"),
    Case("Linear6D", STAY, 0.02, (12,) * 6, "0.958, 0.042"),
)
BUILT_IN_PROPERTIES = {
    "RandomWalk": 'Pmax=? [F<=6 "goal"]',
    "BouncingBall": 'Pmin=? [F<=400 "unsafe"]',
    "CruiseControl": 'Pmax=? [F<=120 "unsafe"]',
    "DCDCBoostConverter": 'Pmin=? [F<=120 "unsafe"]',
    "OilPump": 'Pmin=? [F<=120 "unsafe"]',
    "Spiral": 'Pmax=? [F<=60 "goal"]',
}


class Measurement(NamedTuple):
    """What one call of `verify` gave, and what it took."""

    lower: float  # the mean over the cells if the case has `cells`, and otherwise at the start
    width: float
    interval: str
    grid: str
    seconds: float
    gibibytes: float
    variable_count: int

    def describe_cost(self) -> str:
        """Return the grid, the time and the memory."""
        return f"{self.grid} cells, {self.seconds:.1f} s, {self.gibibytes:.1f} GiB"


def compute_mean_bounds(env: gym.Env, bounds: Bounds, goal: tuple[float, ...] | None) -> np.ndarray:
    """Return the means of both bounds over the cells that are neither goal nor unsafe."""
    simulator = env.unwrapped.simulator()  # type: ignore[attr-defined]
    grid = bounds.grid
    totals = np.zeros(3)
    for start in range(0, grid.n_cells, CHUNK_SIZE):
        centres = grid.centres(np.arange(start, min(start + CHUNK_SIZE, grid.n_cells)))
        is_counted = simulator.is_safe(centres)
        if goal is not None:
            x, y = centres
            is_counted &= (x < goal[0]) | (x > goal[1]) | (y < goal[2]) | (y > goal[3])
        totals += [*np.sum(bounds.get_bounds(centres.T[is_counted]), axis=1), is_counted.sum()]
    return totals[:2] / totals[2]


def measure(case: Case, timeout: float | None = None) -> Measurement:
    """Run `case`, after a run on a crude grid that loads the compiled code."""
    sys.path.append(str(ROOT / "examples"))
    systems = importlib.import_module("control_systems")
    env = gym.make(f"{case.name}-v0")
    labels = systems.DELIVERY_LABELS if case.name == "PackageDelivery" else None
    text = case.property or systems.DELIVERY_PROPERTY
    grid = env.unwrapped.default_grid()  # type: ignore[attr-defined]
    crude = replace(grid, axes=[axis.scaled(4 / axis.cells) for axis in grid.axes])
    verify(env, text, grid=crude, labels=labels, timeout=5, progress=False)
    if case.cells:
        pairs = zip(grid.axes, case.cells, strict=True)
        grid = replace(grid, axes=[replace(axis, cells=cells) for axis, cells in pairs])
    tolerance = None if case.cells else case.target
    start_time = time.perf_counter()
    bounds = verify(
        env, text, grid=grid, labels=labels, tolerance=tolerance, timeout=timeout, progress=False
    )
    cost = (time.perf_counter() - start_time, get_peak_bytes() / 2**30)
    lower, upper = (
        compute_mean_bounds(env, bounds, case.goal) if case.cells else (bounds.lower, bounds.upper)
    )
    shape = " × ".join(map(str, bounds.grid.shape))
    return Measurement(lower, upper - lower, bounds.format_interval(), shape, *cost, len(grid.axes))


def create_row(case: Case, title: str, result: Measurement, result_text: str, target: str) -> Row:
    """Return the row of a case that has a target for its width, its time and its memory."""
    seconds, gibibytes = (60, 8) if result.variable_count >= 4 else (30, 4)
    is_met = (
        result.width <= case.target and result.seconds <= seconds and result.gibibytes <= gibibytes
    )
    target += f", {seconds} s, {gibibytes} GiB"
    return Row(
        title, f"{result_text}; {result.describe_cost()}", case.peer, "", target, bool(is_met)
    )


def generate_rows() -> Iterator[Row]:
    for case in MEAN_WIDTH_CASES:
        result = run_in_new_process(measure, case)
        title = f"{case.name}: mean lower bound, mean width"
        result_text = f"{result.lower:.3f}, {result.width:.2g}"
        yield create_row(case, title, result, result_text, f"width {case.target:g}")

    for case, target in (
        (Case("RandomWalk", BUILT_IN_PROPERTIES["RandomWalk"], 0.01), "width 0.01"),
        (Case("Dubins", 'Pmax=? [F "goal"]', 0.01, peer="at least 0.867"), "at least 0.99"),
        (Case("PackageDelivery", "", 0.02), "width 0.02"),
    ):
        result = run_in_new_process(measure, case, 120)
        row = create_row(case, f"{case.name}: at the start", result, result.interval, target)
        yield row._replace(met=row.met and (case.name != "Dubins" or result.lower >= 0.99))

    for name, text in BUILT_IN_PROPERTIES.items():
        case = Case(name, text, BUILT_IN_TOLERANCE)
        result = run_in_new_process(measure, case, BUILT_IN_TIMEOUT_SECONDS)
        result_text = f"{result.interval}, width {result.width:.2g}; {result.describe_cost()}"
        yield Row(f"{name}: `{text}`, at the start", result_text)
