"""The variables and guards of a strategy, as expressions over the environment's observation."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from abstraction.formats.stratego.edges import get_guard_text, get_process_name
from abstraction.formats.stratego.expressions import ZERO, parse_expression, parse_guard
from abstraction.formats.stratego.reading import StrategyFile
from abstraction.logic.syntax import Node, Variable
from abstraction.model.tree_features import ObservationFunction
from abstraction.utils.validation import validate_int

type VariableMapping = Mapping[str, int | str | ObservationFunction]


class VariableBinding(NamedTuple):
    """Expressions whose inputs are the observation's variables, and then those of `functions`."""

    functions: tuple[ObservationFunction, ...]
    expressions: tuple[Node, ...]  # of the discrete variables, and then the continuous ones
    guards: dict[int, Node]  # by edge
    unevaluated_guards: tuple[str, ...]  # the parts of guards that are assumed to enable the edge


def match_variables(
    file: StrategyFile, variables: tuple[str, ...], mapping: VariableMapping
) -> VariableBinding:
    """Bind the names in `file` by `mapping`, or else to the `variables` of the same name.

    Raises `ValueError`, with both lists of names, if a variable has no unambiguous definition.
    """
    try:
        return _Scope(file, variables, mapping).bind()
    except (ValueError, TypeError) as error:
        discrete = [
            f"{name} ({' or '.join(_list_locations(file, name)) or 'discrete'})"
            for name in file.discrete
        ]
        observed = ", ".join(f"{index} ({name})" for index, name in enumerate(variables))
        raise ValueError(
            f"{error}. Its variables: {', '.join([*discrete, *file.continuous]) or 'none'}. The "
            f"observation's: {observed}. Map each to one of those, or to an expression in them, "
            "with variables={NAME: VARIABLE} or --variable NAME=VARIABLE"
        ) from None


def has_variable(file: StrategyFile, name: str) -> bool:
    """Return whether `name` is a variable of `file`, or occurs in one or in a guard."""
    names = set(map(_strip_whitespace, file.discrete + file.continuous))

    def record_name(text: str) -> Node:
        names.add(_strip_whitespace(text))
        return ZERO

    for text in file.discrete + file.continuous:
        with suppress(ValueError):
            parse_expression(text, record_name)
    for text in file.edges.values():
        parse_guard(get_guard_text(text), record_name)
    return _strip_whitespace(name) in names


class _Scope:
    def __init__(
        self, file: StrategyFile, variables: tuple[str, ...], mapping: VariableMapping
    ) -> None:
        for name in mapping:
            if not has_variable(file, str(name)):
                raise ValueError(f"it has no variable {name!r}")
        self.file = file
        self.variables = variables
        self.indices = {_strip_whitespace(name): index for index, name in enumerate(variables)}
        self.functions: list[ObservationFunction] = []
        self.mapped_names: dict[int, str] = {}  # by the index of the observation's variable
        self.definitions = {
            _strip_whitespace(name): self._define(_strip_whitespace(name), value)
            for name, value in mapping.items()
        }

    def bind(self) -> VariableBinding:
        expressions = tuple(
            self._resolve(text)
            if _strip_whitespace(text) in self.definitions | self.indices
            else parse_expression(text, self._resolve)
            for text in self.file.discrete + self.file.continuous
        )
        guards = {}
        unevaluated: dict[str, None] = {}
        for edge, text in self.file.edges.items():
            resolve = partial(self._resolve_local, get_process_name(text))
            guards[edge], parts = parse_guard(get_guard_text(text), resolve)
            unevaluated |= dict.fromkeys(parts)
        return VariableBinding(tuple(self.functions), expressions, guards, tuple(unevaluated))

    def _define(self, name: str, value: int | str | ObservationFunction) -> Node:
        if callable(value):
            self.functions.append(value)
            return Variable(name, len(self.variables) + len(self.functions) - 1)
        if not isinstance(value, str):
            index = validate_int("an index", value, minimum=0)
        elif value.strip() in self.variables:
            index = self.variables.index(value.strip())
        elif value.strip().isdecimal():
            index = int(value)
        else:
            text = str(self.file.locations.get(name, {}).get(value, value))
            return parse_expression(text, self._resolve_observed)
        if index >= len(self.variables):
            raise ValueError(f"the observation has no variable {index}")
        self.mapped_names[index] = name
        return Variable(self.variables[index], index)

    def _resolve_observed(self, name: str) -> Variable:
        if _strip_whitespace(name) not in self.indices:
            raise ValueError(f"the observation has no {name!r}")
        return Variable(name, self.indices[_strip_whitespace(name)])

    def _resolve(self, name: str) -> Node:
        if _strip_whitespace(name) in self.definitions:
            return self.definitions[_strip_whitespace(name)]
        variable = self._resolve_observed(name)
        if other := self.mapped_names.get(variable.index):
            raise ValueError(f"{name!r} is ambiguous, since the observation's {name} is {other!r}")
        return variable

    def _resolve_local(self, process: str, name: str) -> Node:
        """Resolve a name in an edge, where the variables of its process are not qualified."""
        qualified = _strip_whitespace(f"{process}.{name}")
        return self._resolve(qualified if qualified in self.definitions else name)


def _list_locations(file: StrategyFile, name: str) -> list[str]:
    """Return the locations in which the strategy decides, if `name` is a location variable."""
    values = file.states[:, file.discrete.index(name)]
    return [key for key, value in file.locations.get(name, {}).items() if value in values]


def _strip_whitespace(text: str) -> str:
    return "".join(str(text).split())
