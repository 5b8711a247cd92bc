"""Saved shields."""

from os import PathLike

import numpy as np

from abstraction.formats.npz.archive import Archive, Arrays, Header, write_archive
from abstraction.formats.npz.guarantee import (
    decode_guarantee,
    decode_version_1_guarantee,
    encode_guarantee,
)
from abstraction.formats.npz.states import decode_states, encode_states
from abstraction.model.shield import TabularShield
from abstraction.partition.coordinates import Coordinates


def encode_shield(shield: TabularShield) -> tuple[Header, Arrays]:
    header, arrays = encode_states(shield.states)
    header |= {"guarantee": encode_guarantee(shield.guarantee)}
    arrays |= {"allowed": shield.allowed, "sure": shield.sure, "fallback": shield.fallback}
    return header, arrays


def save_shield(shield: TabularShield, path: str | PathLike[str]) -> None:
    write_archive(path, "shield", *encode_shield(shield))


def read_shield(archive: Archive, coordinates: Coordinates | None) -> TabularShield:
    states = decode_states(archive, coordinates)
    action_count = len(states.source.actions)
    allowed = archive.read_array("allowed", bool, (len(states), action_count))
    fallback = archive.read_array("fallback", np.int32, (len(states),), action_count)
    if not allowed[np.arange(len(states)), fallback].all():
        raise ValueError("array 'fallback' is damaged: it has an action that is not in 'allowed'")
    if archive.version == 1:
        guarantee = decode_version_1_guarantee(archive.header)
    else:
        guarantee = decode_guarantee(archive.header["guarantee"])
    sure = archive.read_array("sure", bool, (len(states),))
    return TabularShield(states, allowed, sure, fallback, guarantee)
