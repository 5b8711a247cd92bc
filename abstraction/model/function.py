"""A user's function from observations to actions, as a `Controller`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from abstraction.model.controller import Controller
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.validation import validate_actions


@dataclass(frozen=True, eq=False)
class FunctionController(Controller):
    """Calls `function` on observations in the environment's own form.

    Attributes
    ----------
    function : callable
        From an observation to an action that the environment takes.
    source : EnvMetadata
        The environment.
    batched : bool
        Whether `function` maps n observations, stacked on the first axis, to n actions.
    """

    function: Callable[[Any], Any]
    source: EnvMetadata
    batched: bool = False

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the action indices for (variables, n) observations. None is outside."""
        source = self.source
        count = observations.shape[1]
        if not self.batched:
            actions = [self.function(source.to_observation(vector)) for vector in observations.T]
        else:
            actions = self.compute_actions(observations)
        if self.batched and source.action_values is None:
            indices = validate_actions(actions, count, source.actions).astype(np.int32)
        else:
            indices = np.fromiter(map(source.get_action_index, actions), np.int32, count)
        return indices, np.zeros(count, bool)

    def compute_actions(self, observations: np.ndarray) -> Any:
        """Call the batched `function` on (variables, n) observations.

        Raises
        ------
        ValueError
            If the result does not have n entries on its first axis.
        """
        count = observations.shape[1]
        actions = np.asarray(self.function(self.source.to_observations(observations)))
        if actions.shape[:1] != (count,):
            raise ValueError(
                f"with batched=True, the function must return one action for each of the {count} "
                f"observations that it gets, but it returned the shape {actions.shape}"
            )
        return actions
