from collections import Counter
from fractions import Fraction
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import uppaal_gym
from abstraction import Axis, Grid, abstract, load, solve
from abstraction.building.enclosing import Encloser
from abstraction.enclosure.errors import EnclosureError
from abstraction.simulation.status import classify_step
from tests.models import CONTINUOUS
from tests.plain import is_same_mdp
from tests.systems import GaussianTank, make_tank

WALK = Grid([Axis("x", 0, 1, 25), Axis("t", 0, 1, 25)])


def get_row(mdp, state, action):
    entries = slice(*mdp.indptr[state * mdp.n_actions + action :][:2])
    return dict(
        zip(mdp.successors[entries].tolist(), mdp.probabilities[entries].tolist(), strict=True)
    )


@pytest.mark.parametrize("name", CONTINUOUS)
def test_rows_are_distributions_without_repeats(cached_mdp, name):
    mdp = cached_mdp(name, "coarse")
    matrix = mdp.matrix()
    assert np.allclose(matrix.sum(axis=1), 1, rtol=0, atol=1e-12)
    assert matrix.has_canonical_format
    assert mdp.start.sum() == pytest.approx(1)


def test_walk_probabilities_match_sum_of_uniforms():
    def cdf(x, low):  # of U[low, low + 0.04) + U[0, 0.08)
        ramp = [max(x - low - shift, 0) ** 2 for shift in (0, 0.04, 0.08, 0.12)]
        return (ramp[0] - ramp[1] - ramp[2] + ramp[3]) / (2 * 0.04 * 0.08)

    mdp = abstract(gym.make("RandomWalk-v0"), WALK, samples=4096)
    along_x = np.diff([cdf(edge, 0.2 + 0.13) for edge in np.linspace(0, 1, 26)])
    along_t = np.diff([cdf(edge, 0.4 + 0.01) for edge in np.linspace(0, 1, 26)])
    actual = mdp.matrix()[[mdp.state_of([0.21, 0.41]) * 2 + 1]].toarray()[0, :625]
    assert abs(actual - np.outer(along_x, along_t).ravel()).max() < 0.004


def test_cruise_control_is_exact(cached_mdp):
    mdp, rng = cached_mdp("CruiseControl-v0"), np.random.default_rng(0)
    assert mdp.exact

    def accelerate(speed, change, lowest):
        return speed + change * (speed > lowest if change < 0 else speed < 20)

    for i in range(300):
        ego, front = 2 * int(rng.integers(-5, 11)), 2 * int(rng.integers(-4, 11))
        distance, action = 201 if i % 5 == 0 else int(rng.integers(1, 201)), int(rng.integers(3))
        new, outcomes = accelerate(ego, (-2, 2, 0)[action], -10), Counter()
        if distance <= 200:
            for v in (accelerate(front, change, -8) for change in (-2, 0, 2)):
                gap = min(distance + (front - ego + v - new) // 2, 201)
                outcomes[new, v, gap] += Fraction(1, 3)
        else:
            speeds = range(-8, new + 1) if new > -8 else ()
            outcomes.update({(new, v, 200): Fraction(1, 2 * len(speeds)) for v in speeds})
            outcomes[new, 0, 201] += 1 - outcomes.total()
        expected = Counter()
        for after, p in outcomes.items():
            expected[mdp.state_of(after) if after[2] > 0 else mdp.states.sinks["unsafe"]] += p
        actual = get_row(mdp, mdp.state_of((ego, front, distance)), action)
        assert actual == pytest.approx(
            {state: float(p) for state, p in expected.items()}, abs=1e-15
        )


def test_seed_determines_mdp_for_any_worker_count():
    env = gym.make("RandomWalk-v0")
    one, two, other = (abstract(env, WALK, seed=s, workers=w) for s, w in ((1, 1), (1, 2), (2, 2)))
    assert is_same_mdp(one, two)
    assert not is_same_mdp(one, other)


def test_single_start_has_its_own_state():
    mdp = abstract(gym.make("RandomWalk-v0"), WALK)
    assert mdp.start[mdp.state_of([0, 0])] == 1
    assert mdp.state_of([1e-3, 1e-3]) == 0 != mdp.state_of([0, 0])


def test_step_out_of_grid_leads_to_outside():
    mdp = abstract(gym.make("RandomWalk-v0"), Grid([Axis("t", 0, 1, 5), Axis("x", 0, 0.5, 25)]))
    assert mdp.grid.names == ("x", "t")
    assert get_row(mdp, mdp.state_of([0.49, 0.1]), 0) == {mdp.state_of([0.6, 0.1]): 1}
    assert mdp.labels["outside"][mdp.state_of([0.6, 0.1])]


def test_nonterminal_unsafe_state_is_labelled_unsafe(cached_mdp):
    mdp = cached_mdp("BouncingBall-v0", "coarse")
    assert (mdp.labels["unsafe"] & ~mdp.states.is_sink).any()
    assert not mdp.labels["unsafe"][mdp.state_of([0.1, 0.1])]


def test_reachable_build_has_rows_of_complete_build():
    env = gym.make("RandomWalk-v0")
    complete, partial = (abstract(env, WALK, samples=64, reachable=flag) for flag in (False, True))
    assert 100 < partial.n_states < complete.n_states
    numbers = complete.states.find(partial.states.keys)
    for state in range(partial.n_states):
        renumbered = {numbers[target]: p for target, p in get_row(partial, state, 1).items()}
        assert renumbered == get_row(complete, numbers[state], 1)


def test_kernel_is_proved_and_its_basis_is_saved(tmp_path):
    mdp = abstract(make_tank(), samples=4)
    mdp.save(tmp_path / "tank.npz")
    for each in (mdp, load(tmp_path / "tank.npz")):
        assert (each.proved, each.unproved_reason) == (True, "")
        lower, upper = each.grid.bounds(np.flatnonzero(each.possible_starts))
        assert 4.85 < lower.min() <= 5
        assert 6 <= upper.max() < 6.15


@pytest.mark.parametrize("reachable", [False, True])
def test_every_real_step_of_a_safe_choice_has_a_transition(reachable):
    env = gym.make("RandomWalk-v0")
    mdp = abstract(env, WALK, samples=1, reachable=reachable)
    generator = np.random.default_rng(0)
    is_safe = []
    for seed in range(200):
        state = mdp.state_of(env.reset(seed=seed)[0])
        while not mdp.states.is_sink[state]:
            action = int(generator.integers(2))
            observation, _, terminated, *_ = env.step(action)
            status = classify_step(terminated, env.unwrapped.is_safe(observation))
            (successor,), _ = mdp.states.locate(observation[:, None], np.array([status]))
            row = list(get_row(mdp, state, action))
            is_safe.append(not mdp.failed[row].any())
            assert successor in row or not is_safe[-1]
            state = successor
    assert np.mean(is_safe) > 0.8


def test_constant_start_on_exact_grid_is_enclosed(monkeypatch):
    enclose_starts = Encloser.enclose_starts

    def enclose_unknown_starts(self):
        return enclose_starts(self)._replace(may_leave=np.array([True]))

    monkeypatch.setattr(Encloser, "enclose_starts", enclose_unknown_starts)
    assert abstract(gym.make("CruiseControl-v0")).possible_starts is None


def test_enclosure_error_in_a_task_gives_a_sampled_mdp_with_corners(monkeypatch):
    def fail(self, observation):
        raise EnclosureError("no rule", "kernel.py", 7)

    monkeypatch.setattr(Encloser, "enclose_point", fail)
    mdp = abstract(gym.make("RandomWalk-v0"), WALK, samples=1)
    assert (mdp.proved, mdp.unproved_reason) == (False, "kernel.py:7: no rule")
    assert mdp.possible_starts is None
    transitions = get_row(mdp, mdp.state_of([0.21, 0.41]), 1)
    assert {mdp.state_of([0.331, 0.411]), mdp.state_of([0.449, 0.529])} <= transitions.keys()
    assert sorted(transitions.values())[-2:] == [0, 1]


def test_python_environment_and_version_1_file_are_sampled():
    mdp = abstract(GaussianTank(), Grid([Axis("level", 2, 8, 6)]), samples=4, workers=1)
    assert (mdp.proved, mdp.unproved_reason) == (False, "the environment is not a kernel")
    released = load(Path(__file__).parents[2] / "released/version_1/walk_mdp.npz")
    assert not released.proved
    assert "version 1" in released.unproved_reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": Grid([Axis("x", 0, 1, 5)])}, r"one for each of \(x, t\)"),
        ({"grid": Grid([Axis("t", 0, 1, 5), Axis("y", 0, 1, 5)])}, r"axes \(t, y\)"),
        ({"grid": Grid([Axis("x", 0.5, 1, 5), Axis("t", 0, 1, 5)])}, "start .* outside the grid"),
        ({"grid": Grid([Axis.lattice("x", 0, 1, 0.1), Axis("t", 0, 1, 5)])}, "off the lattice"),
        ({"grid": "fine"}, "'fine'"),
        ({"samples": 0}, "samples"),
        ({"samples": 10**15}, "fewer samples"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
    ],
)
def test_invalid_argument_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        abstract(gym.make("RandomWalk-v0"), **options)


@pytest.mark.parametrize("name", ["grid", "samples", "seed", "reachable", "executor"])
def test_argument_of_wrong_type_is_named(name):
    with pytest.raises(TypeError, match=name):
        abstract(gym.make("RandomWalk-v0"), **{name: [2]})


@pytest.mark.parametrize("tries", [2, 3, 4])
def test_password_value_matches_exhaustive_search(tries):
    words = ["cart", "card", "care", "dare", "bore", "born", "corn", "mint", "hint", "tilt"]

    @cache
    def search(candidates, tries, minimises_risk):
        """(−risk, return) of the best strategy, when the secret is one of `candidates`."""
        results = []
        for guess in words:
            answers = {}
            for secret in set(candidates) - {guess}:
                answers.setdefault(sum(map(str.__eq__, guess, secret)), set()).add(secret)
            total = np.zeros(2)
            for rest in map(frozenset, answers.values()):
                later = (
                    np.add(search(rest, tries - 1, minimises_risk), (0, -1))
                    if tries > 1
                    else (-1, -10)
                )
                total += np.multiply(later, len(rest) / len(candidates))
            results.append(tuple(total))
        return max(results, key=lambda result: (round(result[0], 9) * minimises_risk, result[1]))

    mdp = abstract(uppaal_gym.PasswordEnv(words, range(10), max_tries=tries))
    assert mdp.exact
    safety, value = search(frozenset(words), tries, True)
    prediction = solve(mdp).prediction
    assert (prediction.unsafe_rate, prediction.mean_return) == pytest.approx((-safety, value))
    best = search(frozenset(words), tries, False)[1]
    assert solve(mdp, risk=1).prediction.mean_return == pytest.approx(best)
