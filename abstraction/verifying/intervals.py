"""Builds the interval MDP of a kernel.

A step leads into one of several sets of states: the successors of a box of noise or, with additive
noise, the states of a box of segments. The lower bound of a successor sums the sets that have only
that state, and its upper bound the sets that contain it.

Intervals are held in complex sparse matrices, with the upper bounds as the imaginary parts.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from abstraction.enclosure.dynamics import Outcome
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.labels import Label, evaluate_labels
from abstraction.model.states import SINKS, StateKind, StateSpace, encode_keys
from abstraction.utils.jit import jit
from abstraction.utils.memory import require_bytes
from abstraction.verifying.actions import enclose_admissible_actions
from abstraction.verifying.additive import AdditiveTransitions
from abstraction.verifying.convolution import EPSILON
from abstraction.verifying.events import Event, decode_events
from abstraction.verifying.means import NotAdditiveError
from abstraction.verifying.noise_boxes import NoiseBoxTransitions, enclose_start, estimate_support
from abstraction.verifying.successor_sets import SuccessorSets, list_box_cells
from abstraction.verifying.system import System, TaskRunner

BYTES_PER_TRANSITION = 96  # while the model is built and written
NOISE_DENSITY = 8.0  # a positive lower bound needs noise boxes that are much smaller than a cell
CELL_KINDS = (StateKind.CELL, StateKind.UNSAFE_PART)
KINDS = {
    Outcome.RUNNING: StateKind.CELL,
    Outcome.UNSAFE_NONTERMINAL: StateKind.UNSAFE_PART,
    Outcome.UNSAFE: StateKind.UNSAFE,
    Outcome.GOAL: StateKind.GOAL,
}


class _Variant(NamedTuple):
    """A state without its cell. Column ``variant * n_cells + cell`` stands for a state."""

    kind: StateKind
    label_values: tuple[bool, ...]

    @classmethod
    def from_event(cls, event: Event) -> "_Variant":
        return cls(StateKind.OUTSIDE if event.is_outside else KINDS[event.status], event.atoms)


class _Columns:
    """Numbers the variants that some event codes can give."""

    def __init__(self, system: System, codes: np.ndarray, extra_variants: list[_Variant]) -> None:
        self._shape = np.array(system.grid.shape)
        self.cell_count = system.grid.n_cells
        self._variants_by_code = {
            code: set(map(_Variant.from_event, decode_events(code, len(system.atoms))))
            for code in codes.tolist()
        }
        self.variants = sorted(set(extra_variants).union(*self._variants_by_code.values()))

    def get_column(self, variant: _Variant) -> int:
        return self.variants.index(variant) * self.cell_count

    def list_states(
        self, boxes: np.ndarray, event_indices: np.ndarray, codes: np.ndarray
    ) -> sparse.csr_array:
        """The Boolean (targets, columns) matrix of the states in each target."""
        has_variant = np.array(
            [[item in self._variants_by_code[code] for item in self.variants] for code in codes]
        )[event_indices]
        has_cells = np.array([variant.kind in CELL_KINDS for variant in self.variants])
        indptr, columns = _list_columns(self._shape, boxes, has_variant, has_cells)
        shape = (len(boxes), len(self.variants) * self.cell_count)
        return sparse.csr_array((np.ones(len(columns), bool), columns, indptr), shape)

    def sum_successor_sets(self, sets: SuccessorSets, codes: np.ndarray) -> sparse.csr_array:
        """The intervals of the choices of `sets`."""
        set_ends = np.flatnonzero(sets.weights) + 1
        members = (np.ones(len(sets.targets), bool), sets.targets, np.r_[0, set_ends])
        states = sparse.csr_array(members, (len(set_ends), len(sets.boxes))) @ self.list_states(
            sets.boxes, sets.events, codes
        )
        choice_starts = np.searchsorted(set_ends, sets.indptr, "right")
        weights = (sets.weights[set_ends - 1] * (1 + 1j), np.arange(len(set_ends)), choice_starts)
        return _sum_intervals(sparse.csr_array(weights), states, sets.relative_error)


def _sum_intervals(
    weights: sparse.csr_array, states: sparse.csr_array, relative_error: float
) -> sparse.csr_array:
    """From the intervals of sets, as (choices, sets), and the states of each set."""
    is_singleton = np.diff(states.indptr) == 1
    weights.data.real *= is_singleton[weights.indices]
    intervals = weights @ states
    sizes = np.diff(intervals.indptr)
    lower = np.maximum(intervals.data.real * (1 - relative_error), sizes.repeat(sizes) == 1)
    intervals.data = lower + 1j * np.minimum(intervals.data.imag * (1 + relative_error), 1)
    return intervals


def _list_choice_intervals(
    transitions: AdditiveTransitions | NoiseBoxTransitions, columns: _Columns, runner: TaskRunner
) -> sparse.csr_array:
    """The intervals of all choices of the cells, ordered by cell and then by action."""
    if isinstance(transitions, AdditiveTransitions):
        segments = transitions.segments
        boxes = np.stack([segments.cells.ravel(), np.zeros(segments.cells.size, np.int64)], axis=1)
        states = columns.list_states(boxes, segments.event_indices.ravel(), segments.events)

    def compute_chunk(index: int) -> sparse.csr_array:
        if isinstance(transitions, AdditiveTransitions):
            weights = transitions.bound_probabilities(index)
            intervals = _sum_intervals(
                weights, states, (np.diff(weights.indptr).max() + 64) * EPSILON
            )
        else:
            sets = transitions.successor_sets[index]
            intervals = columns.sum_successor_sets(sets, transitions.events)
        cells = transitions.chunks[index]
        return intervals[
            np.arange(intervals.shape[0]).reshape(-1, cells.stop - cells.start).T.ravel()
        ]

    return sparse.vstack(runner.map(compute_chunk, range(len(transitions.chunks))), format="csr")


@jit
def _list_columns(
    shape: np.ndarray, boxes: np.ndarray, has_variant: np.ndarray, has_cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each target, in compressed rows. The first pass only counts them."""
    cells = np.empty(shape.prod(), np.int64)
    indptr = np.zeros(len(boxes) + 1, np.int64)
    columns = np.empty(0, np.int64)
    for is_writing in (False, True):
        columns = np.empty(indptr[-1], np.int64)
        count = 0
        for target in range(len(boxes)):
            cell_count = list_box_cells(shape, boxes[target], cells)
            for variant in range(len(has_cells)):
                if has_variant[target, variant]:
                    for index in range(cell_count if has_cells[variant] else 1):
                        if is_writing:
                            columns[count] = (
                                variant * len(cells) + cells[index] * has_cells[variant]
                            )
                        count += 1
            indptr[target + 1] = count
    return indptr, columns


def _restrict_actions(
    intervals: sparse.csr_array, rewards: np.ndarray, certain: np.ndarray, possible: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Remove the inadmissible choices, and widen those that are admissible in part of a cell.

    A widened choice contains every possible choice of its cell, so a checker can neither rely on
    it nor exclude it. The masks have the shape (cells, actions), and `rewards` (cells, actions, 2).
    """
    is_partial = possible & ~certain
    cells, actions = np.nonzero(is_partial)
    members, other_actions = np.nonzero(possible[cells])
    action_count = certain.shape[1]
    rows = np.r_[np.flatnonzero(certain), (cells * action_count + actions)[members]]
    columns = np.r_[np.flatnonzero(certain), cells[members] * action_count + other_actions]
    shape = (certain.size, certain.size)
    intervals = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape) @ intervals
    lower = intervals.data.real * certain.ravel().repeat(np.diff(intervals.indptr))
    intervals.data = lower + 1j * np.minimum(intervals.data.imag, 1)
    hulls = rewards.min(axis=1, initial=np.inf, where=possible[..., None], keepdims=True)
    return intervals, np.where(is_partial[..., None], hulls, rewards)


def build_interval_mdp(
    system: System, labels: Mapping[str, Label], runner: TaskRunner, noise_level: int
) -> IntervalMDP:
    """Return an interval MDP that contains the kernel's probabilities from every observation.

    Parameters
    ----------
    system : System
        Its atoms are `labels`, and its reward is "reward".
    labels : mapping of str to Label
    runner : TaskRunner
    noise_level : int

    Raises
    ------
    TooLargeError
        If the estimated size of the model exceeds the available memory.
    """
    grid = system.grid
    action_count = system.action_count
    transition_count = grid.n_cells * action_count * estimate_support(system)
    require_bytes(
        transition_count * BYTES_PER_TRANSITION,
        f"the interval MDP on the grid {grid}, with about {transition_count:.1e} transitions,",
        "call `verify` with a coarser `grid` and without `tolerance`, and export that",
    )
    transitions: AdditiveTransitions | NoiseBoxTransitions
    try:
        transitions = AdditiveTransitions(System(system.simulator, grid, system.atoms), runner)
        noise_boxes = NoiseBoxTransitions(system, runner)  # for the rewards
    except NotAdditiveError:
        transitions = noise_boxes = NoiseBoxTransitions(system, runner, noise_level, NOISE_DENSITY)
    start_sets, start_codes = enclose_start(system)

    # State i is cell i, with the labels of its centre. The sinks without labels follow.
    source = system.simulator.source
    centre_labels = evaluate_labels(labels, source, grid.centres(np.arange(grid.n_cells)))
    label_sets, label_set_indices = np.unique(centre_labels, axis=0, return_inverse=True)
    cell_variants = [_Variant(StateKind.CELL, tuple(row)) for row in label_sets.tolist()]
    sink_variants = [
        _Variant(StateKind(kind), (False,) * len(labels)) for kind in range(len(SINKS))
    ]
    columns = _Columns(
        system, np.r_[transitions.events, start_codes], cell_variants + sink_variants
    )
    cell_columns = np.array(list(map(columns.get_column, cell_variants)))[label_set_indices.ravel()]
    first_columns = np.r_[
        cell_columns + np.arange(grid.n_cells), [*map(columns.get_column, sink_variants)]
    ]

    chunk_rewards = map(noise_boxes.get_rewards, range(len(noise_boxes.chunks)))
    chunk_masks = [enclose_admissible_actions(system, chunk) for chunk in transitions.chunks]
    certain, allowed = (np.hstack(items).T for items in zip(*chunk_masks, strict=True))
    intervals, rewards = _restrict_actions(
        _list_choice_intervals(transitions, columns, runner),
        np.concatenate(list(chunk_rewards), axis=2).transpose(2, 0, 1),
        certain,
        allowed,
    )
    start = columns.sum_successor_sets(start_sets, start_codes)
    is_further_state = np.zeros(intervals.shape[1], bool)
    is_further_state[intervals.indices] = is_further_state[start.indices] = True
    is_further_state[first_columns] = False
    state_columns = np.r_[first_columns, np.flatnonzero(is_further_state)]
    variant_indices, cells = np.divmod(state_columns, grid.n_cells)
    kinds = np.array([variant.kind for variant in columns.variants])[variant_indices]
    label_values = np.array([item.label_values for item in columns.variants], bool)[variant_indices]
    states = StateSpace(
        source, grid, encode_keys(grid, kinds, cells), None, dict(labels), label_values
    )

    # All states of a cell have its rows. Each sink has rows of its own, appended as self-loops.
    sinks = np.flatnonzero(states.is_sink)
    loop_count = len(sinks) * action_count
    loops = (
        np.full(loop_count, 1 + 1j),
        state_columns[sinks].repeat(action_count),
        np.arange(loop_count + 1),
    )
    intervals = sparse.vstack(
        [intervals, sparse.csr_array(loops, (loop_count, intervals.shape[1]))], format="csr"
    )
    sources = cells.copy()
    sources[sinks] = grid.n_cells + np.arange(len(sinks))
    intervals = intervals[(sources[:, None] * action_count + np.arange(action_count)).ravel()]
    intervals = intervals[:, state_columns].sorted_indices()
    start = start[:, state_columns].toarray()[0]

    rewards = np.pad(rewards, [(0, len(sinks)), (0, 0), (0, 0)])[sources]
    masks = {name: states.get_sink_mask(name) for name in SINKS}
    masks["unsafe"] = masks["unsafe"] | (kinds == StateKind.UNSAFE_PART)
    return IntervalMDP(
        states,
        intervals.indptr.astype(np.int64),
        intervals.indices.astype(np.int32),
        intervals.data.real.copy(),
        intervals.data.imag.copy(),
        rewards[..., 0] + 0.0,
        0.0 - rewards[..., 1],
        start.real.copy(),
        start.imag.copy(),
        np.pad(allowed, [(0, len(sinks)), (0, 0)], constant_values=True)[sources],
        masks | dict(zip(labels, label_values.T, strict=True)),
    )
