from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from abstraction import Adapter, Axis, Grid, abstract, evaluate, load, solve
from tests.blackjack import compute_blackjack_value
from tests.plain import Drift, is_same_mdp


class Chain(gym.Env):
    """Action 1 advances with `probability`, and action 0 goes back to 0. The end pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=3, probability=0.7):
        self.length = length
        self.probability = probability
        self.observation_space = spaces.Discrete(length + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        advance = int(self.np_random.random() < self.probability)
        self.position = self.position + advance if action else 0
        terminated = self.position == self.length
        return self.position, float(terminated), terminated, False, {}


def make_chain(time_limit=30, **arguments):
    return Adapter(TimeLimit(Chain(**arguments), time_limit), goal=True)


@pytest.fixture(scope="module")
def chain_mdp():
    return abstract(make_chain(), budget=20_000, workers=1)


def get_true_probabilities(model):
    """Return the probability of each transition of a model of the default chain."""
    choices = np.repeat(np.arange(model.allowed.size), np.diff(model.indptr))
    states, actions = np.divmod(choices, 2)
    positions = np.where(model.labels["goal"], 3, model.states.cells)
    before = positions[states]
    after = positions[model.successors]
    advancing = 0.7 * (after == before + 1) + 0.3 * (after == before)
    return np.where(model.states.is_sink[states], 1, np.where(actions, advancing, after == 0))


def test_rollouts_are_selected_with_message(capsys):
    abstract(make_chain(), budget=100)
    assert "from rollouts: it has no step_from" in capsys.readouterr().err


def test_probabilities_are_relative_frequencies(chain_mdp, tmp_path):
    assert chain_mdp.probabilities == pytest.approx(get_true_probabilities(chain_mdp), abs=0.04)
    assert chain_mdp.counts.sum() == chain_mdp.n_samples == pytest.approx(20_000, rel=0.05)
    chain_mdp.save(tmp_path / "mdp.npz")
    assert np.array_equal(load(tmp_path / "mdp.npz").counts, chain_mdp.counts)


def test_seed_determines_mdp_on_any_executor():
    with ThreadPoolExecutor(3) as executor:
        threaded = abstract(make_chain(), budget=8000, seed=1, executor=executor)
    assert is_same_mdp(threaded, abstract(make_chain(), budget=8000, seed=1, workers=1))
    assert not is_same_mdp(threaded, abstract(make_chain(), budget=8000, seed=2, workers=1))


def test_exploration_reaches_goal_that_random_actions_miss():
    env = make_chain(60, length=30, probability=1)  # a random episode arrives once in 10^7
    mdp = abstract(env, workers=1)
    assert evaluate(env, solve(mdp), 2).mean_length == 30
    assert mdp.n_samples < 400_000  # the model is deterministic, so the build stops early


def test_untried_choices_are_unavailable_or_pessimistic():
    env = make_chain(2, length=9, probability=1)  # position 2 is reached, and never left
    mdp = abstract(gym.wrappers.TransformReward(env, lambda _: -3.0), budget=200)
    assert mdp.choice_rewards[mdp.state_of(2)].tolist() == [-3, -3]
    assert mdp.matrix()[2 * mdp.state_of(2), mdp.state_of(2)] == 1
    mdp = abstract(Adapter(env, is_safe=lambda position: position != 1), budget=200)
    assert mdp.matrix()[2 * mdp.state_of(2), mdp.states.sinks["outside"]] == 1
    mdp = abstract(make_chain(200, length=200, probability=1), budget=300)
    visits = np.add.reduceat(np.r_[mdp.counts, 0], mdp.indptr[:-1]).reshape(-1, 2) * mdp.available
    is_left = visits.any(axis=1)
    assert np.array_equal(mdp.available[is_left], visits[is_left] > 0)


def test_forbidden_actions_are_never_taken():
    class Restricted(Chain):
        def allowed_actions(self, observation):
            return [[0, 1], [1], []][observation]

        def step(self, action):
            assert action in self.allowed_actions(self.position)
            return super().step(action)

    mdp = abstract(TimeLimit(Restricted(), 30), budget=500)
    assert mdp.allowed[mdp.state_of(1)].tolist() == [False, True]
    assert mdp.matrix()[2 * mdp.state_of(2), mdp.states.sinks["done"]] == 1


def test_labels_hold_on_last_observation(chain_mdp):
    mdp = chain_mdp.with_labels({"last": "s = 3", "first": lambda s: s == 0})
    assert mdp.labels["goal"][mdp.labels["last"]].tolist() == [True]
    assert np.flatnonzero(mdp.labels["first"]).tolist() == [mdp.state_of(0)]


def test_prediction_on_wide_cells_is_unbiased():
    env = TimeLimit(Adapter(Drift(), goal=True), 50)
    mdp = abstract(env, Grid([Axis("x", 0, 1, 3)]), method="rollouts", budget=20_000, workers=1)
    report = evaluate(env, solve(mdp), 500)
    assert report.predicted_return == pytest.approx(report.mean_return, rel=0.02)


def test_prediction_is_unbiased_with_many_rarely_visited_cells():
    class Lottery(Drift):
        """Both actions pay 0 on average, so the best estimate of a cell is only noise."""

        time_limit = 1

        def reset(self):
            return np.random.random(1)  # noqa: NPY002

        def step_from(self, observation, action):
            return observation, np.random.normal(), True  # noqa: NPY002

    mdp = abstract(Lottery(), Grid([Axis("x", 0, 1, 2000)]), method="rollouts", budget=8000)
    assert solve(mdp).prediction.mean_return == pytest.approx(0, abs=0.1)


def test_kernel_is_built_from_rollouts():
    env = gym.make("RandomWalk-v0")
    grid = Grid([Axis("x", 0, 1, 8), Axis("t", 0, 1, 8)])
    mdp = abstract(env, grid, method="rollouts", budget=10_000, workers=1)
    report = evaluate(env, solve(mdp), 1000)
    assert not mdp.proved
    assert report.predicted_return == pytest.approx(report.mean_return, rel=0.05)


def test_blackjack_approaches_dynamic_programming():
    optimum = compute_blackjack_value()
    assert optimum == pytest.approx(-0.0431, abs=1e-4)
    policy = solve(abstract(gym.make("Blackjack-v1"), budget=30_000, workers=1))
    assert optimum - 0.05 < compute_blackjack_value(policy) <= optimum
    assert policy.prediction.mean_return == pytest.approx(optimum, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "trajectories"}, "method must be"),
        ({"method": "rollouts", "samples": 4}, "samples= does not apply"),
        ({"reachable": False}, "omit reachable=False"),
        ({"grid": Grid([Axis.lattice("s", 1, 3)]), "budget": 100}, r"start \[0.0\] is outside"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        abstract(make_chain(), **arguments)


def test_step_error_names_state_and_action():
    class Failing(Chain):
        def step(self, action):
            return 1 / 0 if (self.position, action) == (2, 0) else super().step(action)

    with pytest.raises(ValueError, match=r"state \[2\], action 0 failed with ZeroDivisionError"):
        abstract(TimeLimit(Failing(), 30), budget=1000)


@pytest.mark.parametrize("complete_support", [False, True])
def test_intervals_contain_true_probabilities(chain_mdp, complete_support, tmp_path):
    model = chain_mdp.to_intervals(0.9, complete_support)
    model.validate()
    expected = get_true_probabilities(model)
    assert ((model.lower <= expected) & (expected <= model.upper)).all()
    assert (model.upper - model.lower).max() < 0.2
    assert model.has_zero_lower_bound != complete_support
    assert (chain_mdp.to_intervals(0.999, complete_support).lower <= model.lower).all()
    chain_mdp.export(tmp_path / "chain.drn", confidence=0.9, complete_support=complete_support)
    assert "Markov" in (tmp_path / "chain.drn").read_text()


def test_intervals_allow_unobserved_successor():
    mdp = abstract(make_chain(probability=0.999), budget=100)
    model = mdp.to_intervals()
    choice = 2 * mdp.state_of(0) + 1
    row = slice(*model.indptr[choice : choice + 2])
    assert model.successors[row].tolist() == [mdp.state_of(1), mdp.states.sinks["outside"]]
    assert model.lower[row][0] < 0.999
    assert model.upper[row][1] > 0.001


def test_intervals_require_counts_and_valid_confidence(chain_mdp):
    with pytest.raises(ValueError, match="confidence must be"):
        chain_mdp.to_intervals(95)
    with pytest.raises(ValueError, match="method='rollouts'"):
        abstract(Drift(), Grid([Axis("x", 0, 1, 2)]), samples=1).to_intervals()
