"""Loading a strategy: what it decides, and how its edges and variables are matched."""

import json
import os
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import evaluate, load_stratego

FILES = Path(__file__).parent / "files"
PUBLISHED_DIRECTORY = Path(os.environ.get("STRATEGO_STRATEGIES", "absent"))
WALK = FILES / "walk.json"
TANK = FILES / "tank.json"
TANK_VARIABLES = {"Pump.location": "p", "level": "v", "lock": "l"}
pytestmark = pytest.mark.filterwarnings("ignore:.*parts of guards")
needs_published = pytest.mark.skipif(
    not PUBLISHED_DIRECTORY.is_dir(), reason="STRATEGO_STRATEGIES names no directory"
)


@pytest.fixture(scope="module")
def load_variant(tmp_path_factory):
    """`load_variant(id, edges=…, pointvars=…, trees=…)` loads the walk's file with those parts."""
    path = tmp_path_factory.mktemp("stratego") / "changed.json"

    def load(name="RandomWalk-v0", edges=None, pointvars=None, trees=None, minimize=1, **mappings):
        document = json.loads(WALK.read_text())
        regressor = document["regressors"]["(1)"]
        document["actions"] |= dict(zip("01", edges or (), strict=False))
        document["pointvars"] = pointvars or document["pointvars"]
        regressor |= {"regressor": trees or regressor["regressor"], "minimize": minimize}
        path.write_text(json.dumps(document))
        return load_stratego(path, gym.make(name), **mappings)

    return load


def find_leaf(tree, point):
    while isinstance(tree, dict):
        tree = tree["low" if point[tree["var"]] <= tree["bound"] else "high"]
    return tree


def test_strategy_of_own_model_needs_no_mapping():
    strategy = load_stratego(WALK, gym.make("RandomWalk-v0"))
    assert strategy.actions == {0: 1, 1: 0}
    # A value on a bound is low.
    points = [(0.125, 0), (0.126, 0), (0.2, 0.25), (0.2, 0.26), (0.75, 0.5), (0.76, 0.5)]
    assert [strategy(point) for point in points] == [1, 0, 0, 1, 1, 0]
    assert repr(strategy) == "Stratego strategy for RandomWalkEnv (6 leaves, observes t, x)"
    assert cloudpickle.loads(cloudpickle.dumps(strategy))(points[0]) == 1


EIGHTHS = st.integers(0, 8).map(lambda k: k / 8)
TREES = st.recursive(
    st.integers(-2, 2),
    lambda below: st.fixed_dictionaries(
        {"var": st.integers(0, 1), "bound": EIGHTHS, "low": below, "high": below}
    ),
    max_leaves=12,
)


@given(TREES, TREES, st.sampled_from([0, 1]))
def test_the_best_leaf_wins_and_then_the_lowest_id(load_variant, fast, slow, minimize):
    strategy = load_variant(trees={"1": slow, "0": fast}, minimize=minimize)
    observations = np.indices((17, 17)).reshape(2, -1) / 16
    best = min if minimize else max
    expected = [
        best((1, 0), key=lambda a: find_leaf((slow, fast)[a], (t, x))) for x, t in observations.T
    ]
    actions, missing = strategy.decide(observations, 0)
    assert actions.tolist() == expected
    assert not missing.any()


def test_discrete_states_select_trees_and_infinite_leaves_lose():
    strategy = load_stratego(TANK, gym.make("OilPump-v0"), variables=TANK_VARIABLES)
    assert strategy.actions == {0: 1, 1: 0, 4: 0, 10: 1}
    cases = {
        (2, 14, 0, 0): (1, False),  # WAIT has the best leaf, and is no action
        (2, 15, 0, 0): (0, False),
        (2, 18, 1, 0): (1, False),
        (2, 19, 1, 0): (0, False),  # "inf" does not win, even where the greatest leaf does
        (12, 11, 0, 0): (0, False),
        (12, 9, 0, 0): (0, True),  # nothing was learnt here
    }
    actions, missing = strategy.decide(np.array(list(cases), float).T, 0)
    assert list(zip(actions, missing, strict=True)) == list(cases.values())
    assert strategy.decide(np.array([[12.0], [12], [1], [0]]), 0)[1].all()
    assert evaluate(gym.make("OilPump-v0"), strategy, 200).outside_rate > 0


@pytest.mark.parametrize(
    ("location", "action"), [("On", 1), ("Off", 0), ("1.0", 1), (2, 0), (lambda obs: 1 - obs[2], 1)]
)
def test_a_variable_can_be_a_location_a_constant_an_index_or_a_function(location, action):
    variables = {"Pump.location": location, "level-10": "2 * v - 25"}
    assert load_stratego(TANK, gym.make("OilPump-v0"), None, variables)((2, 16, 0, 0)) == action


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x - 2 * t", -3.5),
        ("-x / 2.0", -0.25),
        ("round(x) + round(-x - t)", -2),
        ("fint(-x - t)", -2),
        ("(x < t) + (x <= t) - (x == t)", 2),
        ("fmax(x, pow(t, 3))", 8),
        ("fmod(-7 * x, t) + trunc(-x)", -1.5),
        ("(x < t && !(t < 1)) + (x || 0) + !x", 2),
        ("atan2(t, 0) / fabs(-1)", np.pi / 2),
    ],
)
def test_expressions_have_c_semantics(load_variant, text, value):
    window = {"var": 0, "bound": value + 1e-9, "low": 0, "high": 2}
    trees = {"0": {"var": 0, "bound": value - 1e-9, "low": 2, "high": window}, "1": 1}
    strategy = load_variant(pointvars=[text], trees=trees)
    assert (strategy((0.5, 2)), strategy((7, -3))) == (1, 0)


BALL = ["C.C->C.W { allowed(NOHIT), tau, 1 }", "C.C->C.W { allowed(HIT), hit!, ++n }"]
PUSH = ["C.C->C.W { 1, tau, a := 2.5 }", "C.C->C.W { 1, tau, a := 2 }"]


@pytest.mark.parametrize(
    ("edges", "actions"),
    [
        (BALL, {"NOHIT": 0, "HIT": 1}),
        (BALL, {"nohit": "wait"}),
        (BALL, {0: 0, "1": np.int64(1)}),
        (PUSH, {"a:=2": "hit", "a := 2.5": "0"}),
        (["Hit.Hit->Hit.Wait { !hit, tau, 1 }", "Hit.Wait->Hit.B { !wait, hit!, 1 }"], None),
    ],
)
def test_edges_match_by_whole_words_or_by_id(load_variant, edges, actions):
    strategy = load_variant("BouncingBall-v0", edges, ["p", "v"], actions=actions)
    assert strategy.actions == {0: 0, 1: 1}


@pytest.mark.parametrize(
    ("edges", "actions", "cause"),
    [
        (BALL, None, "edge 0 names no action"),
        (BALL, {"allowed": 0}, "'allowed' is ambiguous"),
        (BALL, {"allowed": 0, "HIT": 1}, "matches both 'allowed' and 'HIT'"),
        (BALL, {"NOHIT": 1}, "'hit' is ambiguous"),
        (BALL, {"NO": 0}, "no edge that it can choose matches 'NO'"),
        (BALL, {"WAIT": 0}, "WAIT is not an action"),
        (BALL, {2: 0}, "no edge that it can choose matches 2"),
        (BALL, {"NOHIT": 2}, "invalid action 2"),
        (BALL, {"NOHIT": "rest"}, "invalid action 'rest'"),
        (["C.C->C.Wait { 1, tau, 1 }", "C.C->C.Wait { 1, hit!, 1 }"], None, "'wait' and 'hit'"),
        (["C.C->C.A { 1, hit!, 1 }", "C.C->C.B { 1, hit!, 1 }"], None, "'hit' is ambiguous"),
    ],
)
def test_unmatched_or_ambiguous_edge_error_lists_edges(load_variant, edges, actions, cause):
    with pytest.raises(ValueError, match=cause) as error:
        load_variant("BouncingBall-v0", edges, ["p", "v"], actions=actions)
    assert all(edge in str(error.value) for edge in edges)


@pytest.mark.parametrize(
    ("pointvars", "variables", "cause"),
    [
        (["d", "t"], None, "the observation has no 'd'"),
        (["P.x", "t"], None, "the observation has no 'P.x'"),
        (["d", "t"], {"d": 1}, "'t' is ambiguous"),
        (["d", "t"], {"d": 2}, "has no variable 2"),
        (["d", "t"], {"d": -1}, "an index must be"),
        (["d", "t"], {"d": "y"}, "the observation has no 'y'"),
        (["d", "t"], {"D": 0}, "it has no variable 'D'"),
        (["x / 2", "t"], None, "division of integers"),
        (["x > 0 ? x : t", "t"], None, "syntax is not supported"),
        (["x % t", "t"], None, "unsupported operator"),
        (["round(" * 40 + "x" + ")" * 40, "t"], None, "more than 2000 operations"),
        (["exit(1)", "t"], None, "the observation has no .exit"),
    ],
)
def test_unmatched_or_ambiguous_variable_error_lists_variables(
    load_variant, pointvars, variables, cause
):
    with pytest.raises(ValueError, match=cause) as error:
        load_variant(pointvars=pointvars, variables=variables)
    assert ", ".join(pointvars) in str(error.value)


def test_bad_observations_and_mappings_are_refused(load_variant):
    with pytest.raises(ValueError, match="must be 2 numbers"):
        load_variant()([1, 2, 3])
    with pytest.raises(ValueError, match=r"'sqrt\(x\)' is nan for the observation \[-1.0, 0.0\]"):
        load_variant(pointvars=["t", "sqrt(x)"])([-1, 0])
    with pytest.raises(TypeError, match="actions must be a dict"):
        load_variant(actions=["SLOW", "FAST"])
    with pytest.raises(ValueError, match="cannot be used with BouncingBallEnv"):
        evaluate(gym.make("BouncingBall-v0"), load_variant(), 10)


def test_the_induced_chain_agrees_with_real_episodes(cached_mdp):
    env = gym.make("RandomWalk-v0")
    strategy = load_stratego(WALK, env)
    mdp = cached_mdp("RandomWalk-v0")
    assert evaluate(env, mdp.tabulate(strategy)).agrees
    pytest.importorskip("stormpy")
    cost = mdp.induced(strategy).check('R{"cost"}=? [C<=100]').value
    assert -cost == pytest.approx(evaluate(env, strategy).mean_return, rel=0.02)


def make_guarded_edges(fast_guard, slow_guard="1"):
    return [
        f"P.A->P.B {{ {fast_guard}, tau, a := FAST }}",
        f"P.A->P.B {{ {slow_guard}, tau, a := SLOW }}",
    ]


@pytest.mark.parametrize(
    ("guard", "variables", "enabled", "unevaluated"),
    [
        ("t < 0.1", None, [0], ()),
        ("t > 0.1 && fmax(t, x) < 0.7", None, [1], ()),
        ("!(t > 0.1) || t == 1", None, [0, 2], ()),
        ("allowed(FAST) && t < 0.1", None, [0], ("allowed(FAST)",)),
        ("t < 0.1 && (n > 0 ? a : b) && !on.now", None, [0], ("(n > 0 ? a : b)", "on.now")),
        ("!(t > 0.7 || locked)", None, [0, 1], ("locked",)),
        ("t < 0.1 || n > 0", None, [0, 1, 2], ("n > 0",)),
        ("t < 0.1 && a imply b", None, [0, 1, 2], ("t < 0.1 && a imply b",)),
        ("clock < limit && ok(2)", {"clock": "2 * t", "limit": "1.5", "ok(2)": "true"}, [0, 1], ()),
    ],
)
def test_guard_disables_edge(load_variant, guard, variables, enabled, unevaluated):
    strategy = load_variant(
        edges=make_guarded_edges(guard), trees={"0": 0, "1": 1}, variables=variables
    )
    actions = [strategy([0, t]) for t in (0, 0.5, 1)]
    assert np.flatnonzero(actions).tolist() == enabled
    assert strategy.unevaluated_guards == unevaluated


def test_warning_names_unevaluated_guards(load_variant):
    with pytest.warns(UserWarning, match=r"enable their edges: allowed\(FAST\); n > 0\."):
        load_variant(edges=make_guarded_edges("allowed(FAST)", "t < 1 && n > 0"))


def test_best_edge_wins_where_none_is_enabled(load_variant):
    strategy = load_variant(edges=make_guarded_edges("t < 0.1", "t < 0.6"), trees={"0": 0, "1": 1})
    assert [strategy([0, t]) for t in (0, 0.5, 1)] == [1, 0, 1]


def assert_encloses_actions(strategy, lower, upper):
    mask = strategy.get_possible_actions(lower, upper)
    for fractions in np.random.default_rng(0).integers(5, size=(30, *lower.shape)) / 4:
        actions = strategy.decide(lower + fractions * (upper - lower), 0)[0]
        assert mask[np.arange(len(actions)), actions].all()
    np.testing.assert_array_equal(
        strategy.get_possible_actions(lower, lower),
        np.eye(2, dtype=bool)[strategy.decide(lower, 0)[0]],
    )


@given(TREES, TREES)
def test_possible_actions_include_those_taken_in_box(load_variant, fast, slow):
    edges = make_guarded_edges("x + t < 1", "t > 0.25")
    corners = np.sort(np.random.default_rng(0).integers(9, size=(2, 2, 100)) / 8, axis=0)
    assert_encloses_actions(load_variant(edges=edges, trees={"0": fast, "1": slow}), *corners)


def test_possible_actions_cover_discrete_states():
    strategy = load_stratego(TANK, gym.make("OilPump-v0"), variables=TANK_VARIABLES)
    corners = np.random.default_rng(0).uniform([0, 5, 0, -1], [20, 25, 1, 1], (2, 300, 4))
    assert_encloses_actions(strategy, *np.sort(corners, axis=0).transpose(0, 2, 1))


CRUISE_VARIABLES = {"rVelocityEgo": 0, "rVelocityFront": 1, "rDistance": 2}
PUBLISHED = {
    "random_walk": ("RandomWalk-v0", None, {"d": "x"}, -14.81, 0.04),
    "bouncing_ball": ("BouncingBall-v0", {"NOHIT": 0, "HIT": 1}, None, -36.43, 0.26),
    "oil_pump": ("OilPump-v0", None, None, -899.4, 3.2),
    "dcdc_boost": ("DCDCBoostConverter-v0", None, {"x_R": "R"}, -16.28, 0.08),
    "cruise_control": ("CruiseControl-v0", {0: 0, 1: 1}, CRUISE_VARIABLES, -8452, 287),
}


@needs_published
@pytest.mark.parametrize("file", PUBLISHED)
def test_published_strategies_give_the_returns_measured_on_the_reference(file):
    name, actions, variables, expected, margin = PUBLISHED[file]
    strategy = load_stratego(
        PUBLISHED_DIRECTORY / f"{file}.json", gym.make(name), actions, variables
    )
    report = evaluate(gym.make(name), strategy, 100_000 if file == "random_walk" else 10_000)
    assert report.mean_return == pytest.approx(expected, abs=margin)


@needs_published
def test_published_strategy_selects_regressor_by_location():
    path = PUBLISHED_DIRECTORY / "dcdc_boost_by_location.json"
    env = gym.make("DCDCBoostConverter-v0")
    actions = {"->Converter.d1u1": "on", "->Converter.d1u0": "off", "->Converter.d0u0": "off"}
    with pytest.raises(ValueError, match=r"Converter.location \(pd1u1 or pd1u0 or pu0d0\), x1"):
        load_stratego(path, env, actions)
    strategy = load_stratego(path, env, actions, {"Converter.location": "R"})
    points = np.random.default_rng(0).uniform([0, 14.5, 3], [2, 15.5, 6], (500, 3))
    points[:, 2] //= 1
    regressors = json.loads(path.read_text())["regressors"]
    for point, action in zip(points, strategy.decide(points.T, 0)[0], strict=True):
        trees = regressors[f"({point[2]:g})"]["regressor"]
        assert action == (
            min(sorted(trees), key=lambda edge: find_leaf(trees[edge], point)) in "234"
        )
