"""A kernel on a grid, with the labels and the reward that a property refers to."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from time import monotonic

import numpy as np

from abstraction.enclosure.additive import AdditiveNoise
from abstraction.enclosure.cells import CellGeometry
from abstraction.enclosure.dynamics import EnclosedDynamics, KernelFunctions, StepEnclosure
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.spaces import get_space_bounds
from abstraction.utils.memory import TooLargeError, require_bytes
from abstraction.utils.parallel import get_worker_count, open_thread_pool
from abstraction.verifying.events import AtomEnclosure, encode_atoms

PROBE_COUNT = 128
MAX_CELL_COUNT = 2**30
MIN_BYTES_PER_CELL = 100
NO_KERNEL_MESSAGE = (
    "proved bounds need a kernel, and the steps of `env` run Python code (its own, or a "
    "wrapper's), which cannot be enclosed. Use `evaluate` for an estimate from real episodes, or "
    "define the environment by a `Kernel`: see docs/kernels.md"
)


class DeadlineError(TimeoutError):
    """The time for a computation has run out."""


class TaskRunner:
    """Runs tasks on a pool of threads until a deadline.

    Parameters
    ----------
    workers : int, optional
        The number of threads. By default, one for each core.
    timeout : float, optional
        Seconds from now.
    progress_callback : callable, optional
        Called without arguments after each task.
    """

    def __init__(
        self,
        workers: int | None = None,
        timeout: float | None = None,
        progress_callback: Callable[[], object] = lambda: None,
    ) -> None:
        self._worker_count = get_worker_count(workers)
        self._deadline = math.inf if timeout is None else monotonic() + timeout
        self._progress_callback = progress_callback

    def check_deadline(self) -> None:
        """Raise `DeadlineError` if the deadline has passed."""
        if monotonic() > self._deadline:
            raise DeadlineError

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each item, or raise `DeadlineError`."""
        results = []
        with open_thread_pool(self._worker_count if len(items) > 1 else 1) as pool:
            for result in pool.map(function, ((item,) for item in items)):
                results.append(result)
                self._progress_callback()
                self.check_deadline()
        return results


def validate_simulator(simulator: Simulator | None) -> Simulator:
    """Return `simulator`, or raise as `get_kernel_functions` does."""
    if simulator is None:
        raise ValueError(NO_KERNEL_MESSAGE)
    get_kernel_functions(simulator)
    return simulator


def get_kernel_functions(simulator: Simulator) -> KernelFunctions:
    """Return the kernel of `simulator`.

    Raises
    ------
    ValueError
        If there is no kernel, or if its noise is not independent between steps.
    """
    functions = simulator.get_kernel_functions()
    if functions is None:
        raise ValueError(NO_KERNEL_MESSAGE)
    if functions.held_noise:
        raise ValueError(
            "proved bounds need noise that is independent between steps, and this kernel has "
            "held_noise=True. Use `evaluate` for an estimate from real episodes"
        )
    return functions


class System:
    """The enclosures of a kernel on the cells of a grid.

    Parameters
    ----------
    simulator : Simulator
    grid : Grid
    atoms : sequence of callable
        The labels that event codes record.
    reward_name : {"reward", "cost", "gain"}, optional
        The reward to enclose, if any.

    Raises
    ------
    ValueError
        If `simulator` has no suitable kernel, or `grid` is too large.
    """

    def __init__(
        self,
        simulator: Simulator,
        grid: Grid,
        atoms: Sequence[AtomEnclosure] = (),
        reward_name: str | None = None,
    ) -> None:
        subject = f"bounds on the grid {grid}"
        if grid.n_cells > MAX_CELL_COUNT:
            raise TooLargeError(
                f"{subject} exceed the limit of {MAX_CELL_COUNT:,} cells: reduce `Axis.cells`"
            )
        require_bytes(grid.n_cells * MIN_BYTES_PER_CELL, subject, "reduce `Axis.cells`")
        self.simulator = simulator
        self.functions = functions = get_kernel_functions(simulator)
        self.grid = grid
        self.atoms = atoms
        self.reward_name = reward_name
        self.action_count = functions.action_count
        self.dtype = np.dtype(functions.dtype)
        self.dynamics = EnclosedDynamics(functions, grid)
        self.additive_models: dict[int, AdditiveNoise | None] = {}  # a cache, by action

    def with_grid(self, grid: Grid) -> "System":
        """Return the system on a refinement of its grid, which shares the traced programs."""
        system = System(self.simulator, grid, self.atoms, self.reward_name)
        if [axis.exact for axis in grid.axes] == [axis.exact for axis in self.grid.axes]:
            system.dynamics = copy.copy(self.dynamics)
            system.dynamics.grid = grid
            system.additive_models = self.additive_models
        return system

    @cached_property
    def geometry(self) -> CellGeometry:
        """The boxes of the cells."""
        return CellGeometry.from_dynamics(self.dynamics, *get_space_bounds(self.simulator.space))

    @cached_property
    def observation_dynamics(self) -> EnclosedDynamics:
        """The enclosures on boxes of observations, whatever the grid's coordinates are."""
        return EnclosedDynamics(self.functions)

    def get_boxes(self, cells: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the position in `cells` of each box, and its bounds in the grid's coordinates."""
        if isinstance(cells, slice):
            cells = np.arange(cells.start, cells.stop)
        return self.geometry.get_boxes(cells)

    def locate_observations(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell of each of (variables, n), and whether a box of that cell contains it."""
        cells, location_flags = self.grid.locate(observations)
        is_inside = location_flags == 0
        points = self.grid.to_coordinates(observations)
        for intervals, values in zip(self.geometry.axes, points, strict=True):
            indices = np.searchsorted(intervals.upper[:-1], values)
            is_inside &= (intervals.lower[indices] <= values) & (values <= intervals.upper[indices])
        return cells, is_inside

    def encode_atoms(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return the atom bits of the event code, for boxes in the grid's coordinates."""
        if self.atoms and self.grid.coordinates is not None:
            lower, upper = self.dynamics.enclose_observations(lower, upper)
        return encode_atoms(self.atoms, lower, upper)

    def get_signed_rewards(self, paths: StepEnclosure) -> np.ndarray:
        """Return lower bounds on the selected reward and on its negation, as (2, paths)."""
        lower = paths.reward_lower
        upper = paths.reward_upper
        if self.reward_name == "cost":
            return np.array([np.maximum(-upper, 0), np.minimum(lower, 0)])
        if self.reward_name == "gain":
            return np.array([np.maximum(lower, 0), np.minimum(-upper, 0)])
        return np.array([lower, -upper])

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Fixed random states in the grid's coordinates, (variables, n), and an action for each.

        They guide heuristics only: no bound depends on them for its soundness.
        """
        generator = np.random.default_rng(0)
        cells = generator.integers(self.grid.n_cells, size=PROBE_COUNT)
        lower, upper = self.grid.bounds(cells)
        points = lower + (upper - lower) * generator.random(lower.shape)
        is_lattice = np.array([axis.step is not None for axis in self.grid.axes])
        points[is_lattice] = lower[is_lattice]
        if self.grid.coordinates is None:
            points = points.astype(self.dtype).astype(np.float64)
        actions = generator.permutation(self.action_count)[:8]
        return points, np.resize(actions, PROBE_COUNT)


def reduce_paths(
    operation: np.ufunc, initial: float, groups: np.ndarray, values: np.ndarray, group_count: int
) -> np.ndarray:
    """Reduce the last axis of `values`, of shape (rows, paths), by the group of each path."""
    result = np.full((len(values), group_count), initial, values.dtype)
    for row, row_values in zip(result, values, strict=True):
        operation.at(row, groups, row_values)
    return result


def compute_hulls(
    paths: StepEnclosure, group_count: int, box_groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounding box of the paths of each input box, or of each group of input boxes.

    A group without paths gets the whole space.
    """
    groups = paths.box_index if box_groups is None else box_groups[paths.box_index]
    if np.array_equal(groups, np.arange(group_count)):
        return paths.lower, paths.upper
    lower = reduce_paths(np.minimum, np.inf, groups, paths.lower, group_count)
    upper = reduce_paths(np.maximum, -np.inf, groups, paths.upper, group_count)
    is_unknown = ~(lower <= upper)
    lower[is_unknown] = -np.inf
    upper[is_unknown] = np.inf
    return lower, upper
