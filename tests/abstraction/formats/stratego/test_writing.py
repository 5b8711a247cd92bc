"""A policy that is written as a strategy and loaded again is the same policy."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import gymnasium as gym
import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import Axis, Coordinates, Grid, Polar, Policy, load_stratego
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.formats.stratego import write_stratego
from abstraction.formats.stratego.reading import read_strategy_file
from abstraction.formats.stratego.strategy import bind_strategy
from abstraction.model.labels import parse_labels
from tests.models import CONTINUOUS
from tests.trees import PLANE, draw_axis, make_random_policy
from uppaal_gym import model_path


def assert_same_actions(policy, strategy, observations):
    actions, missing = strategy.decide(observations, 0)
    np.testing.assert_array_equal(actions, policy.decide(observations, 0)[0])
    assert not missing.any()


def write_and_load(policy, path):
    write_stratego(policy, path)
    return bind_strategy(read_strategy_file(path), path, policy.states.source, {}, {})


@pytest.mark.parametrize(
    ("name", "settings"), [(name, {}) for name in CONTINUOUS] + [("Spiral-v0", {"polar": True})]
)
def test_round_trip_keeps_action_of_100000_observations(tmp_path, name, settings):
    env = gym.make(name, **settings)
    rng = np.random.default_rng(0)
    grid = env.unwrapped.default_grid(coarse=True)
    box = env.observation_space
    policy = make_random_policy(get_env_metadata(env), grid)
    query = write_stratego(policy, tmp_path / "policy.json")

    low, high = np.array([axis.span for axis in grid.axes]).T
    in_grid = grid.to_observations(rng.uniform(low, high, (100_000, len(low))).T.copy())
    in_space = rng.uniform(box.low, box.high, (20_000, len(low))).T
    observations = np.c_[
        in_grid, in_space, in_grid[:, :20_000].round(1), in_grid[:, :20_000].round()
    ]
    observations = observations.clip(box.low[:, None], box.high[:, None]).astype(np.float32)
    strategy = load_stratego(tmp_path / "policy.json", env)
    assert_same_actions(policy, strategy, observations.astype(np.float64))

    queries = [each.text for each in ElementTree.parse(model_path(name)).iter("formula")]
    assert settings or query.partition('("')[0] + '("policy.json")' in queries


@hypothesis.settings(max_examples=25)
@given(draw_axis("u"), draw_axis("w"), st.booleans(), st.sampled_from([1, 0.5]), st.integers(0, 99))
def test_round_trip_keeps_actions_on_any_grid_and_at_start(
    tmp_path_factory, u, w, polar, modelled_fraction, seed
):
    start = np.float32([0.35, 0]).astype(np.float64)
    policy = make_random_policy(
        PLANE, Grid([u, w], Polar() if polar else None), seed, start, modelled_fraction
    )
    strategy = write_and_load(policy, tmp_path_factory.getbasetemp() / "any.json")
    points = np.random.default_rng(seed).uniform(-5, 5, (2, 2000))
    near = [[0.35, 0.35, 0.350001, 0.35], [0, 1e-30, 0, -1e-30]]
    observations = np.c_[points, points.round(1), points.round(), near].astype(np.float32)
    assert_same_actions(policy, strategy, np.c_[observations, [0.35, 0]])


def test_file_has_merged_cells_and_uppaal_format(tmp_path):
    grid = Grid([Axis("x", 0, 1, 400), Axis("t", 0, 1, 400)])
    policy = make_random_policy(get_env_metadata(gym.make("RandomWalk-v0")), grid)
    x, t = grid.centres(np.arange(grid.n_cells))
    policy.actions[: grid.n_cells] = (x < 0.75) & (t > 0.25)
    write_stratego(policy, tmp_path / "s.json")
    document = json.loads((tmp_path / "s.json").read_text())
    assert (document["statevars"], document["pointvars"]) == ([], ["x", "t"])
    assert document["actions"]["1"] == "Agent.Decide->Agent.Fast { 1, tau, action := FAST }"
    model = ElementTree.parse(model_path("RandomWalk-v0"))
    locations = [each.findtext("name") for each in model.iter("location")]
    assert list(document["locationnames"]["Agent.location"].values()) == locations
    trees = read_strategy_file(tmp_path / "s.json").trees
    assert sorted(trees.numbers[trees.features >= 0]) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    "actions",
    [("0", "1", "2"), ("-1", "0", "1"), ("a", "A", "tau"), ('x" }', "action", "é\n"), ("go",)],
)
def test_any_names_stay_text(tmp_path, actions):
    source = replace(PLANE, actions=actions, variables=('pole  "angle"', "obs[1]"))
    policy = make_random_policy(source, Grid([Axis("a", 0, 1, 5), Axis("b", 0, 1, 5)]))
    points = np.random.default_rng(0).random((2, 500))
    assert_same_actions(policy, write_and_load(policy, tmp_path / "s.json"), points)


def test_inexpressible_policy_is_refused_and_old_file_stays(tmp_path):
    path = tmp_path / "s.json"
    axes = [Axis("a", 0, 1, 5), Axis("b", 0, 1, 5)]
    path.write_text("old")
    renamed = replace(PLANE, variables=("a - 1", "b"))
    for policy, cause in [
        (
            make_random_policy(PLANE, Grid(axes, Coordinates("log", np.log, np.exp))),
            "Python functions",
        ),
        (make_random_policy(renamed, Grid(axes, Polar())), "'a - 1' is not a name in UPPAAL"),
        (replace(make_random_policy(PLANE, Grid(axes)), horizon=5), "depends on the step"),
    ]:
        with pytest.raises(ValueError, match=cause):
            write_stratego(policy, path)
    with pytest.raises(TypeError, match="needs a Policy"):
        write_stratego(print, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_label_that_divides_cells_becomes_point_variable(tmp_path):
    policy = make_random_policy(PLANE, Grid([Axis("a", 0, 1, 1), Axis("b", 0, 1, 1)]))
    labels = parse_labels({"near": "hypot(a, b) / 2 < 0.3 & !(mod(a, 0.2) > 0.1)"}, PLANE)
    values = np.arange(6)[:, None] == 5
    states = replace(policy.states, keys=np.arange(6) % 5, labels=labels, label_values=values)
    policy = Policy(states, 2 * values[:, 0].astype(np.int32))
    points = np.random.default_rng(0).random((2, 500))
    assert set(policy.decide(points, 0)[0]) == {0, 2}
    assert_same_actions(policy, write_and_load(policy, tmp_path / "s.json"), points)
