import json

import gymnasium as gym
import pytest

from abstraction import evaluate, load
from uppaal_gym.cli.train import LearningProblem


def test_train_learns_walk_and_writes_files(cli, tmp_path):
    status, out, _ = cli(
        "train", "RandomWalk-v0", "--steps", 2_000_000, "--json", "--out", tmp_path
    )
    values = json.loads(out)
    assert status == 0
    assert values["mean_return"] >= -14.3
    assert values["unsafe_rate"] <= 0.01
    assert values["predicted_return"] == pytest.approx(values["optimal_return"], rel=0.02)
    assert values["failure_penalty"] == 100
    assert values["curve"][-1]["steps"] == values["learning_steps"] >= 2_000_000
    assert json.loads((tmp_path / "report.json").read_text()) == values
    assert (tmp_path / "learning.png").read_bytes().startswith(b"\x89PNG")
    loaded_report = evaluate(gym.make("RandomWalk-v0"), load(tmp_path / "policy.npz"))
    assert loaded_report.mean_return == values["mean_return"]

    _, text, _ = cli("train", tmp_path / "mdp.npz", "--steps", 2_000_000)
    row = next(line for line in text.splitlines() if line.startswith("return")).split()
    returns = [values[name] for name in ("optimal_return", "predicted_return", "mean_return")]
    assert list(map(float, row[1:4])) == pytest.approx(returns, rel=1e-5)


def test_train_learns_python_env(cli):
    options = "--set", "is_slippery=false", "--steps", 200_000, "--episodes", 20, "--samples", 2
    status, out, _ = cli("train", "FrozenLake-v1", *options, "--json")
    assert (status, json.loads(out)["goal_rate"]) == (0, 1)


def test_train_defaults_to_learning_grid():
    pump_env = gym.make("OilPump-v0").unwrapped
    assert LearningProblem("OilPump-v0").grid() == pump_env.learning_grid()
    assert LearningProblem("OilPump-v0", coarse=True).grid() == "coarse"
    assert LearningProblem("RandomWalk-v0").grid() == "coarse"
    assert LearningProblem("RandomWalk-v0", axes=("x=0:1:7",)).grid().shape == (7, 50)


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--failure-penalty", -1, "0 or more"),
        ("--discount", 2, "discount"),
        ("--steps", 0, "steps"),
    ],
)
def test_bad_input_is_one_line(cli, option, value, cause):
    status, out, error = cli("train", "RandomWalk-v0", option, value)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert cause in error
