"""The search for a safe tree within a limit on the leaves.

A tree must select a permitted option only in the states that it can reach. These are found by
counterexample-guided refinement. The weights of the other losses follow the runs of the trees
found so far, as in DAgger.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abstraction.compressing.weighted import improve_tree
from abstraction.model.tree_nodes import TreeNodes

# Each round divides `max_leaves` by one of these. Small trees first give a better structure.
LEAF_DIVISORS = (8, 4, 4, 2, 2, 1, 1, 1, 1, 1, 1)
MAX_REFINEMENTS = 12  # in a round; one with a divisor above 1 stops after a quarter of them
RESTART_COUNT = 4  # of the search for the smallest tree, each on the states of the last result
WEIGHT_UPDATE_RATE = 0.4
# In units of the mean loss of a leaf:
FORBIDDEN_PENALTY = 3.0
MIN_SPLIT_LOSS = 0.1


@dataclass(frozen=True)
class SearchProblem:
    """The selection of an option at each point.

    A point is a state in a layer, and a layer is an automaton state and a range of steps.
    """

    points: np.ndarray  # (layers, states, axes) int32
    permitted: np.ndarray  # (states, options) bool
    regrets: np.ndarray  # (layers, states, options): the loss for each unit of weight
    # From (layers, states) permitted options to the (states,) mask that a run can reach.
    find_reachable: Callable[[np.ndarray], np.ndarray]
    # From the same to a score, which is maximised, and the (layers, states) weights.
    measure: Callable[[np.ndarray], tuple[float, np.ndarray]]
    fixed: np.ndarray  # (states,) bool: states that take their best option, apart from the tree

    @cached_property
    def best_options(self) -> np.ndarray:
        """The (layers, states) permitted options of least regret."""
        options = np.where(self.permitted, self.regrets, np.inf).argmin(axis=2)
        options[:, self.fixed] = options[0, self.fixed]
        return options


class Candidate(NamedTuple):
    """A safe tree. Its features are the axes of the points, and its leaves are options."""

    nodes: TreeNodes
    score: float
    reachable: np.ndarray  # (states,) bool


class TreeSearch:
    """Finds safe trees for `problem`, deterministically."""

    def __init__(self, problem: SearchProblem, progress_callback: Callable[[int], object]) -> None:
        self.problem = problem
        self.progress_callback = progress_callback
        self.best_options = problem.best_options
        self._is_restricted = ~problem.permitted.all(axis=1)
        self._columns = problem.points.reshape(-1, problem.points.shape[2]).T.astype(float, "C")
        self._initial_reachable = problem.find_reachable(self.best_options)

    def find_trees(self, max_leaves: int) -> tuple[list[Candidate], int]:
        """Return safe trees of at most `max_leaves` leaves, and a limit that is sure to succeed."""
        found = self._improve(TreeNodes.from_leaf(0), max_leaves, LEAF_DIVISORS)
        if fitting := [each for each in found if each.nodes.n_leaves <= max_leaves]:
            return fitting, max_leaves
        smallest = self._find_smallest()
        if smallest.nodes.n_leaves <= max_leaves:
            found += [smallest, *self._improve(smallest.nodes, max_leaves, (1, 1, 1))]
        fitting = [each for each in found if each.nodes.n_leaves <= max_leaves]
        return fitting, smallest.nodes.n_leaves

    def _improve(
        self, nodes: TreeNodes, max_leaves: int, divisors: tuple[int, ...]
    ) -> list[Candidate]:
        """Return the safe trees of all rounds. Any of them may exceed `max_leaves`."""
        weights = self.problem.measure(self.best_options)[1]
        loss = float(np.tensordot(weights, self.problem.regrets).min())
        constrained = self._initial_reachable
        candidates = []
        for divisor in divisors:
            limit = max(max_leaves // divisor, 1)
            for _ in range(MAX_REFINEMENTS // (1 if divisor == 1 else 4)):
                nodes, loss = self._fit(nodes, weights, constrained, limit, loss / limit)
                options, reachable, is_safe = self._check(nodes)
                constrained = reachable if is_safe else constrained | reachable
                if is_safe:
                    break
            score, new_weights = self.problem.measure(options)
            weights = weights + WEIGHT_UPDATE_RATE * (new_weights - weights)
            if is_safe:
                candidates.append(Candidate(nodes, score, reachable))
            self.progress_callback(1)
        return candidates

    def _find_smallest(self) -> Candidate:
        """Return the smallest safe tree of a search that does not depend on `max_leaves`."""
        candidates = self._improve(TreeNodes.from_leaf(0), 1, (1, 1, 1, 1))
        weights = np.zeros(self.best_options.shape)
        constrained = self._initial_reachable
        for _ in range(RESTART_COUNT):
            nodes = TreeNodes.from_leaf(0)
            is_safe = False
            while not is_safe:  # an unsafe tree enlarges `constrained`, so this terminates
                nodes = self._fit(nodes, weights, constrained, 1, 1.0)[0]
                options, reachable, is_safe = self._check(nodes)
                constrained = reachable if is_safe else constrained | reachable
            candidates.append(Candidate(nodes, self.problem.measure(options)[0], reachable))
            self.progress_callback(1)
        return min(candidates, key=lambda each: (each.nodes.n_leaves, -each.score))

    def _fit(
        self,
        nodes: TreeNodes,
        weights: np.ndarray,
        constrained: np.ndarray,
        max_leaves: int,
        leaf_loss: float,
    ) -> tuple[TreeNodes, float]:
        problem = self.problem
        is_relevant = (weights > 0) | (constrained & self._is_restricted)
        layers, states = np.nonzero(is_relevant & ~problem.fixed)
        losses = weights[layers, states, None] * problem.regrets[layers, states]
        # The unit of the losses is arbitrary, and the learner has absolute tolerances.
        scale = float(losses.sum()) or 1.0
        losses /= scale
        losses[constrained[states, None] & ~problem.permitted[states]] = np.inf
        leaf_loss = max(leaf_loss / scale, 1e-10)
        nodes, loss = improve_tree(
            nodes,
            problem.points[layers, states],
            losses,
            max_leaves,
            FORBIDDEN_PENALTY * leaf_loss,
            MIN_SPLIT_LOSS * leaf_loss,
        )
        if loss == np.inf:
            raise ConflictError
        return nodes, loss * scale

    def _check(self, nodes: TreeNodes) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return the options with forbidden ones replaced, where they lead, and if none had to."""
        problem = self.problem
        options = nodes.evaluate(self._columns).astype(np.int64).reshape(self.best_options.shape)
        is_forbidden = ~problem.permitted[np.arange(len(problem.fixed)), options] & ~problem.fixed
        options = np.where(is_forbidden | problem.fixed, self.best_options, options)
        reachable = problem.find_reachable(options)
        return options, reachable, not (is_forbidden & reachable).any()


class ConflictError(ValueError):
    """Two reachable states are the same point, and have no permitted option in common."""

    def __init__(self) -> None:
        super().__init__(
            "no safe tree exists: two reachable states in one cell have no allowed action in "
            "common. If a label divides the cell, define it as text so that the tree can test it"
        )
