"""These fail if Gymnasium renames the private attributes of `TimeLimit`."""

from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from abstraction.simulation.wrappers import get_time_limit, set_max_episode_steps, start_episode
from tests.plain import Settable


def make_env(limit):
    core = Settable(spaces.Discrete(1), 0, lambda state, action: state)
    core.reset()
    return TimeLimit(core, limit)


def test_time_limit_is_minimum_over_wrappers():
    assert get_time_limit(TimeLimit(make_env(3), 7)) == 3


def test_started_episode_is_truncated_at_changed_limit():
    env = make_env(9)
    set_max_episode_steps(env, 2)
    start_episode(env)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
