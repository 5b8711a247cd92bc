"""Reads a strategy file: its edges, variables and trees, independently of any environment."""

import math
import re
from dataclasses import dataclass
from json import JSONDecodeError
from os import PathLike
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np

from abstraction.formats.stratego import deep_json
from abstraction.model.tree_nodes import LEAF, TreeNodes

FILE_KIND = {"type": "state->regressor", "representation": "map"}
REGRESSOR_KIND = {"type": "act->point->val", "representation": "simpletree"}
WAIT = "WAIT"  # the pseudo-edge that lets time pass


@dataclass(frozen=True, eq=False)
class StrategyFile:
    """The contents of a strategy file. `trees` has a root for each entry of `choices`, in order.

    A leaf is a cost: the least wins, and infinity means that none was learnt.
    """

    edges: dict[int, str]  # the text of each edge that has a tree, by ascending id
    discrete: tuple[str, ...]
    continuous: tuple[str, ...]
    locations: dict[str, dict[str, int]]  # the value of "Process.location" for each name
    states: np.ndarray  # (discrete states, discrete variables) float64
    choices: tuple[tuple[int, ...], ...]  # for each discrete state, the edge of each tree
    trees: TreeNodes  # their features are the continuous variables


def read_strategy_file(path: str | PathLike[str]) -> StrategyFile:
    """Read a file that `saveStrategy` wrote. Raises `ValueError` if it is invalid."""
    data = Path(path).expanduser().read_bytes()
    try:
        return _parse_strategy(deep_json.loads(data))
    except JSONDecodeError as error:
        cause = _describe_json_error(error)
    except UnicodeDecodeError:
        cause = "it is not JSON text: give the file that UPPAAL's saveStrategy wrote"
    except (ValueError, OverflowError) as error:
        cause = str(error)
    raise ValueError(f"cannot load {path}: {cause}")


def _describe_json_error(error: JSONDecodeError) -> str:
    text = error.doc.strip()
    rest = error.doc[error.pos :]
    if not text.startswith("{"):
        condition = "not JSON" if text else "empty"
        return f"it is {condition}: give the file that UPPAAL's saveStrategy wrote"
    if error.msg.startswith("Unterminated") or (error.msg != "Extra data" and "}" not in rest):
        return "it is truncated, with a '{' that is never closed: save or copy it again"
    return f"its JSON is damaged at line {error.lineno}, column {error.colno} ({error.msg})"


def _parse_strategy(document: Any) -> StrategyFile:
    _require_kind(document, FILE_KIND, "it is JSON, but not a learnt Stratego strategy")
    if document.get("version", 1) != 1:
        raise ValueError(f"it has the version {brief(document['version'])}, not the number 1.0")
    edges = {
        _parse_id(key): _parse_text(text)
        for key, text in _get_member(document, "actions", dict).items()
    }
    discrete, continuous = (
        tuple(map(_parse_text, _get_member(document, key, list)))
        for key in ("statevars", "pointvars")
    )
    names = _get_member({"locationnames": {}} | document, "locationnames", dict)
    locations = {
        process: {
            _parse_text(name): _parse_id(key)
            for key, name in _get_member(names, process, dict).items()
        }
        for process in names
    }
    table: dict[tuple[float, ...], dict[int, tuple[Any, int]]] = {}
    for key, regressor in _get_member(document, "regressors", dict).items():
        state = _parse_state(key, discrete)
        if state in table:
            raise ValueError(f"it has two regressors for the discrete state {key}")
        if roots := _parse_regressor(key, regressor, edges):
            table[state] = roots
    if not table:
        raise ValueError("it has no tree for any edge: learn the strategy before you save it")
    table = dict(sorted(table.items()))
    return StrategyFile(
        {edge: edges[edge] for edge in sorted(set[int]().union(*table.values()))},
        discrete,
        continuous,
        locations,
        np.array(list(table), np.float64),
        tuple(map(tuple, table.values())),
        _flatten_trees([root for row in table.values() for root in row.values()], len(continuous)),
    )


def _parse_regressor(key: str, regressor: Any, edges: dict[int, str]) -> dict[int, tuple[Any, int]]:
    """Return each edge's tree, and the sign that makes its leaves costs."""
    _require_kind(regressor, REGRESSOR_KIND, f"its regressor {key} is of an unknown kind")
    if regressor.get("minimize") not in (0, 1):
        raise ValueError(f"its regressor {key} needs a 'minimize' of 0 or 1")
    trees = {
        _parse_id(edge): tree for edge, tree in _get_member(regressor, "regressor", dict).items()
    }
    if unknown := trees.keys() - edges.keys():
        raise ValueError(f"its regressor {key} has the id {min(unknown)}, which 'actions' lacks")
    sign = 1 if regressor["minimize"] else -1
    return {edge: (trees[edge], sign) for edge in sorted(trees) if edges[edge] != WAIT}


def _flatten_trees(nodes: list[tuple[Any, int]], n_variables: int) -> TreeNodes:
    """Number the nodes breadth first, without recursion. The children are appended to `nodes`."""
    rows = []
    for node, sign in nodes:
        if type(node) is float or type(node) is int or node == "inf":  # "inf": no estimate
            cost = math.inf if node == "inf" else sign * float(node)
            rows.append((LEAF, cost if math.isfinite(cost) else math.inf, 0))
            continue
        if type(node) is not dict or not node.keys() >= {"var", "bound", "low", "high"}:
            raise ValueError(
                f"a tree in it has {brief(node)} in place of a number or {{var, bound, low, high}}"
            )
        variable = node["var"]
        bound = node["bound"]
        if variable not in range(n_variables):
            raise ValueError(
                f"a tree in it tests 'var' {brief(variable)}, but it has {n_variables} 'pointvars'"
            )
        if type(bound) not in (float, int) or math.isnan(bound):
            raise ValueError(f"a tree in it has the 'bound' {brief(bound)}, which is not a number")
        rows.append((variable, bound, len(nodes)))
        nodes += (node["low"], sign), (node["high"], sign)
    return TreeNodes(*map(np.array, zip(*rows, strict=True), (np.int32, np.float64, np.uint32)))


def _parse_state(key: str, discrete: tuple[str, ...]) -> tuple[float, ...]:
    if not discrete:
        return ()
    try:
        state = tuple(map(float, key.strip("() ").split(",")))
    except ValueError:
        state = ()
    if len(state) != len(discrete) or not all(map(math.isfinite, state)):
        raise ValueError(f"its regressor {key} needs one number for each of {', '.join(discrete)}")
    return state


def _require_kind(value: object, kind: dict[str, str], message: str) -> None:
    for key, expected in kind.items():
        found = value.get(key) if isinstance(value, dict) else None
        if found != expected:
            actual = "missing" if found is None else brief(found)
            raise ValueError(f"{message}: its {key!r} must be {expected!r}, and is {actual}")


def _get_member(parent: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(parent.get(key), kind):
        raise ValueError(f"its {key!r} is missing, or not {'a list' if kind is list else 'a map'}")
    return parent[key]


def _parse_id(key: str) -> int:
    if not re.fullmatch(r"\s*[0-9]+\s*", key):
        raise ValueError(f"it has {brief(key)} where an id, an integer, must be")
    return int(key)


def _parse_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"it has {brief(value)} where a name or an edge's text must be")
    return " ".join(value.split())
