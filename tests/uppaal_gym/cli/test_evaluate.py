import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest

from abstraction import evaluate, load_stratego, solve
from abstraction.api.shield import shield
from abstraction.formats.stratego import write_stratego

WALK = Path(__file__).parents[2] / "abstraction/formats/stratego/files/walk.json"
ENV = "RandomWalk-v0"
EPISODES_OPTION = "--episodes", 2000


@pytest.fixture(scope="module")
def directory(cached_mdp, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluate")
    mdp = cached_mdp(ENV, "coarse")
    policy = solve(mdp)
    policy.save(directory / "policy.npz")
    write_stratego(policy, directory / "policy.json")
    optimistic = {1000: replace(policy.prediction, mean_return=-1.0)}
    replace(policy, predictions=optimistic).save(directory / "optimistic.npz")
    solve(mdp, horizon=3).save(directory / "short.npz")
    shield(mdp).save(directory / "shield.npz")
    mdp.save(directory / "mdp.npz")
    text = WALK.read_text()
    (directory / "walk.json").write_text(text)
    (directory / "partial.json").write_text(text[:300])
    foreign = text.replace("Fast", "A").replace("FAST", "2").replace('"x"', '"d"')
    (directory / "foreign.json").write_text(foreign)
    return directory


@pytest.fixture
def run(cli, directory, monkeypatch):
    monkeypatch.chdir(directory)

    def get_results(*arguments):
        status, out, _ = cli("evaluate", *arguments, *EPISODES_OPTION, "--json")
        assert status == 0
        return json.loads(out)

    return get_results


def test_strategy_result_equals_that_of_library(run):
    env = gym.make(ENV, eps=0.01)
    report = evaluate(env, load_stratego(WALK, env), 2000, seed=3)
    figures = run(ENV, "walk.json", "--seed", 3, "--set", "eps=0.01")
    assert figures["mean_return"] == figures["results"][0]["mean_return"] == report.mean_return


def test_several_files_are_compared_in_one_table(run, cli):
    files = "policy.npz", "policy.json", "walk.json"
    saved, exported, other = run("mdp.npz", *files)["results"]
    assert saved["mean_return"] == exported["mean_return"] != other["mean_return"]
    assert (saved["agrees"], exported["agrees"]) == (True, None)
    lines = cli("evaluate", ENV, *files, *EPISODES_OPTION)[1].splitlines()
    for line, result in zip(lines[2:], (saved, exported, other), strict=True):
        assert line.split()[:2] == [result["file"], f"{result['mean_return']:.6g}"]


def test_all_files_run_for_same_number_of_steps(run):
    assert [each["steps"] for each in run(ENV, "walk.json", "short.npz")["results"]] == [3, 3]


@pytest.mark.parametrize("action", ["action := 2=fast", "foreign.json:0 = 1"])
def test_mapping_applies_to_files_that_have_its_key(run, action):
    options = "--action", action, "--variable", "d=x"
    ours, foreign = run(ENV, "walk.json", "foreign.json", *options)["results"]
    assert ours["mean_return"] == foreign["mean_return"]


def test_shield_prevents_failures(run):
    assert run(ENV, "walk.json")["unsafe_rate"] > 0
    assert run(ENV, "walk.json", "--shield", "shield.npz")["unsafe_rate"] == 0


def test_optimistic_prediction_exits_with_status_3(run, cli):
    status, out, _ = cli("evaluate", ENV, "optimistic.npz", *EPISODES_OPTION)
    assert status == 3
    assert "optimistic" in out


def test_property_is_estimated_and_counterexamples_are_written(run, tmp_path):
    options = "--property", 'Pmax=? [G !"late"]', "--label", "late=t>0.95", "--out", tmp_path
    values = run(ENV, "policy.npz", *options)
    assert 0 < values["property_value"] < 1
    assert json.loads((tmp_path / "evaluate.json").read_text()) == values
    assert (tmp_path / "evaluate-counterexamples.png").read_bytes().startswith(b"\x89PNG")
    entries = json.loads((tmp_path / "evaluate-counterexamples.json").read_text())[
        "counterexamples"
    ]
    assert [entry["seed"] for entry in entries] == values["counterexample_seeds"]
    env = gym.make(ENV)
    env.reset(seed=entries[0]["seed"])
    observations = [env.step(action)[0].tolist() for action in entries[0]["actions"]]
    assert observations == entries[0]["observations"][1:]
    assert observations[-1][1] > 0.95
    run(ENV, "policy.npz", "--out", tmp_path)
    assert not list(tmp_path.glob("*counterexamples*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((ENV, "policy.npz", "--property", 'P=? [F "A"]'), 'no label "A"'),
        ((ENV, "policy.npz", "--label", "A=x>0"), "no effect without"),
        ((ENV, "absent.json"), "absent.json"),
        ((ENV, "partial.json"), "truncated"),
        ((ENV, "foreign.json"), "--action EDGE=ACTION"),
        ((ENV, "foreign.json"), "--variable NAME=VARIABLE"),
        ((ENV, "mdp.npz"), "not a policy"),
        ((ENV, "shield.npz"), "a shield goes in --shield"),
        ((ENV, "walk.json", "--shield", "policy.npz"), "not a shield"),
        ((ENV, "walk.json", "--shield", "shield.npz", "--set", "eps=0.1"), "other arguments"),
        (("BouncingBall-v0", "policy.npz"), "policy.npz: this was made for RandomWalkEnv"),
        ((ENV, "policy.npz", "--action", "0=1"), "no FILE is one"),
        ((ENV, "walk.json", "--action", "SLOW=0,FAST=1"), "one NAME=VALUE"),
        ((ENV, "walk.json", "--action", "SLOW=0", "--action", "SLOW=1"), "SLOW twice"),
        ((ENV, "walk.json", "--variable", "y=0"), "no variable 'y'"),
        ((ENV, "walk.json", "foreign.json", "--action", "0=1"), "FILE:0=ACTION"),
    ],
)
def test_bad_input_is_one_line(run, cli, arguments, cause):
    status, out, err = cli("evaluate", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
