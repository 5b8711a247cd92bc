"""The possible successors of each choice, from enclosures of the kernel's step."""

import threading
import uuid
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from abstraction.enclosure.cells import CellGeometry
from abstraction.enclosure.dynamics import EnclosedDynamics, Outcome
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.images import Images, enclose_images, list_cells, locate_images
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator

MAX_CHOICE_SUCCESSORS = 2**16  # a choice with more counts as one that may leave the grid
MAX_START_CELLS = 2**24
# A grid is refused if its choices exceed both: the mean and the total number of successors.
MAX_MEAN_SUCCESSORS = 256
MAX_TOTAL_SUCCESSORS = 2**26
CACHED_GEOMETRY_COUNT = 4

# In a worker process, each task has its own copy of an `Encloser`. They share the traced paths.
_geometries: OrderedDict[str, CellGeometry] = OrderedDict()
_geometries_lock = threading.Lock()


class Support(NamedTuple):
    """All that the choices of some cells may lead to. Choice c is `cell · actions + action`.

    A choice that may fail lists no cells, since safety does not depend on them.
    """

    indptr: np.ndarray  # (choices + 1,) int64, into `cells`
    cells: np.ndarray  # int64: the distinct cells in whose safe part the episode may continue
    may_be_unsafe: np.ndarray  # (choices,) bool
    may_leave: np.ndarray  # (choices,) bool: outside the grid, or unknown
    may_reach_goal: np.ndarray  # (choices,) bool
    must_allow: np.ndarray  # (cells, actions) bool: whether `allows` holds on the whole cell


class Encloser:
    """Computes the `Support` of cells. It is thread-safe and picklable.

    Use `create_encloser`. Every method may raise `EnclosureError`.
    """

    def __init__(self, simulator: Simulator, grid: Grid) -> None:
        self.simulator = simulator
        self.grid = grid
        self.action_count = len(simulator.source.actions)
        self._key = uuid.uuid4().hex
        self._geometry = self._create_geometry()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_geometry"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        with _geometries_lock:
            if self._key not in _geometries:
                _geometries[self._key] = self._create_geometry()
            self._geometry = _geometries[self._key]
            while len(_geometries) > CACHED_GEOMETRY_COUNT:
                _geometries.popitem(last=False)

    def _create_geometry(self) -> CellGeometry:
        functions = self.simulator.get_kernel_functions()
        space = self.simulator.space
        if functions is None or not isinstance(space, Box):
            raise EnclosureError("the environment has no kernel")
        dynamics = EnclosedDynamics(functions, self.grid)
        return CellGeometry.from_dynamics(dynamics, space.low, space.high)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a proof on this grid assumes and does not check."""
        return self._geometry.assumptions

    def enclose_cells(self, cells: np.ndarray) -> Support:
        """Return the support of each choice of `cells`, for all states in them and all noise."""
        cell_index, lower, upper = self._geometry.get_boxes(cells)
        indices = self.grid.indices(cells[cell_index])
        # Boxes are processed in groups, which is faster if they take the same branches.
        exact_indices = [
            row for row, axis in zip(indices, self.grid.axes, strict=True) if axis.exact
        ]
        order = np.lexsort(exact_indices[::-1]) if exact_indices else slice(None)
        return self._enclose_boxes(
            len(cells), cell_index[order], lower[:, order], upper[:, order], indices[:, order]
        )

    def enclose_point(self, observation: np.ndarray) -> Support:
        """Return the support of each choice of one observation, for all noise."""
        point = self.grid.to_coordinates(np.asarray(observation, np.float64).reshape(-1, 1))
        return self._enclose_boxes(1, np.zeros(1, np.int64), point, point, None)

    def enclose_starts(self) -> Support:
        """Return the possible first states, as the support of a single choice.

        If the kernel's `start` cannot be enclosed, `may_leave` is true.
        """
        must_allow = np.zeros((1, self.action_count), bool)
        try:
            paths = self._geometry.dynamics.enclose_start()
        except EnclosureError:
            indptr = np.zeros(2, np.int64)
            never = np.zeros(1, bool)
            return Support(indptr, indptr[:0], never, ~never, never, must_allow)
        images = locate_images(self._geometry, paths, paths.box_index, None)
        return self._collect(images, 1, must_allow, MAX_START_CELLS)

    def check_size(self) -> None:
        """Raise `EnclosureError` if the possible successors would be too many to store."""
        support = self.enclose_cells(self._geometry.select_probe_cells())
        mean = len(support.cells) / len(support.may_leave)
        total = mean * self.grid.n_cells * self.action_count
        if mean > MAX_MEAN_SUCCESSORS and total > MAX_TOTAL_SUCCESSORS:
            raise EnclosureError(
                f"a choice has about {mean:,.0f} possible successors, and the grid {total:.1e}, "
                f"which is past the limit of {MAX_TOTAL_SUCCESSORS:.1e}"
            )

    def _enclose_boxes(
        self,
        cell_count: int,
        cell_index: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        indices: np.ndarray | None,
    ) -> Support:
        must_allow = np.ones((cell_count, self.action_count), bool)
        parts = []
        for action in range(self.action_count):
            for images in enclose_images(self._geometry, lower, upper, indices, action):
                choices = cell_index[images.owners] * self.action_count + action
                parts.append(images._replace(owners=choices))
            is_allowed = self._geometry.dynamics.enclose_allows(lower, upper, action)[1]
            must_allow[cell_index[~is_allowed], action] = False
        images = Images(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
        return self._collect(images, must_allow.size, must_allow, MAX_CHOICE_SUCCESSORS)

    def _collect(
        self, images: Images, choice_count: int, must_allow: np.ndarray, max_successors: int
    ) -> Support:
        """Return the support of choices, which are the owners of `images`."""

        def mark_choices(is_selected: np.ndarray) -> np.ndarray:
            marks = np.zeros(choice_count, bool)
            marks[images.owners[is_selected]] = True
            return marks

        outcomes = images.outcomes
        is_running = outcomes == Outcome.RUNNING
        may_be_unsafe = mark_choices(
            (outcomes == Outcome.UNSAFE) | (outcomes == Outcome.UNSAFE_NONTERMINAL)
        )
        may_leave = mark_choices((is_running & images.may_leave) | (outcomes == Outcome.UNKNOWN))
        sizes = np.maximum(images.last - images.first + 1, 0).prod(axis=0, dtype=np.float64)
        sizes[~is_running | (may_be_unsafe | may_leave)[images.owners]] = 0
        may_leave |= np.bincount(images.owners, sizes, choice_count) > max_successors
        sizes[may_leave[images.owners]] = 0
        indptr, cells = list_cells(self._geometry, images, sizes, choice_count)
        may_reach_goal = mark_choices(outcomes == Outcome.GOAL)
        return Support(indptr, cells, may_be_unsafe, may_leave, may_reach_goal, must_allow)


def create_encloser(simulator: Simulator, grid: Grid) -> Encloser | None:
    """Prepare the enclosures of a simulator's kernel on a grid.

    Parameters
    ----------
    simulator : Simulator
        The environment's dynamics.
    grid : Grid
        The cells.

    Returns
    -------
    Encloser or None
        None if the simulator has no kernel.

    Raises
    ------
    EnclosureError
        If a few cells show that the kernel cannot be enclosed on `grid`.
    """
    if simulator.get_kernel_functions() is None:
        return None
    encloser = Encloser(simulator, grid)
    encloser.check_size()
    return encloser
