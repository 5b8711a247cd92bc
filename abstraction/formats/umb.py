"""UMB, the unified Markov binary format, version 1: https://github.com/pmc-tools/umb.

It is a tar of an index and flat arrays. They are written from numpy, since umbi encodes each
number in Python.
"""

import json
import tarfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

import numpy as np

from abstraction.formats.explicit import (
    ExplicitModel,
    ExportableMDP,
    add_prism_aliases,
    build_explicit_model,
    describe_model,
    reference_last_state,
    require_disk_space,
)
from abstraction.formats.valuations import Variable
from abstraction.utils.files import atomic_write
from abstraction.utils.names import make_unique_name

TOOL = "uppaal-gym-mdp"
BOOL = {"type": "bool", "size": 1}
DOUBLE = {"type": "double", "size": 64}
INTERVAL = {"type": "double-interval", "size": 128}
MIN_BYTES_PER_TRANSITION = 16


def write(mdp: ExportableMDP, path: Path) -> list[Path]:
    """The entry point of `MODEL_FORMATS`."""
    description = describe_model(mdp)
    metadata: dict[str, object] = {
        "model-data": {"name": mdp.source.id or mdp.source.name, "description": description},
        "file-data": {"tool": TOOL, "tool-version": version(TOOL)},
    }
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        require_disk_space(mdp, temporary_path, MIN_BYTES_PER_TRANSITION)
        model = add_prism_aliases(reference_last_state(build_explicit_model(mdp)))
        write_model(file, model, metadata)
    return [path]


def write_model(file: BinaryIO, model: ExplicitModel, metadata: dict[str, object]) -> None:
    """Write the archive, with `metadata` in its index."""
    index = json.dumps(metadata | _create_index(model), indent=1).encode()
    _add_member(file, "index.json", np.frombuffer(index, np.uint8))
    for name, array in _iter_arrays(model):
        _add_member(file, f"{name}.bin", array)
    file.write(bytes(2 * tarfile.BLOCKSIZE))


def _add_member(file: BinaryIO, name: str, array: np.ndarray) -> None:
    """`TarFile.addfile` would copy the array."""
    member = tarfile.TarInfo(name)
    member.size = array.nbytes
    file.writelines([member.tobuf(), array.data, bytes(-array.nbytes % tarfile.BLOCKSIZE)])


def _create_index(model: ExplicitModel) -> dict[str, object]:
    record = _get_record_dtype(model.variables)
    # Without their optional bounds, since umbi refuses a file that has them.
    variables = [
        {"name": name, "type": {"type": "uint", "size": 8 * record[name].itemsize}}
        for name, *_ in model.variables
    ]
    # Rewards are never intervals, since PRISM would read those as single numbers.
    annotations = {
        "rewards": {
            name: {"alias": name, "applies-to": [_get_reward_entity(model)], "type": DOUBLE}
            for name in model.rewards
        },
        "aps": {
            identifier: {"alias": name, "applies-to": ["states"], "type": BOOL}
            for identifier, name in _get_label_identifiers(model).items()
        },
    }
    return {
        "format-version": 1,
        "format-revision": 0,
        "transition-system": {
            "time": "discrete",
            "#players": 0 if model.is_chain else 1,
            "#states": model.n_states,
            "#initial-states": int(model.labels["init"].sum()),
            "#choices": model.n_choices,
            "#choice-actions": 0 if model.is_chain else len(model.action_names),
            "#branches": int(model.matrix.nnz),
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": DOUBLE if model.lower is None else INTERVAL,
        },
        "annotations": {group: members for group, members in annotations.items() if members},
        "valuations": {"states": {"unique": True, "classes": [{"variables": variables}]}},
    }


def _iter_arrays(model: ExplicitModel) -> Iterator[tuple[str, np.ndarray]]:
    if not model.is_chain:
        yield "state-to-choices", model.choice_offsets.astype("<u8")
    yield "state-is-initial", _pack_bits(model.labels["init"])
    yield "choice-to-branches", model.matrix.indptr.astype("<u8")
    yield "branch-to-target", model.matrix.indices.astype("<u8")
    probabilities = model.matrix.data
    if model.lower is not None:
        probabilities = np.stack([model.lower, probabilities], axis=1).ravel()
    yield "branch-to-probability", probabilities.astype("<f8", copy=False)
    if not model.is_chain:
        names = [name.encode() for name in model.action_names]
        yield "actions/choices/values", model.actions.astype("<u4")
        yield "actions/choices/string-mapping", np.cumsum([0, *map(len, names)], dtype="<u8")
        yield "actions/choices/strings", np.frombuffer(b"".join(names), np.uint8)
    for name, values in model.rewards.items():
        yield f"annotations/rewards/{name}/{_get_reward_entity(model)}/values", values.astype("<f8")
    for identifier, name in _get_label_identifiers(model).items():
        yield f"annotations/aps/{identifier}/states/values", _pack_bits(model.labels[name])
    columns = [variable.values for variable in model.variables]
    records = np.rec.fromarrays(columns, dtype=_get_record_dtype(model.variables))
    yield "valuations/states/valuations", np.frombuffer(records, np.uint8)


def _get_reward_entity(model: ExplicitModel) -> str:
    """In a chain a state has one choice, and all tools accept state rewards there."""
    return "states" if model.is_chain else "choices"


def _get_label_identifiers(model: ExplicitModel) -> dict[str, str]:
    """Return the labels by their identifiers, which UMB requires in lower case."""
    identifiers: dict[str, str] = {}
    for name in list(model.labels)[1:]:
        identifiers[make_unique_name(name.lower()[:40], identifiers)] = name
    return identifiers


def _get_record_dtype(variables: list[Variable]) -> np.dtype:
    return np.dtype([(v.name, np.min_scalar_type(v.maximum).newbyteorder("<")) for v in variables])


def _pack_bits(mask: np.ndarray) -> np.ndarray:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64)), bitorder="little")
