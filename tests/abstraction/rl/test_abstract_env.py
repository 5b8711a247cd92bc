import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from stormvogel.gym_env import ActionUnavailableError, ModelEnv

from abstraction import AbstractEnv, AbstractVectorEnv
from abstraction.rl.alias_sampling import AliasTable
from tests.models import create_random_dense, from_dense

OBS_TYPES = "index", "valuations", "centre"


def create_branching_mdp(**options):
    """From 0, action 0 goes to 1, or crashes, and only a corner leads to the goal. State 1 has only
    action 1, which leaves the grid."""
    p, r = np.zeros((2, 2, 2, 6))
    p[0, 0, [1, 2]], r[0, 0, [1, 2, 3]] = (0.75, 0.25), (-1, -1000, 7)
    p[0, 1, 0] = p[1, 1, 5] = 1
    return from_dense(p, r, corners=r == 7, **options)


@given(st.lists(st.sampled_from([0, 1e-12, 0.1, 1 / 3, 1, 7]), min_size=1, max_size=40).filter(any))
def test_alias_table_reproduces_weights(weights):
    n, p = len(weights), np.zeros((1, 1, len(weights) + 4))
    mdp = from_dense(
        np.repeat(np.r_[weights, 0, 0, 0, 0][None, None] / sum(weights), n, axis=0),
        0,
        corners=np.repeat(p + (np.arange(n + 4) < n), n, axis=0) > 0,
    )
    buckets = AliasTable.from_mdp(mdp).buckets[:n]
    mass = buckets["threshold"] + np.bincount(
        buckets["alias"], 1 - buckets["threshold"].astype(float), n
    )
    assert mass / n == pytest.approx(np.divide(weights, sum(weights)), rel=1e-5, abs=0)


def test_step_samples_transition_with_its_reward():
    env, crashes = AbstractEnv(create_branching_mdp()), 0
    env.reset(seed=0)
    for _ in range(4000):
        env.reset()
        state, reward, terminated, truncated, info = env.step(0)
        assert (state, reward, terminated, info["labels"]) in (
            (1, -1, False, []),
            (2, -1000, True, ["unsafe"]),
        )
        assert not truncated
        assert info["state"] == env.state_index == state
        crashes += terminated
    assert binomtest(crashes, 4000, 0.25).pvalue > 1e-3


def test_reset_samples_initial_distribution():
    mdp = from_dense(*create_random_dense(0), start=[0.1, 0, 0.6, 0.3])
    states, _ = AbstractVectorEnv(mdp, 20_000).reset(seed=0)
    assert np.bincount(states) / 20_000 == pytest.approx([0.1, 0, 0.6, 0.3], abs=0.01)
    assert 1 not in states
    assert AbstractEnv(mdp, start=np.arange(8) == 1).reset()[0] == 1


def test_episode_is_truncated_at_time_limit():
    for env, limit in (
        (AbstractEnv(create_branching_mdp(time_limit=3)), 3),
        (AbstractEnv(create_branching_mdp(), time_limit=2), 2),
    ):
        for _ in range(2):
            env.reset()
            assert [env.step(1)[3] for _ in range(limit)] == [False] * (limit - 1) + [True]


def test_leaving_grid_incurs_failure_penalty():
    env = AbstractEnv(create_branching_mdp(), failure_penalty=50, start=np.arange(6) == 1)
    env.reset()
    _, reward, terminated, _, info = env.step(1)
    assert (reward, terminated, info["labels"]) == (-50, True, ["outside"])
    assert env.step(1)[1] == 0


def test_masks_and_unavailable_actions():
    start = np.arange(6) == 1
    env, envs = (
        AbstractEnv(create_branching_mdp(), start=start),
        AbstractVectorEnv(create_branching_mdp(), 3, start=start),
    )
    mask = env.reset()[1]["action_mask"]
    assert env.action_masks().tolist() == [False, True]
    assert env.action_space.sample(mask=mask) == 1
    assert envs.reset()[1]["action_mask"].tolist() == envs.action_masks().tolist() == [[0, 1]] * 3
    with pytest.raises(ActionUnavailableError, match=r"action 0 \(a0\) is not available"):
        env.step(0)
    with pytest.raises(ActionUnavailableError):
        envs.step([1, 0, 1])
    assert envs.step([1, 1, 1])[2].all()


@pytest.mark.parametrize("action", [-1, 2, 0.5, "a0", None, [0, 1]])
def test_invalid_actions_are_rejected(action):
    env = AbstractEnv(create_branching_mdp())
    env.reset()
    with pytest.raises(ValueError, match="invalid action"):
        env.step(action)
    assert env.step(np.array([1]))[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "center"}, "'centre'"),
        ({"failure_penalty": -1}, "0 or more"),
        ({"time_limit": 0}, "time_limit"),
        ({"start": [1]}, "each of the 6 states"),
        ({"start": np.zeros(6)}, "one above 0"),
        ({"start": np.ones(6)}, "the terminal state 'unsafe'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        AbstractEnv(create_branching_mdp(), **options)


def test_requires_mdp_and_reset():
    with pytest.raises(TypeError, match=r"abstract\(env\)"):
        AbstractEnv(create_branching_mdp().to_stormvogel())
    for env, action in (
        (AbstractEnv(create_branching_mdp()), 0),
        (AbstractVectorEnv(create_branching_mdp(), 2), [0, 0]),
    ):
        with pytest.raises(gym.error.ResetNeeded):
            env.step(action)


@pytest.mark.parametrize("obs_type", OBS_TYPES)
def test_vector_env_equals_sync_vector_of_single_envs(obs_type):
    mdp = from_dense(*create_random_dense(1, 6, 3, 3), start=[0.5, 0.25, 0.25], time_limit=4)
    native = AbstractVectorEnv(mdp, 5, obs_type, failure_penalty=9)
    sync = gym.vector.SyncVectorEnv([lambda: AbstractEnv(mdp, obs_type, failure_penalty=9)] * 5)
    assert native.observation_space == sync.observation_space
    assert data_equivalence(native.reset(seed=3)[0], sync.reset(seed=3)[0], exact=True)
    for i, actions in enumerate(np.random.default_rng(0).integers(3, size=(60, 5))):
        (*actual, info), (*expected, expected_info) = native.step(actions), sync.step(actions)
        assert data_equivalence(actual, expected, exact=True)
        assert info.keys() == expected_info.keys()
        assert list(map(list, info["labels"])) == expected_info["labels"].tolist()
        assert np.array_equal(info["action_mask"], expected_info["action_mask"])
        if i % 7 == 0:
            some = [e.reset(options={"reset_mask": np.arange(5) < 2})[0] for e in (native, sync)]
            assert data_equivalence(*some, exact=True)


def test_seed_and_copy_reproduce_episode():
    def run(env):
        return [env.step(0)[0] for _ in range(30)]

    p = np.zeros((4, 1, 8))
    p[..., :4] = 0.25
    env = AbstractEnv(from_dense(p, 0))
    env.reset(seed=1)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    first = run(env)
    assert [run(each) for each in copies] == [first, first]
    for seed in (1, 2):
        env.reset(seed=seed)
        assert (run(env) == first) == (seed == 1)


def test_valuations_and_centres_identify_cell(cached_mdp):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    envs = [AbstractEnv(mdp, obs_type) for obs_type in OBS_TYPES]
    assert [env.reset(seed=0)[0] for env in envs][2].tolist() == [0, 0]
    index, valuation, centre = seen = [env.step(1)[0] for env in envs]
    assert valuation == {"status": 0, "x": index // 50, "t": index % 50}
    assert centre == pytest.approx([(index // 50 + 0.5) / 50, (index % 50 + 0.5) / 50])
    for env, observation in zip(envs, seen, strict=True):
        env.step(0)
        assert env.state_of(observation) == index
    assert envs[0]._index_to_action == ModelEnv(mdp.to_stormvogel())._index_to_action


@pytest.mark.parametrize("obs_type", OBS_TYPES)
@pytest.mark.parametrize("name", ["BouncingBall-v0", "RandomWalk-v0"])
def test_passes_gymnasium_env_checker(cached_mdp, name, obs_type):
    check_env(AbstractEnv(cached_mdp(name, "coarse"), obs_type), skip_render_check=True)
