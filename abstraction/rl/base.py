"""What the abstract and the concrete environments share, single and vector."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from abstraction.api.policy import Policy
from abstraction.rl.observations import Indices
from abstraction.rl.view import View
from abstraction.simulation.seeding import get_reset_mask
from abstraction.utils.validation import validate_int

if TYPE_CHECKING:
    from stormvogel.model import Action

type Info = dict[str, Any]


@dataclass(slots=True)
class Position:
    """Where an episode is. It is a record of its own, so that updates bypass `__setattr__`."""

    state: int = -1  # of the abstraction, or −1 before the first reset
    index: int = -1  # of the view
    actions: dict[int, int] = field(default_factory=dict)  # the available ones: see `StateInfo`
    steps_left: int = 0


class ViewMixin:
    view: View

    @property
    def _index_to_action(self) -> list["Action"]:
        """stormvogel's `Action` for each action, as in `ModelEnv`."""
        return self.view.index_to_action

    def policy_of(self, agent: Callable[[Any], object]) -> Policy:
        """Tabulate an agent of this environment as a policy for the real one.

        Parameters
        ----------
        agent : callable
            From one observation of this environment to an action.

        Returns
        -------
        Policy

        Raises
        ------
        ValueError
            If `agent` returns an invalid action.
        """
        return Policy(*self.view.tabulate(agent))


class ViewEnv(ViewMixin, gym.Env[Any, Any]):
    """An environment that is in one of the `states` of an abstraction."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.states = view.states
        self.observation_space = view.observations.space
        self.action_space = view.create_action_space()
        self._position = Position()
        self._state_infos = view.get_state_infos()
        self._encode = view.observations.encode
        self._is_indexed = isinstance(view.observations, Indices)

    @property
    def state_index(self) -> int:
        """The current state of the abstraction."""
        return self._position.state

    def action_masks(self) -> np.ndarray:
        """Return which actions are admissible in the current state, as booleans."""
        self._require_reset("action_masks()")
        return self.view.masks[self._position.index].astype(bool)

    def state_of(self, observation: object) -> int:
        """Return the state of the abstraction for one of this environment's observations.

        Where several states have that observation, it is the current one or else the first.
        """
        observations = self.view.observations
        position = self._position
        index = observations.decode(observation)
        if position.state >= 0 and index == observations.decode(self._encode(position.index)):
            return position.state
        return self.view.get_state(index)

    def _resolve_action(self, action: object) -> int:
        """The slow path, for an action that is invalid, unavailable or not hashable."""
        self._require_reset("step()")
        return self.view.resolve_action(self._position.index, action)

    def _require_reset(self, call: str) -> None:
        if self._position.state < 0:
            raise gym.error.ResetNeeded(f"call reset() before {call}")


class ViewVectorEnv(ViewMixin, VectorEnv):
    """The vector form of `ViewEnv`. A copy whose episode has ended resets in its next step."""

    def __init__(self, view: View, num_envs: int) -> None:
        self.num_envs = validate_int("num_envs", num_envs, minimum=1)
        self.view = view
        self.states = view.states
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = view.observations.space
        self.single_action_space = view.create_action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._indices = np.full(self.num_envs, -1)
        self._needs_reset = np.zeros(self.num_envs, bool)

    def action_masks(self) -> np.ndarray:
        """Return which actions are admissible, as booleans of shape (num_envs, actions)."""
        self._require_reset("action_masks()")
        return self.view.masks.take(self._indices, axis=0).view(bool)

    def end_episodes(self, mask: np.ndarray) -> None:
        """Make the copies in `mask` reset in their next step."""
        self._needs_reset |= mask

    def _get_reset_mask(self, options: Info | None) -> np.ndarray:
        return get_reset_mask(options, self.num_envs, started=self._indices[0] >= 0)

    def _validate_actions(self, actions: ArrayLike) -> np.ndarray:
        self._require_reset("step()")
        return self.view.validate_actions(self._indices, actions, self._needs_reset)

    def _require_reset(self, call: str) -> None:
        if self._indices[0] < 0:
            raise gym.error.ResetNeeded(f"call reset() before {call}")
