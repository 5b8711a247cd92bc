"""JSON of any depth. The standard parser recurses, and fails at about a thousand levels."""

import json
import re
from functools import partial
from typing import Any

_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]')


def loads(data: bytes) -> Any:
    """Parse like `json.loads`, but raise `ValueError` for a duplicate key."""
    text = data.decode(json.detect_encoding(data))
    try:
        return json.loads(text, object_pairs_hook=_build_object)
    except RecursionError:
        return _parse_innermost_first(text)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"an object in it has the key {max(members, key=keys.count)!r} twice")
    return members


def _parse_innermost_first(text: str) -> Any:
    """Parse each object alone, with `{}` in place of those inside it, which are parsed by then."""
    stack: list[tuple[list[str], list[Any]]] = [([], [])]  # the text so far, the parsed children
    offset = 0
    for token in _STRING_OR_BRACE.finditer(text):
        if token[0] == "{":
            stack[-1][0].append(text[offset : token.start()] + "{}")
            stack.append(([], []))
            offset = token.start()
        elif token[0] == "}" and len(stack) > 1:
            pieces, children = stack.pop()
            stack[-1][1].append(
                _parse_object([*pieces, text[offset : token.end()]], children, text, offset)
            )
            offset = token.end()
    if len(stack) > 1:
        raise json.JSONDecodeError("Expecting '}'", text, len(text))
    pieces, children = stack[0]
    return _parse_object([*pieces, text[offset:]], children, text, offset)


def _parse_object(pieces: list[str], children: list[Any], text: str, offset: int) -> Any:
    try:
        return json.loads(
            "".join(pieces), object_pairs_hook=partial(_substitute_object, children[::-1])
        )
    except json.JSONDecodeError as error:
        raise json.JSONDecodeError(error.msg, text, offset) from None
    except RecursionError:
        raise ValueError("its lists are nested too deeply") from None


def _substitute_object(children: list[Any], pairs: list[tuple[str, Any]]) -> Any:
    return children.pop() if children else _build_object(pairs)
