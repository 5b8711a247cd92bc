"""Exact trees, against the tables and the grid's own binning."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from abstraction import Axis, Coordinates, DecisionTree, Grid, Polar, compress, shield, solve
from abstraction.compressing import exact, tables
from abstraction.model.schedule import ActionSchedule
from abstraction.partition.coordinates import Angles
from tests.trees import PLANE, draw_axis, get_neighbours, make_probes, make_random_policy

START = np.float32([0.3, 0]).astype(np.float64)


def make_grid(shape):
    return Grid([Axis(f"x{index}", 0, 1, cells) for index, cells in enumerate(shape)])


def assert_equals_table(tree, table):
    centres = tree.grid.centres(np.arange(table.size))
    np.testing.assert_array_equal(tree.decide(centres, 0)[0], table.ravel())


def count_optimal_leaves(table):
    @cache
    def count(box):
        if len(np.unique(table[tuple(slice(*bounds) for bounds in box)])) == 1:
            return 1
        return min(
            count((*box[:axis], (begin, cut), *box[axis + 1 :]))
            + count((*box[:axis], (cut, end), *box[axis + 1 :]))
            for axis, (begin, end) in enumerate(box)
            for cut in range(begin + 1, end)
        )

    return count(tuple((0, size) for size in table.shape))


@given(arrays(np.int8, array_shapes(max_dims=3, max_side=4), elements=st.integers(-1, 1)))
def test_small_table_gets_fewest_possible_leaves(table):
    tree = DecisionTree.from_table(table, make_grid(table.shape))
    assert_equals_table(tree, table)
    assert tree.n_leaves == count_optimal_leaves(table)


@pytest.mark.parametrize("effort", exact.EFFORTS)
@pytest.mark.parametrize("shape", [(150, 90), (9, 1, 14, 30), (5000,)])
def test_large_table_is_exact_at_each_effort(monkeypatch, effort, shape):
    monkeypatch.setattr(exact, "EFFORTS", [effort._replace(max_work=np.inf)])
    table = (np.square(np.indices(shape)).sum(axis=0) ** 0.5 // 25).astype(int) * 16 % 48
    assert_equals_table(DecisionTree.from_table(table, make_grid(shape)), table)


def test_diagonal_needs_about_two_leaves_for_each_step():
    table = np.tri(200, dtype=bool).repeat(3, axis=0)
    assert DecisionTree.from_table(table, make_grid(table.shape)).n_leaves == 2 * 200 - 1


def test_table_can_hold_any_integers():
    tree = DecisionTree.from_table([2**62 + 1, -7, 2**62], make_grid([3]))
    assert [tree([x]) for x in (-5, 0.5, 1)] == [2**62 + 1, -7, 2**62]
    with pytest.raises(ValueError, match="exceeds 32 bits"):
        tree.decide(np.zeros((1, 1)), 0)


@settings(max_examples=30)
@given(draw_axis("u"), draw_axis("w"), st.sampled_from([1, 0.5]), st.integers(0, 99))
def test_tree_equals_policy_on_edges_and_around_start(first, second, modelled_fraction, seed):
    policy = make_random_policy(PLANE, Grid([first, second]), seed, START, modelled_fraction)
    tree = compress(policy)
    adjacent = get_neighbours(START.astype(np.float32)[:, None].T).T.astype(float)
    near_start = [get_neighbours(np.r_[row, (row + row[1]) / 2]) for row in adjacent]
    observations = np.c_[make_probes(tree, 300), np.reshape(np.meshgrid(*near_start), (2, -1))]
    actions, missing = tree.decide(observations, 0)
    expected_actions, expected_missing = policy.decide(observations, 0)
    np.testing.assert_array_equal(actions, expected_actions)
    assert modelled_fraction < 1 or missing[:900].tolist() == expected_missing[:900].tolist()
    assert [tree(point) for point in observations.T[::97]] == actions[::97].tolist()


SHEAR = Coordinates("shear", lambda x: x - [[1], [0]] * x[1], lambda x: x + [[1], [0]] * x[1])


@pytest.mark.parametrize("coordinates", [Polar(), SHEAR, Angles(((1, 0),), 2)], ids=repr)
def test_tree_equals_policy_in_other_coordinates(coordinates):
    axes = [Axis("u", -np.pi, np.pi, 9, periodic=True), Axis("w", 0, 2, 7)]
    grid = Grid(axes[: 1 if isinstance(coordinates, Angles) else 2], coordinates)
    policy = make_random_policy(PLANE, grid, 1, START)
    tree = compress(policy)
    observations = np.c_[make_probes(tree), START]
    np.testing.assert_array_equal(
        tree.decide(observations, 0)[0], policy.decide(observations, 0)[0]
    )


@pytest.mark.parametrize("batch_cells", [2**24, 40])
def test_tree_equals_policy_at_each_step(monkeypatch, batch_cells):
    monkeypatch.setattr(tables, "MAX_BATCH_CELLS", batch_cells)
    grid = Grid([Axis("a", 0, 1, 5), Axis("b", -1, 1, 4)])
    policies = [make_random_policy(PLANE, grid, seed, START) for seed in (0, 0, 1, 2, 2, 2, 3)]
    actions, schedule = ActionSchedule.from_tables(iter([each.actions for each in policies]))
    tree = compress(replace(policies[0], actions=actions, horizon=7, switches=schedule))
    observations = np.c_[make_probes(tree, 100), START]
    for step, policy in enumerate(policies):
        expected = policy.decide(observations, 0)[0]
        np.testing.assert_array_equal(tree.decide(observations, step)[0], expected)
    with pytest.raises(ValueError, match=r"tree\(observation, step\)"):
        tree(START)
    with pytest.raises(ValueError, match="horizon 7, got 7"):
        tree(START, 7)


def test_grid_too_sparse_for_table_is_exact_in_its_states(monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNMODELLED_CELLS", 0)
    policy = make_random_policy(PLANE, make_grid([40, 40]), 0, START, modelled_fraction=0.1)
    with pytest.warns(UserWarning, match="cells without a state"):
        tree = compress(policy)
    states = np.flatnonzero(~policy.states.is_sink)
    observations = policy.states.observations(states).T
    np.testing.assert_array_equal(tree.decide(observations, 0)[0], policy.actions[states])


def test_shield_tree_gives_whole_sets(cached_mdp):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    table = shield(mdp)
    tree = compress(table)
    assert tree.proved == table.proved
    for point in make_probes(tree, 100).T:
        assert tree.allowed_actions(point) == table.allowed_actions(point)
    with pytest.raises(ValueError, match="is not a shield"):
        compress(solve(mdp)).allowed_actions([0, 0])


@pytest.mark.parametrize(
    ("table", "grid", "error", "cause"),
    [
        ([0.5, 1], make_grid([2]), TypeError, "must hold integers, got dtype float64"),
        ([[0, 1]], make_grid([2]), ValueError, r"shape \(2,\), got \(1, 2\)"),
        ([0, 1], "coarse", TypeError, "grid must be"),
    ],
)
def test_invalid_table_is_refused(table, grid, error, cause):
    with pytest.raises(error, match=cause):
        DecisionTree.from_table(table, grid)


@pytest.mark.parametrize("coordinates", [None, Polar(), SHEAR], ids=repr)
def test_possible_actions_include_those_taken_in_box(coordinates):
    grid = Grid([Axis("u", -2, 2, 6, periodic=bool(coordinates)), Axis("w", 0, 2, 5)], coordinates)
    tree = compress(make_random_policy(PLANE, grid))
    rng = np.random.default_rng(0)
    lower = rng.uniform(-2, 2, (2, 300)).round(1)
    upper = lower + rng.uniform(0, 0.3, lower.shape).round(1)
    taken = np.zeros((300, 3), bool)
    for corner in np.ndindex(2, 2):  # a box is smaller than a cell
        taken[range(300), tree.decide(np.where(np.c_[list(corner)], upper, lower), 0)[0]] = True
    possible = tree.get_possible_actions(lower, upper)
    assert possible[taken].all()
    assert coordinates is not None or np.array_equal(possible, taken)
