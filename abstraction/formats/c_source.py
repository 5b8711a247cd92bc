"""A decision tree as one C99 file, which allocates nothing and needs only libm."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from abstraction.compressing.tables import Compressible, convert_to_tree
from abstraction.formats import tree_source
from abstraction.logic.evaluation import FUNCTIONS
from abstraction.logic.syntax import Node, Variable, is_numeric
from abstraction.model.tree import TreeController
from abstraction.utils.files import atomic_write

RESERVED = """
asm auto bool break case char const constexpr continue default do double else enum extern false
float for goto if inline int long nullptr register restrict return short signed sizeof static
static_assert struct switch thread_local true typedef typeof typeof_unqual alignas alignof union
unsigned void volatile while errno i386 linux unix math_errhandling isfinite fabs fmod letter
transitions expiry multiply minimum maximum modulo is_valid
"""
TEMPLATES = {
    "float32": "(double)(float){}",
    "*": "multiply({}, {})",
    "^": "pow({}, {})",
    "negate": "(-{})",
    "abs": "fabs({})",
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
    "mod": "modulo({}, {})",
    "=": "({} == {})",
    "!": "(!{})",
    "&": "({} && {})",
    "|": "({} || {})",
    "=>": "(!{} || {})",
    "<=>": "({} == {})",
}
HELPERS = {
    "*": """\
/* The product is rounded: a fused multiply-add could move a value across a threshold. */
static double multiply(double a, double b)
{
    volatile double product = a * b;
    return product;
}
""",
    "min": "static double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }\n",
    "max": "static double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }\n",
    "mod": """\
/* The remainder has the sign of b. */
static double modulo(double a, double b)
{
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
""",
}
INDENT = "    "
PURPOSE = "export the tree to C"


def write(controller: Compressible | TreeController, path: Path) -> list[Path]:
    """Write a tree, or the exact tree of a policy or shield, as C.

    Parameters
    ----------
    controller : DecisionTree, Policy or Shield
    path : pathlib.Path
        Its stem is the prefix of all external names, as in `controller_get_action`.

    Returns
    -------
    list of pathlib.Path
        The written file.

    Raises
    ------
    ValueError
        If the tree tests a Python function, or a value does not fit in 32 bits.
    """
    tree = convert_to_tree(controller)
    tree.require_int32(PURPOSE)
    prefix = tree_source.sanitize_name(path.stem)
    text = "\n".join(
        _CFile(tree, prefix if prefix[:1].isalpha() else f"tree_{prefix}").iter_lines()
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="ascii", newline="\n")
    return [path]


class _CFile:
    def __init__(self, tree: TreeController, prefix: str) -> None:
        self.tree = tree
        self.prefix = prefix
        self.macro_prefix = prefix.upper()
        self.names = tree_source.make_feature_identifiers(tree, {*RESERVED.split(), *FUNCTIONS})
        self.expressions = tree_source.ExpressionWriter(TEMPLATES, _format_constant, self.names)
        self.constants = [
            f"{self.macro_prefix}_{name}" for name in tree_source.make_action_constants(tree)
        ]
        integers = tree_source.get_parameter_limits(tree)
        self.parameters = ", ".join(["const double *observation", *(f"int {n}" for n in integers)])
        self.arguments = ", ".join(["observation", *integers])

    def iter_lines(self) -> Iterator[str]:
        functions = list(self._iter_shield() if self.tree.is_shield else self._iter_policy())
        if self.tree.has_memory:
            functions += self._iter_memory_update()
        yield f"/* {tree_source.describe_tree(self.tree)} */\n\n#include <math.h>\n"
        yield from self._iter_declarations()
        yield from (text for key, text in HELPERS.items() if key in self.expressions.used_operators)
        yield from self._iter_validation()
        yield from functions

    def _iter_declarations(self) -> Iterator[str]:
        tree = self.tree
        counts = {
            "N_VARIABLES": len(tree.variables),
            "N_ACTIONS": len(tree.action_names) or None,
            "HORIZON": tree.horizon,
            "INITIAL_MEMORY": 0 if tree.has_memory else None,
        }
        for name, count in counts.items():
            if count is not None:
                yield f"#define {self.macro_prefix}_{name} {count}"
        yield ""
        if self.constants:
            yield f"enum {_format_list(self.constants)};\n"
        for kind, names in ("variable", tree.variables), ("action", tree.action_names):
            if names:
                strings = _format_list(map(_format_string, names))
                yield f"const char *const {self.prefix}_{kind}_names[] = {strings};\n"
        if tree.source is not None and tree.source.action_values is not None:
            values = np.array(tree.source.action_values["values"], float)
            values = values.reshape(len(values), -1)
            yield "/* The environment's action for each action index. */"
            yield f"const double {self.prefix}_action_values{_format_table(values)};\n"
        yield "/* The index of the action, or -1 if an argument is not finite or out of range. */"
        yield f"int {self.prefix}_get_action({self.parameters});\n"
        if tree.is_shield:
            yield "/* Whether each action is allowed. All are 0 for an invalid argument. */"
            yield f"const unsigned char *{self.prefix}_get_allowed_actions({self.parameters});\n"
        if tree.has_memory:
            yield "/* The new memory, or -1. Call it with each observation, before get_action. */"
            yield f"int {self.prefix}_update_memory({self.parameters});\n"

    def _iter_validation(self) -> Iterator[str]:
        tree = self.tree
        tests = [f"isfinite(observation[{index}])" for index in range(len(tree.variables))]
        for name, limit in tree_source.get_parameter_limits(tree).items():
            tests.append(f"{name} >= 0" + (f" && {name} < {limit}" if limit else ""))
        yield f"static int is_valid({self.parameters})\n{{"
        yield f"{INDENT}return " + f"\n{INDENT * 2}&& ".join(tests) + ";\n}\n"

    def _iter_policy(self) -> Iterator[str]:
        actions = self.tree.leaf_actions.tolist()
        results = [f"{self.constants[action] if self.constants else action};" for action in actions]
        yield from self._iter_tree(f"int {self.prefix}_get_action", results, -1)

    def _iter_shield(self) -> Iterator[str]:
        sets = self.tree.action_sets
        assert sets is not None
        names = np.array(list(map(tree_source.sanitize_name, self.tree.action_names)))
        results = [f"{index}; /* {', '.join(names[row])} */" for index, row in enumerate(sets)]
        yield from self._iter_tree("static int find_action_set", results, len(sets))
        table = _format_table(np.pad(sets, ((0, 1), (0, 0))).astype(int))
        lookup = f"[find_action_set({self.arguments})];\n}}\n"
        yield f"const unsigned char *{self.prefix}_get_allowed_actions({self.parameters})\n{{"
        yield f"{INDENT}static const unsigned char sets{_indent(table)};"
        yield f"{INDENT}return sets{lookup}"
        yield f"int {self.prefix}_get_action({self.parameters})\n{{"
        actions = _format_table(np.r_[self.tree.leaf_actions, -1])
        yield f"{INDENT}static const int actions{actions};"
        yield f"{INDENT}return actions{lookup}"

    def _iter_tree(self, function: str, results: list[str], invalid: int) -> Iterator[str]:
        yield from self._iter_prologue(function, self.tree.used_features, invalid)
        for kind, depth, text in tree_source.iter_statements(self.tree, self.names, results):
            line = {"if": f"if ({text}) {{", "end": "}", "return": f"return {text}"}[kind]
            yield INDENT * (depth + 1) + line
        yield "}\n"

    def _iter_memory_update(self) -> Iterator[str]:
        automaton = self.tree.automaton
        assert automaton is not None
        labels, transitions = tree_source.get_memory_table(self.tree)
        yield from self._iter_prologue(f"int {self.prefix}_update_memory", labels, -1)
        letter = " + ".join(f"{2**bit} * {self.names[index]}" for bit, index in enumerate(labels))
        yield f"{INDENT}static const short transitions{_indent(_format_table(transitions))};"
        yield f"{INDENT}memory = transitions[memory][{letter or 0}];"
        if automaton.horizon is not None:
            yield f"{INDENT}static const short expiry{_format_table(automaton.expiry)};"
            yield f"{INDENT}if (step >= {automaton.horizon}) memory = expiry[memory];"
        yield f"{INDENT}return memory;\n}}\n"

    def _iter_prologue(self, function: str, features: list[int], invalid: int) -> Iterator[str]:
        yield f"{function}({self.parameters})\n{{"
        yield f"{INDENT}if (!is_valid({self.arguments})) return {invalid};"
        for index, node in tree_source.get_definitions(self.tree, features, PURPOSE).items():
            kind = "double" if is_numeric(node) else "int"
            yield f"{INDENT}const {kind} {self.names[index]} = {self._format_value(index, node)};"

    def _format_value(self, index: int, node: Node) -> str:
        if isinstance(node, Variable):
            return f"observation[{node.index}]"
        return self.expressions.format(node, self.tree.feature_set.features[index].dtype)


def _format_constant(value: float | bool) -> str:
    if isinstance(value, bool):
        return str(int(value))
    text = repr(abs(float(value))).replace("inf", "HUGE_VAL").replace("nan", "NAN")
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def _format_string(text: str) -> str:
    """Return a literal of UTF-8 bytes. `?` is escaped too, since it could begin a trigraph."""
    data = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'


def _format_list(items: Iterable[str]) -> str:
    return "{\n" + "".join(f"{INDENT}{item},\n" for item in items) + "}"


def _format_table(table: np.ndarray) -> str:
    """Return the dimensions and the initialiser of a one- or two-dimensional array."""
    rows = ["{" + ", ".join(map(repr, row)) + "}" for row in np.atleast_2d(table).tolist()]
    dimensions = "".join(f"[{size}]" for size in table.shape)
    return f"{dimensions} = {_format_list(rows) if table.ndim == 2 else rows[0]}"


def _indent(text: str) -> str:
    return text.replace("\n", f"\n{INDENT}")
