"""The keys that all kinds of file share: the environment, the grid and the states."""

import numpy as np

from abstraction.formats.npz.archive import Archive, Arrays, Header
from abstraction.formats.npz.metadata import decode_metadata, encode_metadata
from abstraction.logic.predicate import parse_predicate
from abstraction.model.labels import Label, validate_label_name
from abstraction.model.states import StateSpace, count_keys
from abstraction.partition.axis import Axis
from abstraction.partition.coordinates import Angles, Coordinates, Polar
from abstraction.partition.grid import Grid


def encode_states(states: StateSpace) -> tuple[Header, Arrays]:
    """Return the header entries and the arrays of `states`."""
    header, arrays = encode_metadata(states.source)
    header |= encode_grid(states.grid) | {
        "complete": states.complete,
        "start_point": None if states.start_point is None else states.start_point.tolist(),
        "state_labels": [_encode_label(name, label) for name, label in states.labels.items()],
    }
    if states.labels:
        arrays["label_values"] = states.label_values
    return header, arrays | {"keys": states.keys[states.grid.n_cells * states.complete :]}


def decode_states(archive: Archive, coordinates: Coordinates | None) -> StateSpace:
    """Read and validate what `encode_states` wrote."""
    header = archive.header
    source = decode_metadata(archive)
    grid = decode_grid(header, coordinates)
    keys = archive.read_array("keys", np.int64, None, count_keys(grid))
    keys = np.r_[np.arange(grid.n_cells * bool(header["complete"])), keys]
    point = header["start_point"]
    labels = {
        validate_label_name(encoded["name"]): _decode_label(encoded, source.variables)
        for encoded in header.get("state_labels", ())
    }
    shape = len(keys), len(labels)
    states = StateSpace(
        source,
        grid,
        keys,
        None if point is None else np.array(point, np.float64),
        labels,
        archive.read_array("label_values", bool, shape) if labels else np.zeros(shape, bool),
    )
    if -1 in (*states.sinks.values(), states.start_state):
        raise ValueError("array 'keys' is damaged: it lacks a terminal state or the start state")
    return states


def encode_grid(grid: Grid) -> Header:
    """Return the header entries of `grid`."""
    coordinates = grid.coordinates
    angles = None
    if isinstance(coordinates, Angles):
        angles = {"pairs": coordinates.pairs, "n_variables": coordinates.n_variables}
    return {
        "angles": angles,
        "axes": list(map(_encode_axis, grid.axes)),
        "polar": coordinates.first if isinstance(coordinates, Polar) else None,
        "coordinates": coordinates.name if isinstance(coordinates, Coordinates) else None,
    }


def decode_grid(header: Header, coordinates: Coordinates | None) -> Grid:
    """Read what `encode_grid` wrote. User-defined `coordinates` must have the saved name."""
    axes = list(map(_decode_axis, header["axes"]))
    if angles := header.get("angles"):
        return Grid(axes, Angles(angles["pairs"], angles["n_variables"]))
    name = header["coordinates"]
    if name is None:
        return Grid(axes, Polar(header["polar"]) if header["polar"] else None)
    if coordinates is None or coordinates.name != name:
        raise ValueError(f"its grid uses the coordinates {name!r}: pass them as coordinates=")
    return Grid(axes, coordinates)


def _encode_label(name: str, label: Label) -> Header:
    text = None if label.predicate is None else label.predicate.text
    return {"name": name, "text": text, "is_determined": label.is_determined}


def _decode_label(encoded: Header, variables: tuple[str, ...]) -> Label:
    predicate = None if encoded["text"] is None else parse_predicate(encoded["text"], variables)
    return Label(predicate, is_determined=bool(encoded["is_determined"]))


def _encode_axis(axis: Axis) -> Header:
    return {
        "name": axis.name,
        "low": axis.low,
        "high": axis.high,
        "cells": axis.cells,
        "step": axis.step,
        "periodic": axis.periodic,
        "saturate": axis.saturate,
        "edges": axis.edges,
        "unit": axis.unit,
    }


def _decode_axis(encoded: Header) -> Axis:
    return Axis(
        name=encoded["name"],
        low=encoded["low"],
        high=encoded["high"],
        cells=encoded["cells"],
        step=encoded["step"],
        periodic=encoded["periodic"],
        saturate=encoded["saturate"],
        edges=encoded["edges"],
        unit=encoded["unit"],
    )
