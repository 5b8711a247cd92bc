import gymnasium as gym
import numpy as np
import pytest
import stormvogel

from abstraction import Policy, evaluate, load, solve
from tests.checkers import (
    build_small_mdp,
    create_cycle_mdp,
    create_random_model,
    export_and_load,
    stormpy,
)
from tests.models import from_dense

WALK = "RandomWalk-v0"


def get_actual_and_expected_actions(policy, model, path):
    visited = [model.initial_state, *(state for _, state in path.path)]
    states = [
        model.abstraction.state_indices[model.get_state_index(state)] for state in visited[:-1]
    ]
    expected = [policy.states.source.actions[policy.action(s, i)] for i, s in enumerate(states)]
    return [action.label for action, _ in path.path], expected


def test_loaded_policy_drives_simulate_path(tmp_path):
    mdp = build_small_mdp(WALK)
    model, policy = mdp.to_stormvogel(), solve(mdp)
    policy.save(tmp_path / "policy.npz")
    scheduler = load(tmp_path / "policy.npz").scheduler(model)
    for seed in range(0, 500, 100):
        path = stormvogel.simulate_path(model, 30, scheduler, seed)
        taken, expected = get_actual_and_expected_actions(policy, model, path)
        assert taken == expected
        assert path.path[-1][1].has_label("end")


def test_step_dependent_scheduler_restarts_with_each_run():
    p = np.zeros((2, 2, 6))
    p[0, 0, 0] = p[0, 1, 1] = p[1, :, 3] = 1  # Waiting pays 1, and leaving pays 5 twice.
    mdp = from_dense(p, np.array([[1, 5], [5, 5]])[..., None])
    policy, model = solve(mdp, horizon=6), mdp.to_stormvogel()
    scheduler = policy.scheduler(model)
    for steps in (3, 6, 2, 20):
        path = stormvogel.simulate_path(model, steps, scheduler)
        assert [action.label for action, _ in path.path][:5] == (["a0"] * 4 + ["a1"])[:steps]
    partial = stormvogel.simulate(model, steps=20, runs=3, scheduler=scheduler)
    assert [action.label for action in partial.initial_state.available_actions()] == ["a0"]
    assert len(partial.get_states_with_label("end")) == 1

    mdp = create_cycle_mdp(leave=1e-9)
    model = mdp.to_stormvogel()
    with pytest.raises(ValueError, match="step 3 is past"):
        stormvogel.simulate_path(model, 4, solve(mdp, horizon=3).scheduler(model), seed=0)


def test_scheduler_accepts_copies_and_partial_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdp = build_small_mdp(WALK)
    model, policy = mdp.to_stormvogel(), solve(mdp)
    scheduler = policy.scheduler(model)
    partial = stormvogel.simulate(model, steps=15, runs=4, scheduler=scheduler, seed=0)
    for each in (scheduler, policy.scheduler(partial)):
        assert all(state.available_actions() == [each(state)] for state in partial)
    assert all(
        mdp.bounds_of(state) or state.has_label("goal") or state.has_label("unsafe")
        for state in partial
    )
    assert list(map(scheduler, model.copy())) == list(scheduler.taken_actions.values())
    assert stormvogel.show(model, scheduler=scheduler, do_init_server=False).scheduler is scheduler
    assert np.array_equal(mdp.tabulate(scheduler).actions, policy.actions)


def test_states_of_another_model_are_refused():
    walk, ball = build_small_mdp(WALK), build_small_mdp("BouncingBall-v0")
    policy, other = solve(walk), ball.to_stormvogel()
    scheduler = policy.scheduler(walk.to_stormvogel())
    for misuse in (
        lambda: policy.scheduler(other),
        lambda: stormvogel.simulate_path(other, 3, scheduler),
        lambda: walk.tabulate(stormvogel.random_scheduler(other)),
        lambda: walk.observations_of(stormvogel.simulate_path(other, 3)),
    ):
        with pytest.raises(ValueError, match="another abstraction"):
            misuse()
    with pytest.raises(ValueError, match="not a state of a model of the grid"):
        scheduler(stormvogel.simulate(other, 3).initial_state)
    with pytest.raises(TypeError, match="to_stormvogel"):
        policy.scheduler(walk)


def test_initial_state_takes_the_most_probable_action():
    mdp = from_dense(np.full((3, 2, 7), 1 / 7), -1, start=[0.4, 0.3, 0.3])
    model = mdp.to_stormvogel()
    policy = Policy.from_actions(mdp, [0, 1, 1, 0, 0, 0, 0])
    assert policy.scheduler(model)(model.initial_state).label == "a1"


def test_path_converts_to_observations():
    mdp = build_small_mdp(WALK)
    model, policy = mdp.to_stormvogel(), solve(mdp)
    path = stormvogel.simulate_path(model, 30, policy.scheduler(model), seed=1)
    observations = mdp.observations_of(path)
    assert observations.shape == (len(path) - 1, 2)
    assert observations[0].tolist() == [0, 0]
    for observation, (_, state) in zip(observations[1:], path.path, strict=False):
        assert observation == pytest.approx(np.mean(list(mdp.bounds_of(state).values()), axis=1))
    assert mdp.bounds_of(model.initial_state) == {"x": (0, 0), "t": (0, 0)}
    assert mdp.bounds_of(path.path[-1][1]) is None
    with pytest.raises(ValueError, match="the last is"):
        mdp.bounds_of(mdp.n_states)


@pytest.mark.parametrize("n_actions", [1, 2])
def test_path_begins_at_a_start_consistent_with_its_first_step(n_actions):
    p = np.zeros((4, n_actions, 8))
    p[0, :, 2] = p[1, :, 3] = p[2:, :, 5] = 1
    mdp = from_dense(p, -1, start=[0.6, 0.4])
    model = mdp.to_stormvogel()
    paths = (stormvogel.simulate_path(model, 5, seed=seed) for seed in range(20))
    assert {tuple(mdp.observations_of(path).ravel()) for path in paths} == {(0, 2), (1, 3)}
    assert mdp.bounds_of(model.initial_state) is None


@pytest.mark.parametrize("seed", range(8))
def test_converted_scheduler_has_its_value(seed, tmp_path):
    mdp, text = create_random_model(seed)[0], 'R{"cost"}min=? [F "end"]'
    result = stormvogel.model_checking(mdp.to_stormvogel("cost"), text)
    schedulers = [result, result.scheduler]
    for model in (mdp.to_stormpy(), export_and_load(mdp, tmp_path / "m.drn")):
        found = stormpy.model_checking(model, stormpy.parse_property(text), extract_scheduler=True)
        schedulers += [found, found.get_scheduler()]
    for scheduler in schedulers:
        assert mdp.tabulate(scheduler).prediction.mean_return == pytest.approx(
            -result.at_init(), rel=1e-5
        )


def test_stormvogel_scheduler_runs_on_the_real_environment(cached_mdp):
    mdp = cached_mdp(WALK, "coarse")
    result = stormvogel.model_checking(mdp.to_stormvogel(), 'Rmax=? [F "end"]')
    report = evaluate(gym.make(WALK), mdp.tabulate(result), episodes=20_000)
    assert report.predicted_return == pytest.approx(result.at_init(), rel=1e-5)
    assert report.mean_return == pytest.approx(result.at_init(), rel=0.01)


@pytest.mark.parametrize("advance", [0, 1])
def test_disagreeing_state_copies_give_the_progressing_action(advance):
    p = np.zeros((2, 2, 6))
    p[0, :, 1] = p[1, 1 - advance, 1] = p[1, advance, 3] = 1
    mdp = from_dense(p, np.array([[-1, -1], [0, 0]])[..., None])
    model = mdp.to_stormvogel()
    actions = list(model.actions)
    state_rewards = model.rewards[0].rewards  # wait once, in the copy that is entered first
    chosen = {state: actions[1 - advance if state_rewards[state] else advance] for state in model}
    assert mdp.tabulate(stormvogel.Scheduler(model, chosen)).prediction.goal_rate == 1


def test_scheduler_of_another_mdp_is_refused():
    mdp, bounded = create_random_model(0)[0], 'Pmax=? [F<=2 "goal"]'
    with pytest.raises(ValueError, match="has no scheduler"):
        mdp.tabulate(stormvogel.model_checking(mdp.to_stormvogel(), bounded))
    for model, text, cause in (
        (mdp, bounded, "extract_scheduler=True"),
        (create_cycle_mdp(), 'Pmax=? [F "goal"]', "has 6 states, is not for this MDP"),
    ):
        formula = stormpy.parse_property(text)
        with pytest.raises(ValueError, match=cause):
            mdp.tabulate(
                stormpy.model_checking(model.to_stormpy(), formula, extract_scheduler=True)
            )
