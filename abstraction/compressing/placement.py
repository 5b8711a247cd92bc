"""Converts a tree over cell indices into one over observations."""

from collections.abc import Sequence

import numpy as np

from abstraction.compressing.thresholds import find_cell_thresholds, find_rounding_box
from abstraction.model.states import StateSpace
from abstraction.model.tree_features import FeatureSet
from abstraction.model.tree_nodes import LEAF, TreeBuilder, TreeNodes
from abstraction.partition.grid import Grid

type Box = dict[int, tuple[float, float]]  # by feature (below, last): below < value ≤ last

UNBOUNDED = (-np.inf, np.inf)


def convert_thresholds(
    nodes: TreeNodes,
    grid: Grid,
    features: FeatureSet,
    other_axes: Sequence[tuple[int, np.ndarray]] = (),
) -> TreeNodes:
    """Replace axes by features, and indices by thresholds.

    The first axes of `nodes` are the grid's. Each of `other_axes` is a feature, and its least
    integer value at each index.
    """
    numbers = nodes.numbers.copy()
    for position, axis in enumerate(grid.axes):
        tested = nodes.features == position
        cells, inverse = np.unique(numbers[tested].astype(np.int64), return_inverse=True)
        numbers[tested] = find_cell_thresholds(axis, cells)[inverse]
    for position, (_, firsts) in enumerate(other_axes, len(grid.axes)):
        tested = nodes.features == position
        numbers[tested] = firsts[numbers[tested].astype(np.int64) + 1] - 0.5
    mapping = np.array([*features.axes, *(feature for feature, _ in other_axes), LEAF], np.int32)
    return TreeNodes(mapping[nodes.features], numbers, nodes.lows)


def isolate_start(
    nodes: TreeNodes, states: StateSpace, features: FeatureSet, start_tree: TreeNodes
) -> TreeNodes:
    """Return `nodes`, with the values of `start_tree` for the observations of the start state.

    `start_tree` tests only the step.
    """
    start_box = get_start_box(states, features)
    builder = TreeBuilder(nodes)
    pending: list[tuple[int, Box]] = [(0, {})]
    while pending:
        node, path = pending.pop()
        feature = int(nodes.features[node])
        number = float(nodes.numbers[node])
        if feature != LEAF:
            below, last = path.get(feature, UNBOUNDED)
            start_below, start_last = start_box.get(feature, UNBOUNDED)
            if start_below < number:
                pending.append((int(nodes.lows[node]), path | {feature: (below, number)}))
            if start_last > number:
                pending.append((int(nodes.lows[node]) + 1, path | {feature: (number, last)}))
            continue
        bounds = np.zeros((2, features.memory + 1, 1))
        bounds[:, features.step, 0] = np.add(path.get(features.step, UNBOUNDED), (0.5, 0))
        values = np.concatenate([batch for _, batch in start_tree.iter_box_leaves(*bounds)])
        if (values == number).all():
            continue
        for feature, (below, last) in start_box.items():
            path_below, path_last = path.get(feature, UNBOUNDED)
            if below > path_below:
                node = builder.split(node, feature, below)[1]
            if last < path_last:
                node = builder.split(node, feature, last)[0]
        is_constant = (values == values[0]).all()
        builder.attach(node, TreeNodes.from_leaf(values[0]) if is_constant else start_tree)
    return builder.build()


def get_start_box(states: StateSpace, features: FeatureSet) -> Box:
    """Return the observations of the start state: in its cell, and equal to it in their dtype."""
    assert states.start_point is not None
    rounding_box = find_rounding_box(states.start_point, states.source.dtype)
    box = dict(enumerate(zip(*(bounds.tolist() for bounds in rounding_box), strict=True)))
    grid = states.grid
    cell = np.unravel_index(states.cells[states.start_state], grid.shape)
    for axis, feature, index in zip(grid.axes, features.axes, cell, strict=True):
        below, last = box.get(feature, UNBOUNDED)
        if index > 0:
            below = max(below, find_cell_thresholds(axis, np.array([index - 1]))[0])
        if index < axis.cells - 1:
            last = min(last, find_cell_thresholds(axis, np.array([index]))[0])
        box[feature] = below, last
    return box
