"""`load`: reads what `save` wrote."""

from dataclasses import replace
from os import PathLike

from abstraction.api.mdp import MDP
from abstraction.api.policy import Policy
from abstraction.api.shield import Shield
from abstraction.api.tree import DecisionTree
from abstraction.formats.npz.archive import open_archive
from abstraction.formats.npz.mdp import read_mdp
from abstraction.formats.npz.policy import read_policy
from abstraction.formats.npz.shield import read_shield
from abstraction.formats.npz.tree import read_tree
from abstraction.model.labels import LabelDefinitions
from abstraction.partition.coordinates import Coordinates
from abstraction.utils.records import convert_record


def load(
    path: str | PathLike[str],
    coordinates: Coordinates | None = None,
    *,
    labels: LabelDefinitions | None = None,
) -> MDP | Policy | Shield | DecisionTree:
    """Read a file that a `save` method wrote. No code from the file is executed.

    Parameters
    ----------
    path
        The file, in any format version up to the current one.
    coordinates
        The grid's user-defined coordinates, if it has some. A file holds only their name.
    labels
        The labels that were Python functions, as for `abstract`. A file holds only their names.

    Returns
    -------
    MDP, Policy, Shield or DecisionTree
        The saved object.

    Raises
    ------
    ValueError
        If the file is damaged or of a later format version, or needs other `coordinates`.
    OSError
        If the file cannot be opened.
    """
    loaded = _read_object(path, coordinates)
    if labels is None:
        return loaded
    if isinstance(loaded, DecisionTree):
        return loaded.with_labels(labels)
    return replace(loaded, states=loaded.states.with_label_definitions(labels))


def _read_object(
    path: str | PathLike[str], coordinates: Coordinates | None
) -> MDP | Policy | Shield | DecisionTree:
    with open_archive(path) as archive:
        match archive.header["kind"]:
            case "mdp":
                return convert_record(read_mdp(archive, coordinates), MDP)
            case "policy":
                return convert_record(read_policy(archive, coordinates), Policy)
            case "shield":
                return convert_record(read_shield(archive, coordinates), Shield)
            case "tree":
                return convert_record(read_tree(archive, coordinates), DecisionTree)
            case kind:
                raise ValueError(f"it holds an unknown kind of object, {kind!r}")
