"""Extra samples on the faces of cells that border on failure, where there are no enclosures.

A curved failure region can intersect a cell between its corners, in a part that no sample hits. It
enters through a face, from a neighbour in which a sample fails. So each such face is sampled, and
a failure that is found there becomes a transition of probability 0, as for a corner.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abstraction.building.batches import StateBatch, TransitionBatch
from abstraction.building.sampling import Sampler
from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.model.states import StateKind, decode_keys
from abstraction.utils.jit import jit
from abstraction.utils.parallel import WorkerPool

MAX_SAMPLE_SHARE = 1 / 8  # of the samples of the build
MIN_FACE_POINTS = 16
MAX_FACE_POINTS = 256


class FaceFailures(NamedTuple):
    """Transitions to add to an MDP."""

    choices: np.ndarray  # distinct, in increasing order
    successors: np.ndarray
    sample_count: int


def find_face_failures(mdp: SparseMDP, sampler: Sampler, pool: WorkerPool) -> FaceFailures:
    """Find the choices that fail from a face of their cell, and have no failing transition."""
    may_fail = _find_failing_choices(mdp.indptr, mdp.successors, mdp.failed)
    may_fail = may_fail.reshape(mdp.allowed.shape)
    faces = list(_iter_faces(mdp, may_fail))
    face_count = sum(len(cells) for *_, cells in faces)
    affordable = int(MAX_SAMPLE_SHARE * mdp.n_samples) // max(face_count * mdp.n_actions, 1)
    if not face_count or affordable < MIN_FACE_POINTS:
        return FaceFailures(np.zeros(0, np.int64), np.zeros(0, np.int32), 0)
    point_count = min(1 << affordable.bit_length() - 1, MAX_FACE_POINTS)
    failures = []
    sample_count = 0
    for axis, is_upper, cells in faces:
        face_sampler = sampler.restrict_to_face(axis, is_upper, point_count)
        chunks = list(face_sampler.split_tasks(cells))
        tasks = [(StateBatch.from_cells(chunk, len(mdp.source.variables)),) for chunk in chunks]
        for chunk, (batch, _) in zip(chunks, pool.map(face_sampler.sample, tasks), strict=True):
            failures.append(_extract_failures(mdp, chunk, batch))
            sample_count += batch.sample_count
    choices, successors = np.hstack(failures)
    choices, first = np.unique(choices, return_index=True)
    targets = np.full(mdp.allowed.shape, -1, np.int32)
    targets.flat[choices] = successors[first]
    targets = targets[mdp.states.default_states]  # all states of a cell share its faces
    is_new = (targets >= 0) & mdp.available & ~may_fail
    return FaceFailures(np.flatnonzero(is_new), targets[is_new], sample_count)


def _iter_faces(mdp: SparseMDP, may_fail: np.ndarray) -> Iterator[tuple[int, bool, np.ndarray]]:
    """Yield (axis, is_upper, cells): an action fails beyond that face, and not in the cell."""
    grid = mdp.grid
    states = mdp.states
    is_failing = reduce_over_actions(np.logical_or, may_fail) & (states.kinds == StateKind.CELL)
    failing = np.flatnonzero(is_failing)
    indices = grid.indices(states.cells[failing])
    for j, axis in enumerate(grid.axes):
        for is_upper in () if axis.exact else (False, True):
            shifted = indices.copy()
            shifted[j] += -1 if is_upper else 1
            cells = np.ravel_multi_index(shifted, grid.shape, "wrap" if axis.periodic else "clip")
            neighbours = cells if states.complete else states.find(cells)
            differs = (may_fail[failing] & ~may_fail[neighbours]).any(axis=1)
            if len(
                cells := np.unique(cells[differs & (neighbours >= 0) & ~mdp.failed[neighbours]])
            ):
                yield j, is_upper, cells


def _extract_failures(mdp: SparseMDP, cells: np.ndarray, batch: TransitionBatch) -> np.ndarray:
    """Return the failing transitions of `batch`, as a row of choices and a row of successors."""
    states = mdp.states
    batch_choices = np.repeat(np.arange(len(batch.lengths)), batch.lengths)
    rows, actions = np.divmod(batch_choices, mdp.n_actions)
    successors = states.find(batch.successors)
    is_unsafe_part = decode_keys(mdp.grid, batch.successors)[0] == StateKind.UNSAFE_PART
    successors[(successors < 0) & is_unsafe_part] = states.sinks["unsafe"]
    fails = (successors >= 0) & mdp.failed[successors] & ~batch.unsafe[rows]
    return np.array([states.find(cells)[rows] * mdp.n_actions + actions, successors])[:, fails]


@jit
def _find_failing_choices(
    indptr: np.ndarray, successors: np.ndarray, failed: np.ndarray
) -> np.ndarray:
    may_fail = np.zeros(len(indptr) - 1, np.bool_)
    for choice in range(len(may_fail)):
        for k in range(np.uint64(indptr[choice]), np.uint64(indptr[choice + 1])):
            may_fail[choice] |= failed[np.uint32(successors[k])]
    return may_fail
