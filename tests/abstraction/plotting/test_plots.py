import math
from dataclasses import replace
from itertools import combinations, product

import gymnasium as gym
import numpy as np
import pytest
import stormvogel

from abstraction import (
    Adapter,
    Axis,
    Grid,
    Policy,
    abstract,
    evaluate,
    load,
    plot,
    real_runs,
    shield,
    solve,
    sweep,
    train,
)
from tests.models import create_random_dense, from_dense
from tests.systems import make_delivery


def get_legend_labels(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def get_pixels(figure):
    return figure.axes[0].images[-1].get_array()


def is_hatched(ax, hatch, point):
    regions = [each for each in ax.collections if getattr(each, "hatches", None) == [hatch]]
    paths = [path for region in regions for path in region.get_paths()]
    return any(path.contains_point(point) for path in paths)


def test_policy_is_drawn_by_cell_with_names_and_units(cached_mdp):
    env = gym.make("BouncingBall-v0")
    policy = solve(cached_mdp("BouncingBall-v0", "coarse"))
    figure = plot(policy, runs=real_runs(env, policy, 1))
    grid = policy.states.grid
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("p (m)", "v (m/s)")
    assert get_legend_labels(figure) == ["wait", "hit", "real runs"]
    assert np.array_equal(get_pixels(figure).T.ravel(), policy.actions[: grid.n_cells])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_axes_and_at_select_slice(cached_mdp):
    mdp = cached_mdp("DCDCBoostConverter-v0", "coarse")
    figure = plot(mdp, np.arange(mdp.n_states), axes=("x2", "x1"), at={"R": 200}, label="state")
    assert "R = 200 Ω" in figure.axes[0].get_title()
    assert get_pixels(figure)[0, -1] == mdp.state_of([0, 15.5, 200])
    for options, cause in [({"at": {"R": 5}}, "30 to 200"), ({"axes": ("y",)}, "unknown axis 'y'")]:
        with pytest.raises(ValueError, match=cause):
            plot(mdp, np.arange(mdp.n_states), **options)


def test_default_slice_follows_first_run_within_grid(cached_mdp):
    policy = solve(cached_mdp("OilPump-v0", "coarse"))
    pumping = [[0, 10, 0, 0], [1, 11, 1, -3], [2, 12, 1, -3.2]]
    figure = plot(policy, runs=[pumping, [[0, 10, 0, 0]] * 9])
    assert figure.axes[0].get_title().endswith("at p = 1, l = 0 s")
    assert len(figure.axes[0].collections[-1].get_offsets()) == 2


def test_default_slice_is_central_without_run(cached_mdp):
    mdp = cached_mdp("CruiseControl-v0")
    title = plot(shield(mdp)).axes[0].get_title()
    assert title.endswith(("v_ego = 4 m/s", "v_ego = 6 m/s"))


def test_long_runs_fade_and_periodic_wrap_has_no_segment(cached_mdp):
    def get_lines(name, run):
        mdp = cached_mdp(name, "coarse")
        return plot(mdp, np.zeros(mdp.n_states), runs=[run]).axes[0].collections[0]

    across = [[0, 0], [1, 1]]
    assert get_lines("RandomWalk-v0", across).get_alpha().min() == 1
    assert get_lines("RandomWalk-v0", across * 200).get_alpha().max() < 0.05
    around = [[-1, y, 1, 1] for y in (0.2, 0.1, -0.1, -0.2)]
    assert len(get_lines("Spiral-v0", around).get_segments()) == 2


def test_partial_model_marks_visited_cells(cached_mdp):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    model = mdp.to_stormvogel()
    partial = stormvogel.simulate(model, 3, 1, solve(mdp).scheduler(model), seed=1)
    figure = plot(mdp, partial)
    bounds = map(mdp.bounds_of, partial.states)
    cells = {mdp.state_of([b["x"][0] + 1e-3, b["t"][0] + 1e-3]) for b in bounds}
    assert len(cells) == 4
    assert set(np.flatnonzero(get_pixels(figure).T == 0)) == cells
    assert get_legend_labels(figure) == ["in the model", "not in it"]


def test_polar_grid_is_drawn_in_original_coordinates(cached_mdp):
    mdp = cached_mdp("Spiral-v0", "coarse")
    radius = np.hypot(*mdp.states.observations(np.arange(mdp.n_states)).T[:2])
    figure = plot(mdp, radius, original=True, at={"destination_x": 1, "destination_y": 1})
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("x", "y")
    reach = figure.axes[0].get_xlim()[1]
    assert get_pixels(figure)[250, 375] == pytest.approx(reach / 2, rel=0.1)
    assert get_pixels(figure).mask[0, 0]
    assert figure.axes[0].get_aspect() == 1


def test_shield_legend_states_allowed_actions_and_basis(cached_mdp):
    safety_shield = shield(cached_mdp("RandomWalk-v0", "coarse"))
    expected = ["none is proved safe", "only fast", "all actions", "unsafe", "goal"]
    assert sorted(get_legend_labels(plot(safety_shield))) == sorted(expected)
    sampled = plot(shield(replace(cached_mdp("RandomWalk-v0", "coarse"), proved=False)))
    assert get_legend_labels(sampled)[0] == "none is safe on the abstraction"
    assert "not proved" in sampled.axes[0].get_title()
    assert "<img" in safety_shield._repr_html_()


def test_action_sets_have_distinct_colors(cached_mdp):
    safety_shield = shield(cached_mdp("Spiral-v0", "coarse"))
    sets = np.array(list(product([True, False], repeat=3)))
    allowed = sets[np.random.default_rng(0).integers(8, size=len(safety_shield.sure))]
    figure = plot(replace(safety_shield, allowed=allowed, sure=allowed.any(axis=1)))
    assert get_legend_labels(figure)[1:4] == ["only outward", "only inward", "only stay"]
    colors = [patch.get_facecolor() for patch in figure.axes[0].get_legend().get_patches()[:8]]
    assert len(colors) == 8
    assert min(math.dist(*pair) for pair in combinations(colors, 2)) > 0.25


def test_check_result_is_drawn_as_map(cached_mdp):
    pytest.importorskip("stormpy")
    result = cached_mdp("RandomWalk-v0", "coarse").check('Pmax=? [F<=3 "goal"]')
    figure = plot(result)
    assert figure.axes[1].get_ylabel() == result.property
    assert (get_pixels(figure)[0, 0], get_pixels(figure)[0, -1]) == (0, 1)


def test_single_axis_is_drawn_as_strip():
    policy = Policy.from_actions(from_dense(*create_random_dense(0)), [0, 1, 1, 0, 0, 0, 0, 0])
    assert get_pixels(plot(policy, paths=[[0, 1, 2]])).tolist() == [[0, 1, 1, 0]]


def test_report_chart_shows_prediction_estimate_and_agreement_band(cached_mdp):
    env = gym.make("RandomWalk-v0")
    report = evaluate(env, solve(cached_mdp("RandomWalk-v0", "coarse")), 1000)
    figure = plot({"ours $": report, "$fast$": evaluate(env, lambda observation: 1, 10)})
    drawn = [line.get_ydata()[0] for line in figure.axes[0].lines]
    assert {report.mean_return, report.predicted_return} <= set(drawn)
    verdicts = [label.get_text().split("\n")[1] for label in figure.axes[0].get_xticklabels()]
    assert verdicts == ["agrees", "no verdict"]
    (_, low), (_, high) = figure.axes[0].collections[-1].get_segments()[0]
    for predicted, agrees in [(low - 0.01, False), (low + 0.01, True), (high + 0.01, False)]:
        prediction = replace(report.prediction, mean_return=predicted)
        assert replace(report, prediction=prediction).agrees == agrees
    names = [
        "mean return",
        "unsafe episodes (%)",
        "goal episodes (%)",
        "mean length",
    ]
    assert [ax.get_ylabel() for ax in figure.axes] == names
    assert figure._repr_png_()
    assert len(plot(sweep(env, [0.1, 0.2], samples=8, episodes=100)).axes) == 5
    with pytest.raises(TypeError, match="not str"):
        plot("policy.npz")


def test_mdp_without_values_and_raw_path_are_rejected(cached_mdp):
    mdp = cached_mdp("RandomWalk-v0", "coarse")
    with pytest.raises(ValueError, match="needs values"):
        plot(mdp)
    policy = solve(mdp)
    model = mdp.to_stormvogel()
    with pytest.raises(ValueError, match="observations_of"):
        plot(policy, paths=[stormvogel.simulate_path(model, steps=2)])
    with pytest.raises(ValueError, match=r"policy\.scheduler\(model\)"):
        stormvogel.simulate_path(model, steps=2, scheduler=policy)


def test_learning_curve_has_png_representation(cached_mdp):
    training = train(cached_mdp("RandomWalk-v0", "coarse"), 50_000)
    figure = plot(training)
    returns = [score.mean_return for _, score in training.curve]
    assert list(figure.axes[0].lines[0].get_ydata()) == returns
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_regions_beyond_grid_are_drawn_in_margin(cached_mdp, tmp_path):
    policy = solve(cached_mdp("RandomWalk-v0", "coarse"))
    policy.save(tmp_path / "policy.npz")
    loaded = load(tmp_path / "policy.npz")
    assert get_legend_labels(plot(loaded)) == ["slow", "fast"]
    for figure in (plot(policy), plot(loaded, env=gym.make("RandomWalk-v0"))):
        points = [(1.02, 0.5), (0.5, 1.02), (0.98, 0.98)]
        assert [is_hatched(figure.axes[0], "...", each) for each in points] == [True, False, False]
        assert [is_hatched(figure.axes[0], "xxx", each) for each in points] == [False, True, False]


def test_policy_with_memory_has_panel_for_each_automaton_state():
    env = make_delivery()
    labels = {"A": "x > 8.2 & y > 8", "B": "x < 2 & y > 8"}
    policy = solve(abstract(env, samples=32, labels=labels), 'Pmax=? [F ("A" & F "B")]')
    (run,) = real_runs(env, policy, 1)
    figure = plot(policy, runs=[run])
    assert len(figure.axes) == 2
    for ax, state in zip(figure.axes, policy.memory.active_states, strict=True):
        assert policy.automaton.describe_state(state) in ax.get_title()
        assert is_hatched(ax, "xxx", (5, 5))
        assert not is_hatched(ax, "xxx", (3.9, 5))
        assert [text.get_text() for text in ax.texts] == ["A", "B"]
        table = policy.get_memoryless(state)
        image = ax.images[-1].get_array()
        for x in (8.11, 8.31):  # the two parts of a cell that A divides
            assert image[int(9.25 * 50), int(x * 50)] == table([x, 9.25])
    switch = np.argmax((run[:, 0] > 8.2) & (run[:, 1] > 8))
    assert np.array_equal(figure.axes[0].collections[-1].get_offsets(), run[: switch + 1])
    with pytest.raises(ValueError, match="automaton_state="):
        plot(policy, ax=figure.axes[0])
    assert len(plot(policy, automaton_state=policy.memory.active_states[1]).axes) == 1


class Plane:
    observation_space = gym.spaces.Box(-2, 2, (2,), np.float64)
    action_space = gym.spaces.Box(-0.5, 0.5, (2,), np.float64)

    def reset(self):
        return np.array([0.1, 0.1])

    def is_safe(self, observation):
        return abs(observation).max() < 1

    def step_from(self, observation, action):
        successor = observation + action
        return successor, -abs(successor).sum(), not self.is_safe(successor)


def test_hundreds_of_actions_are_drawn_by_value_and_by_count():
    env = Adapter(Plane(), actions=list(product(np.linspace(-0.5, 0.5, 15), repeat=2)))
    grid = Grid([Axis("x0", -1, 1, 4), Axis("x1", -1, 1, 4)])
    mdp = abstract(env, grid, samples=1, workers=1)
    safety_shield = shield(mdp)
    figure = plot(safety_shield)
    assert np.array_equal(get_pixels(figure).T.ravel(), safety_shield.allowed[:16].sum(axis=1))
    assert figure.axes[1].get_ylabel() == "allowed actions"
    policy = solve(mdp, horizon=3)
    assert [ax.get_ylabel() for ax in plot(policy).axes[1::2]] == ["action[0]", "action[1]"]
    expected = np.array(env.action_values)[policy.actions[:16], 1]
    assert np.array_equal(get_pixels(plot(policy, component=1)).T.ravel(), expected)


def test_grid_world_is_drawn_as_rows_and_columns():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    policy = solve(abstract(env, samples=2, workers=1))
    ax = plot(policy).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.yaxis_inverted()) == ("column", "row", True)
    assert ax.images[-1].get_array()[2, 1] == policy(9)
    tiles = env.unwrapped.desc
    for row, column in product(range(4), repeat=2):
        assert is_hatched(ax, "xxx", (column, row)) == (tiles[row, column] == b"H")
        assert is_hatched(ax, "...", (column, row)) == (tiles[row, column] == b"G")
    assert {text.get_position(): text.get_text() for text in ax.texts}[2, 3] == "→"


def test_counterexamples_are_drawn_as_time_series_and_on_map(cached_mdp):
    report = evaluate(gym.make("RandomWalk-v0"), lambda observation: 0, 20)
    first = report.counterexamples[0]
    figure = plot(report.counterexamples)
    assert [ax.get_ylabel() for ax in figure.axes] == ["x", "t", "action"]
    assert np.array_equal(figure.axes[1].lines[0].get_ydata(), first.observations[:, 1])
    assert len(plot(report).axes) == len(report.metrics) + 3
    ax = plot(solve(cached_mdp("RandomWalk-v0", "coarse")), runs=[first]).axes[0]
    assert np.array_equal(ax.collections[-1].get_offsets(), first.observations)
    with pytest.raises(ValueError, match="no counterexamples"):
        plot(())


def test_comparison_in_property_is_annotated_with_its_text():
    mdp = abstract(gym.make("RandomWalk-v0"), "coarse", samples=4)
    ax = plot(solve(mdp, "Pmax=? [F<=4 x > 0.5]")).axes[0]
    assert [text.get_text() for text in ax.texts] == ["x > 0.5"]


def test_policy_is_plotted_where_state_cannot_be_set():
    env = gym.make("Blackjack-v1")
    policy = solve(abstract(env, budget=500))
    for arguments in {}, {"env": env}:
        assert plot(policy, **arguments).axes[0].get_xlabel() == "player_sum"
