"""`MDP.tabulate` and `MDP.induced`."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import stormvogel

from abstraction import Coordinates, Grid, Policy, abstract, load, load_stratego, shield, solve
from abstraction.model.controller import Controller
from abstraction.utils import memory
from tests.checkers import build_small_mdp, create_cycle_mdp, create_random_model
from tests.models import from_dense

WALK = "RandomWalk-v0"


class CatchUpController(Controller):
    def decide(self, observations, step):
        return (observations[1] > observations[0]).astype(np.int32), None


def test_function_and_controller_are_queried_at_cell_centres():
    mdp, formats = build_small_mdp(WALK), set()

    def choose_by_lag(observation):
        formats.add((observation.dtype, observation.shape))
        return observation[1] > observation[0]

    x, t = np.indices((14, 14)).reshape(2, -1)
    for policy in (choose_by_lag, CatchUpController()):
        assert np.array_equal(mdp.tabulate(policy).actions[: 14 * 14], t > x)
    table = mdp.tabulate(lambda batch: batch[:, 1] > batch[:, 0], batched=True)
    assert np.array_equal(table.actions[: 14 * 14], t > x)
    assert table.is_tabulated
    space = gym.make(WALK).observation_space
    assert formats == {(space.dtype, space.shape)}


@pytest.mark.parametrize("horizon", [None, 12])
def test_policy_from_another_grid_is_queried_at_cell_centres(cached_mdp, horizon):
    mdp, fine = build_small_mdp(WALK), solve(cached_mdp(WALK, "coarse"), horizon=horizon)
    policy, states = mdp.tabulate(fine), np.flatnonzero(~mdp.states.is_sink)
    for step in (0, 5, 11):
        expected = [fine(centre, step) for centre in mdp.states.observations(states)]
        assert policy.get_actions(states, step).tolist() == expected
    assert policy.mdp is mdp


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (lambda _: 2, "invalid action 2"),
        (lambda _: (1, None), "invalid action"),
    ],
)
def test_invalid_policy_is_refused(policy, cause):
    with pytest.raises(ValueError, match=cause):
        build_small_mdp(WALK).induced(policy)


def test_policy_must_be_callable():
    with pytest.raises(TypeError, match="policy must be"):
        build_small_mdp(WALK).tabulate("slow")


def test_policy_of_another_environment_is_refused():
    with pytest.raises(ValueError, match="cannot be used with"):
        build_small_mdp(WALK).tabulate(solve(create_cycle_mdp()))


def test_strategy_of_another_environment_is_refused(tmp_path):
    solve(build_small_mdp(WALK)).export(tmp_path / "walk.json")
    strategy = load_stratego(tmp_path / "walk.json", gym.make(WALK))
    with pytest.raises(ValueError, match="made for RandomWalkEnv"):
        build_small_mdp("BouncingBall-v0").tabulate(
            strategy
        )  # which also has two variables and two actions


@pytest.mark.parametrize("horizon", [1, 6])
def test_controller_with_horizon_is_queried_at_each_step(horizon):
    class AlternatingController(Controller):
        def decide(self, observations, step):
            n = observations.shape[1]
            return np.full(n, step % 2, np.int32), np.zeros(n, bool)

    mdp, controller = build_small_mdp(WALK), AlternatingController()
    controller.horizon = horizon
    total = mdp.induced(controller).check(f"R=? [C<={min(horizon, 3)}]").value
    assert total == pytest.approx(-sum([1, 3, 1][:horizon]))

    guarded, states = shield(mdp).guard(controller), np.flatnonzero(~mdp.states.is_sink)
    policy = mdp.tabulate(guarded)
    assert policy.horizon == horizon
    for step in range(horizon):
        expected = [guarded(centre, step) for centre in mdp.states.observations(states)]
        assert policy.get_actions(states, step).tolist() == expected


def test_unavailable_action_is_refused_only_if_reachable():
    p = np.zeros((3, 2, 7))
    p[0, 0, 5] = p[0, 1, 1] = p[1, 1, 2] = p[2, 0, 5] = 1
    mdp = from_dense(p, -1)
    assert mdp.tabulate(lambda _: 0).actions[:3].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match=r"reaches \[2.0\] and takes action 1 \(a1\)"):
        mdp.tabulate(lambda _: 1)

    p[1, 0, 2] = p[2, 1, 5] = 1
    unrestricted = from_dense(p, np.array([0, 1])[None, :, None])
    assert mdp.tabulate(solve(unrestricted, horizon=2)).prediction.mean_return == -2
    with pytest.raises(ValueError, match="not available"):
        mdp.tabulate(solve(unrestricted, horizon=3))


@pytest.mark.parametrize("seed", range(10))
def test_chain_of_step_dependent_policy_has_its_value(seed):
    mdp, p, r = create_random_model(seed, signs=True, starts=2)
    policy, mass, total = solve(mdp, horizon=5), mdp.start.copy(), 0
    for step in range(5):
        taken = np.arange(4), policy.get_actions(np.arange(4), step)
        total += mass[:4] @ (p * r).sum(axis=2)[taken]
        mass = mass[:4] @ p[taken] + np.r_[np.zeros(4), mass[4:]]
    chain = mdp.induced(policy)
    assert chain.check("R=? [C<=5]").value == pytest.approx(total, abs=1e-9)
    assert chain.check('R=? [F "end"]').value == pytest.approx(total, abs=1e-9)
    assert chain.check('P=? [F "goal"]').value == pytest.approx(mass[5], abs=1e-9)
    assert chain.check('P=? [F<=6 "end"]').value == pytest.approx(1)


def test_unrolled_chain_has_a_step_variable(tmp_path):
    mdp = build_small_mdp("BouncingBall-v0").with_labels({"high": lambda obs: obs[..., 0] > 12})
    policy = solve(mdp, horizon=30)
    mdp.induced(policy).save(tmp_path / "chain.npz")
    chain = load(tmp_path / "chain.npz")
    assert chain.grid.names == ("p", "v", "step")
    assert len(set(zip(chain.states.keys, chain.labels["high"], strict=True))) == chain.n_states
    assert chain.check('P=? [F "unsafe" | "outside"]').value == pytest.approx(
        policy.prediction.unsafe_rate
    )
    path = chain.observations_of(stormvogel.simulate_path(chain.to_stormvogel(), 8, seed=0))
    assert path[:, 2].tolist() == list(range(len(path)))
    whole = chain.states.whole_cell_states
    heights = chain.states.observations(whole)[:, 0]
    is_clear = abs(heights - 12) > 1
    assert np.array_equal(chain.labels["high"][whole][is_clear], heights[is_clear] > 12)


def test_unrolled_chain_keeps_custom_coordinates():
    swapped = Coordinates("swapped", np.flipud, np.flipud)
    axes = [
        replace(axis, name=name)
        for axis, name in zip(build_small_mdp(WALK).grid.axes, "ab", strict=True)
    ]
    mdp = abstract(gym.make(WALK), Grid(axes, swapped), samples=16)
    chain = mdp.induced(solve(mdp, horizon=4))
    running = np.flatnonzero(~chain.states.is_sink)
    assert [chain.state_of(o) for o in chain.states.observations(running)] == running.tolist()


def test_python_environment_gets_its_own_observations():
    mdp = abstract(gym.make("CliffWalking-v1"), samples=1, labels={"top": lambda obs: obs < 12})
    up, right, down = 0, 1, 2

    def choose_cliff_path(observation):
        assert type(observation) is int
        return up if observation == 36 else down if observation == 35 else right

    chain = mdp.induced(choose_cliff_path)
    assert chain.check('R=? [F "end"]').value == mdp.check('Rmax=? [F "end"]').value == -13
    assert (chain.check('P=? [F "top"]').value, mdp.check('Pmax=? [F<=3 "top"]').value) == (0, 1)


def test_chain_beyond_available_memory_is_refused(monkeypatch):
    mdp = create_cycle_mdp()
    policy = solve(mdp, horizon=1000)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10_000)
    with pytest.raises(ValueError, match=r"of the chain's 1,000 steps.*stationary"):
        mdp.induced(policy)


def test_stationary_chain_keeps_the_states():
    mdp = build_small_mdp(WALK)
    chain = mdp.induced(Policy.from_actions(mdp, np.ones(mdp.n_states, int)))
    assert (chain.n_actions, chain.state_of([0.3, 0.6])) == (1, mdp.state_of([0.3, 0.6]))
    assert not (chain.matrix() != mdp.matrix()[1::2]).nnz
