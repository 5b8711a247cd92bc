"""Steps from the points of a batch of states, and aggregates the results."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from abstraction.building import points
from abstraction.building.aggregation import (
    SKIP,
    aggregate_transitions,
    create_hash_table,
    encode_successors,
    find_first_occurrences,
)
from abstraction.building.batches import RepresentativePoints, StateBatch, TransitionBatch
from abstraction.building.numbering import StateCodec
from abstraction.model.labels import LabelEvaluator
from abstraction.model.states import StateKind, decode_keys
from abstraction.partition.binning import OFF_LATTICE
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import NOT_TAKEN, Simulator, StepBatch

BLOCK_SAMPLES = 2**15  # in memory at once, so that they stay in the processor's cache


class SamplingConfig(Protocol):
    """What a task reads of a `Sampler`."""

    grid: Grid
    labels: LabelEvaluator
    seed: int
    action_count: int
    samples: int
    random_samples: int | None
    enumerates: bool
    unit_points: np.ndarray

    @property
    def samples_per_state(self) -> int: ...


class _Steps(NamedTuple):
    """Weighted steps. Each group of points gives one choice in each pass."""

    offsets: np.ndarray  # (groups + 1,): the first point of each group
    weights: np.ndarray  # (points,)
    codes: np.ndarray  # (passes, points)
    rewards: np.ndarray  # (passes, points)


class SamplingTask:
    """The state of one call of `Sampler.sample`."""

    def __init__(self, sampler: SamplingConfig, simulator: Simulator) -> None:
        self.sampler = sampler
        self.simulator = simulator
        self.grid = sampler.grid
        self.labels = sampler.labels
        self.point_count = sampler.unit_points.shape[1]  # of each state
        self.codec = StateCodec(self.grid, len(self.labels))
        self._candidates: list[tuple[np.ndarray, np.ndarray]] = []
        self.step_count = 0
        self.random_choice_count = 0
        self._buffers: dict[str, np.ndarray] = {}

    def sample(self, states: StateBatch) -> TransitionBatch:
        """Sample `states`, one block at a time."""
        kinds, cells = decode_keys(self.grid, states.keys)
        boxes = points.get_sampling_boxes(
            self.grid, cells.clip(0), self.simulator.source.dtype, self.simulator.noise_size
        )
        size = max(BLOCK_SAMPLES // self.sampler.samples_per_state, 1)
        blocks = [slice(i, i + size) for i in range(0, len(kinds), size)]
        results = [self._sample_block(states.select(b), kinds[b], boxes[b]) for b in blocks]
        arrays = map(np.concatenate, zip(*results, strict=True))
        counts = self.step_count, self.random_choice_count
        return TransitionBatch._make([*arrays, self._select_representatives(), *counts])

    def encode_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return the code of the state of each cell that has the label set of its centre."""
        if not self.labels:
            return cells
        distinct, inverse = np.unique(cells, return_inverse=True)
        return self.codec.encode(distinct, self.labels(self.grid.centres(distinct)))[inverse]

    def _sample_block(
        self, states: StateBatch, kinds: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the arrays of a `TransitionBatch`."""
        sampler = self.sampler
        simulator = self.simulator
        shape = len(sampler.unit_points), len(kinds) * self.point_count
        drawn = self._get_buffer("points", shape, np.float64)
        points.scale_points(
            sampler.unit_points, sampler.samples, boxes, states.keys, sampler.seed, drawn
        )
        observations = self.grid.to_observations(drawn[: len(self.grid.axes)])
        noise = drawn[len(self.grid.axes) :]
        weights, unsafe = self._compute_weights(states, kinds, observations)
        if simulator.restricts_actions:
            self._move_points_into_states(states, observations, weights)
            allowed = _restrict_actions(simulator.allowed(observations), weights)
            # Where no action is allowed the episode is over, so all actions lead to `done`.
            available = allowed | ~allowed.any(axis=1, keepdims=True)
        else:
            first_points = np.arange(0, weights.size, self.point_count) + weights.argmax(axis=1)
            allowed = simulator.allowed(observations.take(first_points, axis=1))
            available = np.ones_like(allowed)
            self._move_points_into_states(states, observations, weights)

        if sampler.enumerates:
            steps = self._enumerate_steps(observations)
        elif sampler.random_samples:
            taken = allowed if simulator.restricts_actions else available
            steps = self._sample_adaptively(observations, taken, sampler.random_samples)
        else:
            steps = self._sample_steps(observations, noise, weights.ravel(), allowed)
        return *self._aggregate(steps, available), allowed, unsafe

    def _compute_weights(
        self, states: StateBatch, kinds: np.ndarray, observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (states, points) weights, 0 for corners, and which states are unsafe.

        The state of a cell stands for its safe part, if it has one, so points of the other part
        are skipped. The start, and an unsafe part without points, get their representative.
        """
        samples = self.sampler.samples
        weights = self._get_buffer("weights", (len(kinds), self.point_count), np.float64)
        weights[:, :samples] = 1
        weights[:, samples:] = 0
        safe = self.simulator.is_safe(observations).reshape(weights.shape)
        if safe.all() and kinds.min() == StateKind.CELL:
            return weights, np.zeros(len(kinds), bool)

        is_part = kinds == StateKind.UNSAFE_PART
        unsafe = is_part | ~safe.any(axis=1)
        inside = safe != unsafe[:, None]
        is_empty = ~inside[:, :samples].any(axis=1)
        for i in np.flatnonzero((kinds == StateKind.START) | (is_empty & is_part)):
            point = states.representatives[i, :, None].copy()
            observations[:, i * self.point_count : (i + 1) * self.point_count] = point
            unsafe[i] = not self.simulator.is_safe(point)[0]
            inside[i] = True
            is_empty[i] = False
        weights[is_empty] = 1  # only corners are inside, so they count as samples
        weights[~inside] = SKIP
        return weights, unsafe

    def _move_points_into_states(
        self, states: StateBatch, observations: np.ndarray, weights: np.ndarray
    ) -> None:
        """Move each sample whose label set is not its state's onto one whose set is.

        It keeps its noise, so a small part of a cell gets as many steps as a whole cell. If no
        sample has the label set, all move to the representative. Corners stay: they are for safety.
        """
        if not self.labels or self.grid.exact:
            return
        values = self.labels(observations).T.reshape(-1, *weights.shape)
        matches = (values == states.label_values.T[:, :, None]).all(axis=0)
        mismatches = (weights > 0) & ~matches
        for i in np.flatnonzero(mismatches.any(axis=1)):
            targets = i * self.point_count + np.flatnonzero(mismatches[i])
            sources = i * self.point_count + np.flatnonzero((weights[i] > 0) & matches[i])
            if len(sources):
                observations[:, targets] = observations[:, np.resize(sources, len(targets))]
            elif not np.isnan(states.representatives[i, 0]):
                observations[:, targets] = states.representatives[i, :, None]

    def _enumerate_steps(self, observations: np.ndarray) -> _Steps:
        """Take each outcome of the discrete noise once."""
        offsets, observations, actions, noise, weights = self.simulator.outcomes(observations)
        return _Steps(offsets, weights, *self._step(observations, actions[None], noise, weights))

    def _sample_steps(
        self, observations: np.ndarray, noise: np.ndarray, weights: np.ndarray, allowed: np.ndarray
    ) -> _Steps:
        """Take each action from each point."""
        action_count = self.sampler.action_count
        actions = self._get_buffer("actions", (action_count, len(weights)), np.int32)
        actions[:] = np.arange(action_count, dtype=np.int32)[:, None]
        if self.simulator.restricts_actions:
            actions[~np.repeat(allowed.T, self.point_count, axis=1) | (weights < 0)] = NOT_TAKEN
        offsets = np.arange(0, len(weights) + 1, self.point_count)
        return _Steps(offsets, weights, *self._step(observations, actions, noise, weights))

    def _sample_adaptively(
        self, observations: np.ndarray, taken: np.ndarray, random_samples: int
    ) -> _Steps:
        """Sample each choice, and sample further those whose steps had different results."""

        def step(choices: np.ndarray, count: int) -> list[np.ndarray]:
            state_indices, actions = np.divmod(choices.repeat(count), self.sampler.action_count)
            actions = np.where(taken[state_indices, actions], actions, NOT_TAKEN).astype(np.int32)
            sources = observations.take(state_indices, axis=1)
            noise = np.empty((0, len(actions)))
            results = self._step(sources, actions[None], noise, np.ones(len(actions)))
            return [result.reshape(-1, count).copy() for result in results]

        first_count = self.sampler.samples
        codes, rewards = step(np.arange(taken.size), first_count)
        is_random = ((codes != codes[:, :1]) | (rewards != rewards[:, :1])).any(axis=1)
        self.random_choice_count += int(is_random.sum())
        counts = np.where(is_random, random_samples, first_count)
        if counts.max() > first_count:
            choices = np.flatnonzero(is_random)
            extra_codes, extra_rewards = step(choices, random_samples - first_count)
            positions = np.repeat((choices + 1) * first_count, random_samples - first_count)
            codes = np.insert(codes, positions, extra_codes.ravel())
            rewards = np.insert(rewards, positions, extra_rewards.ravel())
        offsets = np.r_[0, np.cumsum(counts)]
        return _Steps(offsets, np.ones(codes.size), codes.reshape(1, -1), rewards.reshape(1, -1))

    def _step(
        self, observations: np.ndarray, passes: np.ndarray, noise: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes of the successors, and the rewards, for each row of actions."""
        codes = self._get_buffer("codes", passes.shape, np.int64)
        rewards = self._get_buffer("rewards", passes.shape, np.float64)
        successors = self._get_buffer("successors", observations.shape, np.float64)
        status, location_flags = self._get_buffer("bytes", (2, passes.shape[1]), np.uint8)
        for actions, pass_codes, pass_rewards in zip(passes, codes, rewards, strict=True):
            steps = StepBatch(successors, pass_rewards, status)
            self.simulator.step(observations, actions, noise, steps)
            self.grid.locate(successors, (pass_codes, location_flags))
            invalid_count, unsafe_part_count = encode_successors(
                pass_codes, location_flags, status, pass_rewards, self.grid.n_cells
            )
            for i in np.flatnonzero(location_flags * (weights >= 0))[:1] if invalid_count else ():
                is_off_lattice = location_flags[i] == OFF_LATTICE
                cause = "is off the lattice" if is_off_lattice else "is NaN or infinite"
                raise steps.invalid(i, observations, actions, cause)
            if self.labels:
                # A skipped step may be invalid, and must not reach the user's function.
                valid = np.flatnonzero(weights >= 0) if invalid_count else slice(None)
                values = self.labels(successors[:, valid], status[valid])
                pass_codes[valid] = self.codec.encode(pass_codes[valid], values)
            if self.labels or unsafe_part_count:
                self._record_candidates(pass_codes, successors, weights)
        is_restricted = self.simulator.restricts_actions
        self.step_count += int(np.count_nonzero(passes >= 0)) if is_restricted else passes.size
        return codes, rewards

    def _record_candidates(
        self, codes: np.ndarray, successors: np.ndarray, weights: np.ndarray
    ) -> None:
        """Keep the first observation of each distinct successor of a pass."""
        table = create_hash_table(len(codes) // 2)  # it has more slots than there are codes
        indices = self._get_buffer("first indices", codes.shape, np.int64)
        indices = indices[: find_first_occurrences(codes, weights, *table, indices)]
        self._candidates.append((codes[indices], successors[:, indices].T))

    def _select_representatives(self) -> RepresentativePoints:
        """Return the first observation in each state that does not contain its cell's centre."""
        if not self._candidates:
            return {}
        codes, observations = map(np.concatenate, zip(*self._candidates, strict=True))
        codes, first = np.unique(codes, return_index=True)
        kinds, cells = decode_keys(self.grid, self.codec.decode(codes)[0])
        is_partial = kinds == StateKind.UNSAFE_PART
        is_cell = kinds == StateKind.CELL
        is_partial[is_cell] = self.encode_cells(cells[is_cell]) != codes[is_cell]
        return dict(zip(codes[is_partial].tolist(), observations[first[is_partial]], strict=True))

    def _aggregate(self, steps: _Steps, available: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the length of each choice, and the successors, probabilities and rewards."""
        lengths = np.empty(available.size, np.int32)
        out = [
            self._get_buffer(f"output {i}", (steps.codes.size,), dtype)
            for i, dtype in enumerate((np.int64, np.float64, np.float64))
        ]
        max_group_size = int(np.diff(steps.offsets).max())
        count = aggregate_transitions(
            steps.codes,
            steps.rewards,
            steps.weights,
            steps.offsets,
            available.ravel(),
            *create_hash_table(max_group_size),
            np.empty(max_group_size),
            (lengths, *out),
        )
        return lengths, *(array[:count].copy() for array in out)

    def _get_buffer(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return an array that all blocks share, since new memory is slow to touch."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, dtype)
        return self._buffers[name][:size].reshape(shape)


def _restrict_actions(allowed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the actions of each state, from those `allowed` at its points.

    They are those that all its points allow, so that a policy takes no other on the real
    environment. If there are none, those of its first point are used, and the (states, points)
    `weights` of the points that do not allow them are set to `SKIP`.
    """
    allowed = allowed.reshape(*weights.shape, -1)
    if allowed.all():
        return allowed[:, 0].copy()
    has_action = (weights >= 0) & allowed.any(axis=2)
    common = (allowed | ~has_action[..., None]).all(axis=1)
    first = allowed[np.arange(len(weights)), has_action.argmax(axis=1)]
    actions = np.where(common.any(axis=1, keepdims=True), common, first)
    actions &= has_action.any(axis=1, keepdims=True)
    weights[~(allowed | ~actions[:, None]).all(axis=2)] = SKIP
    weights[(weights == 0) & (weights.max(axis=1, keepdims=True) == 0)] = 1  # only corners remain
    return actions
