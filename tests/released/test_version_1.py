"""Files that commit c5cf4be saved, and the answers that it gave after loading them.

The files in `version_1/` are never regenerated: they stand for what users have on disk.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Adapter, Coordinates, ShieldedEnv, evaluate, load, solve

DIRECTORY = Path(__file__).parent / "version_1"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
COORDINATES = Coordinates("twice", lambda points: 2 * points, lambda points: points / 2)


def select_names(key):
    return [name for name, expected in EXPECTED.items() if key in expected]


@pytest.fixture(params=["as_released", "saved_again"])
def load_file(request, tmp_path):
    def load_by_name(name):
        loaded = load(DIRECTORY / f"{name}.npz", COORDINATES)
        if request.param == "as_released":
            return loaded
        loaded.save(tmp_path / "copy.npz")
        return load(tmp_path / "copy.npz", COORDINATES)

    return load_by_name


def test_every_file_has_expected_answers():
    assert {path.stem for path in DIRECTORY.glob("*.npz")} == set(EXPECTED)


@pytest.mark.parametrize("name", select_names("states"))
def test_mdp_keeps_states_and_labels(load_file, name):
    mdp = load_file(name)
    expected = EXPECTED[name]
    assert [mdp.n_states, mdp.n_transitions, mdp.n_samples] == expected["sizes"]
    assert list(map(mdp.state_of, expected["observations"])) == expected["states"]
    assert {label: mask.sum() for label, mask in mdp.labels.items()} == expected["label_counts"]


@pytest.mark.filterwarnings("ignore:.*leave the grid")
@pytest.mark.parametrize("name", select_names("values"))
def test_mdp_keeps_checked_values(load_file, name):
    pytest.importorskip("stormpy")
    mdp = load_file(name)
    expected = EXPECTED[name]["values"]
    assert {text: mdp.check(text).value for text in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", select_names("actions"))
def test_policy_keeps_actions_and_prediction(load_file, name):
    policy = load_file(name)
    expected = EXPECTED[name]
    actions = [
        [np.ravel(policy(observation, step))[0] for observation in expected["observations"]]
        for step in range(policy.horizon or 1)
    ]
    assert actions == expected["actions"]
    assert (policy.horizon, policy.discount) == (expected["horizon"], expected["discount"])
    assert policy.prediction.mean_return == expected["predicted_return"]
    assert policy.prediction.unsafe_rate == expected["predicted_unsafe_rate"]


@pytest.mark.parametrize("name", select_names("coverage"))
def test_shield_keeps_allowed_actions(load_file, name):
    shield = load_file(name)
    expected = EXPECTED[name]
    observations = expected["observations"]
    assert list(map(shield.allowed_actions, observations)) == expected["allowed_actions"]
    assert list(map(shield.covers, observations)) == expected["covers"]
    assert shield.coverage == expected["coverage"]


def test_files_are_compatible_with_their_environment(load_file):
    env = gym.make("RandomWalk-v0", eps=0.03)
    report = evaluate(env, load_file("walk_policy"), 100)
    assert report.predicted_return == EXPECTED["walk_policy"]["predicted_return"]
    assert solve(load_file("walk_mdp")).prediction.mean_return == pytest.approx(
        report.predicted_return
    )
    assert ShieldedEnv(env, load_file("walk_shield")).reset(seed=0)[1]["action_mask"].any()


def test_adapted_policy_is_compatible_with_its_adapter(load_file):
    env = Adapter(
        gym.make("Pendulum-v1"), is_safe=lambda obs: abs(obs[2]) < 7.5, actions=[-2, 0, 2]
    )
    report = evaluate(env, load_file("pendulum_adapter_policy"), 2)
    assert report.predicted_return == EXPECTED["pendulum_adapter_policy"]["predicted_return"]
