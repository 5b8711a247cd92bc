from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Adapter, Axis, Controller, Grid, Policy, abstract, evaluate, solve
from abstraction.logic.property import parse_property
from tests.formulas import format_formula, generate_formula, holds_on_lasso
from tests.models import create_random_dense, from_dense


class AlwaysFast(Controller):
    def decide(self, observations, step):
        count = observations.shape[1]
        return np.ones(count, np.int32), np.zeros(count, bool)


class Corridor:
    """Positions 0 to 2 and back. Position 2 is unsafe, but the episode continues."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(2)
    time_limit = 6

    def reset(self):
        return 0

    def is_safe(self, observation):
        return observation != 2

    def step_from(self, observation, action):
        return min(max(int(observation) + 2 * int(action) - 1, 0), 2), 0.0, False


def test_controller_subclass_needs_only_decide():
    controller = AlwaysFast()
    controller.reset()
    assert controller([0.0, 0.0]) == 1
    assert evaluate(gym.make("RandomWalk-v0"), controller, 100).goal_rate == 1


def test_memory_of_unsafe_observations_needs_the_flag():
    env = Adapter(Corridor())
    mdp = abstract(env, Grid([Axis.lattice("s", 0, 2)]), samples=1, labels={"home": "s = 0"})
    policy = solve(mdp, 'Pmax=? [F ("unsafe" & F "home")]')
    with pytest.raises(ValueError, match="unsafe="):
        policy(0, 0)
    actions = [policy(position, unsafe=position == 2) for position in (0, 1, 2, 1)]
    assert actions == [1, 1, 0, 0]
    assert evaluate(env, policy, 10).property_value == 1


@pytest.mark.parametrize("seed", range(10))
def test_predicted_property_equals_the_sum_over_all_paths(seed):
    """All episodes terminate within 4 steps, and the memory is that of another formula."""
    rng = np.random.default_rng(seed)
    p, r = create_random_dense(seed, n=4, fan_out=4, ending=0.1)
    p *= np.arange(8) > np.arange(4)[:, None, None]
    mdp = from_dense(p / p.sum(axis=2, keepdims=True), r)
    mdp = replace(mdp, labels=mdp.labels | {name: rng.random(8) < 0.5 for name in "ab"})
    memory_property = parse_property('P=? [F<=1 ("a" & X F "b")]', [])
    automaton = memory_property.automaton
    tables = rng.integers(2, size=(automaton.n_states, 8))
    policy = Policy.from_automaton_actions(mdp, memory_property, tables)
    matrix = mdp.matrix().toarray().reshape(8, 2, 8)

    def iter_traces(state, memory, trace):
        labels = {name for name, mask in mdp.labels.items() if mask[state]}
        letter = automaton.encode_letters({name: [name in labels] for name in "ab"})[0]
        memory = automaton.step(memory, letter, len(trace))
        if state >= 4:
            yield 1, [*trace, labels]
            return
        row = matrix[state, tables[memory, state]]
        for successor in np.flatnonzero(row):
            for probability, full_trace in iter_traces(successor, memory, [*trace, labels]):
                yield row[successor] * probability, full_trace

    for is_safety in (False, True) * 3:
        formula = generate_formula(rng, ["a", "b", "done"], 2, is_safety)
        expected = sum(
            probability * holds_on_lasso(formula, trace, len(trace) - 1)
            for probability, trace in iter_traces(0, 0, [])
        )
        prop = parse_property(f"P=? [{format_formula(formula)}]", [])
        assert policy.predict_property(prop, 4) == pytest.approx(expected), formula


@pytest.mark.parametrize("horizon", [None, 12])
def test_compaction_keeps_prediction(cached_mdp, monkeypatch, horizon):
    policy = solve(cached_mdp("RandomWalk-v0", "coarse"), horizon=horizon)
    expected = replace(policy, predictions={}).predict(12)
    monkeypatch.setattr("abstraction.model.prediction.COMPACTION_VISITS", 3)
    assert replace(policy, predictions={}).predict(12) == expected
