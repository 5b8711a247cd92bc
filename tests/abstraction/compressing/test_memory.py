"""Trees of policies for a two-stage task, whose labels divide cells."""

import numpy as np
import pytest

from abstraction import abstract, compress, evaluate, load, solve
from tests.systems import make_delivery
from tests.trees import load_exported

LABELS = {"A": "x > 7.8 & y > 7.8", "B": "hypot(x - 1, y - 9) < 1.2"}
TASK = 'Pmax=? [!"unsafe" U<=40 ("A" & F "B")]'
STEP_COUNT = 50


@pytest.fixture(scope="module")
def policy():
    return solve(abstract(make_delivery(), samples=64, labels=LABELS), TASK)


@pytest.fixture(scope="module")
def exact_tree(policy):
    return compress(policy)


@pytest.fixture(scope="module")
def traces():
    """(steps, variables, episodes) observations that jump at random, so as to visit all labels."""
    return np.random.default_rng(0).uniform(0, 10, (STEP_COUNT, 2, 400))


def run_traces(controller, traces):
    memory = controller.create_memory(traces.shape[2])
    return np.array(
        [controller.decide_with_memory(batch, step, memory)[0] for step, batch in enumerate(traces)]
    )


def test_exact_tree_equals_policy_on_any_trace(policy, exact_tree, traces, tmp_path):
    assert {*exact_tree.feature_set.labels.values()} <= {*exact_tree.used_features}
    expected = run_traces(policy, traces)
    exact_tree.save(tmp_path / "tree.npz")
    loaded = load(tmp_path / "tree.npz")
    np.testing.assert_array_equal(run_traces(loaded, traces), expected)
    for episode in range(3):
        loaded.reset()
        assert list(map(loaded, traces[:, :, episode])) == expected[:, episode].tolist()


@pytest.mark.parametrize("suffix", [".c", ".py"])
def test_exported_code_equals_policy_on_any_trace(policy, exact_tree, traces, tmp_path, suffix):
    code = load_exported(exact_tree, tmp_path / f"delivery{suffix}")
    for trace, actions in zip(traces.T[:50], run_traces(policy, traces).T, strict=False):
        memory = 0
        for step, observation in enumerate(trace.T):
            memory = code.update_memory(observation, step, memory)
            assert code.get_action(observation, step, memory) == actions[step]


def test_small_tree_completes_task(policy):
    with pytest.warns(UserWarning, match="shield forbids"):
        tree = compress(policy, max_leaves=40)
    assert tree.n_leaves <= 40
    assert evaluate(make_delivery(), tree, 2000).property_value > 0.95


def test_labels_in_python_are_called_and_not_exported(policy, traces, tmp_path):
    functions = {"A": lambda obs: (obs[..., 0] > 7.8) & (obs[..., 1] > 7.8)}
    policy = policy.with_labels(functions)
    tree = compress(policy)
    with pytest.raises(ValueError, match="it tests 'A', which Python functions define"):
        tree.export(tmp_path / "tree.c")
    with pytest.raises(ValueError, match="has memory"):
        tree.export(tmp_path / "tree.json")
    tree.save(tmp_path / "tree.npz")
    with pytest.raises(ValueError, match="pass it again"):
        run_traces(load(tmp_path / "tree.npz"), traces)
    loaded = load(tmp_path / "tree.npz", labels=functions)
    np.testing.assert_array_equal(run_traces(loaded, traces), run_traces(policy, traces))
