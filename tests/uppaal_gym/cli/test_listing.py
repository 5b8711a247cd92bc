import json

from tests.environments import IDS, PASSWORD


def test_list_includes_every_environment(cli):
    status, text, _ = cli("list")
    assert status == 0
    assert [line.split(":")[0] for line in text.splitlines() if line[:1].isalpha()] == IDS
    assert "0 slow, 1 fast" in text


def test_json_matches_text_output(cli):
    described = json.loads(cli("list", "--json")[1])
    assert list(described) == IDS
    walk = described["RandomWalk-v0"]
    assert (walk["observation"], walk["actions"]) == (["x", "t"], ["slow", "fast"])
    assert (walk["time_limit"], walk["parameters"]["eps"]) == (None, 0.04)
    assert described[PASSWORD]["needs"] == ["words", "options"]
