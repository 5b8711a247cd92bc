import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import uppaal_gym
from abstraction import (
    AbstractEnv,
    AbstractVectorEnv,
    ConcreteEnv,
    ConcreteVectorEnv,
    ShieldedEnv,
    abstract,
    evaluate,
    q_learning,
    score,
    shield,
)
from tests.systems import DELIVERY_LABELS, make_delivery

WALK = "RandomWalk-v0"
DELIVERY = 'Pmax=? [!"unsafe" U<=60 ("A" & F "B")]'


@pytest.fixture(scope="module")
def delivery_mdp():
    return abstract(make_delivery(), samples=256, labels=DELIVERY_LABELS)


@pytest.fixture(scope="module")
def walk_mdp():
    labels = {"late": "t > 0.61", "arrived": "x >= 1", "narrow": "abs(x - 0.5) < 0.008"}
    return abstract(gym.make(WALK), "coarse", samples=64, labels=labels)


def test_q_learning_of_temporal_task_transfers_to_real_env(delivery_mdp):
    agent = q_learning(AbstractVectorEnv(delivery_mdp, 256, property=DELIVERY), 2_000_000)
    real_envs = uppaal_gym.make_vec(make_delivery(), 1000)
    concrete_envs = ConcreteVectorEnv(real_envs, delivery_mdp, property=DELIVERY)
    result = score(concrete_envs, agent, 2000)
    assert result.mean_return >= 0.95
    report = evaluate(make_delivery(), concrete_envs.policy_of(agent), 2000)
    assert report.property_value == pytest.approx(result.mean_return, abs=0.025)


@pytest.mark.parametrize(
    ("text", "compute_return"),
    [
        ("Pmax=? [F x >= 1]", lambda run: (run[:, 0] >= 1).any()),
        ('Pmin=? [F "narrow"]', lambda run: -1 * (abs(run[:, 0] - 0.5) < 0.008).any()),
        ('Pmax=? [G !"late"]', lambda run: (run[:, 1] <= 0.61).all()),
        ('Pmax=? [F<=7 "end"]', lambda run: len(run) <= 8),
        ('Pmax=? [!"late" U<=8 "arrived"]', lambda run: len(run) <= 9 and run[-2, 1] <= 0.61),
    ],
)
def test_return_is_satisfaction_by_real_observations(walk_mdp, text, compute_return):
    env = ConcreteEnv(gym.make(WALK), walk_mdp, property=text)
    real_env = gym.make(WALK)
    returns = []
    for seed in range(120):
        actions = np.random.default_rng(seed).random(30) < seed / 120
        run = [real_env.reset(seed=seed)[0]]
        for action in actions:
            observation, _, terminated, _, _ = real_env.step(int(action))
            run.append(observation)
            if terminated:
                break
        env.reset(seed=seed)
        for action in actions:
            _, reward, terminated, _, _ = env.step(int(action))
            if terminated:
                break
            assert reward == 0
        assert reward == compute_return(np.array(run, float))
        returns.append(reward)
    assert len(set(returns)) == 2


def test_safety_formula_is_satisfied_at_time_limit(walk_mdp):
    env = AbstractEnv(walk_mdp, time_limit=2, property='Pmax=? [G !"late"]')
    env.reset(seed=0)
    assert [env.step(1)[1:4] for _ in range(2)] == [(0, False, False), (1, True, True)]


@pytest.mark.parametrize("obs_type", ["index", "valuations", "centre"])
@pytest.mark.parametrize("side", ["abstract", "concrete"])
def test_vector_env_equals_single_envs(walk_mdp, side, obs_type):
    options = {"obs_type": obs_type, "property": 'Pmax=? [F ("late" & X "late")]'}
    if side == "abstract":
        envs = AbstractVectorEnv(walk_mdp, 4, **options)
        env = AbstractEnv(walk_mdp, **options)
    else:
        envs = ConcreteVectorEnv(uppaal_gym.make_vec(WALK, 4), walk_mdp, **options)
        env = ConcreteEnv(gym.make(WALK), walk_mdp, **options)
    singles = gym.vector.SyncVectorEnv([lambda: copy.deepcopy(env)] * 4)
    assert envs.observation_space == singles.observation_space
    assert data_equivalence(envs.reset(seed=0)[0], singles.reset(seed=0)[0])
    # A real copy that ends early takes one discarded step, so later episodes have other noise.
    step_count = 40 if side == "abstract" else 7
    total = 0
    for _ in range(step_count):
        actual, expected = (each.step(np.zeros(4, int))[:4] for each in (envs, singles))
        assert actual[0] in envs.observation_space
        assert data_equivalence(actual, expected)
        total += actual[1].sum()
    assert total >= 4


def test_shield_applies_to_env_with_property(walk_mdp):
    env = AbstractEnv(walk_mdp, property='Pmax=? [F "goal"]')
    assert score(ShieldedEnv(env, shield(walk_mdp)), lambda _: 0, 20).mean_return == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"property": 'Pmax=? [G F "late"]'}, "G"),
        ({"property": 'Pmax=? [F "missing"]'}, "missing"),
        ({"property": 'Rmin=? [F "goal"]'}, "must be a probability"),
        ({"property": 'Pmax=? [F "goal"]', "failure_penalty": 1}, "failure_penalty"),
    ],
)
def test_unsupported_property_is_rejected(walk_mdp, options, message):
    with pytest.raises(ValueError, match=message):
        AbstractEnv(walk_mdp, **options)
