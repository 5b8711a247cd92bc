"""The states of an abstraction, their encoding, and the state of an observation.

A state is a key and a label set. The key of a cell is its index. Every other key is `n_cells` plus
a `StateKind`, and plus the cell's index for an unsafe part. No other module computes with keys.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from abstraction.model.labels import (
    Label,
    LabelDefinitions,
    evaluate_labels,
    make_undefined_label_error,
    parse_labels,
)
from abstraction.partition.binning import NOT_FINITE, OUT_OF_BOUNDS
from abstraction.partition.grid import Grid
from abstraction.partition.lookup import create_cell_encoder
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.status import DONE, GOAL, RUNNING, UNSAFE, UNSAFE_NONTERMINAL
from abstraction.utils.jit import inline

if TYPE_CHECKING:
    from scipy.spatial import KDTree


class StateKind(IntEnum):
    """What a state stands for. The first four are the sinks, which are absorbing."""

    UNSAFE = 0
    GOAL = 1
    DONE = 2
    OUTSIDE = 3
    START = 4  # the initial observation, where it is a single point
    UNSAFE_PART = 5  # the part of a cell where `is_safe` is false but the episode continues
    CELL = 6  # the safe part of a cell


SINKS = ("unsafe", "goal", "done", "outside")
OUTSIDE = int(StateKind.OUTSIDE)
START = int(StateKind.START)
UNSAFE_PART = int(StateKind.UNSAFE_PART)

assert (UNSAFE + 1, UNSAFE + 2) == (GOAL, DONE)  # the kind of a terminal step is status − UNSAFE


def count_keys(grid: Grid) -> int:
    """Return the exclusive upper bound of the keys of `grid`."""
    return 2 * grid.n_cells + UNSAFE_PART


def encode_keys(grid: Grid, kinds: ArrayLike, cells: ArrayLike = 0) -> np.ndarray:
    """Return the int64 key for each `StateKind` and cell. Sinks and the start ignore the cell."""
    kinds = np.asarray(kinds, np.int64)
    others = grid.n_cells + kinds + np.where(kinds == StateKind.UNSAFE_PART, cells, 0)
    return np.where(kinds == StateKind.CELL, cells, others)


def decode_keys(grid: Grid, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int8 `StateKind` and the cell of each key. Sinks and the start have cell −1."""
    offsets = keys - grid.n_cells
    kinds = np.where(offsets < 0, StateKind.CELL, np.minimum(offsets, UNSAFE_PART)).astype(np.int8)
    return kinds, np.where(offsets < 0, keys, np.maximum(offsets - UNSAFE_PART, -1))


@inline
def encode_successor(cell_count: int, cell: int, is_outside: bool, status: int) -> int | np.int64:
    """Return the key that a step reaches. For compiled code."""
    key = cell + (cell_count + UNSAFE_PART) * (status == UNSAFE_NONTERMINAL)
    key = cell_count + OUTSIDE if is_outside else key
    return cell_count + np.int64(status) - UNSAFE if status >= UNSAFE else key


@inline
def is_unsafe_part(cell_count: int, key: int | np.int64) -> bool | np.bool_:
    """Return whether `key` is that of the unsafe part of a cell. For compiled code."""
    return key >= cell_count + UNSAFE_PART


@dataclass(frozen=True, eq=False)
class StateSpace:
    """The states of a model, in order.

    If every cell is modelled, state i is cell i. A cell or sink that a label divides has one state
    for each label set. The first sink of each name has the empty label set.

    Attributes
    ----------
    source : EnvMetadata
    grid : Grid
    keys : ndarray of int64, shape (states,)
    start_point : ndarray of shape (variables,), or None
        The initial observation, if it has a state of its own.
    labels : dict of str to Label
        The user's labels.
    label_values : ndarray of bool, shape (states, labels)
    """

    source: EnvMetadata
    grid: Grid
    keys: np.ndarray
    start_point: np.ndarray | None = None
    labels: dict[str, Label] = field(default_factory=dict)
    label_values: np.ndarray = field(default_factory=partial(np.zeros, (0, 0), bool))

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "label_values", np.zeros((len(self), 0), bool))
        elif self.label_values.shape != (len(self), len(self.labels)):
            raise ValueError(
                f"label_values must have the shape {(len(self), len(self.labels))}, got "
                f"{self.label_values.shape}"
            )

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties, which are large or compiled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def complete(self) -> bool:
        """Whether state i is cell i, for all cells."""
        cell_count = self.grid.n_cells
        return len(self) > cell_count and np.array_equal(
            self.keys[:cell_count], np.arange(cell_count)
        )

    @cached_property
    def kinds(self) -> np.ndarray:
        """The `StateKind` of each state, as int8."""
        return decode_keys(self.grid, self.keys)[0]

    @cached_property
    def cells(self) -> np.ndarray:
        """The cell that each state lies in, or −1 for a sink."""
        cells = decode_keys(self.grid, self.keys)[1]
        if self.start_point is not None:
            cells[self.start_state] = self.grid.locate(self.start_point[:, None])[0][0]
        return cells

    @cached_property
    def sinks(self) -> dict[str, int]:
        """For each name in `SINKS`, the sink with the empty label set."""
        states = self.find(encode_keys(self.grid, np.arange(len(SINKS))))
        return dict(zip(SINKS, states.tolist(), strict=True))

    @cached_property
    def is_sink(self) -> np.ndarray:
        """Whether each state is a sink."""
        return self.kinds < len(SINKS)

    @cached_property
    def start_state(self) -> int | None:
        """The state of `start_point`."""
        if self.start_point is None:
            return None
        return int(self.find(encode_keys(self.grid, [StateKind.START]))[0])

    @cached_property
    def is_divided(self) -> np.ndarray:
        """Whether each state shares its key with a state of another label set."""
        mask = np.zeros(len(self), bool)
        if self.labels:
            order, sorted_keys = self._sorted_keys
            repeats = np.flatnonzero(sorted_keys[1:] == sorted_keys[:-1])
            mask[order[np.r_[repeats, repeats + 1]]] = True
        return mask

    @cached_property
    def has_divided_cells(self) -> bool:
        """Whether the state of a non-terminal observation can depend on its labels."""
        return bool((self.is_divided & ~self.is_sink).any())

    @cached_property
    def whole_cell_states(self) -> np.ndarray:
        """The states whose cell has no unsafe part and no other label set."""
        partly_unsafe = np.isin(self.cells, self.cells[self.kinds == StateKind.UNSAFE_PART])
        return np.flatnonzero((self.kinds == StateKind.CELL) & ~partly_unsafe & ~self.is_divided)

    @cached_property
    def default_states(self) -> np.ndarray:
        """For each state, the one that represents its key if the labels cannot be evaluated.

        For a sink that is the second state, since the first exists even if no step reaches it.
        """
        order, sorted_keys = self._sorted_keys
        return order[np.searchsorted(sorted_keys, self.keys) + (self.is_sink & self.is_divided)]

    def get_sink_mask(self, name: str) -> np.ndarray:
        """Return the mask of all sinks with `name`, which is one of `SINKS`."""
        return self.kinds == SINKS.index(name)

    def get_label_masks(self) -> dict[str, np.ndarray]:
        """Return a new mask of states for each of `SINKS`, and then for each label."""
        masks = {name: self.get_sink_mask(name) for name in SINKS}
        return masks | dict(zip(self.labels, self.label_values.T.copy(), strict=True))

    def observations(self, states: np.ndarray) -> np.ndarray:
        """Return the centre of the cell of each of `states`, as (n, variables). NaN for a sink."""
        cells = self.cells[states]
        centres = self.grid.centres(np.maximum(cells, 0)).T
        centres[cells < 0] = np.nan
        if self.start_point is not None:
            centres[np.asarray(states) == self.start_state] = self.start_point
        return centres

    def subset(self, states: np.ndarray) -> "StateSpace":
        """Return the space of `states`, in that order. They must include `sinks`."""
        return replace(
            self,
            keys=self.keys[states],
            start_point=self.start_point if self.start_state in states else None,
            label_values=self.label_values[states],
        )

    def lift(
        self,
        states: np.ndarray,
        cells: np.ndarray,
        grid: Grid,
        source: EnvMetadata,
        start_point: np.ndarray | None,
    ) -> "StateSpace":
        """Return `states`, which may repeat, with their kinds and labels in `cells` of `grid`.

        The definitions of the labels are dropped, since `source` has other variables.
        """
        labels = {name: Label(is_determined=x.is_determined) for name, x in self.labels.items()}
        keys = encode_keys(grid, self.kinds[states], cells)
        return StateSpace(source, grid, keys, start_point, labels, self.label_values[states])

    def with_label_definitions(self, definitions: LabelDefinitions | None) -> "StateSpace":
        """Return the same states, with `definitions` for the labels that have those names."""
        parsed = parse_labels(definitions, self.source)
        labels = {
            name: replace(parsed.get(name, label), is_determined=label.is_determined)
            for name, label in self.labels.items()
        }
        return replace(self, labels=labels)

    def evaluate_labels(
        self,
        observations: np.ndarray,
        status: np.ndarray | None = None,
        names: Iterable[str] | None = None,
    ) -> np.ndarray:
        """Evaluate the labels with `names`, by default all, on (variables, n) observations.

        The result is (n, labels). See `abstraction.model.labels.evaluate_labels`.
        """
        labels = self.labels if names is None else {name: self.labels[name] for name in names}
        return evaluate_labels(labels, self.source, observations, status, self.look_up_label)

    def get_label_function(self, name: str) -> Callable[..., np.ndarray]:
        """Return a function of (observations, status=None) that evaluates one label.

        Raises `ValueError` if the label has no definition, and the states do not determine it.
        """
        if not (self.labels[name].is_defined or self.labels[name].is_determined):
            raise make_undefined_label_error(name)
        return partial(self._evaluate_label, name)

    def look_up_label(
        self, name: str, observations: np.ndarray, status: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the value of a label in the default state of each observation's cell or sink."""
        states = self.default_states[self._locate_keys(observations, status)[0]]
        return self.label_values[states, list(self.labels).index(name)]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the first state with each of `keys`, or −1."""
        order, sorted_keys = self._sorted_keys
        positions = np.minimum(np.searchsorted(sorted_keys, keys), len(self) - 1)
        return np.where(sorted_keys[positions] == keys, order[positions], -1)

    def find_states(self, other: "StateSpace") -> np.ndarray:
        """Return our state for each state of `other`, which has the same grid, or −1.

        It has the same key, and the closest values of the labels that both spaces have.
        """
        states = self.find(other.keys)
        divided = np.flatnonzero((states >= 0) & self.is_divided[states])
        known = np.array([name in other.labels for name in self.labels], bool)
        columns = [list(other.labels).index(name) for name in self.labels if name in other.labels]
        values = np.zeros((len(divided), len(self.labels)), bool)
        values[:, known] = other.label_values[divided][:, columns]
        states[divided] = self.select_by_labels(states[divided], values, known)
        return states

    def nearest(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a state for each of `cells`, and whether it is only that of the nearest cell."""
        states = self.find(cells)
        if (missing := states < 0).any():
            tree, modelled = self._cell_tree
            states[missing] = modelled[tree.query(self.grid.indices(cells[missing]).T)[1]]
        return states, missing

    def select_by_labels(
        self, states: np.ndarray, label_values: np.ndarray, known: np.ndarray | None = None
    ) -> np.ndarray:
        """Among the states with the key of each of `states`, select the closest label set.

        Parameters
        ----------
        states : ndarray of int, shape (n,)
        label_values : ndarray of bool, shape (n, labels)
        known : ndarray of bool, shape (labels,), optional
            The labels to compare, by default all. The others only break ties, by their values in
            `default_states`.

        Returns
        -------
        ndarray of int, shape (n,)
        """
        weights = np.ones(len(self.labels), np.int64)
        if known is not None and not known.all():
            defaults = self.label_values[self.default_states[states]]
            label_values = np.where(known, label_values, defaults)
            weights[known] = len(self.labels)
        order, sorted_keys = self._sorted_keys
        first = np.searchsorted(sorted_keys, self.keys[states])
        counts = np.searchsorted(sorted_keys, self.keys[states], "right") - first
        selected = order[first]
        distances = (self.label_values[selected] != label_values) @ weights
        for rank in range(1, counts.max(initial=0)):
            rows = np.flatnonzero((counts > rank) & (distances > 0))
            candidates = order[first[rows] + rank]
            candidate_distances = (self.label_values[candidates] != label_values[rows]) @ weights
            closer = candidate_distances < distances[rows]
            selected[rows[closer]] = candidates[closer]
            distances[rows[closer]] = candidate_distances[closer]
        return selected

    def match_labels(self, states: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """Return `states`, each replaced by that of its key with its observation's label set."""
        if not self.labels or not len(divided := np.flatnonzero(self.is_divided[states])):
            return states
        known = np.array([label.is_defined for label in self.labels.values()])
        names = [name for name, label in self.labels.items() if label.is_defined]
        values = np.zeros((len(divided), len(self.labels)), bool)
        values[:, known] = self.evaluate_labels(observations[:, divided], names=names)
        states = states.copy()
        states[divided] = self.select_by_labels(states[divided], values, known)
        return states

    def locate(
        self, observations: np.ndarray, status: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the state of each observation.

        Parameters
        ----------
        observations : ndarray of shape (variables, n)
        status : ndarray of shape (n,), optional
            The status of the step that reached each observation, by default `RUNNING`.

        Returns
        -------
        states : ndarray of int, shape (n,)
            Each has its observation's label set or, if no sample had that set, the closest one.
        missing : ndarray of bool, shape (n,)
            Whether the state is only the nearest, because the observation is outside the grid or
            its cell is not modelled.

        Raises
        ------
        ValueError
            If an observation is not finite.
        """
        states, missing = self._locate_keys(observations, status)
        return self.match_labels(states, observations), missing

    def locate_one(self, observation: object) -> tuple[int, bool]:
        """`locate` for one observation, in the environment's own form or as a vector."""
        if (
            type(observation) is np.ndarray
            and observation.shape == self._observation_shape
            and observation.dtype.char in "fd"
        ):
            point = observation
        else:
            point = self.source.flatten(observation)
        code = self._encode_cell(point)
        if code >= 0 and (cell := code >> 1) not in self._ambiguous_cells:
            state = cell if self.complete else self._state_by_key.get(cell)
            if state is not None:
                return state, bool(code & 1)
        states, missing = self.locate(self.source.flatten(point)[:, None])
        return int(states[0]), bool(missing[0])

    def _locate_keys(
        self, observations: np.ndarray, status: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`locate`, without regard to labels."""
        cells, location_flags = self.grid.locate(observations)
        missing = location_flags & OUT_OF_BOUNDS > 0
        if (location_flags & NOT_FINITE).any():
            self.source.flatten(observations[:, np.argmax(location_flags)])  # raises
        states = cells
        if not self.complete:
            states, unmodelled = self.nearest(cells)
            missing |= unmodelled
        elif status is not None:
            states = cells.copy()
        if self.start_point is not None:
            candidates = np.flatnonzero(cells == self.cells[self.start_state])
            if len(candidates):
                rounded = observations.take(candidates, axis=1).astype(self.source.dtype)
                at_start = candidates[(rounded == self.start_point[:, None]).all(axis=0)]
                states[at_start] = self.start_state
                missing[at_start] = False
        if status is not None and len(indices := np.flatnonzero(status != RUNNING)):
            codes = status[indices].astype(np.int64)
            kinds = np.where(codes == UNSAFE_NONTERMINAL, StateKind.UNSAFE_PART, codes - UNSAFE)
            found = self.find(encode_keys(self.grid, kinds, cells[indices]))
            states[indices] = np.where(found < 0, states[indices], found)
            missing[indices] = found < 0
        return states, missing

    def _evaluate_label(
        self, name: str, observations: np.ndarray, status: np.ndarray | None = None
    ) -> np.ndarray:
        return self.evaluate_labels(observations, status, [name])[:, 0]

    @cached_property
    def _encode_cell(self) -> Callable[[np.ndarray], int]:
        return create_cell_encoder(self.grid, len(self.source.variables), None)

    @cached_property
    def _observation_shape(self) -> tuple[int]:
        return (len(self.source.variables),)

    @cached_property
    def _state_by_key(self) -> dict[int, int]:
        return dict(zip(self.keys.tolist(), range(len(self)), strict=True))

    @cached_property
    def _ambiguous_cells(self) -> frozenset[int]:
        """The cells in which a safe observation can have one of several states."""
        return frozenset(self.cells[self.is_divided | (self.kinds == StateKind.START)].tolist())

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.keys, kind="stable")
        return order, self.keys[order]

    @cached_property
    def _cell_tree(self) -> tuple["KDTree", np.ndarray]:
        from scipy.spatial import KDTree

        states = np.flatnonzero(self.cells >= 0)
        periods = [axis.cells * axis.periodic for axis in self.grid.axes]
        return KDTree(self.grid.indices(self.cells[states]).T, boxsize=periods), states
