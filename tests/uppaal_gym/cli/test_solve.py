import json

import pytest

from abstraction import Policy, Shield, load

WALK = "RandomWalk-v0"
# Spiral's default grid is too large for a test, and benchmarks/controllers.py covers it.
MIN_RETURNS = {
    "BouncingBall-v0": -35.4,
    "CruiseControl-v0": -1560,
    "DCDCBoostConverter-v0": -16.1,
    "OilPump-v0": -820,
    "RandomWalk-v0": -14.24,  # proved safety may cost 0.5% of the sampled optimum, -14.17
}


@pytest.mark.parametrize("name", MIN_RETURNS)
def test_default_policy_is_safe_and_as_predicted(cli, name):
    status, output, _ = cli("solve", name, "--json")
    results = json.loads(output)
    assert (status, results["agrees"], results["episodes"]) == (0, True, 100_000)
    assert results["unsafe_rate"] == 0
    assert results["mean_return"] >= MIN_RETURNS[name]
    assert {"states", "transitions", "goal_rate", "predicted_return"} <= results.keys()


def test_pessimistic_prediction_has_status_zero(cli):
    axes = "--axis", "x=0:1:4", "--axis", "t=0:1:4"
    status, output, _ = cli("solve", WALK, *axes, "--episodes", 2000, "--json")
    results = json.loads(output)
    assert (status, results["agrees"], results["verdict"]) == (0, False, "pessimistic")
    assert results["predicted_unsafe_rate"] > 0.01
    assert results["unsafe_rate"] == 0


def test_property_with_label_and_comparison_is_solved_and_saved(cli, tmp_path):
    text = 'Pmax=? [F ("early" & F<=2 x > 0.75)]'
    options = "--coarse", "--label", "early=x > 0.3 & x < 0.4", "--episodes", 4000, "--json"
    status, output, _ = cli("solve", WALK, "--property", text, *options, "--out", tmp_path)
    results = json.loads(output)
    assert (status, results["property"], results["verdicts"]["property"]) == (0, text, "agrees")
    assert 0.05 < results["property_value"] < 0.95
    assert load(tmp_path / "policy.npz").has_memory
    assert (tmp_path / "solve-counterexamples.json").exists()


def test_optimistic_prediction_has_status_three(cli):
    axes = "--axis", "x=0:1:1", "--axis", "t=0:1:1"
    status, output, _ = cli("solve", WALK, *axes, "--risk", 1, "--episodes", 2000)
    assert (status, "optimistic" in output) == (3, True)


def test_saved_mdp_gives_the_same_result(cli, tmp_path):
    arguments = "--horizon", 9, "--episodes", 1000, "--json"
    first = cli("solve", WALK, "--coarse", "--set", "eps=0.03", *arguments, "--out", tmp_path)
    assert json.loads((tmp_path / "report.json").read_text()) == json.loads(first[1])
    assert isinstance(load(tmp_path / "policy.npz"), Policy)
    assert (tmp_path / "policy.png").read_bytes().startswith(b"\x89PNG")
    assert cli("solve", tmp_path / "mdp.npz", *arguments)[:2] == first[:2]


def test_derived_grid_is_printed(cli):
    options = "--actions", "[-2, 2]", "--budget", 20_000, "--episodes", 2
    _, output, errors = cli("solve", "Pendulum-v1", *options)
    assert "2 actions" in output
    assert "theta_dot  -8 to 8" in errors


def test_shield_command_runs_four_agents_and_saves(cli, tmp_path):
    status, output, _ = cli(
        "shield", WALK, "--coarse", "--episodes", 2000, "--json", "--out", tmp_path
    )
    tests = json.loads(output)["tests"]
    assert list(tests) == ["random", "riskiest", "random, unlucky", "riskiest, unlucky"]
    assert (status, {test["unsafe_episodes"] for test in tests.values()}) == (0, {0})
    assert isinstance(load(tmp_path / "shield.npz"), Shield)
    assert (tmp_path / "shield.png").exists()


def test_sweep_has_a_row_for_each_factor(cli, tmp_path):
    options = "--factor", 0.1, "--factor", 0.2, "--episodes", 1000, "--out", tmp_path
    assert "20 × 20" in cli("sweep", WALK, *options)[1]
    assert len(json.loads((tmp_path / "sweep.json").read_text())["levels"]) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Nothing-v0"], "uppaal-gym list"),
        (["nowhere:Thing-v0"], "nowhere"),
        (["missing.npz"], "missing.npz"),
        (["PasswordGuessing-v0"], "words"),
        ([WALK, "--set", "speed=3"], "no parameter 'speed'"),
        ([WALK, "--set", "eps"], "KEY=VALUE"),
        ([WALK, "--axis", "y=0:1:5"], "unknown axis 'y'"),
        ([WALK, "--axis", "x=1:0:5"], "reversed"),
        ([WALK, "--axis", "x=0:1"], "LOW:HIGH:CELLS"),
        ([WALK, "--axis", "x=0:1:1e6", "--axis", "t=0:1:1e6"], "of memory"),
        ([WALK, "--risk", "5"], "risk must be a probability"),
        ([WALK, "--property", 'Pmax=? [G F "goal"]'], "operators G and F"),
        ([WALK, "--property", 'Pmax=? [F "A"]'], 'no label "A"'),
        ([WALK, "--property", "Pmax=? [F y > 1]"], "unknown variable 'y'"),
        ([WALK, "--property", 'Pmax=? [F "goal"]', "--risk", "0"], "cannot be combined"),
        ([WALK, "--samples", "many"], "--samples"),
    ],
)
def test_invalid_input_gets_a_one_line_error(cli, arguments, cause):
    status, output, errors = cli("solve", *arguments)
    lines = [line for line in errors.splitlines() if not line.startswith("compiling")]
    assert (status, output, len(lines)) == (2, "", 1)
    assert cause in lines[0]


def test_output_directory_expands_a_tilde(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert cli("solve", WALK, "--coarse", "--episodes", 100, "--out=~/my runs/a")[0] == 0
    assert (tmp_path / "home/my runs/a/policy.npz").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_saved_mdp_keeps_its_action_values(cli, tmp_path):
    options = "--episodes", 2, "--json"
    grid = "--actions", "[-2,0.5]", "--budget", 10_000, "--out", tmp_path
    first = cli("solve", "Pendulum-v1", *grid, *options)
    assert cli("solve", tmp_path / "mdp.npz", *options)[:2] == first[:2]
