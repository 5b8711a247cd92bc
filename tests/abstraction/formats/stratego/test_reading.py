"""Strategy files in other encodings and layouts, and damaged ones."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import load_stratego
from abstraction.formats.stratego import deep_json
from abstraction.formats.stratego.reading import read_strategy_file

FILES = Path(__file__).parent / "files"
WALK, TANK = ((FILES / name).read_text() for name in ("walk.json", "tank.json"))


def reverse_keys(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])), indent=3)


def make_chain_strategy(depth):
    """A strategy that selects SLOW in alternate intervals of x, as a tree of this `depth`."""
    nodes = (f'{{"var":1,"bound":{k},"low":{k % 2 * 2},"high":' for k in range(depth))
    document = json.loads(WALK)
    document["regressors"]["(1)"]["regressor"] = {"0": 1, "1": "TREE"}
    document["actions"]["2"] = 'an edge with "} and {{ in its text\\'
    return json.dumps(document).replace('"TREE"', "".join(nodes) + "0" + "}" * depth)


@pytest.mark.parametrize(
    "data",
    [
        TANK.replace("\n", "\r\n").encode(),
        TANK.replace("\n", "\r").encode(),
        TANK.replace("\n", "").replace("\t", "").encode(),
        f"\n\n  {TANK}\n\n".replace("(0,1)", "( 0, 1 )").replace(", tau,", ",  tau,").encode(),
        TANK.replace('"minimize":0', '"minimize":false').replace(".0,", ",").encode(),
        reverse_keys(TANK).encode(),
        TANK.encode("utf-8-sig"),
        TANK.encode("utf-16"),
    ],
    ids=["crlf", "cr", "one line", "spaces", "spelling", "key order", "bom", "utf-16"],
)
def test_encoding_and_layout_do_not_change_contents(tmp_path, data):
    (tmp_path / "s.json").write_bytes(data)
    np.testing.assert_equal(
        vars(read_strategy_file(tmp_path / "s.json")), vars(read_strategy_file(FILES / "tank.json"))
    )


def test_a_tree_can_be_of_any_depth(tmp_path):
    (tmp_path / "s.json").write_text(make_chain_strategy(30_000))
    strategy = load_stratego(tmp_path / "s.json", gym.make("RandomWalk-v0"))
    x = np.random.default_rng(0).integers(30_000, size=200)
    np.testing.assert_array_equal(strategy.decide(np.array([x - 0.5, 0 * x]), 0)[0], x % 2)


TEXT = st.text('{}"\\a:', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=9
)


@given(VALUES)
def test_non_recursive_parser_equals_json(value):
    assert deep_json._parse_innermost_first(json.dumps(value)) == value


DAMAGED = [
    ("", "it is empty"),
    ("Strategy to win:\nState: ( P.A )", "it is not JSON"),
    ("\x89PNG\xff", "it is not JSON text"),
    ("[1, 2]", "not a learnt Stratego strategy"),
    ("[" * 100_000, "nested too deeply"),
    ('{"name": "settings"}', "not a learnt Stratego strategy"),
    (WALK.replace("state->regressor", "zone->actions"), "and is 'zone->actions'"),
    (WALK.replace("1.0", "2.0", 1), "version 2.0"),
    (WALK + WALK, "damaged at line 20"),
    (make_chain_strategy(30_000)[:-20_000], "truncated"),
    (make_chain_strategy(30_000).replace('"bound":9999,', '"bound":9999,,'), "damaged at line 1"),
    (WALK.replace('"pointvars"', '"points"'), "'pointvars' is missing"),
    (WALK.replace('"t",', "3,"), "3 where a name"),
    (WALK.replace('"2":"WAIT"', '"two":"WAIT"'), "'two' where an id"),
    (WALK.replace("simpletree", "network"), "unknown kind"),
    (WALK.replace('"minimize":1,', ""), "needs a 'minimize'"),
    (WALK.replace('"1":{', '"7":{'), "the id 7"),
    (WALK.replace('"1":{', '"0":{'), "the key '0' twice"),
    (WALK.replace('"var":0', '"var":2'), "tests 'var' 2"),
    (WALK.replace('"var":0', '"var":-1'), "tests 'var' -1"),
    (WALK.replace("0.25", '"0.25"'), "'bound' '0.25'"),
    (WALK.replace("0.25", "NaN"), "'bound' nan"),
    (WALK.replace(',"high":7.5', ""), "in place of a number"),
    (WALK.replace("7.5", "null"), "None in place of a number"),
    (WALK[: WALK.index('"(1)"')] + "}}", "no tree"),
    (TANK.replace("(0,1)", "(0)"), "one number for each of Pump.location"),
    (TANK.replace("(0,1)", "(0,0.0)"), "two regressors"),
]


@pytest.mark.parametrize(("text", "cause"), DAMAGED, ids=[cause for _, cause in DAMAGED])
def test_invalid_file_error_is_one_line(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text, "latin-1")
    with pytest.raises(ValueError, match=rf"^cannot load .*s\.json: .*{cause}") as error:
        read_strategy_file(tmp_path / "s.json")
    assert "\n" not in str(error.value)


def test_truncation_at_any_offset_is_reported(tmp_path):
    for end in range(1, len(WALK.rstrip())):
        (tmp_path / "s.json").write_text(WALK[:end])
        with pytest.raises(ValueError, match="it is truncated"):
            read_strategy_file(tmp_path / "s.json")
