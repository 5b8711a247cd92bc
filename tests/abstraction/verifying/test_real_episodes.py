"""Bounds contain Monte Carlo estimates, on random kernels, properties and grids."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import (
    Axis,
    DecisionTree,
    Grid,
    abstract,
    compress,
    evaluate,
    load,
    load_stratego,
    solve,
    verify,
)
from abstraction.verifying import additive
from abstraction.verifying.means import NotAdditiveError
from tests.bounded_systems import PLANE_LABELS, make_plane, make_plane_grid, make_random_plane

EPISODES = 10_000
QUERIES = (
    'P{}=? [F<=5 "goal"]',
    'P{}=? [G<=4 !"unsafe"]',
    'P{}=? [!"unsafe" U<=4 ("A" & F<=2 "B")]',
    'P{}=? [(F<=4 "A") & (G<=3 !"unsafe")]',
    'P{}=? [!"unsafe" U "goal"]',
    'P{}=? [X X ("B" | y < -0.3)]',
    "R{}=? [C<=3]",
)


def assert_estimate_within(bounds, env, policy, lower=None, upper=None):
    """The margin is five standard errors, and the share of undecided episodes."""
    report = evaluate(env, policy, EPISODES, property=bounds.property, labels=PLANE_LABELS)
    margin = np.ptp(report.property_interval) + report.undecided_episodes / EPISODES
    assert (bounds.lower if lower is None else lower) - margin <= report.property_value
    assert report.property_value <= (bounds.upper if upper is None else upper) + margin


def make_random_grid(generator):
    """Crude and uneven axes included, and axes that saturate or leave safe states outside."""
    axes = []
    for name in "xy":
        end = generator.choice([0.7, 1, 1, 1.3])
        axis = Axis(name, -end, end, generator.choice([1, 5, 23, 40, 40]))
        if generator.random() < 0.25:
            axis = Axis.uneven(name, np.sort([-end, *generator.uniform(-end, end, 30), end]))
        axes.append(replace(axis, saturate=generator.choice([None, None, "both"])))
    return Grid(axes)


@pytest.mark.parametrize("seed", range(14))
def test_random_kernel_property_and_grid(seed, monkeypatch):
    monkeypatch.setattr("abstraction.verifying.fixed_point.MAX_SWEEPS", 60)
    generator = np.random.default_rng(seed)
    env = make_random_plane(generator)
    direction = generator.choice(["max", "min"])
    text = QUERIES[seed % len(QUERIES)].format(direction)
    bounds = verify(env, text, grid=make_random_grid(generator), labels=PLANE_LABELS)
    assert bounds.stop_reason in ("finished", "sweeps")
    assert_estimate_within(bounds, env, bounds.policy)

    # Any other policy, on any other grid, respects the bound on the optimum.
    table = generator.integers(3, size=(3, 4))
    tree = DecisionTree.from_table(table, make_plane_grid(3, 4))
    other = verify(env, text, grid=bounds.grid, policy=tree, labels=PLANE_LABELS)
    assert_estimate_within(other, env, tree)
    assert other.upper <= bounds.upper if direction == "max" else other.lower >= bounds.lower


@pytest.mark.parametrize("seed", range(3))
def test_both_methods_overlap_at_every_observation(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    env = make_plane(distributions=(1 + seed % 2, seed), curvature=0.2, reflection_probability=0.3)
    text = 'Pmax=? [!"unsafe" U<=2 "goal"]'
    fast = verify(env, text, grid=make_plane_grid(250, 250))

    def refuse(*arguments):
        raise NotAdditiveError

    monkeypatch.setattr(additive, "_find_models", refuse)
    general = verify(env, text, grid=make_plane_grid(12, 9))
    assert (fast.method, general.method) == ("additive noise", "noise boxes")
    observations = generator.uniform(-1, 1, (2000, 2))
    lower, upper = fast.get_bounds(observations)
    general_lower, general_upper = general.get_bounds(observations)
    assert np.mean(upper - lower) < 0.03
    assert (general_lower <= upper).all()
    assert (lower <= general_upper).all()


def test_policy_with_memory_attains_its_bound_also_after_loading(tmp_path):
    env = make_plane(ends_when_unsafe=False, scales=(0.1, 0.1))
    text = 'Pmax=? [!"unsafe" U<=8 ("A" & F "goal")]'
    bounds = verify(env, text, grid=make_plane_grid(60, 60), labels=PLANE_LABELS)
    assert bounds.policy.has_memory
    assert bounds.lower > 0.4
    bounds.policy.save(tmp_path / "policy.npz")
    policy = load(tmp_path / "policy.npz")
    assert_estimate_within(bounds, env, policy)
    for controller in (policy, compress(policy)):
        again = verify(env, text, policy=controller)
        assert bounds.lower - 0.05 <= again.lower <= again.upper <= bounds.upper + 1e-6


@pytest.fixture(scope="module")
def walk(cached_mdp):
    return gym.make("RandomWalk-v0"), solve(cached_mdp("RandomWalk-v0", "coarse"))


@pytest.mark.parametrize("kind", ["table", "tree", "strategy"])
def test_given_policy_on_another_grid(walk, kind, tmp_path):
    env, policy = walk
    if kind == "tree":
        policy = compress(policy)
    elif kind == "strategy":
        policy.export(tmp_path / "strategy.json")
        policy = load_stratego(tmp_path / "strategy.json", env)
    grid = Grid([Axis("x", 0, 1, 333), Axis("t", 0, 1, 271)])
    bounds = verify(env, 'P=? [F<=8 "goal"]', policy=policy, grid=grid)
    assert bounds.policy is policy
    assert bounds.width < 0.35
    report = evaluate(env, policy, EPISODES, property=bounds.property)
    assert bounds.lower < report.property_value < bounds.upper


def test_table_of_reachable_cells_with_horizon():
    env = make_plane(distributions=(2, 2), scales=(0.05, 0.05))
    policy = solve(
        abstract(env, make_plane_grid(20, 20), samples=16, reachable=True), horizon=4, risk=1
    )
    bounds = verify(env, "R=? [C<=4]", policy=policy, grid=make_plane_grid(50, 30))
    assert_estimate_within(bounds, env, policy)
    assert bounds.width < 1.5
    with pytest.raises(ValueError, match="defined for 4 steps"):
        verify(env, "R=? [C<=5]", policy=policy)


def test_polar_and_periodic_axes():
    env = gym.make("Spiral-v0")
    bounds = verify(env, 'Pmax=? [F<=12 "goal"]', grid="coarse")
    report = evaluate(env, bounds.policy, EPISODES, property=bounds.property)
    assert bounds.lower <= report.property_value <= bounds.upper < 1
