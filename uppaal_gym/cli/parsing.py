"""Parses the values of `--set`, `--actions`, `--label` and `--axis`."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abstraction import Axis, Grid


def parse_assignments(option: str, form: str, texts: Iterable[str]) -> dict[str, str]:
    """Split each of `texts`, which have a `form` such as KEY=VALUE."""
    values: dict[str, str] = {}
    for text in texts:
        key, separator, value = (part.strip() for part in text.partition("="))
        if not key or not separator:
            raise ValueError(f"{option} takes {form}, not {text!r}")
        if values.setdefault(key, value) != value:
            raise ValueError(f"{key} is given twice in {option}: {values[key]} and {value}")
    return values


def parse_value(text: str) -> Any:
    """Return JSON, a Python literal, or else `text` itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text.replace("−", "-"))
    return text


def parse_axes(texts: Iterable[str], grid: "Grid") -> list["Axis"]:
    """Parse each NAME=LOW:HIGH:CELLS. The axis keeps the other properties that it has in `grid`."""
    form = "NAME=LOW:HIGH:CELLS, as in x=0:1:50"
    axes = []
    for name, text in parse_assignments("--axis", form, texts).items():
        try:
            low, high, cells = map(float, text.replace("−", "-").split(":"))
        except ValueError:
            raise ValueError(f"--axis takes {form}, not '{name}={text}'") from None
        count: Any = int(cells) if cells.is_integer() else cells  # `Axis` rejects a fraction
        axes.append(replace(grid.axis(name), low=low, high=high, cells=count, edges=None))
    return axes
