"""Saved MDPs."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from abstraction.formats.npz.archive import Archive, Header, write_archive
from abstraction.formats.npz.states import decode_states, encode_states
from abstraction.model.labels import Label, validate_label_name
from abstraction.model.mdp import SparseMDP
from abstraction.model.settings import BuildSettings
from abstraction.model.states import SINKS
from abstraction.partition.coordinates import Coordinates
from abstraction.utils.validation import validate_int

SUM_TOLERANCE = 1e-9  # of a probability distribution
OPTIONAL_ARRAYS = ("possible_starts", "counts", "start_counts", "sampled_winning_mask")
INDUCED_CHAIN_ACTIONS = ("policy",)  # in format version 1
VERSION_1_REASON = "it was saved in format version 1, which has no enclosures"


def write(mdp: SparseMDP, path: Path) -> list[Path]:
    """The entry point of `MODEL_FORMATS`."""
    if not isinstance(mdp, SparseMDP):
        raise ValueError(f"an interval MDP cannot be saved as {path}: use .umb, .drn or .tra")
    save_mdp(mdp, path)
    return [path]


def save_mdp(mdp: SparseMDP, path: str | PathLike[str]) -> None:
    """Write a file that `read_mdp` reads."""
    header, arrays = encode_states(mdp.states)
    header |= {
        "labels": list(mdp.labels),
        "n_samples": mdp.n_samples,
        "exact": mdp.exact,
        "proved": mdp.proved,
        "unproved_reason": mdp.unproved_reason,
        "assumptions": mdp.assumptions,
        "settings": None if mdp.settings is None else _encode_settings(mdp.settings),
    }
    optional = mdp.possible_starts, mdp.counts, mdp.start_counts, mdp.sampled_winning_mask
    arrays |= {name: x for name, x in zip(OPTIONAL_ARRAYS, optional, strict=True) if x is not None}
    arrays |= {
        "indptr": mdp.indptr,
        "successors": mdp.successors,
        "probabilities": mdp.probabilities,
        "rewards": mdp.rewards,
        "start": mdp.start,
        "allowed": mdp.allowed,
        "labels": np.array(list(mdp.labels.values())),
    }
    # Compressing an MDP takes several times as long as building it again.
    write_archive(path, "mdp", header, arrays, compress=False)


def read_mdp(archive: Archive, coordinates: Coordinates | None) -> SparseMDP:
    """Read and validate a saved MDP. One of format version 1 is sampled, with default settings."""
    header = archive.header
    states = decode_states(archive, coordinates)
    shape = len(states), len(states.source.actions)
    indptr = archive.read_offsets("indptr", shape[0] * shape[1])
    size = (int(indptr[-1]),)
    masks = archive.read_array("labels", bool, (len(header["labels"]), len(states)))
    labels = dict(zip(header["labels"], masks, strict=True))
    user_labels = {validate_label_name(name): Label() for name in labels if name not in SINKS}
    if archive.version == 1 and user_labels:
        values = np.transpose([labels[name] for name in user_labels])
        states = replace(states, labels=user_labels, label_values=values)

    settings = _decode_settings(header["settings"]) if header.get("settings") else None
    if archive.version == 1 and states.source.actions != INDUCED_CHAIN_ACTIONS:
        settings = BuildSettings(reachable=not states.complete)

    def read_optional(name: str, dtype: type, shape: tuple[int, ...]) -> np.ndarray | None:
        return archive.read_array(name, dtype, shape, 2**62) if name in archive.arrays else None

    mdp = SparseMDP(
        states=states,
        indptr=indptr,
        successors=archive.read_array("successors", np.int32, size, len(states)),
        probabilities=archive.read_array("probabilities", np.float64, size, 1 + SUM_TOLERANCE),
        rewards=archive.read_array("rewards", np.float64, size),
        start=archive.read_array("start", np.float64, (len(states),), 1 + SUM_TOLERANCE),
        allowed=archive.read_array("allowed", bool, shape),
        labels={name: labels[name] for name in SINKS} | labels,
        n_samples=header["n_samples"],
        exact=header["exact"],
        proved=header.get("proved") is True,
        unproved_reason=str(header.get("unproved_reason", VERSION_1_REASON)),
        assumptions=tuple(map(str, header.get("assumptions", ()))),
        possible_starts=read_optional("possible_starts", bool, (len(states),)),
        counts=read_optional("counts", np.int64, size),
        start_counts=read_optional("start_counts", np.int64, (len(states),)),
        settings=settings,
        sampled_winning_mask=read_optional("sampled_winning_mask", bool, shape),
    )
    _validate_distributions(mdp)
    return mdp


def _encode_settings(settings: BuildSettings) -> Header:
    return {
        "samples": settings.samples,
        "seed": settings.seed,
        "reachable": settings.reachable,
        "budget": settings.budget,
        "method": settings.method,
    }


def _decode_settings(encoded: Header) -> BuildSettings:
    return BuildSettings(
        samples=encoded["samples"],
        seed=validate_int("seed", encoded["seed"], minimum=0),
        reachable=encoded["reachable"],
        budget=encoded["budget"],
        method=encoded["method"],
    )


def _validate_distributions(mdp: SparseMDP) -> None:
    if abs(mdp.start.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"array 'start' is damaged: it sums to {mdp.start.sum():g}, not 1")
    if (np.diff(mdp.indptr[:: mdp.n_actions]) == 0).any():
        raise ValueError("array 'indptr' is damaged: a state has no available action")
    choices = np.flatnonzero(mdp.available)
    sums = np.add.reduceat(mdp.probabilities, mdp.indptr[choices])
    worst = abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > SUM_TOLERANCE:
        state, action = divmod(int(choices[worst]), mdp.n_actions)
        raise ValueError(
            f"array 'probabilities' is damaged: those of action {action} in state {state} sum to "
            f"{sums[worst]:.12g}, not 1"
        )
