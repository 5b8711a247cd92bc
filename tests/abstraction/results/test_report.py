import json
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abstraction import Report
from abstraction.model.prediction import Prediction
from abstraction.results.metrics import Metric, compute_mean_interval, compute_rate_interval
from abstraction.results.report import PropertyEstimate

EPISODES = 10**6


def create_report(unsafe_rate=0.0, goal_rate=0.0, outside_rate=0.0, **predicted):
    """The real return is −100 and the length 92. The prediction is exact but for `predicted`."""
    prediction = replace(Prediction(200, -100, 92, unsafe_rate, goal_rate, 0), **predicted)
    counts = (round(rate * EPISODES) for rate in (unsafe_rate, goal_rate, outside_rate))
    return Report(EPISODES, 200, -100, 1, 92, 1, *counts, prediction)


def with_rates(report, **rates):
    return replace(report, prediction=replace(report.prediction, **rates))


@given(st.integers(2, 10**6), st.floats(0, 1))
def test_rate_interval_equals_exact_binomial_interval(total, share):
    count = round(share * total)
    side = "less" if count == 0 else "greater" if count == total else "two-sided"
    expected = stats.binomtest(count, total, alternative=side).proportion_ci(0.99)
    assert compute_rate_interval(count, total) == pytest.approx(expected, rel=1e-5, abs=1e-11)


def test_mean_interval_equals_students_interval():
    expected = stats.t.interval(0.99, 24, loc=3, scale=2 / 5)
    assert compute_mean_interval(3, 2, 25) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("predicted", "expected"), [(-98.1, "agrees"), (-97.5, "optimistic"), (-102.5, "pessimistic")]
)
def test_return_agrees_within_two_percent(predicted, expected):
    report = create_report(mean_return=predicted)
    assert (report.verdict, report.agrees) == (expected, expected == "agrees")


@pytest.mark.parametrize(
    ("predicted", "real", "expected"),
    [
        (0, 0.0043, "optimistic"),
        (0, 1 / EPISODES, "optimistic"),
        (0.001, 0.0013, "agrees"),  # the interval starts at 0.00121
        (0.001, 0.0014, "optimistic"),  # and here at 0.00131
        (0.1, 0.124, "agrees"),
        (0.1, 0.127, "optimistic"),
        (0.85, 0.99, "optimistic"),
        (0.002, 0, "agrees"),
        (0.003, 0, "pessimistic"),
    ],
)
def test_unsafe_rate_agrees_within_a_factor(predicted, real, expected):
    assert with_rates(create_report(real), unsafe_rate=predicted).verdicts["unsafe"] == expected


@given(st.integers(0, 1000), st.floats(0, 1))
def test_interval_above_factor_times_prediction_is_optimistic(count, predicted):
    metric = Metric.from_count(count, 1000, predicted, higher_is_better=False)
    low, high = metric.interval
    if low > 1.25 * predicted + 1e-8:
        assert metric.verdict == "optimistic"
    elif low <= predicted <= high:
        assert metric.verdict == "agrees"
    else:
        assert metric.verdict in ("agrees", "optimistic" if predicted < low else "pessimistic")


def test_report_names_metrics_that_agree_and_those_that_do_not():
    report = create_report(goal_rate=0.9, mean_length=54)
    assert (report.verdict, report.agrees) == ("differs", False)
    report = with_rates(report, goal_rate=0.99)
    expected = {"return": "agrees", "unsafe": "agrees", "goal": "optimistic", "length": "differs"}
    assert report.verdicts == report.to_dict()["verdicts"] == expected
    sentence = (
        "The prediction is optimistic for the goal rate; it differs in the length; it agrees on "
        "the return and unsafe rate."
    )
    assert sentence in repr(report)
    assert sentence in report._repr_html_()


def test_advice_fits_the_cause():
    assert create_report().advice is None
    optimistic = create_report(mean_return=-50)
    assert "finer grid" in optimistic.advice
    on_lattice = repr(replace(optimistic, is_grid_exact=True))
    assert "hidden state" in on_lattice
    assert "finer" not in on_lattice
    assert "larger budget" in replace(optimistic, is_from_rollouts=True).advice
    assert "Widen the grid" in create_report(outside_rate=0.3, mean_return=-50).advice
    assert "more samples" in with_rates(create_report(0.0043), unsafe_rate=0).advice


def test_single_episode_has_no_verdict_and_valid_json():
    report = Report(1, 10, -1, 0, 1, 0, 0, 0, 0, Prediction(10, -5, 1, 0, 0, 0))
    values = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (values["verdict"], values["return_interval"]) == (None, None)


@pytest.mark.parametrize("value", [math.inf, -math.inf])
def test_infinite_reward_agrees_only_with_infinity(value):
    metric = Metric.from_mean(value, 1, 100, 5.0, 0.02, higher_is_better=value < 0)
    report = replace(create_report(), property_estimate=PropertyEstimate("R", metric, 0, False))
    assert report.verdicts["property"] == "optimistic"
    assert report.with_predicted_property(value).agrees
    values = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert values["property_value"] == str(value)
