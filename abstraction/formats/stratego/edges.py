"""The edges of a strategy, and the environment's action for each."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations

from abstraction.formats.stratego.expressions import split_at_top_level
from abstraction.formats.stratego.reading import WAIT, StrategyFile
from abstraction.utils.validation import validate_action

type ActionMapping = Mapping[int, int | str] | Mapping[str, int | str]

PROCESS = "Agent"


def make_location_names(actions: Sequence[str]) -> list[str]:
    """Return the target location of each action's edge in this package's models."""
    names = [re.sub(r"\W", "_", action, flags=re.ASCII).capitalize() for action in actions]
    if len(set(names)) < len(names) or not all(name[:1].isalpha() for name in names):
        return [f"Action_{index}" for index in range(len(actions))]
    return names


def format_edges(actions: Sequence[str]) -> list[str]:
    """Return the edges of this package's models, as UPPAAL writes them in a strategy."""
    return [
        f"{PROCESS}.Decide->{PROCESS}.{name} {{ 1, tau, action := {name.upper()} }}"
        for name in make_location_names(actions)
    ]


def get_guard_text(edge_text: str) -> str:
    """Return the guard of `SOURCE->TARGET { GUARD, CHANNEL, UPDATE }`, or "1" if it has none."""
    return split_at_top_level(edge_text.partition("{")[2].removesuffix("}"), ",")[0] or "1"


def get_process_name(edge_text: str) -> str:
    """Return the process of `PROCESS.SOURCE->...`."""
    return edge_text.partition("->")[0].rpartition(".")[0]


def is_id(key: int | str) -> bool:
    """Return whether `key` is a number, and not words."""
    return str(key).strip().isdecimal()


def find_edges(file: StrategyFile, key: int | str) -> list[int]:
    """Return the edge with the id `key`, or those that have `key` as whole words of their text."""
    if is_id(key):
        return [int(key)] if int(key) in file.edges else []
    return [edge for edge, text in file.edges.items() if _contains_words(text, str(key))]


def match_edges(
    file: StrategyFile, actions: tuple[str, ...], mapping: ActionMapping
) -> dict[int, int]:
    """Return the action of each edge: from `mapping`, or else by the action's name in its text.

    Raises `ValueError`, with the lists of edges and actions, if a match is missing or ambiguous.
    """
    try:
        return _match_edges(file, actions, mapping)
    except (ValueError, TypeError) as error:
        edges = "; ".join(f"{edge} is {text!r}" for edge, text in file.edges.items())
        known = ", ".join(f"{index} ({name})" for index, name in enumerate(actions))
        raise ValueError(
            f"{error}. Its edges: {edges}. The environment's actions: {known}. Map each edge, by "
            "id or by words of its text, with actions={EDGE: ACTION} or --action EDGE=ACTION"
        ) from None


def _match_edges(
    file: StrategyFile, actions: tuple[str, ...], mapping: ActionMapping
) -> dict[int, int]:
    matches: dict[int, int] = {}
    keys: dict[int, int | str] = {}  # the key of `mapping` that matched each edge
    for key, value in mapping.items():
        action = _resolve_action(value, actions)
        edges = find_edges(file, key)
        if not edges:
            hint = f", and {WAIT} is not an action" if str(key).upper() == WAIT else ""
            raise ValueError(f"no edge that it can choose matches {key!r}{hint}")
        for edge in edges:
            if matches.setdefault(edge, action) != action:
                raise ValueError(f"edge {edge} matches both {keys[edge]!r} and {key!r}")
            keys[edge] = key
    for edge in sorted(file.edges.keys() - matches.keys()):
        matches[edge] = _find_named_action(edge, file.edges[edge], actions)
    # Two edges of one discrete state are different actions, unless each has its own key.
    for alternatives in dict.fromkeys(file.choices):
        for first, second in combinations(alternatives, 2):
            are_mapped = first in keys and second in keys
            if matches[first] != matches[second] or (are_mapped and keys[first] != keys[second]):
                continue
            name = keys[first] if are_mapped else actions[matches[first]]
            raise ValueError(
                f"{name!r} is ambiguous, since it matches the edges {first} and {second}"
            )
    return dict(sorted(matches.items()))


def _find_named_action(edge: int, text: str, actions: tuple[str, ...]) -> int:
    model_edges = [model_text.partition(" ")[0] for model_text in format_edges(actions)]
    if (locations := text.partition(" ")[0]) in model_edges:
        return model_edges.index(locations)
    # The process, the source location and negated names do not identify the action.
    effect = re.sub(r"^.*?->(?:[^ .]*\.)?|!\s*[\w.]+", " ", text)
    found = [name for name in actions if not is_id(name) and _contains_words(effect, name)]
    if len(found) != 1:
        raise ValueError(f"edge {edge} names {' and '.join(map(repr, found)) or 'no action'}")
    return actions.index(found[0])


def _contains_words(text: str, words: str) -> bool:
    """Ignore case and spacing. "HIT" is not in "NOHIT", nor "a := 2" in "a := 2.5"."""
    tokens = re.findall(r"\w+|\S", words)
    before = r"(?<!\w)" if re.match(r"\s*\w", words) else ""
    after = r"(?!\w|\.\d)" if re.search(r"\w\s*$", words) else ""
    pattern = before + r"\s*".join(map(re.escape, tokens)) + after
    return bool(tokens and re.search(pattern, text, re.IGNORECASE))


def _resolve_action(value: int | str, actions: tuple[str, ...]) -> int:
    if isinstance(value, str):
        if value in actions:
            return actions.index(value)
        value = int(value) if is_id(value) else value
    return validate_action(value, actions)
