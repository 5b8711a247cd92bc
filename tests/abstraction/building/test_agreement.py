"""Our solver, stormvogel, `mdp.check` and Storm on each exported file give the same numbers."""

import gymnasium as gym
import numpy as np
import pytest
import stormvogel

from abstraction import Policy, evaluate, solve
from abstraction.solving.bellman import BellmanOperator
from tests.checkers import (
    build_small_mdp,
    check_with_storm,
    compute_bounded_q_values,
    compute_policy_totals,
    create_cycle_mdp,
    create_random_model,
    load_all_exports,
)
from tests.models import CONTINUOUS, from_dense

STEPS = 9

pytestmark = pytest.mark.filterwarnings("ignore:runs of this model can leave the grid")


def approx_exact(value):
    return pytest.approx(value, rel=1e-9, abs=1e-9)


def approx_iterative(value):
    return pytest.approx(value, rel=1e-5, abs=1e-9)


def check_with_stormvogel(model, text):
    return stormvogel.model_checking(model, text).at_init()


def compute_optimum(mdp, gains, values, steps=None, fixed=None):
    """The best value from the starts, and that of a first action which cannot see the start."""
    fixed = mdp.states.is_sink if fixed is None else fixed | mdp.states.is_sink
    operator = BellmanOperator(mdp, mdp.available & ~fixed[:, None], gains)
    values = values.astype(float)
    for _ in range(steps - 1 if steps else 10**6):
        if operator.apply(values.copy(), values) < 1e-13 and not steps:
            break
    q = gains + (mdp.matrix() @ values).reshape(gains.shape)
    return mdp.start @ q.max(axis=1), (mdp.start @ q).max()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_optima_agree(name, tmp_path):
    mdp = build_small_mdp(name)
    models, model, costs = (
        load_all_exports(mdp, tmp_path),
        mdp.to_stormvogel(),
        mdp.to_stormvogel("cost"),
    )
    unsafe, zero_rewards = mdp.labels["unsafe"], np.zeros(mdp.allowed.shape)
    for steps, bound, approx in ((STEPS, f"<={STEPS}", approx_exact), (None, "", approx_iterative)):
        text = f'Pmax=? [F{bound} "unsafe"]'
        best, single_init = compute_optimum(mdp, zero_rewards, unsafe, steps, unsafe)
        assert mdp.check(text).value == approx(best)
        assert check_with_stormvogel(model, text) == approx(single_init)
        for exported in models.values():
            assert check_with_storm(exported, text) == approx(single_init)

    best, single_init = compute_optimum(mdp, mdp.choice_rewards, np.zeros(mdp.n_states), STEPS)
    assert mdp.check(f"Rmax=? [C<={STEPS}]").value == approx_exact(best)
    assert check_with_stormvogel(model, f"Rmax=? [C<={STEPS + 1}]") == approx_exact(single_init)
    assert check_with_storm(
        models["to_stormpy"], f'R{{"reward"}}max=? [C<={STEPS}]'
    ) == approx_exact(single_init)

    losses = (mdp.probabilities * np.minimum(mdp.rewards, 0)).cumsum()
    losses = np.diff(np.r_[0, losses][mdp.indptr]).reshape(mdp.allowed.shape)
    best, single_init = compute_optimum(mdp, -losses, np.zeros(mdp.n_states), STEPS)
    assert mdp.check(f'R{{"cost"}}max=? [C<={STEPS}]').value == approx_exact(best)
    assert check_with_stormvogel(costs, f"Rmax=? [C<={STEPS + 1}]") == approx_exact(single_init)
    for exported in models.values():
        assert check_with_storm(exported, f'R{{"cost"}}max=? [C<={STEPS}]') == approx_exact(
            single_init
        )


@pytest.mark.parametrize("name", CONTINUOUS)
def test_chains_agree_with_the_prediction(name, tmp_path):
    """The policy is the quickest to end, so that its totals are finite."""
    mdp = build_small_mdp(name)
    policy = mdp.check('Tmin=? [F "end"]').policy
    chain, short, long = mdp.induced(policy), policy.predict(STEPS), policy.predict(10**6)
    assert long.mean_length < 10**4
    failure = '"unsafe" | "outside"'
    for bound, prediction, approx in (
        (f"<={STEPS}", short, approx_exact),
        ("", long, approx_iterative),
    ):
        text = f"P=? [F{bound} {failure}]"
        assert chain.check(text).value == approx(prediction.unsafe_rate)
        assert check_with_stormvogel(chain.to_stormvogel(), text) == approx(prediction.unsafe_rate)
        for model in load_all_exports(chain, tmp_path).values():
            assert check_with_storm(model, text) == approx(prediction.unsafe_rate)
    assert chain.check(f"R=? [C<={STEPS}]").value == approx_exact(short.mean_return)
    assert chain.check('R=? [F "end"]').value == approx_iterative(long.mean_return)

    parts = {}
    for reward in ("cost", "gain"):
        text = f'R{{"{reward}"}}=? [F "end"]'
        parts[reward] = chain.check(text).value
        assert check_with_stormvogel(chain.to_stormvogel(reward), text) == approx_iterative(
            parts[reward]
        )
        for model in load_all_exports(chain, tmp_path, reward).values():
            assert check_with_storm(model, text) == approx_iterative(parts[reward])
    assert parts["gain"] - parts["cost"] == approx_iterative(long.mean_return)


@pytest.mark.parametrize("seed", range(25))
def test_random_models_agree_with_brute_force(seed, tmp_path):
    mdp, p, r = create_random_model(seed)
    gains, goal = (p * r).sum(axis=2), np.arange(8) == 5
    expected_values = {
        'Pmax=? [F<=4 "goal"]': approx_exact(np.nanmax(compute_bounded_q_values(p, 0, goal, 4)[0])),
        'Pmin=? [F "goal"]': approx_iterative(compute_policy_totals(p, p[..., 5])[:, 0].min()),
        'R{"cost"}min=? [F "end"]': approx_iterative(-compute_policy_totals(p, gains)[:, 0].max()),
        'R{"cost"}max=? [F "end"]': approx_iterative(-compute_policy_totals(p, gains)[:, 0].min()),
    }
    models, costs = load_all_exports(mdp, tmp_path), mdp.to_stormvogel("cost")
    for text, expected in expected_values.items():
        assert mdp.check(text).value == expected
        assert check_with_stormvogel(costs, text) == expected
        for model in models.values():
            assert check_with_storm(model, text) == expected


def test_negative_reward_cycle_matches_closed_form(tmp_path):
    mdp = create_cycle_mdp(leave=0.001)
    assert mdp.check('Rmax=? [F "end"]').value == approx_iterative(-1000)
    assert mdp.check('Rmin=? [F "goal"]').value == approx_iterative(-2000)
    assert mdp.check("Rmax=? [C]").value == approx_iterative(-1000)
    assert solve(mdp, discount=1).predict(10**5).mean_return == approx_iterative(-1000)
    assert check_with_stormvogel(mdp.to_stormvogel("cost"), 'Rmin=? [F "end"]') == approx_iterative(
        1000
    )
    for model in load_all_exports(mdp, tmp_path).values():
        assert check_with_storm(model, 'R{"cost"}min=? [F "end"]') == approx_iterative(1000)
    # If this fails, Storm supports negative rewards, and the workarounds can go.
    assert check_with_storm(mdp.to_stormpy(), 'R{"reward"}max=? [F "end"]') != approx_iterative(
        -1000
    )


def test_first_action_of_exported_mdp_ignores_start(tmp_path):
    p = np.zeros((2, 2, 6))
    p[0, 0, 3] = p[1, 1, 3] = p[0, 1, 2] = p[1, 0, 2] = 1  # in cell i, action i reaches the goal
    mdp, text = from_dense(p, -1, start=[0.25, 0.75]), 'Pmax=? [F<=1 "goal"]'
    assert mdp.check(text).value == 1
    assert check_with_stormvogel(mdp.to_stormvogel(), text) == 0.75
    assert {
        check_with_storm(model, text) for model in load_all_exports(mdp, tmp_path).values()
    } == {0.75}
    chain = mdp.induced(Policy.from_actions(mdp, [0, 1, 0, 0, 0, 0]))
    assert {
        check_with_storm(model, text) for model in load_all_exports(chain, tmp_path).values()
    } == {1}


def test_stormvogel_delays_rewards_and_end_by_one_step():
    mdp = create_cycle_mdp(leave=0.5)
    model = mdp.to_stormvogel()
    assert mdp.check("Rmax=? [C<=2]").value == check_with_stormvogel(model, "Rmax=? [C<=3]") == -1.5
    assert (
        mdp.check('Pmax=? [F<=2 "end"]').value
        == check_with_stormvogel(model, 'Pmax=? [F<=3 "end"]')
        == 0.75
    )
    assert check_with_stormvogel(model, 'Pmax=? [F<=2 "goal"]') == 0.75
    assert mdp.check("Rmax=? [Cdiscount=0.8]").value == approx_iterative(-1 / 0.6)
    assert check_with_stormvogel(model, "Rmax=? [Cdiscount=0.8]") == approx_iterative(-0.8 / 0.6)


def test_storm_predicts_the_real_cruise_control(cached_mdp):
    mdp = cached_mdp("CruiseControl-v0")
    assert mdp.exact

    def tailgate(observation):
        v_ego, v_front, distance = observation
        return 1 if distance + 4 * (v_front - v_ego) > 20 else 0

    policy = mdp.tabulate(tailgate)
    chain, report = mdp.induced(policy), evaluate(gym.make("CruiseControl-v0"), policy, 20_000)
    low, high = report.return_interval
    assert low < chain.check("R=? [C<=120]").value < high
    low, high = report.unsafe_interval
    assert 0 < low < chain.check('P=? [F<=120 "unsafe"]').value < high < 1
