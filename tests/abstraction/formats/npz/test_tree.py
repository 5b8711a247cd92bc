"""Saved trees."""

import numpy as np
import pytest

from abstraction import Axis, DecisionTree, Grid, Polar, compress, load, shield, solve
from tests.trees import make_probes

GRID = Grid([Axis("angle", -np.pi, np.pi, 4, periodic=True), Axis("radius", 0, 1, 4)], Polar())


@pytest.mark.parametrize("origin", ["table", "policy", "shield"])
def test_loaded_tree_equals_saved_one(cached_mdp, tmp_path, origin):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    tree = {
        "table": lambda: DecisionTree.from_table(np.arange(16).reshape(4, 4) - 3, GRID),
        "policy": lambda: compress(solve(mdp, horizon=3)),
        "shield": lambda: compress(shield(mdp), max_leaves=6),
    }[origin]()
    tree.save(tmp_path / "tree.npz")
    loaded = load(tmp_path / "tree.npz")
    assert isinstance(loaded, DecisionTree)
    assert (repr(loaded), loaded.source) == (repr(tree), tree.source)
    observations = make_probes(tree, 100)
    np.testing.assert_equal(loaded.decide(observations, 2), tree.decide(observations, 2))
    np.testing.assert_equal(loaded.action_sets, tree.action_sets)
    if origin == "shield":
        np.testing.assert_equal(loaded.to_shield().allowed, tree.to_shield().allowed)


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("node_lows", 0, 0),
        ("node_lows", 0, 3),
        ("node_lows", 0, 99),
        ("node_features", 0, 99),
        ("node_features", 0, -2),
        ("node_numbers", 0, np.nan),
        ("node_numbers", -1, 4),
        ("node_numbers", -1, 0.5),
    ],
)
def test_damaged_nodes_are_refused(tmp_path, name, index, value):
    path = tmp_path / "tree.npz"
    DecisionTree.from_table(np.arange(16).reshape(4, 4) % 4, GRID).save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays[name][index] = value
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=f"'{name}' is damaged"):
        load(path)
