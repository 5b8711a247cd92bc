"""A policy as a table over the states of an abstraction."""

import builtins
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from abstraction.logic.automaton import Automaton
from abstraction.logic.property import Property, parse_property
from abstraction.model.controller import Controller
from abstraction.model.guarantee import SafetyGuarantee
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import PolicyMemory, get_label_masks
from abstraction.model.prediction import Prediction, predict_episodes, predict_property
from abstraction.model.schedule import ActionSchedule
from abstraction.model.states import StateSpace
from abstraction.simulation.metadata import EnvMetadata, get_step_limit
from abstraction.utils.validation import validate_actions, validate_int


@dataclass(frozen=True, eq=False, repr=False)
class TabularPolicy(Controller):
    """An action for each state. An observation outside the model gets that of the nearest state.

    Call it as ``policy(observation)`` or, if it has a horizon, ``policy(observation, step)``. If it
    has memory, call ``policy.reset()`` before each episode, and the policy once for each step.

    Attributes
    ----------
    states : StateSpace
    actions : ndarray of int32
        The action indices at step 0, with the shape (n_states,) or, for a policy with memory,
        (automaton.n_states, n_states).
    horizon : int or None
        The number of steps that a step-dependent policy without memory is for.
    switches : ActionSchedule or None
        The later changes of the flattened `actions`.
    discount : float or None
        The discount factor that the policy is optimal for.
    notes : tuple of str
        The solver's warnings.
    mdp : SparseMDP or None
        The model. It is not saved.
    predictions : dict of int to Prediction
        By step limit.
    values : ndarray of shape (n_states,), or None
        The solver's value of an episode that starts in each state. They are not saved.
    property : str or None
        The property that the policy was solved for.
    automaton : Automaton or None
        The automaton of that property.
    is_tabulated : bool
        Whether this is a table of another policy, queried at the centres of the cells.
    origin : Controller or None
        That other policy. It is neither saved nor pickled.
    guarantee : SafetyGuarantee or None
        What is known about the safety of a policy that was solved with safety first.
    """

    states: StateSpace
    actions: np.ndarray
    horizon: int | None = None
    switches: ActionSchedule | None = None
    discount: float | None = None
    notes: tuple[str, ...] = ()
    mdp: SparseMDP | None = None
    predictions: dict[int, Prediction] = field(default_factory=dict)
    values: np.ndarray | None = None
    property: str | None = None
    automaton: Automaton | None = None
    is_tabulated: bool = False
    origin: Controller | None = None
    guarantee: SafetyGuarantee | None = None

    @classmethod
    def from_actions(cls, mdp: SparseMDP, actions: ArrayLike, **attributes: Any) -> Self:
        """Create a stationary policy.

        Parameters
        ----------
        mdp : SparseMDP
        actions : array_like of int, shape (n_states,)
        **attributes
            Other attributes of the policy.

        Returns
        -------
        TabularPolicy

        Raises
        ------
        ValueError
            If an action is invalid, or not available in its state.
        """
        indices = validate_actions(actions, mdp.n_states, mdp.source.actions)
        is_unavailable = ~mdp.available[np.arange(mdp.n_states), indices]
        if is_unavailable.any():
            state = int(is_unavailable.argmax())
            raise ValueError(f"action {indices[state]} is not available in state {state}")
        return cls(mdp.states, indices.astype(np.int32), mdp=mdp, **attributes)

    @classmethod
    def from_automaton_actions(cls, mdp: SparseMDP, prop: Property, actions: ArrayLike) -> Self:
        """Create a policy whose memory is the automaton of a property.

        Parameters
        ----------
        mdp : SparseMDP
            It has each atom of `prop` as a label.
        prop : Property
        actions : array_like of int, shape (prop.automaton.n_states, mdp.n_states)

        Returns
        -------
        TabularPolicy

        Raises
        ------
        ValueError
            If `actions` has another shape, or an action is invalid or not available.
        """
        tables = np.asarray(actions)
        shape = (prop.automaton.n_states if prop.automaton else 0, mdp.n_states)
        if tables.shape != shape:
            raise ValueError(f"actions must have the shape {shape}, got {tables.shape}")
        tables = np.array([cls.from_actions(mdp, table).actions for table in tables])
        return cls(mdp.states, tables, mdp=mdp, property=prop.text, automaton=prop.automaton)

    @builtins.property
    def source(self) -> EnvMetadata:
        """The environment that the policy is for."""
        return self.states.source

    @builtins.property
    def proved(self) -> bool:
        """Whether enclosures exclude failure from every initial state, over the horizon if any."""
        return self.guarantee is not None and self.guarantee.proved

    @builtins.property
    def has_memory(self) -> bool:
        """Whether the actions depend on the state of `automaton`."""
        return self.actions.ndim == 2

    @cached_property
    def memory(self) -> PolicyMemory | None:
        """The memory, or None if the policy has none."""
        return (
            PolicyMemory(self.automaton, self.states)
            if self.automaton and self.has_memory
            else None
        )

    @builtins.property
    def episode_length(self) -> int:
        """The step limit of an episode: the horizon or the time limit, whichever is smaller."""
        limits = filter(None, (self.horizon, self.source.time_limit))
        return get_step_limit(min(limits, default=None))

    @builtins.property
    def prediction(self) -> Prediction | None:
        """The prediction for episodes of at most `episode_length` steps."""
        return self.predict(self.episode_length)

    @builtins.property
    def label_functions(self) -> dict[str, Callable[..., np.ndarray]]:
        """For each user label in `property`, a function of (variables, n) observations."""
        atoms = self.automaton.atoms if self.automaton else ()
        states = self.states
        return {name: states.get_label_function(name) for name in atoms if name in states.labels}

    def __call__(
        self, observation: Any, step: int | None = None, *, unsafe: bool | None = None
    ) -> Any:
        """Return the action for an observation, in the form that the environment takes.

        Parameters
        ----------
        observation : array_like
        step : int, optional
            Required with a horizon. A policy with memory counts its calls by default.
        unsafe : bool, optional
            Whether ``is_safe`` is false for `observation`. Only a policy whose memory tracks
            unsafe observations in running episodes needs it.

        Raises
        ------
        ValueError
            If the observation is invalid, or `step` is missing or out of range.
        """
        return self.states.source.to_action(self.decide_one(observation, step, unsafe)[0])

    def decide_one(
        self, observation: Any, step: int | None, unsafe: bool | None = None
    ) -> tuple[int, bool]:
        """Return the action index for one observation, and whether that is outside the model."""
        state, missing = self.states.locate_one(observation)
        if (memory := self.memory) is None:
            return self.action(state, step), missing
        step = None if step is None else validate_int("step", step, minimum=0)
        step = memory.read_observation(self.source.flatten(observation), step, unsafe)
        return int(self.get_actions(np.array([state]), step, memory.state)[0]), missing

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Implement `Controller.decide`, for a policy without memory."""
        states, missing = self.states.locate(observations)
        return self.get_actions(states, step), missing

    def decide_with_memory(
        self,
        observations: np.ndarray,
        step: int,
        memory: np.ndarray,
        unsafe: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Implement `Controller.decide_with_memory`."""
        states, missing = self.states.locate(observations)
        if self.memory is not None:
            self.memory.update_states(memory, observations, step, unsafe)
        return self.get_actions(states, step, memory), missing

    def reset(self) -> None:
        """Start a new episode. A policy without memory accepts the call, and does nothing."""
        if self.memory is not None:
            self.memory.reset()

    def seeded(self, generator: np.random.Generator) -> Self:
        """Return this policy or, if it has memory, a copy with a memory of its own."""
        return replace(self) if self.has_memory else self

    def action(self, state: int, step: int | None = None) -> int:
        """Return the action index in a state of the abstraction, for a policy without memory."""
        if self.switches is None and self.memory is None:
            return int(self.actions[state])
        return int(self.get_actions(np.array([state]), step)[0])

    def get_actions(
        self, states: np.ndarray, step: int | None, memory: np.ndarray | int | None = None
    ) -> np.ndarray:
        """Look up actions.

        Parameters
        ----------
        states : ndarray of int, shape (n,)
        step : int or None
            Required if the actions depend on the step. A policy for a property keeps its last
            actions after its horizon.
        memory : int or ndarray of int, optional
            The automaton states, which a policy with memory requires.

        Returns
        -------
        ndarray of int32, shape (n,)

        Raises
        ------
        ValueError
            If `step` or `memory` is missing, or `step` is out of range.
        """
        if memory is None:
            self.require_memoryless("choose an action from a state alone")
        elif self.has_memory:
            states = np.asarray(memory, np.int64) * len(self.states) + states
        if self.switches is None:
            return self.actions.ravel()[states]
        if step is None:
            raise ValueError("this policy has a horizon: call it as policy(observation, step)")
        step = validate_int("step", step, minimum=0)
        if self.horizon is not None and step >= self.horizon and self.property is None:
            raise ValueError(f"step {step} is past this policy's {self.horizon} steps")
        return self.switches.get_actions(self.actions.ravel(), states, step)

    def iter_actions(self) -> Iterator[np.ndarray]:
        """Yield `actions` for step 0, 1, ... up to the horizon, as one array that changes."""
        table = self.actions.copy()
        if self.horizon is None and self.switches is None:
            return repeat(table)
        updates = () if self.switches is None else self.switches.update_table(table.reshape(-1))
        return (table for _ in islice(chain(updates, repeat(None)), self.horizon))

    def require_memoryless(self, operation: str) -> None:
        """Raise `ValueError` if the policy has memory. `operation` completes "cannot ..."."""
        if self.has_memory:
            raise ValueError(
                f"cannot {operation}: the policy for {self.property!r} has memory. "
                "policy.get_memoryless(q) is its table in the automaton state q"
            )

    def get_memoryless(self, automaton_state: int) -> Self:
        """Return the table that a policy with memory uses in one state of its automaton.

        Parameters
        ----------
        automaton_state : int

        Returns
        -------
        TabularPolicy
            It has a horizon if the table depends on the step.

        Raises
        ------
        ValueError
            If the policy has no memory, or the automaton has no such state.
        """
        if self.automaton is None or not self.has_memory:
            raise ValueError("this policy has no memory, so it has only one table")
        index = validate_int("automaton_state", automaton_state, minimum=0)
        if index >= len(self.actions):
            raise ValueError(f"automaton_state must be below {len(self.actions)}, got {index}")
        rows = index * len(self.states) + np.arange(len(self.states))
        switches = self.switches and self.switches.select(rows)
        if switches is None or not len(switches.steps):
            return type(self)(self.states, self.actions[index], mdp=self.mdp)
        return type(self)(
            self.states, self.actions[index], self.automaton.horizon, switches, mdp=self.mdp
        )

    def with_labels(self, labels: Mapping[str, str | Callable[[Any], ArrayLike]]) -> Self:
        """Give a loaded policy the labels that were Python functions, which files do not hold.

        Parameters
        ----------
        labels : mapping of str to text or function
            As for `abstract`.

        Returns
        -------
        TabularPolicy
        """
        return replace(self, states=self.states.with_label_definitions(labels))

    def predict(self, steps: int) -> Prediction | None:
        """Predict episodes of at most `steps` steps.

        Parameters
        ----------
        steps : int

        Returns
        -------
        Prediction or None
            None if the policy has neither its MDP nor a saved prediction for `steps`.
        """
        if steps not in self.predictions and (mdp := self.mdp) is not None:
            memory = self.automaton if self.has_memory else None
            prediction = predict_episodes(
                mdp, self.iter_actions(), steps, mdp.choice_rewards, mdp.failed, memory
            )
            if self.property is not None:
                prop = parse_property(self.property, self.source.variables)
                prediction = replace(prediction, property_value=self.predict_property(prop, steps))
            self.predictions[steps] = prediction
        return self.predictions.get(steps)

    def predict_property(self, prop: Property, steps: int) -> float | None:
        """Predict the value of a P or R property over episodes of at most `steps` steps.

        Parameters
        ----------
        prop : Property
        steps : int

        Returns
        -------
        float or None
            None if the MDP lacks an atom or, after `load`, if this value was not saved.

        Raises
        ------
        UnsupportedFormulaError
            If `prop` has no automaton.
        """
        if prop.text == self.property and steps in self.predictions:
            return self.predictions[steps].property_value
        if self.mdp is None or not get_label_masks(self.mdp).keys() >= set(prop.atoms):
            return None
        memory = self.automaton if self.has_memory else None
        return predict_property(self.mdp, self.iter_actions(), steps, prop, memory)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"origin": None}

    def __repr__(self) -> str:
        details = [f"for {self.horizon} steps" if self.horizon else "stationary"]
        if self.has_memory:
            details = [f"memory of {len(self.actions)} states"]
        if self.discount is not None and self.discount < 1:
            details.append(f"discount {self.discount:.6g}")
        suffix = "" if self.property is None else f": {self.property}"
        if self.guarantee is not None:
            suffix += f"\n{self.guarantee.describe(self.source)}"
        return f"Policy for {self.source.name} ({', '.join(details)}){suffix}"
