"""PRISM's explicit model files, after the appendix of that name in its manual.

For walk.tra they are walk.lab, walk.sta, and walk1.trew, walk2.trew, ... for the reward structures,
which are the names that `prism -importmodel walk.all` looks for.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from abstraction.formats.explicit import (
    ExplicitModel,
    ExportableMDP,
    add_prism_aliases,
    build_explicit_model,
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
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.utils.files import atomic_write
from abstraction.utils.names import make_identifiers, make_unique_name

MIN_BYTES_PER_TRANSITION = 16
REWARD_HEADER = '# Reward structure "{name}"\n# Transition rewards\n'


def write(mdp: ExportableMDP, path: Path) -> list[Path]:
    """The entry point of `MODEL_FORMATS`."""
    if isinstance(mdp, IntervalMDP) and not mdp.lower.all():
        raise ValueError(
            f"PRISM refuses a lower bound of 0, which {np.count_nonzero(mdp.lower == 0):,} of "
            f"these {mdp.n_transitions:,} transitions have, and raising it would change the "
            "model: export .umb or .drn, on which Storm checks properties with a step bound"
        )
    with ExitStack() as stack:  # No file is replaced until all are written.
        temporary_paths = [stack.enter_context(atomic_write(path))]
        require_disk_space(mdp, temporary_paths[0], MIN_BYTES_PER_TRANSITION)
        model = add_prism_aliases(build_explicit_model(mdp))
        paths = [path.with_suffix(".lab"), path.with_suffix(".sta")]
        paths += [path.with_name(f"{path.stem}{i + 1}.trew") for i in range(len(model.rewards))]
        temporary_paths += [stack.enter_context(atomic_write(each)) for each in paths]
        tra, lab, sta, *trews = (stack.enter_context(each.open("wb")) for each in temporary_paths)
        indices = format_range(model.n_states)
        _write_transitions(tra, model, indices)
        _write_labels(lab, model, indices)
        _write_states(sta, model, indices)
        for file, (name, rewards) in zip(trews, model.rewards.items(), strict=True):
            file.write(REWARD_HEADER.format(name=name).encode())
            _write_transitions(file, model, indices, rewards)
    return [path, *paths]


def _write_transitions(
    file: BinaryIO, model: ExplicitModel, indices: np.ndarray, rewards: np.ndarray | None = None
) -> None:
    """Write the probabilities or else, on each transition of a choice, its non-zero reward."""
    matrix = model.matrix
    choice_counts = np.diff(model.choice_offsets)
    lengths = np.diff(matrix.indptr) * (True if rewards is None else rewards != 0)
    sizes = [model.n_states, *([] if model.is_chain else [model.n_choices]), lengths.sum()]
    file.write(f"{' '.join(map(str, sizes))}\n".encode())
    if not lengths.any():
        return
    choice_states = np.repeat(np.arange(model.n_states), choice_counts)
    state_tokens = join_text(indices, b" ")
    choice_tokens = np.array([b""])
    action_tokens = np.array([b"\n"])
    if not model.is_chain:
        choice_tokens = join_text(format_range(choice_counts.max()), b" ")
        names = np.array(make_identifiers(model.action_names), bytes)
        action_tokens = join_text(b" ", names, b"\n")
    for first, stop in iter_row_batches(matrix.indptr):
        choices = slice(first, stop)
        entries = slice(matrix.indptr[first], matrix.indptr[stop])
        states = choice_states[choices]
        rows = np.repeat(np.arange(stop - first), lengths[choices])
        local_choices = np.arange(first, stop) - model.choice_offsets[states]
        sources = join_text(state_tokens[states], choice_tokens[local_choices])
        targets = matrix.indices[entries]
        if rewards is None:
            values = format_probabilities(model, entries)
            values.append(Column(action_tokens, model.actions[choices][rows]))
        else:
            column = format_numbers(rewards[choices], b"\n")
            values = [Column(column.tokens, column.indices[rows])]
            is_listed = np.repeat(lengths[choices] > 0, np.diff(matrix.indptr[first : stop + 1]))
            targets = targets[is_listed]
        write_lines(file, Column(sources, rows), Column(state_tokens, targets), *values)


def _write_labels(file: BinaryIO, model: ExplicitModel, indices: np.ndarray) -> None:
    labels = {"init": model.labels["init"], "deadlock": np.zeros(model.n_states, bool)}
    labels |= model.labels
    file.write(" ".join(f'{i}="{name}"' for i, name in enumerate(labels)).encode() + b"\n")
    states = np.flatnonzero(np.any(list(labels.values()), axis=0))
    columns = [
        Column(np.array([b"", b" %d" % i]), mask[states]) for i, mask in enumerate(labels.values())
    ]
    newlines = Column(np.array([b"\n"]), np.zeros(len(states), int))
    write_lines(file, Column(join_text(indices, b":"), states), *columns, newlines)


def _write_states(file: BinaryIO, model: ExplicitModel, indices: np.ndarray) -> None:
    """PRISM orders states by their valuations, so the first variable is the index."""
    names = [variable.name for variable in model.variables]
    file.write(f"({','.join([make_unique_name('state', names), *names])})\n".encode())
    columns = [
        format_numbers(variable.values, b")\n" if variable is model.variables[-1] else b",")
        for variable in model.variables
    ]
    prefixes = join_text(indices, b":(", indices, b",")
    write_lines(file, Column(prefixes, np.arange(model.n_states)), *columns)
