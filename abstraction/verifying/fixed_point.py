"""Bounds on a probability without a step bound.

Every iterate from the trivial bounds is sound. For a co-safe formula the lower bound converges
that way, but the upper bound stalls on end components; for a safety formula it is the reverse.
The stalling side therefore gets a second iteration, which starts from the value of a run that is
never decided, and overshoots slightly at each update. It is no bound until a whole sweep leaves it
unchanged. It is then inductive, and so bounds the least (or greatest) fixed point.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from abstraction.results.bounds import StopReason
from abstraction.verifying.backup import (
    LOWER,
    NEGATED_UPPER,
    PROBABILITY_LIMITS,
    RobustBackup,
    Values,
)
from abstraction.verifying.product import Memory
from abstraction.verifying.system import DeadlineError

MAX_SWEEPS = 10_000
WIDTH_CHECK_PERIOD = 8  # in sweeps
# Changes and overshoots are relative to the distance from the value of an undecided run.
RELATIVE_TOLERANCE = 1e-7
ROUNDING_TOLERANCE = 1e-12  # relative to the value itself
ABSOLUTE_TOLERANCE = 1e-18
WIDTH_TOLERANCE = 1e-5  # a change below this share of the width is negligible too
OVERSHOOT_DOUBLING_PERIOD = 64  # in sweeps, so that a slowly converging candidate ends
CANDIDATE = 2  # the row of the second iteration, after the two channels


class FixedPoint(NamedTuple):
    """The result of `iterate_bounds`.

    Attributes
    ----------
    values, actions : dict of Memory to ndarray of shape (2, cells)
    stop_reason : {"finished", "timeout", "sweeps"}
    """

    values: dict[Memory, np.ndarray]
    actions: dict[Memory, np.ndarray]
    stop_reason: StopReason


class _Iteration:
    def __init__(
        self, backup: RobustBackup, memories: Sequence[Memory], step: int, is_safety: bool
    ) -> None:
        self.backup = backup
        self.step = step
        self.undecided_value = float(is_safety)
        self.stalling_channel = LOWER if is_safety else NEGATED_UPPER
        cell_count = backup.system.grid.n_cells
        initial = np.r_[PROBABILITY_LIMITS[:, 0], self.undecided_value][:, None]
        self.values = {memory: np.tile(initial, cell_count) for memory in memories}
        self.actions = {memory: np.zeros((3, cell_count), np.int32) for memory in memories}
        self.has_candidate = True

    def get_tolerance(self, values: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(values)
        distances = np.abs(magnitudes - self.undecided_value)
        return RELATIVE_TOLERANCE * distances + ROUNDING_TOLERANCE * magnitudes + ABSOLUTE_TOLERANCE

    def update(self, memory: Memory, sweep: int) -> tuple[bool, bool]:
        """Return whether a bound moved, and whether the candidate did."""
        values = self.values[memory]
        actions = self.actions[memory]
        if self.has_candidate:
            overshoot = 2.0 ** min(sweep // OVERSHOOT_DOUBLING_PERIOD, 64)
            new_values, new_actions = self._apply_with_candidate(memory, overshoot)
        else:
            new_values, new_actions = self.backup.apply(memory, self.step, self.values)
        gains = new_values[:2] - values[:2]
        # An action changes only with a strict improvement, or the policy could stop progressing.
        is_trivial = values[:2] == PROBABILITY_LIMITS[:, :1]
        np.copyto(actions[:2], new_actions[:2], where=(gains > 0) | is_trivial)
        np.maximum(values[:2], new_values[:2], out=values[:2])

        bound = values[self.stalling_channel]
        has_candidate_moved = False
        if self.has_candidate:
            # Where the candidate is no better than the proved bound, it needs no proof.
            is_violated = (new_values[CANDIDATE] < values[CANDIDATE]) & (values[CANDIDATE] > bound)
            has_candidate_moved = bool(is_violated.any())
            np.copyto(values[CANDIDATE], new_values[CANDIDATE + 1], where=is_violated)
            bound = np.maximum(values[CANDIDATE], bound, out=values[CANDIDATE])
            actions[CANDIDATE] = new_actions[CANDIDATE]
        widths = np.abs(bound + values[1 - self.stalling_channel])
        has_moved = (gains > self.get_tolerance(values[:2]) + WIDTH_TOLERANCE * widths).any()
        return bool(has_moved), has_candidate_moved

    def _apply_with_candidate(
        self, memory: Memory, overshoot: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Back up the two channels and the candidate, and append the candidate's overshoot."""
        transitions = self.backup.transitions
        channels = (LOWER, NEGATED_UPPER, self.stalling_channel)
        continuation = self.backup.get_continuation(memory, self.step, self.values, channels)
        bound_expectations = transitions.bound_expectations(continuation)
        bound_supports = transitions.bound_supports(continuation.select_channel(CANDIDATE))

        def bound_choices(chunk_index: int) -> np.ndarray:
            bounds = bound_expectations(chunk_index)
            # The least possible value limits the overshoot, so an end component becomes constant.
            floor = bound_supports(chunk_index)
            candidate = np.maximum(bounds[:, CANDIDATE:], floor, out=bounds[:, CANDIDATE:])
            return np.hstack(
                [bounds, np.maximum(candidate - overshoot * self.get_tolerance(candidate), floor)]
            )

        return self.backup.select(bound_choices, memory, self.step, (*channels, channels[-1]))

    def accept_candidate(self) -> None:
        channel = self.stalling_channel
        for values, actions in zip(self.values.values(), self.actions.values(), strict=True):
            np.copyto(
                actions[channel], actions[CANDIDATE], where=values[CANDIDATE] > values[channel]
            )
            np.maximum(values[channel], values[CANDIDATE], out=values[channel])
        self.values = self.get_bounds()
        self.has_candidate = False

    def get_bounds(self) -> dict[Memory, np.ndarray]:
        return {memory: values[:CANDIDATE] for memory, values in self.values.items()}


def iterate_bounds(
    backup: RobustBackup,
    memories: Sequence[Memory],
    step: int,
    is_safety: bool,
    is_narrow_enough: Callable[[Values], bool],
) -> FixedPoint:
    """Bound the probability from `step` on, when nothing depends on the step any more.

    Parameters
    ----------
    backup : RobustBackup
    memories : sequence of Memory
        Closed under steps, in the order of a breadth-first search.
    step : int
    is_safety : bool
        Whether a run that is never decided satisfies the formula.
    is_narrow_enough : callable
        Ends the iteration early.
    """
    iteration = _Iteration(backup, memories, step, is_safety)
    predecessors: dict[Memory, set[Memory]] = {memory: set() for memory in memories}
    for memory in memories:
        for successor in backup.rules.list_successors([memory], step + 1):
            predecessors[successor].add(memory)
    # The memory states with a successor whose bound, or candidate, moved since their last update.
    stale_bounds = set(memories)
    stale_candidates = set(memories)
    stop_reason: StopReason = "timeout"
    with suppress(DeadlineError):
        for sweep in range(1, MAX_SWEEPS + 1):
            for memory in reversed(memories):
                if memory in stale_bounds or memory in stale_candidates:
                    for stale, has_moved in zip(
                        (stale_bounds, stale_candidates),
                        iteration.update(memory, sweep),
                        strict=True,
                    ):
                        stale.discard(memory)
                        stale.update(predecessors[memory] if has_moved else ())
            if iteration.has_candidate and not stale_candidates:
                iteration.accept_candidate()
            is_check_due = sweep % WIDTH_CHECK_PERIOD == 0
            if not (stale_bounds or stale_candidates) or (
                is_check_due and is_narrow_enough(iteration.get_bounds())
            ):
                stop_reason = "finished"
                break
        else:
            stop_reason = "sweeps"
    return FixedPoint(iteration.get_bounds(), iteration.actions, stop_reason)
