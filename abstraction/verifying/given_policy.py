"""The actions that a given table, tree or strategy may take in the cells of any grid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Protocol, runtime_checkable

import numpy as np

from abstraction.logic.automaton import Automaton
from abstraction.model.controller import get_policy_metadata
from abstraction.model.labels import Label
from abstraction.model.policy import TabularPolicy
from abstraction.partition.grid import Grid
from abstraction.simulation.compatibility import find_differences
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.jit import jit
from abstraction.utils.memory import require_bytes
from abstraction.verifying.actions import merge_boxes
from abstraction.verifying.successor_sets import list_box_cells
from abstraction.verifying.system import System


@runtime_checkable
class BoxController(Protocol):
    """A controller that can be queried on boxes, as decision trees and Stratego strategies can."""

    horizon: int | None

    def get_possible_actions(
        self, lower: np.ndarray, upper: np.ndarray, step: int = 0, **memory: int
    ) -> np.ndarray:
        """Return a mask of shape (n, actions) for closed boxes of shape (variables, n)."""


@dataclass(frozen=True)
class GivenPolicy:
    """A policy as the solver sees it.

    Attributes
    ----------
    get_possible_actions : callable
        From a `System`, a slice of its cells, the step and the state of `automaton` to a mask of
        shape (actions, cells).
    horizon : int or None
        The number of steps for which the policy is defined.
    last_switch_step : int
        From this step on, the policy does not depend on the step.
    automaton : Automaton or None
        The policy's memory.
    labels : mapping of str to Label
        The labels of the model that the policy was computed on.
    grid : Grid or None
    """

    get_possible_actions: Callable[[System, slice, int, int], np.ndarray]
    horizon: int | None
    last_switch_step: int
    automaton: Automaton | None
    labels: Mapping[str, Label]
    grid: Grid | None


def enclose_policy(policy: object, source: EnvMetadata) -> GivenPolicy:
    """Prepare `policy` for verification on the environment `source`.

    Raises
    ------
    TypeError
        If `policy` is neither a table, a tree nor a strategy.
    ValueError
        If it is for another environment. Other arguments of the same environment are accepted.
    """
    if not isinstance(policy, TabularPolicy | BoxController):
        raise TypeError(
            f"`policy` must be a Policy, a DecisionTree or a Stratego strategy, got "
            f"{type(policy).__name__}. `evaluate` takes any function, and `mdp.tabulate` makes a "
            "table of one, which is another policy"
        )
    if (policy_source := get_policy_metadata(policy)) is not None:
        find_differences(policy_source, source)
    automaton = getattr(policy, "automaton", None) if getattr(policy, "has_memory", False) else None
    states = getattr(policy, "states", None)
    horizon = policy.horizon
    last_switch_step = max(horizon or 0, (automaton and automaton.horizon) or 0)
    if isinstance(policy, TabularPolicy):
        get_cell_masks = lru_cache(maxsize=2)(partial(_get_cell_masks, policy))
        get_actions = partial(_get_table_actions, policy.states.grid, get_cell_masks)
        if policy.property is not None:
            horizon = None  # it keeps its last actions
    else:
        get_actions = partial(_get_tree_actions, policy, automaton is not None)
    labels = {} if states is None else states.labels
    grid = getattr(policy if states is None else states, "grid", None)
    return GivenPolicy(get_actions, horizon, last_switch_step, automaton, labels, grid)


def _get_tree_actions(
    policy: BoxController, has_memory: bool, system: System, cells: slice, step: int, memory: int
) -> np.ndarray:
    box_cells, *bounds = system.get_boxes(cells)
    lower, upper = system.dynamics.enclose_observations(*bounds)
    mask = policy.get_possible_actions(
        lower, upper, step, **({"memory": memory} if has_memory else {})
    )
    if mask.shape[1] > system.action_count:
        raise ValueError(
            f"`policy` takes the action {mask.shape[1] - 1}, but the environment has only "
            f"{system.action_count} actions"
        )
    return merge_boxes(
        np.pad(mask.T, [(0, system.action_count - mask.shape[1]), (0, 0)]), box_cells, cells
    )


def _get_cell_masks(policy: TabularPolicy, step: int, memory: int) -> np.ndarray:
    """The actions of all states of each of the policy's cells, as (cells, actions)."""
    states = policy.states
    grid = states.grid
    action_count = len(states.source.actions)
    require_bytes(
        grid.n_cells * (action_count + 48),
        f"the table of `policy` on all cells of its grid {grid}",
        "verify `compress(policy)` in its place",
    )
    in_cells = np.flatnonzero(states.cells >= 0)
    masks = np.zeros((grid.n_cells, action_count), bool)
    masks[states.cells[in_cells], policy.get_actions(in_cells, step, memory)] = True
    if not states.complete:
        # A cell that the model lacks is treated as the nearest one that it has.
        masks |= masks[states.cells[states.nearest(np.arange(grid.n_cells))[0]]]
    return masks


def _get_table_actions(
    grid: Grid,
    get_cell_masks: Callable[[int, int], np.ndarray],
    system: System,
    cells: slice,
    step: int,
    memory: int,
) -> np.ndarray:
    cell_masks = get_cell_masks(step, memory)
    if grid == system.grid:
        return cell_masks[cells].T
    box_cells, lower, upper = system.get_boxes(cells)
    if grid.coordinates != system.grid.coordinates:
        if grid.coordinates is not None:
            raise ValueError(
                f"`grid` must have the coordinates of the grid of `policy`, {grid.coordinates}"
            )
        lower, upper = system.dynamics.enclose_observations(lower, upper)
    masks = _unite_masks(np.array(grid.shape), _locate_boxes(grid, lower, upper), cell_masks)
    return merge_boxes(masks.T, box_cells, cells)


def _locate_boxes(grid: Grid, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The nearest cells of all points of each box, in the form of `SuccessorSets.boxes`."""
    firsts = []
    extents = []
    for axis, *ends in zip(
        grid.axes, lower.clip(-1e300, 1e300), upper.clip(-1e300, 1e300), strict=True
    ):
        # The binning rule is monotone within a period.
        first, last = (Grid([axis]).locate(values[None])[0] for values in ends)
        extent = (last - first) % axis.cells
        if axis.periodic:
            widths = np.diff(axis.edge(np.arange(axis.cells + 1)))
            extent[ends[1] - ends[0] >= 0.99 * (widths.sum() - widths.max())] = axis.cells - 1
        firsts.append(first)
        extents.append(extent)
    return np.stack([np.ravel_multi_index(item, grid.shape) for item in (firsts, extents)], axis=1)


@jit
def _unite_masks(shape: np.ndarray, boxes: np.ndarray, cell_masks: np.ndarray) -> np.ndarray:
    masks = np.zeros((len(boxes), cell_masks.shape[1]), np.bool_)
    cells = np.empty(len(cell_masks), np.int64)
    for box in range(len(boxes)):
        for index in range(list_box_cells(shape, boxes[box], cells)):
            for action in range(cell_masks.shape[1]):
                masks[box, action] |= cell_masks[cells[index], action]
    return masks
