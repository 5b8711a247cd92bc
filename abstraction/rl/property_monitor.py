"""Runs the automaton of a property on the labels of episodes, and derives their rewards."""

from collections.abc import Collection

import numpy as np

from abstraction.logic.automaton import UNDECIDED, Automaton
from abstraction.logic.property import Property

type LabelSets = Collection[tuple[str, ...]]  # one for each episode


class PropertyMonitor:
    """`states` has the state of the automaton in each of `count` episodes."""

    def __init__(self, parsed: Property, count: int) -> None:
        assert parsed.automaton is not None  # which holds for every probability
        self.automaton = automaton = parsed.automaton
        self.reward = -1.0 if parsed.direction == "min" else 1.0
        self._letters = _LetterCache(automaton)
        self._end_bit = 1 << automaton.atoms.index("end") if "end" in automaton.atoms else 0
        self._steps = np.zeros(count, np.int64)
        self.states = np.full(count, automaton.initial_state, np.int64)

    def restart(self, episodes: np.ndarray | slice, labels: LabelSets) -> None:
        """Start `episodes` with the `labels` of their initial observations."""
        automaton = self.automaton
        self._steps[episodes] = 0
        self.states[episodes] = automaton.step(automaton.initial_state, self._encode(labels), 0)

    def advance(
        self, labels: LabelSets, terminated: np.ndarray, truncated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read one step of each episode. Return the rewards, and which episodes are decided."""
        automaton = self.automaton
        letters = self._encode(labels) | self._end_bit * terminated
        self._steps += 1
        self.states[:] = automaton.step(self.states, letters, self._steps)
        verdicts = automaton.get_final_verdicts(self.states, letters, terminated)
        # A safety formula is satisfied by reaching the time limit, so nothing follows that.
        decided = (verdicts != UNDECIDED) | (truncated & automaton.is_safety)
        return np.where(decided & automaton.accepts(verdicts), self.reward, 0.0), decided

    def _encode(self, labels: LabelSets) -> np.ndarray:
        return np.fromiter(map(self._letters.__getitem__, labels), np.int64, len(labels))


class _LetterCache(dict[tuple[str, ...], int]):
    def __init__(self, automaton: Automaton) -> None:
        self._automaton = automaton

    def __missing__(self, labels: tuple[str, ...]) -> int:
        values = {atom: [atom in labels] for atom in self._automaton.atoms}
        self[labels] = self._automaton.encode_letters(values).item()
        return self[labels]
