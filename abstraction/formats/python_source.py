"""A decision tree as a Python module that imports only the standard library."""

import keyword
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from abstraction.compressing.tables import Compressible, convert_to_tree
from abstraction.formats import tree_source
from abstraction.logic.syntax import Variable
from abstraction.model.tree import TreeController
from abstraction.utils.files import atomic_write

RESERVED = (*keyword.kwlist, "array", "math", "abs", "float")
# These raise in Python where IEEE 754 arithmetic gives NaN or an infinity.
PARTIAL_FUNCTIONS = ("ceil", "cos", "exp", "floor", "log", "sin", "sqrt", "tan")
TEMPLATES = {name: f"_apply(math.{name}, {{}})" for name in PARTIAL_FUNCTIONS} | {
    "float32": 'array.array("f", [{}])[0]',
    "atan2": "math.atan2({}, {})",
    "hypot": "math.hypot({}, {})",
    "/": "_divide({}, {})",
    "^": "_power({}, {})",
    "pow": "_power({}, {})",
    "negate": "(-{})",
    "min": "_minimum({}, {})",
    "max": "_maximum({}, {})",
    "mod": "_modulo({}, {})",
    "=": "({} == {})",
    "!": "(not {})",
    "&": "({} and {})",
    "|": "({} or {})",
    "=>": "(not {} or {})",
    "<=>": "({} == {})",
}
HELPERS = {
    PARTIAL_FUNCTIONS: """\
def _apply(function, x):
    try:
        return float(function(x))
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return -math.inf if x == 0 else math.nan
""",
    ("/",): """\
def _divide(a, b):
    return a / b if b else a * math.copysign(math.inf, b)
""",
    ("^", "pow"): """\
def _power(a, b):
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        if a < 0 and b % 1:
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf
""",
    ("min",): "def _minimum(a, b):\n    return a if a < b or math.isnan(a) else b\n",
    ("max",): "def _maximum(a, b):\n    return a if a > b or math.isnan(a) else b\n",
    ("mod",): "def _modulo(a, b):\n    return a % b if b else math.nan\n",
}
VALIDATION = """\
def _validate(observation):
    values = [float(value) for value in observation]
    if len(values) != len(VARIABLES) or not all(map(math.isfinite, values)):
        raise ValueError(f"observation must have a finite value for each of {VARIABLES}: {values}")
    return values
"""
INDENT = "    "
PURPOSE = "export the tree to Python"


def write(controller: Compressible | TreeController, path: Path) -> list[Path]:
    """Write a tree, or the exact tree of a policy or shield, as a Python module.

    Parameters
    ----------
    controller : DecisionTree, Policy or Shield
    path : pathlib.Path

    Returns
    -------
    list of pathlib.Path
        The written file.

    Raises
    ------
    ValueError
        If the tree tests a Python function.
    """
    text = "\n".join(_PythonModule(convert_to_tree(controller)).iter_lines())
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text.rstrip() + "\n", encoding="utf-8", newline="\n")
    return [path]


class _PythonModule:
    def __init__(self, tree: TreeController) -> None:
        self.tree = tree
        self.names = tree_source.make_feature_identifiers(tree, RESERVED)
        self.expressions = tree_source.ExpressionWriter(TEMPLATES, _format_constant, self.names)
        self.constants = tree_source.make_action_constants(tree)
        self.parameters = ", ".join(["observation", *tree_source.get_parameter_limits(tree)])

    def iter_lines(self) -> Iterator[str]:
        tree = self.tree
        functions = list(self._iter_memory_update()) if tree.has_memory else []
        functions += self._iter_shield() if tree.is_shield else self._iter_policy()
        yield f'"""{tree_source.describe_tree(tree)}"""\n'
        if "float32" in self.expressions.used_operators:
            yield "import array"
        yield "import math\n"
        yield f"VARIABLES = {tuple(map(str, tree.variables))!r}"
        if tree.action_names:
            yield f"ACTIONS = {tuple(map(str, tree.action_names))!r}"
        yield from (f"{name} = {index}" for index, name in enumerate(self.constants))
        if tree.source is not None and tree.source.action_values is not None:
            values = np.array(tree.source.action_values["values"]).tolist()
            yield f"ACTION_VALUES = {values!r}  # the environment's action for each index"
        if tree.horizon:
            yield f"HORIZON = {tree.horizon}"
        if tree.has_memory:
            yield "INITIAL_MEMORY = 0"
        yield from functions
        yield f"\n\n{VALIDATION}"
        for operators, text in HELPERS.items():
            if self.expressions.used_operators.intersection(operators):
                yield f"\n{text}"

    def _iter_policy(self) -> Iterator[str]:
        actions = self.tree.leaf_actions.tolist()
        results = [self.constants[action] if self.constants else str(action) for action in actions]
        yield from self._iter_tree("get_action", "Return the index of the action.", results)

    def _iter_shield(self) -> Iterator[str]:
        assert self.tree.action_sets is not None
        constants = np.array(self.constants)
        results = [f"[{', '.join(constants[row])}]" for row in self.tree.action_sets]
        yield f"\n\ndef get_action({self.parameters}):"
        yield f'{INDENT}"""Return the index of the first allowed action."""'
        yield f"{INDENT}return get_allowed_actions({self.parameters})[0]"
        summary = "Return the indices of all allowed actions."
        yield from self._iter_tree("get_allowed_actions", summary, results)

    def _iter_tree(self, function: str, summary: str, results: list[str]) -> Iterator[str]:
        yield from self._iter_prologue(function, summary, self.tree.used_features)
        for kind, depth, text in tree_source.iter_statements(self.tree, self.names, results):
            if kind != "end":
                yield INDENT * (depth + 1) + (f"if {text}:" if kind == "if" else f"return {text}")

    def _iter_memory_update(self) -> Iterator[str]:
        automaton = self.tree.automaton
        assert automaton is not None
        labels, transitions = tree_source.get_memory_table(self.tree)
        yield "\n".join(["TRANSITIONS = [", *(f"{INDENT}{row}," for row in transitions.tolist())])
        yield "]"
        summary = "Return the new memory. Call it with each observation, before get_action."
        yield from self._iter_prologue("update_memory", summary, labels)
        letter = " + ".join(f"{2**bit} * {self.names[index]}" for bit, index in enumerate(labels))
        yield f"{INDENT}memory = TRANSITIONS[memory][{letter or 0}]"
        if automaton.horizon is not None:
            yield f"{INDENT}if step >= {automaton.horizon}:"
            yield f"{INDENT * 2}memory = {automaton.expiry.tolist()}[memory]"
        yield f"{INDENT}return memory"

    def _iter_prologue(self, function: str, summary: str, features: list[int]) -> Iterator[str]:
        tree = self.tree
        yield f'\n\ndef {function}({self.parameters}):\n{INDENT}"""{summary}"""'
        yield f"{INDENT}observation = _validate(observation)"
        for name, limit in tree_source.get_parameter_limits(tree).items():
            condition = f"0 <= {name}" + (f" < {limit}" if limit else "")
            yield f"{INDENT}if not {condition}:"
            yield f'{INDENT * 2}raise ValueError(f"expected {condition}, got {{{name}}}")'
        for index, node in tree_source.get_definitions(tree, features, PURPOSE).items():
            value = f"observation[{index}]"
            if not isinstance(node, Variable):
                value = self.expressions.format(node, tree.feature_set.features[index].dtype)
            yield f"{INDENT}{self.names[index]} = {value}"


def _format_constant(value: float | bool) -> str:
    if isinstance(value, bool):
        return repr(value)
    return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
