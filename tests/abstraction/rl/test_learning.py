import random
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stormvogel.gym_env import ModelEnv

import uppaal_gym
from abstraction import (
    AbstractEnv,
    AbstractVectorEnv,
    Axis,
    ConcreteEnv,
    ConcreteVectorEnv,
    Grid,
    abstract,
    evaluate,
    q_learning,
    train,
)
from abstraction.formats.entry_rewards import split_states_by_reward
from abstraction.rl.scoring import score
from abstraction.rl.training import compute_default_penalty
from tests.models import CONTINUOUS, create_random_dense, from_dense


def compute_optimal_q(p, r, discount):
    values = np.zeros(p.shape[2])
    for _ in range(500):
        q = (p * (r + discount * values)).sum(axis=2)
        values[: len(p)] = q.max(axis=1)
    return q


@pytest.mark.parametrize("seed", range(4))
def test_q_converges_to_value_iteration_with_truncated_episodes(seed):
    p, r = create_random_dense(seed, n=5, n_actions=3, fan_out=3)
    mdp = from_dense(p, r, start=np.full(5, 0.2), time_limit=2)
    learner = q_learning(AbstractVectorEnv(mdp, 64), 400_000, discount=0.8, exploration=1)
    assert learner.q[:5] == pytest.approx(compute_optimal_q(p, r, 0.8), abs=0.25)
    assert learner.visits.sum() == learner.steps


def test_learner_respects_masks_and_seed():
    p, r = create_random_dense(0, n=5, n_actions=3, fan_out=3)
    p[:, 0] = 0
    mdp = from_dense(p, r, start=np.full(5, 0.2), time_limit=9)
    first, again, other = (q_learning(AbstractEnv(mdp), 500, seed=seed) for seed in (1, 1, 2))
    assert 0 not in first(np.arange(5))
    assert np.array_equal(first.q, again.q)
    assert not np.array_equal(first.q, other.q)


def test_policy_learnt_on_model_env_transfers():
    env = gym.make("RandomWalk-v0")
    model = abstract(env, Grid([Axis("x", 0, 1, 25), Axis("t", 0, 1, 25)])).to_stormvogel()
    random.seed(0)  # which `ModelEnv` draws from
    agent = q_learning(ModelEnv(model), 100_000)
    real = ConcreteVectorEnv(uppaal_gym.make_vec(env, 20_000), model)
    assert score(real, agent, 20_000).return_interval[0] >= -14.3


def test_learner_runs_on_concrete_and_gymnasium_envs():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    for env in lake, ConcreteEnv(lake, abstract(lake, samples=2, workers=1)):
        assert score(env, q_learning(env, 20_000, exploration=1), 3).mean_return == 1


def test_learner_rejects_invalid_arguments():
    mdp = from_dense(*create_random_dense(0))
    with pytest.raises(ValueError, match="obs_type='index'"):
        q_learning(AbstractEnv(mdp, "centre"), 1)
    with pytest.raises(ValueError, match="discount must be from 0 to 1"):
        q_learning(AbstractEnv(mdp), 1, discount=2)
    with pytest.raises(ValueError, match="states and actions"):
        q_learning(AbstractEnv(mdp), 1).learn(gym.make("FrozenLake-v1"), 1)
    with pytest.raises(ValueError, match="NEXT_STEP"):
        q_learning(
            SyncVectorEnv([lambda: AbstractEnv(mdp)], autoreset_mode=AutoresetMode.SAME_STEP), 1
        )


def create_early_exit_mdp(sink):
    """Going on costs 1 a step, for 10 steps. Action 1 ends it for nothing, in the sink `sink`."""
    p = np.zeros((1, 2, 5))
    p[0, 0, 0] = p[0, 1, sink] = 1
    return from_dense(p, -1.0 * (np.arange(5) == 0), time_limit=10)


@pytest.mark.parametrize("sink", [1, 4], ids=["unsafe", "outside"])
def test_default_penalty_makes_failure_suboptimal(sink):
    mdp = create_early_exit_mdp(sink)
    training = train(mdp, 50_000)
    assert training.policy.actions[0] == training.optimum.actions[0] == 0
    assert training.curve[-1].score.mean_return == -10
    assert train(mdp, 50_000, discount=0.99).policy.actions[0] == 0
    underpenalised = train(mdp, 50_000, failure_penalty=3)
    assert underpenalised.policy.actions[0] == underpenalised.optimum.actions[0] == 1
    assert (
        underpenalised.curve[-1].score.mean_return
        == underpenalised.optimum.prediction.mean_return
        == 0
    )
    assert compute_default_penalty(replace(mdp, rewards=0 * mdp.rewards)) > 0


@pytest.mark.parametrize("n", [None, 7])
def test_score_counts_whole_episodes(n):
    def side(mdp):
        return AbstractEnv(mdp) if n is None else AbstractVectorEnv(mdp, n)

    staying = score(side(create_early_exit_mdp(1)), lambda state: 0 * state, 10)
    assert (staying.episodes, staying.mean_return, staying.mean_length) == (10, -10, 10)
    assert (
        score(side(create_early_exit_mdp(1)), lambda state: 0 * state, 2, steps=4).mean_length == 4
    )
    for sink, counts in (1, (10, 0, 0)), (2, (0, 10, 0)), (3, (0, 0, 0)), (4, (10, 0, 10)):
        result = score(side(create_early_exit_mdp(sink)), lambda state: 0 * state + 1, 10)
        assert (result.unsafe_episodes, result.goal_episodes, result.outside_episodes) == counts
    assert "10 episodes of at most 10 steps" in repr(result)


def test_converter_learns_safe_policy(cached_mdp):
    env, mdp = gym.make("DCDCBoostConverter-v0"), cached_mdp("DCDCBoostConverter-v0", "coarse")
    training = train(mdp, 8_000_000, failure_penalty=env.unwrapped.failure_penalty)
    report = evaluate(env, training.policy, 2000)
    assert report.unsafe_rate <= 0.01
    assert report.mean_return > -17


@pytest.mark.parametrize("name", CONTINUOUS)
def test_each_environment_is_ready_for_learning(cached_mdp, name):
    assert gym.make(name).unwrapped.failure_penalty > 0
    assert len(split_states_by_reward(cached_mdp(name, "coarse")).rewards) < 25_000


@pytest.mark.parametrize("obs_type", ["index", "valuations", "centre"])
@pytest.mark.parametrize("model_env", [False, True])
def test_policy_of_reproduces_agent(model_env, obs_type):
    env = gym.make("RandomWalk-v0")
    mdp = abstract(env, Grid([Axis("x", 0, 1, 12), Axis("t", 0, 1, 12)]))
    concrete_env = ConcreteEnv(env, mdp.to_stormvogel() if model_env else mdp, obs_type)

    def agent(observation):
        return concrete_env.state_of(observation) % 7 % 2

    policy, taken = concrete_env.policy_of(agent), set()
    for seed in range(50):
        (observation, info), done = concrete_env.reset(seed=seed), False
        while not done:
            action = agent(observation)
            assert policy(info["observation"]) == action
            observation, _, done, _, info = concrete_env.step(action)
            taken.add(action)
    assert taken == {0, 1}
    assert mdp.tabulate(policy).prediction


def test_learner_is_rejected_on_real_observations(cached_mdp):
    learner = q_learning(AbstractEnv(cached_mdp("RandomWalk-v0", "coarse")), 10)
    with pytest.raises(ValueError, match="policy_of"):
        evaluate(gym.make("RandomWalk-v0"), learner, 2)
    with pytest.raises(ValueError, match="policy_of"):
        cached_mdp("RandomWalk-v0", "coarse").tabulate(learner)


def test_failures_count_on_either_kind_of_environment(cached_mdp):
    env, mdp = gym.make("RandomWalk-v0"), cached_mdp("RandomWalk-v0", "coarse")
    for each in env, ConcreteEnv(env, mdp), AbstractEnv(mdp):
        for play in evaluate, score:
            assert play(each, lambda observation: 0, 200).unsafe_rate > 0.9
    with pytest.raises(ValueError, match="ConcreteVectorEnv"):
        score(uppaal_gym.make_vec("RandomWalk-v0", 2), np.zeros_like)
