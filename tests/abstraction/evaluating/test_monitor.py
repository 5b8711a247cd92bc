import math

import gymnasium as gym
import numpy as np
import pytest

from abstraction import abstract, evaluate, load, real_runs, shield, solve
from tests.systems import DELIVERY_LABELS, make_delivery

WALK = "RandomWalk-v0"
EPISODES = 300
DELIVERY_TASK = 'Pmax=? [!"unsafe" U<=60 ("A" & F "B")]'


def choose_fast_when_late(observations):
    return (observations[..., 1] > observations[..., 0] + 0.1).astype(int)


@pytest.fixture(scope="module")
def runs():
    return real_runs(gym.make(WALK), choose_fast_when_late, EPISODES)


def compute_costs(run):
    costs = 1.0 + 2 * choose_fast_when_late(run[:-1].astype(np.float32))
    costs[-1] += 20 * (run[-1, 1] >= 1)
    return costs


# Each oracle takes the columns x and t of a run, whose last row repeats for ever.
@pytest.mark.parametrize(
    ("formula", "oracle"),
    [
        ('F "unsafe"', lambda x, t: t[-1] >= 1),
        ('F<=9 "goal"', lambda x, t: len(x) <= 10 and t[-1] < 1),
        ('F "late"', lambda x, t: (t > 0.95).any()),
        ("G t - x < 0.15", lambda x, t: (t - x < 0.15).all()),
        ("X X x > 0.2", lambda x, t: x[2] > 0.2),
        ("t < 0.5 U x > 0.45", lambda x, t: (t[: np.argmax(x > 0.45)] < 0.5).all()),
        ('F ("late" & X X "goal")', lambda x, t: 0.95 < t[-1] < 1),
        ("G<=3 x < 0.3", lambda x, t: x[3] < 0.3),
    ],
)
@pytest.mark.parametrize("batched", [False, True])
def test_probability_equals_share_of_runs(runs, formula, oracle, batched):
    options = {"property": f"P=? [{formula}]", "labels": {"late": lambda obs: obs[..., 1] > 0.95}}
    report = evaluate(gym.make(WALK), choose_fast_when_late, EPISODES, batched=batched, **options)
    expected = np.mean([oracle(*run.T) for run in runs])
    assert 0 < expected < 1
    assert (report.property_value, report.undecided_episodes) == (expected, 0)
    assert report.property_interval[0] < expected < report.property_interval[1]


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ('R{"cost"}=? [C<=4]', lambda run: compute_costs(run)[:4].sum()),
        ("R=? [C]", lambda run: -compute_costs(run).sum()),
        (
            'R{"cost"}=? [F x>0.5]',
            lambda run: compute_costs(run)[: np.argmax(run[:, 0] > 0.5)].sum(),
        ),
        ('R=? [F "goal"]', lambda run: 0 if run[-1, 1] < 1 else -math.inf),
        ('R{"gain"}=? [F "end"]', lambda run: 0),
        ('R{"cost"}=? [F "goal"]', lambda run: 0 if run[-1, 1] < 1 else math.inf),
    ],
)
@pytest.mark.parametrize("batched", [False, True])
def test_reward_equals_mean_of_runs(runs, text, oracle, batched):
    report = evaluate(
        gym.make(WALK), choose_fast_when_late, EPISODES, property=text, batched=batched
    )
    assert report.property_value == pytest.approx(np.mean(list(map(oracle, runs))))


@pytest.mark.parametrize(("formula", "expected"), [('F "goal"', 0), ('G !"unsafe"', 1)])
def test_truncated_episodes_are_undecided(formula, expected):
    report = evaluate(gym.make(WALK), lambda _: 1, 10, steps=3, property=f"P=? [{formula}]")
    assert (report.property_value, report.undecided_episodes) == (expected, 10)
    assert "100% of the episodes were truncated" in repr(report)


def test_estimate_is_compared_with_prediction(cached_mdp):
    mdp = cached_mdp(WALK, "coarse")
    report = evaluate(gym.make(WALK), solve(mdp), 5000, property='P=? [F<=8 "goal"]')
    assert report.predicted_property_value == pytest.approx(report.property_value, abs=0.03)
    assert report.verdicts["property"] == "agrees"
    assert report.with_predicted_property(0.99).verdict == "differs"
    report = evaluate(gym.make(WALK), solve(mdp), 10, property="P=? [F t > 0.9]")
    assert report.predicted_property_value is None
    assert "with_labels" in report.notes[-1]


def test_redefined_label_has_no_prediction():
    env = gym.make(WALK)
    policy = solve(abstract(env, "coarse", samples=4, labels={"late": "t > 0.9"}))
    for definition, is_same in [
        ("t>0.9", True),
        (lambda obs: obs[..., 1] > 0.9, True),
        ("t > 0.901", False),
        (lambda obs: obs[..., 1] > 0.5, False),
    ]:
        report = evaluate(env, policy, 2, property='P=? [F "late"]', labels={"late": definition})
        assert (report.predicted_property_value is not None) == is_same


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"property": 'P=? [F "A"]'}, 'no label "A"'),
        ({"property": 'P=? [F "outside"]'}, 'no label "outside"'),
        ({"property": 'P=? [G F "goal"]'}, "unsupported property"),
        ({"property": 'LRA=? ["goal"]'}, "LRA"),
        ({"labels": {"A": "x > 0"}}, "no effect without a property"),
    ],
)
def test_undecidable_property_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(gym.make(WALK), lambda _: 1, 10, **options)


def test_policy_with_memory_runs_compiled_and_in_python(tmp_path):
    env = make_delivery()
    mdp = abstract(env, samples=64, labels=DELIVERY_LABELS)
    policy = solve(mdp, DELIVERY_TASK)
    report = evaluate(env, policy, 2000)
    assert policy.has_memory
    assert report.property == DELIVERY_TASK
    assert min(report.property_value, report.predicted_property_value) > 0.99
    in_python = gym.wrappers.TransformReward(env, float)
    expected = evaluate(env, policy, 16)
    actual = evaluate(in_python, policy, 16, workers=1)
    assert (actual.mean_return, actual.property_value) == (expected.mean_return, 1)
    policy.save(tmp_path / "policy.npz")
    assert evaluate(env, load(tmp_path / "policy.npz"), 2000, labels=DELIVERY_LABELS) == report
    assert evaluate(env, shield(mdp).guard(policy), 16).property == DELIVERY_TASK
