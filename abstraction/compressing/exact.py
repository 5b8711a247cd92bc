"""A small tree that equals a table of labels in every cell.

Equal adjacent slices of a block are merged, since no smallest tree separates them. A small block
is solved optimally. In a large one, each candidate cut is scored by the size of its greedy
completion, which always takes the cut of least entropy.
"""

from typing import NamedTuple

import numpy as np

from abstraction.compressing.optimal import count_boxes, learn_optimal_tree
from abstraction.model.tree_nodes import LEAF, TreeBuilder, TreeNodes, build_interval_tree
from abstraction.utils.jit import inline, jit

ENTROPY_CLASSES = 16  # labels are counted modulo this power of two
MIN_CUT_FRACTION = 64  # a cut leaves at least 1/64 of its axis on each side, which bounds the depth


class SearchEffort(NamedTuple):
    """The search settings for tables whose greedy tree takes at most `max_work`."""

    max_work: float  # in visited cells
    cuts_per_axis: int
    max_optimal_boxes: int


EFFORTS = (
    SearchEffort(4e7, 4, 1_000_000),
    SearchEffort(2e8, 1, 100_000),
    SearchEffort(np.inf, 0, 20_000),
)
NODE_WORK = 2000  # the overhead of a node, in visited cells


class _Block(NamedTuple):
    cells: np.ndarray  # int32 labels in row-major order
    shape: np.ndarray  # (axes,) int64
    firsts: np.ndarray  # (axes, at least the longest axis): the table's index of each slice

    def extract(self, axis: int, begin: int, end: int) -> "_Block":
        cells, shape, kept = _extract(self.cells, self.shape, axis, begin, end)
        return _Block(cells, shape, np.take_along_axis(self.firsts, kept, axis=1))


def learn_exact_tree(table: np.ndarray, share: float = 1.0) -> TreeNodes:
    """Learn a tree that gives `table[index]` for every index.

    Parameters
    ----------
    table : numpy.ndarray
        Non-negative labels that fit in an int32.
    share : float
        The fraction of the search budget to use, where one result needs several tables.

    Returns
    -------
    TreeNodes
        Its features are the axes of `table`, and a threshold is the last index of the low side.
    """
    axes = np.argsort(table.shape, kind="stable")  # inner loops run over the last axis
    shape = np.array(table.shape)[axes]
    indices = np.broadcast_to(np.arange(shape[-1]), (len(shape), shape[-1]))
    cells = np.array(table.transpose(axes), np.int32, order="C").ravel()
    root = _Block(cells, shape, indices).extract(0, 0, shape[0])
    del cells
    work = _count_greedy_leaves(root.cells, root.shape)[1]
    effort = next((each for each in EFFORTS if work <= each.max_work * share), EFFORTS[-1])
    builder = TreeBuilder()
    pending = [(0, root)]
    while pending:
        node, block = pending.pop()
        if len(block.cells) == block.shape.max():  # each cell of a merged line is a leaf
            axis = int(block.shape.argmax())
            line = build_interval_tree(axis, block.firsts[axis, 1 : len(block.cells)] - 1)
            builder.attach(node, line.map_leaves(block.cells))
        elif count_boxes(block.shape) <= effort.max_optimal_boxes:
            builder.attach(node, _solve_block(block))
        else:
            axis, cut = _choose_cut(block, effort.cuts_per_axis)
            low, high = builder.split(node, axis, block.firsts[axis, cut] - 1)
            pending.append((low, block.extract(axis, 0, cut)))
            pending.append((high, block.extract(axis, cut, block.shape[axis])))
    nodes = builder.build()
    return nodes._replace(features=np.r_[axes, LEAF].astype(np.int32)[nodes.features])


def _solve_block(block: _Block) -> TreeNodes:
    nodes = learn_optimal_tree(block.cells, block.shape)
    internal = ~nodes.is_leaf
    cuts = nodes.numbers[internal].astype(np.int64) + 1
    nodes.numbers[internal] = block.firsts[nodes.features[internal], cuts] - 1
    return nodes


def _choose_cut(block: _Block, cuts_per_axis: int) -> tuple[int, int]:
    """Return the axis and the first index of the high side."""
    entropies = np.empty((len(block.shape), block.shape.max()))
    candidates = [_find_greedy_cut(block.cells, block.shape, entropies)]
    if not cuts_per_axis:
        return candidates[0]
    for axis, row in enumerate(entropies):
        for cuts in np.array_split(np.flatnonzero(row < np.inf), cuts_per_axis):
            if len(cuts):
                candidates.append((axis, int(cuts[row[cuts].argmin()])))

    def count_leaves(candidate: tuple[int, int]) -> int:
        axis, cut = candidate
        parts = (
            _extract(block.cells, block.shape, axis, begin, end)
            for begin, end in ((0, cut), (cut, block.shape[axis]))
        )
        return sum(_count_greedy_leaves(cells, shape)[0] for cells, shape, _ in parts)

    return min(dict.fromkeys(candidates), key=count_leaves)


@inline
def _advance_row(index: np.ndarray, shape: np.ndarray) -> None:
    """Advance `index` to the next row of the last axis. The first row follows the last."""
    for axis in range(len(shape) - 2, -1, -1):
        index[axis] += 1
        if index[axis] < shape[axis]:
            break
        index[axis] = 0


@jit
def _extract(
    cells: np.ndarray, shape: np.ndarray, cut_axis: int, begin: int, end: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return slices `begin` to `end` of an axis, without any slice that equals its predecessor.

    The result is the cells, their shape, and for each axis the indices that were kept.
    """
    last = len(shape) - 1
    strides = np.zeros(len(shape), np.int64)
    extent = np.zeros(len(shape), np.int64)
    index = np.zeros(len(shape), np.int64)
    stride = size = longest = 1
    for axis in range(last, -1, -1):
        strides[axis] = stride
        stride *= shape[axis]
        extent[axis] = end - begin if axis == cut_axis else shape[axis]
        size *= extent[axis]
        longest = max(longest, extent[axis])
    kept = np.zeros((len(shape), longest), np.int64)  # first, whether each slice differs
    width = extent[last]
    for _ in range(size // width):
        offset = begin * strides[cut_axis]
        for axis in range(last):
            offset += index[axis] * strides[axis]
        row = cells[offset:]
        for column in range(1, width):
            kept[last, column] |= row[column] != row[column - 1]
        for axis in range(last):
            if index[axis] and not kept[axis, index[axis]]:
                previous = cells[offset - strides[axis] :]
                differs = False
                for column in range(width):
                    differs |= row[column] != previous[column]
                kept[axis, index[axis]] = differs
        _advance_row(index, extent)
    size = 1
    for axis in range(len(shape)):
        count = 0
        for position in range(extent[axis]):
            if position == 0 or kept[axis, position]:
                kept[axis, count] = position + begin * (axis == cut_axis)
                count += 1
        extent[axis] = count
        size *= count
    merged = np.empty(size, np.int32)
    width = extent[last]
    for target in range(0, size, width):
        offset = 0
        for axis in range(last):
            offset += kept[axis, index[axis]] * strides[axis]
        for column in range(width):
            merged[np.uint64(target + column)] = cells[np.uint64(offset + kept[last, column])]
        _advance_row(index, extent)
    return merged, extent, kept


@jit
def _find_greedy_cut(
    cells: np.ndarray, shape: np.ndarray, entropies: np.ndarray
) -> tuple[int, int]:
    """Fill in `entropies[axis, cut]`, infinite for an invalid cut, and return the least's index."""
    last = len(shape) - 1
    width = shape[last]
    counts = np.zeros((len(shape), entropies.shape[1], ENTROPY_CLASSES), np.int64)
    index = np.zeros(len(shape), np.int64)
    class_count = 0
    for offset in range(0, len(cells), width):
        row = cells[offset:]
        run_start = 0
        for column in range(width):
            label = row[column] & (ENTROPY_CLASSES - 1)
            counts[last, column, label] += 1
            if column + 1 == width or row[column + 1] != row[column]:
                for axis in range(last):
                    counts[axis, index[axis], label] += column + 1 - run_start
                run_start = column + 1
                class_count = max(class_count, label + 1)
        _advance_row(index, shape)
    best_axis = best_cut = 0
    for axis in range(len(shape)):
        size = shape[axis]
        for position in range(1, size):
            for label in range(class_count):
                counts[axis, position, label] += counts[axis, position - 1, label]
        for cut in range(entropies.shape[1]):
            entropies[axis, cut] = np.inf
            if min(cut, size - cut) <= size // MIN_CUT_FRACTION:
                continue
            low_size = len(cells) // size * cut
            entropy = _multiply_log(low_size) + _multiply_log(len(cells) - low_size)
            for label in range(class_count):
                low = counts[axis, cut - 1, label]
                entropy -= _multiply_log(low) + _multiply_log(counts[axis, size - 1, label] - low)
            entropies[axis, cut] = entropy
            if entropy < entropies[best_axis, best_cut]:
                best_axis = axis
                best_cut = cut
    return best_axis, best_cut


@inline
def _multiply_log(count: int) -> float:
    return count * np.log(count) if count > 1 else 0.0


@jit
def _count_greedy_leaves(cells: np.ndarray, shape: np.ndarray) -> tuple[int, int]:
    """Return the leaf count of the greedy tree of a merged block, and the work that it took."""
    pending = [(cells, shape)]
    leaf_count = work = 0
    while pending:
        cells, shape = pending.pop()
        work += len(cells) + NODE_WORK
        longest = 1
        for size in shape:
            longest = max(longest, size)
        if len(cells) == longest:
            leaf_count += longest
            continue
        axis, cut = _find_greedy_cut(cells, shape, np.empty((len(shape), longest)))
        for begin, end in ((0, cut), (cut, shape[axis])):
            part, part_shape, _ = _extract(cells, shape, axis, begin, end)
            pending.append((part, part_shape))
    return leaf_count, work
