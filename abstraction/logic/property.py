"""Properties in PRISM's language."""

import hashlib
import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abstraction.logic.automaton import Automaton
from abstraction.logic.parser import parse_formula
from abstraction.logic.predicate import Predicate
from abstraction.logic.progression import build_automaton
from abstraction.logic.syntax import (
    Constant,
    Cumulative,
    Label,
    LongRun,
    Node,
    Operation,
    Query,
    Temporal,
    UnsupportedFormulaError,
    Variable,
    contains_type,
    format_node,
    get_operands,
    iter_nodes,
)

_COMPARISON_FUNCTIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR_WORDS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "!=": "ne"}
_OPERATOR_WORDS |= {"&": "and", "|": "or", "!": "not"}
MAX_NAME_PREFIX_LENGTH = 32


@dataclass(frozen=True, eq=False, repr=False)
class Property:
    """A parsed property, as `parse_property` returns it.

    Attributes
    ----------
    text : str
        The text that was parsed, without surrounding whitespace.
    formula : Node
        The syntax tree, with a `Label` in place of each subformula over variables.
    predicates : dict of str to Predicate
        Those subformulas, by the names of their labels. A name depends only on the predicate.
    """

    text: str
    formula: Node
    predicates: dict[str, Predicate]

    @property
    def query(self) -> Query | None:
        """The outermost P, R, T or LRA operator, or None for a Boolean formula."""
        return self.formula if isinstance(self.formula, Query) else None

    @property
    def kind(self) -> str | None:
        """The outermost operator if it is "P" or "R", and otherwise None."""
        return self.query.operator if self.query and self.query.operator in ("P", "R") else None

    @property
    def comparison(self) -> str | None:
        """The comparison with `threshold`, such as ">=", or None for ``=?``."""
        return self.query.comparison if self.query else None

    @property
    def threshold(self) -> float | None:
        """The number that the value is compared with, or None for ``=?``."""
        return self.query.threshold if self.query else None

    @property
    def direction(self) -> str | None:
        """The direction: "min", "max" or None. A bare threshold is for the worst policy."""
        if self.query and self.query.direction:
            return self.query.direction
        return self.comparison and ("max" if self.comparison.startswith("<") else "min")

    @property
    def reward_name(self) -> str | None:
        """The reward of an R property: "reward", "cost" or "gain"."""
        return self.query.reward_name if self.query else None

    @property
    def reward_steps(self) -> int | None:
        """The bound k of ``R [C<=k]``, and otherwise None."""
        path = self.query.operands[0] if self.query else None
        return path.steps if isinstance(path, Cumulative) else None

    @property
    def atoms(self) -> tuple[str, ...]:
        """The names of all labels in `formula`, including those of `predicates`."""
        nodes = iter_nodes(self.formula)
        return tuple(dict.fromkeys(node.name for node in nodes if isinstance(node, Label)))

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that `text` names in quotes."""
        return tuple(name for name in self.atoms if name not in self.predicates)

    @cached_property
    def automaton(self) -> Automaton | None:
        """The automaton of the path formula, or None for ``R [C]`` and ``R [C<=k]``.

        For ``R [F target]``, rewards accumulate until the automaton is in its satisfied state.

        Raises
        ------
        UnsupportedFormulaError
            If the path formula is neither co-safe nor a safety formula, if the property has
            another operator than P and R, or if the automaton exceeds a size limit.
        """
        try:
            path = self._get_path_formula()
            if isinstance(path, Cumulative):
                return None
            descriptions = {name: f"({value.text})" for name, value in self.predicates.items()}
            return build_automaton(path, descriptions)
        except UnsupportedFormulaError as error:
            raise type(error)(f"unsupported property {self.text!r}: {error}") from None

    def _get_path_formula(self) -> Node:
        if self.query is None:
            raise UnsupportedFormulaError(
                "the outermost operator must be P or R, as in Pmax=? [...]"
            )
        if self.kind is None:
            raise UnsupportedFormulaError(f"the operator {self.query.operator} is not P or R")
        path = self.query.operands[0]
        for node in iter_nodes(path):
            if isinstance(node, Query):
                raise UnsupportedFormulaError(
                    f"the operator {node.operator} is nested in a formula"
                )
        if isinstance(path, LongRun):
            raise UnsupportedFormulaError("the operator LRA has no value on a finite trace")
        if isinstance(path, Cumulative):
            if path.discount is not None:
                raise UnsupportedFormulaError("the operator Cdiscount has no finite automaton")
        elif self.kind == "R" and not (
            path == Temporal("F", get_operands(path))
            and not contains_type(get_operands(path)[0], Temporal)
        ):
            raise UnsupportedFormulaError(
                "the operator R takes C, C<=k, or F with no bound and no other temporal operator"
            )
        return path

    def compare(self, value: float | np.ndarray) -> bool | np.ndarray:
        """Compare a value, or an array of values, with the threshold.

        Parameters
        ----------
        value : float or ndarray

        Returns
        -------
        bool or ndarray of bool

        Raises
        ------
        ValueError
            If the property has no threshold.
        """
        if self.comparison is None or self.threshold is None:
            raise ValueError(f"the property {self.text!r} has no threshold")
        return _COMPARISON_FUNCTIONS[self.comparison](value, self.threshold)

    def validate_labels(self, known_labels: Collection[str]) -> None:
        """Check the quoted labels.

        Parameters
        ----------
        known_labels : collection of str

        Raises
        ------
        ValueError
            If the property names a label that is not in `known_labels`.
        """
        for name in self.labels:
            if name not in known_labels:
                known = ", ".join(f'"{label}"' for label in known_labels)
                raise ValueError(
                    f'in the property {self.text!r}, there is no label "{name}": '
                    f"the labels are {known}"
                )

    def __repr__(self) -> str:
        return f"Property({self.text!r})"


def parse_property(text: str, variables: Sequence[str]) -> Property:
    """Parse a property such as ``Pmax=? [!"unsafe" U<=60 ("A" & F x > 8)]``.

    As in PRISM, temporal operators bind less tightly than Boolean ones: ``F "a" & "b"`` is
    ``F ("a" & "b")``.

    Parameters
    ----------
    text : str
        An atom is a label in double quotes, or a predicate as for `parse_predicate`.
    variables : sequence of str
        The names of the environment's variables.

    Returns
    -------
    Property

    Raises
    ------
    TypeError
        If `text` is not a string.
    ValueError
        If `text` is malformed. The message has the column and the cause.
    """
    predicates: dict[str, Predicate] = {}
    formula = parse_formula(text, variables, is_property=True)
    formula = _extract_predicates(formula, tuple(variables), predicates)
    return Property(text.strip(), formula, predicates)


def _is_predicate(node: Node) -> bool:
    return not contains_type(node, Label, Temporal, Query, Cumulative, LongRun)


def _extract_predicates(
    node: Node, variables: tuple[str, ...], predicates: dict[str, Predicate]
) -> Node:
    """Replace each maximal subformula over variables by a label, and add it to `predicates`."""
    if _is_predicate(node):
        if isinstance(node, Operation) and node.operator == "!":
            return Operation("!", (_extract_predicates(node.operands[0], variables, predicates),))
        predicate = Predicate(node, variables)
        if not contains_type(node, Variable):
            return Constant(bool(predicate.evaluate(np.zeros((len(variables), 1)))[0]))
        name = _make_label_name(format_node(node))
        predicates[name] = predicate
        return Label(name)
    if not isinstance(node, Operation | Temporal | Query):
        return node
    operands = node.operands
    if node.operator in ("&", "|") and len(group := tuple(filter(_is_predicate, operands))) > 1:
        others = (operand for operand in operands if not _is_predicate(operand))
        operands = (Operation(node.operator, group), *others)
    extracted = tuple(_extract_predicates(operand, variables, predicates) for operand in operands)
    return replace(node, operands=extracted)


def _make_label_name(text: str) -> str:
    """Return a readable ASCII identifier, which a digest makes specific to `text`."""
    tokens = re.findall(r"[A-Za-z0-9]+|[<>!]=|[<>=&|!]", text)
    prefix = "_".join(_OPERATOR_WORDS.get(token, token) for token in tokens)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{'_' * prefix[:1].isdigit()}{prefix[:MAX_NAME_PREFIX_LENGTH]}_{digest}"
