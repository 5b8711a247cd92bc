"""The CSV files for dtControl, read back as dtControl reads them."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Axis, Grid, Policy, solve
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.api.shield import shield
from abstraction.formats import dtcontrol
from abstraction.model.labels import parse_labels
from tests.models import create_random_dense, from_dense
from tests.trees import PLANE, make_random_policy


def write_and_read(controller, directory):
    table, config = dtcontrol.write(controller, directory / "c.csv")
    assert (table, config) == (directory / "c.csv", directory / "c_config.json")
    rows = np.loadtxt(table, delimiter=",", ndmin=2)
    return table.read_text().split("\n")[:2], rows, json.loads(config.read_text())


def test_a_policy_has_a_row_for_each_state(tmp_path):
    mdp = from_dense(*create_random_dense(0, n=3))
    dtcontrol.write(Policy.from_actions(mdp, [1, 0, 1, 0, 0, 0, 0]), tmp_path / "c.csv")
    assert (tmp_path / "c.csv").read_bytes() == b"#NON-PERMISSIVE\n#BEGIN 1 1\n0,1\n1,0\n2,1\n"


@pytest.mark.parametrize("name", ["RandomWalk-v0", "Spiral-v0"])
def test_rows_are_actions_in_grid_coordinates(tmp_path, name):
    env = gym.make(name)
    grid = env.unwrapped.default_grid(coarse=True)
    policy = make_random_policy(get_env_metadata(env), grid, modelled_fraction=0.1)
    header, rows, config = write_and_read(policy, tmp_path)
    assert header == ["#NON-PERMISSIVE", f"#BEGIN {len(grid.axes)} 1"]
    assert config["x_column_names"] == list(grid.names)
    assert config["y_category_names"] == {"0": list(policy.source.actions)}
    states, missing = policy.states.locate(grid.to_observations(rows[:, :-1].T.copy()))
    assert not missing.any()
    assert sorted(states) == np.flatnonzero(~policy.states.is_sink).tolist()
    np.testing.assert_array_equal(rows[:, -1], policy.actions[states])


def test_label_that_divides_cell_is_column(tmp_path):
    policy = make_random_policy(PLANE, Grid([Axis("a", 0, 1, 1), Axis("b", 0, 1, 1)]))
    values = np.arange(6)[:, None] == 5
    labels = parse_labels({"high": "a > 0.7"}, PLANE)
    states = replace(policy.states, keys=np.arange(6) % 5, labels=labels, label_values=values)
    _, rows, config = write_and_read(Policy(states, 2 * values[:, 0].astype(np.int32)), tmp_path)
    assert config["x_column_names"] == ["a", "b", "high"]
    assert rows.tolist() == [[0.5, 0.5, 0, 0], [0.5, 0.5, 1, 2]]


def test_a_shield_has_a_row_for_each_allowed_action(cached_mdp, tmp_path):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    safety_shield = shield(mdp)
    header, rows, _ = write_and_read(safety_shield, tmp_path)
    assert header == ["#PERMISSIVE", "#BEGIN 2 1"]
    counts = np.zeros(safety_shield.allowed.shape, int)
    np.add.at(counts, (mdp.states.locate(rows[:, :2].T)[0], rows[:, 2].astype(int)), 1)
    np.testing.assert_array_equal(counts, safety_shield.allowed & ~mdp.states.is_sink[:, None])
    assert {1, 2} <= set(counts.sum(axis=1))


def test_a_horizon_adds_the_step_as_a_column(cached_mdp, tmp_path):
    policy = solve(cached_mdp("RandomWalk-v0", "coarse"), horizon=4)
    header, rows, config = write_and_read(policy, tmp_path)
    assert (header[1], config["x_column_names"]) == ("#BEGIN 3 1", ["x", "t", "step"])
    by_step = rows.reshape(4, -1, 4)
    for step, part in enumerate(by_step):
        assert (part[:, 2] == step).all()
        np.testing.assert_array_equal(part[:, 3], policy.decide(part[:, :2].T, step)[0])
    assert (by_step[0, :, 3] != by_step[3, :, 3]).any()

    with pytest.raises(ValueError, match="rows, and the limit is"):
        dtcontrol.write(replace(policy, horizon=10**6), tmp_path / "c.csv")


def test_another_controller_is_refused(tmp_path):
    with pytest.raises(TypeError, match="needs a Policy or a Shield"):
        dtcontrol.write(print, tmp_path / "c.csv")
