import json

from abstraction import load

WALK = "RandomWalk-v0"


def test_output_states_proof(cli):
    status, text, _ = cli("shield", WALK, "--coarse", "--episodes", 500)
    assert status == 0
    assert "Proved by enclosures" in text
    assert "riskiest, unlucky" in text


def test_risk_is_proved_for_saved_mdp(cli, cached_mdp, tmp_path):
    cached_mdp(WALK, "coarse").save(tmp_path / "walk.npz")
    options = "--risk", 0.05, "--horizon", 12, "--episodes", 4000, "--json", "--out", tmp_path
    status, text, _ = cli("shield", tmp_path / "walk.npz", *options)
    summary = json.loads(text)
    assert (status, summary["proved"], summary["risk"], summary["steps"]) == (0, True, 0.05, 12)
    assert summary["tests"].keys() == {"random", "riskiest"}
    assert summary["tests"]["riskiest"]["unsafe_rate"] <= 0.05
    assert load(tmp_path / "shield.npz").risk == 0.05


def test_horizon_without_risk_is_rejected(cli):
    status, _, error = cli("shield", WALK, "--horizon", 5)
    assert status == 2
    assert "horizon needs risk" in error
