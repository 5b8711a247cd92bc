"""Policies with memory on the delivery robot, whose task is to visit A and then B."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import stormvogel

from abstraction import Policy, abstract, evaluate, load, real_runs, shield, solve
from tests.systems import DELIVERY_LABELS, make_delivery

TASK = 'Pmax=? [!"unsafe" U<=60 ("A" & F "B")]'
IN_A = [9.0, 9.0]
BETWEEN = [5.0, 9.0]


@pytest.fixture(scope="module")
def env():
    return make_delivery()


@pytest.fixture(scope="module")
def mdp(env):
    return abstract(env, labels=DELIVERY_LABELS, samples=256)


@pytest.fixture(scope="module")
def policy(mdp):
    return solve(mdp, TASK)


def is_task_done(run):
    """Judge a run of at most 60 steps without the automaton."""
    in_a = np.flatnonzero(DELIVERY_LABELS["A"](run))
    return len(in_a) > 0 and DELIVERY_LABELS["B"](run[in_a[0] :]).any()


def reload_policy(policy, directory):
    policy.save(directory / "policy.npz")
    return load(directory / "policy.npz")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_controller_succeeds_in_real_episodes(env, policy, is_loaded, tmp_path):
    policy = reload_policy(policy, tmp_path) if is_loaded else policy
    report = evaluate(env, policy, 10_000)
    assert report.property == TASK
    assert report.property_interval[0] > 0.99
    assert report.predicted_property_value > 0.99
    assert report.unsafe_rate < 0.01  # also after the task is done
    assert np.mean([is_task_done(run) for run in real_runs(env, policy, 100)]) >= 0.99


def test_controller_runs_in_a_gymnasium_loop(env, policy):
    for seed in range(5):
        policy.reset()
        run = [env.reset(seed=seed)[0]]
        for step in range(60):
            run.append(env.step(policy(run[-1], step) if seed % 2 else policy(run[-1]))[0])
        assert is_task_done(np.array(run))
    with pytest.raises(ValueError, match=r"call policy\.reset\(\)"):
        policy(run[0], 0)


def test_action_depends_on_the_memory(mdp, policy):
    policy = pickle.loads(pickle.dumps(policy))
    actions = mdp.source.actions
    assert actions[policy(BETWEEN, 0)] == "east"
    policy(IN_A, 1)
    assert actions[policy(BETWEEN, 2)] == "west"
    tables = [policy.get_memoryless(state) for state in policy.memory.active_states]
    assert [actions[table(BETWEEN, 2)] for table in tables] == ["east", "west"]
    for misuse in (lambda: policy.action(0), lambda: policy.export("policy.csv")):
        with pytest.raises(ValueError, match="has memory"):
            misuse()


def test_shielded_controller_keeps_its_memory(env, mdp, policy):
    allowed = np.ones_like(mdp.allowed)
    allowed[:, mdp.source.actions.index("south")] = False
    never_south = replace(shield(mdp), allowed=allowed, fallback=np.ones(mdp.n_states, np.int32))
    assert evaluate(env, never_south.guard(policy), 2000).property_value > 0.95


def test_comparisons_are_atoms_and_survive_saving(env, mdp, tmp_path):
    text = "Pmax=? [F<=24 (x > 8.2 & y > 8.2 & F<=7 x < 1.7)]"
    policy = solve(mdp, text)
    loaded = reload_policy(policy, tmp_path)
    report = evaluate(env, loaded, 10_000)
    assert 0.5 < report.predicted_property_value < 1
    assert report.property_value == pytest.approx(report.predicted_property_value, abs=0.05)
    chain = mdp.induced(loaded)
    assert chain.grid.names == ("x", "y", "step", "memory")
    assert chain.check(text).value == pytest.approx(report.predicted_property_value)


def test_loaded_policy_needs_a_function_label_that_divides_cells(env, mdp, tmp_path):
    labels = {"A": lambda obs: (obs[..., 0] > 8.2) & (obs[..., 1] > 8.2)}
    loaded = reload_policy(solve(mdp.with_labels(labels), TASK), tmp_path)
    with pytest.raises(ValueError, match=r"label .A..*labels"):
        loaded(BETWEEN, 0)
    assert evaluate(env, loaded.with_labels(labels), 2000).property_value > 0.99


def test_controller_drives_simulate_path(mdp, policy):
    model = mdp.to_stormvogel()
    scheduler = policy.scheduler(model)
    for seed in range(3):
        path = stormvogel.simulate_path(model, 60, scheduler, seed)
        assert is_task_done(mdp.observations_of(path))


def test_check_returns_the_controller(mdp, policy):
    pytest.importorskip("stormpy")
    result = mdp.check(TASK)
    assert isinstance(result.policy, Policy)
    assert np.array_equal(result.policy.actions, policy.actions)
    assert 0 <= mdp.check('Pmax=? [G F "A"]').value <= 1
    chain = mdp.induced(mdp.check('Pmax=? [F "A"]').policy)
    assert chain.check('P=? [F<=60 "A"]').value > 0.99


@pytest.mark.parametrize(
    ("key", "cause"),
    [("automaton_transitions", "must have values"), ("actions", "'actions' is damaged")],
)
def test_damaged_file_is_refused(policy, key, cause, tmp_path):
    path = tmp_path / "policy.npz"
    policy.save(path)
    arrays = dict(np.load(path))
    arrays[key] += 4
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=cause):
        load(path)
