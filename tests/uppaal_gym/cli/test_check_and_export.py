import json

import pytest

from abstraction import solve
from abstraction.formats import MODEL_FORMATS
from tests.checkers import build_small_mdp, check_with_storm, stormpy

SMALL = "RandomWalk-v0", "--axis", "x=0:1:14", "--axis", "t=0:1:14", "--samples", 16
GOAL = 'Pmax=? [F<=6 "goal"]'


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdp = build_small_mdp("RandomWalk-v0").with_labels({"late": lambda obs: obs[..., 1] > 0.5})
    mdp.save("walk.npz")
    solve(mdp).save("policy.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "walk.npz").read_bytes()[:5000])
    return mdp


def test_check_prints_each_value_beside_its_real_estimate(cli, cached_mdp, tmp_path):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    mdp.save(tmp_path / "walk.npz")
    texts = GOAL, 'P>0 [F "end"]', 'Pmax=? [G F "goal"]'
    status, out, _ = cli("check", tmp_path / "walk.npz", *texts, "--episodes", 5000)
    lines = out.splitlines()
    assert status == 0
    assert lines[0] == f"{mdp.check(GOAL)} on the abstraction"
    assert float(lines[1].split()[0]) == pytest.approx(mdp.check(GOAL).value, abs=0.03)
    assert "estimated on the real environment (99% interval" in lines[1]
    assert lines[3] == 'P>0 [F "end"]: true on the abstraction'
    assert out.count("agrees with the real environment") == 2
    assert lines[-1].startswith("  no real estimate: a finite simulation cannot decide")


def test_check_exits_with_status_three_where_the_estimate_differs(cli, tmp_path):
    """On one cell, x can seem to pass 0.9 in two steps, which no real episode does."""
    grid = "--axis", "x=0:1:1", "--axis", "t=0:1:1"
    arguments = "check", "RandomWalk-v0", *grid, "Pmax=? [F<=2 x > 0.9]", "--json"
    status, out, _ = cli(*arguments, "--episodes", 2000, "--out", tmp_path)
    (result,) = json.loads(out)["results"]
    assert (status, result["verdict"], result["real_value"]) == (3, "optimistic", 0)
    assert result["value"] > 0.02
    assert json.loads((tmp_path / "check.json").read_text()) == json.loads(out)
    assert (tmp_path / "check-counterexamples.json").exists()
    status, out, _ = cli(*arguments, "--no-estimate")
    assert (status, list(json.loads(out)["results"][0])) == (0, ["property", "value"])


def test_check_explains_why_a_saved_function_label_has_no_estimate(cli, saved):
    saved.with_labels({"odd": lambda obs: obs[..., 0] > 0.33}).save("odd.npz")
    status, out, _ = cli("check", "odd.npz", 'Pmax=? [F "odd"]')
    assert (status, 'no real estimate: the label "odd" was a Python function' in out) == (0, True)


def test_check_gives_json_also_for_an_infinite_value(cli):
    texts = "Rmax=? [C<=2]", 'Rmax=? [F "done"]'
    status, out, _ = cli("check", *SMALL, *texts, "--episodes", 100, "--json")
    values = [(each["value"], each["real_value"]) for each in json.loads(out)["results"]]
    assert (status, values) == (0, [(-2, -2), ("-inf", "-inf")])


def test_saved_policy_gives_its_chain(cli, saved):
    expected = solve(saved).prediction.mean_return
    _, out, _ = cli("check", "walk.npz", 'R=? [F "end"]', "--policy", "policy.npz", "--json")
    assert json.loads(out)["results"][0]["real_value"] == pytest.approx(expected, rel=0.05)
    assert json.loads(out)["results"][0]["value"] == pytest.approx(expected, rel=1e-5)
    assert cli("export", "walk.npz", "c.drn", "--policy", "policy.npz")[:2] == (0, "c.drn\n")
    chain = stormpy.build_model_from_drn("c.drn")
    assert check_with_storm(chain, 'R{"cost"}=? [F "end"]') == pytest.approx(-expected, rel=1e-5)


def test_export_lists_its_files(cli, saved, tmp_path):
    status, out, _ = cli("export", *SMALL, "w.tra", "--json")
    files = json.loads(out)["files"]
    assert (status, files) == (0, ["w.tra", "w.lab", "w.sta", "w1.trew", "w2.trew"])
    assert all((tmp_path / name).stat().st_size for name in files)


def test_export_help_has_a_line_for_each_format(cli):
    lines = [line.split(maxsplit=1) for line in cli("export", "--help")[1].splitlines()]
    assert all([suffix, each.summary] in lines for suffix, each in MODEL_FORMATS.items())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("check", "Spiral-v0", "Pmax=? [F"), "cannot parse the property"),
        (("check", "Spiral-v0", GOAL, 'Pmax=? [F "late"]'), 'no label "late"'),
        (("check", "walk.npz", GOAL, 'Pmax=? [F "early"]'), 'no label "early"'),
        (("check", "walk.npz", 'R{"time"}max=? [C<=3]'), 'no reward "time"'),
        (("check", "walk.npz", 'P=? [F "goal"]'), "min or max"),
        (("check", "Spiral-v0", 'Pmax=? [F ("goal" & F=30 "end")]'), "size limit"),
        (("check", "walk.npz", GOAL, "--no-estimate", "--episodes", 5), "no effect"),
        (("check", "walk.npz"), "PROPERTY"),
        (("check", "cut.npz", GOAL), "truncated"),
        (("check", "walk.npz", GOAL, "--policy", "walk.npz"), "holds no policy"),
        (("export", "cut.npz", "w.umb"), "truncated"),
        (("export", "Spiral-v0", "w.xyz"), ".umb, .drn, .tra"),
        (("export", "Spiral-v0", "nowhere/w.umb"), "no directory"),
    ],
)
def test_invalid_input_gets_one_line_before_any_work(cli, saved, arguments, cause):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
