"""A precedence-climbing parser of PRISM's property language."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from abstraction.logic.evaluation import FUNCTIONS, evaluate_points
from abstraction.logic.syntax import (
    COMPARISONS,
    CONNECTIVES,
    PRECEDENCE,
    Constant,
    Cumulative,
    Label,
    LongRun,
    Node,
    Operation,
    Query,
    Temporal,
    Variable,
    contains_type,
    get_operands,
    is_numeric,
)

MAX_TEXT_LENGTH = 20_000
MAX_DEPTH = 60
MAX_STEP_BOUND = 1_000_000
REWARD_NAMES = ("reward", "cost", "gain")
PROPERTY_EXAMPLE = 'Pmax=? [F<=6 "goal"]'

_CONSTANTS = {"true": True, "false": False, "pi": math.pi}
_QUERY_PATTERN = re.compile(r"(P|R|T|S|LRA)(min|max)?")
_NO_STATE_VALUES = "which have no value for each state: use mdp.to_stormpy() or an exported file"
_UNSUPPORTED_NAMES = {
    "multi": f"multi(...) has several objectives, {_NO_STATE_VALUES}",
    "quantile": f"quantile(...) asks for quantiles, {_NO_STATE_VALUES}",
    "filter": "filter(...) is not supported: the result has the values of all states",
}
_PYTHON_OPERATORS = {"and": "&", "&&": "&", "or": "|", "not": "!", "~": "!", "->": "=>"}
_OPERATOR_ALIASES = {"==": "=", "**": "^"}


class _Token(NamedTuple):
    kind: str  # "number", "name", "label", "symbol" or "end"
    text: str
    offset: int


def parse_formula(text: str, variables: Sequence[str], *, is_property: bool) -> Node:
    """Parse a property, or a predicate over variables.

    Parameters
    ----------
    text : str
    variables : sequence of str
        The names that `text` may use without quotes.
    is_property : bool
        Whether labels, temporal operators and queries are allowed.

    Returns
    -------
    Node
        A formula with a truth value, or a `Query`.

    Raises
    ------
    TypeError
        If `text` is not a string.
    ValueError
        If `text` is malformed, is longer than `MAX_TEXT_LENGTH` or nests deeper than `MAX_DEPTH`.
    """
    subject = "property" if is_property else "predicate"
    if not isinstance(text, str):
        example = PROPERTY_EXAMPLE if is_property else "x > 8 & y > 8"
        raise TypeError(f"a {subject} must be text such as {example!r}, got {text!r}")
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(
            f"the {subject} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}"
        )
    return _Parser(text, tuple(variables), is_property).parse()


def _tokenize(text: str, variables: Sequence[str]) -> list[_Token]:
    # A variable's name may have any characters after its first letter, as in "cart position".
    irregular = [name for name in variables if name[:1].isalpha() and not name.isidentifier()]
    names = [re.escape(name) + r"(?!\w)" for name in sorted(irregular, key=len, reverse=True)]
    pattern = (
        r"//[^\n]*"
        r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
        rf"|(?P<name>{'|'.join([*names, r'[^\W\d]\w*'])})"
        r'|(?P<label>"[^"]*")'
        r"|(?P<symbol><=>|[<>=!]=|=>|->|\*\*|&&|\|\||\S)"
    )
    tokens = [
        _Token(match.lastgroup, _OPERATOR_ALIASES.get(match[0], match[0]), match.start())
        for match in re.finditer(pattern, text)
        if match.lastgroup
    ]
    return [*tokens, _Token("end", "", len(text))]


def _get_height(node: Node) -> int:
    return 1 + max(map(_get_height, get_operands(node)), default=0)


class _Parser:
    def __init__(self, text: str, variables: tuple[str, ...], is_property: bool) -> None:
        self.text = text
        self.variables = variables
        self.is_property = is_property
        self.tokens = _tokenize(text, variables)
        self.position = 0
        self.depth = 0

    def parse(self) -> Node:
        if self.is_property and self._peek().kind == "label" and self._peek(1).text == ":":
            self.position += 2  # the name of the property
        first = self._peek()
        node = self._require_truth_value(self._parse_until(), first)
        if self.is_property and self._accept(";") and self._peek().kind != "end":
            raise self._make_error("there are several properties: give one at a time")
        if self._peek().kind != "end":
            raise self._make_expectation_error("an operator or the end of the text")
        return node

    def _peek(self, offset: int = 0) -> _Token:
        return self.tokens[min(self.position + offset, len(self.tokens) - 1)]

    def _advance(self) -> _Token:
        self.position += 1
        return self._peek(-1)

    def _accept(self, *texts: str) -> str | None:
        return self._advance().text if self._peek().text in texts else None

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._make_expectation_error(repr(text))

    def _make_error(self, cause: str, token: _Token | None = None) -> ValueError:
        subject = "property" if self.is_property else "predicate"
        column = (token or self._peek()).offset + 1
        return ValueError(f"cannot parse the {subject} {self.text!r} at column {column}: {cause}")

    def _make_expectation_error(self, expected: str) -> ValueError:
        text = self._peek().text
        cause = f"expected {expected}, got {repr(text) if text else 'the end of the text'}"
        if text in _PYTHON_OPERATORS:
            cause += f" (write {_PYTHON_OPERATORS[text]})"
        elif text == "||":
            cause += " (disjunction is |)"
            if self.is_property:
                cause += f"; || asks for conditional probabilities, {_NO_STATE_VALUES}"
        elif self.is_property and text in ("“", "”", "'", '"'):
            cause += " (a label is in a pair of straight double quotes)"
        elif self.is_property and not self.position:
            cause += f" (a property is text such as {PROPERTY_EXAMPLE})"
        return self._make_error(cause)

    def _require_truth_value(self, node: Node, token: _Token) -> Node:
        if is_numeric(node):
            raise self._make_error(
                "expected a truth value such as a comparison, got a number", token
            )
        return node

    def _make_operation(self, operator: str, operands: Sequence[Node], token: _Token) -> Node:
        for operand in operands:
            if is_numeric(operand) == (operator in CONNECTIVES):
                expected = "truth values" if operator in CONNECTIVES else "numbers"
                raise self._make_error(f"the operands of {token.text} must be {expected}", token)
        node = Operation(operator, tuple(operands))
        self._check_depth(_get_height(node))
        return node

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._make_error(f"operators are nested more than {MAX_DEPTH} levels deep")

    def _parse_until(self) -> Node:
        first = self._peek()
        left = self._parse_binary(0)
        if not self.is_property or not (operator := self._accept("U", "W", "R")):
            return left
        bounds = self._parse_bounds()
        second = self._peek()
        operands = (
            self._require_truth_value(left, first),
            self._require_truth_value(self._parse_binary(0), second),
        )
        if self._peek().text in ("U", "W", "R"):
            raise self._make_error(f"{operator} is not associative: add parentheses")
        if operator == "W" and bounds[0]:
            raise self._make_error("W takes only an upper step bound", second)
        return Temporal(operator, operands, *bounds)

    def _parse_binary(self, min_precedence: int) -> Node:
        self.depth += 1
        self._check_depth(self.depth // 2)  # an operator and its parentheses are one level
        left = self._parse_unary()
        while (token := self._peek()).kind == "symbol" and token.text != "!":
            operator = token.text
            precedence = PRECEDENCE.get(operator, -1)
            if precedence < min_precedence:
                break
            if operator in COMPARISONS:
                left = self._parse_comparisons(left)
                continue
            self._advance()
            is_right_associative = operator in ("=>", "^")
            operands = [left, self._parse_binary(precedence + (not is_right_associative))]
            while operator in ("&", "|") and self._accept(operator):
                operands.append(self._parse_binary(precedence + 1))
            left = self._make_operation(operator, operands, token)
        self.depth -= 1
        return left

    def _parse_comparisons(self, left: Node) -> Node:
        """Parse a chain such as `2 < x <= 3`, which is a conjunction."""
        operands = [left]
        tokens = []
        while self._peek().text in COMPARISONS:
            tokens.append(self._advance())
            operands.append(self._parse_binary(PRECEDENCE["+"]))
        links = [
            self._make_operation(token.text, pair, token)
            for token, pair in zip(tokens, pairwise(operands), strict=True)
        ]
        return links[0] if len(links) == 1 else self._make_operation("&", links, tokens[0])

    def _parse_unary(self) -> Node:
        token = self._peek()
        if self._accept("!", "-"):
            operator = "!" if token.text == "!" else "negate"
            return self._make_operation(operator, [self._parse_binary(PRECEDENCE[operator])], token)
        if self._accept("("):
            node = self._parse_until()
            self._expect(")")
            return node
        if token.kind == "number":
            if not math.isfinite(value := float(token.text)):
                raise self._make_error(f"the number {token.text} is not finite in float64")
            self._advance()
            return Constant(value)
        if token.kind == "label":
            if not self.is_property:
                raise self._make_error("a predicate has variables without quotes, and no labels")
            return Label(self._advance().text[1:-1])
        if token.kind == "name" and (token.text in self.variables or token.text != "not"):
            return self._parse_name()
        raise self._make_expectation_error("an operand")

    def _parse_name(self) -> Node:
        token = self._advance()
        name = token.text
        if name in FUNCTIONS and self._accept("("):
            return self._parse_call(token)
        if name in self.variables and not self._is_operator(name):
            return Variable(name, self.variables.index(name))
        if name in _CONSTANTS:
            return Constant(_CONSTANTS[name])
        if self.is_property:
            if name in ("F", "G", "X"):
                bounds = (0, None) if name == "X" else self._parse_bounds()
                first = self._peek()
                operand = self._require_truth_value(self._parse_binary(0), first)
                return Temporal(name, (operand,), *bounds)
            if match := _QUERY_PATTERN.fullmatch(name):
                return self._parse_query("LRA" if match[1] == "S" else match[1], match[2])
            if name in _UNSUPPORTED_NAMES:
                raise self._make_error(_UNSUPPORTED_NAMES[name], token)
        if self._peek().text == "(":
            cause = f"unknown function {name!r}: the functions are {', '.join(FUNCTIONS)}"
        else:
            cause = f"unknown variable {name!r}: the variables are {', '.join(self.variables)}"
            cause += ", and a label is in double quotes" * self.is_property
        raise self._make_error(cause, token)

    def _is_operator(self, name: str) -> bool:
        """Return whether the variable name just read, such as R or X, is an operator here."""
        if not self.is_property:
            return False
        offset = 0
        if self._peek().text in COMPARISONS:
            offset = 3 if self._peek(1).text == "-" else 2
        following = self._peek(offset)
        if name in ("F", "G", "X"):
            is_operand = following.kind in ("number", "name", "label")
            is_operand &= following.text not in ("U", "W", "R") or self._peek(offset + 1).text in (
                COMPARISONS
            )
            return is_operand or following.text in ("(", "!", "[")
        return bool(_QUERY_PATTERN.fullmatch(name)) and following.text in ("{", "[")

    def _parse_call(self, token: _Token) -> Node:
        arguments = [self._parse_binary(0)]
        while self._accept(","):
            arguments.append(self._parse_binary(0))
        self._expect(")")
        count = FUNCTIONS[token.text][1]
        if len(arguments) != (count or max(len(arguments), 2)):
            raise self._make_error(
                f"{token.text} takes {count or '2 or more'} arguments, got {len(arguments)}", token
            )
        return self._make_operation(token.text, arguments, token)

    def _parse_constant(self, description: str) -> float:
        """Parse a number. Operators outside parentheses may be those of a fraction or product."""
        token = self._peek()
        node = self._parse_binary(PRECEDENCE["*"])
        while self._peek().text in ("+", "-") and self._peek(1).kind == "number":
            operator = self._advance()
            operands = [node, self._parse_binary(PRECEDENCE["*"])]
            node = self._make_operation(operator.text, operands, operator)
        if is_numeric(node) and not contains_type(node, Variable):
            value = float(evaluate_points(node, np.empty((0, 1))))
            if math.isfinite(value):
                return value
        raise self._make_error(f"{description} must be a finite number", token)

    def _parse_step(self, offset: int = 0) -> int:
        token = self._peek()
        value = self._parse_constant("a step bound")
        if value + offset < 0:
            raise self._make_error("the step bound is negative, or excludes step 0 and all later")
        if not value.is_integer() or value > MAX_STEP_BOUND:
            raise self._make_error(
                f"a step bound must be an integer up to {MAX_STEP_BOUND:,}, got {value:g}", token
            )
        return int(value) + offset

    def _parse_bounds(self) -> tuple[int, int | None]:
        token = self._peek()
        if token.text in ("{", "^"):
            raise self._make_error(
                "reward bounds are not supported, since a choice has only its mean reward: "
                "use a step bound such as <=10"
            )
        match self._accept("<=", "<", ">=", ">", "=", "["):
            case "<=" | "<":
                return 0, self._parse_step(-1 if token.text == "<" else 0)
            case ">=" | ">":
                return self._parse_step(1 if token.text == ">" else 0), None
            case "=":
                step = self._parse_step()
                return step, step
            case "[":
                lower = self._parse_step()
                self._expect(",")
                upper = self._parse_step()
                self._expect("]")
                if lower > upper:
                    raise self._make_error(f"the step interval [{lower},{upper}] is empty", token)
                return lower, upper
        return 0, None

    def _parse_query(self, operator: str, direction: str | None) -> Node:
        reward_name = self._parse_reward_name() if operator == "R" else None
        direction = direction or self._accept("min", "max")
        threshold = None
        if comparison := self._accept("<", "<=", ">", ">="):
            token = self._peek()
            threshold = self._parse_constant("a threshold")
            if operator in ("P", "LRA") and not 0 <= threshold <= 1:
                raise self._make_error(f"a probability must be in [0, 1], got {threshold:g}", token)
        elif not (self._accept("=") and self._accept("?")):
            raise self._make_expectation_error("=? or a threshold such as >=0.9")
        self._expect("[")
        first = self._peek()
        operand = self._parse_reward_path() if operator == "R" else None
        operand = operand or self._require_truth_value(self._parse_until(), first)
        self._expect("]")
        return Query(operator, (operand,), direction, comparison, threshold, reward_name)

    def _parse_reward_name(self) -> str:
        if not self._accept("{"):
            return REWARD_NAMES[0]
        token = self._advance()
        if token.kind != "label" or token.text[1:-1] not in REWARD_NAMES:
            names = ", ".join(f'"{name}"' for name in REWARD_NAMES)
            raise self._make_error(
                f"there is no reward {token.text}: the rewards are {names}", token
            )
        self._expect("}")
        return token.text[1:-1]

    def _parse_reward_path(self) -> Node | None:
        if self._accept("S", "LRA"):
            return LongRun()
        if self._accept("I"):
            raise self._make_error(
                "I=k is not supported, since rewards belong to steps and not to instants: "
                "subtract C<=k from C<=k+1"
            )
        if not (keyword := self._accept("C", "Cdiscount")):
            return None
        steps = None
        if keyword == "C" and (comparison := self._accept("<=", "<")):
            steps = self._parse_step(-1 if comparison == "<" else 0)
        if keyword == "C" and not self._accept("discount"):
            return Cumulative(steps)
        self._expect("=")
        token = self._peek()
        if not 0 < (discount := self._parse_constant("a discount factor")) < 1:
            raise self._make_error(f"a discount must be between 0 and 1, got {discount:g}", token)
        return Cumulative(steps, discount)
