"""`solve(mdp, property)` on random MDPs, against Storm and closed forms."""

from dataclasses import replace

import numpy as np
import pytest

from abstraction import solve
from abstraction.solving import shortest_path
from abstraction.utils import memory
from tests.formulas import expand_formula, format_formula, generate_formula
from tests.models import create_random_dense, from_dense

pytestmark = pytest.mark.filterwarnings("ignore:The (probability|value) of this property")


@pytest.fixture(params=["policy iteration", "value iteration"])
def method(request, monkeypatch):
    if request.param == "value iteration":
        monkeypatch.setattr(shortest_path, "MAX_DIRECT_STATES", 0)


def create_labelled_mdp(rng):
    """Return 6 cells with the labels a and b, zero-cost self-loops and two starts."""
    p, r = create_random_dense(rng.integers(10**6), n=6, n_actions=3, fan_out=rng.integers(1, 4))
    is_waiting = rng.random(6) < 0.4
    p[is_waiting, 0] = np.eye(10)[:6][is_waiting]
    r[is_waiting, 0] = 0
    mdp = from_dense(p, r, start=[0.75, 0.25])
    return replace(mdp, labels=mdp.labels | {name: rng.random(10) < 0.4 for name in "ab"})


def check_with_storm(mdp, text):
    """Return the value in each state, with a model that is built here from the arrays."""
    stormpy = pytest.importorskip("stormpy")
    builder = stormpy.datastructures.SparseMatrixBuilder[float](0, 0, 0, False, True, 0)
    for choice, row in enumerate(mdp.matrix().toarray()):
        if choice % mdp.n_actions == 0:
            builder.new_row_group(choice)
        for state in np.flatnonzero(row).tolist():
            builder.add_next_value(choice, state, row[state])
    builder.new_row_group(choice + 1)  # Storm needs a last state that has a predecessor
    builder.add_next_value(choice + 1, mdp.n_states, 1)
    labeling = stormpy.models.StateLabeling(mdp.n_states + 1)
    for name, mask in (mdp.labels | {"init": np.ones(mdp.n_states)}).items():
        labeling.add_label(name)
        for state in np.flatnonzero(mask).tolist():
            labeling.add_label_to_state(name, state)
    costs = [*(0 - mdp.choice_rewards).ravel().tolist(), 0]
    rewards = stormpy.models.SparseRewardModel[float](optional_state_action_reward_vector=costs)
    components = stormpy.models.SparseModelComponents[float](
        builder.build(), labeling, {"cost": rewards}
    )
    model = stormpy.models.SparseMdp[float](components)
    formula = stormpy.parse_property(text)
    result = stormpy.model_checking(model, formula, environment=stormpy.environments.sound())
    return np.array(result.get_value_vector())[:-1]


@pytest.mark.parametrize("is_safety", [False, True])
def test_probabilities_equal_storm_and_policies_attain_them(is_safety, method):
    rng = np.random.default_rng([is_safety, shortest_path.MAX_DIRECT_STATES])
    fractional_count = memory_count = 0
    for _ in range(40):
        mdp = create_labelled_mdp(rng)
        formula = generate_formula(rng, ["a", "b", "a", "b", "goal"], rng.integers(1, 4), is_safety)
        path = format_formula(expand_formula(formula))
        for direction in ("max", "min"):
            policy = solve(mdp, f"P{direction}=? [{format_formula(formula)}]")
            expected = check_with_storm(mdp, f"P{direction}=? [{path}]")
            assert policy.values == pytest.approx(expected, abs=1e-5), formula
            from_everywhere = replace(mdp, start=np.r_[rng.dirichlet(np.ones(6)), np.zeros(4)])
            chain = from_everywhere.induced(policy)
            attained = chain.start @ check_with_storm(chain, f"Pmax=? [{path}]")
            assert attained == pytest.approx(from_everywhere.start @ expected, abs=1e-5), formula
            if policy.automaton.is_decided_at_horizon:
                assert policy.prediction.property_value == pytest.approx(
                    mdp.start @ expected, abs=1e-5
                )
            fractional_count += ((expected > 0.01) & (expected < 0.99)).any()
            memory_count += policy.has_memory
    assert min(fractional_count, memory_count) > 15


@pytest.mark.parametrize("direction", ["min", "max"])
def test_costs_equal_storm_and_policies_attain_them(direction, method):
    rng = np.random.default_rng(0)
    for _ in range(25):
        mdp = create_labelled_mdp(rng)
        for path in ('F "a" | "goal" | "unsafe"', 'F "b"', "C<=4"):
            text = f'R{{"cost"}}{direction}=? [{path}]'
            policy = solve(mdp, text)
            expected = check_with_storm(mdp, text)
            assert policy.values == pytest.approx(expected, rel=1e-5, abs=1e-6)
            if policy.horizon is None:
                attained = check_with_storm(mdp.induced(policy), text)
                assert attained == pytest.approx(expected, rel=1e-5, abs=1e-6)
            else:
                assert policy.prediction.property_value == pytest.approx(mdp.start @ expected)


def test_slow_mixing_chain_has_its_closed_form():
    """On the chain of Haddad and Monmege, value iteration stops early at a wrong value."""
    depth = 20
    size = 2 * depth + 1
    p = np.zeros((size, 1, size + 4))
    p[0, 0, [1, depth + 1]] = 0.7, 0.3
    for state in range(1, size):
        successor = {depth: size + 1, 2 * depth: size}.get(state, state + 1)
        p[state, 0, [0, successor]] = 0.5
    assert solve(from_dense(p, 0), 'Pmax=? [F "goal"]').values[0] == pytest.approx(0.7)


def test_optimal_ties_take_the_fewest_expected_steps(method):
    """Action 0 reaches the goal in one step, but rarely. Action 1 takes two steps."""
    p = np.zeros((2, 2, 6))
    p[0, 0, [0, 3]] = 0.999, 0.001
    p[0, 1, 1] = p[1, :, 3] = 1
    mdp = from_dense(p, 0)
    for text in ('Pmax=? [F "goal"]', 'Pmin=? [G !"goal"]', 'Rmax=? [F "goal"]'):
        assert solve(mdp, text).prediction.mean_length == pytest.approx(2)


def test_only_allowed_actions_are_taken():
    p = np.zeros((1, 2, 5))
    p[0, 0, 2] = 1
    p[0, 1, [1, 2]] = 0.5
    mdp = from_dense(p, 0)
    mdp.allowed[0, 0] = False
    assert solve(mdp, 'Pmax=? [F "goal"]').values[0] == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Pmax=? [G !"unsafe"]', "100% of the episodes leave the grid"),
        ('R{"cost"}min=? [F "goal"]', "infinite"),
        ('Pmax=? [F "goal"]', "is 0 for every policy"),
    ],
)
def test_misleading_result_gets_a_warning(text, cause):
    p = np.zeros((1, 2, 5))
    p[0, 0, 1] = p[0, 1, 4] = 1
    with pytest.warns(UserWarning, match=cause):
        assert len(solve(from_dense(p, -1), text).notes) == 1


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('P=? [F "goal"]', {}, "write Pmax or Pmin"),
        ('Pmax=? [G F "goal"]', {}, "operators G and F"),
        ('Pmax=? [X "init"]', {}, '"init"'),
        ('Pmax=? [F "c"]', {}, 'no label "c"'),
        ('Pmax=? [F "goal"]', {"horizon": 5}, "horizon cannot be combined"),
    ],
)
def test_unsupported_request_is_refused(text, options, cause):
    with pytest.raises(ValueError, match=cause):
        solve(create_labelled_mdp(np.random.default_rng(0)), text, **options)


@pytest.mark.parametrize(
    ("direction", "expected"), [("max", [np.inf, np.inf, 2]), ("min", [0, 0, 0])]
)
def test_total_reward_of_cycles(direction, expected, method):
    """Action 0 waits for nothing. Action 1 cycles through states 0 and 1, or leaves state 2."""
    p, r = np.zeros((2, 3, 2, 7))
    p[:, 0, :3] = np.eye(3)
    p[0, 1, 1] = p[1, 1, 0] = r[1, 1, 0] = r[2, 1] = 1
    p[2, 1, [2, 4]] = 0.5
    policy = solve(from_dense(p, r), f"R{direction}=? [C]")
    assert policy.values[:3] == pytest.approx(expected)
    assert policy.actions[:3].tolist() == [direction == "max"] * 3


def test_unbounded_total_is_refused(method):
    p = np.zeros((1, 2, 5))
    p[0, 0, 0] = p[0, 1, 2] = 1
    with pytest.raises(ValueError, match="operator C needs a step bound"):
        solve(from_dense(p, np.array([1, -1])[:, None]), "Rmax=? [C]")
    with pytest.raises(ValueError, match="gains without bound"):
        solve(from_dense(p, np.array([1, -1])[:, None]), 'Rmax=? [F "goal"]')


def test_product_beyond_available_memory_is_refused(monkeypatch):
    mdp = create_labelled_mdp(np.random.default_rng(0))
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10_000)
    with pytest.raises(ValueError, match="product of 51 automaton states"):
        solve(mdp, 'Pmax=? [F ("a" & F<=50 "b")]')
