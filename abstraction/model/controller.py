"""The interface of a policy that decides for a batch of observations."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from abstraction.simulation.metadata import EnvMetadata


class Controller(ABC):
    """A policy that decides for many observations at once, so that `evaluate` runs it in batches.

    A subclass needs only `decide`. If it has an attribute `source`, it is used only with that
    environment.

    Attributes
    ----------
    horizon : int or None
        The number of steps of an episode, if the actions depend on the step.
    has_memory : bool
        Whether the actions depend on earlier observations. Such a controller overrides
        `decide_with_memory`, `decide_one`, `reset` and `seeded`, and its `decide` raises.
    """

    horizon: int | None = None

    @property
    def has_memory(self) -> bool:
        return False

    @abstractmethod
    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Choose an action for each observation.

        Parameters
        ----------
        observations : ndarray of float64, shape (variables, n)
        step : int
            0 for the first action of an episode.

        Returns
        -------
        actions : ndarray of int32, shape (n,)
            Action indices.
        missing : ndarray of bool, shape (n,)
            Which observations are outside the controller's model.
        """

    def create_memory(self, episode_count: int) -> np.ndarray:
        """Return the initial memory of `episode_count` episodes, as one int32 for each."""
        return np.zeros(episode_count, np.int32)

    def decide_with_memory(
        self,
        observations: np.ndarray,
        step: int,
        memory: np.ndarray,
        unsafe: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update `memory` in place with the observations of `step`, and then decide.

        Parameters
        ----------
        observations : ndarray of float64, shape (variables, n)
        step : int
            Call this method once for each step, from 0.
        memory : ndarray of int32, shape (n,)
            From `create_memory`, with the entries of the episodes that are still running.
        unsafe : ndarray of bool, shape (n,), optional
            Where ``is_safe`` is false although the episode continues.

        Returns
        -------
        actions, missing : ndarray
            As from `decide`.
        """
        return self.decide(observations, step)

    def decide_one(self, observation: Any, step: int) -> tuple[int, bool]:
        """Return the action index for one observation, and whether that is outside the model."""
        source = get_policy_metadata(self)
        vector = (
            np.array(observation, np.float64) if source is None else source.flatten(observation)
        )
        actions, missing = self.decide(vector.reshape(-1, 1), step)
        return int(actions[0]), bool(missing[0])

    def reset(self) -> None:  # noqa: B027
        """Start a new episode of calls and `decide_one`. Without memory this does nothing."""

    def seeded(self, generator: np.random.Generator) -> "Controller":
        """Return the controller for one batch of episodes. A random one uses `generator`."""
        return self

    def __call__(self, observation: Any, step: int | None = None) -> Any:
        """Return the action for one observation. `step` is required if there is a horizon."""
        if step is None and self.horizon is not None:
            raise ValueError("this policy has a horizon: call it as policy(observation, step)")
        # A controller with memory counts the steps itself.
        arguments: Any = (observation, 0 if step is None and not self.has_memory else step)
        action = self.decide_one(*arguments)[0]
        source = get_policy_metadata(self)
        return action if source is None else source.to_action(action)


def get_policy_metadata(policy: object) -> EnvMetadata | None:
    """Return the environment that `policy` was computed for, if it records one.

    Raises
    ------
    ValueError
        For an agent that takes state indices and not observations.
    """
    if getattr(policy, "takes_indices", False):
        raise ValueError(
            "this learner takes the indices of an abstraction's states: run it on ConcreteEnv, or "
            "make a Policy of it with that environment's policy_of"
        )
    source = getattr(policy, "source", None)
    return source if isinstance(source, EnvMetadata) else None
