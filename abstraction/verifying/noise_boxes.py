"""The general path: enclose each choice on each box of a partition of the noise."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from abstraction.enclosure.dynamics import Outcome, StepEnclosure
from abstraction.utils.memory import require_bytes
from abstraction.verifying import events
from abstraction.verifying.noise_partition import NoiseBoxes, partition_noise
from abstraction.verifying.successor_sets import SuccessorSets
from abstraction.verifying.system import System, TaskRunner, compute_hulls, reduce_paths
from abstraction.verifying.transitions import ChoiceBounds, Continuation, split_cells

ENCLOSURE_BUDGET = 2**21  # boxes of all choices, which the number for each choice aims at
MIN_BOXES_PER_CHOICE = 8
MAX_BOXES_PER_CHOICE = 1024
START_BOX_COUNTS = (2**14, 2**20)  # the range of the budget, which follows the number of cells
CHUNK_BOX_COUNT = 2**18
MIN_BATCH_SIZE = 2**12
BYTES_PER_BOX = 20
LARGE_BOX_CELL_COUNT = 1024
# On an exact grid, a box with several successors is bisected while it is heavier than this...
MIN_BISECTED_WEIGHT = 2.0**-40
# ...and the batch has used fewer than this many enclosures.
BISECTION_BUDGET = 2**21
REWARD_RESOLUTION = 16  # the range of the rewards counts as this many cells

# From the sources (n,) and their noise boxes to the paths, and the index in n of each path.
type PathEncloser = Callable[[np.ndarray, NoiseBoxes], "_Paths"]


class _Paths(NamedTuple):
    sets: np.ndarray  # (paths,): the index of each path's successor set
    targets: np.ndarray  # (3, paths), as `SuccessorSets.from_paths` takes them
    rewards: np.ndarray  # (2, paths), or (0, paths) if no reward is needed


class _Batch(NamedTuple):
    """Successor sets before their compression."""

    choices: np.ndarray  # (sets,)
    weights: np.ndarray  # (sets,)
    paths: _Paths

    @classmethod
    def concatenate(cls, batches: list["_Batch"]) -> "_Batch":
        offsets = np.cumsum([0] + [len(batch.choices) for batch in batches[:-1]])
        parts = [
            (batch.choices, batch.weights, batch.paths.sets + offset, *batch.paths[1:])
            for batch, offset in zip(batches, offsets, strict=True)
        ]
        choices, weights, *paths = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        return cls(choices, weights, _Paths(*paths))

    def compress(self, choice_count: int) -> SuccessorSets:
        return SuccessorSets.from_paths(choice_count, self.choices, self.weights, *self.paths[:2])


class NoiseBoxTransitions:
    """`Transitions` for any kernel that can be enclosed.

    Parameters
    ----------
    system : System
    runner : TaskRunner
    noise_level : int, default 0
        Each level doubles the number of noise boxes, and their budget.
    density : float, default 1
        A factor on the number of intervals on each noise axis, within that budget.

    Attributes
    ----------
    successor_sets : list of SuccessorSets
        One for each chunk. Its choices are ordered by action, and then by cell.

    Raises
    ------
    TooLargeError
        If the successor sets would not fit in memory.
    """

    method = "noise boxes"

    def __init__(
        self, system: System, runner: TaskRunner, noise_level: int = 0, density: float = 1.0
    ) -> None:
        grid = system.grid
        self._system = system
        choice_count = grid.n_cells * system.action_count
        budget = np.clip(
            ENCLOSURE_BUDGET / choice_count, MIN_BOXES_PER_CHOICE, MAX_BOXES_PER_CHOICE
        )
        noise_size = system.functions.noise_size
        self._noise = partition_noise(
            partial(_respond_to_step, system),
            len(system.probes[1]),
            noise_size,
            grid,
            budget * 2**noise_level,
            density * 2 ** (noise_level / max(noise_size, 1)),
        )
        box_count = self._noise.starts.shape[1]
        require_bytes(
            choice_count * (box_count * BYTES_PER_BOX + 24) + 64 * grid.n_cells,
            f"bounds on the grid {grid}, with {box_count:,} noise boxes for each choice,",
            "reduce `Axis.cells`",
        )
        batch_size = max(CHUNK_BOX_COUNT // system.action_count, MIN_BATCH_SIZE)
        self.chunks = split_cells(grid.n_cells, max(batch_size // box_count, 1))
        successor_sets, self._rewards = zip(
            *runner.map(self._enclose_chunk, self.chunks), strict=True
        )
        self.events = np.unique(np.concatenate([np.unique(item.events) for item in successor_sets]))
        self.successor_sets = [item.index_events(self.events) for item in successor_sets]

    def _enclose_chunk(self, chunk: slice) -> tuple[SuccessorSets, np.ndarray]:
        system = self._system
        cells = np.arange(chunk.start, chunk.stop)
        box_cells, lower, upper = system.get_boxes(cells)
        box_counts = np.bincount(box_cells, minlength=len(cells))
        first_boxes = np.cumsum(box_counts) - box_counts
        cell_indices = system.grid.indices(cells)

        def enclose_paths(action: int, sources: np.ndarray, noise: NoiseBoxes) -> _Paths:
            # A cell of a periodic axis can consist of several boxes.
            counts = box_counts[sources]
            sets = np.repeat(np.arange(len(sources)), counts)
            offsets = np.repeat(first_boxes[sources] - (np.cumsum(counts) - counts), counts)
            boxes = offsets + np.arange(len(sets))
            noise_lower, noise_upper = noise.get_bounds()
            paths = system.dynamics.enclose_step(
                lower.take(boxes, axis=1),
                upper.take(boxes, axis=1),
                action,
                noise_lower.take(sets, axis=1),
                noise_upper.take(sets, axis=1),
                rewards=system.reward_name is not None,
            )
            sets = sets[paths.box_index]
            targets = _encode_targets(system, paths, cell_indices.take(sources[sets], axis=1))
            if system.reward_name is None:
                return _Paths(sets, targets, np.empty((0, len(sets))))
            return _Paths(sets, targets, system.get_signed_rewards(paths))

        batches = []
        for action in range(system.action_count):
            batch = _enclose_sets(system, partial(enclose_paths, action), len(cells), self._noise)
            batches.append(batch._replace(choices=batch.choices + action * len(cells)))
        batch = _Batch.concatenate(batches)
        choice_count = system.action_count * len(cells)
        successor_sets = batch.compress(choice_count)
        rewards = _sum_rewards(batch, choice_count, successor_sets.relative_error)
        return successor_sets, self._split_actions(rewards)

    def _split_actions(self, values: np.ndarray) -> np.ndarray:
        """From (channels, choices) to (actions, channels, cells)."""
        action_count = self._system.action_count
        shape = (len(values), action_count, values.shape[1] // action_count)
        return np.ascontiguousarray(values.reshape(shape).swapaxes(0, 1))

    def get_rewards(self, chunk_index: int) -> np.ndarray:
        """See `Transitions.get_rewards`."""
        return self._rewards[chunk_index]

    def bound_expectations(self, continuation: Continuation) -> ChoiceBounds:
        """See `Transitions.bound_expectations`."""
        return partial(self._bound_chunk, continuation, False)

    def bound_supports(self, continuation: Continuation) -> ChoiceBounds:
        """See `Transitions.bound_supports`."""
        return partial(self._bound_chunk, continuation, True)

    def _bound_chunk(
        self, continuation: Continuation, support_only: bool, index: int
    ) -> np.ndarray:
        shape = self._system.grid.shape
        values = self.successor_sets[index].bound_values(shape, continuation, support_only)
        return self._split_actions(values)


def enclose_start(system: System) -> tuple[SuccessorSets, np.ndarray]:
    """Enclose the start distribution as the successor sets of a single choice.

    Returns
    -------
    successor_sets : SuccessorSets
    events : ndarray of int64
        The event codes that `successor_sets.events` indexes.
    """
    dynamics = system.dynamics

    def respond(probes: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return _get_responses(dynamics.enclose_start(noise, noise), len(probes))

    def enclose_paths(sources: np.ndarray, noise: NoiseBoxes) -> _Paths:
        paths = dynamics.enclose_start(*noise.get_bounds())
        targets = _encode_targets(system, paths, np.zeros(paths.lower.shape, np.int64))
        return _Paths(paths.box_index, targets, np.empty((0, len(paths.box_index))))

    noise_size = system.functions.start_noise_size
    box_count = np.clip(4 * system.grid.n_cells, *START_BOX_COUNTS)
    noise = partition_noise(respond, 8, noise_size, system.grid, box_count, density=16)
    successor_sets = _enclose_sets(system, enclose_paths, 1, noise).compress(1)
    codes = np.unique(successor_sets.events)
    return successor_sets.index_events(codes), codes


def estimate_support(system: System) -> float:
    """Estimate the mean number of cells and terminal states that a choice can reach."""
    _, actions = system.probes
    cells = np.random.default_rng(0).integers(system.grid.n_cells, size=len(actions))
    box_cells, lower, upper = system.get_boxes(cells)
    counts = []
    for action in set(actions.tolist()):
        paths = system.dynamics.enclose_step(lower, upper, action)
        sources = box_cells[paths.box_index]
        targets = _encode_targets(system, paths, system.grid.indices(cells[sources]))
        sizes = (system.grid.indices(targets[1]) + 1).prod(axis=0)
        counts.append(np.minimum(np.bincount(sources, sizes), system.grid.n_cells + 3))
    return float(np.concatenate(counts).mean())


def _enclose_sets(
    system: System, enclose_paths: PathEncloser, source_count: int, partition: NoiseBoxes
) -> _Batch:
    """Enclose each source on each noise box. On an exact grid, bisect the undecided boxes."""
    box_count = partition.starts.shape[1]
    sources = np.arange(source_count).repeat(box_count)
    noise = partition.select(np.tile(np.arange(box_count), source_count))
    budget = BISECTION_BUDGET if system.grid.exact and len(noise.starts) else 0
    batches: list[_Batch] = []
    while True:
        paths = _complete_paths(system, enclose_paths(sources, noise), len(sources))
        weights = noise.get_weights()
        is_split = np.zeros(len(sources), bool)
        if budget > 0:
            representatives = np.empty((3, len(sources)), np.int64)
            representatives[:, paths.sets] = paths.targets
            differs = (paths.targets != representatives[:, paths.sets]).any(axis=0)
            is_split[paths.sets[differs | (paths.targets[1] > 0)]] = True
            is_split &= weights > MIN_BISECTED_WEIGHT
            budget -= 2 * int(is_split.sum())
        if budget < 0 or not is_split.any():
            return _Batch.concatenate([*batches, _Batch(sources, weights, paths)])
        is_kept = ~is_split[paths.sets]
        kept = _Paths(*(array[..., is_kept] for array in paths))
        kept = kept._replace(sets=(np.cumsum(~is_split) - 1)[kept.sets])
        batches.append(_Batch(sources[~is_split], weights[~is_split], kept))
        sources = np.tile(sources[is_split], 2)
        noise = noise.select(np.flatnonzero(is_split)).bisect()


def _complete_paths(system: System, paths: _Paths, set_count: int) -> _Paths:
    """Give each set without a path one on which anything can happen."""
    empty_sets = np.flatnonzero(np.bincount(paths.sets, minlength=set_count) == 0)
    if not len(empty_sets):
        return paths
    target = [[0], [system.grid.n_cells - 1], [events.get_unknown_code(len(system.atoms))]]
    unknown = _Paths(
        empty_sets,
        np.tile(target, len(empty_sets)),
        np.full((len(paths.rewards), len(empty_sets)), -np.inf),
    )
    return _Paths(*map(np.hstack, zip(paths, unknown, strict=True)))


def _encode_targets(system: System, paths: StepEnclosure, source_indices: np.ndarray) -> np.ndarray:
    """The box of cells and the event code of each path, of shape (3, paths)."""
    shape = np.array(system.grid.shape)[:, None]
    first, last, may_leave = system.geometry.locate_paths(paths, source_indices)
    codes = events.encode_outcomes(paths.outcome) | system.encode_atoms(paths.lower, paths.upper)
    may_continue = codes & events.NONTERMINAL != 0
    has_cells = (first <= last).all(axis=0) & may_continue
    codes |= has_cells * events.INSIDE | (may_continue & (may_leave | ~has_cells)) * events.OUTSIDE

    sizes = np.minimum(last - first + 1, shape)
    large = np.flatnonzero(has_cells & (sizes.prod(axis=0) > LARGE_BOX_CELL_COUNT))
    if len(large):
        # Large boxes are rounded outwards, so that neighbouring choices share them.
        alignment = 2 ** np.log2(np.maximum(sizes[:, large] // 8, 1)).astype(np.int64)
        stops = (last[:, large] // alignment + 1) * alignment
        stops = np.where(last[:, large] < shape, np.minimum(stops, shape), stops)
        first[:, large] -= first[:, large] % alignment
        sizes[:, large] = np.minimum(stops - first[:, large], shape)
    first = np.where(sizes == shape, 0, first)
    boxes = [
        np.ravel_multi_index(tuple(indices * has_cells), system.grid.shape, mode="wrap")
        for indices in (first, sizes - 1)
    ]
    return np.array([*boxes, codes])


def _sum_rewards(batch: _Batch, choice_count: int, relative_error: float) -> np.ndarray:
    """Lower bounds on the expected reward and its negation, of shape (2 or 0, choices)."""
    paths = batch.paths
    rewards = reduce_paths(np.minimum, np.inf, paths.sets, paths.rewards, len(batch.choices))
    terms = batch.weights * (rewards - relative_error * np.abs(rewards))
    sums = reduce_paths(np.add, 0, batch.choices, terms, choice_count)
    return np.maximum(sums, reduce_paths(np.minimum, np.inf, batch.choices, rewards, choice_count))


def _get_responses(paths: StepEnclosure, point_count: int) -> np.ndarray:
    """The next state and the safety of each point, as `partition_noise` takes them."""
    lower, upper = compute_hulls(paths, point_count)
    status = np.zeros(point_count)
    status[paths.box_index] = paths.outcome != Outcome.RUNNING
    with np.errstate(invalid="ignore"):
        return np.vstack([(lower + upper) / 2, status])


def _respond_to_step(system: System, probes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    points, actions = system.probes
    responses = np.zeros((len(points) + 2, len(probes)))
    for action in set(actions.tolist()):
        columns = np.flatnonzero(actions[probes] == action)
        states = points.take(probes[columns], axis=1)
        values = noise.take(columns, axis=1)
        has_rewards = system.reward_name is not None
        paths = system.dynamics.enclose_step(
            states, states, action, values, values, rewards=has_rewards
        )
        responses[:-1, columns] = _get_responses(paths, len(columns))
        if has_rewards:
            responses[-1, columns[paths.box_index]] = system.get_signed_rewards(paths)[0]
    rewards = np.nan_to_num(responses[-1], posinf=0, neginf=0)
    responses[-1] = rewards * (
        REWARD_RESOLUTION / max(np.ptp(rewards), np.abs(rewards).max() / 100, 1e-300)
    )
    return responses
