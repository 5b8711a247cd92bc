"""Tests of single environments, mainly where they differ from uppaal-gym 1.0.1."""

import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import RUNNING
from tests.environments import make
from tests.models import CONTINUOUS
from uppaal_gym import (
    BouncingBallEnv,
    CruiseControlEnv,
    OilPumpEnv,
    RandomWalkEnv,
    SpiralEnv,
    make_vec,
)

BALL, CRUISE, CONVERTER, OIL, WALK, SPIRAL = CONTINUOUS


def get_adjacent_floats(x, n=40):
    """The float32 numbers round `x`, and as many float64 numbers between them."""
    return x + np.spacing(np.float32(x)).item() * np.arange(-n, n + 1) / 2


def test_standard_gymnasium_loop_runs():
    env = gym.make("BouncingBall-v0")
    obs, _ = env.reset(seed=42)
    for _ in range(200):
        action = env.action_space.sample()
        obs, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            obs, _ = env.reset()
    env.close()
    assert env.allowed_actions(obs) in ([0, 1], [])
    next_state, reward, terminated = env.step_from(obs, action)
    assert len(next_state) == 2
    assert reward == -action - 1000 * terminated


@pytest.mark.parametrize(
    ("name", "state", "action", "index", "threshold"),
    [
        (WALK, [0.5, 0.84], 0, 1, 1.0),
        (OIL, [2.4, 5.16, 0, 1], 0, 1, 4.9),
        (OIL, [0.2, 24.66, 1, 1], 1, 1, 25.1),
        (CONVERTER, [0, 14.5 / (1 - 5e-6 / (220e-6 * 43)) ** 10, 73], 0, 1, 14.5),
        (CRUISE, [2, 0, 3], 2, 2, 0.0),
        (SPIRAL, [0.1 / 0.99, 0, 1, 1], 1, 0, 0.1 * math.cos(0.05)),
    ],
)
def test_termination_and_is_safe_agree_at_thresholds(name, state, action, index, threshold):
    env = make(name, unlucky=True)
    endings = set()
    for x in get_adjacent_floats(state[index]):
        env.state = [*state[:index], x, *state[index + 1 :]]
        after, _, terminated = env.step_from([*state[:index], x, *state[index + 1 :]], action)
        observation, _, ended, _, _ = env.step(action)
        assert after[index] == pytest.approx(threshold, abs=1e-4)
        assert (after, terminated) == (tuple(observation.tolist()), ended)
        for form in (after, observation, observation.astype(float)):
            assert env.is_safe(form) is not terminated
        endings.add(terminated)
    assert endings == {True, False}


@pytest.mark.parametrize(
    ("name", "state", "safe"),
    [
        (BALL, [0.01, 1], False),
        (OIL, [0, 4.9, 0, 0], True),
        (OIL, [0, 25.1, 0, 0], True),
        (CONVERTER, [4, 15.5, 73], True),
        (WALK, [0, 1], False),
    ],
)
def test_threshold_is_same_in_any_dtype(name, state, safe):
    assert make(name).is_safe(np.float32(state)) == make(name).is_safe(np.float64(state)) == safe


@pytest.mark.parametrize(
    ("env_class", "argument", "limit", "action"),
    [
        (BouncingBallEnv, "max_n_steps", 400, 1),
        (CruiseControlEnv, "max_steps", 120, 0),
        (SpiralEnv, "max_n_steps", 2000, 2),
    ],
)
def test_step_limit_arguments_truncate(env_class, argument, limit, action):
    def measure_length(env):
        env.reset(seed=1)
        if env_class is SpiralEnv:
            env.state = 1.1, 0, 0, 0.5  # an orbit that meets nothing
        for step in range(1, 3000):
            _, _, terminated, truncated, _ = env.step(action)
            assert not terminated
            if truncated:
                return step

    name = f"{env_class.__name__.removesuffix('Env')}-v0"
    assert measure_length(env_class()) == measure_length(make(name)) == limit
    assert (
        measure_length(env_class(**{argument: 5}))
        == measure_length(make(name, **{argument: 5}))
        == 5
    )
    assert measure_length(make(name, max_episode_steps=limit + 5)) == limit + 5
    longer = make(name, **{argument: limit + 5})
    assert measure_length(longer) == measure_length(gym.make(longer.spec)) == limit + 5
    assert longer.spec.max_episode_steps == make_vec(longer.spec).time_limit == limit + 5
    assert measure_length(make(name, max_episode_steps=limit, **{argument: limit + 5})) == limit
    env = env_class()
    setattr(env, argument, 7)
    assert measure_length(env) == 7
    with pytest.raises(AttributeError, match="max_episode_steps"):
        setattr(make(name), argument, limit + 5)


def test_ball_that_lands_exactly_at_end_of_step_rebounds():
    env = make(BALL, ts_size=0.25, g=8.0, unlucky=True)
    assert env.step_from((2.0, -7.0), 0) == ((0, np.float32(0.85 * 9)), 0, False)


def test_ball_that_lands_twice_in_one_step_stops():
    env = make(BALL, unlucky=True)
    assert env.step_from((0.0, -1.5), 0) == ((0, 0), 0, False)
    assert env.step_from((0.0, -1.8), 0)[0][0] > 0


def test_spiral_has_attribute_names_of_uppaal_gym():
    env = make(SPIRAL)
    env.reset(seed=0)
    env.x1 = 1.0
    env.x2 = 0.25
    env.destination = [-1, 0.5]
    assert env.state.tolist() == [env.x1, env.x2, *env.destination] == [1, 0.25, -1, 0.5]
    polar = make(SPIRAL, polar=True)
    polar.reset(seed=0)
    assert polar.radius == 1.5
    with pytest.raises(AttributeError, match="'radius' is none of the variables"):
        env.radius = 1.0
    assert not hasattr(polar, "x")


def test_action_constants_are_read_only():
    assert (make(WALK).SLOW, RandomWalkEnv.FAST, make(OIL).OFF, OilPumpEnv.ON) == (0, 1, 0, 1)
    cruise = make(CRUISE)
    assert cruise.action_to_acceleration == [cruise.DEC, cruise.ACC, cruise.NEU] == [-2, 2, 0]
    with pytest.raises(AttributeError, match="FAST is a constant"):
        make(WALK).FAST = 0


def test_cruise_step_from_returns_step_reward():
    env = make(CRUISE, unlucky=True)
    assert env.step_from((0, 0, 10), 2) == ((0, -2, 9), -9, False)
    assert env.step_from((20, -8, 1), 2) == ((20, -8, -27), -10_000, True)


def test_cruise_stays_in_its_box_from_every_reachable_state():
    env = make(CRUISE)
    simulator = make(CRUISE).simulator()
    seen = np.zeros((64, 64, 256), bool)  # negative speeds wrap round
    frontier = np.array([[0], [0], [10]])
    lowest = 0
    while frontier.size:
        seen[*frontier] = True
        _, states, actions, noise, _ = simulator.outcomes(frontier.astype(float, order="C"))
        out = StepBatch.empty(*states.shape)
        simulator.step(states, actions, noise, out)
        after = out.observations.T
        space = env.observation_space
        assert ((space.low <= after) & (after <= space.high)).all()
        lowest = min(lowest, after[:, 2].min())
        reached = after[out.status == RUNNING].T.astype(int)
        frontier = np.unique(reached[:, ~seen[*reached]], axis=1)
    assert (seen.sum(), lowest) == (91_282, -28)


def test_oil_clock_does_not_drift_and_latency_saturates():
    env = OilPumpEnv(consumption=[0] * 10)
    env.reset()
    for step in range(1, 1000):
        t, _, _, latency = observation = env.step(0)[0]
        assert t == np.float32(step % 100 * 0.2)
        assert latency == np.float32(max(-0.2 * step, -20))
        assert observation in env.observation_space


def test_oil_pump_latency_is_ten_steps_in_step_and_step_from():
    env = make(OIL)
    state, _ = env.reset(seed=0)
    for step, action in enumerate([1] + [0] * 10):
        state = env.step_from(state, action)[0]
        assert env.step(action)[0][2] == state[2] == (step < 10)


def test_unlucky_converter_decreases_load():
    env = make(CONVERTER, unlucky=True)
    assert [env.step_from((0.35, 15, R), 0)[0][2] for R in (200, 73, 45, 30)] == [170, 43, 30, 30]


def test_step_from_does_not_change_converter_mode():
    env = make(CONVERTER)
    assert env.reset(seed=0)[1] == {"hybrid_state": 3}
    env.step_from((2, 15, 73), 1)
    assert env.step(0)[4] == {"hybrid_state": 3}


def test_spiral_detects_rocks_and_reads_destination_from_state():
    env = make(SPIRAL)
    assert (env.is_safe((1.2, 1.25, 0, 1)), env.allowed_actions((1.2, 1.25, 0, 1))) == (False, [])
    assert (env.is_safe((1.2, 1.35, 0, 1)), env.allowed_actions((1, 0, 0, 1))) == (True, [0, 1, 2])
    assert env.step_from((1, 0, 1, 0), 2)[1:] == (1000, True)
    assert env.step_from((1, 0, -1, 0), 2)[1:] == (0, False)


@given(st.integers(0, 2**32), st.lists(st.integers(0, 2), min_size=1, max_size=5))
def test_polar_spiral_matches_cartesian_spiral(seed, action_pattern):
    plain = SpiralEnv()
    polar = SpiralEnv(polar=True)
    plain.reset(seed=seed)
    polar.reset(seed=seed)
    for action in action_pattern * 40:
        planned = polar.step_from(polar.state, action)
        (seen, *rest) = polar.step(action)
        (other, *others) = plain.step(action)
        angle, radius, *goal = seen
        assert planned == (tuple(seen.tolist()), *rest[:2])
        assert seen in polar.observation_space
        assert np.allclose(
            [radius * np.cos(angle), radius * np.sin(angle), *goal], other, atol=1e-3
        )
        assert rest == others
        if rest[1]:
            assert polar.is_safe(seen) == (rest[0] > 0)
            break


@pytest.mark.parametrize("polar", [False, True])
def test_spiral_saturates_in_its_box(polar):
    env = SpiralEnv(None, polar)
    env.state = (0, 9e8, 1, 1)
    assert all(env.step(0)[0] in env.observation_space for _ in range(300))


def test_assigned_parameter_takes_effect_everywhere():
    env = make(WALK, unlucky=True)
    env.reset(seed=0)
    env.step_from((0, 0), 0)
    env.step(0)
    before = env.simulator()
    env.dx_slow = 0.5
    env.unwrapped.t_max = 2
    env.set_wrapper_attr("eps", 0)
    env.reset()
    assert env.dx_slow == env.step(0)[0][0] == env.step_from((0, 0), 0)[0][0] == 0.5
    assert env.is_safe((0, 1.5))
    assert env.observation_space.high[1] > 2
    assert env.simulator().is_safe(np.array([[0], [1.5]])).all()
    assert not before.is_safe(np.array([[0], [1.5]])).any()


@pytest.mark.parametrize(
    ("name", "parameter", "value", "cause"),
    [
        (BALL, "ts_size", 0, "ts_size must be above 0"),
        (BALL, "ts_size", np.nan, "ts_size must be a finite number, not nan"),
        (CRUISE, "v_ego_max", 2.5, "v_ego_max must be a whole number"),
        (CONVERTER, "R_min", 300, r"R_min \(300\) must be below R_max"),
        (OIL, "consumption", [], "consumption must be a sequence of one or more"),
        (SPIRAL, "rocks", [(1, 2, 3)], r"rocks\[0\] must be a sequence of 2"),
    ],
)
def test_invalid_parameter_is_rejected_without_effect(name, parameter, value, cause):
    with pytest.raises(ValueError, match=cause):
        make(name, **{parameter: value})
    env = make(name)
    with pytest.raises(ValueError, match=cause):
        setattr(env, parameter, value)
    assert env.parameters == make(name).parameters


@pytest.mark.parametrize(
    ("parameter", "value", "cause"),
    [
        ("g", "9", "g must be a finite number, not '9'"),
        ("unlucky", "False", "unlucky must be True or False"),
    ],
)
def test_parameter_of_wrong_type_is_rejected(parameter, value, cause):
    with pytest.raises(TypeError, match=cause):
        make(BALL, **{parameter: value})


def test_read_only_and_unknown_attributes_are_rejected():
    with pytest.raises(AttributeError, match="polar cannot change"):
        make(SPIRAL).polar = True
    with pytest.raises(AttributeError, match=r"no 'ts'; you can set .*ts_size"):
        make(BALL).ts = 0.1


def test_python_override_disables_compiled_simulator():
    class BonusRewardEnv(RandomWalkEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + 1, *rest

    class RestrictedEnv(RandomWalkEnv):
        def allowed_actions(self, observation):
            return [0]

    patched = RandomWalkEnv()
    patched.is_safe = lambda observation: True
    assert (
        BonusRewardEnv().simulator() is RestrictedEnv().simulator() is patched.simulator() is None
    )
    assert type("Renamed", (RandomWalkEnv,), {})().simulator() is not None
