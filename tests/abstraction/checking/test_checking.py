import pickle

import numpy as np
import pytest

from abstraction import Policy, solve
from abstraction.checking import storm_backend
from tests.checkers import (
    compute_bounded_q_values,
    compute_policy_totals,
    create_cycle_mdp,
    create_random_model,
)
from tests.models import create_random_dense, from_dense

BEST = {"max": np.nanmax, "min": np.nanmin}


@pytest.mark.parametrize("direction", BEST)
@pytest.mark.parametrize("seed", range(12))
def test_values_and_policies_equal_brute_force(seed, direction):
    mdp, p, r = create_random_model(seed, starts=3)
    gains, best = (p * r).sum(axis=2), BEST[direction]
    for operator, path, expected in (
        ("R", 'F "end"', compute_policy_totals(p, gains)),
        ("R", "C", compute_policy_totals(p, gains)),
        ("R", "Cdiscount=0.9", compute_policy_totals(p, gains, 0.9)),
        ("P", 'F "goal"', compute_policy_totals(p, p[..., 5])),
        ("P", 'G !"unsafe"', 1 - compute_policy_totals(p, p[..., 4])),
        ("T", 'F "end"', compute_policy_totals(p, np.ones_like(gains))),
    ):
        result, expected = mdp.check(f"{operator}{direction}=? [{path}]"), best(expected, axis=0)
        assert result.values[:4] == pytest.approx(expected, rel=1e-5)
        assert result.value == pytest.approx(mdp.start[:4] @ expected, rel=1e-5)
        attained = mdp.induced(result.policy).check(f"{operator}=? [{path}]")
        assert attained.values[:4] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("direction", BEST)
@pytest.mark.parametrize("seed", range(12))
def test_rewards_of_both_signs_equal_brute_force(seed, direction):
    mdp, p, r = create_random_model(seed, signs=True)
    gains, best = (p * r).sum(axis=2), BEST[direction]
    result = mdp.check(f"R{direction}=? [C<=5]")
    assert result.values[:4] == pytest.approx(
        best(compute_bounded_q_values(p, gains, np.zeros(8), 5, best), axis=1)
    )
    assert result.policy.prediction.mean_return == pytest.approx(result.value)
    result = mdp.check(f"R{direction}=? [Cdiscount=0.9]")
    assert result.values[:4] == pytest.approx(
        best(compute_policy_totals(p, gains, 0.9), axis=0), rel=1e-5, abs=1e-5
    )

    policy_transitions = p * (np.arange(3) == result.policy.actions[:4, None])[..., None]
    for path in ('F "end"', "C"):
        chain = mdp.induced(result.policy).check(f"R=? [{path}]")
        assert chain.values[:4] == pytest.approx(
            compute_policy_totals(policy_transitions, gains)[0], rel=1e-5
        )

    forward = p * (np.arange(8) > np.arange(4)[:, None, None])
    forward /= np.maximum(forward.sum(axis=2, keepdims=True), 1e-9)
    expected = best(compute_policy_totals(forward, (forward * r).sum(axis=2)), axis=0)
    assert from_dense(forward, r).check(f'R{direction}=? [F "end"]').values[:4] == pytest.approx(
        expected
    )

    terminal_rewards = np.where(
        np.arange(8) == 5, 1000, np.minimum(r, 0)
    )  # the policy_transitions gain is an ending's
    result = from_dense(p, terminal_rewards).check(f'R{direction}=? [F "end"]')
    assert result.values[:4] == pytest.approx(
        best(compute_policy_totals(p, (p * terminal_rewards).sum(axis=2)), axis=0), rel=1e-5
    )
    assert not result.values[4:].any()


@pytest.mark.parametrize("seed", range(12))
def test_cycles_with_rewards_of_both_signs_are_refused_and_solve_gets_them_right(seed):
    mdp, p, r = create_random_model(seed, signs=True)
    p[:, 0] = 0.8 * np.eye(8)[[1, 2, 3, 0]] + 0.2 * np.eye(8)[6]
    r[0, 0, 1] = 20
    r[1, 0, 2] = -20
    mdp = from_dense(p, r)
    for direction, best in BEST.items():
        text = f'R{direction}=? [F "end"]'
        with pytest.raises(ValueError, match="rewards of both signs"):
            mdp.check(text)
        expected = best(compute_policy_totals(p, (p * r).sum(axis=2)), axis=0)
        assert solve(mdp, text).values[:4] == pytest.approx(expected)


@pytest.mark.parametrize("path", ['F "end"', "C"])
def test_cycle_with_rewards_of_both_signs_is_refused(path):
    with pytest.raises(ValueError, match=r"rewards of both signs.*cost"):
        create_cycle_mdp(rewards=(1, -1)).check(f"Rmax=? [{path}]")


@pytest.mark.parametrize("shift", [-3, 0, 3])
def test_long_run_averages_take_any_sign(shift):
    p = np.zeros((2, 2, 6))
    p[0, 0, :2], p[0, 1, :2], p[1, :, 0] = (0.5, 0.5), (0, 1), 1
    mdp = from_dense(p, shift + np.array([[-1, -2], [2, 2]])[..., None] * [[[1]], [[1.5]]])
    assert mdp.check("Rmax=? [LRA]").value == pytest.approx(shift + 1 / 2, rel=1e-5)
    assert mdp.check("Rmin=? [LRA]").value == pytest.approx(shift + 1 / 3, rel=1e-5)


def test_long_run_policy_is_verified_on_its_chain():
    p, r = create_random_dense(3, n=5, n_actions=3, fan_out=2)
    p[:, 0] = np.eye(9)[:5]
    mdp = from_dense(p, r)
    chain = mdp.induced(mdp.check('LRAmax=? ["goal"]').policy)
    assert chain.check('LRA=? ["goal"]').values[:5] == pytest.approx(np.ones(5))


def test_missing_the_target_has_infinite_cost():
    assert create_cycle_mdp().check('Rmax=? [F "unsafe"]').value == -np.inf
    assert create_cycle_mdp().check('R{"cost"}min=? [F "unsafe"]').value == np.inf


def test_policy_leaves_a_zero_cost_loop():
    p = np.zeros((1, 2, 5))
    p[0, 0, 0] = p[0, 1, 2] = 1
    result = from_dense(p, np.array([0, -3])[None, :, None]).check('Rmax=? [F "goal"]')
    assert (result.value, result.policy.action(0)) == (pytest.approx(-3), 1)


def test_threshold_is_on_the_mean_over_the_starts_and_for_all_policies():
    p = np.zeros((2, 2, 6))
    p[0, :, 3] = p[1, 0, 3] = p[1, 1, 2] = 1
    mdp = from_dense(p, np.array([-1, -2])[None, :, None], start=[0.7, 0.3])
    expected = {
        'P>=0.6 [F "goal"]': True,
        'P>0.8 [F "goal"]': False,
        'Pmax>=1 [F "goal"]': True,
        'P<0.9 [F "goal"]': False,
        'R>=-2.5 [F "end"]': True,
        'R>=-1.5 [F "end"]': False,
        'R<=-0.5 [F "end"]': True,
        '"init" & !"end"': True,
        '"init" & P>=1 [F "goal"]': False,
    }
    assert {text: mdp.check(text).value for text in expected} == expected
    assert mdp.check('P>=0.6 [F "goal"]').values[:2].tolist() == [True, False]
    assert str(mdp.check(' P>=0.6 [F "goal"] ')) == 'P>=0.6 [F "goal"]: true'


def test_label_may_be_named_as_an_operator_or_a_reward():
    mdp = create_cycle_mdp(0.5).with_labels(
        dict.fromkeys(["R", "cost", "multi"], lambda obs: obs == 1)
    )
    for name in ("R", "cost", "multi"):
        assert mdp.check(f'Pmax=? [F "{name}"]').value == 0.5
        assert mdp.check(f'Rmax=? [F "{name}" | "end"]').value == -1


@pytest.mark.filterwarnings("error")
def test_warning_when_runs_can_leave_the_grid():
    p = np.zeros((1, 2, 5))
    p[0, 0, 0] = p[0, 1, 4] = 1
    mdp = from_dense(p, -1)
    with pytest.warns(UserWarning, match="can leave the grid"):
        assert mdp.check("Rmax=? [C<=9]").value == -1
    assert mdp.check('Pmax=? [F "unsafe" | "outside"]').value == 1
    assert mdp.induced(lambda _: 0).check("R=? [C<=9]").value == -9


def test_ltl_formula_gives_a_policy_with_memory():
    mdp = create_cycle_mdp(0.5)
    result = mdp.check('Pmax=? [X X "goal"]')
    assert result.value == pytest.approx(0.75)
    assert isinstance(result.policy, Policy)
    assert result.policy.has_memory
    assert mdp.induced(result.policy).check('P=? [F<=2 "goal"]').value == pytest.approx(0.75)


def test_nested_step_bounds_are_checked():
    result = create_cycle_mdp(0.01).check('Pmax=? [F<=60 (!"end" & F<=40 "goal")]')
    assert result.value == pytest.approx(1 - 0.99**100)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ('G F "goal"', 1),
        ('F G !"end"', 0),
        ('(G<=2 !"goal") & (G F "end") & (X "goal" => false)', 0.25),
        ('(!"end" W<=2 false) & ("end" R !"unsafe") & F ("end" <=> "goal") & F "goal"', 0.25),
    ],
)
def test_general_ltl_has_a_value_and_no_policy(path, expected):
    result = create_cycle_mdp(0.5).check(f"Pmax=? [{path}]")
    assert (result.value, result.policy) == (pytest.approx(expected), None)


def test_nested_query_is_a_label():
    p = np.zeros((3, 2, 7))
    p[0, 0, 2] = p[0, 1, 1] = p[1:, :, 4] = 1
    mdp = from_dense(p, np.array([-9, -1, -9])[:, None, None])
    result = mdp.check('Pmax=? [X (!"end" & R>=-5 [F "end"])]')
    assert result.values[:3].tolist() == [1, 0, 0]
    assert result.policy.action(0) == 1
    assert mdp.check('!R>=-5 [F "end"]').values[:3].tolist() == [True, False, True]


@pytest.mark.parametrize("seed", range(6))
def test_policies_attain_their_values_despite_zero_reward_loops(seed):
    p, r = create_random_dense(seed, n=5, n_actions=3, ending=0.1)
    p[:, 0] = np.eye(9)[:5]
    r[:, 0] = 0
    mdp = from_dense(p, r)
    for operator, path in [
        ("P", 'F "goal"'),
        ("P", 'G !"goal"'),
        ("T", 'F "end"'),
        ("R", 'F "end"'),
        ('R{"cost"}', 'F "goal" | "done"'),
        ('R{"cost"}', "C"),
    ]:
        for direction in BEST:
            result = mdp.check(f"{operator}{direction}=? [{path}]")
            attained = mdp.induced(result.policy).check(f"{operator}=? [{path}]")
            assert abs(attained.values) == pytest.approx(abs(result.values), rel=1e-5), result


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Pmax=? [F "goal"', "cannot parse.*expected"),
        ('Pmax=? [F "gaol"]', 'no label "gaol".*"goal"'),
        ('P=? [F "goal"]', "min or max"),
        ('F "goal"', "inside P"),
        ('Pmax=? [F Pmax=? [F "goal"]]', "needs a threshold"),
        ('Rmax=? [G "goal"]', "Storm reports"),
        ('Pmax=? [(G F "goal") & F<=50 "done"]', "add up to 50"),
        ('Pmax=? [F ("goal" & F=40 "done")]', "size limit"),
    ],
)
def test_invalid_property_gets_a_one_line_error(text, cause, capfd):
    with pytest.raises(ValueError, match=cause) as error:
        create_cycle_mdp().check(text)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_iteration_that_stalls_is_refused(cached_mdp, monkeypatch):
    monkeypatch.setattr(storm_backend, "MAX_TRANSITION_VISITS", 0)
    monkeypatch.setattr(storm_backend, "MIN_SWEEP_LIMIT", 500)
    ball = cached_mdp("BouncingBall-v0", "coarse")
    with pytest.raises(ValueError, match="not converged after 500 sweeps"):
        ball.check('R{"cost"}max=? [F "end"]')


def test_result_can_be_pickled(cached_mdp):
    result = cached_mdp("RandomWalk-v0", "coarse").check('Pmax=? [F "goal"]')
    assert (pickle.loads(pickle.dumps(result)).policy.actions == result.policy.actions).all()
