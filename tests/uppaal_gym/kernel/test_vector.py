import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from uppaal_gym import make_vec

WALK = "RandomWalk-v0"


def test_async_workers_are_independent_and_match_native_vector_env():
    native = make_vec(WALK, 2)
    workers = gym.make_vec(WALK, 2, "async", {"context": "spawn"})
    try:
        workers.reset()
        first, second = workers.step([0, 0])[0]
        assert (first != second).all()
        assert data_equivalence(native.reset(seed=1), workers.reset(seed=1), exact=True)
        for _ in range(20):
            assert data_equivalence(native.step([0, 1]), workers.step([0, 1]), exact=True)
        assert workers.call("is_safe", (0, 1)) == (False, False)
    finally:
        workers.close()


def test_step_after_truncation_resets():
    envs = make_vec(WALK, 2, max_episode_steps=2, unlucky=True)
    envs.reset()
    envs.step([1, 1])
    assert envs.step([1, 1])[3].all()
    observations, *rest, _ = envs.step([1, 1])
    assert not np.any(observations)
    assert not np.any(rest)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_copy_continues_identically(clone):
    envs = make_vec(WALK, 3)
    envs.reset(seed=0)
    envs.step([0, 1, 0])
    duplicate = clone(envs)
    for _ in range(20):
        assert data_equivalence(duplicate.step([1, 0, 0]), envs.step([1, 0, 0]), exact=True)


def test_make_vec_accepts_instance_and_supports_wrappers():
    env = gym.make(WALK, unlucky=True, max_episode_steps=3)
    env.dx_slow = 0.29
    envs = gym.wrappers.vector.RecordEpisodeStatistics(make_vec(env, 2))
    envs.reset()
    for _ in range(3):
        observations, *_, info = envs.step(np.array([0, 1]))
    assert observations[0, 0] == 0.75
    assert info["episode"]["r"].tolist() == [-3, -9]


def test_frames_equal_those_of_single_environments():
    kwargs = {"id": "BouncingBall-v0", "num_envs": 2, "render_mode": "rgb_array"}
    native = make_vec(**kwargs)
    sync = gym.make_vec(**kwargs)
    for envs in (native, sync):
        envs.reset(seed=0)
        envs.step([0, 1])
    assert data_equivalence(native.render(), sync.render(), exact=True)


def test_render_before_reset_raises():
    with pytest.raises(gym.error.ResetNeeded):
        make_vec(WALK, 2, render_mode="rgb_array").render()


def test_invalid_input_is_rejected():
    envs = make_vec(WALK, 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    scaled = gym.wrappers.TransformReward(gym.make(WALK), abs)
    for call, cause in (
        (lambda: envs.step([0]), "actions must be 2 integers"),
        (lambda: envs.step([0, -1]), "invalid action -1"),
        (lambda: envs.step([0, np.nan]), "invalid action nan"),
        (lambda: envs.reset(seed=[1]), "got 1 seeds for 2"),
        (lambda: envs.reset(options={"reset_mask": [1, 0]}), "reset_mask must be 2 booleans"),
        (lambda: make_vec(WALK, 0), "num_envs must be"),
        (lambda: make_vec(WALK, render_mode="human"), "opens no window"),
        (lambda: make_vec("CartPole-v1"), "use gymnasium.make_vec"),
        (lambda: make_vec(scaled), "use gymnasium.make_vec"),
        (lambda: make_vec(gym.make(WALK), eps=0), "eps cannot be applied"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(AttributeError, match="pass eps to make_vec"):
        envs.eps = 0
