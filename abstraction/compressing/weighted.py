"""Trees that minimise a loss over points of an integer lattice, within a limit on the leaves.

Each point has a loss for each option, and a leaf selects one option. An infinite loss forbids it.
"""

import numpy as np

from abstraction.model.tree_nodes import LEAF, TreeNodes
from abstraction.utils.jit import inline, jit


def improve_tree(
    tree: TreeNodes,
    points: np.ndarray,
    losses: np.ndarray,
    max_leaves: int,
    penalty: float,
    min_loss: float,
) -> tuple[TreeNodes, float]:
    """Refit the tests of `tree` from the root down, split its leaves, and prune optimally.

    Parameters
    ----------
    tree : TreeNodes
        The initial tree. A threshold is the last index of the low side, and a leaf an option.
    points : ndarray of shape (n, axes)
        Non-negative int32 indices.
    losses : ndarray of shape (n, options)
        Non-negative, or infinite.
    max_leaves : int
        Exceeded only as far as the forbidden options require.
    penalty : float
        The loss that stands for a forbidden option when tests are compared.
    min_loss : float
        A leaf is not split unless its loss is greater.

    Returns
    -------
    tree : TreeNodes
    loss : float
        Infinite if equal points have no option in common.
    """
    capacity = len(tree.features) + 2 * len(points)
    nodes = TreeNodes(*(np.pad(array, (0, capacity - len(array))) for array in tree))
    options = np.zeros(capacity, np.int32)
    node_losses = np.zeros(capacity)
    histogram = np.zeros((points.shape[1], points.max(initial=0) + 1, losses.shape[1]))
    count = _refit_and_grow(
        *nodes,
        len(tree.features),
        points.copy(),
        losses.copy(),
        penalty,
        min_loss,
        histogram,
        options,
        node_losses,
    )
    grown = TreeNodes(*(array[:count] for array in nodes))
    return _prune(grown, options[:count], node_losses[:count], max_leaves)


def _prune(
    tree: TreeNodes, options: np.ndarray, losses: np.ndarray, max_leaves: int
) -> tuple[TreeNodes, float]:
    """Return the pruning of least loss, given each node's option and loss as a leaf."""
    required = np.ones(len(losses), np.int64)
    for level in reversed(list(tree.iter_levels())):
        infeasible = level[np.isinf(losses[level])]
        required[infeasible] = required[tree.lows[infeasible]] + required[tree.lows[infeasible] + 1]
    # Only the leaves beyond the required ones are distributed.
    spare = np.minimum(tree.count_leaves() - required, max(max_leaves - required[0], 0))
    offsets = np.r_[0, np.cumsum(spare + 1)]
    best = np.full(offsets[-1], np.inf)
    budgets = np.full(len(losses), -1, np.int64)
    _distribute_leaves(
        tree.features, tree.lows, losses, required, offsets, best, np.zeros(len(best), int), budgets
    )
    is_leaf = budgets + required == 1
    pruned = TreeNodes(
        np.where(is_leaf, LEAF, tree.features), np.where(is_leaf, options, tree.numbers), tree.lows
    )
    return pruned.simplify(), float(best[budgets[0]])


@jit
def _distribute_leaves(
    features: np.ndarray,
    lows: np.ndarray,
    losses: np.ndarray,
    required: np.ndarray,
    offsets: np.ndarray,
    best: np.ndarray,
    low_shares: np.ndarray,
    budgets: np.ndarray,
) -> None:
    """Solve the knapsack problem on a tree, and fill in `budgets`, each node's spare leaves.

    `best[offsets[node] + k]` is the least loss of a subtree with k more leaves than it requires.
    """
    for node in range(len(features) - 1, -1, -1):
        own = offsets[node]
        best[own] = losses[node]
        if features[node] == LEAF:
            continue
        low = np.int64(lows[node])
        shift = own + required[low] + required[low + 1] - required[node]
        for left in range(offsets[low + 1] - offsets[low]):
            limit = min(offsets[low + 2] - offsets[low + 1], offsets[node + 1] - shift - left)
            for right in range(limit):
                loss = best[offsets[low] + left] + best[offsets[low + 1] + right]
                if loss < best[shift + left + right]:
                    best[shift + left + right] = loss
                    low_shares[shift + left + right] = left
    budgets[0] = 0
    for spare in range(offsets[1]):
        if best[spare] < best[budgets[0]] * (1 - 1e-9):
            budgets[0] = spare
    for node in range(len(features)):
        if budgets[node] >= 0 and budgets[node] + required[node] > 1:
            low = np.int64(lows[node])
            spare = budgets[node] + required[node] - required[low] - required[low + 1]
            budgets[low] = low_shares[offsets[node] + budgets[node]]
            budgets[low + 1] = spare - budgets[low]


@inline
def _get_impurity(totals: np.ndarray) -> float:
    """Return the harmonic sum of the options' losses: for two options, the Gini impurity."""
    inverse = 0.0
    for total in totals:
        if total <= 1e-14:
            return 0.0
        inverse += 1 / total
    return 1 / inverse


@inline
def _get_option(
    features: np.ndarray, numbers: np.ndarray, lows: np.ndarray, node: int, point: np.ndarray
) -> int:
    while features[node] != LEAF:
        node = int(np.int64(lows[node])) + (point[features[node]] > numbers[node])
    return int(numbers[node])


@jit
def _refit_and_grow(
    features: np.ndarray,
    numbers: np.ndarray,
    lows: np.ndarray,
    node_count: int,
    points: np.ndarray,
    losses: np.ndarray,
    penalty: float,
    min_loss: float,
    histogram: np.ndarray,
    options: np.ndarray,
    node_losses: np.ndarray,
) -> int:
    """Update the nodes in place, reordering the points, and return the new node count.

    An internal node gets the test that is best for its two subtrees as they are (tree alternating
    optimisation). A leaf gets the test of least impurity.
    """
    axis_count = points.shape[1]
    option_count = losses.shape[1]
    totals = np.zeros((4, option_count))
    exact_total = totals[0]
    total = totals[1]  # with `penalty` for each forbidden option
    low_total = totals[2]
    high_total = totals[3]
    extents = np.zeros((axis_count, 2), np.int64)
    ranges = np.zeros((len(features), 2), np.int64)
    ranges[0, 1] = len(points)
    node = -1
    while node + 1 < node_count:
        node += 1
        begin = ranges[node, 0]
        end = ranges[node, 1]
        is_leaf = features[node] == LEAF
        for option in range(option_count):
            exact_total[option] = total[option] = 0
        for axis in range(axis_count):
            extents[axis, 0] = histogram.shape[1]
            extents[axis, 1] = -1
        for point in range(begin, end):
            for option in range(option_count):
                exact_total[option] += losses[point, option]
            for axis in range(axis_count):
                extents[axis, 0] = min(extents[axis, 0], points[point, axis])
                extents[axis, 1] = max(extents[axis, 1], points[point, axis])
        options[node] = np.int64(numbers[node]) if is_leaf else 0
        for option in range(option_count):
            if exact_total[option] < exact_total[options[node]]:
                options[node] = option
        node_losses[node] = exact_total[options[node]]
        if is_leaf:
            numbers[node] = options[node]
            if node_losses[node] <= min_loss:
                continue

        # For an internal node, column 0 is the loss of the low subtree minus that of the high one.
        low = int(np.int64(lows[node]))
        best_score = np.inf if is_leaf else -1e-14
        for point in range(begin, end):
            if is_leaf:
                for option in range(option_count):
                    loss = penalty if losses[point, option] == np.inf else losses[point, option]
                    total[option] += loss
                    for axis in range(axis_count):
                        histogram[axis, points[point, axis], option] += loss
                continue
            difference = 0.0
            for side in range(2):
                option = _get_option(features, numbers, lows, low + side, points[point])
                loss = penalty if losses[point, option] == np.inf else losses[point, option]
                difference += loss * (1 - 2 * side)
            for axis in range(axis_count):
                histogram[axis, points[point, axis], 0] += difference
            if points[point, features[node]] <= numbers[node]:
                best_score += difference
        for axis in range(axis_count):
            for option in range(option_count):
                low_total[option] = 0
            tie_start = -1
            for index in range(extents[axis, 0], extents[axis, 1] + 1):
                for option in range(option_count):
                    low_total[option] += histogram[axis, index, option]
                    high_total[option] = total[option] - low_total[option]
                    histogram[axis, index, option] = 0
                if index == extents[axis, 1]:
                    break
                score = low_total[0]
                if is_leaf:
                    score = _get_impurity(low_total) + _get_impurity(high_total)
                if score < best_score:
                    best_score = score
                    features[node] = axis
                    tie_start = index
                if score > best_score:
                    tie_start = -1
                if tie_start >= 0:  # the middle of a gap between the points
                    numbers[node] = (tie_start + index) // 2
        if features[node] == LEAF:  # all its points are equal
            continue

        if is_leaf:
            low = lows[node] = node_count
            node_count += 2
            features[low] = features[low + 1] = LEAF
            numbers[low] = numbers[low + 1] = options[node]
        middle = begin
        for point in range(begin, end):
            if points[point, features[node]] <= numbers[node]:
                for axis in range(axis_count):
                    index = points[point, axis]
                    points[point, axis] = points[middle, axis]
                    points[middle, axis] = index
                for option in range(option_count):
                    loss = losses[point, option]
                    losses[point, option] = losses[middle, option]
                    losses[middle, option] = loss
                middle += 1
        ranges[low, 0] = begin
        ranges[low, 1] = ranges[low + 1, 0] = middle
        ranges[low + 1, 1] = end
    return node_count
