"""The result of model checking."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult:
    """The value of a property on an abstraction, as `MDP.check` returns it.

    Attributes
    ----------
    property : str
    value : float or bool
        The value for the start distribution.
    values : ndarray of shape (mdp.n_states,)
        The value for an episode that starts in each state.
    mdp : MDP
        The model that was checked. A comparison in the property adds a label and states to it.
    create_policy : callable or None
        Computes `policy` when that is first read.
    """

    property: str
    value: float | bool
    values: np.ndarray
    mdp: SparseMDP
    create_policy: Callable[[], TabularPolicy | None] | None

    @cached_property
    def policy(self) -> TabularPolicy | None:
        """A policy that attains `values` from every state.

        It is None for a Markov chain, for a Boolean formula, and for an LTL formula that is
        neither co-safe nor a safety formula.
        """
        return None if self.create_policy is None else self.create_policy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"policy": self.policy, "create_policy": None}

    def __repr__(self) -> str:
        text = str(self.value).lower() if isinstance(self.value, bool) else f"{self.value:.10g}"
        return f"{self.property}: {text}"
