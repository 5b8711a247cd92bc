"""The memory that a value depends on besides the cell: the states of two automata, and the step.

One automaton monitors the property, and the other is the memory of a given policy. The product
with the cells is never built: each backup asks what every event means for one memory state.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from abstraction.enclosure.dynamics import Outcome
from abstraction.logic.automaton import SATISFIED, UNDECIDED, Automaton
from abstraction.verifying import events
from abstraction.verifying.events import AtomEnclosure, Event
from abstraction.verifying.given_policy import GivenPolicy


class Monitor(NamedTuple):
    """An automaton, and the index among the event's atoms of each label that is not built in."""

    automaton: Automaton
    atom_indices: Mapping[str, int]

    def list_letters(self, event: Event) -> list[int]:
        """Return the letters that the automaton may read on `event`."""
        truth_values: dict[str, tuple[bool, ...]] = {
            "unsafe": (event.is_unsafe,),
            "goal": (event.status == Outcome.GOAL,),
            "done": (False,),
            "outside": (event.is_outside,),
            # Leaving the grid ends a run of the abstraction, but not the real episode.
            "end": (False, True) if event.is_outside else (event.is_terminal,),
        }
        truth_values |= {name: (event.atoms[index],) for name, index in self.atom_indices.items()}
        combinations = product(*(truth_values[name] for name in self.automaton.atoms))
        return [sum(value << bit for bit, value in enumerate(item)) for item in combinations]


@dataclass(frozen=True)
class Specification:
    """The quantity to bound.

    Attributes
    ----------
    monitor : Monitor or None
        The path formula of a probability, or None for a reward.
    reward_name : str or None
    reward_steps : int or None
    maximize : bool
        The direction of the optimum over the policies. It is ignored if there is a `policy`.
    atoms : tuple of callable
        The labels that the monitors refer to.
    policy : GivenPolicy or None
    policy_monitor : Monitor or None
    """

    monitor: Monitor | None
    reward_name: str | None
    reward_steps: int | None
    maximize: bool
    atoms: tuple[AtomEnclosure, ...] = ()
    policy: GivenPolicy | None = None
    policy_monitor: Monitor | None = None

    @property
    def horizon(self) -> int | None:
        """The step bound of the property."""
        return self.monitor.automaton.horizon if self.monitor else self.reward_steps


class Memory(NamedTuple):
    """The states of both automata after reading an observation."""

    property_state: int = 0
    policy_state: int = 0


class EventRule(NamedTuple):
    """What follows each of some event codes, from one memory state.

    Attributes
    ----------
    decided_values : ndarray of shape (2, events)
        The least value, and the least negated value, of the possibilities that decide the value.
        Infinite if there is none.
    may_be_unknown : ndarray of bool, shape (events,)
        Whether the run may go on outside the grid with its value undecided.
    memory_sets : list of tuple of Memory
        The distinct non-empty sets of next memory states.
    set_indices : ndarray of shape (events,)
        The index into `memory_sets`, or -1.
    """

    decided_values: np.ndarray
    may_be_unknown: np.ndarray
    memory_sets: list[tuple[Memory, ...]]
    set_indices: np.ndarray


class EventRules:
    """The `EventRule` of each memory state and step, for a fixed array of event codes."""

    def __init__(self, specification: Specification, codes: np.ndarray) -> None:
        self._specification = specification
        atom_count = len(specification.atoms)
        self._events = [list(events.decode_events(code, atom_count)) for code in codes.tolist()]
        policy_monitor = specification.policy_monitor
        self._horizons = (
            specification.horizon,
            policy_monitor and policy_monitor.automaton.horizon,
        )
        self._rules: dict[tuple[Memory, int], EventRule] = {}

    def get_rule(self, memory: Memory, step: int) -> EventRule:
        """Return the rule for reading the observation of `step` in `memory`."""
        key = (memory, step if step in self._horizons else -1)
        if key not in self._rules:
            self._rules[key] = self._build_rule(*key)
        return self._rules[key]

    def list_successors(self, memories: Iterable[Memory], step: int) -> list[Memory]:
        """Return the undecided memory states after reading the observation of `step`."""
        rules = [self.get_rule(memory, step) for memory in memories]
        return sorted({item for rule in rules for items in rule.memory_sets for item in items})

    def has_unknown_values(self) -> bool:
        """Return whether one of the rules so far lets an undecided run leave the grid."""
        return any(rule.may_be_unknown.any() for rule in self._rules.values())

    def _build_rule(self, memory: Memory, step: int) -> EventRule:
        decided_values = np.full((2, len(self._events)), np.inf)
        may_be_unknown = np.zeros(len(self._events), bool)
        set_indices = np.full(len(self._events), -1)
        memory_sets: dict[tuple[Memory, ...], int] = {}
        for index, possibilities in enumerate(self._events):
            successors = set()
            for event in possibilities:
                for state, value in self._read_event(memory.property_state, event, step):
                    if value is not None:
                        decided_values[:, index] = np.minimum(
                            decided_values[:, index], (value, -value)
                        )
                    elif event.is_outside:
                        may_be_unknown[index] = True
                    else:
                        policy_states = self._step_policy(memory.policy_state, event, step)
                        successors |= {Memory(state, item) for item in policy_states}
            if successors:
                key = tuple(sorted(successors))
                set_indices[index] = memory_sets.setdefault(key, len(memory_sets))
        return EventRule(decided_values, may_be_unknown, list(memory_sets), set_indices)

    def _read_event(self, state: int, event: Event, step: int) -> list[tuple[int, float | None]]:
        """Each possible next state of the property's automaton, with its value if decided."""
        monitor = self._specification.monitor
        if monitor is None:
            is_over = event.is_terminal or step == self._specification.reward_steps
            return [(0, 0.0 if is_over else None)]
        letters = monitor.list_letters(event)
        states = monitor.automaton.step(state, letters, step)
        verdicts = monitor.automaton.get_final_verdicts(states, letters, event.is_terminal)
        return [
            (state, None if verdict == UNDECIDED else float(verdict == SATISFIED))
            for state, verdict in zip(states.tolist(), verdicts.tolist(), strict=True)
        ]

    def _step_policy(self, state: int, event: Event, step: int) -> list[int]:
        monitor = self._specification.policy_monitor
        if monitor is None:
            return [0]
        # A policy takes an observation as safe unless its caller says otherwise.
        letters = monitor.list_letters(event) + monitor.list_letters(
            event._replace(status=Outcome.RUNNING)
        )
        return monitor.automaton.step(state, letters, step).tolist()


def list_layers(specification: Specification, rules: EventRules) -> list[list[Memory]]:
    """Return the undecided memory states that a run can be in at each step.

    The last layer stands for all later steps too. It is empty if the value is always decided.

    Raises
    ------
    ValueError
        If the value can be undecided when the horizon of the given policy has passed.
    """
    unknown_code = events.get_unknown_code(len(specification.atoms))
    start_code = unknown_code & ~events.ANY_STATUS | events.NONTERMINAL
    layers = [EventRules(specification, np.array([start_code])).list_successors([Memory()], 0)]
    policy = specification.policy
    last_step = max(specification.horizon or 0, policy.last_switch_step if policy else 0)
    while layers[-1] and len(layers) <= last_step:
        layers.append(rules.list_successors(layers[-1], len(layers)))
    frontier = layers[-1]
    while frontier:
        frontier = sorted(set(rules.list_successors(frontier, len(layers))) - set(layers[-1]))
        layers[-1] = layers[-1] + frontier
    if policy and policy.horizon is not None and any(layers[policy.horizon :]):
        raise ValueError(
            f"`policy` is defined for {policy.horizon} steps, but the property can be undecided "
            f"after them: give the property a step bound of at most {policy.horizon}"
        )
    return layers
