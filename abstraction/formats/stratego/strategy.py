"""`load_stratego`: a learnt strategy as a controller for an environment."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from abstraction.adapters.dispatch import get_env_metadata
from abstraction.formats.stratego.edges import ActionMapping, match_edges
from abstraction.formats.stratego.reading import StrategyFile, read_strategy_file
from abstraction.formats.stratego.variables import VariableBinding, VariableMapping, match_variables
from abstraction.logic.evaluation import evaluate_boxes, evaluate_points
from abstraction.model.controller import Controller
from abstraction.model.tree_features import Feature
from abstraction.simulation.metadata import EnvMetadata

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Of a discrete value: a float32 observation has 0.200000003 for 0.2.
RELATIVE_TOLERANCE = 2e-7


def load_stratego(
    path: str | PathLike[str],
    env: gym.Env,
    actions: ActionMapping | None = None,
    variables: VariableMapping | None = None,
) -> "Strategy":
    """Load a strategy that UPPAAL's `saveStrategy` wrote, as a policy for `env`.

    Edges and variables that have the environment's names need no mapping.

    Parameters
    ----------
    path : path-like
    env : gymnasium.Env
    actions : mapping, optional
        From an edge's id, or words of its text, to an action's index or name.
    variables : mapping, optional
        From a name in the file's variables or guards to an index or a name of the observation, an
        expression in those names, a location's name, or a function of (variables, n) observations.

    Returns
    -------
    Strategy

    Raises
    ------
    TypeError
        If `actions` or `variables` is not a mapping.
    ValueError
        If the file is not a strategy, or an edge or a variable has no unambiguous match.

    Warns
    -----
    UserWarning
        If a part of a guard cannot be evaluated. It is then assumed to enable its edge.
    """
    for name, mapping in ("actions", actions), ("variables", variables):
        if not isinstance(mapping, Mapping | None):
            raise TypeError(f"{name} must be a dict, keyed by the file's names, got {mapping!r}")
    file = read_strategy_file(path)
    return bind_strategy(file, path, get_env_metadata(env), actions or {}, variables or {})


def bind_strategy(
    file: StrategyFile,
    path: str | PathLike[str],
    source: EnvMetadata,
    actions: ActionMapping,
    variables: VariableMapping,
) -> "Strategy":
    """Return `file`, which was read from `path`, as a policy. See `load_stratego`."""
    errors = []  # both are reported, so that one correction suffices
    try:
        edge_actions = match_edges(file, source.actions, actions)
    except ValueError as error:
        errors.append(str(error))
    try:
        binding = match_variables(file, source.variables, variables)
    except ValueError as error:
        errors.append(str(error))
    if errors:
        environment = source.id or source.name
        raise ValueError(f"cannot use {path} for {environment}: {'. Also, '.join(errors)}")
    if binding.unevaluated_guards:
        warnings.warn(
            f"{path}: these parts of guards cannot be evaluated on the observation, and are "
            f"assumed to enable their edges: {'; '.join(binding.unevaluated_guards)}. Define their "
            "names with variables={NAME: VARIABLE} or --variable NAME=VARIABLE",
            stacklevel=3,
        )
    return Strategy(source, file, edge_actions, binding)


@dataclass(frozen=True, eq=False, repr=False)
class Strategy(Controller):
    """A Stratego strategy, as `load_stratego` returns it. Call it as `strategy(observation)`.

    It takes the enabled edge of least cost, and then of lowest id. Where no edge is enabled, the
    guards are ignored. A discrete state that the file lacks gets the action of the nearest one,
    and counts as outside.

    Attributes
    ----------
    source : EnvMetadata
    file : StrategyFile
    actions : dict of int to int
        The action index of each edge.
    binding : VariableBinding
    """

    source: EnvMetadata = field()  # required, unlike in `Controller`
    file: StrategyFile
    actions: dict[int, int]
    binding: VariableBinding

    @property
    def unevaluated_guards(self) -> tuple[str, ...]:
        """The parts of guards that are assumed to enable their edges."""
        return self.binding.unevaluated_guards

    def __call__(self, observation: ArrayLike, step: int | None = None) -> Any:
        """Return the environment's action for `observation`."""
        return self.source.to_action(self.decide_one(self.source.flatten(observation), 0)[0])

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the int32 actions for (variables, n) observations, and which have no estimate."""
        inputs, values = self._evaluate_variables(observations)
        discrete_count = len(self.file.discrete)
        states, missing = self._locate_states(values[:discrete_count].T)
        count = len(states)
        guards = np.empty((len(self.actions), count), bool)
        for row, guard in zip(guards, self.binding.guards.values(), strict=True):
            row[:] = evaluate_points(guard, inputs)
        has_disabled_edges = not guards.all()
        best_roots = self._roots[0].take(states)
        best_costs = np.full(count, np.inf)
        best_is_enabled = np.zeros(count, bool)
        for state_roots in self._roots:
            roots = state_roots.take(states)
            costs = self.file.trees.evaluate(values[discrete_count:], roots)
            is_better = costs < best_costs
            if has_disabled_edges:
                is_enabled = guards[self._root_edges.take(roots), np.arange(count)]
                is_better = np.where(is_enabled == best_is_enabled, is_better, is_enabled)
                best_is_enabled |= is_enabled
            best_roots = np.where(is_better, roots, best_roots)
            best_costs = np.where(is_better, costs, best_costs)
        return self._root_actions.take(best_roots), missing | (best_costs == np.inf)

    def get_possible_actions(
        self, lower: np.ndarray, upper: np.ndarray, step: int = 0
    ) -> np.ndarray:
        """Return a superset of the actions that the strategy takes in boxes of observations.

        Parameters
        ----------
        lower, upper : ndarray of shape (variables, n)
            The bounds of closed boxes, which may be infinite.
        step : int
            Ignored.

        Returns
        -------
        ndarray of bool, shape (n, actions)
        """
        count = lower.shape[1]
        unbounded = np.full((len(self.binding.functions), count), np.inf)
        inputs = np.r_[lower, -unbounded], np.r_[upper, unbounded]
        bounds = np.empty((2, len(self.binding.expressions), count))
        for row, expression in enumerate(self.binding.expressions):
            bounds[:, row] = Feature("", expression).enclose(*inputs)
        guards = np.empty((2, len(self.actions), count), bool)  # whether it must, and may, hold
        for row, guard in enumerate(self.binding.guards.values()):
            guards[0, row], guards[1, row] = evaluate_boxes(guard, *inputs)
        discrete_bounds, bounds = np.split(bounds, [len(self.file.discrete)], axis=1)
        mask = np.zeros((count, len(self.source.actions)), bool)
        for state, boxes in enumerate(self._find_nearest_boxes(*discrete_bounds)):
            roots = np.unique(self._roots[:, state])
            must, may = guards[:, :, boxes][:, self._root_edges[roots]]
            can_win = self._find_winning_roots(roots, bounds[:, :, boxes], must, may)
            for action, row in zip(self._root_actions[roots], can_win, strict=True):
                mask[boxes, action] |= row
        return mask

    def __repr__(self) -> str:
        names = ", ".join(self.file.discrete + self.file.continuous) or "nothing"
        leaf_count = self.file.trees.n_leaves
        return f"Stratego strategy for {self.source.name} ({leaf_count:,} leaves, observes {names})"

    def _evaluate_variables(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs of the expressions, and the file's variables, each as (rows, n)."""
        if len(observations) != len(self.source.variables):
            raise ValueError(f"a {self} cannot take observations of {len(observations)} variables")
        count = observations.shape[1]
        with np.errstate(all="ignore"):
            rows = [np.full(count, each(observations), float) for each in self.binding.functions]
        inputs = np.vstack([observations, *rows]) if rows else observations
        values = np.empty((len(self.binding.expressions), count))
        for row, expression in zip(values, self.binding.expressions, strict=True):
            row[:] = evaluate_points(expression, inputs)
        if not np.isfinite(values).all():
            variable, column = np.argwhere(~np.isfinite(values))[0]
            name = (self.file.discrete + self.file.continuous)[variable]
            raise ValueError(
                f"the strategy's variable {name!r} is {values[variable, column]} for the "
                f"observation {observations[:, column].tolist()}"
            )
        return inputs, values

    def _locate_states(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest discrete state for each row of `values`, and whether it differs."""
        if not self.file.discrete:
            return np.zeros(len(values), np.intp), np.zeros(len(values), bool)
        states = self._state_index.query(values)[1]
        return states, ~np.isclose(values, self.file.states[states], RELATIVE_TOLERANCE).all(axis=1)

    def _find_nearest_boxes(self, lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
        """Return, for each discrete state, the boxes with a point to which it may be nearest."""
        radii = np.full(lower.shape[1], np.inf)
        states = self.file.states[:, :, None]
        for state in states:
            radii = np.minimum(
                radii, np.linalg.norm(np.maximum(upper - state, state - lower), axis=0)
            )
        radii *= 1 + RELATIVE_TOLERANCE
        distances = (np.linalg.norm(state - state.clip(lower, upper), axis=0) for state in states)
        return [np.flatnonzero(distance <= radii) for distance in distances]

    def _find_winning_roots(
        self, roots: np.ndarray, bounds: np.ndarray, must: np.ndarray, may: np.ndarray
    ) -> np.ndarray:
        """Return (roots, boxes): whether no other edge is always preferred in the box."""
        least = np.full(must.shape, np.inf)
        greatest = np.full(must.shape, -np.inf)
        for row, root in enumerate(roots):
            for boxes, costs in self.file.trees.iter_box_leaves(bounds[0], bounds[1], root):
                np.minimum.at(least[row], boxes, costs)
                np.maximum.at(greatest[row], boxes, costs)
        can_win = np.empty_like(must)
        for row in range(len(roots)):
            dominates = np.r_[greatest[:row] <= least[row], greatest[row:] < least[row]]
            can_win[row] = may[row] & ~(dominates & must).any(axis=0)
            can_win[row] |= ~(dominates | must).any(axis=0)  # with no edge enabled
        return can_win

    @cached_property
    def _state_index(self) -> "KDTree":
        from scipy.spatial import KDTree

        return KDTree(self.file.states)

    @cached_property
    def _roots(self) -> np.ndarray:
        """The (edges, discrete states) roots. A state with fewer edges repeats its last."""
        counts = np.array(list(map(len, self.file.choices)))
        return np.cumsum(counts) - counts + np.minimum(np.arange(counts.max())[:, None], counts - 1)

    @cached_property
    def _root_edges(self) -> np.ndarray:
        """The position of each root's edge in `actions`."""
        positions = {edge: position for position, edge in enumerate(self.actions)}
        return np.array([positions[edge] for edges in self.file.choices for edge in edges])

    @cached_property
    def _root_actions(self) -> np.ndarray:
        return np.array(list(self.actions.values()), np.int32)[self._root_edges]
