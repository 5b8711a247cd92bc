import math

import mpmath
import numpy as np
import pytest

from abstraction.enclosure import additive
from abstraction.enclosure.additive import find_additive_noise
from abstraction.enclosure.dynamics import Outcome
from abstraction.utils.normal import normal_ppf
from tests.enclosures import create_dynamics


def is_safe(p, state):
    return abs(state[0]) <= 2 and abs(state[1]) <= 2


def step_switched(p, state, action, noise):
    x, y = state
    if noise[2] < 0.7:
        x, y = 0.1 * x + 0.9 * y + 0.3 * normal_ppf(noise[0]), 0.8 * x - normal_ppf(noise[1]) / 5
    else:
        x, y = (x if x > 0 else -2 * x) + 0.2**0.5 * (2 * noise[0] - 1), math.sin(y) + action
    state = np.float64(np.float32(x)), np.float64(np.float32(y))
    return state, -1.0 if noise[0] > x else 0.0, state[0] > 1 or not is_safe(p, state)


@pytest.fixture(scope="module")
def switched():
    return create_dynamics(step_switched, 2, 3, is_safe=is_safe, dtype="float32")


def test_mixture_has_its_weights_and_scales(switched):
    first, second = find_additive_noise(switched, 1).components
    assert [first.weight, second.weight] == pytest.approx([0.7, 0.3], abs=1e-15)
    assert first.distributions == ("normal", "normal")
    assert second.distributions == ("uniform", None)
    assert first.scales == pytest.approx([0.3, 0.2])
    assert second.scales == pytest.approx([math.sqrt(0.2), 0])


def test_step_minus_exact_noise_is_in_the_enclosure_of_the_mean(switched):
    components = find_additive_noise(switched, 1).components
    rng = np.random.default_rng(0)
    for _ in range(200):
        state = rng.uniform(-2, 2, 2).astype(np.float32).astype(float)
        noise = rng.random(3)
        component = components[int(noise[2] >= 0.7)]
        with mpmath.workdps(30):
            z = [float(mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(u) - 1)) for u in noise[:2]]
        z = np.array([z[0], -z[1]]) if noise[2] < 0.7 else 2 * noise[:2] - 1
        mean = step_switched((), state, 1, noise)[0] - component.scales * z
        paths = component.enclose_mean(state[:, None], state[:, None])
        assert ((mean >= paths.lower.T) & (mean <= paths.upper.T)).all()
        assert (paths.upper - paths.lower).max() < 1e-5
        assert 0 < paths.rounding[0, 0] < 1e-6


def test_outcome_is_a_function_of_the_next_state(switched):
    model = find_additive_noise(switched, 0)
    lower = np.array([[0, 0], [1.5, 0], [0, 3], [0.9, 0]], float).T
    paths = model.enclose_outcome(lower, lower + 0.2)
    assert paths.must(Outcome.RUNNING).tolist() == [True, False, False, False]
    assert paths.must(Outcome.GOAL).tolist() == [False, True, False, False]
    assert paths.may(Outcome.GOAL).tolist() == [False, True, False, True]
    assert paths.may(Outcome.UNSAFE).tolist() == [False, False, True, False]
    assert model.outcome_key == find_additive_noise(switched, 1).outcome_key


def test_outcome_key_distinguishes_actions_that_terminate():
    dynamics = create_dynamics(lambda p, s, a, noise: ((s[0] + noise[0],), 0.0, a == 1), 1, 1)
    first, second = (find_additive_noise(dynamics, action) for action in (0, 1))
    assert first.outcome_key != second.outcome_key


INPUTS = tuple((0.1 * i, 1.0 + i) for i in range(12))
GAINS = np.linspace(0, 1, 24).reshape(12, 2)


@pytest.mark.parametrize("is_shared", [False, True])
def test_each_of_many_actions_has_its_own_model(is_shared):
    def step(p, state, action, noise):
        shift, scale = INPUTS[action] if is_shared else INPUTS[action % 12]
        mean = GAINS[action, 1] * state[0] + (shift if action != 3 else -5.0)
        x = mean + scale * normal_ppf(noise[0])
        return (x,), 0.0, 0 < x < 1 or action == 7

    dynamics = create_dynamics(step, 1, 1, action_count=12)
    point = np.array([[2.0]])
    for action in range(12):
        model = find_additive_noise(dynamics, action)
        [component] = model.components
        mean = step((), (2.0,), action, (0.5,))[0][0]
        assert component.scales.tolist() == [1.0 + action]
        assert component.enclose_mean(point, point).lower[0] == pytest.approx([mean], abs=1e-9)
        assert model.enclose_outcome(point, point).must(Outcome.GOAL)[0] == (action == 7)
    assert (additive._shared_structures[dynamics] is not None) == is_shared


@pytest.mark.parametrize(
    "step",
    [
        lambda p, s, a, n: ((s[0] * n[0], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0] + n[1], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0], s[1] + n[0]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0] * n[0], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + 1 / n[0], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + normal_ppf(0.5 * n[0]), s[1]), 0.0, False),
        lambda p, s, a, n: ((min(s[0] + n[0], 1.0), s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0] if s[0] + n[0] < 1 else n[0], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0] + (1.0 if n[0] < 0.5 else 0.0), s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0] + (1.0 if n[1] < s[1] else 0.0), s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + (1.0 if s[1] > 0 else 2.0) * n[0], s[1]), 0.0, False),
        lambda p, s, a, n: ((s[0] + n[0], s[1]), 0.0, s[0] > 1),
        lambda p, s, a, n: ((s[0] + n[0], s[1]), 0.0, not n[1] < 0.5),
    ],
)
def test_other_forms_are_not_recognised(step):
    assert find_additive_noise(create_dynamics(step, 2, 2), 0) is None
