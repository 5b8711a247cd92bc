"""A shield: the allowed actions in each state of an abstraction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abstraction.model.controller import Controller, get_policy_metadata
from abstraction.model.guarantee import SafetyGuarantee
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateSpace
from abstraction.partition.binning import OFF_LATTICE
from abstraction.simulation.compatibility import (
    Difference,
    DifferenceKind,
    find_differences,
    format_differences,
    require_same_dynamics,
)
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.safety_source import NO_SAFETY_SOURCE
from abstraction.utils.tables import format_percent


@dataclass(frozen=True, eq=False, repr=False)
class TabularShield:
    """A non-empty set of allowed actions for each state.

    Attributes
    ----------
    states : StateSpace
    allowed : ndarray of bool, shape (states, actions)
        Outside `sure`, these are the actions of least risk.
    sure : ndarray of bool, shape (states,)
        The winning region: the states from which `guarantee` holds for any agent that takes only
        allowed actions.
    fallback : ndarray of int32, shape (states,)
        The allowed action that replaces a forbidden one.
    guarantee : SafetyGuarantee
    mdp : SparseMDP or None
        The model, for plots. It is neither saved nor pickled.
    """

    states: StateSpace
    allowed: np.ndarray
    sure: np.ndarray
    fallback: np.ndarray
    guarantee: SafetyGuarantee
    mdp: SparseMDP | None = None

    @property
    def coverage(self) -> float:
        """The probability of an initial state in the winning region."""
        return self.guarantee.coverage

    @property
    def proved(self) -> bool:
        """Whether enclosures prove the guarantee for the kernel, from every initial state."""
        return self.guarantee.proved

    @property
    def risk(self) -> float | None:
        """The bound on the probability of failure, or None if the shield excludes failure."""
        return self.guarantee.risk

    @property
    def horizon(self) -> int | None:
        """The number of steps that `risk` is for."""
        return self.guarantee.horizon

    @property
    def basis(self) -> str:
        """The guarantee and what it rests on, as text."""
        return self.guarantee.describe(self.states.source)

    def allowed_actions(self, observation: object) -> list[Any]:
        """List the actions that the shield allows.

        Parameters
        ----------
        observation : array_like, dict or tuple
            One observation. Outside the abstraction, the nearest state stands for it.

        Returns
        -------
        list
            Actions as the environment takes them. It is never empty.

        Raises
        ------
        ValueError
            If `observation` has the wrong size or is not finite.
        """
        indices = np.flatnonzero(self.allowed[self.states.locate_one(observation)[0]])
        return list(map(self.states.source.to_action, indices.tolist()))

    def covers(self, observation: object) -> bool:
        """Test whether the guarantee holds from an observation.

        Parameters
        ----------
        observation : array_like, dict or tuple

        Returns
        -------
        bool
            False where the allowed actions are only those of least risk.

        Raises
        ------
        ValueError
            If `observation` has the wrong size or is not finite.
        """
        state, is_missing = self.states.locate_one(observation)
        if is_missing or not self.sure[state]:
            return False
        # Enclosures only contain the points of a lattice.
        point = self.states.source.flatten(observation)[:, None]
        is_off_lattice = self.states.grid.locate(point)[1][0] & OFF_LATTICE
        return not (is_off_lattice and self.guarantee.basis == "enclosures")

    def guard(self, policy: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a policy, so that its forbidden actions are replaced.

        Parameters
        ----------
        policy : Controller or callable
            A function takes an observation and returns an action.

        Returns
        -------
        Controller or callable
            A `Controller` stays one, with its horizon and memory, and still runs compiled.

        Raises
        ------
        TypeError
            If `policy` is not callable.
        ValueError
            If `policy` was computed for another environment.
        """
        if not callable(policy):
            raise TypeError(f"policy must be a Policy or a function, not {type(policy).__name__}")
        if (policy_source := get_policy_metadata(policy)) is not None:
            require_same_dynamics(find_differences(self.states.source, policy_source), "the shield")
        if isinstance(policy, Controller):
            return ShieldedController(self, policy)
        source = self.states.source

        def select_action(observation: object) -> Any:
            index = source.get_action_index(policy(observation))
            return source.to_action(self.correct_one(observation, index)[0])

        vars(select_action)["source"] = source  # for the compatibility check of `evaluate`
        return select_action

    def correct(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the indices `actions`, with those that are forbidden in `states` replaced."""
        is_allowed = self.allowed.ravel()[states * self.allowed.shape[1] + actions]
        return np.where(is_allowed, actions, self.fallback[states])

    def correct_one(self, observation: object, action: int) -> tuple[int, bool]:
        """`correct` for one observation. Also return whether that is outside the abstraction."""
        state, is_missing = self.states.locate_one(observation)
        return action if self.allowed[state, action] else int(self.fallback[state]), is_missing

    def require_compatible(self, source: EnvMetadata) -> None:
        """Raise `ValueError` unless the guarantee applies to the environment `source`."""
        self.validate_differences(find_differences(self.states.source, source))

    def validate_differences(self, differences: list[Difference]) -> None:
        """Raise `ValueError` if the guarantee is void for an environment with `differences`."""
        require_same_dynamics(differences, "the shield")
        # `unlucky=True` keeps the possible successors, but not their probabilities.
        arguments = [each for each in differences if each.kind is DifferenceKind.ARGUMENT]
        if self.risk is not None and arguments:
            raise ValueError(
                f"the shield's risk was bounded for {format_differences(arguments)}: compute it "
                "again"
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"mdp": None}

    def __repr__(self) -> str:
        covered_share = format_percent(self.sure[~self.states.is_sink].mean())
        lines = [
            f"Shield for {self.states.source.name} on {self.states.grid}",
            self.basis,
            f"It covers {covered_share} of the states. Elsewhere it allows the actions of least "
            "risk.",
        ]
        if self.states.source.safety_source == NO_SAFETY_SOURCE:
            lines.append("There is no safety predicate, so it only keeps episodes inside the grid.")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class ShieldedController(Controller):
    """A controller whose forbidden actions a shield replaces."""

    shield: TabularShield
    controller: Controller

    def __post_init__(self) -> None:
        vars(self).update(
            source=self.shield.states.source,
            horizon=self.controller.horizon,
            property=getattr(self.controller, "property", None),
        )

    @property
    def has_memory(self) -> bool:
        return self.controller.has_memory

    def create_memory(self, episode_count: int) -> np.ndarray:
        return self.controller.create_memory(episode_count)

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        return self._correct(observations, *self.controller.decide(observations, step))

    def decide_with_memory(
        self,
        observations: np.ndarray,
        step: int,
        memory: np.ndarray,
        unsafe: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        decision = self.controller.decide_with_memory(observations, step, memory, unsafe)
        return self._correct(observations, *decision)

    def decide_one(self, observation: object, step: int) -> tuple[int, bool]:
        vector = self.shield.states.source.flatten(observation)
        action, is_missing = self.controller.decide_one(vector, step)
        action, is_unshielded = self.shield.correct_one(vector, action)
        return action, is_missing or is_unshielded

    def reset(self) -> None:
        self.controller.reset()

    def seeded(self, generator: np.random.Generator) -> Controller:
        return replace(self, controller=self.controller.seeded(generator))

    def _correct(
        self, observations: np.ndarray, actions: np.ndarray, missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        states, unshielded = self.shield.states.locate(observations)
        return self.shield.correct(states, actions), missing | unshielded
