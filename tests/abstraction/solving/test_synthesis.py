import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import Policy, solve
from abstraction.solving.iteration import NotConvergedError
from abstraction.solving.objective import Objective
from abstraction.solving.synthesis import synthesize_policy
from tests.models import create_random_dense, from_dense

pytestmark = pytest.mark.filterwarnings("ignore:The safety constraint")
SEEDS = st.integers(0, 10**6)
N, UNSAFE, GOAL = 5, 5, 6


def get_chain(p, r, actions):
    return p[np.arange(N), actions], (p * r).sum(axis=2)[np.arange(N), actions]


def compute_values(p, r, actions, discount):
    matrix, rewards = get_chain(p, r, actions)
    return np.linalg.solve(np.eye(N) - discount * matrix[:, :N], rewards)


def find_safe_states(p, r, actions):
    matrix, _ = get_chain(p, r, actions)
    return np.linalg.matrix_power(np.eye(N) + matrix[:, :N], N) @ matrix[:, UNSAFE] == 0


def iter_policies(n_actions):
    return map(np.array, itertools.product(range(n_actions), repeat=N))


@given(SEEDS, st.sampled_from([0.5, 0.95, 0.999]))
def test_unconstrained_policy_is_optimal(seed, discount):
    p, r = create_random_dense(seed, N, 3)
    best = np.max([compute_values(p, r, actions, discount) for actions in iter_policies(3)], axis=0)
    policy = solve(from_dense(p, r), discount=discount, risk=1)
    assert compute_values(p, r, policy.actions[:N], discount) == pytest.approx(
        best, rel=1e-6, abs=1e-6
    )
    assert policy.values[:N] == pytest.approx(best, rel=1e-5, abs=1e-5)


@given(SEEDS)
def test_default_policy_is_optimal_among_safe_policies(seed):
    p, r = create_random_dense(seed, N, 3)
    values = [
        np.where(find_safe_states(p, r, actions), compute_values(p, r, actions, 0.9), -np.inf)
        for actions in iter_policies(3)
    ]
    best, actions = np.max(values, axis=0), solve(from_dense(p, r), discount=0.9).actions[:N]
    is_safe = best > -np.inf
    assert np.array_equal(find_safe_states(p, r, actions), is_safe)
    assert compute_values(p, r, actions, 0.9)[is_safe] == pytest.approx(best[is_safe], abs=1e-6)


@given(SEEDS, st.integers(1, 6), st.sampled_from([None, 1]))
def test_finite_horizon_policy_equals_exhaustive_search(seed, horizon, risk):
    p, r = create_random_dense(seed, N, 3, fan_out=3)

    @cache
    def search(state, steps_left):
        """(−risk, return), with safety first unless all risk is accepted."""
        if state >= N or steps_left == 0:
            return -float(state == UNSAFE), 0.0
        later = np.array([search(target, steps_left - 1) for target in range(N + 4)])
        results = [
            (q @ later[:, 0], q @ (g + later[:, 1]))
            for q, g in zip(p[state], r[state], strict=True)
        ]
        threshold = -np.inf if risk else max(safety for safety, _ in results) - 1e-6
        return max((result for result in results if result[0] >= threshold), key=lambda x: x[1])

    policy = solve(from_dense(p, r), horizon=horizon, risk=risk)
    safety, value = search(0, horizon)
    assert policy.prediction.mean_return == pytest.approx(value)
    assert risk or policy.prediction.unsafe_rate == pytest.approx(-safety, abs=1e-5)


@given(SEEDS)
def test_prediction_equals_powers_of_the_chain(seed):
    p, r = create_random_dense(seed, N, fan_out=3)
    actions = np.random.default_rng(seed).integers(2, size=N + 4)
    matrix, rewards = get_chain(p, r, actions[:N])
    visits = sum(np.linalg.matrix_power(matrix[:, :N], k)[0] for k in range(7))
    actual = Policy.from_actions(from_dense(p, r, time_limit=7), actions).prediction
    expected = visits @ rewards, visits.sum(), *(visits @ matrix[:, [UNSAFE, GOAL]])
    assert (
        actual.mean_return,
        actual.mean_length,
        actual.unsafe_rate,
        actual.goal_rate,
    ) == pytest.approx(expected)


def create_wait_or_risk_model():
    p = np.zeros((1, 2, 5))
    p[0, 0, 0], p[0, 1, 1:3] = 1, (0.1, 0.9)
    return p


def test_zero_probability_failure_disables_an_action():
    p, corners = np.zeros((2, 1, 2, 5))
    p[0, :, 2], corners[0, 0, 1] = 1, 1
    r = np.array([0, -1.0])[:, None]
    assert solve(from_dense(p, r)).action(0) == 0
    assert solve(from_dense(p, r, corners=corners > 0)).action(0) == 1


def test_ties_prefer_progress():
    p = np.zeros((1, 2, 5))
    p[0, 0, 0] = p[0, 1, 2] = 1
    assert solve(from_dense(p, 0)).prediction.goal_rate == 1


@pytest.mark.parametrize("horizon", [None, 5])
def test_warning_when_safety_prevents_the_goal(horizon):
    with pytest.warns(UserWarning, match="risk="):
        assert (
            solve(from_dense(create_wait_or_risk_model(), -1), horizon=horizon).prediction.goal_rate
            == 0
        )


def test_divergent_values_raise():
    with pytest.raises(NotConvergedError, match="lower discount or a horizon"):
        solve(from_dense(create_wait_or_risk_model(), -1), discount=1)


def test_long_horizon_schedule_is_small(cached_mdp):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    policy = solve(mdp, horizon=1000)
    assert sum(array.nbytes for array in policy.switches) < 100 * mdp.n_states
    with pytest.raises(ValueError, match=r"policy\(observation, step\)"):
        policy([0, 0])
    with pytest.raises(ValueError, match="past this policy's 1000 steps"):
        policy([0, 0], 1000)


@pytest.mark.parametrize(
    "options",
    [{"horizon": 0}, {"horizon": 10**9}, {"discount": 1.5}, {"risk": -0.1}, {"risk": "a"}],
)
def test_invalid_arguments_are_named(options):
    error = TypeError if options == {"risk": "a"} else ValueError
    with pytest.raises(error, match=next(iter(options))):
        solve(from_dense(create_wait_or_risk_model(), 0), **options)


def test_undiscounted_policy_leaves_zero_reward_loops():
    p, r = np.zeros((2, 2, 2, 6))
    p[:, 0, :2] = np.eye(2)
    p[0, 1, [0, 1, 3, 4]] = 0.9, 0.05, 0.03, 0.02
    p[1, 1, [0, 1, 4]] = 0.2, 0.79, 0.01
    r[..., 3] = 1
    expected = np.linalg.solve(np.eye(2) - p[:, 1, :2], p[:, 1, 3])
    policy = solve(from_dense(p, r), discount=1)
    assert policy.values[:2] == pytest.approx(expected, rel=1e-6)
    assert policy.actions[:2].tolist() == [1, 1]


def test_undiscounted_policy_collects_a_reward_without_a_goal():
    p, r = np.zeros((2, 1, 2, 5))
    p[0, 0, 0] = p[0, 1, 3] = r[0, 1, 3] = 1
    assert solve(from_dense(p, r), discount=1).prediction.mean_return == 1


def test_objective_sets_the_avoid_set_and_the_rewards():
    p = np.zeros((3, 3, 7))
    p[0, 0, 1] = p[0, 1, 2] = p[0, 2, 5] = p[1:, :, 5] = 1
    mdp = from_dense(p, 0)
    rewards = np.tile([3.0, 2, 1], (7, 1))
    objective = replace(Objective.from_mdp(mdp), choice_rewards=rewards)
    assert synthesize_policy(mdp, objective).action(0) == 0
    assert synthesize_policy(mdp, replace(objective, avoid=np.arange(7) == 1)).action(0) == 1
