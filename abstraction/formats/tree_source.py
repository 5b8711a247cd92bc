"""What the writers of source code share: names, expressions and the order of the tests."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import numpy as np

from abstraction.logic.syntax import Constant, Node, Operation, Variable, is_numeric, iter_nodes
from abstraction.model.tree import TreeController
from abstraction.model.tree_features import require_expressions
from abstraction.model.tree_nodes import LEAF
from abstraction.utils.names import make_identifiers

type Statement = tuple[Literal["if", "end", "return"], int, str]  # (kind, depth, text)

# Other names could be macros in C, or the constants of the generated code.
PLAIN_NAME = re.compile(r"[a-z][a-z0-9_]*|[A-Z][0-9]*")
MAX_NAME_LENGTH = 40


@dataclass
class ExpressionWriter:
    """Formats expressions in a target language, and records the operators that it used."""

    templates: Mapping[str, str]  # by operator; any other is infix, or a function of its name
    format_constant: Callable[[float | bool], str]
    variables: Sequence[str]
    used_operators: set[str] = field(default_factory=set)

    def format(self, node: Node, dtype: str = "float64") -> str:
        """Return the text of `node`, fully parenthesised, with its variables rounded to `dtype`."""
        match node:
            case Constant(value):
                return self.format_constant(value)
            case Variable(_, index) if dtype == "float64":
                return self.variables[index]
            case Variable() if dtype in self.templates:
                return self.format(Operation(dtype, (node,)))
            case Variable():
                raise ValueError(f"cannot export a label of {dtype} observations")
            case Operation(operator, operands):
                self.used_operators.add(operator)
                texts = [self.format(operand, dtype) for operand in operands]
                default = f"({{}} {operator} {{}})"
                if operator.isalnum():
                    default = f"{operator}({', '.join(['{}'] * min(len(texts), 2))})"
                template = self.templates.get(operator, default)
                return (
                    template.format(*texts) if len(texts) == 1 else reduce(template.format, texts)
                )
        raise TypeError(f"node must be an expression over variables, got {node!r}")


def make_feature_identifiers(tree: TreeController, reserved: Collection[str]) -> list[str]:
    """Return a distinct identifier for each feature. The last two are `step` and `memory`."""
    names = [sanitize_name(feature.name) for feature in tree.feature_set.features]
    names = [name if PLAIN_NAME.fullmatch(name) else f"var_{name}" for name in names]
    arguments = ["step", "memory"]
    return make_identifiers(names, {*reserved, *arguments, "observation"}) + arguments


def make_action_constants(tree: TreeController) -> list[str]:
    """Return a distinct upper-case identifier for each named action."""
    return make_identifiers(f"ACTION_{sanitize_name(name).upper()}" for name in tree.action_names)


def sanitize_name(name: str) -> str:
    """Return `name` with only ASCII letters, digits and underscores, so that it is never code."""
    return re.sub(r"\W", "_", name[:MAX_NAME_LENGTH], flags=re.ASCII)


def get_definitions(
    tree: TreeController, indices: Collection[int], purpose: str
) -> dict[int, Node]:
    """Return the expressions of the features `indices`, after those of the variables they read."""
    features = tree.feature_set.features
    defined = [index for index in indices if index < len(features)]
    require_expressions((features[index] for index in defined), purpose)
    expressions = {
        index: feature.definition
        for index, feature in enumerate(features)
        if not callable(feature.definition)
    }
    required = {*defined} | {
        node.index
        for index in defined
        for node in iter_nodes(expressions[index])
        if isinstance(node, Variable)
    }
    return {index: expressions[index] for index in sorted(required)}


def get_memory_table(tree: TreeController) -> tuple[list[int], np.ndarray]:
    """Return the label features that update the memory, and the automaton's transitions on them.

    Bit i of a column index is label i. The other atoms are false in an episode that continues.
    """
    assert tree.automaton is not None
    if tree.memory is not None and tree.memory.reads_safety:
        raise ValueError(
            'cannot export the tree: its memory depends on "unsafe" in running episodes, which the '
            "observation does not determine. State the unsafe region as a label in text"
        )
    labels = tree.feature_set.labels
    bits = [bit for bit, atom in enumerate(tree.automaton.atoms) if atom in labels]
    columns = np.arange(2 ** len(bits))
    letters = sum((((columns >> i) & 1) << bit for i, bit in enumerate(bits)), 0 * columns)
    indices = [labels[tree.automaton.atoms[bit]] for bit in bits]
    return indices, tree.automaton.transitions[:, letters]


def format_condition(tree: TreeController, node: int, name: str, is_high: bool) -> str:
    """Return the comparison that selects a child of `node`, in C and in Python."""
    feature = tree.nodes.features[node]
    threshold = float(tree.nodes.numbers[node])
    features = tree.feature_set.features
    if feature >= len(features):
        return f"{name} {'>' if is_high else '<='} {int(threshold)}"
    definition = features[feature].definition
    if not callable(definition) and not is_numeric(definition):
        return f"{name} {'!=' if is_high else '=='} 0"
    return f"{name} {'>' if is_high else '<='} {threshold!r}"


def iter_statements(
    tree: TreeController, identifiers: Sequence[str], results: Sequence[str]
) -> Iterator[Statement]:
    """Yield the tree as conditions with early returns of `results[leaf value]`.

    Only the smaller subtree is nested, so the depth is at most log2 of the leaf count.
    """
    features, numbers, lows = tree.nodes
    leaf_counts = tree.nodes.count_leaves()
    pending: list[tuple[int | None, int]] = [(0, 0)]
    while pending:
        node, depth = pending.pop()
        if node is None:
            yield "end", depth, ""
        elif features[node] == LEAF:
            yield "return", depth, results[int(numbers[node])]
        else:
            low = int(lows[node])
            is_high = bool(leaf_counts[low + 1] < leaf_counts[low])
            yield "if", depth, format_condition(tree, node, identifiers[features[node]], is_high)
            pending += [(low + 1 - is_high, depth), (None, depth), (low + is_high, depth + 1)]


def describe_tree(tree: TreeController) -> str:
    """Return one sentence about `tree`, without any character that could end a comment."""
    kind = "shield" if tree.is_shield else "controller"
    subject = "" if tree.source is None else f" for {sanitize_name(tree.source.name)}"
    size = "1 leaf" if tree.n_leaves == 1 else f"{tree.n_leaves:,} leaves"
    return f"A {kind}{subject}: a decision tree with {size}, from uppaal-gym-mdp."


def get_parameter_limits(tree: TreeController) -> dict[str, int | None]:
    """Return the parameters that follow `observation`, each with its exclusive upper bound."""
    if tree.automaton is not None:
        return {"step": None, "memory": tree.automaton.n_states}
    return {"step": tree.step_limit} if tree.horizon else {}
