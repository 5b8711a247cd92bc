"""What the exported files hold. That Storm gets the right values from them is test_agreement's."""

import re
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import stormvogel
import umbi
from hypothesis import given
from hypothesis import strategies as st

from abstraction import load
from abstraction.formats import drn, text
from abstraction.utils.csr import select_csr_rows
from abstraction.utils.names import KEYWORDS, make_identifiers
from tests.checkers import (
    build_small_mdp,
    check_with_storm,
    create_cycle_mdp,
    create_random_model,
    export_and_load,
    load_all_exports,
    rename_mdp,
    stormpy,
)
from tests.models import from_dense


def to_dense(model):
    matrix = np.zeros((model.nr_choices, model.nr_states))
    for row in range(model.nr_choices):
        for entry in model.transition_matrix.get_row(row):
            matrix[row, entry.column] = entry.value
    return matrix


@pytest.mark.parametrize("lines", [1, 7, 2**16])
@pytest.mark.parametrize("seed", range(3))
def test_exports_keep_state_indices_and_all_digits(seed, lines, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BATCH_LINE_COUNT", lines)
    mdp, p, r = create_random_model(seed, signs=True)
    mdp = mdp.with_labels({"Odd": lambda obs: obs % 2 == 1, "odd": lambda obs: obs == 1})
    rows, actions = p[p.any(axis=2)], np.nonzero(p.any(axis=2))[1]
    costs = (p * np.maximum(-r, 0)).sum(axis=2)[p.any(axis=2)]
    for form, model in load_all_exports(mdp, tmp_path).items():
        assert np.array_equal(to_dense(model)[: len(rows)], rows)
        labelled = {n: list(model.labeling.get_states(n)) for n in ("init", "Odd", "odd", "end")}
        assert labelled == {"init": [0], "Odd": [1, 3], "odd": [1], "end": [4, 5, 6, 7]}
        if form != "tra":
            rewards = model.get_reward_model("cost").state_action_rewards
            assert rewards[: len(rows)] == pytest.approx(costs, rel=1e-14)
        if form in ("umb", "to_stormpy"):
            names = [model.choice_labeling.get_labels_of_choice(i) for i in range(len(rows))]
            assert names == [{f"a{action}"} for action in actions]


def test_prism_files_follow_manual(tmp_path):
    p = np.zeros((2, 2, 6))
    p[0, 1, [1, 2]], p[1, 0, 3], p[1, 1, 0] = (0.25, 0.75), 1, 1
    r = np.array([[0, -2], [5, 0]])[..., None]
    files = rename_mdp(from_dense(p, r), ("go", "go back"), "R").export(tmp_path / "m.tra")
    assert sorted(files) == sorted(tmp_path.iterdir())
    texts = {file.name: file.read_text().splitlines() for file in files}
    assert texts.pop("m.tra")[:6] == [
        "6 11 12",
        "0 0 1 0.25 go_back",
        "0 0 2 0.75 go_back",
        "1 0 3 1.0 go",
        "1 1 0 1.0 go_back",
        "2 0 2 1.0 go",
    ]
    labels = '0="init" 1="deadlock" 2="unsafe" 3="goal" 4="done" 5="outside" 6="end"'
    states = ["0:(0,0,0)", "1:(1,1,0)", "2:(2,0,3)", "3:(3,0,4)", "4:(4,0,5)", "5:(5,0,6)"]
    kind = "# Transition rewards"
    assert texts == {
        "m.lab": [labels, "0: 0", "2: 2 6", "3: 3 6", "4: 4 6", "5: 5 6"],
        "m.sta": ["(state,R_,status)", *states],
        "m1.trew": ['# Reward structure "cost"', kind, "6 11 2", "0 0 1 2.0", "0 0 2 2.0"],
        "m2.trew": ['# Reward structure "gain"', kind, "6 11 1", "1 0 3 5.0"],
    }


@pytest.mark.parametrize("chain", [False, True])
def test_umbi_reads_umb_file(chain, tmp_path):
    mdp = create_random_model(1, starts=2)[0].with_labels({"Not_9": lambda obs: obs < 9})
    mdp = mdp.induced(mdp.check('Pmax=? [F "goal"]').policy) if chain else mdp
    (path,) = mdp.export(tmp_path / "m.umb")
    system = umbi.ats.read(path)
    system.validate()
    assert (system.num_states, list(system.initial_states)) == (9, [8])
    assert system.num_players == (not chain)
    with tarfile.open(path) as archive:
        first, *others = archive.getnames()
    assert first == "index.json"
    assert all(re.fullmatch(r"[a-z0-9_/-]+\.bin", name) for name in others)


def test_valuations_are_cell_indices(tmp_path):
    mdp = build_small_mdp("DCDCBoostConverter-v0")
    expected = np.indices(mdp.grid.shape).reshape(3, -1).tolist()
    for model in (export_and_load(mdp, tmp_path / "m.umb"), mdp.to_stormpy()):
        valuations = model.state_valuations
        variables = map(valuations.manager.get_variable, ("x1", "x2", "R_"))
        assert [valuations.get_values_states(v)[: mdp.grid.n_cells] for v in variables] == expected
    (path,) = mdp.export(tmp_path / "m.drn")
    assert "state 43\n//[x1=1\t& x2=1\t& R_=1\t& status=0]\n" in path.read_text()


@pytest.mark.parametrize("axis", ["status", "state", "min", "obs[0]", "a,b)\n7:(", "θ"])
def test_special_characters_in_names_are_escaped(axis, tmp_path):
    actions = ("go [1]\nstate 9 goal", 'é "x"')
    mdp, query = rename_mdp(create_cycle_mdp(0.5), actions, axis), 'Pmax=? [F<=2 "goal"]'
    for model in load_all_exports(mdp, tmp_path).values():
        assert (model.nr_states, model.nr_choices) == (6, 12)
    assert model.choice_labeling.get_labels() == set(actions)
    assert re.fullmatch(r"\(\w+,\w+,\w+\)", (tmp_path / "model.sta").read_text().split("\n")[0])
    options = stormpy.io.DirectEncodingParserOptions()
    options.build_choice_labeling = True
    model = stormpy.build_model_from_drn(tmp_path / "model.drn", options=options)
    assert model.choice_labeling.get_labels() == {"go__1__state_9_goal", "___x_"}
    assert stormvogel.model_checking(mdp.to_stormvogel(), query).at_init() == 0.75


@given(st.lists(st.text("aR1_ é", max_size=3)))
def test_identifiers_are_valid_distinct_and_kept_where_possible(names):
    result = make_identifiers(names)
    assert len(set(result) - KEYWORDS) == len(names)
    assert all(name.isascii() and name.isidentifier() for name in result)
    for name in set(names) - KEYWORDS:
        if name.isascii() and name.isidentifier():
            assert result[names.index(name)] == name


def test_label_on_some_starts_warns(tmp_path):
    mdp = from_dense(np.eye(6)[[[3, 3], [3, 3]]], -1, start=[0.25, 0.75])
    mdp = mdp.with_labels({"first": lambda obs: obs == 0, "any": lambda obs: obs >= 0})
    assert mdp.check('Pmax=? [F "first"]').value == 0.25
    with pytest.warns(UserWarning, match="'first' holds in 25.0% of the starts"):
        model = export_and_load(mdp, tmp_path / "m.umb")
    assert model.labeling.get_labels_of_state(6) == {"init", "any"}
    with pytest.warns(UserWarning, match="'first' holds in 25.0% of the starts"):
        assert set(mdp.to_stormvogel().initial_state.labels) == {"init", "any"}


@pytest.mark.parametrize("start", [[0, 0, 1], [0.5, 0, 0.5]])
def test_recurrence_formula_where_last_state_has_no_predecessor(start, tmp_path):
    mdp = from_dense(np.eye(7)[[[1, 4], [0, 4], [0, 4]]], -1, start)
    order = np.array([0, 1, 3, 4, 5, 6, 2])
    offsets, entries = select_csr_rows(mdp.indptr, (2 * order[:, None] + [0, 1]).ravel())
    mdp = replace(
        mdp,
        states=mdp.states.subset(order),
        indptr=offsets,
        successors=order.argsort().astype(np.int32)[mdp.successors[entries]],
        start=mdp.start[order],
        labels={name: mask[order] for name, mask in mdp.labels.items()},
    ).with_labels({"one": "s = 1"})
    text = 'Pmax=? [G F "one"]'
    assert mdp.check(text).value == 1
    for model in (
        mdp.to_stormpy(),
        *(export_and_load(mdp, tmp_path / name) for name in ("m.umb", "m.drn")),
    ):
        assert model.nr_states == 7 + (start[0] > 0)
        assert check_with_storm(model, text) == 1


def test_label_that_is_a_prism_keyword_gets_an_alias(tmp_path):
    mdp = create_cycle_mdp().with_labels({"max": "s = 1", "max_": "s = 0"})
    for name in ("m.umb", "m.tra"):
        labeling = export_and_load(mdp, tmp_path / name).labeling
        states = [list(labeling.get_states(label)) for label in ("max", "max_", "max__")]
        assert states == [[1], [0], [1]]


def test_suffix_selects_format(tmp_path):
    for name in ("m.prism", "m"):
        with pytest.raises(ValueError, match=r"end the name in \.umb, \.drn, \.tra"):
            create_cycle_mdp().export(tmp_path / name)
    assert not list(tmp_path.iterdir())
    assert (
        create_cycle_mdp().export(str(tmp_path / "M.DRN"))[0].read_text().startswith("@type: MDP")
    )
    assert load(*create_cycle_mdp().export(tmp_path / "m.npz")).n_states == 6


def test_failed_export_keeps_existing_files(tmp_path, monkeypatch):
    files = [
        *create_cycle_mdp().export(tmp_path / "m.tra"),
        *create_cycle_mdp().export(tmp_path / "m.drn"),
    ]
    before = {file: file.read_bytes() for file in files}

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("abstraction.formats.prism._write_states", raise_disk_full)
    monkeypatch.setattr(drn, "write_lines", raise_disk_full)
    for name in ("m.tra", "m.drn"):
        with pytest.raises(OSError, match="No space"):
            create_cycle_mdp(0.5).export(tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_html_summary_escapes_names():
    page = rename_mdp(create_cycle_mdp(), ("<b>", "&"), "<i>")._repr_html_()
    assert "<td>&lt;i&gt;</td>" in page
    assert "Actions: &lt;b&gt;, &amp;" in page
