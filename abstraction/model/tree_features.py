"""The quantities that a tree tests, as functions of the observation, the step and the memory."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from abstraction.logic.evaluation import evaluate_boxes, evaluate_points
from abstraction.logic.syntax import Constant, Node, Operation, Variable
from abstraction.model.states import StateSpace
from abstraction.partition.axis import Axis
from abstraction.partition.coordinates import Angles, Coordinates, Polar
from abstraction.partition.grid import Grid

type ObservationFunction = Callable[[np.ndarray], np.ndarray]  # from (variables, n) to (n,)


class Feature(NamedTuple):
    """A named expression over the rows of an input array, or a Python function of them."""

    name: str
    definition: Node | ObservationFunction
    dtype: str = "float64"  # to which the inputs of an expression are rounded

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Return the value for each column of `inputs`, or one value for all."""
        if callable(self.definition):
            return self.definition(inputs)
        return evaluate_points(self.definition, self._round(inputs))

    def enclose(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return (2, n) bounds of the value on closed boxes. They are infinite where unknown."""
        bounds = np.full((2, lower.shape[1]), np.nan)
        if not callable(self.definition):
            bounds[0], bounds[1] = evaluate_boxes(
                self.definition, *map(self._round, (lower, upper))
            )
        return np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)

    def _round(self, inputs: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return inputs.astype(self.dtype, copy=False).astype(np.float64, copy=False)


class FeatureSet(NamedTuple):
    """The features of the trees on one grid.

    They are the observation's variables, the derived coordinates of the grid, the labels, the step
    and the memory, in this order. The last two have no definition: they are arguments.
    """

    features: tuple[Feature, ...]  # without the step and the memory
    variable_count: int
    axes: tuple[int, ...]  # the feature of each axis of the grid
    labels: dict[str, int]  # the feature of each label

    @property
    def step(self) -> int:
        """The index of the step."""
        return len(self.features)

    @property
    def memory(self) -> int:
        """The index of the automaton state."""
        return len(self.features) + 1

    @property
    def names(self) -> list[str]:
        """The name of each feature, including the step and the memory."""
        return [*(feature.name for feature in self.features), "step", "memory"]

    def evaluate(
        self, used: Sequence[int], observations: np.ndarray, step: int, memory: np.ndarray | int
    ) -> np.ndarray:
        """Return a (features, n) array in which the rows `used` are valid."""
        if max(used, default=0) < self.variable_count:
            return observations
        values = np.empty((self.memory + 1, observations.shape[1]))
        for index in used:
            if index < self.step:
                values[index] = self.features[index].evaluate(observations)
            else:
                values[index] = step if index == self.step else memory
        return values


def create_features(grid: Grid, variables: Sequence[str], states: StateSpace | None) -> FeatureSet:
    """Return the features of `variables` that `grid` bins, with the labels of `states`."""
    features = [Feature(name, Variable(name, index)) for index, name in enumerate(variables)]
    axes = []
    for index, axis in enumerate(grid.axes):
        definition: Node | ObservationFunction
        if isinstance(grid.coordinates, Coordinates):
            definition = partial(_compute_coordinate, grid, index)
        else:
            definition = wrap_coordinate(get_coordinate(grid, variables, index), axis)
        if isinstance(definition, Variable):
            axes.append(definition.index)
        else:
            axes.append(len(features))
            is_wrapped = axis.periodic and axis.name in variables
            features.append(
                Feature(f"wrapped {axis.name}" if is_wrapped else axis.name, definition)
            )
    label_indices = {}
    if states is not None:
        dtype = states.source.dtype if np.dtype(states.source.dtype).kind == "f" else "float64"
        for name, label in states.labels.items():
            label_indices[name] = len(features)
            function = partial(_evaluate_label, states, name)
            definition = function if label.predicate is None else label.predicate.expression
            features.append(Feature(name, definition, dtype))
    return FeatureSet(tuple(features), len(variables), tuple(axes), label_indices)


def get_coordinate(grid: Grid, variables: Sequence[str], index: int) -> Node:
    """Return the expression of an axis's coordinate, unless the grid has `Coordinates`."""
    nodes = [Variable(name, position) for position, name in enumerate(variables)]
    if isinstance(grid.coordinates, Angles):
        sines = dict(grid.coordinates.pairs)
        node = [node for node in nodes if node.index not in sines.values()][index]
        return Operation("atan2", (nodes[sines[node.index]], node)) if node.index in sines else node
    angles = grid.coordinates.first if isinstance(grid.coordinates, Polar) else ()
    if index in angles:
        return Operation("atan2", (nodes[index + 1], nodes[index]))
    if index - 1 in angles:
        squares = tuple(Operation("*", (node, node)) for node in nodes[index - 1 : index + 1])
        return Operation("sqrt", (Operation("+", squares),))
    return nodes[index]


def count_periods(coordinate: Node, axis: Axis) -> Node:
    """Return the expression of the number of periods that binning subtracts from `coordinate`."""
    first, last = axis.span
    offset = Operation("+" if first < 0 else "-", (coordinate, Constant(abs(first))))
    return Operation("floor", (Operation("*", (offset, Constant(1 / (last - first)))),))


def wrap_coordinate(coordinate: Node, axis: Axis) -> Node:
    """Return `coordinate` reduced to one period of `axis`, with the same operations as binning."""
    if not axis.periodic:
        return coordinate
    first, last = axis.span
    shift = Operation("*", (Constant(last - first), count_periods(coordinate, axis)))
    return Operation("-", (coordinate, shift))


def require_expressions(features: Iterable[Feature], purpose: str) -> None:
    """Raise `ValueError` if one of `features` is a Python function."""
    if names := [repr(feature.name) for feature in features if callable(feature.definition)]:
        raise ValueError(
            f"cannot {purpose}: it tests {', '.join(names)}, which Python functions define. Define "
            "labels as text, and use a grid on the observation or in Polar coordinates"
        )


def _evaluate_label(states: StateSpace, name: str, observations: np.ndarray) -> np.ndarray:
    return states.evaluate_labels(observations, names=[name])[:, 0]


def _compute_coordinate(grid: Grid, index: int, observations: np.ndarray) -> np.ndarray:
    wrapped = wrap_coordinate(Variable("", index), grid.axes[index])
    return evaluate_points(wrapped, grid.to_coordinates(observations))
