import copy

import gymnasium as gym
import numpy as np
import pytest

import uppaal_gym
from abstraction import (
    AbstractEnv,
    AbstractVectorEnv,
    Axis,
    ConcreteEnv,
    Grid,
    ShieldedEnv,
    abstract,
    evaluate,
    shield,
)
from tests.plain import Settable

WALK = "RandomWalk-v0"


@pytest.fixture(scope="module")
def mdp(cached_mdp):
    return cached_mdp(WALK, "coarse")


@pytest.mark.parametrize(
    "make",
    [
        lambda mdp: gym.make(WALK),
        lambda mdp: AbstractEnv(mdp, "index"),
        lambda mdp: AbstractEnv(mdp, "valuations"),
        lambda mdp: ConcreteEnv(gym.make(WALK), mdp, "centre"),
    ],
)
def test_shield_replaces_forbidden_action(mdp, make):
    env, replaced = ShieldedEnv(make(mdp), shield(mdp)), 0
    for seed in range(30):
        (observation, info), done = env.reset(seed=seed), False
        while not done:
            allowed = env.allowed_actions(observation)
            assert allowed == np.flatnonzero(info["action_mask"]).tolist()
            assert allowed == np.flatnonzero(env.action_masks()).tolist() == env.allowed_actions()
            observation, reward, done, _, info = env.step(0)
            assert info["shield_sure"]
            assert info["shield_replaced"] == (0 not in allowed) == info["shield_action"]
            assert reward == (-3 if info["shield_replaced"] else -1)
            replaced += info["shield_replaced"]
    assert replaced > 30


@pytest.mark.parametrize(
    "make",
    [
        lambda mdp: uppaal_gym.make_vec(WALK, 8),
        lambda mdp: gym.make_vec(WALK, 8, "sync"),
        lambda mdp: AbstractVectorEnv(mdp, 8),
    ],
)
def test_vector_env_replaces_forbidden_actions(mdp, make):
    envs = ShieldedEnv(make(mdp), shield(mdp))
    assert isinstance(envs, gym.vector.VectorEnv)
    envs.reset(seed=0)
    ended = 0
    for _ in range(100):
        forbidden = ~envs.action_masks()[:, 0]
        _, rewards, terminated, _, info = envs.step(np.zeros(8, int))
        assert np.array_equal(info["shield_replaced"], forbidden & info["_shield_replaced"])
        assert np.array_equal(
            rewards, -1.0 * info["_shield_replaced"] - 2 * info["shield_replaced"]
        )
        assert np.array_equal(info["action_mask"], envs.action_masks())
        ended += terminated.sum()
    assert ended > 50


def test_assigned_state_outside_winning_region_is_reported(mdp):
    env = ShieldedEnv(gym.make(WALK), shield(mdp))
    env.reset(seed=0)
    env.unwrapped.state = 0.5, 0.7
    info = copy.deepcopy(env).step(0)[-1]
    assert (info["shield_replaced"], info["shield_sure"]) == (True, False)
    assert env.step_from((0.5, 0.7), 0)[1] == -3


def test_evaluate_uses_inner_safety_predicate(mdp):
    report = evaluate(ShieldedEnv(gym.make(WALK), shield(mdp)), lambda observation: 0, 200)
    assert (report.unsafe_rate, report.goal_rate) == (0, 1)


def test_incompatible_env_is_rejected(mdp, cached_mdp):
    safety_shield = shield(mdp)
    ShieldedEnv(gym.make(WALK, unlucky=True), safety_shield)
    for env, cause in [
        (gym.make(WALK, eps=0.1), r"eps is 0.1, not 0.04"),
        (uppaal_gym.make_vec(WALK, 2, eps=0.1), r"eps is 0.1, not 0.04"),
        (gym.make("BouncingBall-v0"), "made for RandomWalkEnv"),
        (gym.wrappers.NormalizeObservation(gym.make(WALK)), "NormalizeObservation"),
        (AbstractEnv(cached_mdp(WALK)), "another abstraction"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ShieldedEnv(env, safety_shield)
    with pytest.raises(gym.error.ResetNeeded):
        ShieldedEnv(gym.make(WALK), safety_shield).step(0)
    (safe := ShieldedEnv(gym.make(WALK), safety_shield)).reset()
    with pytest.raises(ValueError, match="valid actions"):
        safe.step(-1)


def test_action_space_of_env_is_kept():
    ends = (0, 4).__contains__
    moves = gym.spaces.Discrete(3, start=-1)
    env = Settable(gym.spaces.Discrete(5), 2, lambda s, a: min(max(s + a, 0), 4), ends, moves)
    env.is_safe = lambda state: not ends(state)
    safety_shield = shield(abstract(env, Grid([Axis.lattice("s", 0, 4)]), samples=1))
    safe = ShieldedEnv(env, safety_shield)
    safe.reset()
    assert safe.action_space == moves
    assert [safe.step(action)[0] for action in (1, 0, -1, -1)] == [3, 3, 2, 1]
    assert safe.allowed_actions() == safety_shield.allowed_actions(1) == [0, 1]
    assert safe.step(-1)[4]["shield_action"] in (0, 1)
    with pytest.raises(ValueError, match="not in Discrete"):
        safe.step(2)


def test_continuous_action_maps_to_nearest_sampled_value():
    env = gym.make("Pendulum-v1")
    safe = ShieldedEnv(env, shield(abstract(env, budget=10_000, progress=False)))
    safe.reset(seed=0)
    infos = [safe.step(np.array([torque]))[4] for torque in (2.0, -0.8)]
    assert [info["shield_action"].item() for info in infos] == [2, -1]
    assert [info["shield_replaced"] for info in infos] == [False, True]
