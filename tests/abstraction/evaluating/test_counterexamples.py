import random

import gymnasium as gym
import numpy as np
import pytest

from abstraction import evaluate
from abstraction.evaluating.batched import MAX_BATCH_SIZE
from abstraction.workflows.agents import RandomAgent
from tests.environments import IDS, make
from tests.systems import GaussianTank


def replay(env, counterexample):
    first, _ = env.reset(seed=counterexample.seed)
    return np.array([first, *(env.step(action)[0] for action in counterexample.actions)])


@pytest.mark.parametrize("name", IDS)
def test_compiled_counterexample_replays_on_environment(name):
    env = make(name)
    agent = RandomAgent(env.action_space.n)
    report = evaluate(env, agent, 10, steps=30, property='P=? [F "done"]')
    assert len(report.counterexamples) >= 3
    for counterexample in report.counterexamples:
        assert np.array_equal(replay(env, counterexample), counterexample.observations)


def test_counterexamples_of_later_batches_replay():
    env = gym.make("RandomWalk-v0")
    report = evaluate(env, RandomAgent(2), steps=1, property="P=? [X x < 0.209996]")
    assert report.counterexamples[-1].seed - report.counterexamples[0].seed > MAX_BATCH_SIZE
    assert all(replay(env, each)[1, 0] >= 0.209996 for each in report.counterexamples)


def test_python_counterexample_replays_with_its_own_action_values():
    env = gym.make("Pendulum-v1")
    report = evaluate(env, lambda obs: obs[:1] / 3, 2, steps=20, property="P=? [G false]")
    counterexample = report.counterexamples[0]
    assert counterexample.actions.shape == (20, 1)
    assert np.array_equal(replay(env, counterexample), counterexample.observations)


def test_counterexample_replays_with_global_generator():
    tank = GaussianTank()
    state_before = random.getstate()
    counterexample = evaluate(tank, lambda observation: 0, 5).counterexamples[-1]
    assert random.getstate() == state_before
    random.seed(counterexample.seed)
    observations = [tank.reset()]
    for action in counterexample.actions:
        observations.append(tank.step_from(observations[-1], action)[0])
    assert np.array_equal(observations, counterexample.observations)
    assert counterexample.cause == "unsafe"


@pytest.mark.parametrize(
    ("operator", "expected"),
    [("Pmax=?", False), ("P>=0.5", False), ("Pmin=?", True), ("P<0.5", True)],
)
def test_counterexample_has_undesired_outcome(operator, expected):
    report = evaluate(
        gym.make("RandomWalk-v0"), lambda _: 1, 50, property=f"{operator} [F<=6 x>=1]"
    )
    assert [len(each.actions) <= 6 for each in report.counterexamples] == [expected] * 3
