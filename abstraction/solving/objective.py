"""What a solver optimises."""

from dataclasses import dataclass

import numpy as np

from abstraction.model.mdp import SparseMDP


@dataclass(frozen=True, eq=False)
class Objective:
    """Avoid some states first, then maximise the return, then approach a target.

    Attributes
    ----------
    avoid : ndarray of bool, shape (n_states,)
        The states whose visit is a failure.
    target : ndarray of bool, shape (n_states,)
        Ties between optimal actions are broken towards these states.
    choice_rewards : ndarray of shape (n_states, n_actions)
    action_mask : ndarray of bool, shape (n_states, n_actions)
        The choices that a policy may take.
    """

    avoid: np.ndarray
    target: np.ndarray
    choice_rewards: np.ndarray
    action_mask: np.ndarray

    @classmethod
    def from_mdp(cls, mdp: SparseMDP) -> "Objective":
        """Return the environment's own objective: its failures, goal, rewards and actions."""
        return cls(mdp.failed, mdp.labels["goal"], mdp.choice_rewards, mdp.admissible_mask)
