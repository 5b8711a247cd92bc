"""Predicates as text over the variables of an environment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abstraction.logic.evaluation import evaluate_boxes, evaluate_points
from abstraction.logic.parser import parse_formula
from abstraction.logic.syntax import (
    COMPARISONS,
    Node,
    Operation,
    Variable,
    contains_type,
    format_node,
    iter_nodes,
)


@dataclass(frozen=True, repr=False)
class Predicate:
    """A Boolean expression over variables, as `parse_predicate` returns it.

    Attributes
    ----------
    expression : Node
    variables : tuple of str
        The name of each row of the arrays that the predicate is evaluated on.
    """

    expression: Node
    variables: tuple[str, ...]

    @property
    def text(self) -> str:
        """The canonical text, which parses to an equal predicate."""
        return format_node(self.expression)

    def evaluate(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the predicate in float64. A comparison with NaN is false, except for `!=`.

        Parameters
        ----------
        points : array_like of shape (variables, n)

        Returns
        -------
        ndarray of bool, shape (n,)

        Raises
        ------
        ValueError
            If `points` has another shape.
        """
        points = self._validate_points(points)
        return np.full(points.shape[1], evaluate_points(self.expression, points), bool)

    def evaluate_boxes(self, lower: ArrayLike, upper: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the predicate on closed boxes, soundly for `evaluate`, rounding included.

        Parameters
        ----------
        lower, upper : array_like of shape (variables, n)
            The bounds of the boxes, which may be infinite.

        Returns
        -------
        must : ndarray of bool, shape (n,)
            True only if the predicate holds at every point of the box.
        may : ndarray of bool, shape (n,)
            False only if it holds at no point of the box.

        Raises
        ------
        ValueError
            If `lower` or `upper` has another shape.
        """
        lower = self._validate_points(lower)
        must, may = evaluate_boxes(self.expression, lower, self._validate_points(upper))
        return np.full(lower.shape[1], must, bool), np.full(lower.shape[1], may, bool)

    def get_thresholds(self) -> dict[str, list[float]]:
        """Return, by variable name, the sorted constants that a variable is compared with."""
        thresholds: dict[str, set[float]] = {}
        for node in iter_nodes(self.expression):
            if isinstance(node, Operation) and node.operator in COMPARISONS:
                for variable, other in (node.operands, node.operands[::-1]):
                    if isinstance(variable, Variable) and not contains_type(other, Variable):
                        value = float(evaluate_points(other, np.empty((0, 1))))
                        thresholds.setdefault(variable.name, set()).add(value)
        return {name: sorted(values) for name, values in thresholds.items()}

    def _validate_points(self, points: ArrayLike) -> np.ndarray:
        array = np.asarray(points, np.float64)
        if array.ndim != 2 or len(array) != len(self.variables):
            raise ValueError(
                f"points must have the shape ({len(self.variables)}, n), got {array.shape}"
            )
        return array

    def __repr__(self) -> str:
        return f"Predicate({self.text!r})"


def parse_predicate(text: str, variables: Sequence[str]) -> Predicate:
    """Parse a predicate such as ``"x > 8 & abs(y - 1) <= 0.5"``. No code is executed.

    Parameters
    ----------
    text : str
        Arithmetic (``+ - * / ^``), comparisons (``< <= > >= = !=``, which may be chained),
        connectives (``! & | => <=>``), ``true``, ``false``, ``pi``, and the functions abs, atan2,
        ceil, cos, exp, floor, hypot, log, max, min, mod, pow, sin, sqrt and tan.
    variables : sequence of str
        The names of the environment's variables.

    Returns
    -------
    Predicate

    Raises
    ------
    TypeError
        If `text` is not a string.
    ValueError
        If `text` is malformed. The message has the column and the cause.
    """
    return Predicate(parse_formula(text, variables, is_property=False), tuple(variables))
