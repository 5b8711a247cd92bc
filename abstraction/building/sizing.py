"""The number of samples of a build, and whether the build fits in memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from abstraction.building import points
from abstraction.building.batches import StateBatch
from abstraction.building.random_runs import run_random_rollouts
from abstraction.building.sampling import Sampler
from abstraction.model.mdp import SparseMDP
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator
from abstraction.utils import memory
from abstraction.utils.validation import validate_int

# The default number of steps: some seconds for a kernel, and under a minute in Python.
DEFAULT_BUDGET = 2**27
DEFAULT_PYTHON_BUDGET = 2**22
MAX_TOTAL_SAMPLES = 5 * 10**11
MIN_SAMPLES = 16
MAX_SAMPLES = 1024
# For a Python environment on an exact grid, whose noise cannot be drawn from Sobol points.
PILOT_SAMPLES = 32
MAX_RANDOM_SAMPLES = 2**14
RANDOM_BUDGET_SHARE = 1 / 8  # for more than `MAX_SAMPLES` samples of each random choice
DETERMINISTIC_BUDGET_SHARE = 1 / 32  # for confirming that no choice is random
MAX_BUDGET_RATIO = 16  # beyond it, only the reachable cells of a Python environment are built

# The peak memory while an MDP is built and solved.
BYTES_PER_TRANSITION = 32
BYTES_PER_CHOICE = 48
BYTES_PER_STATE = 64
BYTES_PER_SAMPLE = 100
BYTES_PER_DISCOVERY = 120
PILOT_STATE_COUNT = 256
MAX_CELLS = 2**30 - 8  # each may have an unsafe part, and a state index is an int32


def require_sample_count(count: float, subject: str, advice: str) -> None:
    """Raise `TooLargeError` if `subject` asks for more than `MAX_TOTAL_SAMPLES` steps."""
    if count > MAX_TOTAL_SAMPLES:
        raise memory.TooLargeError(
            f"{subject} asks for {count:.1e} samples in all, which is past the limit of "
            f"{MAX_TOTAL_SAMPLES:.0e}: {advice}"
        )


@dataclass(frozen=True)
class SamplingBudget:
    """The user's `samples` for each choice, if any, and the total number of steps to aim at."""

    samples: int | None
    budget: int

    @classmethod
    def from_simulator(cls, simulator: Simulator, samples: int | None, budget: int | None) -> Self:
        """Validate the arguments of `abstract`, and fill in the default budget."""
        if samples is not None:
            samples = validate_int("samples", samples, minimum=1)
            per_state = samples * len(simulator.source.actions)
            subject = f"samples={samples:,}"
            require_sample_count(per_state, f"{subject}, for one cell,", "use fewer samples")
            memory.require_bytes(per_state * BYTES_PER_SAMPLE, subject, "use fewer samples")
        if budget is None:
            return cls(samples, DEFAULT_BUDGET if simulator.compiled else DEFAULT_PYTHON_BUDGET)
        budget = validate_int("budget", budget, minimum=1)
        require_sample_count(budget, f"budget={budget:,}", "use a smaller budget")
        return cls(samples, budget)

    def is_adaptive(self, simulator: Simulator, grid: Grid) -> bool:
        """Return whether the number of samples of a choice depends on its first results."""
        return self.samples is None and grid.exact and not simulator.compiled

    def get_samples(self, simulator: Simulator, grid: Grid, state_count: int) -> int:
        """Return the number of samples of each choice, if there are `state_count` states."""
        if self.samples is not None:
            return self.samples
        affordable = self.budget // (state_count * len(simulator.source.actions))
        if not simulator.compiled:
            affordable -= points.count_corners(sum(not axis.exact for axis in grid.axes))
        return _round_samples(affordable, MAX_SAMPLES)

    def get_adaptive_samples(self, pilot: SparseMDP, random_count: int) -> tuple[int, int]:
        """Return the samples of a deterministic and of a random choice.

        `random_count` choices of `pilot` gave different results in their samples.
        """
        choice_count = int(np.count_nonzero(pilot.available))
        uniform = _round_samples(self.budget // choice_count, MAX_SAMPLES)
        if not random_count:
            confirming = int(DETERMINISTIC_BUDGET_SHARE * self.budget) // choice_count
            return _round_samples(confirming, MAX_SAMPLES), uniform
        # Where some choice is random, another may have an outcome that the pilot missed.
        extra = int(RANDOM_BUDGET_SHARE * self.budget) // random_count
        return uniform, max(uniform, _round_samples(extra, MAX_RANDOM_SAMPLES))

    def compute_cell_limit(self, simulator: Simulator, varying: int) -> int:
        """Return the number of cells that the budget allows, if `varying` axes are not exact."""
        corner_count = points.count_corners(varying + simulator.noise_size)
        per_choice = (self.samples or MIN_SAMPLES) + corner_count
        return self.budget // (len(simulator.source.actions) * per_choice)


def _round_samples(affordable: int, maximum: int) -> int:
    """Round down to a power of two between `MIN_SAMPLES` and `maximum`."""
    return min(1 << (int(max(affordable, MIN_SAMPLES)).bit_length() - 1), maximum)


class MemoryBudget:
    """Compares the estimated size of a build with the available memory."""

    def __init__(self, sampler: Sampler, sampling_budget: SamplingBudget) -> None:
        self.sampler = sampler.without_labels()
        self.sampling_budget = sampling_budget
        self.grid = sampler.grid
        self.available_bytes = memory.get_available_bytes()

    def resolve_reachable(self, requested: bool | None) -> bool:
        """Return whether to build only the reachable states. Raises if those cannot fit either."""
        sampler = self.sampler
        cell_count = self.grid.n_cells
        if sampler.simulator.only_reachable:
            return True
        subject = f"the grid {self.grid} ({cell_count:,} cells)"
        fan_out = sampled_fan_out = 1.0
        if self._fits(cell_count, 1):
            if not requested:
                self._require_sample_count(cell_count, subject)
            fan_out = sampler.samples_per_state / sampler.action_count
            is_bounded = not sampler.enumerates and sampler.encloser is None
            if not (is_bounded and self._fits(cell_count, fan_out)):
                cells = np.random.default_rng(0).integers(cell_count, size=PILOT_STATE_COUNT)
                fan_out, sampled_fan_out = (1, 1) if requested else self._estimate_fan_out(cells)
        sample_count = cell_count * sampler.samples_per_state
        if self._fits(cell_count, fan_out) and sample_count <= MAX_TOTAL_SAMPLES:
            is_slow = sample_count > MAX_BUDGET_RATIO * self.sampling_budget.budget
            return (is_slow and not sampler.simulator.compiled) if requested is None else requested
        # If only the enclosures are too large, the caller builds the whole grid without them.
        fits_sampled = sampler.encloser is not None and self._fits(cell_count, sampled_fan_out)
        if requested is False or (requested is None and fits_sampled):
            self._refuse(cell_count, fan_out, subject, "use fewer cells, or reachable=True")
        reached_count, cells = self._estimate_reachable_cells()
        advice = f"the start reaches an estimated {reached_count:.0e} or more, so use fewer cells"
        if not self._fits(reached_count, 1):
            self._refuse(cell_count, 1, subject, advice)
        self._require_sample_count(reached_count, f"the reachable part of {subject}")
        fan_out = self._estimate_fan_out(cells)[0] if len(cells) else 1
        if not self._fits(reached_count, fan_out):
            self._refuse(cell_count, fan_out, subject, advice)
        return True

    def check_growth(self, state_count: int, fan_out: float) -> None:
        """Raise if the states that have been reached so far are too many."""
        subject = f"the start reaches over {state_count:,} cells of the grid {self.grid}, which"
        required = self._estimate_bytes(state_count, fan_out) + state_count * BYTES_PER_DISCOVERY
        memory.require_bytes(required, f"{subject} alone", "use fewer cells", self.available_bytes)
        self._require_sample_count(state_count, subject)

    def _require_sample_count(self, state_count: float, subject: str) -> None:
        per_state = self.sampler.samples_per_state
        subject = f"{subject}, with {per_state:,} samples in each,"
        require_sample_count(state_count * per_state, subject, "use fewer samples or fewer cells")

    def _estimate_bytes(self, state_count: float, fan_out: float) -> float:
        per_choice = BYTES_PER_CHOICE + fan_out * BYTES_PER_TRANSITION
        return state_count * (BYTES_PER_STATE + self.sampler.action_count * per_choice)

    def _fits(self, state_count: float, fan_out: float) -> bool:
        required = self._estimate_bytes(state_count, fan_out)
        return state_count <= MAX_CELLS and required <= self.available_bytes

    def _refuse(self, state_count: float, fan_out: float, subject: str, advice: str) -> None:
        required = self._estimate_bytes(state_count, fan_out)
        memory.require_bytes(required, subject, advice, self.available_bytes)
        raise memory.TooLargeError(f"{subject} is past the limit of {MAX_CELLS:,}: {advice}")

    def _estimate_fan_out(self, cells: np.ndarray) -> tuple[float, float]:
        """Return the mean number of possible and of sampled successors, in some of `cells`."""
        size = min(PILOT_STATE_COUNT, self.sampler.states_per_task)
        subset = np.random.default_rng(0).permutation(cells)[:size]
        states = StateBatch.from_cells(subset, len(self.sampler.simulator.source.variables))
        batch = self.sampler.sample(states)[0]
        sampled_count = np.count_nonzero(batch.probabilities)
        return float(batch.lengths.mean()), float(sampled_count / len(batch.lengths))

    def _estimate_reachable_cells(self) -> tuple[float, np.ndarray]:
        """Return Chao's lower estimate of the number of reachable cells, and those visited."""
        grid = self.grid
        simulator = self.sampler.simulator
        generator = np.random.default_rng(0)

        def perturb(observations: np.ndarray) -> np.ndarray:
            """Resample each observation within its cell, as a step of the abstraction does."""
            cells, location_flags = grid.locate(observations)
            lower, width, step = points.get_sampling_boxes(grid, cells, simulator.source.dtype, 0).T
            offset = width * generator.random(width.shape)
            moved = grid.to_observations(lower + np.where(step, np.floor(offset) * step, offset))
            return np.where(location_flags, np.nan, moved)

        observations = run_random_rollouts(simulator, 0, perturb)[0]
        cells, counts = np.unique(grid.locate(observations)[0], return_counts=True)
        singletons, doubletons = (int(np.count_nonzero(counts == k)) for k in (1, 2))
        unseen = singletons * (singletons - 1) / (2 * doubletons + 2)
        return min(len(cells) + unseen, grid.n_cells), cells
