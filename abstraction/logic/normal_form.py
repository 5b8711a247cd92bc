"""Path formulas in negation normal form, and their classification."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from abstraction.logic.syntax import (
    Constant,
    Label,
    Node,
    Operation,
    Temporal,
    UnsupportedFormulaError,
)


@dataclass(frozen=True, eq=False)
class Formula:
    """A node in negation normal form. Shared subformulas are one object, so identity is equality.

    The operators are "true", "false", "atom", "not_atom", "&", "|", "X", "U" and "R".
    """

    operator: str
    operands: tuple["Formula", ...] = ()
    name: str = ""  # of an atom
    lower: int = 0
    upper: int | None = None
    source: str = ""  # the operator in the user's text

    @property
    def is_literal(self) -> bool:
        """Whether this is an atom or a negated atom."""
        return self.operator in ("atom", "not_atom")


def normalize_formula(node: Node) -> Formula:
    """Push negations to the atoms, and express F, G and W by U and R.

    Parameters
    ----------
    node : Node
        A path formula over labels.

    Returns
    -------
    Formula
    """
    instances: dict[tuple, Formula] = {}

    def make(
        operator: str,
        *operands: Formula,
        name: str = "",
        bounds: tuple[int, int | None] = (0, None),
        source: str = "",
    ) -> Formula:
        formula = Formula(operator, operands, name, *bounds, source)
        return instances.setdefault((operator, operands, name, bounds), formula)

    @cache
    def convert(node: Node, negated: bool) -> Formula:
        match node:
            case Constant(value):
                return make("true" if value != negated else "false")
            case Label(name):
                return make("not_atom" if negated else "atom", name=name)
            case Operation("!", (operand,)):
                return convert(operand, not negated)
            case Operation("=>", (left, right)):
                operands = convert(left, not negated), convert(right, negated)
                return make("&" if negated else "|", *operands)
            case Operation("<=>", (left, right)):
                both = make("&", convert(left, False), convert(right, negated))
                neither = make("&", convert(left, True), convert(right, not negated))
                return make("|", both, neither)
            case Operation(operator, children):
                is_conjunction = (operator == "&") != negated
                return make(
                    "&" if is_conjunction else "|", *(convert(c, negated) for c in children)
                )
            case Temporal("X", (operand,)):
                return make("X", convert(operand, negated))
            case Temporal(operator, children, lower, upper):
                if operator == "W":
                    children = (children[1], Operation("|", children))
                elif operator in ("F", "G"):
                    children = (Constant(operator == "F"), *children)
                is_until = (operator in ("F", "U")) != negated
                return make(
                    "U" if is_until else "R",
                    *(convert(child, negated) for child in children),
                    bounds=(lower, upper),
                    source=f"negated {operator}" if negated else operator,
                )
        raise TypeError(f"node must be a path formula over labels, got {node!r}")

    return convert(node, False)


def iter_subformulas(formula: Formula, *, outermost_only: bool = False) -> Iterator[Formula]:
    """Yield each distinct subformula once: with `outermost_only`, none below X, U or R."""
    visited = set()
    stack = [formula]
    while stack:
        if (current := stack.pop()) not in visited:
            visited.add(current)
            yield current
            if not outermost_only or current.operator in ("&", "|"):
                stack.extend(reversed(current.operands))


def classify_safety(formula: Formula) -> bool:
    """Return True for a safety formula, and False for a co-safe one.

    A formula whose operators are all bounded is both. It counts as co-safe if it has F or U.

    Raises
    ------
    UnsupportedFormulaError
        If `formula` is syntactically neither.
    """
    subformulas = list(iter_subformulas(formula))
    unbounded = {f.operator: f.source for f in reversed(subformulas) if f.upper is None}
    if "U" in unbounded and "R" in unbounded:
        raise UnsupportedFormulaError(
            f"the operators {unbounded['R']} and {unbounded['U']} both have no step bound, so the "
            "formula is neither co-safe nor a safety formula. Bound one of them, as in F<=100, or "
            'write reach-avoid as !"avoid" U "target"'
        )
    operators = {subformula.operator for subformula in subformulas}
    return "R" in unbounded or ("R" in operators and "U" not in operators)
