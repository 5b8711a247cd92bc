"""`compute_bounds`: from an environment and a property to proved bounds."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from abstraction.building.planning import plan_build
from abstraction.logic.property import parse_property
from abstraction.model.controller import Controller
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.labels import Label, LabelDefinitions, parse_labels
from abstraction.partition.grid import Grid
from abstraction.results.bounds import ValueBounds
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.simulator import Simulator
from abstraction.utils.progress import progress_bar
from abstraction.utils.validation import validate_float
from abstraction.verifying.chosen_policy import build_chosen_policy
from abstraction.verifying.given_policy import enclose_policy
from abstraction.verifying.intervals import build_interval_mdp
from abstraction.verifying.refinement import refine_bounds
from abstraction.verifying.solution import Solution, create_trivial_solution, solve_bounds
from abstraction.verifying.specification import build_specification, collect_labels, enclose_label
from abstraction.verifying.system import DeadlineError, System, TaskRunner, validate_simulator


@dataclass(frozen=True)
class _LabelledSolution:
    """The `BoundsSolution` of a result."""

    solution: Solution
    labels: Mapping[str, Label]
    workers: int | None

    @property
    def simulator(self) -> Simulator:
        return self.solution.system.simulator

    def bound_observations(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.solution.bound_observations(observations)

    def build_interval_mdp(self) -> IntervalMDP:
        atoms = [enclose_label(self.simulator, *item) for item in self.labels.items()]
        system = System(self.simulator, self.solution.system.grid, atoms, "reward")
        runner = TaskRunner(self.workers)
        return build_interval_mdp(system, self.labels, runner, self.solution.noise_level)


def compute_bounds(
    env: gym.Env,
    property_text: str,
    grid: Grid | str | None,
    policy: Controller | None,
    label_definitions: LabelDefinitions | None,
    tolerance: float | None,
    timeout: float | None,
    workers: int | None,
    progress: bool | None,
) -> ValueBounds:
    """Prove bounds on a property. `abstraction.verify` documents the arguments and the errors."""
    for name, value in (("tolerance", tolerance), ("timeout", timeout)):
        if value is not None and validate_float(name, value) <= 0:
            raise ValueError(f"`{name}` must be positive or None, got {value!r}")
    if isinstance(env, str) or hasattr(env, "indptr"):
        raise TypeError(
            f"`env` must be an environment, as gym.make returns, got {type(env).__name__}"
        )
    simulator = validate_simulator(get_compiled_simulator(env))
    source = simulator.source
    parsed = parse_property(property_text, source.variables)
    given = None if policy is None else enclose_policy(policy, source)
    labels = collect_labels(parsed, parse_labels(label_definitions, source), given)
    specification = build_specification(simulator, parsed, labels, given)
    if grid is None and given is not None:
        grid = given.grid
    grid = plan_build(env, grid, method="sampling", progress=progress).grid

    with progress_bar("verifying", None, "chunks", progress) as bar:
        runner = TaskRunner(workers, timeout, bar.update)

        system = System(simulator, grid, specification.atoms, specification.reward_name)

        def solve_on_grid(grid: Grid, noise_level: int) -> Solution:
            runner.check_deadline()
            trivial = create_trivial_solution(system.with_grid(grid), specification)
            return solve_bounds(trivial, runner, noise_level, tolerance)

        def report_progress(best: Solution) -> None:
            bar.set_postfix_str(f"width {best.width:.3g} on {best.system.grid}")

        solution = create_trivial_solution(system, specification)
        with suppress(DeadlineError):
            solution = solve_bounds(solution, runner, 0, tolerance)
        if tolerance is not None:
            solution = refine_bounds(solve_on_grid, solution, tolerance, report_progress)

    return ValueBounds(
        *solution.start_bounds,
        parsed.text,
        build_chosen_policy(solution, parsed, labels) if policy is None else policy,
        policy is None,
        source,
        solution.system.grid,
        solution.method,
        solution.stop_reason,
        solution.may_leave_grid,
        solution.system.geometry.assumptions,
        _LabelledSolution(solution, labels, workers),
    )
