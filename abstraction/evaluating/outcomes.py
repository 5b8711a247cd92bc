"""The totals of each episode, which both episode loops accumulate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abstraction.simulation.status import DONE, GOAL, UNSAFE, UNSAFE_NONTERMINAL
from abstraction.utils import memory
from abstraction.utils.jit import jit
from abstraction.utils.validation import validate_int

# Bits of `EpisodeOutcomes.flags`. The bit of each status that occurred is also set.
UNSAFE_FLAGS = 1 << UNSAFE_NONTERMINAL | 1 << UNSAFE
GOAL_FLAG = 1 << GOAL
OUTSIDE_FLAG = 1 << DONE + 1
TRUNCATED_FLAG = 1 << DONE + 2  # by the environment, before the limit on steps

BYTES_PER_EPISODE = 64


class EpisodeOutcomes(NamedTuple):
    """Arrays with one entry for each episode."""

    returns: np.ndarray  # float64
    lengths: np.ndarray  # int64
    flags: np.ndarray  # uint8

    @classmethod
    def create(cls, count: int) -> "EpisodeOutcomes":
        """Return the outcomes of `count` episodes before their first steps."""
        return cls(np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence["EpisodeOutcomes"]) -> "EpisodeOutcomes":
        """Return the episodes of all `parts`, in order."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def add_steps(
        self, episodes: np.ndarray, rewards: np.ndarray, status: np.ndarray, missing: np.ndarray
    ) -> None:
        """Add step i to episode ``episodes[i]``. `missing` is as `Controller.decide` gives it.

        `episodes` is sorted, and has repeats only if it has every episode.
        """
        _add_steps(*self, episodes, rewards, status, missing)

    def has_flag(self, flag: int) -> np.ndarray:
        """Return which episodes have any bit of `flag`."""
        return self.flags & flag != 0

    def summarize(self) -> tuple[float, float, float, float, int, int, int]:
        """Return the fields of `Report` from `mean_return` to `outside_episodes`."""
        return (
            *compute_mean_and_std(self.returns),
            *compute_mean_and_std(self.lengths),
            int(np.count_nonzero(self.has_flag(UNSAFE_FLAGS))),
            int(np.count_nonzero(self.has_flag(GOAL_FLAG))),
            int(np.count_nonzero(self.has_flag(OUTSIDE_FLAG))),
        )


def compute_mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Return the mean and the sample standard deviation, which is 0 for one value."""
    return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else 0.0


def validate_episode_count(episodes: object) -> int:
    """Return `episodes` as a positive int, if the outcomes of that many fit in memory."""
    count = validate_int("episodes", episodes, minimum=1)
    memory.require_bytes(count * BYTES_PER_EPISODE, f"{count:,} episodes", "use fewer")
    return count


@jit
def _add_steps(
    returns: np.ndarray,
    lengths: np.ndarray,
    flags: np.ndarray,
    episodes: np.ndarray,
    rewards: np.ndarray,
    status: np.ndarray,
    missing: np.ndarray,
) -> None:
    is_identity = len(episodes) == len(returns)
    for i in range(len(episodes)):
        episode = np.uint64(i) if is_identity else np.uint64(episodes[i])
        returns[episode] += rewards[i]
        lengths[episode] += 1
        flags[episode] |= 1 << status[i] | OUTSIDE_FLAG * missing[i]
