"""The number of samples that a build takes, and its limits."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from abstraction import Adapter, Axis, Grid, abstract, evaluate, solve
from abstraction.utils.memory import TooLargeError
from tests.systems import Line


class Ring:
    """Each step advances by one. In state 0 it slips back with probability `slip`."""

    action_space = spaces.Discrete(1)

    def __init__(self, size, slip=0.0, reward_noise=0.0):
        self.observation_space = spaces.Discrete(size)
        self.slip = slip
        self.reward_noise = reward_noise

    def reset(self):
        return 0

    def step_from(self, observation, action):
        noise = np.random.random()  # noqa: NPY002
        step = -1 if observation == 0 and noise < self.slip else 1
        return (observation + step) % self.observation_space.n, noise * self.reward_noise, False


def build_ring(*arguments, **options):
    return abstract(Ring(*arguments), workers=1, progress=False, **options)


def test_deterministic_choices_get_few_samples():
    assert build_ring(1000, budget=2**20).n_samples == 1000 * 32


def test_random_choice_gets_the_most_samples():
    mdp = build_ring(4, 0.25)
    assert mdp.n_samples == 3 * 1024 + 2**14
    row = mdp.matrix()[[mdp.state_of(0)]].toarray()[0]
    assert row[mdp.state_of(3)] == pytest.approx(0.25, abs=0.015)


def test_random_reward_makes_a_choice_random():
    mdp = build_ring(2, 0, 1)
    assert mdp.n_samples == 2 * 2**14
    assert mdp.choice_rewards[mdp.state_of(1), 0] == pytest.approx(0.5, abs=0.01)


def test_given_samples_apply_to_every_choice():
    assert build_ring(4, 0.25, samples=100).n_samples == 400


def test_unreachable_cell_is_not_sampled():
    env = Adapter(gym.wrappers.TimeLimit(Line(), 20), goal=True)
    mdp = abstract(env, workers=1, progress=False)
    assert mdp.states.cells[~mdp.states.is_sink].tolist() == [0, 1, 2]
    assert evaluate(env, solve(mdp), 10).mean_return == 3


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (5, {"samples": 10**12}),
        (5, {"budget": 10**12}),
        (1000, {"samples": 500_000}),
        (2000, {"samples": 500_000, "reachable": True}),
    ],
)
def test_too_many_samples_are_refused_before_any_is_taken(cells, options, monkeypatch):
    monkeypatch.delattr("abstraction.building.sampling.Sampler.sample")
    grid = Grid([Axis("x", 0, 1, cells), Axis("t", 0, 1, cells)])
    with pytest.raises(TooLargeError, match=r"samples in all, which is past the limit of 5e\+11"):
        abstract(gym.make("RandomWalk-v0"), grid, **options)


def test_enclosures_are_dropped_if_only_they_exceed_memory(monkeypatch):
    grid = Grid([Axis("x", 0, 1, 100), Axis("t", 0, 1, 100)])
    monkeypatch.setattr("abstraction.utils.memory.get_available_bytes", lambda: 2**24)
    mdp = abstract(gym.make("RandomWalk-v0"), grid, samples=1)
    assert mdp.states.complete
    assert not mdp.proved
    assert "do not fit in memory" in mdp.unproved_reason


@pytest.mark.parametrize("reachable", [None, False, True])
def test_grid_too_large_for_memory_is_refused_with_its_size(reachable):
    grid = Grid([Axis("x", 0, 1, 10**6), Axis("t", 0, 1, 10**6)])
    with pytest.raises(TooLargeError, match=r"1,000,000,000,000 cells.*[TP]iB of memory"):
        abstract(gym.make("RandomWalk-v0"), grid, reachable=reachable)
