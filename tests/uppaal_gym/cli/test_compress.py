"""`uppaal-gym compress`."""

import json

import pytest

from abstraction import compress, load, shield, solve


@pytest.fixture
def directory(cached_mdp, tmp_path):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    mdp.save(tmp_path / "mdp.npz")
    solve(mdp).save(tmp_path / "policy.npz")
    shield(mdp).save(tmp_path / "shield.npz")
    return tmp_path


def test_policy_uses_mdp_beside_it_and_reports_returns(cli, directory):
    output = directory / "tree.npz"
    status, text, _ = cli(
        "compress", directory / "policy.npz", output, "--max-leaves", 16, "--json"
    )
    figures = json.loads(text)
    *_, result, table = figures["results"]
    assert status == 0
    assert figures["leaves"] == result["leaves"] == load(output).n_leaves <= 16
    assert (table["leaves"], result["unsafe_rate"]) == (None, 0)
    assert result["mean_return"] == pytest.approx(table["mean_return"], rel=0.03)
    assert cli("compress", output, directory / "walk.c")[0] == 0
    assert "int walk_get_action(const double *observation)" in (directory / "walk.c").read_text()
    assert cli("evaluate", "RandomWalk-v0", output, "--episodes", 100)[0] == 0


def test_shield_is_exact_without_limit(cli, directory):
    status, text, _ = cli("compress", directory / "shield.npz", directory / "shield.py")
    assert status == 0
    assert f"({compress(load(directory / 'shield.npz')).n_leaves} leaves" in text
    assert "random agent" in text


def test_policy_without_mdp_needs_option(cli, directory):
    arguments = "compress", directory / "policy.npz", directory / "tree.dot", "--max-leaves", 8
    (directory / "mdp.npz").rename(directory / "walk.npz")
    status, _, error = cli(*arguments)
    assert (status, "--mdp FILE" in error) == (2, True)
    assert cli(*arguments, "--mdp", directory / "walk.npz", "--episodes", 10)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mdp.npz tree.c", "must be a policy or a shield"),
        ("policy.npz tree.txt", "OUTPUT must end in"),
        ("policy.npz policy.npz", "would replace"),
        ("policy.npz shield.npz", "would replace"),
        ("policy.npz absent/tree.c", "no directory"),
        ("policy.npz tree.c --mdp mdp.npz", "only with --max-leaves"),
        ("policy.npz tree.c --max-leaves 8 --mdp shield.npz", "needs a saved abstraction"),
        ("policy.npz tree.c --max-leaves 8 --shield mdp.npz", "needs a saved shield"),
        ("shield.npz tree.json", "not a shield"),
    ],
)
def test_invalid_arguments_write_nothing(cli, directory, monkeypatch, arguments, cause):
    monkeypatch.chdir(directory)
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    status, _, error = cli("compress", *arguments.split())
    assert (status, cause in error) == (2, True)
    assert {path: path.read_bytes() for path in directory.iterdir()} == contents
