"""A decision tree as a controller."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from abstraction.logic.automaton import Automaton
from abstraction.logic.syntax import format_node
from abstraction.model.controller import Controller
from abstraction.model.guarantee import SafetyGuarantee
from abstraction.model.labels import LabelDefinitions
from abstraction.model.monitoring import PolicyMemory
from abstraction.model.shield import TabularShield
from abstraction.model.states import StateSpace
from abstraction.model.tree_features import FeatureSet, create_features
from abstraction.model.tree_nodes import LEAF, TreeNodes
from abstraction.partition.binning import NOT_FINITE, OUT_OF_BOUNDS
from abstraction.partition.grid import Grid
from abstraction.partition.lookup import create_cell_encoder
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.validation import validate_int, validate_observation


@dataclass(frozen=True, eq=False, repr=False)
class TreeController(Controller):
    """A binary tree of threshold tests, whose leaves are actions or sets of actions.

    Attributes
    ----------
    nodes : TreeNodes
        Its features are those of `feature_set`. A leaf's value is an index into `leaf_actions`.
    leaf_actions : ndarray of int64
    grid : Grid
    states : StateSpace or None
        The states of the compressed policy or shield. None for a tree from a table.
    action_sets : ndarray of bool, shape (leaf values, actions), or None
        For the tree of a shield, the allowed actions. `leaf_actions` has the first of each set.
    shield : TabularShield or None
        For the tree of a shield, the same sets as a table.
    horizon : int or None
        The number of steps that the tree is for, if its policy depends on the step.
    property : str or None
        The property that its policy was solved for.
    automaton : Automaton or None
        If the tree has memory, the automaton whose state that is.
    guarantee : SafetyGuarantee or None
        That of the shield that the tree obeys, or of the policy that it equals.
    notes : tuple of str
    """

    nodes: TreeNodes
    leaf_actions: np.ndarray
    grid: Grid
    states: StateSpace | None = None
    action_sets: np.ndarray | None = None
    shield: TabularShield | None = None
    horizon: int | None = None
    property: str | None = None
    automaton: Automaton | None = None
    guarantee: SafetyGuarantee | None = None
    notes: tuple[str, ...] = ()

    @builtins.property
    def source(self) -> EnvMetadata | None:
        """The environment that the tree is for. None for a tree from a table."""
        return None if self.states is None else self.states.source

    @builtins.property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return self.nodes.n_leaves

    @builtins.property
    def depth(self) -> int:
        """The greatest number of tests before a leaf."""
        return sum(1 for _ in self.nodes.iter_levels())

    @builtins.property
    def proved(self) -> bool:
        """Whether enclosures prove `guarantee` for the kernel, from every initial state."""
        return self.guarantee is not None and self.guarantee.proved

    @builtins.property
    def is_shield(self) -> bool:
        """Whether the leaves are sets of allowed actions."""
        return self.action_sets is not None

    @builtins.property
    def has_memory(self) -> bool:
        """Whether the action depends on earlier observations."""
        return self.automaton is not None

    @builtins.property
    def action_names(self) -> tuple[str, ...]:
        """The name of each action index. A tree from a table has none."""
        return () if self.source is None else self.source.actions

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the observation's variables."""
        if self.source is not None:
            return self.source.variables
        if self.grid.coordinates is None:
            return self.grid.names
        return tuple(f"x{index}" for index in range(len(self.grid.centres(np.zeros(1, int)))))

    @cached_property
    def feature_set(self) -> FeatureSet:
        """The quantities that `nodes.features` refers to."""
        return create_features(self.grid, self.variables, self.states)

    @cached_property
    def used_features(self) -> list[int]:
        """The indices of the features that some node tests."""
        return np.unique(self.nodes.features[~self.nodes.is_leaf]).tolist()

    @builtins.property
    def step_limit(self) -> int | None:
        """The first invalid step. A tree for a property keeps its last actions past its horizon."""
        return self.horizon if self.property is None else None

    @cached_property
    def memory(self) -> PolicyMemory | None:
        """The automaton state of the episode that the calls follow, if the tree has memory."""
        if self.automaton is None or self.states is None:
            return None
        return PolicyMemory(self.automaton, self.states)

    def __call__(
        self, observation: Any, step: int | None = None, *, unsafe: bool | None = None
    ) -> Any:
        """Return the environment's action, or for a tree from a table the table's entry.

        Parameters
        ----------
        observation : array_like
            Outside the grid, the tree acts as in the nearest cell.
        step : int, optional
            Required if the tree tests the step. A tree with memory counts its calls by default.
        unsafe : bool, optional
            Whether `is_safe` is false for `observation`, if the tree's memory depends on that.

        Raises
        ------
        ValueError
            If `observation` is not finite or has another size, or `step` is missing or too large.
        """
        value = self._find_leaf_value(self._flatten(observation), step, unsafe)
        action = int(self.leaf_actions[value])
        return action if self.source is None else self.source.to_action(action)

    def decide_one(
        self, observation: Any, step: int | None, unsafe: bool | None = None
    ) -> tuple[int, bool]:
        """Return the action index for one observation, and whether that is outside the grid."""
        point = self._flatten(observation)
        action = int(self.leaf_actions[self._find_leaf_value(point, step, unsafe)])
        code = self._encode_cell(point)
        return action, code >= 0 and bool(code & 1)

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Implement `Controller.decide`, for a tree without memory."""
        if self.has_memory:
            raise ValueError("this tree has memory: call decide_with_memory")
        return self._decide(observations, step, 0)

    def decide_with_memory(
        self,
        observations: np.ndarray,
        step: int,
        memory: np.ndarray,
        unsafe: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Implement `Controller.decide_with_memory`."""
        if self.memory is not None:
            self.memory.update_states(memory, observations, step, unsafe)
        return self._decide(observations, step, memory)

    def reset(self) -> None:
        """Start a new episode. A tree without memory accepts the call, and does nothing."""
        if self.memory is not None:
            self.memory.reset()

    def seeded(self, generator: np.random.Generator) -> Self:
        """Return this tree or, if it has memory, a copy with a memory of its own."""
        return replace(self) if self.has_memory else self

    def find_leaf_values(
        self, observations: np.ndarray, step: int | None = 0, memory: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return the index into `leaf_actions` for each of the (variables, n) `observations`."""
        if observations.ndim != 2 or len(observations) != len(self.variables):
            raise ValueError(
                f"observations must have the shape ({len(self.variables)}, n), "
                f"got {observations.shape}"
            )
        step = self.validate_step(step)
        values = self.feature_set.evaluate(self.used_features, observations, step, memory)
        return self.nodes.evaluate(values).astype(np.intp)

    def get_possible_actions(
        self, lower: np.ndarray, upper: np.ndarray, step: int = 0, memory: int | None = None
    ) -> np.ndarray:
        """Return the actions that the tree may take in boxes of observations.

        Parameters
        ----------
        lower, upper : ndarray of shape (variables, n)
            The bounds of closed boxes, which may be infinite.
        step : int
        memory : int, optional
            The automaton state after the observation was read. By default, any.

        Returns
        -------
        ndarray of bool, shape (n, actions)
            Includes each action at any point of a box. It is exact if the tree tests only the
            variables themselves.

        Raises
        ------
        ValueError
            If the tree is from a table with negative entries.
        """
        if self.leaf_actions.min() < 0:
            raise ValueError(
                f"the tree has the value {self.leaf_actions.min()}, which is no action"
            )
        features = self.feature_set
        bounds = np.empty((2, features.memory + 1, lower.shape[1]))
        bounds[:, features.step] = self.validate_step(step)
        bounds[:, features.memory] = [[-np.inf], [np.inf]] if memory is None else memory
        for index in self.used_features:
            if index < features.step:
                bounds[:, index] = features.features[index].enclose(lower, upper)
        action_count = len(self.action_names) or self.leaf_actions.max() + 1
        mask = np.zeros((lower.shape[1], action_count), bool)
        for boxes, values in self.nodes.iter_box_leaves(bounds[0], bounds[1]):
            mask[boxes, self.leaf_actions[values.astype(np.intp)]] = True
        return mask

    def get_thresholds(self) -> dict[int, np.ndarray]:
        """Return, by variable index, the sorted thresholds t of the tests `variable <= t`."""
        return {
            index: np.unique(self.nodes.numbers[self.nodes.features == index])
            for index in self.used_features
            if index < len(self.variables)
        }

    def allowed_actions(self, observation: Any) -> list[Any]:
        """Return the environment's actions that the tree of a shield allows at `observation`."""
        source = self.to_shield().states.source
        assert self.action_sets is not None
        allowed = self.action_sets[self._find_leaf_value(self._flatten(observation))]
        return list(map(source.to_action, np.flatnonzero(allowed).tolist()))

    def guard(self, policy: Callable[..., Any]) -> Callable[..., Any]:
        """Return `policy` with the actions replaced that the tree of a shield forbids."""
        return self.to_shield().guard(policy)

    def to_shield(self) -> TabularShield:
        """Return the sets of a shield's tree as a table. Raises `ValueError` for another tree."""
        if self.shield is None:
            raise ValueError(
                "this tree selects one action and is not a shield: compress shield(mdp) to get one"
            )
        return self.shield

    def validate_step(self, step: int | None) -> int:
        """Return `step`, or 0 for None. Raises `ValueError` if the tree has no action for it."""
        if step is None:
            if self.feature_set.step in self.used_features:
                raise ValueError("this tree tests the step: call it as tree(observation, step)")
            return 0
        step = validate_int("step", step, minimum=0)
        if self.step_limit is not None and step >= self.step_limit:
            raise ValueError(f"step must be below the tree's horizon {self.horizon}, got {step}")
        return step

    def require_int32(self, purpose: str) -> None:
        """Raise `ValueError` if a leaf's value does not fit in 32 bits."""
        values = self.leaf_actions
        if (overflows := values != values.astype(np.int32)).any():
            raise ValueError(f"cannot {purpose}: its value {values[overflows][0]} exceeds 32 bits")

    def describe_node(self, node: int) -> str:
        """Return a leaf's actions, or the rounded condition under which the low child follows."""
        index = self.nodes.features[node]
        number = self.nodes.numbers[node]
        if index == LEAF:
            return self.describe_leaf_value(int(number))
        features = self.feature_set
        name = features.names[index]
        if index >= features.step:
            return f"{name} ≤ {int(number)}"
        if index in features.labels.values():
            definition = features.features[index].definition
            return f"not {name}" if callable(definition) else f"not ({format_node(definition)})"
        # Thresholds lie just below cell edges, and an edge belongs to the cell above it.
        return f"{name} < {round(number, 8) + 0.0:.6g}"

    def describe_leaf_value(self, value: int) -> str:
        """Return the name of `leaf_actions[value]`, or the names in `action_sets[value]`."""
        if self.action_sets is not None:
            return ", ".join(self.action_names[i] for i in np.flatnonzero(self.action_sets[value]))
        action = self.leaf_actions[value]
        return self.action_names[action] if self.action_names else str(action)

    def with_labels(self, labels: LabelDefinitions) -> Self:
        """Return this tree with `labels`, whose Python functions a saved file does not keep."""
        if self.states is None:
            raise ValueError("a tree from a table has no labels")
        states = self.states.with_label_definitions(labels)
        shield = self.shield and replace(self.shield, states=states)
        return replace(self, states=states, shield=shield)

    def __repr__(self) -> str:
        kind = "Shield tree" if self.is_shield else "Decision tree"
        subject = f"on {self.grid}" if self.source is None else f"for {self.source.name}"
        details = ["1 leaf" if self.n_leaves == 1 else f"{self.n_leaves:,} leaves"]
        details.append(f"depth {self.depth}")
        if self.horizon:
            details.append(f"for {self.horizon} steps")
        if self.has_memory:
            details.append("with memory")
        if self.guarantee is not None and self.proved:
            risk = self.guarantee.risk
            details.append("proved safe" if risk is None else f"risk proved at most {risk:g}")
        return f"{kind} {subject} ({', '.join(details)})"

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached values."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _decide(
        self, observations: np.ndarray, step: int, memory: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        values = self.find_leaf_values(observations, step, memory)
        flags = self.grid.locate(observations)[1]
        if (invalid := flags & NOT_FINITE).any():
            validate_observation(observations[:, invalid.argmax()], self.variables)
        return self._int32_actions.take(values), (flags & OUT_OF_BOUNDS).astype(bool)

    def _flatten(self, observation: Any) -> np.ndarray:
        if self.source is None:
            return validate_observation(observation, self.variables)
        return self.source.flatten(observation)

    def _find_leaf_value(
        self, point: np.ndarray, step: int | None = None, unsafe: bool | None = None
    ) -> int:
        memory = 0
        if self.memory is not None:
            step = None if step is None else self.validate_step(step)
            step = self.memory.read_observation(point, step, unsafe)
            memory = self.memory.state
        step = self.validate_step(step)
        values = self.feature_set.evaluate(self.used_features, point[:, None], step, memory)
        inputs = values.ravel().tolist()
        features, numbers, lows = self._node_lists
        node = 0
        while (feature := features[node]) != LEAF:
            node = lows[node] + (inputs[feature] > numbers[node])
        return int(numbers[node])

    @cached_property
    def _encode_cell(self) -> Callable[[np.ndarray], int]:
        return create_cell_encoder(self.grid, len(self.variables), None)

    @cached_property
    def _int32_actions(self) -> np.ndarray:
        self.require_int32("use the tree as a controller")
        return self.leaf_actions.astype(np.int32)

    @cached_property
    def _node_lists(self) -> list[list[Any]]:
        return [array.tolist() for array in self.nodes]
