"""Chooses the method, the grid and the budget of a build, by rules that hold for any env."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from abstraction.adapters.dynamics_env import EnvLike
from abstraction.adapters.simulator import PythonSimulator
from abstraction.adapters.state_setter import StateNotSettableError
from abstraction.building.deriving import derive_exact_grid, derive_sampling_grid, measure_steps
from abstraction.building.fitting import fit_grid
from abstraction.building.random_runs import run_random_episodes, run_random_rollouts
from abstraction.building.rollouts.build import DEFAULT_ROLLOUT_BUDGET
from abstraction.building.rollouts.grid import derive_rollout_grid
from abstraction.building.sizing import SamplingBudget
from abstraction.building.survey import Survey, create_survey
from abstraction.partition.grid import Grid
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.spaces import REDUCTION_ADVICE
from abstraction.utils.progress import log_message

type Method = Literal["sampling", "rollouts"]

MAX_VARIABLES = 32
# The continuous axes of a derived grid. With more, its cells are too wide for uniform samples.
# Where episodes can fail, the corners of all cells are worth one more axis.
MAX_SAMPLED_AXES = 3
MAX_SAMPLED_AXES_WITH_FAILURES = 4
# A deterministic step needs no samples for noise.
DETERMINISTIC_SAMPLES = 8
DETERMINISTIC_BUDGET = 3 * 2**18


@dataclass(frozen=True)
class BuildPlan:
    """How `abstract` builds an MDP.

    Attributes
    ----------
    method : {"sampling", "rollouts"}
    simulator : Simulator
        A `PythonSimulator` for rollouts.
    grid : Grid
    is_derived : bool
        Whether neither the user nor the environment gave the grid.
    samples, reachable, budget
        As `abstract` takes them, with the defaults that depend on the environment.
    """

    method: Method
    simulator: Simulator
    grid: Grid
    is_derived: bool
    samples: int | None
    reachable: bool | None
    budget: int | None


def plan_build(
    env: EnvLike,
    grid: Grid | str | None = None,
    *,
    method: str | None = None,
    samples: int | None = None,
    reachable: bool | None = None,
    budget: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> BuildPlan:
    """Resolve the arguments of `abstract`, and report the choices unless `progress` is False.

    Raises
    ------
    TypeError
        If `env` or `grid` has the wrong type.
    ValueError
        If the arguments conflict, the observation is too large, `grid` does not fit it, or
        sampling is requested where the state cannot be set.
    """
    if method not in (None, "sampling", "rollouts"):
        raise ValueError(f"method must be 'sampling', 'rollouts' or None, not {method!r}")
    sampling_option = "samples=" if samples is not None else None
    if reachable is False:
        sampling_option = "reachable=False"
    if sampling_option and method == "rollouts":
        raise ValueError(f"{sampling_option} does not apply to method='rollouts': pass budget=")
    compiled = get_compiled_simulator(env)
    simulator = compiled if compiled and method != "rollouts" else PythonSimulator(env)
    if compiled:
        simulator.source = compiled.source
    source = simulator.source
    if len(source.variables) > MAX_VARIABLES:
        raise ValueError(
            f"{source.name} has {len(source.variables):,} variables, and a grid can have "
            f"{MAX_VARIABLES}. {REDUCTION_ADVICE}"
        )
    sampling_budget = SamplingBudget.from_simulator(simulator, samples, budget)
    planner = _Planner(simulator, sampling_budget, method, seed, budget)
    if sampling_option:
        planner.method = "sampling"
    if isinstance(simulator, PythonSimulator) and compiled is None:
        planner.inspect_env(simulator, sampling_option)
    plan = planner.create_plan(grid, reachable)
    if progress is not False and planner.reason:
        log_message(f"Building {source.name} from rollouts: {planner.reason}.")
    if progress is not False and plan.is_derived:
        log_message(f"{source.name} has no grid, so this one was derived:\n{plan.grid.describe()}")
    return plan


class _Planner:
    def __init__(
        self,
        simulator: Simulator,
        sampling_budget: SamplingBudget,
        method: str | None,
        seed: int,
        budget: int | None,
    ) -> None:
        self.simulator = simulator
        self.sampling_budget = sampling_budget
        self.method = method  # None while it is undecided
        self.seed = seed
        self.has_default_budget = budget is None
        self.reason = ""  # why rollouts were chosen

    def inspect_env(self, simulator: PythonSimulator, sampling_option: str | None) -> None:
        """Measure the time limit, and choose rollouts if the state cannot be set."""
        try:
            if self.method != "rollouts":
                simulator.check_state_setter()
        except StateNotSettableError as error:
            if self.method == "sampling":
                remedy = f"omit {sampling_option}" if sampling_option else "pass method='rollouts'"
                raise StateNotSettableError(
                    f"{error}. To build the MDP from rollouts instead, {remedy}"
                ) from error
            self.method = "rollouts"
            self.reason = str(error.__cause__).rstrip(".")
            if not isinstance(error.__cause__, StateNotSettableError):
                self.reason = f"setting its state failed with {error.__cause__!r}"
        simulator.update_time_limit()

    def create_plan(self, grid: Grid | str | None, reachable: bool | None = None) -> BuildPlan:
        is_derived = False
        if grid is None or (isinstance(grid, str) and grid in ("default", "coarse")):
            coarse = grid == "coarse"
            grid = self.simulator.default_grid(coarse)
            is_derived = grid is None
            grid = grid or derive_exact_grid(self.simulator) or self._derive_grid(coarse)
        if not isinstance(grid, Grid):
            error = ValueError if isinstance(grid, str) else TypeError
            raise error(f"grid must be a Grid, 'default' or 'coarse', not {grid!r}")
        simulator = self.simulator
        grid = fit_grid(grid, simulator)
        budget = self.sampling_budget.budget
        if self.method == "rollouts":
            steps = None if self.has_default_budget else budget
            return BuildPlan("rollouts", simulator, grid, is_derived, None, True, steps)
        if reachable is None and is_derived and not simulator.compiled:
            reachable = True  # the other cells may not be states of the environment
        samples = self.sampling_budget.samples
        return BuildPlan("sampling", simulator, grid, is_derived, samples, reachable, budget)

    def _derive_grid(self, coarse: bool) -> Grid:
        simulator = self.simulator
        if isinstance(simulator, PythonSimulator) and self.method == "rollouts":
            survey = create_survey(simulator, run_random_episodes(simulator, self.seed))
        else:
            survey = create_survey(simulator, run_random_rollouts(simulator, self.seed))
        axis_count = sum(coordinate.is_continuous for coordinate in survey.coordinates)
        has_failures = survey.rollouts.steps_to_failure.min() < math.inf
        max_axes = MAX_SAMPLED_AXES_WITH_FAILURES if has_failures else MAX_SAMPLED_AXES
        if self.method is None and not simulator.compiled and axis_count > max_axes:
            self.method = "rollouts"
            self.reason = f"a grid with {axis_count} continuous axes is too coarse for sampling"
        if self.method != "rollouts":
            return self._derive_sampling_grid(survey, coarse)
        budget = DEFAULT_ROLLOUT_BUDGET if self.has_default_budget else self.sampling_budget.budget
        return derive_rollout_grid(survey, budget, len(simulator.source.actions), coarse)

    def _derive_sampling_grid(self, survey: Survey, coarse: bool) -> Grid:
        """With the defaults, a deterministic Python step gets only the cells that it needs."""
        simulator = self.simulator
        displacements = None
        is_default = self.has_default_budget and self.sampling_budget.samples is None
        if is_default and not simulator.compiled:
            statistics = measure_steps(simulator, survey, self.seed)
            if statistics.is_deterministic:
                displacements = statistics.displacements
                self.sampling_budget = replace(
                    self.sampling_budget, samples=DETERMINISTIC_SAMPLES, budget=DETERMINISTIC_BUDGET
                )
        return derive_sampling_grid(
            simulator, survey, self.sampling_budget, coarse, self.seed, displacements
        )
