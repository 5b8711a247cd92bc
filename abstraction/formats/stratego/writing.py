"""`write_stratego`: a policy or its tree as a Stratego strategy."""

import json
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from abstraction.compressing.tables import convert_to_tree
from abstraction.formats.stratego.edges import PROCESS, format_edges, make_location_names
from abstraction.formats.stratego.point_variables import convert_features
from abstraction.formats.stratego.reading import FILE_KIND, REGRESSOR_KIND, WAIT
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.tree import TreeController
from abstraction.model.tree_nodes import LEAF, TreeNodes
from abstraction.utils.files import atomic_write

# The costs in the leaves. The last action needs no tree: it wins where no other is selected.
SELECTED_COST = 0.0
DEFAULT_COST = 0.5
UNSELECTED_COST = 1.0
MAX_UNNAMED_ACTIONS = 1000


def write(controller: TabularPolicy | TreeController, path: Path) -> list[Path]:
    """Call `write_stratego`, and return the written file."""
    write_stratego(controller, path)
    return [path]


def write_stratego(policy: TabularPolicy | TreeController, path: str | PathLike[str]) -> str:
    """Write a stationary policy as a strategy for its environment's UPPAAL model.

    Parameters
    ----------
    policy : Policy or DecisionTree
        A policy is written as its exact tree.
    path : path-like

    Returns
    -------
    str
        The UPPAAL query that loads the file.

    Raises
    ------
    TypeError
        If `policy` is another kind of controller.
    ValueError
        If it is a shield, has a horizon or memory, or depends on a Python function.
    """
    _require_stationary_policy(policy)
    tree = convert_to_tree(policy)
    point_variables, nodes = convert_features(tree)
    actions = tree.action_names or _make_action_names(tree.leaf_actions)
    locations = ["Start", "Decide", *make_location_names(actions), "Check", "Unsafe", "Finished"]
    header = {
        "version": 1.0,
        **FILE_KIND,
        "actions": dict(enumerate([*format_edges(actions), WAIT])),
        "statevars": [],
        "pointvars": point_variables,
        "locationnames": {f"{PROCESS}.location": dict(enumerate(locations))},
    }
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="\n") as file,
    ):
        file.write(f'{{{_format_members(header)},\n"regressors":{{"(1)":{{\n')
        file.write(f'{_format_members(REGRESSOR_KIND | {"minimize": 1})},\n"regressor":{{\n')
        for action in range(len(actions) - 1):
            costs = np.where(tree.leaf_actions == action, SELECTED_COST, UNSELECTED_COST)
            file.write(f'"{action}":')
            file.writelines(_iter_json(nodes.map_leaves(costs).simplify()))
            file.write(",\n")
        file.write(f'"{len(actions) - 1}":{DEFAULT_COST}\n}}}}}}}}\n')
    name = json.dumps(str(path), ensure_ascii=False)
    return f"strategy imported = loadStrategy {{}} -> {{{', '.join(point_variables)}}} ({name})"


def _require_stationary_policy(policy: object) -> None:
    if isinstance(policy, TabularShield) or (
        isinstance(policy, TreeController) and policy.is_shield
    ):
        raise ValueError(
            "a Stratego strategy selects one action, so it needs a Policy and not a shield: export "
            "the shield as .c, .py, .dot or .csv"
        )
    if not isinstance(policy, TabularPolicy | TreeController):
        raise TypeError(
            f"a Stratego strategy needs a Policy or a DecisionTree, got {type(policy).__name__}: "
            "mdp.tabulate(controller) converts any other controller to a Policy"
        )
    if policy.has_memory or policy.horizon is not None:
        cause = (
            "has memory" if policy.has_memory else f"depends on the step (horizon={policy.horizon})"
        )
        raise ValueError(
            f"this policy {cause}, and a Stratego strategy is stationary: export it as .c or .py"
        )


def _make_action_names(values: np.ndarray) -> tuple[str, ...]:
    if values.min() < 0 or values.max() >= MAX_UNNAMED_ACTIONS:
        raise ValueError(
            f"a Stratego strategy needs action indices in [0, {MAX_UNNAMED_ACTIONS}), and the "
            f"tree's values are in [{values.min()}, {values.max()}]"
        )
    return tuple(map(str, range(values.max() + 1)))


def _format_members(values: Mapping[str, object]) -> str:
    encode = json.JSONEncoder(separators=(",", ":")).encode
    return ",\n".join(f"{encode(key)}:{encode(value)}" for key, value in values.items())


def _iter_json(nodes: TreeNodes) -> Iterator[str]:
    """Yield the text of a tree of any depth."""
    features, numbers, lows = (array.tolist() for array in nodes)
    pending: list[int | str] = [0]  # nodes, and the text between them
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
        elif features[node] == LEAF:
            yield repr(numbers[node])
        else:
            yield f'\n{{"var":{features[node]},"bound":{numbers[node]!r},"low":'
            pending += "}", lows[node] + 1, ',"high":', lows[node]
