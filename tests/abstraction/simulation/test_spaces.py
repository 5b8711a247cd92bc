"""`Dict` and `Tuple` observations, from the metadata to files, shields and RL environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st

from abstraction import (
    AbstractEnv,
    Adapter,
    ConcreteEnv,
    ConcreteVectorEnv,
    ShieldedEnv,
    abstract,
    compress,
    evaluate,
    load,
    real_runs,
    shield,
    solve,
)
from abstraction.adapters.description import describe_env
from abstraction.simulation.spaces import REDUCTION_ADVICE
from tests.plain import Settable

LEAF_SPACES = st.sampled_from(
    [
        spaces.Discrete(5, start=-2),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(-1, 1, (2, 2), np.float32),
    ]
)


def nest_spaces(items):
    keys = st.sampled_from(["a", "a_0", "a 0", "0"])
    return st.one_of(
        st.lists(items, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(keys, items, min_size=1, max_size=3).map(spaces.Dict),
    )


@given(nest_spaces(st.recursive(LEAF_SPACES, nest_spaces, max_leaves=3)))
def test_flatten_and_restore_are_inverse(space):
    source = describe_env(Settable(space, None, None))
    batched = batch_space(space, 3)
    batched.seed(0)
    batch = batched.sample()
    points = source.flatten_batch(batch)
    assert data_equivalence(source.to_observations(points), batch, exact=True)
    for column, observation in zip(points.T, iterate(batched, batch), strict=True):
        assert np.array_equal(source.flatten(observation), column)
        assert np.array_equal(source.flatten(source.to_observation(column)), column)
    assert all(map(str.isidentifier, source.variables))
    assert len(set(source.variables)) == len(points)


class Rover(gym.Env):
    """It must travel 4 m with 3 units of fuel. A step goes 1 m for 1 unit, or coasts 0.5 m."""

    observation_space = spaces.Dict(
        pose=spaces.Tuple([spaces.Box(0, 5, (1,), np.float32), spaces.Discrete(2)]),
        fuel=spaces.Discrete(5, start=-1),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"pose": (self.np_random.uniform(0, 0.4, 1).astype(np.float32), 0), "fuel": 3}
        return self.state, {}

    def step(self, action):
        position = self.state["pose"][0] + np.float32(0.5 + 0.5 * action)
        self.state = {"pose": (position, int(action)), "fuel": self.state["fuel"] - int(action)}
        return self.state, -1.0, bool(position[0] >= 4 or self.state["fuel"] < 0), False, {}

    def is_safe(self, observation):
        return observation["fuel"] >= 0


def make_rover():
    return TimeLimit(Rover(), 20)


@pytest.fixture(scope="module", params=["sampling", "rollouts"])
def mdp(request):
    labels = {"empty": "fuel = 0", "moving": lambda obs: obs["pose"][1] == 1}
    return abstract(make_rover(), method=request.param, budget=20_000, labels=labels, workers=1)


def test_variables_are_named_after_keys(mdp, tmp_path):
    assert sorted(mdp.source.variables) == ["fuel", "pose_0", "pose_1"]
    assert mdp.grid.axis("fuel").exact
    assert mdp.labels["empty"].any()
    assert mdp.labels["moving"].any()
    assert any("pose_1" in path.read_text() for path in mdp.export(tmp_path / "rover.tra"))


def test_saved_policy_and_tree_take_structured_observations(mdp, tmp_path):
    solve(mdp).save(tmp_path / "policy.npz")
    policy = load(tmp_path / "policy.npz")
    report = evaluate(make_rover(), policy, 20)
    assert (report.mean_return, report.goal_rate, report.unsafe_rate) == (-5, 1, 0)
    empty = {"pose": (np.array([3.2]), 1), "fuel": 0}
    assert policy(empty) == compress(policy)(empty) == 0
    assert real_runs(make_rover(), policy, 1)[0].shape == (6, 3)
    with pytest.raises(ValueError, match=r"observation\['fuel'\] is missing"):
        policy({"pose": empty["pose"]})


def test_function_policy_gets_structured_observations(mdp):
    def drive(observation):
        return 1 * (observation["fuel"] > 0)

    # An MDP from rollouts lacks some choices that its own policy avoids, and `drive` takes those.
    solved = solve(mdp)
    table = mdp.tabulate(lambda observation: solved({**observation}))
    for policy, batched in (drive, False), (drive, True), (table, False):
        assert evaluate(make_rover(), policy, 5, batched=batched).mean_return == -5


def test_shield_and_rl_environments(mdp):
    safety_shield = shield(mdp)
    assert evaluate(ShieldedEnv(make_rover(), safety_shield), lambda obs: 1, 5).unsafe_rate == 0
    envs = ShieldedEnv(gym.vector.SyncVectorEnv([make_rover] * 2), safety_shield)
    envs.reset(seed=0)
    assert [envs.step(np.ones(2, int))[0]["fuel"][0] for _ in range(5)] == [2, 1, 0, 0, 0]
    concrete = ConcreteEnv(make_rover(), mdp)
    concrete_vector = ConcreteVectorEnv(gym.vector.SyncVectorEnv([make_rover]), mdp)
    assert concrete.observation_space == AbstractEnv(mdp).observation_space
    assert concrete.reset(seed=0)[0] == concrete_vector.reset(seed=0)[0][0]
    assert concrete.step(1)[0] == concrete_vector.step(np.ones(1, int))[0][0]


def test_adapter_steps_from_structured_observation():
    observation, _, terminated = Adapter(Rover()).step_from({"pose": ([1], 0), "fuel": 0}, 1)
    assert (observation["pose"][0][0], observation["fuel"], terminated) == (2, -1, True)


class ImageWorld(gym.Env):
    """It has the observation space and the attributes of a MiniGrid environment."""

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (7, 7, 3), np.uint8))
    action_space = spaces.Discrete(2)
    width = height = 3
    agent_dir = 0

    def reset(self, *, seed=None, options=None):
        self.agent_pos = 0, 0
        return {"image": np.zeros((7, 7, 3), np.uint8)}, {}

    def step(self, action):
        self.agent_pos = self.agent_pos[0] + action, 0
        return {"image": np.zeros((7, 7, 3), np.uint8)}, -1.0, self.agent_pos[0] == 2, False, {}


@pytest.mark.parametrize("extra", [{}, {"mission": spaces.Text(9)}])
def test_image_is_rejected_with_working_wrapper(extra):
    env = ImageWorld()
    env.observation_space = spaces.Dict(env.observation_space.spaces | extra)
    with pytest.raises(ValueError, match=r"147 variables|Text is not") as error:
        abstract(env)
    assert str(error.value).endswith(REDUCTION_ADVICE)
    namespace = {"gym": gym}
    exec(REDUCTION_ADVICE.partition("\n\n")[2], namespace)
    wrapped = namespace["AgentPose"](TimeLimit(env, 20))
    assert evaluate(wrapped, solve(abstract(wrapped, budget=500)), 2).mean_return == -2


def test_declared_factors_are_validated():
    env = Settable(spaces.Discrete(6), 0, None)
    env.factors = {"row": 2, "column": 3}
    assert describe_env(env).factors == (("row", 2), ("column", 3))
    env.factors = {"row": 2, "column": 2}
    with pytest.raises(ValueError, match="must multiply to 6"):
        describe_env(env)
