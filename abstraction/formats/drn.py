"""DRN, Storm's text format. This writer needs no Storm, and loses no digits."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from abstraction.formats.explicit import (
    ExplicitModel,
    ExportableMDP,
    build_explicit_model,
    describe_model,
    reference_last_state,
    require_disk_space,
)
from abstraction.formats.text import (
    Column,
    format_numbers,
    format_probabilities,
    format_range,
    iter_row_batches,
    join_text,
    write_lines,
)
from abstraction.utils.files import atomic_write
from abstraction.utils.names import make_identifiers

MIN_BYTES_PER_TRANSITION = 16
HEADER = """@type: {model_type}
@value_type: {value_type}
@parameters

@reward_models
{rewards}
@nr_states
{model.n_states}
@nr_choices
{model.n_choices}
@model
"""


def write(mdp: ExportableMDP, path: Path) -> list[Path]:
    """The entry point of `MODEL_FORMATS`."""
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        require_disk_space(mdp, temporary_path, MIN_BYTES_PER_TRANSITION)
        model = reference_last_state(build_explicit_model(mdp))
        if model.lower is not None:
            file.write(f"// {describe_model(mdp)}\n".encode())
        header = HEADER.format(
            model_type="DTMC" if model.is_chain else "MDP",
            value_type="double" if model.lower is None else "double-interval",
            rewards=" ".join(model.rewards),
            model=model,
        )
        file.write(header.encode())
        _write_states(file, model)
    return [path]


def _write_states(file: BinaryIO, model: ExplicitModel) -> None:
    matrix = model.matrix
    indices = format_range(model.n_states)
    targets = join_text(b"\t\t", indices, b" : ")
    names = np.array(make_identifiers(model.action_names, keywords=()), bytes)
    for first, stop in iter_row_batches(matrix.indptr[model.choice_offsets]):
        choice_offsets = model.choice_offsets[first : stop + 1]
        choices = slice(choice_offsets[0], choice_offsets[-1])
        offsets = matrix.indptr[choices.start : choices.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        line_count = offsets[-1] - offsets[0]
        state_lines = _format_state_lines(model, indices, slice(first, stop))
        rewards = _format_rewards(model, choices)
        action_lines = join_text(b"\taction ", names[model.actions[choices]], *rewards, b"\n")
        write_lines(
            file,
            _insert_before(
                matrix.indptr[choice_offsets[:-1]] - offsets[0], line_count, state_lines
            ),
            _insert_before(offsets[:-1] - offsets[0], line_count, action_lines),
            Column(targets, matrix.indices[entries]),
            *format_probabilities(model, entries, b"\n"),
        )


def _format_rewards(model: ExplicitModel, choices: slice) -> list[np.ndarray | bytes]:
    parts: list[np.ndarray | bytes] = []
    for values in model.rewards.values():
        parts += [b", " if parts else b" [", format_numbers(values[choices]).text]
    return [*parts, b"]"] if parts else []


def _format_state_lines(model: ExplicitModel, indices: np.ndarray, states: slice) -> np.ndarray:
    """Return each state's line, and its valuation in a comment, as Storm writes them."""
    labels = [
        np.where(mask[states], f" {name}".encode(), b"") for name, mask in model.labels.items()
    ]
    valuation: list[np.ndarray | bytes] = []
    for name, _, values in model.variables:
        valuation += [f"\t& {name}=".encode() if valuation else f"{name}=".encode()]
        valuation += [format_numbers(values[states]).text]
    return join_text(b"state ", indices[states], *labels, b"\n//[", *valuation, b"]\n")


def _insert_before(lines: np.ndarray, line_count: int, tokens: np.ndarray) -> Column:
    """Return a column that has `tokens` on `lines`, and is empty elsewhere."""
    indices = np.zeros(line_count, np.int64)
    indices[lines] = np.arange(1, len(tokens) + 1)
    return Column(np.concatenate([[b""], tokens]), indices)
