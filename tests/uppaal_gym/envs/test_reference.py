"""Ours beside uppaal-gym 1.0.1, which `make test` installs in `.reference`."""

import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from tests import oracle
from tests.environments import GAME, PASSWORD, ROOT, get_required_arguments
from tests.models import CONTINUOUS

BALL, CRUISE, CONVERTER, OIL, WALK, SPIRAL = CONTINUOUS
SAMPLES = 3000
# Where states are drawn from: past the limits of safety on each side.
RANGES = {
    BALL: ([0, -15], [12, 15]),
    CRUISE: ([-10, -9, -3], [21, 22, 201]),
    CONVERTER: ([-0.5, 14.4, 30], [4.2, 15.6, 201]),
    OIL: ([0, 4.5, 0, -3], [20, 25.5, 2, 2]),
    WALK: ([0, 0], [1.1, 1.1]),
    SPIRAL: ([-1.6, -1.6, -2, -2], [1.6, 1.6, 2, 2]),
}


@pytest.fixture(scope="module")
def reference():
    """`reference(oracle.f, *arguments)` is that call on uppaal-gym 1.0.1."""
    variables = os.environ | {"PYTHONPATH": str(ROOT / ".reference")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", oracle.__file__], env=variables, **pipes) as peer:

        def call(function, *arguments):
            print(json.dumps([function.__name__, *arguments]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        assert ".reference" in call(oracle.get_module_path), "`make test` installs the reference"
        yield call


def run_on_both(reference, function, *arguments):
    return function(*arguments), reference(function, *arguments)


def sample_states(name, n=SAMPLES):
    rng = np.random.default_rng(0)
    states = rng.uniform(*RANGES[name], size=(n, len(RANGES[name][0])))
    integer_columns = {CRUISE: slice(None), CONVERTER: 2, OIL: 2}.get(name, [])
    states[:, integer_columns] = np.floor(states[:, integer_columns])
    if name == BALL:
        states[::4] *= [0.002, 0.1]  # nearly unsafe
    if name == CONVERTER:
        states[::2, 0] = states[::2, 0].clip(0)
    if name == SPIRAL:
        states[::4, 2:] = states[::4, :2] + 0.1 * states[::4, 2:]  # near the destination
    return states.astype(np.float32).tolist()


def sample_choices(name):
    n_actions = 3 if name in (CRUISE, SPIRAL) else 2
    return [(state, action) for state in sample_states(name) for action in range(n_actions)]


def assert_same_distribution(actual, expected):
    """A Kolmogorov-Smirnov test at 1e-5, with a rounding tolerance, on columns and their sums."""
    actual = np.array(actual)
    expected = np.array(expected)
    scale = np.maximum(expected.std(axis=0), 1e-3 * np.abs(expected).max(axis=0) + 1e-9)
    columns = np.diag(1 / scale)
    pairs = [a + sign * b for i, a in enumerate(columns) for b in columns[:i] for sign in (1, -1)]
    for direction in (*columns, *pairs):
        a = np.sort(actual @ direction)
        b = np.sort(expected @ direction)
        for x, y in ((a, b), (b, a)):
            ahead = np.searchsorted(x, x, "right") - np.searchsorted(y, x + 2e-3, "right")
            assert ahead.max() / len(x) < 2.47 * np.sqrt(2 / len(x)), direction


@pytest.mark.parametrize("name", [*CONTINUOUS, PASSWORD])
def test_interface_is_same(reference, name):
    actual, expected = run_on_both(
        reference, oracle.describe_interface, name, get_required_arguments(name)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        (BALL, {"unlucky": True}),
        (BALL, {"unlucky": True, "ts_size": 0.1}),
        (BALL, {"unlucky": True, "ts_size": 1.5}),
        (CRUISE, {"unlucky": True}),
        (OIL, {"unlucky": True}),
        (WALK, {"unlucky": True}),
        (SPIRAL, {}),
        (SPIRAL, {"unlucky": True}),
    ],
)
def test_transitions_without_noise_are_same(reference, name, kwargs):
    actual, expected = map(
        np.array,
        run_on_both(reference, oracle.sample_transitions, name, kwargs, sample_choices(name)),
    )
    if name == CRUISE:  # the reference gives its rewards in `step` alone
        expected[:, -2] = np.where(expected[:, -1], -10_000, -expected[:, 2])
    assert 0.005 < expected[:, -1].mean() < 0.9
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-5)


def test_converter_is_same_for_same_load(reference):
    choices = sample_choices(CONVERTER)
    expected = reference(oracle.sample_transitions, CONVERTER, {}, choices)
    loaded = [
        ([*s[:2], row[2]], action) for (s, action), row in zip(choices, expected, strict=True)
    ]
    actual = oracle.sample_transitions(CONVERTER, {"R_fluct": 0}, loaded)
    np.testing.assert_allclose(actual, expected, atol=4e-6)


@pytest.mark.parametrize(
    ("name", "state", "action"),
    [
        (BALL, [5, 3], 1),  # a hit
        (BALL, [1, -8], 0),  # a bounce
        (BALL, [4, 12], 1),  # both in one step
        (BALL, [0.01, -1], 0),  # a bounce that may be the last
        (CRUISE, [4, 2, 50], 1),
        (CRUISE, [20, 20, 200], 1),
        (CRUISE, [-10, -8, 1], 0),
        (CRUISE, [6, 0, 6], 2),
        (CRUISE, [4, 0, 201], 2),
        (CRUISE, [-8, 0, 201], 1),
        (CRUISE, [-6, 0, 201], 0),  # too slow for a car to appear
        (CONVERTER, [0.35, 15, 73], 0),
        (CONVERTER, [1, 14.55, 35], 1),
        (CONVERTER, [3, 15.2, 195], 0),
        (OIL, [2.4, 10, 0, 0], 1),
        (OIL, [3.95, 10, 1, 1], 0),  # across the end of a slot
        (OIL, [10.2, 5.4, 0, 1], 1),
        (OIL, [5, 10, 1, 0], 1),  # no consumption, and so no noise
        (WALK, [0, 0], 0),
        (WALK, [0.83, 0.95], 1),
    ],
)
def test_noisy_transitions_have_same_distribution(reference, name, state, action):
    choices = [(state, action)] * SAMPLES
    actual, expected = map(
        np.array, run_on_both(reference, oracle.sample_transitions, name, {}, choices)
    )
    if name == CRUISE:
        actual, expected = (np.delete(rows, -2, axis=1) for rows in (actual, expected))
        assert set(map(tuple, actual)) == set(map(tuple, expected))
    assert_same_distribution(actual, expected)
    room = 0.05 * np.ptp(expected, axis=0) + 1e-5
    for extreme in (np.min, np.max):
        assert (abs(extreme(actual, axis=0) - extreme(expected, axis=0)) <= room).all()


@pytest.mark.parametrize(
    ("name", "change"),
    [(WALK, {"eps": 0.05}), (BALL, {"ts_size": 0.31}), (CONVERTER, {"R_fluct": 20})],
)
def test_comparison_detects_changed_dynamics(reference, name, change):
    choices = [(oracle.run_episodes(name, {}, [], 1)[0][0][0], 1)] * 4 * SAMPLES
    expected = reference(oracle.sample_transitions, name, {}, choices)
    with pytest.raises(AssertionError):
        assert_same_distribution(oracle.sample_transitions(name, change, choices), expected)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_starts_have_same_distribution(reference, name):
    assert_same_distribution(
        *run_on_both(reference, oracle.sample_final_results, name, [], SAMPLES)
    )


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        (BALL, [0, 0, 1] * 15),
        (CRUISE, [0] * 5 + [2] * 20 + [1] * 15),
        (CONVERTER, [1, 0, 0] * 10),
        (OIL, [1] * 15 + [0] * 25 + [1] * 15),
        (WALK, [0, 0, 1] * 10),
        (SPIRAL, [1] * 10 + [2] * 30),
    ],
)
def test_whole_episodes_have_same_distribution(reference, name, actions):
    assert_same_distribution(
        *run_on_both(reference, oracle.sample_final_results, name, actions, 800)
    )


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        (CRUISE, [0, 0, 2, 1, 2, 1, 1, 1, 1]),
        (OIL, [1] * 15 + [0] * 20 + [1] * 30 + [0, 1] * 25),
        (WALK, [0, 1] * 9),
    ],
)
def test_unlucky_episodes_are_same(reference, name, actions):
    (actual,), (expected,) = run_on_both(
        reference, oracle.run_episodes, name, {"unlucky": True}, actions, 1
    )
    for mine, other in zip(actual, expected, strict=True):
        assert mine[0] == pytest.approx(other[0], abs=1e-3)
        assert mine[1:] == [pytest.approx(other[1], abs=1e-3), *other[2:]]


@pytest.mark.parametrize(
    ("name", "actions"), [(BALL, [0, 1, 0]), (CONVERTER, [1, 0, 0, 0, 1]), (SPIRAL, [0, 2])]
)
def test_info_is_same(reference, name, actions):
    (actual,), (expected,) = run_on_both(reference, oracle.run_episodes, name, {}, actions, 1)
    assert [step[3] for step in actual] == [pytest.approx(step[3]) for step in expected]


@pytest.mark.parametrize("name", [name for name in CONTINUOUS if name != SPIRAL])
def test_safety_and_allowed_actions_are_same(reference, name):
    actual, expected = run_on_both(reference, oracle.query_predicates, name, sample_states(name))
    assert {safe for safe, _ in expected} == {True, False}
    assert actual == expected


@pytest.mark.parametrize("guesses", [[0, 1, 2, 3], [5, 5, 4, 0]])
def test_password_games_are_same_for_same_secret(reference, guesses):
    actual, expected = (
        Counter(repr(([step[:3] for step in steps], steps[-1][3])) for steps in trajectories)
        for trajectories in run_on_both(
            reference, oracle.run_episodes, PASSWORD, GAME, guesses, SAMPLES
        )
    )
    assert set(actual) == set(expected)
    assert len(actual) == len(GAME["options"])
    assert chisquare(list(actual.values())).pvalue > 1e-4
