"""One task of a build: runs episodes under a behaviour policy, and counts their transitions."""

import random
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abstraction.adapters.simulator import PythonSimulator
from abstraction.adapters.trajectories import RESET, Trajectories, record_trajectories
from abstraction.building.numbering import StateCodec
from abstraction.building.rollouts.counts import TransitionCounts, count_transitions
from abstraction.model.labels import LabelEvaluator
from abstraction.model.states import StateKind, encode_keys
from abstraction.partition.binning import OFF_LATTICE, OUT_OF_BOUNDS
from abstraction.partition.grid import Grid
from abstraction.partition.lookup import create_cell_encoder
from abstraction.simulation.status import RUNNING, UNSAFE, UNSAFE_NONTERMINAL


class BehaviorPolicy(NamedTuple):
    """An ε-greedy policy on cells. A random action is one that is untried, if the cell has any.

    In other cells the action is random or, if `max_epsilon` is 0, that of the nearest cell.
    """

    cells: np.ndarray  # (n,) int64
    actions: np.ndarray  # (n,): the greedy action
    tried: np.ndarray  # (n, actions) bool
    max_epsilon: float  # each episode draws its ε uniformly from 0 to this
    prefers_untried: bool  # whether an untried action replaces the greedy one


class RolloutBatch(NamedTuple):
    """The result of a task. Its states are indices into `keys`."""

    keys: np.ndarray  # (states,) int64
    label_values: np.ndarray  # (states, labels) bool
    transitions: TransitionCounts
    start_counts: np.ndarray  # (states,) int64
    forbidden: np.ndarray  # (states, actions) bool: not allowed at one or more observations
    returns: np.ndarray  # (episodes,)
    failed: np.ndarray  # (episodes,) bool


class RolloutCollector:
    """Runs tasks. The result of one depends only on its arguments and on `seed`."""

    def __init__(
        self, simulator: PythonSimulator, grid: Grid, labels: LabelEvaluator, seed: int
    ) -> None:
        self.simulator = simulator
        self.grid = grid
        self.labels = labels
        self.seed = seed

    def collect(self, policy: BehaviorPolicy, step_count: int, task_index: int) -> RolloutBatch:
        """Run whole episodes of at least `step_count` steps in all."""
        generator = random.Random(f"{self.seed} {task_index}")
        agent = _EpsilonGreedyAgent(policy, self.grid, self.simulator, generator)
        with self.simulator.seeded(self.seed, task_index) as simulator:
            trajectories = record_trajectories(simulator, agent, step_count)
        kinds, cells = self._classify(trajectories)
        label_values = self.labels(trajectories.observations, trajectories.status)
        codec = StateCodec(self.grid, label_values.shape[1])
        codes = codec.encode(encode_keys(self.grid, kinds, cells), label_values)
        codes, states = np.unique(codes, return_inverse=True)

        steps = np.flatnonzero(trajectories.actions != RESET)
        starts = trajectories.episode_starts
        sources = states[steps - 1]
        allowed = trajectories.allowed[steps]
        rows, actions = np.nonzero(~allowed & allowed.any(axis=1, keepdims=True))
        forbidden = np.zeros((len(codes), allowed.shape[1]), bool)
        forbidden[sources[rows], actions] = True
        is_failure = np.isin(kinds, (StateKind.UNSAFE, StateKind.UNSAFE_PART, StateKind.OUTSIDE))
        return RolloutBatch(
            *codec.decode(codes),
            count_transitions(
                sources, trajectories.actions[steps], states[steps], trajectories.rewards[steps]
            ),
            np.bincount(states[starts], minlength=len(codes)),
            forbidden,
            np.add.reduceat(trajectories.rewards, starts),
            np.logical_or.reduceat(is_failure, starts),
        )

    def _classify(self, trajectories: Trajectories) -> tuple[np.ndarray, np.ndarray]:
        """Return the `StateKind` and the cell of each record."""
        observations = trajectories.observations
        status = trajectories.status.astype(np.int64)
        cells, flags = self.grid.locate(observations)
        is_outside = flags & OUT_OF_BOUNDS > 0
        is_off_lattice = (flags == OFF_LATTICE) & (status < UNSAFE)
        for is_invalid, subject, cause in (
            (is_outside & (trajectories.actions == RESET), "the start", "outside"),
            (is_off_lattice, "the observation", "off the lattice of"),
        ):
            if is_invalid.any():
                point = observations[:, is_invalid.argmax()].tolist()
                raise ValueError(f"{subject} {point} is {cause} the grid:\n{self.grid.describe()}")
        kinds = np.select(
            [status > UNSAFE_NONTERMINAL, is_outside, status == RUNNING],
            [status - UNSAFE, StateKind.OUTSIDE, StateKind.CELL],
            StateKind.UNSAFE_PART,
        )
        return kinds, cells


class _EpsilonGreedyAgent:
    """Follows a `BehaviorPolicy`, and adds the actions that it takes to those that are tried."""

    def __init__(
        self,
        policy: BehaviorPolicy,
        grid: Grid,
        simulator: PythonSimulator,
        generator: random.Random,
    ) -> None:
        self.policy = policy
        self.encode = create_cell_encoder(grid, len(simulator.source.variables), None)
        self.dtype = np.float32 if simulator.source.dtype == "float32" else np.float64
        self.draw = generator.random
        self.grid = grid
        self.is_deterministic = len(policy.cells) > 0 and not policy.max_epsilon
        self.epsilon = 0.0
        cells = policy.cells.tolist()
        self.greedy = dict(zip(cells, policy.actions.tolist(), strict=True))
        self.tried = dict(zip(cells, policy.tried.tolist(), strict=True))
        self.action_count = len(simulator.source.actions)

    def __call__(self, values: list[float], allowed: Sequence[int], step: int) -> int | None:
        code = self.encode(np.array(values, self.dtype))
        if code & 1:  # outside the grid, or invalid
            return None
        cell = code >> 1
        if step == 0:
            self.epsilon = self.policy.max_epsilon * self.draw()
        tried = self.tried.get(cell) or self.tried.setdefault(cell, [False] * self.action_count)
        action = self.greedy.get(cell, -1)
        if action < 0 and self.is_deterministic:
            action = self.greedy[cell] = self._find_nearest_action(cell)
        is_random = action not in allowed or self.draw() < self.epsilon
        takes_untried = (is_random or self.policy.prefers_untried) and not all(tried)
        if takes_untried and (untried := [each for each in allowed if not tried[each]]):
            allowed = untried
            is_random = True
        if is_random:
            action = allowed[int(self.draw() * len(allowed))]
        tried[action] = True
        return action

    def _find_nearest_action(self, cell: int) -> int:
        offsets = self._cell_indices - self.grid.indices(np.array([cell]))
        return int(self.policy.actions[np.square(offsets).sum(axis=0).argmin()])

    @cached_property
    def _cell_indices(self) -> np.ndarray:
        return self.grid.indices(self.policy.cells)
