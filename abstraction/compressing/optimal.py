"""The smallest tree of a small table, by dynamic programming over all its boxes.

The intervals of an axis are numbered by length and then by their first index, and the boxes in
row-major order of their intervals. Both parts of a cut box therefore precede the box.
"""

import math

import numpy as np

from abstraction.model.tree_nodes import LEAF, TreeNodes
from abstraction.utils.jit import inline, jit

MIXED = -1  # the label of a box whose cells differ
MAX_COST = 2**15 - 1  # more than the cells of any table here; twice this fits in a uint16


def count_boxes(shape: np.ndarray) -> int:
    """Return the number of boxes in a table of `shape`, which sets the time and the memory."""
    return math.prod(size * (size + 1) // 2 for size in shape.tolist())


def learn_optimal_tree(cells: np.ndarray, shape: np.ndarray) -> TreeNodes:
    """Return a tree with the fewest leaves for the row-major int32 labels `cells` (≥ 0).

    A threshold is the last index of the low side.
    """
    # The scalar loop runs over the last axis, so that should be the shortest.
    axes = np.array([axis for axis in np.argsort(-shape, kind="stable") if shape[axis] > 1])
    table = np.moveaxis(cells.reshape(shape), axes, range(len(axes))).flatten()
    sizes = shape[axes]
    interval_counts = sizes * (sizes + 1) // 2
    strides = np.cumprod(interval_counts[::-1])[::-1] // interval_counts
    costs = np.full(count_boxes(sizes), MAX_COST, np.uint16)
    labels = np.empty(len(costs), np.int32)
    _compute_costs(table, sizes, strides, costs, labels)
    node_count = 2 * int(costs[-1]) - 1
    nodes = TreeNodes(*(np.zeros(node_count, dtype) for dtype in (np.int32, float, np.uint32)))
    boxes = np.zeros((node_count, 2, len(axes)), np.int64)
    boxes[0, 1] = sizes
    _trace_cuts(sizes, strides, costs, labels, boxes, *nodes)
    return nodes._replace(features=np.r_[axes, LEAF].astype(np.int32)[nodes.features])


@inline
def _get_interval(size: int, first: int, length: int) -> int:
    return ((length - 1) * (2 * size - length + 2) >> 1) + first


@jit
def _compute_costs(
    cells: np.ndarray, sizes: np.ndarray, strides: np.ndarray, costs: np.ndarray, labels: np.ndarray
) -> None:
    """Fill in the least leaf count and the label of each box, a row of the last axis at a time."""
    last = len(sizes) - 1
    size = sizes[last]
    width = size * (size + 1) // 2
    firsts = np.zeros(last, np.int64)
    lengths = np.zeros(last, np.int64)
    for axis in range(last):
        lengths[axis] = 1
    for offset in range(0, len(costs), width):
        row = costs[offset : offset + width]
        row_labels = labels[offset : offset + width]
        cell = 0
        is_line = True  # whether the boxes of this row extend along the last axis only
        for axis in range(last):
            first = firsts[axis]
            cell = (cell + first) * sizes[axis + 1]
            base = offset - _get_interval(sizes[axis], first, lengths[axis]) * strides[axis]
            for cut in range(1, lengths[axis]):
                low = base + _get_interval(sizes[axis], first, cut) * strides[axis]
                high = _get_interval(sizes[axis], first + cut, lengths[axis] - cut)
                high = base + high * strides[axis]
                low_costs = costs[low:]
                high_costs = costs[high:]
                for box in range(width):
                    row[box] = min(row[box], np.uint16(low_costs[box] + high_costs[box]))
                if is_line:
                    is_line = False
                    for box in range(width):
                        label = labels[low + box]
                        row_labels[box] = label if label == labels[high + box] else MIXED
        box = 0
        for length in range(1, size + 1):
            for first in range(size - length + 1):
                shorter = box - (size - length + 2)  # without the last slice; + 1, the first
                if is_line and length == 1:
                    row_labels[box] = cells[cell + first]
                elif is_line:
                    label = row_labels[shorter]
                    row_labels[box] = label if label == row_labels[shorter + 1] else MIXED
                if row_labels[box] != MIXED:
                    row[box] = 1
                elif length > 1:
                    lower_bound = max(row[shorter], row[shorter + 1])
                    for cut in range(1, length):
                        if row[box] <= lower_bound:
                            break
                        low = _get_interval(size, first, cut)
                        high = _get_interval(size, first + cut, length - cut)
                        row[box] = min(row[box], np.uint16(row[low] + row[high]))
                box += 1
        for axis in range(last - 1, -1, -1):
            firsts[axis] += 1
            if firsts[axis] + lengths[axis] <= sizes[axis]:
                break
            firsts[axis] = 0
            lengths[axis] += 1
            if lengths[axis] <= sizes[axis]:
                break
            lengths[axis] = 1


@jit
def _trace_cuts(
    sizes: np.ndarray,
    strides: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray,
    features: np.ndarray,
    numbers: np.ndarray,
    lows: np.ndarray,
) -> None:
    """Fill in the nodes, with the most balanced of the optimal cuts.

    `boxes[node]` holds the first index and the length along each axis.
    """
    node_count = 1
    for node in range(len(features)):
        box = 0
        for axis in range(len(sizes)):
            interval = _get_interval(sizes[axis], boxes[node, 0, axis], boxes[node, 1, axis])
            box += interval * strides[axis]
        if labels[box] != MIXED:
            features[node] = LEAF
            numbers[node] = labels[box]
            continue
        best_balance = best_cut = 0
        for axis in range(len(sizes)):
            first = boxes[node, 0, axis]
            length = boxes[node, 1, axis]
            base = box - _get_interval(sizes[axis], first, length) * strides[axis]
            for cut in range(1, length):
                low = costs[base + _get_interval(sizes[axis], first, cut) * strides[axis]]
                high = _get_interval(sizes[axis], first + cut, length - cut)
                high = costs[base + high * strides[axis]]
                if low + high == costs[box] and min(low, high) > best_balance:
                    best_balance = int(np.int64(min(low, high)))
                    best_cut = cut
                    features[node] = axis
        for axis in range(len(sizes)):
            for part in range(2):
                boxes[node_count, part, axis] = boxes[node, part, axis]
                boxes[node_count + 1, part, axis] = boxes[node, part, axis]
        axis = features[node]
        boxes[node_count, 1, axis] = best_cut
        boxes[node_count + 1, 0, axis] += best_cut
        boxes[node_count + 1, 1, axis] -= best_cut
        numbers[node] = boxes[node, 0, axis] + best_cut - 1
        lows[node] = node_count
        node_count += 2
