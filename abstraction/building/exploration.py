"""Samples states breadth first, and assembles their transitions into an MDP."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from abstraction.building.batches import RepresentativePoints, StateBatch, TransitionBatch
from abstraction.building.numbering import StateCodec, StateNumbering
from abstraction.building.probing import find_face_failures
from abstraction.building.sampling import TASK_SAMPLES, Sampler
from abstraction.building.sizing import BYTES_PER_TRANSITION, MemoryBudget
from abstraction.building.start import StartSamples
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import SINKS, StateKind, decode_keys, encode_keys
from abstraction.utils.parallel import WorkerPool

if TYPE_CHECKING:
    from tqdm import tqdm

POSSIBLE_FAN_OUT = 64  # the initial capacity of a choice for transitions of probability 0


class Exploration:
    """One pass over the states. They are sampled in the order of their indices.

    Parameters
    ----------
    sampler : Sampler
    starts : StartSamples
    reachable : bool
        Whether to model only the states that the start reaches, and not every cell.
    memory_budget : MemoryBudget
    """

    def __init__(
        self, sampler: Sampler, starts: StartSamples, reachable: bool, memory_budget: MemoryBudget
    ) -> None:
        self.sampler = sampler
        self.starts = starts
        self.reachable = reachable
        self.memory_budget = memory_budget
        grid = sampler.grid
        cell_values = None if reachable else self._evaluate_centres(np.arange(grid.n_cells))
        self.numbering = StateNumbering(grid, len(sampler.labels), cell_values)
        self.representatives: RepresentativePoints = {}
        self.sample_count = 0
        self.random_choice_count = 0

        state_capacity = max(len(self.numbering), 2**16) + 2**10
        choice_capacity = state_capacity * sampler.action_count
        capacity = min(
            state_capacity * sampler.samples_per_state + choice_capacity * POSSIBLE_FAN_OUT,
            memory_budget.available_bytes // BYTES_PER_TRANSITION,
        )
        self.indptr = GrowableArray(np.int64, choice_capacity)
        self.indptr.extend(np.zeros(1))
        self.successors = GrowableArray(np.int32, capacity)
        self.probabilities = GrowableArray(np.float64, capacity)
        self.rewards = GrowableArray(np.float64, capacity)
        self.allowed = GrowableArray(bool, choice_capacity)
        self.unsafe = GrowableArray(bool, state_capacity)

    def build_mdp(self, pool: WorkerPool, bar: "tqdm") -> SparseMDP:
        """Sample all states. Call it once."""
        sampler = self.sampler
        numbering = self.numbering
        start_states, start_probabilities = self._add_sampled_starts()
        possible_starts = self._add_possible_starts(start_states)
        self._sample_states(numbering.cell_codes, pool, bar)
        self._append_sinks(len(SINKS))
        while len(frontier := numbering.pop_new_codes()):
            self._sample_states(frontier, pool, bar)

        source = sampler.simulator.source
        states = numbering.create_space(source, self.starts.point, sampler.labels.labels)
        start = np.zeros(len(states))
        start[start_states] = start_probabilities
        labels = states.get_label_masks()
        labels["unsafe"] |= self.unsafe.finish()
        mdp = SparseMDP(
            states,
            self.indptr.finish(),
            self.successors.finish(),
            self.probabilities.finish(),
            self.rewards.finish(),
            start,
            self.allowed.finish().reshape(len(states), -1),
            labels,
            n_samples=self.sample_count,
            exact=sampler.exact and self.starts.is_constant,
        )
        if sampler.encloser is None:
            return mdp if sampler.grid.exact else _add_face_failures(mdp, sampler, pool)
        if possible_starts is not None:
            possible_starts = np.bincount(possible_starts, minlength=len(states)) > 0
        assumptions = sampler.encloser.assumptions
        return replace(mdp, proved=True, assumptions=assumptions, possible_starts=possible_starts)

    def _evaluate_centres(self, cells: np.ndarray) -> np.ndarray:
        """Return the (cells, labels) truth values at the centres of `cells`."""
        labels = self.sampler.labels
        values = np.zeros((len(cells), len(labels)), bool)
        for first in range(0, len(cells) if labels else 0, TASK_SAMPLES):
            rows = slice(first, first + TASK_SAMPLES)
            values[rows] = labels(self.sampler.grid.centres(cells[rows]))
        return values

    def _add_sampled_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the initial states and their probabilities."""
        observations = self.starts.observations
        codes = self.numbering.codec.encode(self.starts.keys, self.sampler.labels(observations))
        codes, first, counts = np.unique(codes, return_index=True, return_counts=True)
        self.representatives |= zip(codes.tolist(), observations[:, first].T, strict=True)
        return self.numbering.add_codes(codes), counts / counts.sum()

    def _add_possible_starts(self, start_states: np.ndarray) -> np.ndarray | None:
        """Return the states in which an episode can start, or None if they are not known."""
        sampler = self.sampler
        if sampler.encloser is None:
            return None
        # A start with a state of its own is enclosed as a point. Others must lie in a cell's box.
        if self.starts.point is not None and not sampler.simulator.start_noise_size:
            return start_states
        support = sampler.encloser.enclose_starts()
        if support.may_leave[0]:
            return None
        states = self.numbering.add(support.cells, self._evaluate_centres(support.cells))
        sinks = encode_keys(sampler.grid, [StateKind.UNSAFE])[support.may_be_unsafe]
        return np.r_[start_states, states, self.numbering.add_codes(sinks)]

    def _sample_states(self, codes: np.ndarray, pool: WorkerPool, bar: "tqdm") -> None:
        """Append the choices of the next states, which have `codes`."""
        is_sink = np.zeros(len(codes), bool)
        if self.sampler.labels:
            kinds = decode_keys(self.sampler.grid, self.numbering.codec.decode(codes)[0])[0]
            is_sink = kinds < len(SINKS)
        first_state = self.unsafe.size
        indices = np.flatnonzero(~is_sink)
        bar.total = (bar.total or 0) + len(indices)
        # A task has consecutive states, so the sinks with labels separate tasks.
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        chunks = [chunk for run in runs for chunk in self.sampler.split_tasks(run)]
        results = pool.map(self.sampler.sample, self._iter_tasks(codes, chunks))
        for chunk, (batch, codec) in zip(chunks, results, strict=True):
            self._append_sinks(first_state + chunk[0] - self.unsafe.size)
            self._append(self._number_successors(batch, codec))
            bar.update(len(chunk))
            if self.reachable:
                fan_out = self.successors.size / self.indptr.size
                self.memory_budget.check_growth(len(self.numbering), fan_out)
        self._append_sinks(first_state + len(codes) - self.unsafe.size)

    def _iter_tasks(
        self, codes: np.ndarray, chunks: list[np.ndarray]
    ) -> Iterator[tuple[StateBatch]]:
        variable_count = len(self.sampler.simulator.source.variables)
        # The first states of a complete grid contain their centres. Ignoring the representatives
        # that are found meanwhile keeps the result independent of the number of workers.
        known = {} if codes is self.numbering.cell_codes else self.representatives
        for chunk in chunks:
            representatives = np.full((len(chunk), variable_count), np.nan)
            for i, code in enumerate(codes[chunk].tolist() if known else ()):
                if code in known:
                    representatives[i] = known[code]
            yield (StateBatch(*self.numbering.codec.decode(codes[chunk]), representatives),)

    def _number_successors(self, batch: TransitionBatch, codec: StateCodec) -> TransitionBatch:
        """Replace the codes of a task's `codec` by state indices."""
        convert = self.numbering.codec.convert
        codes = convert(np.fromiter(batch.representatives, np.int64), codec)
        for code, point in zip(codes.tolist(), batch.representatives.values(), strict=True):
            self.representatives.setdefault(code, point)
        return batch._replace(successors=self.numbering.add_codes(convert(batch.successors, codec)))

    def _append(self, batch: TransitionBatch) -> None:
        self.indptr.extend(self.successors.size + np.cumsum(batch.lengths, dtype=np.int64))
        self.successors.extend(batch.successors)
        self.probabilities.extend(batch.probabilities)
        self.rewards.extend(batch.rewards)
        self.allowed.extend(batch.allowed.ravel())
        self.unsafe.extend(batch.unsafe)
        self.sample_count += batch.sample_count
        self.random_choice_count += batch.random_choice_count

    def _append_sinks(self, count: int) -> None:
        """Append the self-loops of the next `count` states."""
        if count:
            loops = np.repeat(self.unsafe.size + np.arange(count), self.sampler.action_count)
            ones = np.ones(len(loops), np.int32)
            flags = np.zeros(len(loops), bool), np.zeros(count, bool)
            self._append(TransitionBatch(ones, loops, ones, 0 * ones, *flags, {}, 0))


def _add_face_failures(mdp: SparseMDP, sampler: Sampler, pool: WorkerPool) -> SparseMDP:
    choices, successors, sample_count = find_face_failures(mdp, sampler, pool)
    mdp = replace(mdp, n_samples=mdp.n_samples + sample_count)
    if not len(choices):
        return mdp
    row_ends = mdp.indptr[choices + 1]
    return replace(
        mdp,
        indptr=mdp.indptr + np.cumsum(np.bincount(choices + 1, minlength=len(mdp.indptr))),
        successors=np.insert(mdp.successors, row_ends, successors),
        probabilities=np.insert(mdp.probabilities, row_ends, 0),
        rewards=np.insert(mdp.rewards, row_ends, 0),
    )


class GrowableArray:
    """An array that grows at its end. Capacity that is never written takes no memory."""

    def __init__(self, dtype: DTypeLike, capacity: int) -> None:
        self.array: np.ndarray = np.empty(capacity, dtype)
        self.size = 0

    def extend(self, values: np.ndarray) -> None:
        """Append `values`."""
        end = self.size + len(values)
        if end > len(self.array):
            larger = np.empty(2 * end, self.array.dtype)
            larger[: self.size] = self.array[: self.size]
            self.array = larger
        self.array[self.size : end] = values
        self.size = end

    def finish(self) -> np.ndarray:
        """Release the unused capacity, and return the array."""
        self.array.resize(self.size, refcheck=False)
        return self.array
