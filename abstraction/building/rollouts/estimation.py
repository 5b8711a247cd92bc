"""Accumulates the results of rollouts, and estimates an MDP from them."""

from collections.abc import Iterable, Mapping

import numpy as np

from abstraction.building.numbering import StateNumbering
from abstraction.building.rollouts.collection import RolloutBatch
from abstraction.building.rollouts.counts import TransitionCounts, count_transitions, merge_counts
from abstraction.model.labels import Label
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateSpace
from abstraction.partition.grid import Grid
from abstraction.simulation.metadata import EnvMetadata


class ModelEstimator:
    """The states that rollouts have visited, and what has been observed at them."""

    def __init__(self, source: EnvMetadata, grid: Grid, labels: Mapping[str, Label]) -> None:
        self.source = source
        self.labels = labels
        self.action_count = len(source.actions)
        self.numbering = StateNumbering(grid, len(labels))
        self.start_counts = np.zeros(0, np.int64)
        self.forbidden = np.zeros((0, self.action_count), bool)
        self.step_count = 0
        self.has_failure = False

    def register(self, batches: Iterable[RolloutBatch]) -> TransitionCounts:
        """Add the states and starts of `batches`, and return their transitions in our numbering."""
        tables = []
        for batch in batches:
            indices = self.numbering.add(batch.keys, batch.label_values)
            added = len(self.numbering) - len(self.start_counts)
            self.start_counts = np.pad(self.start_counts, (0, added))
            self.forbidden = np.pad(self.forbidden, ((0, added), (0, 0)))
            self.start_counts[indices] += batch.start_counts
            self.forbidden[indices] |= batch.forbidden
            self.step_count += int(batch.transitions.counts.sum())
            self.has_failure |= bool(batch.failed.any())
            tables.append(batch.transitions.renumber(indices))
        return merge_counts(tables)

    def get_choices(self, table: TransitionCounts) -> np.ndarray:
        """Return the index of the choice of each entry of `table`."""
        return table.states.astype(np.int64) * self.action_count + table.actions

    def count_visits(self, table: TransitionCounts) -> np.ndarray:
        """Return the number of steps of each choice, as (states, actions)."""
        visits = np.bincount(self.get_choices(table), table.counts, self.forbidden.size)
        return visits.astype(np.int64).reshape(self.forbidden.shape)

    def estimate_mdp(self, table: TransitionCounts) -> SparseMDP:
        """Return the maximum-likelihood MDP of `table`. An untried choice is unavailable."""
        states = self.numbering.create_space(self.source, None, self.labels)
        table = merge_counts([table, self._create_default_transitions(states, table)])
        choices = self.get_choices(table)
        visits = self.count_visits(table).ravel()[choices]
        return SparseMDP(
            states,
            indptr=np.r_[0, np.cumsum(np.bincount(choices, minlength=self.forbidden.size))],
            successors=table.successors.astype(np.int32),
            probabilities=np.where(visits > 0, table.counts / np.maximum(visits, 1), 1.0),
            rewards=table.mean_rewards,
            start=self.start_counts / self.start_counts.sum(),
            allowed=~self.forbidden & ~states.is_sink[:, None],
            labels=states.get_label_masks(),
            n_samples=self.step_count,
            counts=table.counts,
            start_counts=self.start_counts.copy(),
        )

    def _create_default_transitions(
        self, states: StateSpace, table: TransitionCounts
    ) -> TransitionCounts:
        """Return transitions with the count 0 for the sinks, and for states that no step left.

        The latter are pessimistic. They fail if any episode has failed. Otherwise a risk would
        outweigh every return in `solve`, so they loop with the lowest reward that was observed.
        """
        is_open = ~self.count_visits(table).any(axis=1)
        sources, actions = np.nonzero(np.repeat(is_open[:, None], self.action_count, axis=1))
        is_sink = states.is_sink[sources]
        successors = np.where(is_sink | (not self.has_failure), sources, states.sinks["outside"])
        rewards = np.where(is_sink, 0.0, table.min_rewards.min(initial=0.0))
        defaults = count_transitions(sources, actions, successors, rewards)
        return defaults._replace(counts=np.zeros_like(defaults.counts))
