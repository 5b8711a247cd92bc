"""What sampling and evaluation need from an environment."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Self

import gymnasium as gym
import numpy as np

from abstraction.partition.grid import Grid
from abstraction.simulation.metadata import EnvMetadata

if TYPE_CHECKING:
    from abstraction.enclosure.dynamics import KernelFunctions

NOT_TAKEN = -1  # in place of an action, for a simulator that restricts them: it ends in DONE


class StepBatch(NamedTuple):
    """The results of n steps."""

    observations: np.ndarray  # (variables, n) float64
    rewards: np.ndarray  # (n,) float64
    status: np.ndarray  # (n,) uint8: see `simulation.status`

    @classmethod
    def empty(cls, variables: int, n: int) -> "StepBatch":
        return cls(np.empty((variables, n)), np.empty(n), np.empty(n, np.uint8))

    def check(self, before: np.ndarray, actions: np.ndarray) -> None:
        """Raise if a step gave a value that is not finite."""
        finite = np.isfinite(self.observations).all(axis=0) & np.isfinite(self.rewards)
        if not finite.all():
            raise self.invalid(int(finite.argmin()), before, actions, "is NaN or infinite")

    def invalid(self, i: int, before: np.ndarray, actions: np.ndarray, cause: str) -> ValueError:
        return ValueError(
            f"from the state {before[:, i].tolist()}, action {actions[i]} gave "
            f"{self.observations[:, i].tolist()} and the reward {self.rewards[i]}, which {cause}"
        )


class Outcomes(NamedTuple):
    """The discrete noise of some observations, ordered by observation and then by action."""

    offsets: np.ndarray  # (observations · actions + 1,): where each choice's outcomes begin
    observations: np.ndarray  # (variables, n)
    actions: np.ndarray  # (n,)
    noise: np.ndarray  # (noise_size, n)
    weights: np.ndarray  # (n,), in proportion to the probabilities


class Simulator(ABC):
    """An environment's dynamics on batches. Observations are (variables, n) float64 arrays.

    An environment provides one through a method `simulator()`.
    """

    source: EnvMetadata
    space: gym.Space  # of the observations
    noise_size: int  # the count of uniform numbers that a step takes
    start_noise_size: int  # and that a reset takes
    holds_noise = False  # whether all steps of an episode take the same noise
    has_outcomes = False  # whether the noise is discrete, and `outcomes` lists it
    only_reachable = False  # whether a step is undefined from unreachable observations
    compiled = True  # otherwise it holds the GIL, and draws its own noise
    restricts_actions = False  # whether only `allowed` actions may be taken
    is_process_bound = False  # whether it cannot be sent to another process

    @contextmanager
    def seeded(self, *seed: int) -> Iterator[Self]:
        """Yield the simulator for one task. Noise that it draws itself depends only on `seed`."""
        yield self

    @abstractmethod
    def default_grid(self, coarse: bool) -> Grid | None:
        """Return the environment's own grid, if it defines one."""

    @abstractmethod
    def start(self, noise: np.ndarray) -> np.ndarray:
        """Return an initial observation for each column of `noise`."""

    @abstractmethod
    def step(
        self, observations: np.ndarray, actions: np.ndarray, noise: np.ndarray, out: StepBatch
    ) -> None:
        """Write the result of each (observation, int32 action index, noise) to `out`."""

    @abstractmethod
    def is_safe(self, observations: np.ndarray) -> np.ndarray:
        """Return a mask of shape (n,)."""

    @abstractmethod
    def allowed(self, observations: np.ndarray) -> np.ndarray:
        """Return `allowed_actions` as a mask of shape (n, actions)."""

    def outcomes(self, observations: np.ndarray) -> Outcomes:
        """Enumerate the noise of each choice. It needs `has_outcomes`."""
        raise NotImplementedError

    def get_kernel_functions(self) -> "KernelFunctions | None":
        """Return the Python functions that enclosures trace, if the dynamics are a kernel."""
        return None
