import math
import pickle

import numpy as np
import pytest

from abstraction.logic.predicate import parse_predicate

VARIABLES = ("x", "y")
UNARY_TEMPLATES = ["-({})", "({})^2", "({})^3", "({})^-1", "mod({}, 1.5)"]
UNARY_TEMPLATES += [
    f"{name}({{}})" for name in ["abs", "ceil", "cos", "exp", "floor", "log", "sin", "sqrt", "tan"]
]
BINARY_TEMPLATES = [f"({{}}) {operator} ({{}})" for operator in "+-*/^"]
BINARY_TEMPLATES += [
    f"{name}({{}}, {{}})" for name in ["atan2", "hypot", "max", "min", "mod", "pow"]
]


def generate_expression(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "x", "y", "0", "0.5", "2", "pi"])
    template = rng.choice(UNARY_TEMPLATES + BINARY_TEMPLATES)
    return template.format(*(generate_expression(rng, rng.integers(depth)) for _ in range(2)))


def generate_predicate(rng):
    comparisons = [
        f"{generate_expression(rng, 2)} {operator} {generate_expression(rng, rng.integers(2))}"
        for operator in rng.choice(["<", "<=", ">", ">=", "=", "!="], 2)
    ]
    template = rng.choice(["{}", "{}", "!({})", "{} & {}", "{} | {}", "{} => {}", "{} <=> {}"])
    return parse_predicate(template.format(*comparisons), VARIABLES)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("x > 1 & y > 1 | x < -1", lambda x, y: (x > 1 and y > 1) or x < -1),
        ("!x > 1 & y == 2", lambda x, y: not x > 1 and y == 2),
        ("-1 < x <= y", lambda x, y: -1 < x <= y),
        ("x - y - 1 >= x / 2 / 4 * y", lambda x, y: x - y - 1 >= x / 2 / 4 * y),
        ("-x^2 + 2**y^2 > 1e-1", lambda x, y: -(x**2) + 2 ** (y**2) > 0.1),
        ("x > 0 => y > 0 => x > y", lambda x, y: x <= 0 or y <= 0 or x > y),
        ("x > 0 <=> y != 0", lambda x, y: (x > 0) == (y != 0)),
        ("max(x, y, .5) < hypot(x, 1)", lambda x, y: max(x, y, 0.5) < math.hypot(x, 1)),
        ("mod(floor(x), 2) = 1 & true", lambda x, y: math.floor(x) % 2 == 1),
        ("abs(atan2(y, x)) < pi / 3", lambda x, y: abs(math.atan2(y, x)) < math.pi / 3),
        ("false", lambda x, y: False),
    ],
)
def test_evaluation_equals_python(text, function):
    points = np.mgrid[-3:3.1:0.5, -3:3.1:0.5].reshape(2, -1)
    expected = [function(x, y) for x, y in points.T.tolist()]
    assert parse_predicate(text, VARIABLES).evaluate(points).tolist() == expected


def test_boxes_enclose_their_points_and_text_round_trips():
    rng = np.random.default_rng(0)
    decided_fractions = []
    for _ in range(600):
        predicate = generate_predicate(rng)
        assert parse_predicate(predicate.text, VARIABLES) == predicate
        lower = rng.integers(-8, 8, (2, 60)) * rng.choice([0.5, math.pi / 4, 0.37], (2, 60))
        upper = lower + rng.choice([0, 1e-15, 0.01, 0.5, 4], lower.shape)
        fractions = np.r_[0, 1, rng.random(4)][rng.integers(6, size=(2, 60, 30))]
        points = lower[..., None] + fractions * (upper - lower)[..., None]
        points = np.clip(points, lower[..., None], upper[..., None])
        lower[rng.random(lower.shape) < 0.05] = -np.inf
        upper[rng.random(lower.shape) < 0.05] = np.inf
        must, may = predicate.evaluate_boxes(lower, upper)
        truth_values = predicate.evaluate(points.reshape(2, -1)).reshape(60, 30)
        assert truth_values[must].all(), predicate
        assert not truth_values[~may].any(), predicate
        decided_fractions.append(np.mean(must == may))
    assert np.mean(decided_fractions) > 0.6


def test_boxes_are_exact_for_thresholds():
    predicate = parse_predicate("x >= 8 & -1 / 2 > y", VARIABLES)
    lower = [[8, 7, 7, 8], [-np.inf, -1, -1, -0.5]]
    upper = [[np.inf, 8, np.nextafter(8, 0), 9], [-0.6, -0.6, -0.6, 0]]
    must, may = predicate.evaluate_boxes(lower, upper)
    assert must.tolist() == [True, False, False, False]
    assert may.tolist() == [True, True, False, False]
    assert predicate.get_thresholds() == {"x": [8], "y": [-0.5]}
    assert pickle.loads(pickle.dumps(predicate)) == predicate


def test_variable_names_need_not_be_identifiers():
    predicate = parse_predicate("cart position > θ + max", ["θ", "cart position", "max"])
    assert predicate.evaluate([[1, 1], [3, 1], [1, 1]]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected an operand, got the end"),
        ("z > 1", "column 1: unknown variable 'z': the variables are x, y"),
        ("x > 1 and y > 1", r"column 7.*\(write &\)"),
        ("x + 1", "expected a truth value"),
        ("x & y", "operands of & must be truth values"),
        ("(x > 1) + 1 > 0", r"operands of \+ must be numbers"),
        ("sin(x, y) > 0", "sin takes 1 arguments, got 2"),
        ("__import__('os') > 0", "unknown function '__import__'"),
        ('"goal"', "no labels"),
        ("x > 1e999", "not finite"),
        ("(" * 5000 + "x > 1" + ")" * 5000, "nested more than"),
        ("x" + " + x" * 1000 + " > 0", "nested more than"),
        ("x" * 30_000, "limit is 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_predicate_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_predicate(text, VARIABLES)
