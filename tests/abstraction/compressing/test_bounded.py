"""Trees within a leaf limit: their safety by an independent search, and their return."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import (
    Axis,
    Grid,
    Policy,
    ShieldedEnv,
    abstract,
    compress,
    evaluate,
    load,
    shield,
    solve,
)
from abstraction.compressing.weighted import improve_tree
from abstraction.model.tree_nodes import TreeNodes
from abstraction.workflows.agents import RandomAgent
from tests.models import create_random_dense, from_dense
from tests.systems import make_tank
from uppaal_gym import Kernel, KernelEnv

WALK = "RandomWalk-v0"


def find_reachable_states(mdp, action_mask):
    """Follow all stored transitions, whatever their probability."""
    starts = mdp.start > 0 if mdp.possible_starts is None else mdp.possible_starts | (mdp.start > 0)
    pending = np.flatnonzero(starts).tolist()
    visited = set(pending)
    while pending:
        state = pending.pop()
        for choice in state * mdp.n_actions + np.flatnonzero(action_mask[state]):
            new = (
                set(mdp.successors[mdp.indptr[choice] : mdp.indptr[choice + 1]].tolist()) - visited
            )
            visited |= new
            pending += new
    return [state for state in visited if not mdp.states.is_sink[state]]


def assert_obeys(tree, mdp, safety_shield, steps=(0,)):
    observations = np.nan_to_num(mdp.states.observations(np.arange(mdp.n_states))).T
    sets = np.eye(mdp.n_actions, dtype=bool) if tree.action_sets is None else tree.action_sets
    taken = np.any([sets[tree.find_leaf_values(observations, step)] for step in steps], axis=0)
    reachable = find_reachable_states(mdp, taken)
    assert taken[reachable].any(axis=1).all()
    assert not (taken & ~safety_shield.allowed)[reachable].any()


@pytest.fixture(scope="module")
def walk(cached_mdp):
    mdp = cached_mdp(WALK, "coarse")
    return mdp, solve(mdp), shield(mdp)


@pytest.mark.parametrize(
    ("arguments", "limit"), [((WALK, "coarse"), 24), (("CruiseControl-v0",), 128)]
)
def test_tree_obeys_shield_and_keeps_return(cached_mdp, arguments, limit):
    mdp = cached_mdp(*arguments)
    policy = solve(mdp)
    tree = compress(policy, max_leaves=limit)
    assert tree.n_leaves <= limit < compress(policy).n_leaves
    assert_obeys(tree, mdp, shield(mdp))
    expected = policy.prediction.mean_return
    assert mdp.tabulate(tree).prediction.mean_return > expected - 0.03 * abs(expected)


@pytest.mark.parametrize("compute", [solve, shield])
def test_error_gives_limit_that_succeeds(compute):
    mdp = abstract(make_tank(), samples=16)
    controller = compute(mdp)
    safety_shield = shield(mdp)
    with pytest.raises(ValueError, match=r"max_leaves=1: the smallest .* has \d+ leaves") as error:
        compress(controller, max_leaves=1, mdp=mdp)
    tree = compress(controller, max_leaves=error.value.n_leaves, mdp=mdp)
    assert 1 < tree.n_leaves <= error.value.n_leaves
    assert tree.proved
    assert_obeys(tree, mdp, safety_shield)


def test_transition_of_probability_zero_constrains_tree():
    # Action 0 is best in the even states and fails in the odd ones. The start 0 is absorbing.
    probabilities = np.zeros((4, 2, 8))
    probabilities[:, :, 0] = 1
    probabilities[[1, 3], 0] = np.eye(8)[4]
    rewards = np.array([[1], [0]])
    assert compress(solve(from_dense(probabilities, rewards)), max_leaves=1)([1]) == 0
    possible = np.zeros(probabilities.shape, bool)
    possible[0, 0, 1] = True
    mdp = from_dense(probabilities, rewards, corners=possible)
    assert compress(solve(mdp), max_leaves=1)([0]) == 1
    tree = compress(solve(mdp), max_leaves=2)
    assert [tree([0]), tree([1])] == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_tree_obeys_shield_that_policy_violates(seed):
    mdp = from_dense(*create_random_dense(seed, n=12))
    safety_shield = shield(mdp)
    policy = Policy.from_actions(mdp, np.where(mdp.available, safety_shield.allowed, 2).argmin(1))
    with pytest.warns(UserWarning, match="actions that the shield forbids"):
        tree = compress(policy, max_leaves=12)
    assert_obeys(tree, mdp, safety_shield)


def test_start_that_conflicts_with_its_cell_gets_own_leaves():
    mdp = abstract(gym.make(WALK), Grid([Axis("x", 0, 1, 2), Axis("t", 0, 1, 2)]), samples=16)
    allowed = np.tile([True, False], (mdp.n_states, 1))
    allowed[mdp.states.start_state] = False, True
    custom = replace(shield(mdp), allowed=allowed, fallback=allowed.argmax(axis=1).astype("i4"))
    with pytest.warns(UserWarning, match="forbids"):
        tree = compress(Policy.from_actions(mdp, allowed.argmin(axis=1)), 5, shield=custom)
    assert tree.n_leaves <= 5
    assert_obeys(tree, mdp, custom)


def test_tree_with_horizon_obeys_shield_at_each_step(walk):
    mdp, _, safety_shield = walk
    tree = compress(solve(mdp, horizon=8), max_leaves=20)
    assert (tree.horizon, tree.n_leaves <= 20) == (8, True)
    assert_obeys(tree, mdp, safety_shield, range(8))


@pytest.mark.parametrize("has_mdp", [False, True])
def test_small_shield_keeps_random_agent_safe(walk, has_mdp):
    mdp, _, safety_shield = walk
    limit = compress(safety_shield).n_leaves * 2 // 3
    tree = compress(safety_shield if has_mdp else replace(safety_shield, mdp=None), limit)
    assert tree.n_leaves <= limit
    assert_obeys(tree, mdp, safety_shield)
    table = tree.to_shield()
    assert not (table.allowed & ~safety_shield.allowed)[table.sure].any()
    assert table.allowed[table.sure].all(axis=1).mean() > 0.5
    assert evaluate(gym.make(WALK), tree.guard(RandomAgent(2)), 5000).unsafe_episodes == 0
    env = ShieldedEnv(gym.make(WALK), tree)
    observation, _ = env.reset(seed=0)
    terminated = False
    while not terminated:
        assert env.allowed_actions() == tree.allowed_actions(observation)
        observation, _, terminated, _, _ = env.step(0)
    assert env.unwrapped.is_safe(observation)


def test_loaded_policy_needs_its_own_mdp(walk, cached_mdp, tmp_path):
    mdp, policy, _ = walk
    policy.save(tmp_path / "policy.npz")
    loaded = load(tmp_path / "policy.npz")
    assert compress(loaded, max_leaves=1000).n_leaves == compress(policy).n_leaves
    with pytest.raises(ValueError, match="pass mdp="):
        compress(loaded, max_leaves=20)
    with pytest.raises(ValueError, match="mdp has other states"):
        compress(loaded, 20, mdp=abstract(gym.make(WALK), mdp.grid.with_axes(Axis("x", 0, 1, 3))))
    np.testing.assert_equal(compress(loaded, 20, mdp=mdp).nodes, compress(policy, 20).nodes)


def test_invalid_arguments_are_refused(walk):
    mdp, policy, safety_shield = walk
    with pytest.raises(ValueError, match="max_leaves"):
        compress(policy, max_leaves=0)
    with pytest.raises(TypeError, match="must be a Policy or a Shield, got MDP"):
        compress(mdp)
    with pytest.raises(ValueError, match="shield applies only"):
        compress(policy, shield=safety_shield)
    with pytest.raises(ValueError, match="only sampled transitions"):
        compress(safety_shield, max_leaves=4, mdp=replace(mdp, proved=False))


@pytest.mark.parametrize("max_leaves", [1, 2, 5, 200])
def test_learner_reports_loss_of_its_tree(max_leaves):
    rng = np.random.default_rng(max_leaves)
    points = np.indices((10, 10), np.int32).reshape(2, -1).T
    losses = rng.random((100, 3))
    losses -= losses.min(axis=1, keepdims=True)
    tree = TreeNodes.from_leaf(0)
    previous_loss = np.inf
    for _ in range(3):
        tree, loss = improve_tree(tree, points, losses, max_leaves, 1.0, 0.0)
        assert tree.n_leaves <= max_leaves
        assert loss == pytest.approx(losses[range(100), tree.evaluate(points.T).astype(int)].sum())
        assert loss <= previous_loss + 1e-12
        previous_loss = loss
    assert (loss == 0) == (max_leaves == 200)


def test_state_behind_choice_that_may_fail_is_not_free():
    """Enclosures list only the failure of such a choice, so state 1 may follow state 0."""
    probabilities = np.zeros((2, 2, 6))
    probabilities[0, 0, 0] = probabilities[1, 1, 1] = 1
    probabilities[0, 1, 2] = probabilities[1, 0, 2] = 1
    may_fail = np.zeros((2, 2, 6), bool)
    may_fail[0, 0, 2] = True
    mdp = from_dense(probabilities, 0, None, may_fail)
    mdp = replace(mdp, proved=True, exact=False, possible_starts=mdp.start > 0)
    with pytest.raises(ValueError, match="has 2 leaves"):
        compress(shield(mdp), max_leaves=1)


def start_chain(parameters, noise):
    return (0.5,)


def step_chain(parameters, state, action, noise):
    """Only action 1 is safe around x = 1.5, and only action 0 elsewhere below 2.9."""
    x = state[0]
    if x < 2.9 and action != (0.9 < x < 1.9):
        return (9.0,), 0.0, True
    if x < 2.9:
        return (1.5 if x < 0.9 else 2.5 if x < 1.9 else 3.7,), 0.0, False
    return (0.200005 if noise[0] < 1e-4 else 0.5,), 0.0, False


def is_chain_safe(parameters, state):
    return state[0] < 8


class ChainEnv(KernelEnv):
    kernel = Kernel(start_chain, step_chain, is_chain_safe, noise=1)
    variables = ("x",)
    actions = ("a", "b")

    def bounds(self):
        return [0], [9]


def test_proved_tree_is_safe_where_no_sample_had_the_label():
    """A test of the label would give two leaves, and the wrong action at x = 0.200005."""
    label = "(x > 1 & x < 1.8) | (x > 0.2 & x < 0.20001) | x > 3.65"
    safety_shield = shield(abstract(ChainEnv(), Grid([Axis("x", 0, 4, 16)]), labels={"A": label}))
    with pytest.raises(ValueError, match="has 3 leaves"):
        compress(safety_shield, max_leaves=2)
    tree = compress(safety_shield, max_leaves=3)
    assert tree.proved
    assert list(tree.allowed_actions([0.200005])) == [0]
