"""Decides a property on the observations of real episodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from abstraction.evaluating.outcomes import compute_mean_and_std
from abstraction.logic.automaton import NO_HORIZON, SATISFIED, UNDECIDED, VIOLATED
from abstraction.logic.predicate import Predicate
from abstraction.logic.property import Property
from abstraction.model.labels import Label, evaluate_labels
from abstraction.model.states import StateSpace
from abstraction.partition.binning import OUT_OF_BOUNDS
from abstraction.partition.grid import Grid
from abstraction.results.metrics import RETURN_TOLERANCE, Metric
from abstraction.results.report import PropertyEstimate
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import DONE, GOAL, UNSAFE, UNSAFE_NONTERMINAL
from abstraction.utils.jit import jit

# From (variables, n) observations and their (n,) status to (n,) truth values.
type AtomFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

_STATUS_ATOMS = {
    "unsafe": (UNSAFE_NONTERMINAL, UNSAFE),
    "goal": (GOAL,),
    "done": (DONE,),
    "end": (UNSAFE, GOAL, DONE),
}


class MonitorState(NamedTuple):
    """Arrays with one entry for each episode."""

    states: np.ndarray  # int32, of the automaton
    observation_counts: np.ndarray  # int64
    verdicts: np.ndarray  # int8
    rewards: np.ndarray  # float64, accumulated while the verdict was UNDECIDED

    @classmethod
    def concatenate(cls, parts: Sequence["MonitorState"]) -> "MonitorState":
        """Return the episodes of all `parts`, in order."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class PropertyMonitor:
    """Runs the automaton of `prop` on episodes.

    Attributes
    ----------
    prop : Property
    atoms : mapping of str to callable
        A function for each atom of the automaton.
    labels : mapping of str to Label
        The definitions of atoms that the caller gave.
    """

    prop: Property
    atoms: Mapping[str, AtomFunction]
    labels: Mapping[str, Label]

    @property
    def higher_is_better(self) -> bool | None:
        """Whether the property asks for a high value, or None if it only asks for the value."""
        if self.prop.comparison is not None:
            return self.prop.comparison.startswith(">")
        return None if self.prop.direction is None else self.prop.direction == "max"

    def create_state(self, count: int) -> MonitorState:
        """Return the state of `count` episodes before their first observations."""
        verdicts = np.full(count, UNDECIDED, np.int8)
        return MonitorState(
            np.zeros(count, np.int32), np.zeros(count, np.int64), verdicts, np.zeros(count)
        )

    def read(self, state: MonitorState, episodes: np.ndarray, steps: StepBatch) -> None:
        """Read column i of `steps` as the next observation of episode ``episodes[i]``."""
        automaton = self.prop.automaton
        rewards = steps.rewards
        if self.prop.reward_name in ("cost", "gain"):
            rewards = np.maximum(rewards if self.prop.reward_name == "gain" else -rewards, 0)
        if automaton is None:
            # R [C<=k] is decided at step k or at termination.
            letters = np.zeros(len(episodes), np.int32)
            horizon = self.prop.reward_steps
            tables = (
                np.array([[0], [1]], np.int32),
                np.ones(2, np.int32),
                np.array([UNDECIDED, SATISFIED], np.int8),
                np.ones((2, 1), bool),
            )
        else:
            values = {name: f(steps.observations, steps.status) for name, f in self.atoms.items()}
            letters = automaton.encode_letters(values, len(episodes))
            horizon = automaton.horizon
            tables = (
                automaton.transitions,
                automaton.expiry,
                automaton.verdicts,
                automaton.terminal_verdicts,
            )
        horizon = NO_HORIZON if horizon is None else horizon
        _read_letters(tables, horizon, tuple(state), episodes, letters, steps.status, rewards)

    def find_counterexamples(self, state: MonitorState) -> np.ndarray:
        """Return which episodes have the undesired outcome, or miss the target of a reward."""
        automaton = self.prop.automaton
        if automaton is None:
            return np.zeros(len(state.verdicts), bool)
        accepted = automaton.accepts(state.verdicts)
        return accepted if self.prop.kind == "P" and self.higher_is_better is False else ~accepted

    def estimate(self, state: MonitorState, predicted: float | None) -> PropertyEstimate:
        """Return the estimate of the property from finished episodes."""
        automaton = self.prop.automaton
        count = len(state.verdicts)
        if self.prop.kind == "P" and automaton is not None:
            accepted = int(np.count_nonzero(automaton.accepts(state.verdicts)))
            metric = Metric.from_count(accepted, count, predicted, self.higher_is_better)
        else:
            mean, std = compute_mean_and_std(state.rewards)
            if (state.verdicts == VIOLATED).any():
                # As in PRISM, a missed target has an infinite cost. Negative rewards are negated
                # costs. The prediction has the sign where the episodes have no reward to show it.
                is_negative = state.rewards.min() < 0 or predicted == -math.inf
                mean = -math.inf if is_negative else math.inf
            metric = Metric.from_mean(
                mean, std, count, predicted, RETURN_TOLERANCE, self.higher_is_better
            )
        undecided = int(np.count_nonzero(state.verdicts == UNDECIDED))
        is_safety = automaton is not None and automaton.is_safety
        return PropertyEstimate(self.prop.text, metric, undecided, is_safety)


def create_monitor(
    prop: Property, labels: Mapping[str, Label], source: EnvMetadata, states: StateSpace | None
) -> PropertyMonitor:
    """Find a function for each atom of a property.

    Parameters
    ----------
    prop : Property
    labels : mapping of str to Label
        These take precedence over the labels of `states`.
    source : EnvMetadata
    states : StateSpace or None
        The policy's states. Their grid defines the label "outside".

    Returns
    -------
    PropertyMonitor

    Raises
    ------
    ValueError
        If the property names an unknown label, or if no finite trace can decide it.
    """
    own_labels = ("outside", *states.labels) if states is not None else ()
    prop.validate_labels(dict.fromkeys((*_STATUS_ATOMS, *own_labels, *labels)))
    atoms: dict[str, AtomFunction] = {}
    for name in prop.automaton.atoms if prop.automaton else ():
        if name in prop.predicates:
            atoms[name] = partial(_evaluate_predicate, prop.predicates[name])
        elif name in labels:
            atoms[name] = partial(_evaluate_label, {name: labels[name]}, source)
        elif name in (*_STATUS_ATOMS, "outside"):
            holds = np.isin(np.arange(DONE + 1), _STATUS_ATOMS.get(name, ()))
            grid = states.grid if states is not None and name in ("outside", "end") else None
            atoms[name] = partial(_evaluate_built_in, holds, grid)
        elif states is not None:
            atoms[name] = states.get_label_function(name)
    return PropertyMonitor(prop, atoms, {name: labels[name] for name in atoms if name in labels})


def _evaluate_predicate(
    predicate: Predicate, observations: np.ndarray, status: np.ndarray
) -> np.ndarray:
    return predicate.evaluate(observations)


def _evaluate_label(
    label: dict[str, Label], source: EnvMetadata, observations: np.ndarray, status: np.ndarray
) -> np.ndarray:
    return evaluate_labels(label, source, observations)[:, 0]


def _evaluate_built_in(
    holds: np.ndarray, grid: Grid | None, observations: np.ndarray, status: np.ndarray
) -> np.ndarray:
    """Return where `holds` has the status, or a non-terminal observation is outside `grid`."""
    if grid is None:
        return holds[status]
    is_outside = grid.locate(observations)[1] & OUT_OF_BOUNDS != 0
    return holds[status] | is_outside & (status <= UNSAFE_NONTERMINAL)


@jit
def _read_letters(
    tables: tuple[np.ndarray, ...],
    horizon: int,
    monitor_state: tuple[np.ndarray, ...],
    episodes: np.ndarray,
    letters: np.ndarray,
    status: np.ndarray,
    rewards: np.ndarray,
) -> None:
    transitions, expiry, state_verdicts, terminal_verdicts = tables
    states, observation_counts, verdicts, totals = monitor_state
    for i in range(len(episodes)):
        episode = episodes[i]
        if verdicts[episode] != UNDECIDED:
            continue
        state = transitions[states[episode], letters[i]]
        if observation_counts[episode] == horizon:
            state = expiry[state]
        states[episode] = state
        observation_counts[episode] += 1
        totals[episode] += rewards[i]
        if status[i] > UNSAFE_NONTERMINAL:
            verdicts[episode] = SATISFIED if terminal_verdicts[state, letters[i]] else VIOLATED
        else:
            verdicts[episode] = state_verdicts[state]
