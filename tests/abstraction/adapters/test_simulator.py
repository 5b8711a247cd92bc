import json
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from abstraction import Axis, Grid, abstract, evaluate, solve
from tests.plain import Drift, is_same_mdp

LINE = Grid([Axis("x", 0, 1, 20)])
SHARED = np.random.default_rng()


def test_object_with_step_from_is_abstracted_and_evaluated():
    mdp = abstract(Drift(), LINE, samples=256)
    report = evaluate(Drift(), solve(mdp), 1000)
    assert report.agrees
    assert report.mean_return == pytest.approx(-7.15, abs=0.1)  # 1 / 0.15, and half a step over
    assert (report.goal_rate, report.unsafe_rate) == (0, 0)  # there is no safety predicate
    assert "noise is 0.01, not 0.05" in repr(evaluate(Drift(0.01), solve(mdp), 2))


class OwnGenerators(Drift):
    def __init__(self):
        self.nested = {"generators": [np.random.default_rng(), random.Random()]}

    def step_from(self, observation, action):
        noise = SHARED.random() + sum(generator.random() for generator in self.nested["generators"])
        return observation + 0.1 * noise, -1.0, False


class Unpicklable(Drift):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()  # cannot be pickled


@pytest.mark.parametrize("env_class", [Drift, OwnGenerators, Unpicklable])
def test_seed_determines_mdp_and_global_generators_are_restored(env_class):
    def get_generator_states():
        legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
        return random.getstate(), legacy, SHARED.bit_generator.state

    before = get_generator_states()
    a, b, c = (abstract(env_class(), LINE, samples=64, seed=seed) for seed in (1, 1, 2))
    assert is_same_mdp(a, b)
    assert not is_same_mdp(a, c)
    assert get_generator_states() == before


def test_tasks_draw_independent_noise():
    class Noise(Drift):
        def step_from(self, observation, action):
            return (0.5,), np.random.random(), False  # noqa: NPY002

    rewards = abstract(Noise(), LINE, samples=4096, workers=1).choice_rewards[:20]
    assert len(np.unique(rewards)) == 40


def test_env_may_reuse_and_mutate_arrays():
    class InPlace(Drift):
        buffer = np.zeros(1)

        def step_from(self, observation, action):
            observation += 0.1 * (1 + action)
            self.buffer[:] = observation
            return self.buffer, -1.0 - 2 * action, observation[0] >= 1

    assert is_same_mdp(abstract(InPlace(), LINE, samples=8), abstract(Drift(0), LINE, samples=8))


class RestrictedActions(Drift):
    def allowed_actions(self, observation):
        return [0, 1] if observation[0] < 0.52 else [0] if observation[0] < 0.81 else [1]

    def step_from(self, observation, action):
        assert action in self.allowed_actions(observation)
        return super().step_from(observation, action)


def test_forbidden_action_is_never_sampled():
    mdp = abstract(RestrictedActions(), LINE, samples=32)
    assert mdp.available[:16].tolist() == [[True, True]] * 10 + [[True, False]] * 6
    assert mdp.available[16].sum() == 1  # its two parts allow disjoint actions
    assert np.allclose(mdp.matrix().sum(axis=1), mdp.available.ravel())


def test_nonterminal_unsafe_region_counts_as_failure():
    class UnsafeBand(Drift):
        def is_safe(self, observation):
            return not 0.51 < observation[0] < 0.52

    mdp = abstract(UnsafeBand(), Grid([Axis("x", 0, 1, 40)]), samples=1024)
    report = evaluate(UnsafeBand(), mdp.tabulate(lambda observation: 0), 2000)
    assert report.unsafe_interval[0] < report.predicted_unsafe_rate < report.unsafe_interval[1]
    assert report.unsafe_rate > 0.03
    assert evaluate(UnsafeBand(), solve(mdp), 2000).unsafe_rate == 0


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: ((np.nan,), 0, False), "NaN"),
        (lambda: ((0.1,), np.inf, False), "infinite"),
        (lambda: ((0.1, 0.2), 0, False), r"\[0.1, 0.2\], which is not 1 numbers"),
        (lambda: ((0.1,), "high", False), "reward must be a number, not 'high'"),
        (lambda: ((0.1,), np.ones(2), False), r"vector reward \[1.0, 1.0\]"),
        (lambda: ((0.1,), 0, False, False, {}), "too many values"),
    ],
)
def test_invalid_step_error_names_state_and_action(result, cause):
    class Broken(Drift):
        def step_from(self, observation, action):
            is_invalid = action == 1 and 0.7 <= observation[0] < 0.8
            return result() if is_invalid else super().step_from(observation, action)

    with pytest.raises(ValueError, match=rf"from the state \[0.7\d*\], action 1 .*{cause}"):
        abstract(Broken(), LINE, samples=4)


REFERENCE = """
import json, uppaal_gym
from abstraction import Axis, Grid, abstract, evaluate, solve

env = uppaal_gym.RandomWalkEnv()
assert ".reference" in uppaal_gym.__file__
mdp = abstract(env, Grid([Axis("x", 0, 1, 25), Axis("t", 0, 1, 25)]), samples=64)
print(json.dumps(evaluate(env, solve(mdp), 2000).to_dict()))
"""


def test_reference_uppaal_gym_class_is_abstracted(tmp_path):
    root = Path(__file__).parents[3]
    if not (root / ".reference").exists():
        pytest.skip("make test installs the reference")
    (tmp_path / "script.py").write_text(REFERENCE)
    variables = os.environ | {"PYTHONPATH": f"{root / '.reference'}{os.pathsep}{root}"}
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=variables)
    report = json.loads(output)
    assert (report["agrees"], report["unsafe_rate"]) == (True, 0)
    assert report["mean_return"] > -15
