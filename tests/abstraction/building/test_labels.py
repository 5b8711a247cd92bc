"""Labels hold where their predicates do: on parts of cells, and on last observations."""

import pickle
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stormvogel
from gymnasium import spaces

from abstraction import Adapter, Axis, Grid, abstract, load, real_runs, shield, solve
from tests.checkers import check_with_storm, load_all_exports
from tests.models import from_dense
from tests.plain import is_same_mdp
from tests.systems import Line, make_tank

WALK = "RandomWalk-v0"
GRID = Grid([Axis("x", 0, 1, 14), Axis("t", 0, 1, 14)])
TEXT_LABELS = {"band": "abs(x - 0.4) < 0.01", "late": "t > 0.9"}
FUNCTION_LABELS = {
    "band": lambda obs: abs(obs[..., 0] - 0.4) < 0.01,
    "late": lambda obs: obs[..., 1] > 0.9,
}


class Conveyor:
    """x is drawn from [0, 1), and then moves right by 1 until it reaches 3."""

    observation_space = spaces.Box(0, 4, (1,), np.float64)
    action_space = spaces.Discrete(1)
    variables = ("x",)

    def reset(self):
        return np.random.random(1)  # noqa: NPY002

    def is_safe(self, observation):
        return True

    def step_from(self, observation, action):
        return observation + 1, -1.0, bool(observation[0] >= 2)


def build_walk(labels=None, **options):
    return abstract(gym.make(WALK), GRID, samples=64, seed=3, labels=labels, **options)


def is_same_labelled_mdp(first, second):
    values = first.states.label_values, second.states.label_values
    return is_same_mdp(first, second) and np.array_equal(*values)


@pytest.fixture(scope="module")
def text_mdp():
    return build_walk(TEXT_LABELS)


@pytest.mark.parametrize(
    "predicate",
    [
        lambda obs: obs[..., 1] > 0.9,
        lambda obs: obs[..., 0] >= 1,
        lambda obs: abs(obs[..., 0] - 0.5) < 0.008,
    ],
    ids=["often_last_observation", "only_last_observation", "narrower_than_cell"],
)
def test_label_probability_matches_real_episodes(predicate):
    env = gym.make(WALK)
    mdp = abstract(env, "coarse", samples=256, labels={"target": predicate})
    policy = solve(mdp)
    expected = np.mean([predicate(run).any() for run in real_runs(env, policy, 3000)])
    assert mdp.induced(policy).check('P=? [F "target"]').value == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("reachable", [False, True])
def test_state_of_divided_cell_steps_from_its_own_part(reachable):
    labels = {"a": "x < 0.1", "b": "x >= 1 & x < 1.1", "c": "x >= 2 & x < 2.1", "d": "x >= 3.1"}
    options = {"samples": 512, "labels": labels, "reachable": reachable, "workers": 1}
    mdp = abstract(Conveyor(), Grid([Axis("x", 0, 3, 3)]), **options)
    assert mdp.check('P=? ["a" & X "b"]').value == pytest.approx(0.1, abs=0.02)
    assert mdp.check('P=? ["a" & F "d"]').value == 0
    assert mdp.check('P=? [!"a" & F "b"]').value == 0


def test_label_on_a_single_value_is_sampled_at_that_value():
    class Reset(Conveyor):
        def step_from(self, observation, action):
            return np.array([1.25]), -1.0, bool(observation[0] == 1.25)

    grid = Grid([Axis("x", 0, 3, 3)])
    mdp = abstract(Reset(), grid, samples=16, labels={"point": "x = 1.25"}, workers=1)
    assert mdp.check('P=? [X ("point" & X "goal")]').value == 1


def test_text_and_function_give_the_same_mdp_on_any_number_of_threads(text_mdp, monkeypatch):
    assert is_same_labelled_mdp(build_walk(FUNCTION_LABELS), text_mdp)
    monkeypatch.setattr("abstraction.building.sampling.TASK_SAMPLES", 2**11)
    assert is_same_labelled_mdp(*(build_walk(TEXT_LABELS, workers=count) for count in (1, 2)))


def test_state_i_is_cell_i_and_first_sinks_have_no_label(text_mdp):
    states = text_mdp.states
    assert states.complete
    assert states.has_divided_cells
    assert not states.label_values[list(states.sinks.values())].any()
    assert np.count_nonzero(text_mdp.labels["goal"]) == 2
    assert np.allclose(text_mdp.matrix().sum(axis=1), 1)


def test_located_state_has_the_label_set_of_the_observation(text_mdp, tmp_path):
    text_mdp.save(tmp_path / "mdp.npz")
    solve(text_mdp).save(tmp_path / "policy.npz")
    points = np.random.default_rng(0).uniform([0.3, 0.3], [0.5, 0.85], (500, 2))
    points[::2] += [0.2, 0.14]
    expected = np.transpose([function(points) for function in FUNCTION_LABELS.values()])
    assert expected.any(axis=0).all()
    for model in (text_mdp, load(tmp_path / "mdp.npz"), load(tmp_path / "policy.npz")):
        states, missing = model.states.locate(points.T)
        assert not missing.any()
        assert np.array_equal(model.states.label_values[states], expected)
        assert [model.states.locate_one(point)[0] for point in points] == states.tolist()


def test_saved_states_replace_a_function_only_if_they_determine_it(tmp_path):
    labels = FUNCTION_LABELS | {
        "right": lambda obs: obs[..., 0] >= 1,
        "moved": lambda obs: obs[..., 0] > 0,
    }
    build_walk(labels).save(tmp_path / "mdp.npz")
    states = load(tmp_path / "mdp.npz").states
    points = np.array([[0.0, 0.01, 1.1], [0.0, 0.01, 0.5]])
    status = np.array([0, 0, 3], np.uint8)
    assert states.get_label_function("moved")(points, status).tolist() == [False, True, True]
    for name in FUNCTION_LABELS:
        with pytest.raises(ValueError, match=f"'{name}' was a Python function.*pass it again"):
            states.get_label_function(name)
    assert states.locate_one([0.4, 0.5])[0] == GRID.locate(np.array([[0.4], [0.5]]))[0][0]
    restored = states.with_label_definitions(labels)
    assert restored.label_values[restored.locate_one([0.405, 0.5])[0], 0]
    assert not restored.label_values[restored.locate_one([0.42, 0.5])[0], 0]


def test_with_labels_equals_abstract_with_labels(text_mdp, tmp_path):
    plain = build_walk()
    plain.save(tmp_path / "mdp.npz")
    for mdp in (plain, load(tmp_path / "mdp.npz"), pickle.loads(pickle.dumps(plain))):
        first = mdp.with_labels({"band": TEXT_LABELS["band"]})
        assert is_same_labelled_mdp(first.with_labels({"late": TEXT_LABELS["late"]}), text_mdp)
    assert "band" not in plain.labels
    assert text_mdp.with_labels(TEXT_LABELS) is text_mdp


def test_with_labels_uses_the_parameters_of_the_build(text_mdp):
    env = gym.make(WALK)
    plain = abstract(env, GRID, samples=64, seed=3)
    env.unwrapped.eps = 0.01
    assert is_same_labelled_mdp(plain.with_labels(TEXT_LABELS), text_mdp)


def test_with_labels_needs_the_environment_of_an_unregistered_file(tmp_path):
    labels = {"high": "level > 6.05"}
    abstract(make_tank(), samples=16).save(tmp_path / "tank.npz")
    mdp = load(tmp_path / "tank.npz")
    with pytest.raises(ValueError, match=r"mdp\.with_labels\(labels, env\)"):
        mdp.with_labels(labels)
    with pytest.raises(ValueError, match="different environment"):
        mdp.with_labels(labels, make_tank(max_leak=1.4))
    expected = abstract(make_tank(), samples=16, labels=labels)
    assert is_same_labelled_mdp(mdp.with_labels(labels, make_tank()), expected)


def test_with_labels_refuses_where_it_cannot_be_right(text_mdp, tmp_path):
    with pytest.raises(ValueError, match="before `induced`"):
        text_mdp.induced(solve(text_mdp)).with_labels({"far": "x > 0.5"})
    build_walk(FUNCTION_LABELS).save(tmp_path / "mdp.npz")
    with pytest.raises(ValueError, match="'band' was a Python function"):
        load(tmp_path / "mdp.npz").with_labels({"far": "x > 0.5"})


def test_last_observation_is_labelled_on_an_exact_grid():
    env = Adapter(gym.wrappers.TimeLimit(Line(), 20), goal=True)
    mdp = abstract(env, workers=1, progress=False).with_labels({"end3": lambda obs: obs == 3})
    assert mdp.check('Pmax=? [F<=3 "end3"]').value == 1
    assert mdp.check('Pmax=? [F<=2 "end3"]').value == 0


def test_version_1_file_takes_new_labels_and_keeps_its_own():
    mdp = load(Path(__file__).parents[2] / "released/version_1/walk_mdp.npz")
    relabelled = mdp.with_labels({"arrived": "x >= 1"})
    assert relabelled.check('Pmin=? [F "arrived" | "unsafe"]').value == pytest.approx(1)
    cells = slice(mdp.grid.n_cells)
    for name, mask in mdp.labels.items():
        assert np.array_equal(relabelled.labels[name][cells], mask[cells])


def test_all_states_of_a_cell_have_its_proved_actions():
    mdp = abstract(make_tank(), samples=16, labels={"stripe": "mod(level, 0.1) < 0.02"})
    states = np.flatnonzero(~mdp.states.is_sink)
    expected = shield(abstract(make_tank(), samples=16))
    assert expected.proved
    assert len(states) == 2 * mdp.grid.n_cells
    assert np.array_equal(shield(mdp).allowed[states], expected.allowed[mdp.states.cells[states]])


def test_every_export_has_the_divided_states(text_mdp, tmp_path):
    model = text_mdp.to_stormvogel()
    exported = load_all_exports(text_mdp, tmp_path).values()
    for text in ('Pmax=? [F<=6 "band"]', 'Pmax=? [F "late" & "goal"]'):
        expected = pytest.approx(text_mdp.check(text).value, rel=1e-5)
        assert stormvogel.model_checking(model, text).at_init() == expected
        assert all(check_with_storm(each, text) == expected for each in exported)
    assert len({tuple(state.valuations.values()) for state in model}) == len(model.states)
    policy = text_mdp.tabulate(stormvogel.model_checking(model, 'Pmax=? [F "band"]').scheduler)
    scheduler = policy.scheduler(model)
    for state, index in zip(model.states, model.abstraction.state_indices, strict=True):
        if not text_mdp.states.is_sink[index]:
            assert scheduler(state).label == text_mdp.source.actions[policy.actions[index]]


def test_any_number_of_labels_is_supported():
    labels = {f"over{i}": f"x > {i / 100}" for i in range(70)}
    mdp = abstract(gym.make(WALK), GRID, samples=16, labels=labels)
    state = mdp.state_of([0.425, 0.4])
    assert mdp.states.label_values[state].sum() == 43


def test_label_that_holds_nowhere_is_reported():
    with pytest.warns(UserWarning, match=r"'far' \(x > 7\) holds in no state"):
        assert not build_walk({"far": "x > 7"}).labels["far"].any()


def test_mdp_with_label_functions_can_be_pickled():
    lock = threading.Lock()
    labels = {"band": FUNCTION_LABELS["band"], "locked": lambda obs: obs[..., 0] > lock.locked()}
    copied = pickle.loads(pickle.dumps(build_walk(labels))).states.labels
    assert [label.is_defined for label in copied.values()] == [True, False]


@pytest.mark.parametrize(
    ("labels", "error", "cause"),
    [
        (["high"], TypeError, "must be a dict"),
        ({"high": 8}, TypeError, "must be text such as 'x > 8', or a function"),
        ({"too high": bool}, ValueError, "cannot name the label 'too high'"),
        ({"höhe": bool}, ValueError, "ASCII"),
        ({3: bool}, ValueError, "cannot name"),
        ({"end": bool}, ValueError, "built in"),
        ({"unsafe": bool}, ValueError, "built in"),
        ({"high": "y > 8"}, ValueError, "'high' is invalid.*y"),
        ({"high": lambda obs: obs[0] > 8}, ValueError, r"shape \(2,\).*obs\[\.\.\., 0\]"),
        ({"high": lambda obs: obs[..., 0]}, ValueError, "gave float"),
        ({"high": lambda obs: obs[..., 5] > 8}, ValueError, "failed.*out of bounds"),
        ({"high": lambda obs: 0 < obs[..., 0] < 8}, ValueError, "with & and"),
    ],
)
def test_invalid_label_is_refused(labels, error, cause):
    with pytest.raises(error, match=cause):
        build_walk(labels)


def test_result_for_one_observation_is_not_taken_for_all():
    with pytest.raises(ValueError, match="all observations at once"):
        from_dense(np.eye(5)[[[2]]], 0).with_labels({"high": lambda obs: obs[0] > 8})
