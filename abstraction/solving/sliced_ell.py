"""Transitions in the sliced ELLPACK format, for vector instructions.

`LANES` states make a block. For each action, a block has as many entries as its longest row, each
with one successor and one weight for each lane. Shorter rows are padded with the weight 0.
"""

from typing import NamedTuple

import numpy as np

from abstraction.model.system import TransitionSystem
from abstraction.solving.simd import LANES
from abstraction.utils.jit import inline, jit

# A width of 0 has no entries: it repeats the previous action's rows, or is disabled.
# A negative width -n is a shifted row of n entries: in lane i, each successor is that of lane 0
# plus i and has the same weight, so only lane 0 is stored. Dynamics that are invariant along the
# last axis of the grid have such rows.


class SlicedEllMatrix(NamedTuple):
    """The enabled choices of some states, without the transitions of probability 0."""

    offsets: np.ndarray  # (blocks + 1,) int64: the index of each block's first element
    widths: np.ndarray  # (blocks, actions) int32: the entry count, with the encoding above
    successors: np.ndarray  # (elements,) uint32
    weights: np.ndarray  # (elements,) float32 or float64


def build_sliced_ell(
    system: TransitionSystem, states: np.ndarray, action_mask: np.ndarray
) -> SlicedEllMatrix:
    """Convert the transitions of `states`.

    Parameters
    ----------
    system : TransitionSystem
    states : ndarray of uint32
        Its length is a multiple of `LANES`.
    action_mask : ndarray of bool, shape (n_states, n_actions)
        The enabled choices.

    Returns
    -------
    SlicedEllMatrix
        Its weights are float32 if that takes less memory, as for counts over a power of two.
        The rounding error of a weight is then a second entry.
    """
    arrays = system.indptr, system.successors, system.probabilities
    widths, sizes = _measure_widths(arrays, states, action_mask)
    is_single = int(2 * sizes[1].sum() < 3 * sizes[0].sum())
    offsets = np.r_[0, np.cumsum(sizes[is_single])]
    weights = np.zeros(offsets[-1], np.float32 if is_single else np.float64)
    matrix = SlicedEllMatrix(offsets, widths[is_single], np.zeros(offsets[-1], np.uint32), weights)
    _fill_entries(arrays, states, action_mask, *matrix)
    return matrix


@inline
def _get_row(
    indptr: np.ndarray, action_mask: np.ndarray, state: int, action: int
) -> tuple[np.uint64, np.uint64]:
    choice = np.uint64(state * action_mask.shape[1] + action)
    begin = indptr[choice]
    end = indptr[choice + np.uint64(1)] if action_mask[state, action] else begin
    return np.uint64(begin), np.uint64(end)


@inline
def _is_shifted(
    successors: np.ndarray,
    probabilities: np.ndarray,
    row: tuple[np.uint64, np.uint64],
    other: tuple[np.uint64, np.uint64],
    shift: int,
) -> bool:
    """Return whether `row` is `other` with `shift` added to each successor."""
    if row[1] - row[0] != other[1] - other[0]:
        return False
    for k in range(row[1] - row[0]):
        if successors[row[0] + k] != successors[other[0] + k] + shift:
            return False
        if probabilities[row[0] + k] != probabilities[other[0] + k]:
            return False
    return True


@jit
def _measure_widths(
    arrays: tuple[np.ndarray, ...], states: np.ndarray, action_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the widths and each block's element count, for float64 (0) and float32 (1)."""
    indptr, successors, probabilities = arrays
    n_blocks = len(states) // LANES
    widths = np.zeros((2, n_blocks, action_mask.shape[1]), np.int32)
    sizes = np.zeros((2, n_blocks), np.int64)
    for block in range(n_blocks):
        for action in range(action_mask.shape[1]):
            first_row = _get_row(indptr, action_mask, states[LANES * block], action)
            is_repeated = action > 0
            is_shifted = True
            double_width = single_width = 0
            for lane in range(LANES):
                state = states[LANES * block + lane]
                row = _get_row(indptr, action_mask, state, action)
                if is_repeated:
                    previous_row = _get_row(indptr, action_mask, state, action - 1)
                    is_repeated = _is_shifted(successors, probabilities, row, previous_row, 0)
                if lane and is_shifted:
                    is_shifted = _is_shifted(successors, probabilities, row, first_row, lane)
                    if is_shifted:
                        continue
                entry_count = inexact_count = 0
                for k in range(row[0], row[1]):
                    entry_count += probabilities[k] > 0
                    inexact_count += np.float32(probabilities[k]) != probabilities[k]
                double_width = max(double_width, entry_count)
                single_width = max(single_width, entry_count + inexact_count)
            if not is_repeated:
                for precision, width in enumerate((double_width, single_width)):
                    widths[precision, block, action] = -width if is_shifted else width
                    sizes[precision, block] += width if is_shifted else LANES * width
    return widths, sizes


@jit
def _fill_entries(
    arrays: tuple[np.ndarray, ...],
    states: np.ndarray,
    action_mask: np.ndarray,
    offsets: np.ndarray,
    widths: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    indptr, successors, probabilities = arrays
    for block in range(len(widths)):
        offset = offsets[block]
        for action in range(action_mask.shape[1]):
            width = widths[block, action]
            lane_count = LANES if width > 0 else int(width < 0)
            for lane in range(lane_count):
                begin, end = _get_row(indptr, action_mask, states[LANES * block + lane], action)
                index = np.uint64(offset + lane)
                for k in range(begin, end):
                    if probabilities[k] > 0:
                        targets[index] = successors[k]
                        weights[index] = probabilities[k]
                        remainder = probabilities[k] - weights[index]
                        index += np.uint64(lane_count)
                        if remainder:
                            targets[index] = successors[k]
                            weights[index] = remainder
                            index += np.uint64(lane_count)
            offset += lane_count * abs(width)
