"""A model, policy or shield meets an environment other than its own, at each entry point."""

import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector

import uppaal_gym
from abstraction import (
    AbstractEnv,
    Adapter,
    Axis,
    ConcreteEnv,
    ConcreteVectorEnv,
    Grid,
    ShieldedEnv,
    abstract,
    evaluate,
    load,
    score,
    shield,
    solve,
)
from tests.systems import GaussianTank, make_tank

WALK = "RandomWalk-v0"
TANK_GRID = Grid([Axis("level", 2, 8, 30)])


@pytest.fixture(scope="module")
def walk_mdp(cached_mdp):
    return cached_mdp(WALK, "coarse")


@pytest.fixture(scope="module")
def walk_shield(walk_mdp):
    return shield(walk_mdp)


@pytest.fixture(scope="module")
def python_mdp():
    return abstract(GaussianTank(), TANK_GRID, samples=16, workers=1)


def test_saved_results_reject_edited_kernel(tmp_path):
    mdp = abstract(make_tank())
    for name, result in ("shield", shield(mdp)), ("policy", solve(mdp)):
        result.save(tmp_path / name)
    ShieldedEnv(make_tank(), load(tmp_path / "shield"))
    assert evaluate(make_tank(), load(tmp_path / "policy"), 10).prediction

    edited = make_tank(max_leak=1.4)
    with pytest.raises(ValueError, match="the step from"):
        ShieldedEnv(edited, load(tmp_path / "shield"))
    with pytest.warns(UserWarning, match="the step from"):
        ConcreteEnv(edited, mdp)
    with pytest.raises(ValueError, match="the step from"):
        ShieldedEnv(AbstractEnv(abstract(edited)), load(tmp_path / "shield"))
    report = evaluate(edited, load(tmp_path / "policy"), 10)
    assert report.prediction is None
    assert "the step from" in str(report)


def test_edit_of_random_python_env_is_noticed(python_mdp):
    def create_variant(step_from):
        return type("GaussianTank", (GaussianTank,), {"step_from": step_from})()

    def step_with_other_draws(self, observation, action):
        random.random()
        return GaussianTank.step_from(self, observation, action)

    def step_with_larger_leak(self, observation, action):
        return GaussianTank.step_from(self, observation - 0.15, action)

    safety_shield = shield(python_mdp)
    ShieldedEnv(create_variant(step_with_other_draws), safety_shield)
    with pytest.raises(ValueError, match="the step from"):
        ShieldedEnv(create_variant(step_with_larger_leak), safety_shield)


def test_different_safety_predicates_are_distinguished():
    def create_env(limit):
        return Adapter(GaussianTank(), is_safe=lambda observation: 2 <= observation[0] <= limit)

    mdp = abstract(create_env(7), TANK_GRID, samples=16, workers=1)
    assert evaluate(create_env(7), solve(mdp), 2).prediction
    assert evaluate(create_env(6.99), solve(mdp), 2).prediction is None
    with pytest.raises(ValueError, match=r"is_safe at \(6\.99"):
        ShieldedEnv(create_env(6.99), shield(mdp))


def test_asynchronous_env_is_compared(walk_shield):
    envs = gym.make_vec(WALK, 2, vectorization_mode="async")
    try:
        shielded_envs = ShieldedEnv(envs, walk_shield)
        shielded_envs.reset(seed=0)
        envs.set_attr("eps", [0.04, 0.1])
        for use in (shielded_envs.reset, lambda: ShieldedEnv(envs, walk_shield)):
            with pytest.raises(ValueError, match=r"eps is 0\.1"):
                use()
    finally:
        envs.close()


def test_every_member_of_vector_env_is_compared(walk_shield):
    envs = SyncVectorEnv([lambda: gym.make(WALK), lambda: gym.make(WALK, dx_slow=0.09)])
    with pytest.raises(ValueError, match="dx_slow"):
        ShieldedEnv(envs, walk_shield)


@pytest.mark.parametrize("form", ["single", "concrete", "sync"])
def test_parameter_assigned_after_wrapping_is_rejected(walk_mdp, walk_shield, form):
    env = gym.make(WALK)
    outer = {
        "single": lambda: env,
        "concrete": lambda: ConcreteEnv(env, walk_mdp),
        "sync": lambda: SyncVectorEnv([lambda: env]),
    }[form]()
    shielded_env = ShieldedEnv(outer, walk_shield)
    action = [0] if form == "sync" else 0
    shielded_env.reset(seed=0)
    env.unlucky = True
    shielded_env.step(action)
    env.eps = 0.1
    for _ in range(2):
        with pytest.raises(ValueError, match="eps"):
            shielded_env.step(action)


def test_attribute_of_python_env_assigned_after_wrapping_is_rejected():
    env = gym.make("MountainCar-v0")
    grid = Grid([Axis("position", -1.2, 0.6, 5), Axis("velocity", -0.07, 0.07, 5)])
    shielded_env = ShieldedEnv(env, shield(abstract(env, grid, samples=2, workers=1)))
    shielded_env.reset(seed=0)
    shielded_env.force *= 2
    with pytest.raises(ValueError, match="the step from"):
        shielded_env.step(0)


@pytest.mark.parametrize(
    "wrap",
    [lambda envs: vector.TransformAction(envs, lambda a: 1 - a), vector.NormalizeObservation],
)
def test_vector_wrapper_that_changes_actions_or_observations_is_rejected(
    walk_mdp, walk_shield, wrap
):
    envs = vector.RecordEpisodeStatistics(wrap(uppaal_gym.make_vec(WALK, 4)))
    for wrapper, model in (ShieldedEnv, walk_shield), (ConcreteVectorEnv, walk_mdp):
        with pytest.raises(ValueError, match=type(envs.env).__name__):
            wrapper(envs, model)
        wrapper(vector.NormalizeReward(envs.unwrapped), model).reset(seed=0)


def test_action_wrapper_around_abstract_env_is_rejected(walk_mdp, walk_shield):
    env = gym.wrappers.TransformAction(AbstractEnv(walk_mdp), lambda action: 1 - action, None)
    with pytest.raises(ValueError, match="TransformAction"):
        ShieldedEnv(env, walk_shield)


def test_sync_vector_of_abstract_envs_is_shielded(walk_mdp, walk_shield):
    envs = SyncVectorEnv([lambda: AbstractEnv(walk_mdp)] * 4)
    assert score(ShieldedEnv(envs, walk_shield), np.zeros_like, 20).goal_rate == 1


def test_autoreset_mode_is_read_from_instance(walk_mdp):
    envs = SyncVectorEnv([lambda: AbstractEnv(walk_mdp)], autoreset_mode=AutoresetMode.SAME_STEP)
    envs.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # as another instance leaves it
    with pytest.raises(ValueError, match="SAME_STEP"):
        score(envs, np.ones_like, 2)


@pytest.mark.parametrize("wrapper_name", ["shielded", "concrete"])
def test_wrapper_forwards_assignments(walk_mdp, walk_shield, wrapper_name):
    env = gym.make(WALK)
    is_shielded = wrapper_name == "shielded"
    wrapper = ShieldedEnv(env, walk_shield) if is_shielded else ConcreteEnv(env, walk_mdp)
    wrapper.reset(seed=0)
    wrapper.state = (0.5, 0.25)
    wrapper.unlucky = True
    assert tuple(env.state) == tuple(wrapper.state) == (0.5, 0.25)
    assert env.unlucky
    assert is_shielded or wrapper.state_index == walk_mdp.state_of((0.5, 0.25))
    with pytest.raises(AttributeError, match="epsilon"):
        wrapper.epsilon = 0.1
