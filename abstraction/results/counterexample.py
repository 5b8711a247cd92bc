"""A real episode that was unsafe or violated a property."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

type Cause = Literal["property", "unsafe"]


@dataclass(frozen=True, eq=False, repr=False)
class Counterexample:
    """An episode that ``env.reset(seed=seed)`` and ``env.step`` on each action reproduce.

    For an environment that draws from Python's or numpy's global generator, call
    ``random.seed(seed)`` and ``np.random.seed(seed)`` first.

    Attributes
    ----------
    seed : int
    observations : ndarray of float64, shape (steps + 1, variables)
        From that of `reset` to the last.
    actions : ndarray, shape (steps, ...)
        As ``env.step`` takes them.
    cause : {"property", "unsafe"}
        Whether the episode has the undesired outcome of the property, or is only unsafe.
    variables : tuple of str
        The names of the columns of `observations`.
    """

    seed: int
    observations: np.ndarray
    actions: np.ndarray
    cause: Cause
    variables: tuple[str, ...]

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as JSON values."""
        return {
            "seed": self.seed,
            "cause": self.cause,
            "observations": self.observations.tolist(),
            "actions": self.actions.tolist(),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Counterexample) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.seed)

    def __repr__(self) -> str:
        return f"Counterexample(seed={self.seed}, cause={self.cause!r}, {len(self.actions)} steps)"
