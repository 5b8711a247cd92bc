"""Deterministic finite automata over labels, as tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

MAX_ATOMS = 12
MAX_STATES = 2000
UNDECIDED = -1
VIOLATED = 0
SATISFIED = 1
NO_HORIZON = -1  # in arrays and compiled loops, in place of None


@dataclass(frozen=True, eq=False, repr=False)
class Automaton:
    """A minimal, complete, deterministic monitor of a co-safe or safety formula.

    It reads one letter for each observation, starting with that of step 0::

        state = transitions[state, letter]
        if step == horizon:
            state = expiry[state]

    The last letter of a terminated episode repeats for ever, which decides every formula. A
    truncated episode may be undecided: it then counts as satisfying a safety formula, and as
    violating a co-safe one.

    Attributes
    ----------
    atoms : tuple of str
        Label names. Bit i of a letter is set if ``atoms[i]`` holds.
    transitions : ndarray of int32, shape (states, 2 ** len(atoms))
        State 0 is the state before the first letter.
    horizon : int or None
        The largest step bound of an outermost temporal operator. The states do not count it.
    expiry : ndarray of int32, shape (states,)
        The successor when that bound has passed.
    verdicts : ndarray of int8, shape (states,)
        `SATISFIED`, `VIOLATED` or `UNDECIDED`. A decided state is absorbing.
    terminal_verdicts : ndarray of bool, shape (states, 2 ** len(atoms))
        Whether the formula holds if the letter repeats for ever from the state.
    is_safety : bool
        Whether the formula holds on infinite traces that stay undecided.
    descriptions : tuple of str
        The formula that remains to be satisfied in each state.
    """

    initial_state: ClassVar[int] = 0

    atoms: tuple[str, ...]
    transitions: np.ndarray
    horizon: int | None
    expiry: np.ndarray
    verdicts: np.ndarray
    terminal_verdicts: np.ndarray
    is_safety: bool
    descriptions: tuple[str, ...]

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.transitions)

    @property
    def undecided_states(self) -> np.ndarray:
        """The indices of the states without a verdict, in increasing order."""
        return np.flatnonzero(self.verdicts == UNDECIDED)

    @property
    def n_undecided(self) -> int:
        """The number of states without a verdict."""
        return len(self.undecided_states)

    @property
    def active_states(self) -> np.ndarray:
        """The undecided states that can be reached by reading at least one letter."""
        successors = np.unique(self.transitions)
        return np.intersect1d(np.r_[successors, self.expiry[successors]], self.undecided_states)

    @property
    def decision_step(self) -> int | None:
        """The horizon if every trace has a verdict by then, and otherwise None."""
        return self.horizon if self.is_decided_at_horizon else None

    @property
    def is_decided_at_horizon(self) -> bool:
        """Whether there is a horizon, and every trace has a verdict when it has passed."""
        return self.horizon is not None and bool((self.verdicts[self.expiry] != UNDECIDED).all())

    def encode_letters(self, labels: Mapping[str, ArrayLike], size: int = 1) -> np.ndarray:
        """Encode truth values as letters.

        Parameters
        ----------
        labels : mapping of str to array_like of bool, shape (n,)
            The truth values of each atom. Other names are ignored.
        size : int
            The length of the result if the automaton has no atoms.

        Returns
        -------
        ndarray of int32, shape (n,)
        """
        if not self.atoms:
            return np.zeros(size, np.int32)
        letters = np.array(labels[self.atoms[0]], np.int32)
        for bit, name in enumerate(self.atoms[1:], 1):
            letters |= np.asarray(labels[name], np.int32) << bit
        return letters

    def step(self, states: ArrayLike, letters: ArrayLike, step: ArrayLike) -> np.ndarray:
        """Read the letters of the observations of `step`.

        Parameters
        ----------
        states, letters : array_like of int
        step : int or array_like of int
            0 for the observation that `reset` returns.

        Returns
        -------
        ndarray of int32
            The successor states.
        """
        successors = self.transitions[np.asarray(states), np.asarray(letters)]
        if self.horizon is None or not np.any(expired := np.equal(step, self.horizon)):
            return successors
        return np.where(expired, self.expiry[successors], successors)[()]

    def get_final_verdicts(
        self, states: ArrayLike, letters: ArrayLike, terminated: ArrayLike
    ) -> np.ndarray:
        """Return the verdicts of episodes that have ended.

        Parameters
        ----------
        states : array_like of int
            The states after the last letters were read.
        letters : array_like of int
            The last letters.
        terminated : array_like of bool
            Which episodes ended in a terminal state, and not by truncation.

        Returns
        -------
        ndarray of int8
        """
        states = np.asarray(states)
        terminal_verdicts = self.terminal_verdicts[states, np.asarray(letters)]
        return np.where(terminated, terminal_verdicts, self.verdicts[states]).astype(np.int8)

    def accepts(self, verdicts: ArrayLike) -> np.ndarray:
        """Return which `verdicts` count as satisfying the formula."""
        return np.not_equal(verdicts, VIOLATED) if self.is_safety else np.equal(verdicts, SATISFIED)

    def describe_state(self, state: int) -> str:
        """Return the formula that remains to be satisfied in `state`."""
        return self.descriptions[state]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `from_arrays` takes. None has the dtype object."""
        return {
            "atoms": np.array(self.atoms, str),
            "transitions": self.transitions,
            "horizon": np.array(NO_HORIZON if self.horizon is None else self.horizon, np.int64),
            "expiry": self.expiry,
            "verdicts": self.verdicts,
            "terminal_verdicts": self.terminal_verdicts,
            "is_safety": np.array(self.is_safety),
            "descriptions": np.array(self.descriptions, str),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Automaton":
        """Restore an automaton from the result of `to_arrays`.

        Parameters
        ----------
        arrays : mapping of str to ndarray

        Returns
        -------
        Automaton

        Raises
        ------
        ValueError
            If an array is missing, or has a wrong dtype, shape or range.
        """
        n_atoms = min(np.size(arrays.get("atoms", ())), MAX_ATOMS)
        n_states = max(np.size(arrays.get("verdicts", ())), 1)
        table_shape = (n_states, 2**n_atoms)
        specifications = {  # name: (kind of dtype, shape, range of the values)
            "atoms": ("U", (n_atoms,), None),
            "transitions": ("i", table_shape, (0, n_states - 1)),
            "horizon": ("i", (), (NO_HORIZON, np.iinfo(np.int32).max)),
            "expiry": ("i", (n_states,), (0, n_states - 1)),
            "verdicts": ("i", (n_states,), (UNDECIDED, SATISFIED)),
            "terminal_verdicts": ("b", table_shape, None),
            "is_safety": ("b", (), None),
            "descriptions": ("U", (n_states,), None),
        }
        for name, (kind, shape, limits) in specifications.items():
            array = arrays.get(name)
            if array is None or array.dtype.kind != kind or array.shape != shape:
                found = "nothing" if array is None else f"{array.dtype} of shape {array.shape}"
                raise ValueError(
                    f"the automaton's array {name!r} must have the dtype kind {kind!r} and the "
                    f"shape {shape}, got {found}"
                )
            if limits and not limits[0] <= array.min() <= array.max() <= limits[1]:
                raise ValueError(
                    f"the automaton's array {name!r} must have values in {list(limits)}, "
                    f"got [{array.min()}, {array.max()}]"
                )
        horizon = int(arrays["horizon"])
        return cls(
            tuple(arrays["atoms"].tolist()),
            arrays["transitions"].astype(np.int32),
            None if horizon == NO_HORIZON else horizon,
            arrays["expiry"].astype(np.int32),
            arrays["verdicts"].astype(np.int8),
            arrays["terminal_verdicts"],
            bool(arrays["is_safety"]),
            tuple(arrays["descriptions"].tolist()),
        )

    def __repr__(self) -> str:
        horizon = "" if self.horizon is None else f", horizon {self.horizon}"
        return f"Automaton({self.n_states} states over {list(self.atoms)}{horizon})"
