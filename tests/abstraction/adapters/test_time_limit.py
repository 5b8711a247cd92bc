"""Time limits that are not an outermost `TimeLimit`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from abstraction import AbstractEnv, Axis, Grid, abstract, evaluate, solve
from tests.plain import Drift, Settable

RING = Grid([Axis.lattice("s", 0, 4)])


def make_ring():
    return Settable(spaces.Discrete(5), 0, lambda state, action: (state + 1 + action) % 5)


class ActionRepeat(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        if first[2] or first[3]:
            return first
        observation, reward, *rest = self.env.step(action)
        return observation, first[1] + reward, *rest


@pytest.mark.parametrize(("limit", "steps"), [(20, 10), (21, 11)])
def test_action_repeat_wrapper_is_sampled_as_one_step(limit, steps):
    mdp = abstract(ActionRepeat(gym.wrappers.TimeLimit(make_ring(), limit)), RING, samples=64)
    assert mdp.choice_rewards[:5].tolist() == [[-2, -2]] * 5
    assert mdp.source.time_limit == steps


class StepCounting(Settable):
    def reset(self, **options):
        self.count = 0
        return super().reset(**options)

    def step(self, action):
        self.count += 1
        observation, reward, *_ = super().step(action)
        return observation, reward, self.terminates and self.count >= 10, self.count >= 10, {}

    def is_safe(self, observation):
        return True


@pytest.mark.parametrize("method", ["sampling", "rollouts"])
@pytest.mark.parametrize("terminates", [False, True])
def test_internal_step_counter_becomes_time_limit(terminates, method):
    env = StepCounting(spaces.Discrete(5), 0, lambda state, action: (state + action) % 5)
    env.terminates = terminates
    mdp = abstract(env, RING, method=method, budget=1000)
    report = evaluate(env, solve(mdp), 5)
    assert AbstractEnv(mdp).time_limit == report.steps == 10
    assert (report.predicted_return, report.mean_return, report.goal_rate) == (-10, -10, 0)


def test_time_limit_accepts_numpy_integer():
    env = Drift()
    env.time_limit = np.int64(3)
    assert evaluate(env, lambda observation: 0, 2).mean_return == -3
