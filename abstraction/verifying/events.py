"""What a property can observe of a set of observations, as the bits of an integer.

An event code lists possibilities, so the code of a union is the bitwise or of the codes.

===========  ==================================================================
bits 0 to 3  the step may have the status with that value
bit 4        the observation may be in a cell of the grid
bit 5        it may be outside the grid
bit 6 + 2i   atom i may hold
bit 7 + 2i   atom i may not hold
===========  ==================================================================
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from abstraction.enclosure.dynamics import Outcome

STATUSES = (Outcome.RUNNING, Outcome.UNSAFE_NONTERMINAL, Outcome.UNSAFE, Outcome.GOAL)
RUNNING = 1 << Outcome.RUNNING
UNSAFE_NONTERMINAL = 1 << Outcome.UNSAFE_NONTERMINAL
NONTERMINAL = RUNNING | UNSAFE_NONTERMINAL
ANY_STATUS = 0b1111
INSIDE = 1 << 4
OUTSIDE = 1 << 5
FIRST_ATOM_BIT = 6

# From closed boxes of observations, (variables, n) each, to where a label must and may hold.
type AtomEnclosure = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Event(NamedTuple):
    """One of the possibilities in an event code."""

    status: Outcome
    is_outside: bool
    atoms: tuple[bool, ...]

    @property
    def is_terminal(self) -> bool:
        """Whether the episode ends."""
        return self.status in (Outcome.UNSAFE, Outcome.GOAL)

    @property
    def is_unsafe(self) -> bool:
        """Whether `is_safe` is false."""
        return self.status in (Outcome.UNSAFE, Outcome.UNSAFE_NONTERMINAL)


def encode_outcomes(outcomes: np.ndarray) -> np.ndarray:
    """Return the status bits for an array of `Outcome` values."""
    return np.where(outcomes == Outcome.UNKNOWN, ANY_STATUS, 1 << outcomes.astype(np.int64))


def encode_atoms(
    atoms: Sequence[AtomEnclosure], lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Return the atom bits for closed boxes of observations, of shape (variables, n)."""
    codes = np.zeros(lower.shape[1], np.int64)
    for index, enclose_atom in enumerate(atoms):
        must, may = enclose_atom(lower, upper)
        codes |= (may | (~must).astype(np.int64) << 1) << FIRST_ATOM_BIT + 2 * index
    return codes


def get_unknown_code(atom_count: int) -> int:
    """Return the code in which everything is possible."""
    return (1 << FIRST_ATOM_BIT + 2 * atom_count) - 1


def is_ambiguous(codes: np.ndarray, atom_count: int) -> np.ndarray:
    """Return which codes allow several statuses, or both truth values of an atom."""
    statuses = codes & ANY_STATUS
    may_hold_bits = sum(1 << FIRST_ATOM_BIT + 2 * index for index in range(atom_count))
    return (statuses & statuses - 1 != 0) | (codes & codes >> 1 & may_hold_bits != 0)


def decode_events(code: int, atom_count: int) -> Iterator[Event]:
    """Yield each possibility in `code`. A terminal event is never outside the grid."""
    truth_values = [
        [value for value, bit in ((True, 1), (False, 2)) if code >> shift & bit]
        for shift in range(FIRST_ATOM_BIT, FIRST_ATOM_BIT + 2 * atom_count, 2)
    ]
    locations = [value for value, bit in ((False, INSIDE), (True, OUTSIDE)) if code & bit]
    for status in STATUSES:
        if code >> status & 1:
            for is_outside in locations if NONTERMINAL >> status & 1 else [False]:
                for atoms in product(*truth_values):
                    yield Event(status, is_outside, atoms)
