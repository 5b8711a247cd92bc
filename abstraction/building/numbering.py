"""Assigns indices to states in the order in which they are discovered."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from abstraction.model.labels import Label
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import SINKS, StateSpace, count_keys, encode_keys
from abstraction.partition.grid import Grid
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.memory import TooLargeError

# A label counts as determined by the states if a lookup errs on at most this share of the
# probability mass where it holds. An observation exactly on a threshold is the usual cause.
LOOKUP_TOLERANCE = 1e-3


class StateCodec:
    """Packs a key and a label set into one int64 code. With the empty set, the code is the key.

    Label sets are numbered as they occur, so a code is meaningful only with its codec.
    """

    def __init__(self, grid: Grid, label_count: int = 0) -> None:
        self.key_count = count_keys(grid)
        self.label_sets = np.zeros((1, label_count), bool)
        self._set_indices = {self.label_sets[0].tobytes(): 0}

    def encode(self, keys: np.ndarray, label_values: np.ndarray) -> np.ndarray:
        """Return the codes of (n,) keys with (n, labels) truth values."""
        if not label_values.size:
            return keys
        examples, inverse = find_distinct_rows(label_values)
        return keys + self.key_count * self._register(label_values[examples])[inverse]

    def decode(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and the truth values of `codes`."""
        set_indices, keys = np.divmod(codes.astype(np.int64), self.key_count)
        return keys, self.label_sets[set_indices]

    def convert(self, codes: np.ndarray, other: "StateCodec") -> np.ndarray:
        """Return our codes for the `codes` of `other`."""
        if len(other.label_sets) == 1:
            return codes
        set_indices, keys = np.divmod(codes, self.key_count)
        return keys + self.key_count * self._register(other.label_sets)[set_indices]

    def _register(self, label_sets: np.ndarray) -> np.ndarray:
        known = self._set_indices
        indices = np.array([known.setdefault(row.tobytes(), len(known)) for row in label_sets])
        if len(known) * self.key_count >= 2**63:
            raise TooLargeError(
                f"the grid has too many cells for {len(known):,} label sets: use fewer cells"
            )
        self.label_sets = np.r_[self.label_sets, label_sets[indices >= len(self.label_sets)]]
        return indices


def find_distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one example of each distinct row of a Boolean table, and the inverse."""
    inverse = np.zeros(len(table), np.int64)
    for first in range(0, table.shape[1], 8):
        for column in table.T[first : first + 8]:
            inverse += inverse + column
        inverse = np.cumsum(np.bincount(inverse) > 0)[inverse] - 1
    examples = np.empty(inverse.max() + 1, np.int64)
    examples[inverse] = np.arange(len(table))
    return examples, inverse


class StateNumbering:
    """The states that are known so far: all cells if they are given, the sinks, and then the rest.

    Parameters
    ----------
    grid : Grid
    label_count : int
    cell_label_values : ndarray of bool, shape (n_cells, labels), optional
        If given, state i is cell i with this label set.
    """

    def __init__(
        self, grid: Grid, label_count: int = 0, cell_label_values: np.ndarray | None = None
    ) -> None:
        self.grid = grid
        self.codec = StateCodec(grid, label_count)
        self.cell_codes = np.zeros(0, np.int64)
        if cell_label_values is not None:
            self.cell_codes = self.codec.encode(np.arange(grid.n_cells), cell_label_values)
        sink_keys = encode_keys(grid, np.arange(len(SINKS))).tolist()
        self._indices = {key: len(self.cell_codes) + i for i, key in enumerate(sink_keys)}
        self._new_codes: list[int] = []

    def __len__(self) -> int:
        return len(self.cell_codes) + len(self._indices)

    def add(self, keys: np.ndarray, label_values: np.ndarray) -> np.ndarray:
        """Return the int32 index of each state, and add those that are new."""
        return self.add_codes(self.codec.encode(keys, label_values))

    def add_codes(self, codes: np.ndarray) -> np.ndarray:
        """`add` for codes of `self.codec`."""
        cell_count = len(self.cell_codes)
        if cell_count and self.codec.label_sets.size:
            keys = codes % self.codec.key_count
            others = np.flatnonzero(self.cell_codes.take(keys, mode="clip") != codes)
        else:  # if all cells are given, they and the sinks have their keys as indices
            keys = codes
            others = np.flatnonzero(codes >= (cell_count and cell_count + len(SINKS)))
        distinct, inverse = np.unique(codes[others], return_inverse=True)
        known = self._indices
        self._new_codes += [code for code in distinct.tolist() if code not in known]
        indices = [known.setdefault(code, cell_count + len(known)) for code in distinct.tolist()]
        states = keys.astype(np.int32)
        states[others] = np.array(indices, np.int32)[inverse]
        return states

    def pop_new_codes(self) -> np.ndarray:
        """Return the codes that were added since the last call, in the order of their indices."""
        codes = np.array(self._new_codes, np.int64)
        self._new_codes = []
        return codes

    def create_space(
        self, source: EnvMetadata, start_point: np.ndarray | None, labels: Mapping[str, Label]
    ) -> StateSpace:
        """Return the states that are known so far."""
        codes = np.r_[self.cell_codes, np.fromiter(self._indices, np.int64)]
        keys, label_values = self.codec.decode(codes) if labels else (codes, np.zeros(0))
        return StateSpace(source, self.grid, keys, start_point, dict(labels), label_values)


def mark_determined_labels(mdp: SparseMDP) -> SparseMDP:
    """Return `mdp` with `Label.is_determined` computed from its transitions."""
    states = mdp.states
    if not states.labels:
        return mdp
    mass = mdp.start + np.bincount(mdp.successors, mdp.probabilities, mdp.n_states)
    mass[states.is_sink] -= mdp.available[states.is_sink].sum(axis=1)  # the self-loops
    labels = {}
    for (name, label), values in zip(states.labels.items(), states.label_values.T, strict=True):
        error = mass[values != values[states.default_states]].sum()
        tolerance = LOOKUP_TOLERANCE * min(mass[values].sum(), mass[~values].sum())
        labels[name] = replace(label, is_determined=bool(error <= tolerance))
    return replace(mdp, states=replace(states, labels=labels))
