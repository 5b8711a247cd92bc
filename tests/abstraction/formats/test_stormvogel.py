import pickle

import numpy as np
import pytest
import stormvogel
from stormvogel.gym_env import ActionUnavailableError, ModelEnv

from abstraction import solve
from abstraction.formats import stormvogel as exporter
from abstraction.formats.reward_guard import GuardedRewards, get_checked_property
from tests.checkers import (
    build_small_mdp,
    compute_policy_totals,
    create_cycle_mdp,
    create_random_model,
)
from tests.models import CONTINUOUS, create_random_dense, from_dense


def check(model, text):
    return stormvogel.model_checking(model, text).at_init()


def test_calls_from_stormvogel_simulator_docs_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_small_mdp("RandomWalk-v0").to_stormvogel()
    assert type(model) is stormvogel.Model
    assert stormvogel.show(model, do_init_server=False)
    assert "slow" in (tmp_path / "model.html").read_text()
    assert len(stormvogel.simulate_path(model, steps=5, seed=1234)) == 5

    def scheduler(_):
        return stormvogel.Action("fast")

    path = stormvogel.simulator.simulate_path(model, steps=5, seed=1234, scheduler=scheduler)
    assert [action.label for action, _ in path.path] == ["fast"] * 5
    partial = stormvogel.simulator.simulate(model, steps=5, scheduler=scheduler, seed=1234)
    assert len(partial.states) == 6
    assert stormvogel.show(partial, do_init_server=False)

    env = ModelEnv(model)
    assert (env.observation_space.n, env.action_space.n) == (len(model.states), 2)
    assert [action.label for action in env._index_to_action] == ["slow", "fast"]
    assert env.reset(seed=42) == (0, {"state": model.initial_state})
    index, reward, terminated, truncated, info = env.step(1)
    assert (reward, terminated, truncated, info["state"]) == (0, False, False, model.states[index])
    assert env.step(0)[1] == -3

    env = ModelEnv(model, obs_type="valuations")
    sizes = {name: space.n for name, space in env.observation_space.items()}
    assert sizes.keys() == {"x", "t", "status", "paid"}
    assert sizes["x"] == sizes["t"] == 14
    assert env.reset()[0] == {"x": 0, "t": 0, "status": 1, "paid": 0}


def test_chain_has_one_action():
    mdp = build_small_mdp("RandomWalk-v0")
    policy = solve(mdp)
    model = mdp.induced(policy).to_stormvogel()
    env, returns = ModelEnv(model), []
    assert (model.model_type, env.action_space.n) == (stormvogel.ModelType.DTMC, 1)
    stormvogel.simulate_path(model, seed=0)  # which seeds the generator that ModelEnv draws from
    for _ in range(500):
        env.reset()
        total, terminated = 0, False
        while not terminated:
            _, reward, terminated, *_ = env.step(0)
            total += reward
        returns.append(total)
    margin = 4 * np.std(returns) / len(returns) ** 0.5
    assert np.mean(returns) == pytest.approx(policy.prediction.mean_return, abs=margin)
    with pytest.raises(ActionUnavailableError):
        env.step(1)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_valuations_identify_states_and_lie_in_their_domains(name):
    mdp = build_small_mdp(name)
    model = mdp.to_stormvogel()
    assert len({tuple(state.valuations.values()) for state in model}) == len(model.states)
    for state, index in zip(model.states[1:], model.abstraction.state_indices[1:], strict=True):
        assert all(variable.domain.contains(i) for variable, i in state.valuations.items())
        assert mdp.bounds_of(state) == mdp.bounds_of(index)
    assert tuple(action.label for action in model.actions) == mdp.source.actions


def test_model_has_reachable_states_and_all_labels():
    p = np.zeros((3, 2, 7))
    p[0, :, 1] = p[1, :, 4] = p[2, :, 3] = 1
    model = from_dense(p, -1, corners=np.arange(7) == 2).to_stormvogel()
    assert model.abstraction.state_indices.tolist() == [0, 1, 4, 4]
    expected = {"unsafe": 0, "outside": 0, "done": 0, "goal": 1, "end": 1}
    assert {name: check(model, f'Pmax=? [F "{name}"]') for name in expected} == expected


@pytest.mark.parametrize("has_sink", [True, False])
def test_action_indices_are_kept_if_init_lacks_actions(has_sink):
    p = np.zeros((2, 3, 6))
    p[0, 2, 1] = p[1, 1, 0] = p[1, 0, 3 if has_sink else 0] = 1
    model = from_dense(p, -1).to_stormvogel()
    env = ModelEnv(model)
    assert [action.label for action in env._index_to_action] == ["a0", "a1", "a2"]
    with pytest.raises(ActionUnavailableError):
        env.step(0)
    assert check(model, "Rmin=? [C<=6]") == -5


def test_starts_need_not_share_an_action():
    p = np.zeros((2, 2, 6))
    p[0, 0, 2] = p[1, 1, 3] = 1
    model = from_dense(p, -1, start=[0.25, 0.75]).to_stormvogel()
    assert check(model, 'Pmin=? [F "goal"]') == check(model, 'Pmax=? [F "goal"]') == 0.75


def test_state_with_only_self_loops_is_not_terminal():
    p = np.zeros((2, 2, 6))
    p[:, :, 1] = 1
    model = from_dense(p, -2).to_stormvogel()
    env = ModelEnv(model)
    assert [env.step(i % 2)[1:3] for i in range(6)] == [(0, False)] + [(-2, False)] * 5
    assert len(stormvogel.simulate_path(model, steps=9)) == 9
    assert len({tuple(state.valuations.values()) for state in model}) == len(model.states)
    assert check(model, "Rmax=? [C<=6]") == -10


@pytest.mark.parametrize("seed", range(8))
def test_each_policy_keeps_its_return_whatever_the_rewards_depend_on(seed):
    p, _ = create_random_dense(seed, n=4, n_actions=3, fan_out=4, ending=0.1)
    r = np.random.default_rng(seed).normal(size=p.shape)
    mdp = from_dense(p, r)
    for name, part in (("cost", np.maximum(-r, 0)), ("gain", np.maximum(r, 0))):
        expected = compute_policy_totals(p, (p * part).sum(axis=2))[:, 0].max()
        assert check(mdp.to_stormvogel(name), 'Rmax=? [F "end"]') == pytest.approx(
            expected, rel=1e-5
        )
    expected = 0.9 * compute_policy_totals(p, (p * r).sum(axis=2), 0.9)[:, 0].max()
    assert check(mdp.to_stormvogel(), "Rmax=? [Cdiscount=0.9]") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "text", ['Rmax=? [F "end"]', 'R{"reward"}min=?[ F"end"]', 'R<=-3 [F "end"]']
)
def test_total_reward_with_negative_cycle_raises(text):
    model = create_cycle_mdp().to_stormvogel()
    for each in (model, model.copy(), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="reward='cost'"):
            stormvogel.model_checking(each, text)
    assert check(model, 'Pmax=? [F "goal"]') == 1
    with pytest.raises(ValueError, match=r"R \[C\] wrong"):
        stormvogel.model_checking(
            create_cycle_mdp().induced(lambda _: 0).to_stormvogel(), "R=? [C]"
        )


def test_negative_rewards_without_a_cycle_are_right():
    mdp = build_small_mdp("RandomWalk-v0")
    p = np.zeros((2, 2, 6))
    p[0, 0, 1] = p[0, 1, 3] = p[1, :, 3] = 1
    assert check(from_dense(p, [[[-1], [-3]]] * 2).to_stormvogel(), 'Rmax=? [F "end"]') == -2
    expected = mdp.check('R{"cost"}min=? [F "end"]').value
    assert check(mdp.to_stormvogel("cost"), 'Rmin=? [F "end"]') == pytest.approx(expected, rel=1e-5)


def test_total_reward_without_last_step_warns():
    with pytest.warns(UserWarning, match='leaves out the last step.*F "end"'):
        assert check(
            create_cycle_mdp(0.5).to_stormvogel("cost"), 'Rmin=? [F "goal"]'
        ) == pytest.approx(1)


def test_property_is_read_from_the_stack_frame_of_stormvogel(monkeypatch):
    """This fails if stormvogel renames the parameter, or reads rewards outside that call."""
    seen = []

    def record_property(self):
        seen.append(get_checked_property())
        return stormvogel.RewardModel.get_reward_vector(self)

    monkeypatch.setattr(GuardedRewards, "get_reward_vector", record_property)
    check(create_cycle_mdp().to_stormvogel(), 'Pmax=?[ F"goal" ]')
    assert set(seen) == {'Pmax=? [F "goal"]'}
    assert get_checked_property() == ""


def test_models_share_no_state_ids():
    first, second = (
        {state.state_id for state in create_cycle_mdp().to_stormvogel()} for _ in range(2)
    )
    assert not first & second


def test_large_model_and_unknown_reward_are_refused(monkeypatch):
    mdp = create_random_model(0)[0]
    with pytest.raises(ValueError, match="'cost', 'gain', not 'costs'"):
        mdp.to_stormvogel("costs")
    monkeypatch.setattr(exporter, "MAX_STATES", 3)
    with pytest.raises(ValueError, match=r"mdp\.check.*coarse"):
        mdp.to_stormvogel()
