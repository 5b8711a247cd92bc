"""Exports of interval MDPs, against values that follow from the intervals by hand."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import stormvogel

from abstraction.formats import get_model_writer
from abstraction.formats.storm import to_stormpy
from abstraction.formats.stormvogel import to_stormvogel
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.utils.memory import TooLargeError
from tests.checkers import stormpy
from tests.models import from_dense

# (property, robust value, cooperative value)
EXPECTED = [
    ('Pmax=? [F "goal"]', 0.5, 8 / 9),
    ('Pmin=? [F "goal"]', 0.6, 0.375),
    ('Pmax=? [F<=2 "goal"]', 0.5, 0.88),
    ('R{"cost"}min=? [F "end"]', 10 / 7, 10 / 9),
    ('R{"cost"}min=? [C<=2]', 1.3, 1.1),
]


def create_intervals(lower, upper, rewards, start=None):
    """The arrays are as for `from_dense`. Each row is reversed, so that writers must sort it."""
    mdp = from_dense(upper, 0, start)
    order = np.lexsort([-mdp.successors, np.repeat(range(mdp.allowed.size), np.diff(mdp.indptr))])
    lower = from_dense(lower, 0, corners=np.asarray(upper) > 0).probabilities
    rewards = np.r_[rewards, np.zeros((4, mdp.n_actions))]
    transitions = mdp.successors[order], lower[order], mdp.probabilities[order]
    arrays = rewards, rewards, mdp.start, mdp.start, mdp.allowed
    return IntervalMDP(mdp.states, mdp.indptr, *transitions, *arrays, mdp.labels)


def create_example(loop_lower=0.1):
    lower = [[[loop_lower, 0.1, 0.3, 0, 0], [0, 0.4, 0.5, 0, 0]]]
    upper = [[[0.3, 0.5, 0.8, 0, 0], [0, 0.5, 0.6, 0, 0]]]
    return create_intervals(lower, upper, [[-1, -2]])


def export(mdp, path):
    return get_model_writer(path)(mdp, path)


def load_in_storm(mdp, directory):
    (umb,) = export(mdp, directory / "m.umb")
    (drn,) = export(mdp, directory / "m.drn")
    read_drn = stormpy.build_model_from_drn[stormpy.Interval]
    return stormpy.build_model_from_umb(umb), read_drn(drn), to_stormpy(mdp)


def check(model, text, state=0):
    modes = stormpy.UncertaintyResolutionMode
    formula = stormpy.parse_property(text)
    return tuple(
        stormpy.model_checking(model, formula, uncertainty_resolution_mode=mode).get_value(state)
        for mode in (modes.ROBUST, modes.COOPERATIVE)
    )


def test_storm_gives_robust_and_cooperative_values(tmp_path):
    for model in load_in_storm(create_example(), tmp_path):
        for text, *expected in EXPECTED:
            assert check(model, text) == pytest.approx(expected, rel=1e-5)


def test_stormvogel_gives_robust_values():
    model = to_stormvogel(create_example(), "cost")
    for text, expected, _ in EXPECTED:
        result = stormvogel.model_checking(model, text.replace("C<=2", "C<=3"))
        assert result.at_init() == pytest.approx(expected, rel=1e-5)


def test_prism_files_have_intervals_and_plain_rewards(tmp_path):
    tra, _, _, cost, _ = export(create_example(), tmp_path / "m.tra")
    assert tra.read_text().splitlines()[:7] == [
        "5 10 13",
        "0 0 0 [0.1,0.3] a0",
        "0 0 1 [0.1,0.5] a0",
        "0 0 2 [0.3,0.8] a0",
        "0 1 1 [0.4,0.5] a1",
        "0 1 2 [0.5,0.6] a1",
        "1 0 1 [1.0,1.0] a0",
    ]
    assert cost.read_text().splitlines()[2:4] == ["5 10 5", "0 0 0 1.0"]


def test_lower_bound_of_zero_is_kept_for_storm_and_refused_for_prism(tmp_path):
    mdp = create_example(loop_lower=0)
    with pytest.raises(ValueError, match=r"PRISM refuses a lower bound of 0.*\.umb or \.drn"):
        export(mdp, tmp_path / "m.tra")
    assert not list(tmp_path.iterdir())
    for model in load_in_storm(mdp, tmp_path):
        assert check(model, 'R{"cost"}min=? [C<=2]') == pytest.approx((1.3, 1.0))
    assert "0 : [0.0,0.3]" in (tmp_path / "m.drn").read_text()


def test_reward_bounds_are_separate_structures_and_infinite_ones_are_omitted(tmp_path):
    mdp = create_example()
    is_first_state = np.arange(5)[:, None] == 0
    mdp = replace(mdp, reward_upper=np.where(is_first_state, np.inf, mdp.reward_upper))
    for model in load_in_storm(mdp, tmp_path):
        assert {"cost_lower", "cost_upper", "gain_lower"} <= set(model.reward_models)
        assert "gain_upper" not in model.reward_models
        assert check(model, 'R{"cost_upper"}min=? [C<=2]') == pytest.approx((1.3, 1.1))
    with pytest.raises(ValueError, match="'reward_lower', 'cost_lower'"):
        to_stormvogel(mdp, "reward")


def test_each_possible_start_is_initial_and_a_chain_is_an_mdp(tmp_path):
    lower = [[[0, 0, 0.7, 0.1, 0, 0]], [[0, 0, 0, 1, 0, 0]]]
    upper = [[[0, 0, 0.9, 0.3, 0, 0]], [[0, 0, 0, 1, 0, 0]]]
    mdp = create_intervals(lower, upper, [[0], [0]], start=[0.5, 0.5])
    text = 'Pmax=? [F<=1 "goal"]'
    for model in load_in_storm(mdp, tmp_path):
        assert list(model.initial_states) == [0, 1]
        assert check(model, text) == pytest.approx((0.1, 0.3))
    assert stormvogel.model_checking(to_stormvogel(mdp), text).at_init() == pytest.approx(0.55)


def test_stormvogel_refuses_rewards_that_it_cannot_represent():
    probabilities = np.eye(7)[[[4], [4], [4]]]
    mdp = create_intervals(probabilities, probabilities, [[1], [2], [3]], start=[0.5, 0.25, 0.25])
    with pytest.raises(ValueError, match="only state rewards"):
        to_stormvogel(mdp, "reward")


@pytest.mark.parametrize("suffix", [".umb", ".drn", ".tra", None])
def test_intervals_without_a_distribution_are_refused(suffix, tmp_path):
    mdp = create_example()
    mdp = replace(mdp, upper=mdp.lower)
    with pytest.raises(ValueError, match="contain no distribution"):
        export(mdp, tmp_path / f"m{suffix}") if suffix else to_stormvogel(mdp)
    assert not list(tmp_path.iterdir())


def test_files_state_the_confidence_and_its_assumption(tmp_path):
    mdp = replace(create_example(), confidence=0.9, assumption="Cells are\nMarkov.")
    assert load_in_storm(mdp, tmp_path)[1].nr_states == 5
    for name in ("m.umb", "m.drn"):
        assert b"at confidence 0.9. Cells are Markov." in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("suffix", [".umb", ".drn", ".tra"])
def test_model_larger_than_the_disk_is_refused(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(TooLargeError, match="disk space"):
        export(create_example(), tmp_path / f"m{suffix}")
    assert not list(tmp_path.iterdir())


def test_npz_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"use \.umb"):
        export(create_example(), tmp_path / "m.npz")
