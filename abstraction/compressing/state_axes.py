"""The states of an abstraction as points of an integer lattice."""

from collections.abc import Sequence

import numpy as np

from abstraction.compressing.placement import convert_thresholds
from abstraction.model.states import StateKind, StateSpace
from abstraction.model.tree_features import create_features
from abstraction.model.tree_nodes import TreeNodes


class StateAxes:
    """The axes are those of the grid, and a binary one for each label that divides a cell.

    With `has_label_axes=False`, all states of a cell are one point.
    """

    def __init__(self, states: StateSpace, has_label_axes: bool = True) -> None:
        self.states = states
        self.features = create_features(states.grid, states.source.variables, states)
        divided = np.flatnonzero(states.is_divided & ~states.is_sink)
        first_values = states.label_values[states.find(states.keys[divided])]
        self._is_dividing = (states.label_values[divided] != first_values).any(axis=0)
        self._is_dividing &= has_label_axes
        self._is_dividing &= np.array([label.is_defined for label in states.labels.values()], bool)
        self.dividing_labels = [
            name for name, divides in zip(states.labels, self._is_dividing, strict=True) if divides
        ]
        self.shape = states.grid.shape + (2,) * len(self.dividing_labels)

    def tabulate_states(self) -> np.ndarray:
        """Return the state that `StateSpace.locate` gives at each index, apart from the start."""
        states = self.states
        nearest = states.nearest(np.arange(states.grid.n_cells))[0]
        table = np.repeat(nearest[:, None], 2 ** len(self.dividing_labels), axis=1)
        if self.dividing_labels:
            divided = np.flatnonzero(states.is_divided[nearest])
            values = np.zeros((len(divided), len(states.labels)), bool)
            for column, bits in enumerate(np.ndindex(self.shape[len(states.grid.axes) :])):
                values[:, self._is_dividing] = bits
                table[divided, column] = states.select_by_labels(
                    nearest[divided], values, self._is_dividing
                )
        return table.reshape(self.shape)

    def find_located_states(self) -> np.ndarray:
        """Return the state that `StateSpace.locate` gives at each point that has a cell state."""
        states = self.states
        cells = np.flatnonzero(states.kinds == StateKind.CELL)
        first = states.find(states.keys[cells])
        return np.unique(
            states.select_by_labels(first, states.label_values[cells], self._is_dividing)
        )

    def get_points(self, indices: np.ndarray, layer_shape: tuple[int, ...]) -> np.ndarray:
        """Return (layers, states, axes) int32 points. Each axis of `layer_shape` is one more."""
        states = self.states
        layers = np.array(list(np.ndindex(layer_shape)))
        points = np.empty((len(layers), len(indices), len(self.shape) + len(layer_shape)), np.int32)
        cell_indices = states.grid.indices(np.maximum(states.cells[indices], 0))
        label_indices = states.label_values[indices][:, self._is_dividing]
        points[:, :, : len(self.shape)] = np.c_[cell_indices.T, label_indices]
        points[:, :, len(self.shape) :] = layers[:, None]
        return points

    def convert(self, nodes: TreeNodes, layer_axes: Sequence[tuple[int, np.ndarray]]) -> TreeNodes:
        """Return a tree over these axes, and then `layer_axes`, as one over the features."""
        label_axes = [(self.features.labels[name], np.arange(2)) for name in self.dividing_labels]
        return convert_thresholds(
            nodes, self.states.grid, self.features, [*label_axes, *layer_axes]
        )
