import re

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import linprog

from abstraction import abstract, evaluate, solve
from tests.models import create_random_dense, from_dense


def solve_linear_programme(p, r, horizon, bound=None):
    """Over occupancy measures: the largest return within `bound`, or else the minimum risk."""
    n, n_actions, _ = p.shape
    leaving, entering = np.kron(np.eye(n), np.ones(n_actions)), p.reshape(-1, n + 4)[:, :n].T
    steps = horizon or 1
    flow = np.kron(np.eye(steps), leaving) - np.kron(
        np.eye(steps, k=-1 if horizon else 0), entering
    )
    rewards, risks = (np.tile(x.ravel(), steps) for x in ((p * r).sum(axis=2), p[..., n]))
    balance = {"A_eq": flow, "b_eq": np.eye(n * steps)[0]}
    if bound is None:
        return linprog(risks, **balance).fun
    return -linprog(-rewards, A_ub=[risks], b_ub=[bound], **balance).fun


@pytest.mark.parametrize("horizon", [None, 6])
@pytest.mark.parametrize("seed", range(25))
def test_policy_equals_linear_programme_at_its_own_risk(seed, horizon):
    p, r = create_random_dense(seed, n=12, n_actions=3, fan_out=4, ending=0.15)
    r[..., 12] = 20  # a reward for failure makes the bound active
    mdp = from_dense(p, r)
    min_risk, max_risk = (
        solve_linear_programme(p, r, horizon),
        solve(mdp, horizon=horizon, risk=1).prediction.unsafe_rate,
    )
    bound = (min_risk + max_risk) / 2 + 1e-9
    policy = solve(mdp, horizon=horizon, risk=bound)
    value, risk = policy.prediction.mean_return, policy.prediction.unsafe_rate
    assert risk <= bound
    assert value == pytest.approx(solve_linear_programme(p, r, horizon, risk + 1e-10), abs=1e-4)
    # The gain of a mixed policy is either negligible or reported.
    optimum = solve_linear_programme(p, r, horizon, bound)
    stated = float(re.search(r"give (\S+) at", policy.notes[0])[1]) if policy.notes else value
    assert stated == pytest.approx(optimum, rel=1e-4 if policy.notes else 1e-3, abs=1e-5)


def test_infeasible_bound_names_the_minimum_risk():
    p = np.zeros((1, 2, 5))
    p[0, :, 1], p[0, :, 2] = (0.25, 0.5), (0.75, 0.5)
    with pytest.raises(ValueError, match=r"at most 0.1: the least is 0.25"):
        solve(from_dense(p, 0), risk=0.1)


def test_bound_holds_for_whole_episodes_with_a_discount():
    p, r = create_random_dense(3, n=30, n_actions=3, fan_out=3)
    mdp = from_dense(p, r, time_limit=50)
    predictions = [solve(mdp, risk=risk).prediction for risk in (0, 0.05, 0.2, 1)]
    assert all(p.unsafe_rate <= b for p, b in zip(predictions, (0, 0.05, 0.2, 1), strict=True))
    assert predictions[0].mean_return < predictions[2].mean_return <= predictions[3].mean_return


def test_random_walk_trades_risk_for_return(cached_mdp):
    env, mdp = gym.make("RandomWalk-v0"), cached_mdp("RandomWalk-v0")
    safe, risky = (evaluate(env, solve(mdp, risk=risk)) for risk in (0, 0.004))
    assert safe.unsafe_episodes == 0
    assert risky.unsafe_interval[0] < 0.004 < risky.unsafe_interval[1]
    assert risky.mean_return > -14.03 > safe.mean_return > -14.24


def test_leaving_the_grid_is_penalised():
    p = np.zeros((1, 2, 5))
    p[0, 0, 4] = p[0, 1, 0] = 1
    assert solve(from_dense(p, -1, time_limit=10), risk=1).prediction.outside_rate == 0


def test_finite_horizon_policy_delays_until_the_risk_is_feasible():
    """On the lake, the top row is safe and pays nothing. A late start leaves less time to fail."""
    lake = abstract(gym.make("FrozenLake-v1"), samples=1024, progress=False)
    prediction = solve(lake, horizon=100, risk=0.05).prediction
    assert prediction.unsafe_rate <= 0.05
    assert prediction.mean_return > 0.2
