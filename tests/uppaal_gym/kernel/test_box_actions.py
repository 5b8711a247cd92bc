"""A kernel with a `Box` of actions."""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from abstraction import Axis, Grid, abstract, evaluate, shield, solve
from abstraction.simulation.simulator import StepBatch
from uppaal_gym import Kernel, KernelEnv, make_vec


def is_safe(p, state):
    return 0 <= state[0] <= 4


def step(p, state, action, noise):
    thrust, brake = action
    x = state[0] + thrust - brake + 0.2 * (noise[0] - 0.5)
    return (x,), -abs(x - 3), not is_safe(p, (x,))


def allows(p, state, action):
    return action[0] == 0 or action[1] == 0


class SliderEnv(KernelEnv):
    kernel = Kernel(lambda p, noise: (1.0,), step, is_safe, allows, noise=1)
    variables = ("x",)
    action_space = gym.spaces.Box(0, 1, (2,))
    actions = tuple(itertools.product((0, 0.1, 1), repeat=2))

    def bounds(self):
        return [-2], [6]

    def default_grid(self, coarse=False):
        return Grid([Axis("x", 0, 4, 40)])


def test_step_takes_any_action_of_box():
    env = pickle.loads(pickle.dumps(SliderEnv()))
    env.reset(seed=0)
    assert env.step(np.array([0.77, 0.25]))[0][0] == pytest.approx(1.52, abs=0.1)
    assert env.step_from([2], [0, 0.5])[0][0] == pytest.approx(1.5, abs=0.1)
    assert len(env.allowed_actions([2])) == 5
    assert all(action in env.action_space for action in env.allowed_actions([2]))


@pytest.mark.parametrize("action", [0, [1.5, 0], [np.nan, 0], [0, 0, 0], ["0", "0"], None])
def test_action_outside_box_is_rejected(action):
    with pytest.raises(ValueError, match=r"invalid action .* Box"):
        SliderEnv().step_from([2], action)


def test_vector_env_equals_sync_vector_env():
    native = make_vec(SliderEnv(), 3)
    sync = gym.vector.SyncVectorEnv([SliderEnv] * 3)
    assert native.action_space == sync.action_space
    assert data_equivalence(native.reset(seed=0), sync.reset(seed=0), exact=True)
    for actions in np.random.default_rng(0).random((50, 3, 2)):
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)
    for actions in (np.zeros((2, 3)), np.full((3, 2), 2.0), 0.5):
        with pytest.raises(ValueError, match="invalid action"):
            native.step(actions)


def test_simulator_uses_values_that_policy_returns():
    simulator = SliderEnv().simulator()
    out = StepBatch.empty(1, 9)
    simulator.step(np.full((1, 9), 2.0), np.arange(9, dtype=np.int32), np.full((1, 9), 0.5), out)
    actions = np.array([simulator.source.to_action(index) for index in range(9)], np.float64)
    assert out.observations[0].tolist() == (2 + actions[:, 0] - actions[:, 1]).tolist()


def test_policy_returns_elements_of_box():
    env = gym.wrappers.TimeLimit(SliderEnv(), 20)
    mdp = abstract(env, samples=16)
    policy = solve(mdp)
    assert policy([1.0]).tolist() == [1, 0]
    assert [1, 0] not in [action.tolist() for action in shield(mdp).allowed_actions([3.5])]
    report = evaluate(env, policy, 200)
    assert report.unsafe_rate == 0
    assert report.mean_return > -3


def test_default_values_are_evenly_spaced():
    assert len(type("Default", (SliderEnv,), {"actions": None})().action_set.names) == 9


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"actions": [(2, 0)]}, "actions must list the elements of action_space"),
        ({"actions": ("left", "right")}, "actions must list the elements of action_space"),
        ({"action_space": gym.spaces.MultiBinary(2)}, "action_space must be a Box of floats"),
    ],
)
def test_invalid_declaration_is_rejected(attributes, cause):
    with pytest.raises(ValueError, match=cause):
        type("Invalid", (SliderEnv,), attributes)()
