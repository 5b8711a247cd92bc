"""Shields: the safety game, the basis of the guarantee, and bounds on the risk."""

import math
import pickle
from collections import namedtuple
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from abstraction import Axis, Grid, Policy, ShieldedEnv, abstract, evaluate, load, shield, solve
from abstraction.workflows.agents import RandomAgent, build_adversarial_policy
from tests.models import CONTINUOUS, create_random_dense, from_dense
from tests.systems import DELIVERY_LABELS, GaussianTank, make_delivery, make_tank
from uppaal_gym import Kernel, KernelEnv, normal_ppf

WALK = "RandomWalk-v0"
TANK_GRID = Grid([Axis("level", 2, 8, 120)])


def is_level_safe(p, state):
    return 2 <= state[0] <= 8


def step_level(p, state, action, noise):
    successor = (state[0] + 1.5 * action - 0.6 + 0.25 * normal_ppf(noise[0]),)
    return successor, -state[0], not is_level_safe(p, successor)


class NormalTankEnv(KernelEnv):
    """Its reward pulls the level towards the unsafe region."""

    kernel = Kernel(lambda p, noise: (5.0,), step_level, is_level_safe, noise=1)
    variables = ("level",)
    actions = ("off", "on")

    def bounds(self):
        return [-1], [12]


def make_normal_tank():
    return gym.wrappers.TimeLimit(NormalTankEnv(), 50)


def make_jump_env(start):
    """Only a thin part of the cell [0, 1) is safe. Action 0 jumps into it, and action 1 past it."""

    class JumpEnv(KernelEnv):
        kernel = Kernel(
            lambda p, noise: (p.start,),
            lambda p, state, action, noise: ((0.5 if action else 5e-7,), 0.0, False),
            lambda p, state: state[0] <= 1e-6,
        )
        Parameters = namedtuple("Parameters", "start")
        variables = ("x",)
        actions = ("near", "far")

        def bounds(self):
            return [-30], [1]

    return JumpEnv(start=start)


@cache
def build_normal_tank_mdp():
    return abstract(make_normal_tank(), TANK_GRID, samples=256)


class TestSafetyGame:
    @given(st.integers(0, 10**6))
    def test_winning_region_matches_storm_on_same_support(self, seed):
        pytest.importorskip("stormpy")
        p, r = create_random_dense(seed, n=8)
        corners = np.random.default_rng(seed).random(p.shape) < 0.04
        support = (p > 0) | corners
        uniform = from_dense(support / support.sum(axis=2, keepdims=True), r)
        expected = uniform.check('Pmin=? [F "unsafe" | "outside"]').values == 0
        result = shield(from_dense(p, r, corners=corners, time_limit=20))
        assert np.array_equal(result.sure, expected)
        is_winning = ~(support & ~expected).any(axis=2)
        assert np.array_equal(result.allowed[:8][expected[:8]], is_winning[expected[:8]])
        assert result.coverage == expected[0]
        assert result.allowed[np.arange(12), result.fallback].all()

    def test_losing_state_allows_least_risky_action(self):
        p = np.zeros((2, 3, 6))
        p[0, :, 2] = 0.5, 0.1, 0.2
        p[0, :, 3] = 1 - p[0, :, 2]
        p[1, :, 3] = 1
        result = shield(from_dense(p, 0, start=[0.25, 0.75]))
        assert (result.allowed_actions(0), result.covers(0), result.covers(1)) == ([1], False, True)
        assert "75% of the start distribution" in repr(result)

    def test_adversary_moves_towards_failure(self):
        p = np.zeros((4, 2, 8))
        for state in range(4):  # a chain, with failure beyond its last cell
            p[state, 0, max(state - 1, 0)] = p[state, 1, state + 1] = 1
        mdp = from_dense(p, 0)
        assert build_adversarial_policy(mdp, shield(mdp)).actions[:4].tolist() == [1, 1, 1, 0]

    def test_random_agent_is_seeded(self):
        returns = [
            evaluate(gym.make(WALK), RandomAgent(2), 20_000, seed, workers=workers).mean_return
            for seed, workers in ((0, 1), (0, 2), (1, 2))
        ]
        assert returns[0] == returns[1] != returns[2]


class TestProof:
    @pytest.mark.parametrize("name", CONTINUOUS)
    def test_default_shield_is_proved_and_no_agent_fails(self, cached_mdp, name):
        if name == "Spiral-v0":  # the same angles and radii, with a single cell of destinations
            grid = gym.make(name).default_grid()
            sector = replace(grid.axis("destination_angle"), cells=1)
            grid = grid.with_axes(sector, Axis("destination_radius", 0, 2.83, 1))
            mdp = abstract(gym.make(name), grid, samples=4)
        else:
            mdp = cached_mdp(name)
        result = shield(mdp)
        random_agent = RandomAgent(mdp.n_actions)
        assert result.proved
        assert result.coverage == 1
        assert "any number of steps, from every initial state" in result.basis
        assert evaluate(gym.make(name), random_agent, 3000).unsafe_episodes > 0
        for agent in (result.guard(random_agent), build_adversarial_policy(mdp, result)):
            for unlucky in (False, True):
                assert evaluate(gym.make(name, unlucky=unlucky), agent, 3000).unsafe_episodes == 0

    @pytest.mark.parametrize("parameters", [{"unsafe_half_width": 0.002}, {"spike_width": 0.0003}])
    def test_failure_that_samples_miss_is_excluded_or_reported(self, parameters):
        mdp = abstract(env := make_tank(**parameters))
        policy = solve(mdp)
        assert policy.proved == shield(mdp).proved == (shield(mdp).coverage == 1)
        assert not policy.proved or evaluate(env, policy, 20_000).unsafe_rate == 0

    def test_policy_states_its_horizon_and_arguments(self, cached_mdp):
        policy = solve(cached_mdp(WALK, "coarse"), horizon=7)
        assert policy.proved
        assert "no failure in 7 steps" in repr(policy)
        assert "eps=0.04" in repr(policy)
        assert not solve(cached_mdp(WALK, "coarse"), risk=0.05).proved

    def test_possible_start_outside_winning_region_prevents_proof(self):
        p = np.zeros((2, 1, 6))
        p[0, 0, 0] = p[1, 0, 2] = 1
        mdp = replace(from_dense(p, 0), proved=True)
        covered, uncovered = (np.arange(6) < count for count in (1, 2))
        assert shield(replace(mdp, possible_starts=covered)).proved
        assert not shield(mdp).proved
        result = shield(replace(mdp, possible_starts=uncovered))
        assert not result.proved
        assert result.coverage < 1
        assert "Partly proved" in result.basis

    @pytest.mark.parametrize(
        "name", ["BouncingBall-v0", "DCDCBoostConverter-v0", "OilPump-v0", "Spiral-v0"]
    )
    def test_coarse_grid_is_not_proved_but_its_policy_is_safe(self, cached_mdp, name):
        policy = solve(cached_mdp(name, "coarse"))
        assert not policy.proved
        assert "too coarse" in repr(policy)
        assert evaluate(gym.make(name), policy, 5000).unsafe_episodes == 0

    def test_proof_does_not_cover_observation_off_lattice(self, cached_mdp):
        result = shield(cached_mdp("CruiseControl-v0"))
        assert result.covers([0, 0, 100])
        assert not result.covers([0, 0, 100.3])

    def test_python_environment_is_sampled(self):
        result = shield(abstract(GaussianTank(), Grid([Axis("level", 2, 8, 12)]), samples=64))
        assert not result.proved
        assert result.basis.startswith("Sampled")
        assert "surely" not in repr(result).lower()

    def test_kernel_without_enclosure_names_its_line(self):
        def step(p, state, action, noise):
            successor = (state[0] + 1.5 * action - math.gamma(2 + noise[0]) / 2,)
            return successor, 0.0, not is_level_safe(p, successor)

        kernel = replace(NormalTankEnv.kernel, step=step)
        env = type("GammaEnv", (NormalTankEnv,), {"kernel": kernel})()
        result = shield(abstract(env, TANK_GRID, samples=16))
        assert (result.proved, result.coverage) == (False, 1)
        assert f"test_shielding.py:{step.__code__.co_firstlineno + 1}" in result.basis

    def test_guarantee_is_saved(self, cached_mdp, tmp_path):
        mdp = cached_mdp(WALK, "coarse")
        for result in (shield(mdp), solve(mdp), shield(build_normal_tank_mdp(), risk=0.01)):
            result.save(tmp_path / "saved.npz")
            assert load(tmp_path / "saved.npz").guarantee == result.guarantee
            assert pickle.loads(pickle.dumps(result)).proved


class TestGuard:
    def test_policies_and_functions_are_corrected(self, cached_mdp):
        env = gym.make(WALK)
        mdp = cached_mdp(WALK)
        always_slow = Policy.from_actions(mdp, np.zeros(mdp.n_states))
        assert evaluate(env, always_slow, 300).unsafe_rate > 0.5
        assert evaluate(env, shield(mdp).guard(always_slow), 300).unsafe_rate == 0
        assert evaluate(env, shield(mdp).guard(lambda observation: 0), 300).unsafe_rate == 0

    def test_memory_is_forwarded(self):
        env = make_delivery()
        mdp = abstract(env, samples=256, labels=DELIVERY_LABELS)
        policy = solve(mdp, 'Pmax=? [!"unsafe" U ("A" & (!"unsafe" U "B"))]')
        guarded = shield(mdp, risk=0.5, horizon=1).guard(policy)
        assert guarded.has_memory
        assert evaluate(env, guarded, 500).property_value > 0.95
        for controller in (policy, guarded):
            controller.reset()
            before = controller([5.0, 9.5])
            controller([9.0, 9.0])
            assert (before, controller([5.0, 9.5])) == (0, 1)


class TestUnboundedNoise:
    def test_nothing_is_safe_for_ever_but_policy_is_useful(self):
        mdp = build_normal_tank_mdp()
        assert (shield(mdp).proved, shield(mdp).coverage) == (False, 0)
        assert "risk=" in shield(mdp).basis
        for policy in (solve(mdp), solve(mdp, horizon=50)):
            report = evaluate(make_normal_tank(), policy, 20_000)
            assert report.unsafe_rate < 2e-4
            assert report.mean_return > -4.3 * 50  # staying at the start's level gives -5 a step

    @pytest.mark.parametrize("risk", [1e-6, 1e-3, 0.05])
    def test_risk_bounds_worst_obeying_agent(self, risk):
        result = shield(build_normal_tank_mdp(), risk=risk)
        assert (result.proved, result.risk, result.horizon) == (True, risk, 50)
        # Value iteration for the worst agent, from the normal distribution on a finer grid.
        edges = np.linspace(2, 8, 1201)
        levels = (edges[1:] + edges[:-1]) / 2
        allowed = result.allowed[result.states.locate(levels[None])[0]].T
        means = (levels + np.array([[-0.6], [0.9]]))[..., None]
        transitions = np.diff(norm.cdf(edges, means, 0.25))
        failures = (norm.cdf(2, means, 0.25) + norm.sf(8, means, 0.25))[..., 0]
        risks = np.zeros(len(levels))
        for _ in range(50):
            risks = np.where(allowed, failures + transitions @ risks, 0).max(axis=0)
        assert risk / 10 < risks[600] <= result.guarantee.worst_risk <= risk

    def test_risk_shield_restricts_cell_whose_samples_are_unsafe(self):
        env = make_jump_env(start=0.0)
        result = shield(abstract(env, Grid([Axis("x", -1, 1, 2)])), risk=0.01, horizon=5)
        assert result.proved
        assert result.allowed_actions([0.0]) == result.allowed_actions([5e-7]) == [0]

    @pytest.mark.filterwarnings("ignore:risk=")
    def test_start_outside_enclosed_periods_is_not_proved(self):
        mdp = abstract(make_jump_env(start=-20.5), Grid([Axis("x", -1, 1, 2, periodic=True)]))
        result = shield(mdp, risk=0.01, horizon=5)
        assert not result.proved
        assert "outside the enclosed boxes" in result.basis

    def test_risk_shield_works_in_shielded_env(self):
        env = ShieldedEnv(make_normal_tank(), shield(build_normal_tank_mdp(), risk=1e-6))
        env.reset(seed=0)
        steps = [env.step(0) for _ in range(50)]
        assert not any(terminated for _, _, terminated, *_ in steps)
        assert {info["shield_replaced"] for *_, info in steps} == {False, True}

    def test_unattainable_risk_is_reported(self):
        with pytest.warns(UserWarning, match="not met from every start"):
            result = shield(build_normal_tank_mdp(), risk=1e-40)
        assert (result.proved, result.coverage) == (False, 0)
        assert result.guarantee.worst_risk > 1e-40

    def test_loaded_mdp_needs_env_for_proof(self, tmp_path):
        build_normal_tank_mdp().save(tmp_path / "tank.npz")
        mdp = load(tmp_path / "tank.npz")
        assert "env=" in shield(mdp, risk=0.01).basis
        assert not shield(mdp, risk=0.01).proved
        assert shield(mdp, risk=0.01, env=make_normal_tank()).proved

    @given(st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 0.6]))
    @pytest.mark.filterwarnings("ignore:risk=")
    def test_risk_on_abstraction_matches_dense_recursion(self, seed, risk):
        p, r = create_random_dense(seed, n=8, n_actions=3, fan_out=3)
        result = shield(from_dense(p, r), risk=risk, horizon=4)
        risks = np.isin(np.arange(12), (8, 11)) * 1.0
        for _ in range(4):
            risks[:8] = np.where(result.allowed[:8], p @ risks, 0).max(axis=1)
        assert np.array_equal(result.sure, risks <= risk)

    def test_risk_shield_rejects_unlucky_env(self, cached_mdp):
        result = shield(cached_mdp(WALK, "coarse"), risk=0.01, horizon=12)
        with pytest.raises(ValueError, match="unlucky"):
            ShieldedEnv(gym.make(WALK, unlucky=True), result)

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"risk": 0}, "risk must be above 0"),
            ({"risk": 2}, "risk must be a probability"),
            ({"horizon": 5}, "horizon needs risk"),
            ({"risk": 0.1}, "risk needs a horizon"),
            ({"risk": 0.1, "horizon": 0}, "horizon must be"),
            ({"risk": 0.1, "horizon": 5, "env": gym.make(WALK, eps=0.01)}, "eps"),
        ],
    )
    def test_invalid_arguments_are_rejected(self, cached_mdp, arguments, cause):
        with pytest.raises(ValueError, match=cause):
            shield(cached_mdp(WALK, "coarse"), **arguments)
