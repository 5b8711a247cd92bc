import json
from dataclasses import replace

import pytest

import abstraction
from abstraction import load

WALK = "RandomWalk-v0"
GOAL = 'Pmax=? [F<=6 "goal"]'
GRID = ("--axis", "x=0:1:200", "--axis", "t=0:1:20", "--episodes", 5000)


def test_bounds_are_printed_beside_estimate_and_written(cli, tmp_path):
    status, output, _ = cli("verify", WALK, GOAL, *GRID, "--tolerance", 0.1, "--out", tmp_path)
    assert status == 0
    assert "Proved: " in output
    assert "Estimated: " in output
    figures = json.loads((tmp_path / "bounds.json").read_text())
    assert figures["lower"] < figures["estimate"] < figures["upper"] <= figures["lower"] + 0.1
    assert (tmp_path / "bounds.png").stat().st_size > 10_000
    assert load(tmp_path / "bounds-policy.npz").horizon == 6

    policy = ("--policy", tmp_path / "bounds-policy.npz", "--episodes", 5000)
    status, output, _ = cli(
        "verify", WALK, 'P=? [F<=6 "far"]', "--label", "far=x>=1", *policy, "--json"
    )
    assert status == 0
    assert json.loads(output)["lower"] == pytest.approx(figures["lower"], abs=1e-6)


def test_estimate_outside_bounds_is_reported_as_bug(cli, monkeypatch):
    verify = abstraction.verify

    def verify_wrongly(*arguments, **options):
        return replace(verify(*arguments, **options), lower=0.9, upper=1.0)

    monkeypatch.setattr(abstraction, "verify", verify_wrongly)
    status, output, _ = cli("verify", WALK, GOAL, *GRID)
    assert status == 3
    assert "bug" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("CartPole-v1", GOAL), "`evaluate`"),
        ((WALK, GOAL, "--action", "a=b"), "--policy"),
        ((WALK, GOAL, "--export", "walk.txt"), ".umb"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    status, output, errors = cli("verify", *arguments)
    assert (status, output) == (2, "")
    assert message in errors
