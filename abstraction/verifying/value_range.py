"""The bounds that hold for a run about which nothing is known, such as one outside the grid."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from abstraction.enclosure.dynamics import Outcome
from abstraction.enclosure.errors import EnclosureError
from abstraction.verifying.convolution import EPSILON
from abstraction.verifying.system import System

MAX_ENCLOSURES = 2048  # spent on a box around the reachable states


class ValueRange:
    """The range of the remaining value.

    Parameters
    ----------
    system : System
    reward_steps : int or None
        The horizon of a reward, or None for a probability.
    starts_in_grid : bool
        Whether the runs are in the grid at step 0, which limits the states that they can reach.
    """

    def __init__(self, system: System, reward_steps: int | None, starts_in_grid: bool) -> None:
        self._system = system
        self._reward_steps = reward_steps
        self._starts_in_grid = starts_in_grid

    def get_signed_bounds(self, step: int) -> np.ndarray:
        """Return lower bounds on the value from `step` on, and on its negation."""
        if self._reward_steps is None:
            return np.array([0.0, -1.0])
        return self._signed_rewards * ((self._reward_steps - step) * (1 + 4 * EPSILON))

    @cached_property
    def _signed_rewards(self) -> np.ndarray:
        """Bounds on the reward of any step, and on the 0 after termination."""
        system = self._system
        # Every observation is finite.
        largest = np.finfo(np.float32 if system.dtype == np.float32 else np.float64).max
        limits = np.tile(
            np.array([-largest, largest], np.float64), (system.functions.variable_count, 1)
        )
        with suppress(EnclosureError):
            if self._starts_in_grid:
                cell_ends = np.array(
                    [(axis.lower[0], axis.upper[-1]) for axis in system.geometry.axes]
                )
                box = np.hstack(system.dynamics.enclose_observations(*np.hsplit(cell_ends, 2)))
                for step in range(1, MAX_ENCLOSURES // system.action_count + 1):
                    box = box.clip(-largest, largest)
                    rewards, next_box = self._enclose_steps(box)
                    if step == self._reward_steps or np.array_equal(next_box, box):
                        return rewards
                    box = next_box
            return self._enclose_steps(limits)[0]
        return np.full(2, -np.inf)

    def _enclose_steps(self, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signed rewards from a (variables, 2) box, and its hull with the next states."""
        system = self._system
        rewards = [np.zeros((2, 1))]
        points = [box]
        for action in range(system.action_count):
            paths = system.observation_dynamics.enclose_step(
                box[:, :1], box[:, 1:], action, rewards=True
            )
            continues = (paths.outcome != Outcome.GOAL) & (paths.outcome != Outcome.UNSAFE)
            rewards.append(system.get_signed_rewards(paths))
            points += [paths.lower[:, continues], paths.upper[:, continues]]
        hull = np.stack([np.hstack(points).min(axis=1), np.hstack(points).max(axis=1)], axis=1)
        return np.hstack(rewards).min(axis=1), hull
