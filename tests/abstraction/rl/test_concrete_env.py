import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import stormvogel.examples
from gymnasium.utils.env_checker import check_env, data_equivalence
from stormvogel.gym_env import ActionUnavailableError, ModelEnv

import uppaal_gym
from abstraction import (
    AbstractEnv,
    AbstractVectorEnv,
    Adapter,
    Axis,
    ConcreteEnv,
    ConcreteVectorEnv,
    Grid,
    ShieldedEnv,
    abstract,
    shield,
    solve,
)
from abstraction.rl.scoring import score
from tests.models import CONTINUOUS

OBS_TYPES = "index", "valuations", "centre"


@pytest.fixture(scope="module")
def walk():
    mdp = abstract(gym.make("RandomWalk-v0"), Grid([Axis("x", 0, 1, 20), Axis("t", 0, 1, 20)]))
    return mdp, mdp.to_stormvogel()


class Ladder(gym.Env):
    """Action 1 climbs a rung, and is not allowed on rung 2, where 0 jumps off. Rung 1 is unsafe."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += 1 if self.state == 2 else int(action)
        return self.state, -1.0, self.state == 3, False, {"own": True}

    def is_safe(self, observation):
        return observation != 1

    def allowed_actions(self, observation):
        return [0] if observation == 2 else [0, 1]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_episodes_equal_real_ones_and_states_contain_observations(cached_mdp, name):
    mdp, real = cached_mdp(name, "coarse"), gym.make(name)
    concrete_env = ConcreteEnv(gym.make(name), mdp)
    concrete_env.reset(seed=4), real.reset(seed=4)
    for action in np.random.default_rng(0).integers(mdp.n_actions, size=1500):
        state, *outcome, info = concrete_env.step(action)
        observation, *expected, real_info = real.step(action)
        assert outcome == expected
        assert np.array_equal(info["observation"], observation)
        assert real_info.items() <= info.items()
        assert ("unsafe" in info["labels"]) == (not real.is_safe(observation))
        assert np.array_equal(info["action_mask"], mdp.admissible_mask[state])
        assert np.array_equal(concrete_env.action_masks(), mdp.admissible_mask[state])
        if not outcome[1] and not info["missing"]:
            point = mdp.grid.to_coordinates(observation[:, None])
            lower, upper = mdp.grid.bounds(mdp.states.cells[[state]])
            for axis, low, x, high in zip(mdp.grid.axes, lower, point, upper, strict=True):
                assert low - 1e-4 <= x <= high + 1e-4 or (axis.saturate and low == axis.low)
        if any(outcome[1:]):
            assert concrete_env.reset()[0] == mdp.state_of(real.reset()[0])


@pytest.mark.parametrize("obs_type", ["index", "valuations"])
def test_matches_stormvogel_model_env(walk, obs_type):
    _, model = walk
    model_env, concrete_env = (
        ModelEnv(model, obs_type=obs_type),
        ConcreteEnv(gym.make("RandomWalk-v0"), model, obs_type),
    )
    assert (concrete_env.observation_space, concrete_env.action_space) == (
        model_env.observation_space,
        model_env.action_space,
    )
    assert concrete_env._index_to_action == model_env._index_to_action
    for episode in range(30):
        (observation, info), terminated = concrete_env.reset(seed=episode), False
        assert (observation, info["state"]) == (model_env.reset()[0], model.initial_state)
        while not terminated:
            before, action = info["state"], concrete_env.np_random.integers(2)
            observation, reward, terminated, _, info = concrete_env.step(action)
            state = info["state"]
            assert observation == model_env._encode_obs(state)
            assert info["labels"] == list(state.labels)
            if not info["missing"]:
                assert model.rewards[0].get_state_reward(state) == reward
                step = before.get_outgoing_transitions(model_env._index_to_action[action])
                assert state in [target for _, target in step]
        assert info["labels"] in (["goal"], ["unsafe"])


@pytest.mark.parametrize("obs_type", OBS_TYPES)
def test_observation_equals_that_of_abstract_env(walk, obs_type):
    mdp, _ = walk
    concrete_env = ConcreteEnv(gym.make("RandomWalk-v0"), mdp, obs_type)
    concrete_env.reset(seed=0)
    observation = concrete_env.step(1)[0]
    abstract_env = AbstractEnv(
        mdp, obs_type, start=np.arange(mdp.n_states) == concrete_env.state_index
    )
    assert concrete_env.observation_space == abstract_env.observation_space
    assert data_equivalence(observation, abstract_env.reset()[0], exact=True)


@pytest.mark.parametrize("export", [False, True])
def test_unmodelled_cell_maps_to_nearest_state(export):
    grid = Grid([Axis("x", 0, 1, 20), Axis("t", 0, 1, 20)])
    mdp = abstract(gym.make("RandomWalk-v0"), grid, reachable=True)
    concrete_env = ConcreteEnv(
        gym.make("RandomWalk-v0"), mdp.to_stormvogel() if export else mdp, "centre"
    )
    for start in (0.0, 0.7), (-5, 0.0):
        concrete_env.reset(seed=0)
        concrete_env.env.unwrapped.state = start
        centre, _, _, _, info = concrete_env.step(0)
        assert info["missing"]
        assert centre in concrete_env.observation_space
        cells = mdp.states.observations(np.flatnonzero(mdp.states.keys < 400))
        distances = np.linalg.norm(np.r_[[centre], cells] - info["observation"].clip(0), axis=1)
        assert distances[0] <= distances[1:].min() + 0.1


def test_unmodelled_failure_is_labelled():
    original = gym.make("RandomWalk-v0", dt_slow=0.02, dt_fast=0.02, eps=0.02)  # is never late
    model = abstract(original, Grid([Axis("x", 0, 1, 40), Axis("t", 0, 1, 40)])).to_stormvogel()
    assert not model.state_labels["unsafe"]
    with pytest.warns(UserWarning, match="dt_slow is 0.3, not 0.02"):
        single = ConcreteEnv(gym.make("RandomWalk-v0", dt_slow=0.3), model)
    with pytest.warns(UserWarning, match="dt_slow"):
        vector = ConcreteVectorEnv(uppaal_gym.make_vec("RandomWalk-v0", 4, dt_slow=0.3), model)
    for concrete_env in single, vector:
        result = score(concrete_env, lambda observation: 0 * observation, 10)
        assert result.unsafe_episodes == result.outside_episodes == 10


@pytest.mark.parametrize("export", [False, True])
def test_python_env_rejects_unavailable_action(export):
    mdp = abstract(Ladder())
    concrete_env = ConcreteEnv(Ladder(), mdp.to_stormvogel() if export else mdp)
    concrete_env.reset()
    assert concrete_env.step(1)[4]["labels"] == ["unsafe"]
    info = concrete_env.step(1)[4]
    assert (info["observation"], info["action_mask"].tolist(), info["own"]) == (2, [1, 0], True)
    with pytest.raises(ActionUnavailableError):
        concrete_env.step(1)
    _, _, terminated, _, info = concrete_env.step(0)
    assert (terminated, info["labels"]) == (True, ["goal"])


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("RandomWalk-v0", True),
        ("BouncingBall-v0", False),
        ("FrozenLake-v1", False),
        ("Pendulum-v1", False),
    ],
)
def test_vector_env_equals_sync_vector_of_single_envs(cached_mdp, walk, name, export):
    if name.endswith("v0"):
        model, envs = (
            walk[1] if export else cached_mdp(name, "coarse"),
            uppaal_gym.make_vec(name, 6),
        )
    else:
        axes = [
            Axis("cos_theta", -1, 1, 3),
            Axis("sin_theta", -1, 1, 3),
            Axis("theta_dot", -8, 8, 4),
        ]
        model = abstract(
            gym.make(name), Grid(axes) if "Pend" in name else None, samples=16, workers=1
        )
        envs = gym.make_vec(name, 6, "sync")
    native = ConcreteVectorEnv(envs, model, "valuations")
    sync = gym.vector.SyncVectorEnv([lambda: ConcreteEnv(gym.make(name), model, "valuations")] * 6)
    assert data_equivalence(native.reset(seed=1)[0], sync.reset(seed=1)[0], exact=True)
    for i, actions in enumerate(np.random.default_rng(0).integers(2, size=(420, 6))):
        (*actual, info), (*expected, expected_info) = native.step(actions), sync.step(actions)
        assert data_equivalence(actual, expected, exact=True)
        assert list(map(list, info["labels"])) == expected_info["labels"].tolist()
        for key in "state", "missing", "action_mask", "observation":
            assert np.array_equal(info[key], expected_info[key])
        assert native.state_index.tolist() == list(sync.get_attr("state_index"))
        if i % 50 == 7:
            some = [e.reset(options={"reset_mask": np.arange(6) < 2})[0] for e in (native, sync)]
            assert data_equivalence(*some, exact=True)


def test_shield_applies_to_every_env_type(cached_mdp):
    mdp, env = cached_mdp("RandomWalk-v0", "coarse"), gym.make("RandomWalk-v0")
    safe, envs = shield(mdp), uppaal_gym.make_vec(env, 50)
    singles = AbstractEnv(mdp), ConcreteEnv(env, mdp), ConcreteEnv(env, mdp.to_stormvogel())
    for side in *singles, AbstractVectorEnv(mdp, 50), ConcreteVectorEnv(envs, mdp):
        assert score(side, lambda state: 0 * state, 50).unsafe_episodes > 40
        assert score(ShieldedEnv(side, safe), lambda state: 0 * state, 50).goal_episodes == 50


@pytest.mark.filterwarnings("error::UserWarning")
def test_passive_wrapper_is_accepted_and_observation_wrapper_warns():
    env = Adapter(gym.make("FrozenLake-v1"), actions=[2, 1])
    mdp = abstract(env, samples=16, workers=1)
    assert ConcreteEnv(gym.Wrapper(env), mdp).reset()[0] == mdp.state_of(0)
    with pytest.warns(UserWarning, match="TransformObservation"):
        ConcreteEnv(gym.wrappers.TransformObservation(env, lambda s: 15 - s, None), mdp)
    with pytest.raises(ValueError, match="the list of actions"):
        ConcreteEnv(Adapter(gym.make("FrozenLake-v1"), actions=[1, 2]), mdp)


def test_incompatible_arguments_are_rejected(walk):
    mdp, model = walk
    env = gym.make("RandomWalk-v0")
    with pytest.raises(ValueError, match="not one that"):
        ConcreteEnv(env, stormvogel.examples.create_lion_mdp())
    for each in mdp, model:
        with pytest.raises(ValueError, match="made for RandomWalkEnv"):
            ConcreteEnv(gym.make("BouncingBall-v0"), each)
    with pytest.raises(TypeError, match="step_from"):
        ConcreteEnv(mdp, env)
    with pytest.raises(ValueError, match="make_vec"):
        ConcreteVectorEnv(env, mdp)
    with pytest.raises(gym.error.ResetNeeded):
        ConcreteEnv(env, mdp).step(0)


def test_copy_continues_episode_independently(cached_mdp):
    concrete_env = ConcreteEnv(
        gym.make("CruiseControl-v0", max_episode_steps=5), cached_mdp("CruiseControl-v0", "coarse")
    )
    concrete_env.reset(seed=0)
    envs = copy.deepcopy(concrete_env), pickle.loads(pickle.dumps(concrete_env)), concrete_env
    runs = [[env.step(0)[:4] for _ in range(5)] for env in envs]
    assert runs[0] == runs[1] == runs[2]
    assert [step[3] for step in runs[0]] == [False] * 4 + [True]


@pytest.mark.parametrize("obs_type", OBS_TYPES)
def test_passes_gymnasium_env_checker(walk, obs_type):
    for model in walk:
        check_env(ConcreteEnv(gym.make("RandomWalk-v0"), model, obs_type), skip_render_check=True)


@pytest.mark.parametrize("obs_type", OBS_TYPES)
def test_stable_baselines_accepts_both_sides(walk, obs_type):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(AbstractEnv(walk[0], obs_type))
    for model in walk:
        checker.check_env(ConcreteEnv(gym.make("RandomWalk-v0"), model, obs_type))


@pytest.mark.parametrize("name", ["CruiseControl-v0", "RandomWalk-v0"])
def test_both_sides_agree_under_one_policy(cached_mdp, name):
    mdp, n = cached_mdp(name), 4000
    act = solve(mdp).actions.take
    sides = AbstractVectorEnv(mdp, n), ConcreteVectorEnv(uppaal_gym.make_vec(name, n), mdp)
    model, real = (score(side, act, n) for side in sides)
    for mean, std in ("mean_return", "return_std"), ("mean_length", "length_std"):
        margin = 2.58 * np.hypot(getattr(model, std), getattr(real, std)) / n**0.5
        assert (
            abs(getattr(model, mean) - getattr(real, mean))
            <= 0.02 * abs(getattr(real, mean)) + margin
        )
