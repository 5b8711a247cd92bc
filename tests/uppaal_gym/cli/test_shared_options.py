import json

import pytest

WALK = "RandomWalk-v0"
PROPERTY = 'Pmax=? [F<=6 "goal"]'
SMALL = ("--axis", "x=0:1:12", "--axis", "t=0:1:12", "--samples", 16)


@pytest.fixture(scope="module")
def saved_mdp(cached_mdp, tmp_path_factory):
    path = tmp_path_factory.mktemp("options") / "walk.npz"
    cached_mdp(WALK, "coarse").save(path)
    return path


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (("check", PROPERTY), ("--set", "dx_fast=0.3")),
        (("export", "walk.umb"), ("--set", "dx_fast=0.3")),
        (("shield",), ("--set", "dx_fast=0.3")),
        (("shield",), ("--endings", "goal")),
        (("export", "walk.umb"), ("--seed", 0)),
        (("solve",), ("--samples", 4)),
        (("solve",), ("--complete",)),
    ],
)
def test_option_that_cannot_apply_to_saved_mdp_is_rejected(cli, saved_mdp, command, option):
    status, output, error = cli(command[0], saved_mdp, *command[1:], *option)
    assert (status, output) == (2, "")
    assert option[0] in error


def test_option_given_twice_is_rejected(cli):
    status, _, error = cli("solve", WALK, "--set", "eps=0.01", "--set", "eps=0.02")
    assert status == 2
    assert "eps is given twice" in error


def test_no_command_replaces_files_of_another(cli, tmp_path):
    def run(command, *options):
        cli(command, WALK, *SMALL, "--episodes", 100, "--out", tmp_path, *options)
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    solved = run("solve")
    assert solved.items() <= run("shield").items()
    assert solved.items() <= (files := run("train", "--steps", 1000)).items()
    assert {"shield.npz", "shield-report.json", "train-policy.npz"} <= files.keys()
    assert "coverage" in json.loads(files["shield-report.json"])
    again = run("solve", "--horizon", 9)
    assert json.loads(again["report.json"])["horizon"] == 9
    assert again["train-policy.npz"] == files["train-policy.npz"]
