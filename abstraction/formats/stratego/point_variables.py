"""A tree's features as the `pointvars` of a strategy, in UPPAAL's expression language."""

import math

import gymnasium as gym
import numpy as np

from abstraction.compressing.thresholds import find_last_floats
from abstraction.formats.tree_source import ExpressionWriter, get_definitions
from abstraction.logic.evaluation import evaluate_points
from abstraction.logic.syntax import Node, Operation, Variable, format_node, is_numeric, iter_nodes
from abstraction.model.tree import TreeController
from abstraction.model.tree_features import count_periods, get_coordinate
from abstraction.model.tree_nodes import TreeNodes, join_trees
from abstraction.partition.axis import Axis
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.spaces import get_space_bounds

PREDICATE_TEMPLATES = {
    "/": "(1.0 * {} / {})",
    "^": "pow({}, {})",
    "negate": "(-{})",
    "abs": "fabs({})",
    "log": "ln({})",
    "min": "fmin({}, {})",
    "max": "fmax({}, {})",
    "mod": "fmod(fmod({0}, {1}) + {1}, {1})",
    "=": "({} == {})",
    "!": "(!{})",
    "&": "({} && {})",
    "|": "({} || {})",
    "=>": "(!{} || {})",
    "<=>": "({} == {})",
}


def convert_features(tree: TreeController) -> tuple[list[str], TreeNodes]:
    """Return the point variables, and the tree with indices into them as its features.

    The variables are the grid's coordinates, followed by any other feature that the tree tests.
    A periodic coordinate that stays within a cell of its range is not wrapped, so that the
    `loadStrategy` queries of this package's models apply.
    """
    features = tree.feature_set
    # A derived coordinate with one cell would only have to be repeated in `loadStrategy`.
    required = [
        feature
        for feature, axis in zip(features.axes, tree.grid.axes, strict=True)
        if feature < features.variable_count or axis.cells > 1 or tree.grid.coordinates is None
    ]
    required += tree.used_features
    definitions = get_definitions(tree, required, "write a Stratego strategy")
    nodes = tree.nodes
    for index, (feature, axis) in enumerate(zip(features.axes, tree.grid.axes, strict=True)):
        if axis.periodic and feature in required:
            coordinate = get_coordinate(tree.grid, tree.variables, index)
            if axis.cells == 1 or _stays_near_range(coordinate, axis, tree.source):
                definitions[feature] = coordinate
                nodes = _unwrap_axis(nodes, feature, axis)
    texts = {feature: _format_definition(definitions[feature], tree) for feature in required}
    point_variables = list(dict.fromkeys(texts.values()))
    indices = nodes.features.copy()
    for feature, text in texts.items():
        indices[nodes.features == feature] = point_variables.index(text)
    return point_variables, nodes._replace(features=indices)


def _format_definition(node: Node, tree: TreeController) -> str:
    if isinstance(node, Variable):
        return node.name
    for name in (part.name for part in iter_nodes(node) if isinstance(part, Variable)):
        if not name.replace("[", "").replace("]", "").isidentifier():
            raise ValueError(
                f"a Stratego strategy cannot express {format_node(node)}, since {name!r} is not a "
                "name in UPPAAL: rename that variable"
            )
    if is_numeric(node):
        return format_node(node)
    writer = ExpressionWriter(PREDICATE_TEMPLATES, lambda x: repr(x).lower(), tree.variables)
    return writer.format(node)


def _stays_near_range(coordinate: Node, axis: Axis, source: EnvMetadata | None) -> bool:
    """Return whether `coordinate` is known to leave the span of `axis` by less than a cell."""
    low = -math.inf
    high = math.inf
    if isinstance(coordinate, Operation) and coordinate.operator == "atan2":
        low = -math.pi
        high = math.pi
    elif isinstance(coordinate, Variable) and source is not None and source.id in gym.registry:
        with gym.make(str(source.id), **source.kwargs) as env:
            low, high = (each[coordinate.index] for each in get_space_bounds(env.observation_space))
    margin = np.diff(axis.edge(np.arange(axis.cells + 1))).min()
    return axis.span[0] - margin < low and high < axis.span[1] + margin


def _unwrap_axis(nodes: TreeNodes, feature: int, axis: Axis) -> TreeNodes:
    """Return the tree that acts as in the last cell below the span, and in the first above it."""
    if feature not in nodes.features:
        return nodes
    periods = count_periods(Variable("", 0), axis)
    ends = np.array(axis.span)
    margin = (ends[1] - ends[0]) / 2
    thresholds = find_last_floats(
        lambda values: evaluate_points(periods, values[None]) < (0, 1), ends - margin, ends + margin
    )
    subtrees = [nodes.simplify({feature: math.inf}), nodes, nodes.simplify({feature: -math.inf})]
    return join_trees(feature, thresholds, subtrees)
