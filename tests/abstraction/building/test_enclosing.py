import math
import pickle
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Axis, Grid, shield
from abstraction.building.enclosing import create_encloser
from abstraction.enclosure.dynamics import MAX_NOISE
from abstraction.enclosure.errors import EnclosureError
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import GOAL, RUNNING
from abstraction.utils.normal import normal_ppf
from tests.enclosures import create_functions

NAMES = ["BouncingBall", "CruiseControl", "DCDCBoostConverter", "OilPump", "RandomWalk", "Spiral"]
SQUARE = Grid([Axis("x", 0, 100, 100), Axis("y", 0, 100, 100)])


def create_test_encloser(step, grid=SQUARE, noise_size=1, **fields):
    functions = create_functions(step, len(grid.axes), noise_size, **fields)
    simulator = SimpleNamespace(
        get_kernel_functions=lambda: functions,
        source=SimpleNamespace(actions=("only",)),
        space=gym.spaces.Box(-np.inf, np.inf, (len(grid.axes),)),
    )
    return create_encloser(simulator, grid)


def list_pairs(support, cell_count):
    choices = np.repeat(np.arange(len(support.may_leave)), np.diff(support.indptr))
    return choices * cell_count + support.cells


@pytest.mark.parametrize("name", NAMES)
def test_compiled_steps_from_edges_and_interiors_are_in_the_support(name):
    env = gym.make(f"{name}-v0").unwrapped
    simulator = env.simulator()
    grid = env.default_grid()
    rng = np.random.default_rng(0)
    count = 20_000
    lower, upper = grid.bounds(rng.choice(rng.integers(grid.n_cells, size=400), count))
    shares = rng.choice([0, 1, *rng.random(3)], lower.shape)
    shares[[axis.step is not None for axis in grid.axes]] //= 1
    points = grid.to_observations(lower + shares * (upper - lower)).astype(np.float32)
    # The adjacent floats on either side of an edge are in different cells.
    for j, axis in enumerate(grid.axes):
        if axis.step is None:
            points[j] = np.nextafter(points[j], points[j] + rng.integers(-1, 2, count, np.int8))
    points = points.astype(float)
    points = np.ascontiguousarray(points[:, grid.locate(points)[1] == 0])
    count = points.shape[1]
    cells, cell_index = np.unique(grid.locate(points)[0], return_inverse=True)
    actions = rng.integers(len(env.actions), size=count, dtype=np.int32)
    noise = rng.choice([0, MAX_NOISE, *rng.random(30)[:5]], (simulator.noise_size, count))
    steps = StepBatch.empty(len(points), count)
    simulator.step(points, actions, noise, steps)

    support = pickle.loads(pickle.dumps(create_encloser(simulator, grid))).enclose_cells(cells)
    choices = cell_index * len(env.actions) + actions
    pairs = list_pairs(support, grid.n_cells)
    successors, flags = grid.locate(steps.observations)
    may_fail = (support.may_be_unsafe | support.may_leave)[choices]
    is_running = steps.status == RUNNING
    is_goal = steps.status == GOAL
    assert len(np.unique(pairs)) == len(pairs)
    assert support.may_be_unsafe[choices][~is_running & ~is_goal].all()
    assert support.may_reach_goal[choices][is_goal].all()
    assert support.may_leave[choices][is_running & (flags > 0)].all()
    assert np.isin(choices * grid.n_cells + successors, pairs)[is_running & ~may_fail].all()
    assert may_fail.mean() < 0.4
    is_safe = simulator.is_safe(points)
    assert (simulator.allowed(points) >= support.must_allow[cell_index])[is_safe].all()


@pytest.mark.parametrize("name", ["BouncingBall", "Spiral"])
def test_possible_starts_include_the_sampled_ones(name):
    env = gym.make(f"{name}-v0").unwrapped
    simulator = env.simulator()
    grid = env.default_grid(coarse=True)
    support = create_encloser(simulator, grid).enclose_starts()
    noise = np.random.default_rng(0).random((simulator.start_noise_size, 5000))
    noise[:, :2] = [0, MAX_NOISE]
    sampled = set(grid.locate(simulator.start(noise))[0])
    assert sampled <= set(support.cells)
    assert len(support.cells) <= len(sampled) + 2


def test_long_diagonal_image_is_clipped_to_a_strip():
    encloser = create_test_encloser(
        lambda p, s, a, noise: ((s[0] + 30 * noise[0], s[1] + 30 * noise[0]), 0.0, False)
    )
    x, y = SQUARE.indices(encloser.enclose_cells(np.array([0])).cells)
    expected = {(i, j) for i in range(31) for j in range(31) if abs(i - j) <= 1}
    assert expected <= set(zip(x, y, strict=True))
    assert abs(x - y).max() <= 2


def test_noise_is_split_where_the_image_is_curved():
    encloser = create_test_encloser(
        lambda p, s, a, noise: ((s[0] + 30 * noise[0], s[1] + 30 * noise[0] ** 2), 0.0, False)
    )
    cells = encloser.enclose_cells(np.array([0])).cells
    x, y, noise = np.random.default_rng(0).random((3, 20_000))
    reached = set(SQUARE.locate(np.array([x + 30 * noise, y + 30 * noise**2]))[0])
    assert reached <= set(cells)
    assert len(cells) < 1.6 * len(reached)


def test_proved_shield_of_finite_system_equals_the_exact_one(cached_mdp):
    mdp = cached_mdp("CruiseControl-v0")
    simulator = gym.make("CruiseControl-v0").unwrapped.simulator()
    cells = np.arange(mdp.grid.n_cells)
    points = mdp.grid.centres(cells)
    offsets, observations, actions, noise, _ = simulator.outcomes(points)
    steps = StepBatch.empty(*observations.shape)
    simulator.step(observations, actions, noise, steps)
    successors, flags = mdp.grid.locate(steps.observations)
    is_running = (steps.status == RUNNING) & (flags == 0)
    allowed = expected = simulator.allowed(points)
    previous = None
    while not np.array_equal(expected, previous):
        previous = expected
        is_winning = is_running & previous.any(axis=1)[successors]
        expected = allowed & np.logical_and.reduceat(is_winning, offsets[:-1]).reshape(-1, 3)

    result = shield(mdp)
    region = expected.any(axis=1)
    assert result.proved
    assert 0.3 < region.mean() < 0.9
    assert np.array_equal(result.sure[cells], region)
    assert np.array_equal(result.allowed[cells][region], expected[region])


def test_choice_with_unbounded_noise_lists_no_cells():
    encloser = create_test_encloser(
        lambda p, s, a, noise: ((s[0] + 1e-3 * normal_ppf(noise[0]), s[1]), 0.0, False)
    )
    support = encloser.enclose_cells(np.arange(SQUARE.n_cells))
    assert support.may_leave.all()
    assert len(support.cells) == 0


def test_too_many_possible_successors_are_refused():
    with pytest.raises(EnclosureError, match="possible successors"):
        create_test_encloser(
            lambda p, s, a, noise: ((100 * noise[0], 100 * noise[1]), 0.0, False), noise_size=2
        )


def test_point_has_fewer_successors_than_its_cell():
    encloser = create_test_encloser(lambda p, s, a, noise: ((s[0] + 0.5, s[1]), 0.0, False))
    assert encloser.enclose_point(np.array([0.1, 0.0])).cells.tolist() == [0]
    assert encloser.enclose_cells(np.array([0])).cells.tolist() == [0, 100]


def test_start_without_a_rule_is_unknown():
    encloser = create_test_encloser(
        lambda p, s, a, noise: (s, 0.0, False), start=lambda p, noise: (math.gamma(2.0), 0.0)
    )
    assert encloser.enclose_starts().may_leave.tolist() == [True]
