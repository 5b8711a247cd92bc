"""Maps of decision trees."""

import numpy as np

from abstraction import Axis, DecisionTree, Grid, compress, plot, shield


def test_map_shows_table_values_and_leaf_outlines():
    table = np.array([[3, 3], [3, 8]])
    tree = DecisionTree.from_table(table, Grid([Axis("x", 0, 2, 2), Axis("y", 0, 2, 2)]))
    ax = plot(tree).axes[0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["3", "8"]
    np.testing.assert_array_equal(ax.images[0].get_array(), table.T == 8)
    segments = np.array(ax.collections[-1].get_segments())
    assert len(segments) == 3
    assert (segments == 1).all(axis=1).any(axis=1).all()  # each lies on x = 1 or y = 1


def test_map_of_shield_tree_names_action_sets(cached_mdp):
    tree = compress(shield(cached_mdp("RandomWalk-v0", "coarse")))
    ax = plot(tree).axes[0]
    assert f"Tree of {tree.n_leaves} leaves" in ax.get_title()
    assert {"only fast", "all actions"} <= {text.get_text() for text in ax.get_legend().get_texts()}
