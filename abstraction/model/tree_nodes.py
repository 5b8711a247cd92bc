"""The nodes of axis-aligned binary trees, as arrays, and their traversal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from abstraction.utils.jit import jit

LEAF = -1


class TreeNodes(NamedTuple):
    """One tree with root 0, or a forest whose first nodes are the roots.

    An internal node continues at `lows[node]` where its feature is at most its number, and
    otherwise at `lows[node] + 1`. Children have greater indices than their parent.
    """

    features: np.ndarray  # (nodes,) int32: the index of the tested feature, or LEAF
    numbers: np.ndarray  # (nodes,) float64: the threshold, or the value of a leaf
    lows: np.ndarray  # (nodes,) uint32

    @classmethod
    def from_leaf(cls, value: float) -> Self:
        """Create the tree that consists of one leaf with `value`."""
        return cls(np.full(1, LEAF, np.int32), np.full(1, value, float), np.zeros(1, np.uint32))

    @property
    def is_leaf(self) -> np.ndarray:
        """The (nodes,) mask of the leaves."""
        return self.features == LEAF

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return int(np.count_nonzero(self.is_leaf))

    def iter_levels(self) -> Iterator[np.ndarray]:
        """Yield the internal nodes below root 0, one array for each depth."""
        level = np.zeros(1, np.int64)
        while len(level := level[self.features[level] != LEAF]):
            yield level
            level = np.r_[self.lows[level], self.lows[level] + 1].astype(np.int64)

    def count_leaves(self) -> np.ndarray:
        """Return the number of leaves in the subtree of each node."""
        counts = np.ones(len(self.features), np.int64)
        for level in reversed(list(self.iter_levels())):
            counts[level] = counts[self.lows[level]] + counts[self.lows[level] + 1]
        return counts

    def map_leaves(self, values: np.ndarray) -> Self:
        """Return this tree with the leaf value i replaced by `values[i]`."""
        numbers = self.numbers.copy()
        numbers[self.is_leaf] = values[numbers[self.is_leaf].astype(np.int64)]
        return self._replace(numbers=numbers)

    def evaluate(self, points: np.ndarray, roots: np.ndarray | int = 0) -> np.ndarray:
        """Return the leaf value of each of the (features, n) `points`, starting at `roots`."""
        nodes = np.full(points.shape[1], roots, np.uint32)
        _descend(*self, np.ascontiguousarray(points, np.float64), nodes)
        return self.numbers.take(nodes)

    def iter_box_leaves(
        self, lower: np.ndarray, upper: np.ndarray, roots: np.ndarray | int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of (box index, leaf value), for all leaves that intersect each box.

        `lower` and `upper` are the (features, n) bounds of closed boxes.
        """
        boxes = np.arange(lower.shape[1])
        nodes = np.full(len(boxes), roots, np.int64)
        while len(boxes):
            at_leaf = self.features[nodes] == LEAF
            yield boxes[at_leaf], self.numbers[nodes[at_leaf]]
            boxes = boxes[~at_leaf]
            nodes = nodes[~at_leaf]
            goes_low = ~(lower[self.features[nodes], boxes] > self.numbers[nodes])
            goes_high = ~(upper[self.features[nodes], boxes] <= self.numbers[nodes])
            children = self.lows[nodes].astype(np.int64)
            boxes = np.r_[boxes[goes_low], boxes[goes_high]]
            nodes = np.r_[children[goes_low], children[goes_high] + 1]

    def simplify(self, fixed: dict[int, float] | None = None) -> "TreeNodes":
        """Return the equivalent tree without unreachable nodes and constant subtrees.

        `fixed` maps features to constant values, whose tests are removed too.
        """
        representatives = np.arange(len(self.features))
        features = self.features.copy()
        numbers = self.numbers.copy()
        for level in reversed(list(self.iter_levels())):
            low = representatives[self.lows[level]]
            high = representatives[self.lows[level] + 1]
            constant = (features[low] == LEAF) & (features[high] == LEAF)
            constant &= numbers[low] == numbers[high]
            representatives[level[constant]] = low[constant]
            for feature, value in (fixed or {}).items():
                tested = features[level] == feature
                representatives[level[tested]] = np.where(value > numbers[level], high, low)[tested]
        levels = [representatives[:1]]
        while len(internal := levels[-1][features[levels[-1]] != LEAF]):
            levels.append(representatives[(self.lows[internal, None] + np.arange(2)).ravel()])
        order = np.concatenate(levels)
        return _link_breadth_first(features[order], numbers[order])


class TreeBuilder:
    """Builds a tree from the root down. It starts as `initial`, or as the single leaf 0."""

    def __init__(self, initial: TreeNodes | None = None) -> None:
        self._nodes = TreeNodes(*map(np.copy, initial or TreeNodes.from_leaf(0)))
        self._size = len(self._nodes.features)

    def split(self, node: int, feature: int, threshold: float) -> tuple[int, int]:
        """Make `node` test `feature`. Return its children, which are leaves with its old number."""
        low = self._allocate(2)
        self._nodes.features[low : low + 2] = LEAF
        self._nodes.numbers[low : low + 2] = self._nodes.numbers[node]
        self._nodes.features[node] = feature
        self._nodes.numbers[node] = threshold
        self._nodes.lows[node] = low
        return low, low + 1

    def attach(self, node: int, subtree: TreeNodes) -> None:
        """Replace `node` by a copy of `subtree`."""
        first = self._allocate(len(subtree.features) - 1)
        lows = np.where(subtree.is_leaf, 0, subtree.lows + np.uint32(first - 1))
        for array, values in zip(self._nodes, subtree._replace(lows=lows), strict=True):
            array[node] = values[0]
            array[first : self._size] = values[1:]

    def build(self) -> TreeNodes:
        """Return the tree."""
        return TreeNodes(*(array[: self._size].copy() for array in self._nodes))

    def _allocate(self, count: int) -> int:
        first = self._size
        self._size += count
        if self._size > len(self._nodes.features):
            self._nodes = TreeNodes(*(np.pad(array, (0, self._size)) for array in self._nodes))
        return first


def build_interval_tree(feature: int, thresholds: np.ndarray) -> TreeNodes:
    """Return the balanced tree whose value is the number of ascending `thresholds` below x."""
    ranges = [np.array([[0, len(thresholds) + 1]])]  # the values under each node, by level
    while len(divided := ranges[-1][np.diff(ranges[-1])[:, 0] > 1]):
        middles = divided.sum(axis=1) // 2
        ranges.append(np.c_[divided[:, 0], middles, middles, divided[:, 1]].reshape(-1, 2))
    begins, ends = np.concatenate(ranges).T
    is_internal = ends - begins > 1
    numbers = begins.astype(float)
    numbers[is_internal] = thresholds[(begins + ends)[is_internal] // 2 - 1]
    features = np.where(is_internal, feature, LEAF).astype(np.int32)
    return _link_breadth_first(features, numbers)


def join_trees(feature: int, thresholds: np.ndarray, subtrees: Sequence[TreeNodes]) -> TreeNodes:
    """Return a balanced selection on `feature`: `thresholds[i]` separates subtrees i and i + 1."""
    selection = build_interval_tree(feature, thresholds)
    builder = TreeBuilder(selection)
    for leaf in np.flatnonzero(selection.is_leaf).tolist():
        builder.attach(leaf, subtrees[int(selection.numbers[leaf])])
    return builder.build()


def _link_breadth_first(features: np.ndarray, numbers: np.ndarray) -> TreeNodes:
    is_internal = features != LEAF
    lows = (2 * np.cumsum(is_internal) - 1) * is_internal
    return TreeNodes(features, numbers, lows.astype(np.uint32))


@jit
def _descend(
    features: np.ndarray,
    numbers: np.ndarray,
    lows: np.ndarray,
    points: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Advance `nodes` to leaves, all points one level at a time, so that loads overlap."""
    active = np.empty(len(nodes), np.uint32)
    count = np.uint64(0)
    for point in range(len(nodes)):
        active[count] = point
        count += np.uint64(features[nodes[point]] != LEAF)
    while count:
        previous_count = count
        count = np.uint64(0)
        for position in range(previous_count):
            index = active[np.uint64(position)]
            node = nodes[index]
            is_high = points[np.uint32(features[node]), index] > numbers[node]
            child = np.uint32(lows[node] + np.uint32(is_high))
            nodes[index] = child
            active[count] = index
            count += np.uint64(features[child] != LEAF)
