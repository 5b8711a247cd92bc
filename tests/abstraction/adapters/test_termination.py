"""An environment that does not classify its terminal steps."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from abstraction import Adapter, Axis, ConcreteEnv, Grid, ShieldedEnv, abstract, evaluate, shield
from tests.environments import python
from tests.plain import Settable

GRID = Grid([Axis.lattice("s", 0, 4)])


def make_corridor():
    """From 2, a step to the left or right. It ends at 0 and at 4."""
    env = Settable(spaces.Discrete(5), 2, lambda s, a: min(max(s + 2 * a - 1, 0), 4), _is_terminal)
    return gym.wrappers.TimeLimit(env, 10)


def _is_terminal(state):
    return state in (0, 4)


def test_env_without_predicate_is_not_reported_safe(capsys):
    mdp = abstract(make_corridor(), GRID, samples=1)
    assert "defines no safety predicate" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no failure to shield against"):
        shield(mdp)
    assert "defines no safety predicate" in str(evaluate(make_corridor(), lambda s: 1, 2))
    assert not evaluate(make_corridor(), lambda s: int(s < 3), 2).notes  # it never ends


def test_prediction_requires_same_safety_source():
    adapted = Adapter(make_corridor(), unsafe=True)
    mdp = abstract(adapted, GRID, samples=1)
    failing_policy = mdp.tabulate(lambda s: 1)
    report = evaluate(adapted, failing_policy, 2)
    assert (report.unsafe_rate, report.agrees) == (1, True)
    report = evaluate(make_corridor(), failing_policy, 2)
    assert report.verdict is None
    assert "Adapter(unsafe=True)" in " ".join(report.notes)
    assert ShieldedEnv(make_corridor(), shield(mdp)).allowed_actions(3) == [0]


class CorridorDynamics:
    observation_space, action_space, time_limit = spaces.Discrete(5), spaces.Discrete(2), 7

    def reset(self):
        return 2

    def step_from(self, state, action):
        state = int(np.clip(state + 2 * action - 1, 0, 4))
        return state, -1, _is_terminal(state)

    def is_safe(self, state):
        return not _is_terminal(state)


@pytest.mark.parametrize("concrete", [False, True])
def test_object_with_step_from_runs_under_shield(concrete):
    mdp = abstract(CorridorDynamics(), GRID, samples=1)
    env = ShieldedEnv(
        ConcreteEnv(CorridorDynamics(), mdp) if concrete else CorridorDynamics(), shield(mdp)
    )
    env.reset()
    assert [env.step(1)[2:4] for _ in range(7)] == [(False, False)] * 6 + [(False, True)]


def test_deterministic_choices_get_bounded_samples():
    assert abstract(CorridorDynamics(), GRID, budget=10**9, workers=1).n_samples <= 6 * 2 * 1024


MODULE = """
import gymnasium as gym
from tests.abstraction.adapters.test_termination import make_corridor

gym.register("Corridor-v0", lambda: make_corridor().unwrapped, max_episode_steps=10)
"""


def test_command_line_restores_endings_and_module(cli, tmp_path, monkeypatch):
    (tmp_path / "corridors.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    options = "--episodes", 10, "--json"
    arguments = "corridors:Corridor-v0", "--samples", 1, "--endings", "unsafe", "--out", "."
    first = json.loads(python("-m", "uppaal_gym", "solve", *arguments, *options))
    assert (first["mean_return"], first["unsafe_rate"], first["agrees"]) == (-10, 0, True)
    assert json.loads(python("-m", "uppaal_gym", "solve", "corridors:mdp.npz", *options)) == first
    status, _, errors = cli("solve", "mdp.npz")
    assert (status, "write MODULE:mdp.npz" in errors) == (2, True)
