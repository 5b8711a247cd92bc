"""Exported C and Python, against the tree that they were written from."""

import re
from dataclasses import replace

import numpy as np
import pytest

from abstraction import Axis, Coordinates, DecisionTree, Grid, Polar, compress, shield, solve
from abstraction.formats.stratego.reading import read_strategy_file
from abstraction.logic.property import parse_property
from abstraction.model.labels import parse_labels
from abstraction.model.tree_nodes import LEAF, TreeNodes
from tests.trees import PLANE, load_exported, make_probes, make_random_policy

SQUARE = Grid([Axis("a", 0, 1, 5), Axis("b", 0, 1, 5)])


@pytest.fixture(params=[".c", ".py"])
def path(request, tmp_path):
    return tmp_path / f"controller{request.param}"


def assert_same_actions(tree, code, observations, *step):
    expected = tree.decide(observations, *step or [0])[0].tolist()
    assert [code.get_action(point, *step) for point in observations.T.tolist()] == expected


def test_code_equals_tree_on_each_threshold_and_its_neighbours(path):
    axes = [Axis("a", 0.3, 7, 11, periodic=True), Axis.uneven("b", [-3, -0.1, 0, 1e-9, 0.7, 40])]
    start = np.float32([1.1, 0]).astype(float)
    tree = compress(make_random_policy(PLANE, Grid(axes), 0, start))
    assert_same_actions(tree, load_exported(tree, path), np.c_[make_probes(tree), start])


def test_code_computes_polar_coordinates(path):
    grid = Grid([Axis("angle", -np.pi, np.pi, 8, periodic=True), Axis("radius", 0, 2, 6)], Polar())
    tree = compress(make_random_policy(PLANE, grid))
    observations = np.random.default_rng(0).uniform(-2, 2, (2, 3000))
    assert_same_actions(tree, load_exported(tree, path), np.c_[observations, observations.round()])


def test_code_of_shield_gives_whole_sets(cached_mdp, path):
    tree = compress(shield(cached_mdp("RandomWalk-v0", "coarse")))
    code = load_exported(tree, path)
    observations = make_probes(tree, 300)
    sets = [code.get_allowed_actions(point) for point in observations.T]
    assert sets == [tree.allowed_actions(point) for point in observations.T]
    assert {1, 2} == set(map(len, sets))
    assert_same_actions(tree, code, observations)


def test_code_takes_step_and_rejects_invalid_arguments(cached_mdp, path):
    tree = compress(solve(cached_mdp("RandomWalk-v0", "coarse"), horizon=4))
    code = load_exported(tree, path)
    for step in range(4):
        assert_same_actions(tree, code, make_probes(tree, 100), step)
    for arguments in ([0, 0], 4), ([0, 0], -1), ([0, np.nan], 0), ([np.inf, 0], 0):
        if path.suffix == ".c":
            assert code.get_action(*arguments) == -1
        else:
            with pytest.raises(ValueError, match=r"step < 4|finite"):
                code.get_action(*arguments)


PREDICATES = [
    "a > 0.1 & !(b <= 0.3) | a = b",
    "(a < 0 => b != 1) <=> a / b >= -1",
    "sqrt(a) + log(b) < 1 | exp(1000 * a) > 2",
    "min(a, sqrt(b), 1) < max(-a, log(b)) | mod(a, b) > 0.4",
    "a ^ b > 0.7 | pow(b, 3) < -abs(a)",
    "floor(a / b) > ceil(b) & hypot(a, b) > 1 | sin(a) + cos(b) * tan(a) > atan2(a, b) + 0.123",
]


def test_code_evaluates_labels_and_updates_memory(path):
    tree = compress(make_random_policy(PLANE, SQUARE))
    labels = parse_labels({f"L{index}": text for index, text in enumerate(PREDICATES)}, PLANE)
    values = np.zeros((len(tree.states), len(labels)), bool)
    # The next state is the letter, so the memory shows the value of every label.
    atoms = ("goal", *labels)
    transitions = np.tile(np.arange(128, dtype=np.int32) >> 1, (64, 1))
    template = parse_property('P=? [F "goal"]', ()).automaton
    automaton = replace(template, atoms=atoms, transitions=transitions, horizon=1)
    automaton = replace(automaton, expiry=np.arange(64, dtype=np.int32)[::-1])
    states = replace(tree.states, labels=labels, label_values=values)
    tree = replace(tree, states=states, automaton=automaton)
    code = load_exported(tree, path)
    observations = np.random.default_rng(0).uniform(-2, 2, (2, 500))
    observations = np.c_[observations, observations.round(), observations.round(1)]
    expected = 2 ** np.arange(6) @ states.evaluate_labels(observations).T
    for step, memories in enumerate([expected, 63 - expected]):
        assert [code.update_memory(point, step, 0) for point in observations.T] == memories.tolist()


@pytest.mark.parametrize(
    ("variables", "actions"),
    [
        (('x"); exit(1); //', "*/ ??/ é\n\\"), ("'''", '"""\nimport os', "%s&amp;")),
        (("int", "NAN"), ("a", "A", "1")),
        (("observation", "lambda"), ("", " ", "_")),
        (("step", "isfinite"), ("go", "GO", "g o")),
    ],
)
def test_any_names_stay_text(path, variables, actions):
    source = replace(PLANE, name='*/ """', variables=variables, actions=actions)
    tree = compress(make_random_policy(source, SQUARE))
    code = load_exported(tree, path)
    assert (variables, actions) == (code.VARIABLES, code.ACTIONS)
    assert_same_actions(tree, code, make_probes(tree, 50))


def test_deep_tree_and_single_leaf_compile(path):
    count = 500
    features = np.r_[0, np.tile([LEAF, 0], count)].astype(np.int32)
    features[-1] = LEAF
    numbers = np.r_[0, np.c_[np.arange(count) % 2, np.arange(1, count + 1)].ravel()].astype(float)
    numbers[-1] = 0
    lows = (np.arange(len(features)) + 1).astype(np.uint32)
    tree = DecisionTree.from_table([-5, 7], Grid([Axis("x", 0, count, 2)]))
    chain = replace(tree, nodes=TreeNodes(features, numbers, lows))
    assert_same_actions(chain, load_exported(chain, path), make_probes(chain, 50))
    constant = DecisionTree.from_table([3, 3], tree.grid)
    assert load_exported(constant, path.with_stem("constant")).get_action([1.0]) == 3


def test_python_function_is_refused_and_old_file_stays(path):
    grid = replace(SQUARE, coordinates=Coordinates("square", np.square, np.sqrt))
    path.write_text("old")
    with pytest.raises(ValueError, match="it tests 'a', 'b', which Python functions define"):
        compress(make_random_policy(PLANE, grid)).export(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_dot_has_each_node_with_escaped_names(tmp_path):
    source = replace(PLANE, variables=('a"\\N', "b"), actions=("x\ny", "&lt;", "z"))
    policy = make_random_policy(source, Grid([Axis("a", 0, 1, 2), Axis("b", 0, 1, 1)]))
    policy.actions[:2] = 0, 1
    (path,) = policy.export(tmp_path / "tree.dot")
    text = path.read_text(encoding="utf-8")
    labels = re.findall(r'^ +n\d+ \[label="((?:[^"\\]|\\.)*)"', text, re.MULTILINE)
    assert labels == [r"a\"\\N < 0.5", r"x\\ny", "&amp;lt;"]
    assert re.findall(r'n0 -> n(\d) \[label="(\w+)"', text) == [("1", "yes"), ("2", "no")]


def test_table_tree_exports_to_stratego(tmp_path):
    DecisionTree.from_table(np.eye(5, dtype=int) * 2, SQUARE).export(tmp_path / "tree.json")
    assert read_strategy_file(tmp_path / "tree.json").choices == ((0, 1, 2),)
