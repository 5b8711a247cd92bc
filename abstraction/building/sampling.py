"""The configuration of sampling. A task's result depends only on its states and the seed."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from abstraction.building import points
from abstraction.building.batches import StateBatch, TransitionBatch
from abstraction.building.enclosing import Encloser
from abstraction.building.numbering import StateCodec
from abstraction.building.sampling_task import SamplingTask
from abstraction.building.support import add_possible_successors
from abstraction.model.labels import LabelEvaluator
from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator

TASK_SAMPLES = 2**20
PYTHON_TASK_SAMPLES = 2**13
ESTIMATED_OUTCOME_COUNT = 4  # of a choice whose noise is enumerated


class Sampler:
    """Samples batches of states. It is picklable, and `sample` is thread-safe.

    Parameters
    ----------
    simulator : Simulator
    grid : Grid
    samples : int
        The number of samples of each choice.
    seed : int
    labels : LabelEvaluator
    encloser : Encloser, optional
        Gives the possible successors. Without it, the corners of each cell are sampled too.
    random_samples : int, optional
        For a Python environment on an exact grid: the number of samples of each choice whose first
        `samples` steps did not all have the same result.
    """

    def __init__(
        self,
        simulator: Simulator,
        grid: Grid,
        samples: int,
        seed: int,
        labels: LabelEvaluator,
        encloser: Encloser | None = None,
        random_samples: int | None = None,
    ) -> None:
        self.simulator = simulator
        self.grid = grid
        self.seed = seed
        self.labels = labels
        self.encloser = encloser
        self.random_samples = random_samples and max(random_samples, samples)
        self.action_count = len(simulator.source.actions)
        self.varying = np.array([not a.exact for a in grid.axes] + [True] * simulator.noise_size)
        self.enumerates = grid.exact and simulator.has_outcomes
        self.exact = self.enumerates or (simulator.compiled and not self.varying.any())
        self.samples = 1 if self.exact else samples
        self.unit_points = points.generate_unit_points(
            self.varying & (not self.exact),
            1 if random_samples else self.samples,
            seed,
            corners=encloser is None,
        )

    @property
    def samples_per_state(self) -> int:
        """The number of steps for one state, or an estimate of it."""
        per_choice = ESTIMATED_OUTCOME_COUNT if self.enumerates else self.unit_points.shape[1]
        return self.action_count * (self.random_samples or per_choice)

    @property
    def states_per_task(self) -> int:
        """The size of a batch for `sample`."""
        per_task = TASK_SAMPLES if self.simulator.compiled else PYTHON_TASK_SAMPLES
        overhead = 128 * per_task // TASK_SAMPLES  # of a state, in samples
        return max(per_task // (self.samples_per_state + overhead), 1)

    def split_tasks(self, items: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the part of `items`, which has one for each state, for each task."""
        size = self.states_per_task
        return (items[i : i + size] for i in range(0, len(items), size))

    def without_labels(self) -> Self:
        """Return a copy that samples whole cells, and whose codes are keys."""
        sampler = copy.copy(self)
        sampler.labels = LabelEvaluator({}, self.simulator.source)
        return sampler

    def restrict_to_face(self, axis: int, is_upper: bool, count: int) -> Self:
        """Return a copy that samples `count` points on one face of each cell, as corners."""
        sampler = self.without_labels()
        sampler.samples = 0
        sampler.unit_points = points.generate_face_points(self.varying, axis, is_upper, count)
        return sampler

    def sample(self, states: StateBatch) -> tuple[TransitionBatch, StateCodec]:
        """Return the transitions of `states`, and the codec of their successors."""
        with self.simulator.seeded(self.seed, int(states.keys[0])) as simulator:
            task = SamplingTask(self, simulator)
            transitions = task.sample(states)
        if self.encloser is not None:
            transitions = add_possible_successors(
                transitions, states, self.encloser, task.encode_cells
            )
        return transitions, task.codec
