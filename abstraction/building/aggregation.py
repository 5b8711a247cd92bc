"""Compiled aggregation of sampled steps into rows of transitions."""

import numpy as np

from abstraction.model.states import encode_successor, is_unsafe_part
from abstraction.partition.binning import NOT_FINITE, OFF_LATTICE, OUT_OF_BOUNDS
from abstraction.simulation.status import UNSAFE
from abstraction.utils.jit import inline, jit
from abstraction.utils.random_bits import GOLDEN_GAMMA

SKIP = -1.0  # the weight of a sample that is ignored


@jit
def encode_successors(
    cells: np.ndarray,
    location_flags: np.ndarray,
    status: np.ndarray,
    rewards: np.ndarray,
    cell_count: int,
) -> tuple[int, int]:
    """Replace the `cells` that steps reach by the keys of their states, in place.

    Afterwards `location_flags` marks the invalid steps. Returns the number of those, and the
    number of steps into the unsafe part of a cell.
    """
    invalid_count = unsafe_part_count = 0
    for i in range(len(cells)):
        key = encode_successor(
            cell_count, cells[i], location_flags[i] & OUT_OF_BOUNDS != 0, status[i]
        )
        flags = location_flags[i] & (
            NOT_FINITE if status[i] >= UNSAFE else NOT_FINITE | OFF_LATTICE
        )
        flags |= NOT_FINITE * (not abs(rewards[i]) < np.inf)
        cells[i] = key
        location_flags[i] = flags
        invalid_count += int(flags != 0)
        unsafe_part_count += int(is_unsafe_part(cell_count, key))
    return invalid_count, unsafe_part_count


@inline
def _find_slot(
    table: np.ndarray, shift: np.uint64, successors: np.ndarray, row_start: int, code: int
) -> np.uint64:
    """Return the slot of `code` in a hash table of positions in `successors`, or a free slot.

    Positions before `row_start` count as free, so the table is never cleared.
    """
    slot = (np.uint64(code) * GOLDEN_GAMMA) >> shift
    while table[slot] >= row_start and successors[np.uint64(table[slot])] != code:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


def create_hash_table(max_row_length: int) -> tuple[np.ndarray, np.uint64]:
    """Return an empty table for rows of at most this length, and the shift of its hash."""
    bits = int(max_row_length).bit_length() + 2
    return np.full(1 << bits, -1, np.int64), np.uint64(64 - bits)


@jit
def find_first_occurrences(
    codes: np.ndarray, weights: np.ndarray, table: np.ndarray, shift: np.uint64, out: np.ndarray
) -> int:
    """Write to `out` the first index of each code that is not skipped, and return their number."""
    count = 0
    for i in range(len(codes)):
        if weights[i] >= 0:
            slot = _find_slot(table, shift, codes, 0, codes[i])
            if table[slot] < 0:
                table[slot] = out[count] = i
                count += 1
    return count


@jit
def aggregate_transitions(
    codes: np.ndarray,
    rewards: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    available: np.ndarray,
    table: np.ndarray,
    shift: np.uint64,
    deviations: np.ndarray,
    out: tuple[np.ndarray, ...],
) -> int:
    """Make a row of each group of samples in each pass, and return the number of transitions.

    `codes` and `rewards` are (passes, n), and `weights` is (n,). Group g is the samples from
    `offsets[g]` to `offsets[g + 1]`. A row that is not `available` (groups · passes) stays empty.
    `deviations` is a buffer as long as the largest group. `out` receives the length of each row,
    and the successor, probability and mean reward of each transition.
    """
    lengths, successors, probabilities, means = out
    size = row = 0
    for group in range(len(offsets) - 1):
        for pass_index in range(len(codes)):
            start = size
            total = 0.0
            end = offsets[group + 1] if available[row] else offsets[group]
            for i in range(np.uint64(offsets[group]), np.uint64(end)):
                code = codes[pass_index, i]
                reward = rewards[pass_index, i]
                weight = weights[i]
                if weight < 0:
                    continue
                total += weight
                slot = _find_slot(table, shift, successors, start, code)
                position = table[slot]
                if position < start:
                    table[slot] = size
                    successors[size] = code
                    probabilities[size] = weight
                    means[size] = reward
                    deviations[size - start] = 0
                    size += 1
                else:
                    # Deviations from the first reward are summed, so that a constant stays exact.
                    probabilities[np.uint64(position)] += weight
                    deviation = reward - means[np.uint64(position)]
                    deviations[np.uint64(position - start)] += weight * deviation
            for k in range(start, size):
                if probabilities[k] > 0:
                    means[k] += deviations[k - start] / probabilities[k]
                    probabilities[k] /= total
            lengths[row] = size - start
            row += 1
    return size


@jit
def merge_successors(
    lengths: np.ndarray,
    successors: np.ndarray,
    extra_offsets: np.ndarray,
    extra_successors: np.ndarray,
    sink_masks: np.ndarray,
    sinks: np.ndarray,
    table: np.ndarray,
    shift: np.uint64,
    merged: np.ndarray,
    positions: np.ndarray,
) -> int:
    """Append to each non-empty row the successors that it lacks, and return the total length.

    Row r is offered the `extra_successors` from `extra_offsets[r]` to `extra_offsets[r + 1]`, and
    `sinks[j]` if `sink_masks[j, r]`. `lengths` is updated, `merged` receives the rows, and
    `positions` the index in `merged` of each of `successors`.
    """
    size = index = 0
    for row in range(len(lengths)):
        if lengths[row] == 0:
            continue
        start = size
        for _ in range(lengths[row]):
            table[_find_slot(table, shift, merged, start, successors[index])] = size
            merged[size] = successors[index]
            positions[index] = size
            index += 1
            size += 1
        end = extra_offsets[row + 1]
        for k in range(extra_offsets[row], end + len(sinks)):
            if k < end or sink_masks[k - end, row]:
                code = extra_successors[k] if k < end else sinks[k - end]
                if table[_find_slot(table, shift, merged, start, code)] < start:
                    merged[size] = code
                    size += 1
        lengths[row] = size - start
    return size
