import gymnasium as gym
import numpy as np
import pytest

from abstraction import (
    Adapter,
    Axis,
    Controller,
    Grid,
    Policy,
    abstract,
    evaluate,
    load,
    real_runs,
    shield,
    solve,
)
from tests.environments import IDS, make
from tests.systems import GaussianTank, Line

WALK = "RandomWalk-v0"


class ConstantController(Controller):
    def __init__(self, action, dtype=np.int32):
        self.action = action
        self.dtype = dtype

    def decide(self, observations, step):
        count = observations.shape[1]
        return np.full(count, self.action, self.dtype), np.zeros(count, bool)


def choose_fast_when_late(observations):
    return (observations[..., 1] > 0.9 * observations[..., 0] + 0.055).astype(int)


@pytest.fixture(scope="module")
def walk_policy(cached_mdp):
    return solve(cached_mdp(WALK, "coarse"))


@pytest.mark.parametrize(("action", "expected"), [(0, (-27, 7, 1, 0)), (1, (-24, 8, 0, 1))])
def test_deterministic_episode_matches_closed_form(cached_mdp, action, expected):
    mdp = cached_mdp(WALK, "coarse")
    table = Policy.from_actions(mdp, [action] * mdp.n_states)
    for policy in (lambda _: action, table, ConstantController(action, np.int64)):
        report = evaluate(gym.make(WALK, unlucky=True), policy, 20)
        actual = report.mean_return, report.mean_length, report.unsafe_rate, report.goal_rate
        assert actual == expected


@pytest.mark.parametrize("name", IDS)
def test_compiled_episodes_equal_those_of_reset_and_step(name):
    compiled = evaluate(make(name), ConstantController(1), 20, steps=40)
    assert compiled == evaluate(make(name), lambda observation: 1, 20, steps=40)


def test_result_does_not_depend_on_workers(walk_policy):
    report = evaluate(gym.make(WALK), walk_policy)
    assert (report.episodes, report.agrees) == (100_000, True)
    assert evaluate(gym.make(WALK), walk_policy, workers=1) == report
    assert evaluate(gym.make(WALK), walk_policy, seed=1).mean_return != report.mean_return


def test_step_limit_may_be_huge_or_long():
    assert evaluate(gym.make(WALK), ConstantController(1), 10, steps=10**12).goal_rate == 1
    crawling = gym.make(WALK, dx_slow=1e-4, dt_slow=2**-11, eps=0.0)
    report = evaluate(crawling, ConstantController(0), 2, steps=5000)
    assert report.counterexamples[0].actions.tolist() == [0] * 2**11


@pytest.mark.parametrize("action", [-1, 2])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_invalid_action_of_controller_is_rejected(action, dtype):
    for env in (gym.make(WALK), gym.wrappers.TransformReward(gym.make(WALK), abs)):
        with pytest.raises(ValueError, match=f"invalid action {action}"):
            evaluate(env, ConstantController(action, dtype), 3)


def test_nonterminal_unsafe_observation_counts():
    report = evaluate(gym.make("BouncingBall-v0"), lambda observation: 0, 50)
    assert (report.unsafe_rate, report.mean_return) == (1, -1000)


def test_failures_contradict_prediction_of_zero():
    mdp = abstract(env := GaussianTank(), Grid([Axis("level", 2, 8, 120)]), samples=64)
    report = evaluate(env, solve(mdp), 1500, workers=1)
    assert report.predicted_unsafe_rate == 0 < report.unsafe_rate
    assert (report.verdicts["unsafe"], report.agrees) == ("optimistic", False)


def test_other_arguments_drop_prediction_and_other_class_is_rejected(cached_mdp, walk_policy):
    report = evaluate(gym.make(WALK, eps=0.05), walk_policy, 100)
    assert report.prediction is None
    assert "eps is 0.05, not 0.04" in repr(report)
    for run in (evaluate, real_runs):
        with pytest.raises(ValueError, match=r"RandomWalkEnv .* BouncingBallEnv"):
            run(gym.make("BouncingBall-v0"), walk_policy, 1)
    guarded = shield(cached_mdp(WALK, "coarse")).guard(lambda _: 0)
    assert "eps is 0.3" in evaluate(gym.make(WALK, eps=0.3), guarded, 2).notes[0]


def test_wrappers_take_effect():
    doubled = gym.wrappers.TransformReward(gym.make(WALK, unlucky=True), lambda reward: 2 * reward)
    assert evaluate(doubled, lambda observation: 1, 5).mean_return == -48
    shifted = gym.wrappers.TransformObservation(gym.make(WALK), lambda obs: obs + 5, None)
    assert evaluate(shifted, lambda observation: 1, 50).goal_rate == 1


def test_reward_must_have_one_element():
    assert evaluate(Adapter(Line(np.atleast_1d), goal=True), lambda _: 1, 2).mean_return == 3
    with pytest.raises(ValueError, match="vector reward"):
        evaluate(Line(lambda reward: np.array([reward, 0])), lambda _: 1, 2)


def test_real_runs_leave_environment_unchanged():
    env = gym.make(WALK)
    env.reset(seed=0)
    runs = real_runs(env, lambda observation: 1, 3)
    assert all(not run[0].any() and run[-1, 0] >= 1 for run in runs)
    assert not np.array_equal(runs[0][1], runs[1][1])
    assert not env.state.any()


def test_batched_function_gives_result_of_scalar_calls():
    batch_sizes = []

    def network(observations):
        batch_sizes.append(len(observations))
        return choose_fast_when_late(observations)

    expected = evaluate(gym.make(WALK), choose_fast_when_late, 1000)
    assert evaluate(gym.make(WALK), network, 1000, batched=True) == expected
    assert batch_sizes[0] == 1000
    in_python = gym.wrappers.TransformReward(gym.make(WALK), float)
    assert evaluate(in_python, network, 1000, batched=True) == expected


def test_batched_function_must_return_one_action_per_observation():
    with pytest.raises(ValueError, match=r"one action for each of the 10 .* shape \(\)"):
        evaluate(gym.make(WALK), lambda observations: 1, 10, batched=True)


def test_report_on_table_states_mismatch_with_function(cached_mdp, tmp_path):
    env = gym.make(WALK)
    table = cached_mdp(WALK, "coarse").tabulate(choose_fast_when_late, batched=True)
    report = evaluate(env, table, 100)
    observations = np.concatenate([run[:-1] for run in real_runs(env, table, 200)])
    expected = np.mean(
        [table(each) != choose_fast_when_late(each) for each in observations.astype("f")]
    )
    assert report.mismatch_rate == pytest.approx(expected)
    assert expected > 0
    assert "not of the function" in repr(report)
    table.save(tmp_path / "table.npz")
    loaded_report = evaluate(env, load(tmp_path / "table.npz"), 100)
    assert loaded_report.mismatch_rate is None
    assert "not of the function" in repr(loaded_report)
