import enum
import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import NamedTuple

import numba
import numpy as np
import pytest

from abstraction.enclosure import program
from abstraction.enclosure.dynamics import Outcome
from abstraction.enclosure.errors import EnclosureError
from tests.enclosures import compute_hull, create_dynamics

MATRIX = np.array([[0.9, 0.1, 0.0], [-0.3, 0.7, 0.2], [0.1, 0.1, 1.1]])


class Mode(enum.IntEnum):
    OFF = 0
    ON = 1


class Pair(NamedTuple):
    first: float
    second: float = 0.25


def enclose(function, lower, upper, **options):
    """Enclose a function of one variable on one interval."""
    dynamics = create_dynamics(lambda p, s, a, noise: ((function(s[0]),), 0.0, False), **options)
    return dynamics.enclose_step(np.array([[lower]], float), np.array([[upper]], float), 0)


def list_intervals(paths):
    return sorted(zip(paths.lower[0].tolist(), paths.upper[0].tolist(), strict=True))


def test_affine_form_cancels_what_intervals_cannot():
    [(lower, upper)] = list_intervals(enclose(lambda x: x - 0.75 * x, 0, 4))
    assert (lower, upper) == pytest.approx((0, 1), abs=1e-12)


def test_each_branch_is_a_path_with_a_narrowed_value():
    paths = enclose(lambda x: x + 8 if x >= 1 else x, 0, 2)
    assert list_intervals(paths) == [(0, math.nextafter(1, 0)), (9, 10)]


def test_decision_narrows_values_that_were_computed_before_it():
    def limit(x):
        y = 3 * x
        if y > 100 or x > 1:
            return 0.0
        return y

    assert compute_hull(enclose(limit, 0, 2))[1] == pytest.approx(3)


def test_comparison_of_a_magnitude_narrows_both_ends():
    paths = enclose(lambda x: math.copysign(1.0, x) if abs(x) > 1 else x, -3, 3)
    assert np.ravel(compute_hull(paths)).tolist() == [-1, 1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x - math.tau * np.rint(x / math.tau),
        lambda x: (x + math.pi) % math.tau - math.pi,
        lambda x: math.atan2(math.sin(x), math.cos(x)),
    ],
)
def test_wrapped_angle_has_a_path_for_each_end(wrap):
    intervals = np.array(list_intervals(enclose(wrap, 3.1, 3.2)))
    expected = np.array([[-math.pi, 3.2 - math.tau], [3.1, math.pi]])
    assert intervals == pytest.approx(expected, abs=1e-3)
    assert abs(intervals).max() < math.pi + 1e-12


def test_symbolic_index_has_a_path_for_each_element():
    paths = enclose(lambda x: (5.0, 7.0, 11.0, 13.0)[int(x)], -1.5, 1.5)
    assert list_intervals(paths) == [(5, 5), (7, 7), (13, 13)]


def test_sum_with_a_product_contains_the_fused_and_the_rounded_result():
    product = 0.1 * 0.7
    [(lower, upper)] = list_intervals(enclose(lambda x: x * 0.7 - product, 0.1, 0.1))
    fused = Fraction(0.1) * Fraction(0.7) - Fraction(product)
    assert fused != 0
    assert lower <= min(fused, 0) <= max(fused, 0) <= upper


def test_exact_arithmetic_on_a_point_stays_a_point():
    paths = enclose(lambda x: (3.0 * x + 1) % 5 + x // 2 - x**2 / 4, 6, 6)
    assert list_intervals(paths) == [(-2, -2)]


def test_constants_follow_the_compiled_code_and_not_python():
    def function(x):
        base = 1.1
        third = float(np.float32(x)) / np.float32(3)
        return base**13 + third + ~(base > 2)

    [(lower, upper)] = list_intervals(enclose(function, 1, 1))
    assert lower <= numba.njit(function)(1.0) <= upper < lower + 1e-6


def test_large_powers_and_lists_of_floats_follow_the_compiled_code():
    def function(x):
        items = [0.0, 0.0]
        items[0] = (1 + x * 1e-4) ** 60000
        items += [np.clip(np.array([0.0], np.float32), x, 2.5)[0]]
        return items[0] + items[2]

    [(lower, upper)] = list_intervals(enclose(function, 0.7, 0.7))
    assert lower <= numba.njit(function)(0.7) <= upper < lower + 1e-6


def test_arrays_helpers_and_named_tuples_give_the_values_of_plain_python():
    @numba.njit
    def scale(values, factor=2.0):
        return factor * values

    def step(p, state, action, noise):
        x = np.array(state)
        y = np.zeros(3)
        for i, row in enumerate(MATRIX):
            y[i] = np.dot(row, x) + p.second[action]
        y += scale(MATRIX.T @ np.tanh(x))
        y[1:] = np.clip(y[1:], -1, 1) + np.where(x[:2] > 0, 1.0, x.max())
        pair = Pair(np.linalg.norm(y) + np.interp(x[0], MATRIX[2, 1:], (3.0, 5.0)))
        extra = sum([v * v for v in state]) if action == Mode.ON else 0.0
        return (pair.first + pair.second, y.sum() * p.first, y.mean() + extra), 0.0, False

    parameters = Pair(0.5, np.array([0.1, -0.2]))
    points = np.random.default_rng(0).normal(size=(3, 20))
    dynamics = create_dynamics(step, 3, parameters=parameters)
    lower, upper = compute_hull(dynamics.enclose_step(points, points, 1))
    expected = np.array([step(parameters, tuple(point), 1, ())[0] for point in points.T]).T
    assert ((lower <= expected) & (expected <= upper) & (upper < lower + 1e-11)).all()


def test_paths_fork_on_termination_and_safety():
    dynamics = create_dynamics(
        lambda p, s, a, noise: ((s[0] + noise[0],), -s[0], s[0] + noise[0] > 2),
        noise_size=1,
        is_safe=lambda p, s: 0 <= s[0] <= 3,
    )
    lower = np.array([[-2, 0, 1.5, 2.5, 4]], float)
    paths = dynamics.enclose_step(lower, lower, 0, rewards=True)
    assert paths.must(Outcome.UNSAFE_NONTERMINAL).tolist() == [1, 0, 0, 0, 0]
    assert paths.may(Outcome.RUNNING).tolist() == [0, 1, 1, 0, 0]
    assert paths.may(Outcome.GOAL).tolist() == [0, 0, 1, 1, 0]
    assert paths.must(Outcome.GOAL, Outcome.UNSAFE).tolist() == [0, 0, 0, 1, 1]
    assert paths.upper[0, paths.outcome == Outcome.RUNNING].max() == 2
    assert (paths.reward_upper == -lower[0, paths.box_index]).all()


def test_conditions_may_and_must_hold():
    dynamics = create_dynamics(
        None, is_safe=lambda p, s: s[0] < 1, allows=lambda p, s, action: s[0] >= action
    )
    boxes = np.array([[0.0, 0.5, 1.0]]), np.array([[0.9, 1.0, 2.0]])
    assert np.array(dynamics.enclose_is_safe(*boxes)).tolist() == [[1, 1, 0], [1, 0, 0]]
    assert np.array(dynamics.enclose_allows(*boxes, 1)).tolist() == [[0, 1, 1], [0, 0, 1]]
    assert dynamics.enclose_predicate(lambda s: s[0] > 0.95, *boxes)[1].tolist() == [0, 0, 1]


def test_start_leaves_out_a_path_that_raises():
    def start(p, noise):
        if noise[0] > 0.5:
            raise ValueError("no start")
        return (4 * noise[0],)

    assert list_intervals(
        create_dynamics(None, start=start, start_noise_size=1).enclose_start()
    ) == [(0, 2)]


def count_thresholds(x):
    count = 0.0
    for threshold in range(20):
        if x > threshold:
            count += 1
    return count


def test_paths_past_the_limit_are_unknown():
    assert list_intervals(enclose(count_thresholds, 0, 30)) == [(i, i) for i in range(21)]
    paths = enclose(count_thresholds, 0, 30, max_paths=4)
    assert len(paths.outcome) == 4
    assert paths.lower[0, paths.outcome == Outcome.UNKNOWN].tolist() == [-math.inf]
    assert paths.may(Outcome.UNSAFE)[0]
    assert not paths.must(Outcome.RUNNING)[0]


def test_tracing_past_its_budget_stops_the_proof(monkeypatch):
    monkeypatch.setattr(program, "MAX_TRACED_OPERATIONS", 100)
    with pytest.raises(EnclosureError, match="too many paths"):
        enclose(count_thresholds, 0, 30)


def test_loop_without_a_bound_ends_as_unknown():
    def count_down(x):
        while x > 0:
            x -= 1
        return x

    assert enclose(count_down, 1e9, 1e9).outcome.tolist() == [Outcome.UNKNOWN]


def test_step_that_may_raise_is_unknown():
    def check(x):
        if x > 1:
            raise ValueError("too large")
        return (1.0, 2.0)[int(-x)]

    assert enclose(check, 0, 1).outcome.tolist().count(Outcome.UNKNOWN) == 0
    assert Outcome.UNKNOWN in enclose(check, 0, 2).outcome
    assert Outcome.UNKNOWN in enclose(check, -2, 0).outcome


def catch_errors(x):
    try:
        return x
    except Exception:
        return 0.0


def store_in_integer_list(x):
    items = [0, 0]
    items[0] = x
    return items[0]


def extend_boolean_list(x):
    items = [False]
    items += [x]
    return items[1]


def write_to_global(x):
    MATRIX[0, 0] = x


@pytest.mark.parametrize(
    ("function", "line_offset", "reason"),
    [
        (lambda x: math.gamma(x), 0, "gamma has no enclosure rule"),
        (lambda x: np.sinc(x), 0, "sinc has no enclosure rule"),
        (lambda x: np.uint8(x), 0, "uint8 has no enclosure rule"),
        (lambda x: x * 1j, 0, "no enclosure rule"),
        (lambda x: 1.0 if x in {1, 2} else 0.0, 0, "frozenset"),
        (lambda x: 1.0 if (x > 0) is True else 0.0, 0, "`is`"),
        (lambda x: ~(not x), 0, "inversion"),
        (lambda x: int(x) ** -1, 0, "negative integer power"),
        (lambda x: np.array([x]).cumsum()[0], 0, "cumsum"),
        (lambda x: np.clip(np.array([0, 3]), x, 2.5)[0], 0, "array of integers"),
        (lambda x: np.array([[x, x]])[:, 0:2].ravel()[0], 0, "ravel of a view"),
        (store_in_integer_list, 2, "list 'items'"),
        (extend_boolean_list, 2, "list 'items'"),
        (catch_errors, 0, "`try`"),
        (write_to_global, 1, "read-only"),
    ],
)
def test_operation_without_a_rule_names_its_line(function, line_offset, reason):
    with pytest.raises(EnclosureError, match=reason) as caught:
        enclose(function, 1, 2)
    error = pickle.loads(pickle.dumps(caught.value))
    lines, first_line = inspect.getsourcelines(function)
    assert error.filename == __file__
    assert first_line + line_offset <= error.line < first_line + len(lines)
    assert str(error).startswith(f"{__file__}:{error.line}: ")


def test_operation_without_a_rule_is_ignored_on_a_path_that_no_box_takes():
    assert list_intervals(enclose(lambda x: math.gamma(x) if x < 0 else x, 1, 2)) == [(1, 2)]


def test_threads_that_share_a_growing_tree_get_the_results_of_one_thread():
    def create():
        return create_dynamics(lambda p, s, a, noise: ((count_thresholds(s[0]),), 0.0, False))

    def run(dynamics, lower):
        return np.array(compute_hull(dynamics.enclose_step(lower, lower + 0.7, 0)))

    batches = np.random.default_rng(0).uniform(0, 20, (16, 1, 50))
    shared = create()
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(run, [shared] * 16, batches))
    assert np.array_equal(results, np.ceil([batches, batches + 0.7]).clip(0, 20).swapaxes(0, 1))
