"""Models and controllers in the formats of other tools, one module for each."""

from collections.abc import Callable
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

type Writer = Callable[[Any, Path], list[Path]]


class Format(NamedTuple):
    """A file format. The `write(subject, path)` of its module returns the files that it wrote."""

    module: str
    summary: str


# By suffix.
MODEL_FORMATS = {
    ".umb": Format("umb", "the unified Markov binary format, for Storm, PRISM and Modest"),
    ".drn": Format("drn", "Storm's text format"),
    ".tra": Format("prism", "PRISM's explicit files, with .lab, .sta and .trew beside it"),
    ".npz": Format("npz.mdp", "a saved abstraction, which each command takes as ENV"),
}
CONTROLLER_FORMATS = {
    ".c": Format("c_source", "C99"),
    ".py": Format("python_source", "Python"),
    ".dot": Format("dot", "Graphviz"),
    ".json": Format("stratego", "UPPAAL Stratego"),
    ".csv": Format("dtcontrol", "dtControl"),
}


def get_model_writer(path: str | PathLike[str]) -> Writer:
    """Return the function that exports an MDP in the format of the suffix of `path`."""
    return _get_writer(path, MODEL_FORMATS, ", ".join(MODEL_FORMATS))


def export_controller(controller: object, path: str | PathLike[str]) -> list[Path]:
    """Write a policy, a shield or a tree in the format of the suffix of `path`."""
    known = ", ".join(f"{suffix} ({each.summary})" for suffix, each in CONTROLLER_FORMATS.items())
    return _get_writer(path, CONTROLLER_FORMATS, f"{known}, or use save")(controller, Path(path))


def _get_writer(path: str | PathLike[str], formats: dict[str, Format], advice: str) -> Writer:
    selected = formats.get(Path(path).suffix.lower())
    if selected is None:
        raise ValueError(f"cannot tell a format from {path}: end the name in {advice}")
    write = import_module(f"{__name__}.{selected.module}").write
    return lambda subject, path: write(subject, path.expanduser())
