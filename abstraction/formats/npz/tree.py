"""Saved decision trees."""

from os import PathLike

import numpy as np

from abstraction.formats.npz.archive import Archive, Arrays, write_archive
from abstraction.formats.npz.guarantee import decode_guarantee, encode_guarantee
from abstraction.formats.npz.shield import encode_shield, read_shield
from abstraction.formats.npz.states import decode_grid, decode_states, encode_grid, encode_states
from abstraction.logic.automaton import Automaton
from abstraction.model.tree import TreeController
from abstraction.model.tree_nodes import LEAF, TreeNodes
from abstraction.partition.coordinates import Coordinates
from abstraction.utils.validation import validate_int

AUTOMATON_PREFIX = "automaton_"


def save_tree(tree: TreeController, path: str | PathLike[str]) -> None:
    """Write `tree`, with the keys of its shield, or else of its states, or else of its grid."""
    arrays: Arrays = {}
    if tree.shield is not None and tree.action_sets is not None:
        origin = "shield"
        header, arrays = encode_shield(tree.shield)
        arrays["action_sets"] = tree.action_sets
    elif tree.states is not None:
        origin = "policy"
        header, arrays = encode_states(tree.states)
    else:
        origin = "table"
        header = encode_grid(tree.grid)
    header["tree"] = {
        "origin": origin,
        "horizon": tree.horizon,
        "property": tree.property,
        "has_memory": tree.has_memory,
        "guarantee": tree.guarantee and encode_guarantee(tree.guarantee),
        "notes": tree.notes,
    }
    arrays |= {
        "node_features": tree.nodes.features,
        "node_numbers": tree.nodes.numbers,
        "node_lows": tree.nodes.lows,
        "leaf_actions": tree.leaf_actions,
    }
    if tree.automaton is not None:
        arrays |= {AUTOMATON_PREFIX + key: each for key, each in tree.automaton.to_arrays().items()}
    write_archive(path, "tree", header, arrays)


def read_tree(archive: Archive, coordinates: Coordinates | None) -> TreeController:
    """Return the tree in `archive`. Raises `ValueError` if its arrays do not form one."""
    header = archive.header["tree"]
    shield = read_shield(archive, coordinates) if header["origin"] == "shield" else None
    states = None if shield is None else shield.states
    if header["origin"] == "policy":
        states = decode_states(archive, coordinates)
    action_count = None if states is None else len(states.source.actions)
    leaf_actions = archive.read_array("leaf_actions", np.int64, None, action_count)
    action_sets = None
    if shield is not None:
        shape = (len(leaf_actions), shield.allowed.shape[1])
        action_sets = archive.read_array("action_sets", bool, shape)
    features = archive.read_array("node_features", np.int32, None)
    horizon = header["horizon"]
    tree = TreeController(
        nodes=TreeNodes(
            features,
            archive.read_array("node_numbers", np.float64, features.shape),
            archive.read_array("node_lows", np.uint32, features.shape, len(features)),
        ),
        leaf_actions=leaf_actions,
        grid=decode_grid(archive.header, coordinates),
        states=states,
        action_sets=action_sets,
        shield=shield,
        horizon=None if horizon is None else validate_int("horizon", horizon, minimum=1),
        property=header["property"],
        automaton=_read_automaton(archive) if header["has_memory"] else None,
        guarantee=None if header["guarantee"] is None else decode_guarantee(header["guarantee"]),
        notes=tuple(map(str, header["notes"])),
    )
    _validate_nodes(tree)
    return tree


def _read_automaton(archive: Archive) -> Automaton:
    keys = [key for key in archive.arrays if key.startswith(AUTOMATON_PREFIX)]
    return Automaton.from_arrays(
        {key.removeprefix(AUTOMATON_PREFIX): archive.arrays[key] for key in keys}
    )


def _validate_nodes(tree: TreeController) -> None:
    features, numbers, lows = tree.nodes
    internal = np.flatnonzero(features != LEAF)
    children = np.sort(np.r_[0, lows[internal], lows[internal] + 1])
    if (lows[internal] <= internal).any() or not np.array_equal(children, range(len(features))):
        raise ValueError("array 'node_lows' is damaged: its nodes do not form a tree")
    feature_count = tree.feature_set.memory + 1
    if not LEAF <= features.min() <= features.max() < feature_count:
        raise ValueError(
            f"array 'node_features' is damaged: its values must be in [{LEAF}, {feature_count})"
        )
    if not np.isin(numbers[features == LEAF], range(len(tree.leaf_actions))).all():
        raise ValueError("array 'node_numbers' is damaged: a leaf is no index into 'leaf_actions'")
