"""Which actions a backup ranges over, and the selection among them."""

from typing import NamedTuple

import numpy as np

from abstraction.utils.jit import jit
from abstraction.verifying.system import System, reduce_paths


class ActionMasks(NamedTuple):
    """The actions of some cells, as masks of shape (actions, cells).

    Attributes
    ----------
    certain : ndarray of bool
        The actions that a policy can choose everywhere in the cell.
    possible : ndarray of bool
        The actions that a policy may take somewhere in the cell. No cell is without one.
    """

    certain: np.ndarray
    possible: np.ndarray


def enclose_admissible_actions(system: System, cells: slice) -> ActionMasks:
    """Return the actions that `allowed_actions` gives or, where it gives none, all actions."""
    box_cells, lower, upper = system.get_boxes(cells)
    results = [system.dynamics.enclose_allows(lower, upper, a) for a in range(system.action_count)]
    may_allow, must_allow = map(np.array, zip(*results, strict=True))
    if must_allow.all():
        mask = np.ones((system.action_count, cells.stop - cells.start), bool)
        return ActionMasks(mask, mask)
    may_be_safe, must_be_safe = system.dynamics.enclose_is_safe(lower, upper)
    certain = must_allow | ~(may_be_safe & may_allow.any(axis=0))
    possible = may_allow | ~(must_be_safe & must_allow.any(axis=0))
    return ActionMasks(
        ~merge_boxes(~certain, box_cells, cells),
        _fill_empty(merge_boxes(possible, box_cells, cells)),
    )


def fix_actions(possible: np.ndarray) -> ActionMasks:
    """Return the masks for a given policy, which leaves the solver no choice."""
    possible = _fill_empty(np.ascontiguousarray(possible))
    return ActionMasks(np.zeros_like(possible), possible)


def merge_boxes(mask: np.ndarray, box_cells: np.ndarray, cells: slice) -> np.ndarray:
    """Return, for a mask of shape (actions, boxes), the union over the boxes of each cell."""
    cell_count = cells.stop - cells.start
    if np.array_equal(box_cells, np.arange(cell_count)):
        return np.ascontiguousarray(mask)
    return reduce_paths(np.logical_or, False, box_cells, mask, cell_count)


def _fill_empty(mask: np.ndarray) -> np.ndarray:
    return mask | ~mask.any(axis=0)


@jit
def select_actions(
    bounds: np.ndarray,
    certain: np.ndarray,
    possible: np.ndarray,
    is_chosen: np.ndarray,
    limits: np.ndarray,
    tie_channel: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce the lower bounds of the choices to lower bounds of the cells.

    Parameters
    ----------
    bounds : ndarray of shape (actions, channels, cells)
    certain, possible : ndarray of shape (actions, cells)
    is_chosen : ndarray of shape (channels,)
        The channels that the policy maximises, over the certain actions. The other channels, and
        cells without a certain action, take the minimum over the possible actions.
    limits : ndarray of shape (channels, 2)
        The range to which each channel's values are clipped.
    tie_channel : int
        Among equal maxima, the action with the least value in this channel is chosen.

    Returns
    -------
    values, actions : ndarray of shape (channels, cells)
    """
    action_count, channel_count, cell_count = bounds.shape
    values = np.empty((channel_count, cell_count))
    actions = np.empty((channel_count, cell_count), np.int32)
    for channel in range(channel_count):
        minimum = limits[channel, 0]
        maximum = limits[channel, 1]
        for cell in range(cell_count):
            best = -1
            best_value = -np.inf
            if is_chosen[channel]:
                for action in range(action_count):
                    value = min(max(bounds[action, channel, cell], minimum), maximum)
                    if certain[action, cell] and value >= best_value:
                        ties = bounds[:, tie_channel, cell]
                        if best < 0 or value > best_value or ties[action] < ties[best]:
                            best = action
                            best_value = value
            if best < 0:
                best_value = np.inf
                for action in range(action_count):
                    value = min(max(bounds[action, channel, cell], minimum), maximum)
                    if possible[action, cell] and value <= best_value:
                        best = action
                        best_value = value
            # Rounding tiny magnitudes downwards keeps later products from underflowing.
            if 0 < abs(best_value) < 1e-100:
                best_value = 0.0 if best_value > 0 else -1e-100
            values[channel, cell] = best_value
            actions[channel, cell] = best
    return values, actions
