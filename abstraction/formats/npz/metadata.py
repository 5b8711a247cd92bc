"""The header key `source`: the environment that a saved object was computed for."""

import re

import numpy as np

from abstraction.formats.npz.archive import Archive, Arrays, Header
from abstraction.simulation.fingerprint import Fingerprint
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.safety_source import FUNCTION, SafetySource


def encode_metadata(source: EnvMetadata) -> tuple[Header, Arrays]:
    safety = source.safety_source
    encoded = {
        "name": source.name,
        "arguments": source.arguments,
        "variables": source.variables,
        "units": source.units,
        "actions": source.actions,
        "dtype": source.dtype,
        "time_limit": source.time_limit,
        "id": source.id,
        "kwargs": source.kwargs,
        "shape": source.shape,
        "wrappers": source.wrappers,
        "action_values": source.action_values,
        "structure": source.structure,
        "factors": source.factors,
        "safety": {
            "defined": safety.defined,
            "unsafe": safety.unsafe,
            "goal": safety.goal,
            "is_safe": safety.is_safe,
        },
    }
    fingerprint = source.fingerprint
    if fingerprint is None:
        return {"source": encoded | {"probes": None}}, {}
    probes = {
        "compiled": fingerprint.compiled,
        "noise_size": len(fingerprint.noise),
        "starts": fingerprint.starts.shape[-1],
    }
    arrays = {
        "probe_observations": fingerprint.observations,
        "probe_actions": fingerprint.actions,
        "probe_noise": fingerprint.noise,
        "probe_steps": fingerprint.steps,
        "probe_starts": fingerprint.starts,
        "probe_safety_points": fingerprint.safety_points,
        "probe_safe": fingerprint.safe,
    }
    return {"source": encoded | {"probes": probes}}, arrays


def decode_metadata(archive: Archive) -> EnvMetadata:
    encoded = archive.header["source"]
    if archive.version == 1:
        safety = _migrate_judge(encoded["judge"])
        encoded = encoded | {"safety": safety, "structure": None, "factors": (), "probes": None}
    safety = encoded["safety"]
    return EnvMetadata(
        name=encoded["name"],
        arguments=encoded["arguments"],
        variables=tuple(encoded["variables"]),
        units=tuple(encoded["units"]),
        actions=tuple(encoded["actions"]),
        dtype=encoded["dtype"],
        time_limit=encoded["time_limit"],
        id=encoded["id"],
        kwargs=encoded["kwargs"],
        shape=None if encoded["shape"] is None else tuple(encoded["shape"]),
        wrappers=tuple(encoded["wrappers"]),
        action_values=encoded["action_values"],
        structure=encoded["structure"],
        factors=tuple((str(name), int(size)) for name, size in encoded["factors"]),
        safety_source=SafetySource(
            safety["defined"], safety["unsafe"], safety["goal"], safety["is_safe"]
        ),
        fingerprint=None if encoded["probes"] is None else _read_fingerprint(archive, encoded),
    )


def _read_fingerprint(archive: Archive, encoded: Header) -> Fingerprint:
    def read_floats(name: str, *shape: int) -> np.ndarray:
        return archive.read_array(name, np.float64, shape, allow_nan=name == "probe_steps")

    probes = encoded["probes"]
    size = len(encoded["variables"])
    actions = archive.read_array("probe_actions", np.int32, None, len(encoded["actions"]))
    safe = archive.read_array("probe_safe", bool, None)
    return Fingerprint(
        compiled=probes["compiled"],
        observations=read_floats("probe_observations", size, len(actions)),
        actions=actions,
        noise=read_floats("probe_noise", probes["noise_size"], len(actions)),
        steps=read_floats("probe_steps", 3, size + 3, len(actions)),
        starts=read_floats("probe_starts", 3, size, probes["starts"]),
        safety_points=read_floats("probe_safety_points", size, len(safe)),
        safe=safe,
    )


def _migrate_judge(judge: str) -> Header:
    """Version 1 has "the environment", "nothing", or text such as "Adapter(unsafe=True)"."""
    values = {"True": True, "False": False, "...": FUNCTION}
    given = {name: values[text] for name, text in re.findall(r"(\w+)=([\w.]+)", judge)}
    return {"defined": judge != "nothing", "unsafe": None, "goal": None, "is_safe": None} | given
