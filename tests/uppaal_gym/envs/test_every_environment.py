"""Tests that apply to every registered id."""

import copy
import pickle
import warnings
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given
from hypothesis import strategies as st

import uppaal_gym
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import GOAL, RUNNING, UNSAFE, UNSAFE_NONTERMINAL
from tests.environments import IDS, PASSWORD, get_required_arguments, make, run_random_steps

pytestmark = pytest.mark.parametrize("name", IDS)
make_cached = cache(make)
seeds = st.integers(0, 2**70)


def make_and_reset(name, seed=0, **kwargs):
    env = make(name, **kwargs)
    env.reset(seed=seed)
    return env


def test_check_env_passes_with_no_warning(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(name).unwrapped)


def test_class_is_exported(name):
    env_class = type(make(name).unwrapped)
    assert (
        getattr(uppaal_gym, env_class.__name__)
        is getattr(uppaal_gym.envs, env_class.__name__)
        is env_class
    )


def test_planning_methods_work_without_reset(name):
    observation = make_and_reset(name).state
    env = make(name)
    assert env.is_safe(observation) is True
    assert sorted(env.allowed_actions(observation)) == list(range(env.action_space.n))
    after, reward, terminated = env.step_from(observation, 0)
    assert (type(after), type(reward), type(terminated)) == (tuple, float, bool)
    assert np.array(after, observation.dtype) in env.observation_space
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_seed_fixes_episode_and_step_from(name):
    def run_experiment(seed, global_seed):
        np.random.seed(global_seed)  # noqa: NPY002
        env = make_and_reset(name, seed)
        state = env.state
        return [env.step_from(state, 1) for _ in range(20)], run_random_steps(env, 200)

    assert run_experiment(1, 1) == run_experiment(1, 2)
    assert run_experiment(1, 1)[1] != run_experiment(2, 1)[1]


def test_assigned_generator_fixes_episode(name):
    def run_experiment(seed):
        env = make(name)
        env.np_random = np.random.default_rng(seed)
        env.reset()
        return run_random_steps(env, 200)

    assert run_experiment(1) == run_experiment(1) != run_experiment(2)


def test_unseeded_environments_differ(name):
    a = make_and_reset(name, None)
    b = make_and_reset(name, None)
    assert run_random_steps(a, 200) != run_random_steps(b, 200)


def test_step_from_does_not_change_episode(name):
    env = make_and_reset(name)
    other_state = make_and_reset(name, 5).state
    for _ in range(10):
        env.step_from(other_state, 1)
    assert run_random_steps(env, 100) == run_random_steps(make_and_reset(name), 100)


def test_step_from_does_not_read_episode(name):
    env = make_and_reset(name)
    fresh = make_and_reset(name)
    state = make_and_reset(name, 5).state
    run_random_steps(env, 50)
    assert all(env.step_from(state, 1) == fresh.step_from(state, 1) for _ in range(20))


def test_states_and_actions_accept_any_array_like(name):
    state = make_and_reset(name).state
    forms = list, tuple, np.float64, lambda s: s.tolist(), lambda s: s[None], lambda s: s[:, None]
    actions = 1, np.int8(1), 1.0, np.array(1), np.array([1]), [1]
    for form, action in zip(forms, actions, strict=True):
        assert make_and_reset(name).step_from(form(state), action) == make_and_reset(
            name
        ).step_from(state, 1)
        assert make_cached(name).allowed_actions(form(state)) == make_cached(name).allowed_actions(
            state
        )
        assert make_cached(name).is_safe(form(state))
        assert data_equivalence(
            make_and_reset(name).step(action), make_and_reset(name).step(1), exact=True
        )


def test_invalid_action_error_lists_valid_actions(name):
    env = make_and_reset(name)
    for action in (-1, env.action_space.n, 0.5, np.nan, "1", None, [0, 1], np.array([])):
        for call in (env.step, lambda action: env.step_from(env.state, action)):
            with pytest.raises(ValueError, match=r"invalid action .* valid actions are 0 \("):
                call(action)
    assert run_random_steps(env, 5) == run_random_steps(make_and_reset(name), 5)


def test_invalid_state_is_rejected(name):
    env = make_and_reset(name)
    good = env.state.tolist()
    first = env.variables[0]
    for state, cause in (
        (good[1:], rf"must be {len(good)} numbers \({first}, .*shape"),
        ((*good, 0), "shape"),
        (None, "not None"),
        (["a"] * len(good), "not .'a'"),
        (np.array([np.nan, *good[1:]]), f"{first} = NaN"),
        ((np.inf, *good[1:]), f"{first} = inf"),
        ((0.5, *good[1:]), "whole") if name == PASSWORD else ((1e300, *good[1:]), "too large"),
    ):
        for call in (env.is_safe, env.allowed_actions, lambda state: env.step_from(state, 0)):
            with pytest.raises(ValueError, match=cause):
                call(state)
        with pytest.raises(ValueError, match=cause):
            env.state = state


def test_invalid_argument_is_rejected(name):
    with pytest.raises(TypeError, match="colour"):
        make(name, colour=1)
    with pytest.raises(ValueError, match="unknown render_mode 'text'"):
        type(make(name).unwrapped)(**get_required_arguments(name), render_mode="text")
    with pytest.raises(ValueError, match=r"seed must be .* not -1"):
        make(name).reset(seed=-1)
    with pytest.raises(AttributeError, match="no 'target'; you can set state"):
        make(name).target = [1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_continues_identically_and_independently(name, clone):
    assert clone(make(name)).reset(seed=3)[0].tolist() == make_and_reset(name, 3).state.tolist()
    for env in (make_and_reset(name, max_episode_steps=7), make_and_reset(name).unwrapped):
        start = env.state
        run_random_steps(env, 2)
        env.step_from(start, 0)
        duplicate = clone(env)
        assert run_random_steps(duplicate, 60) == run_random_steps(env, 60)
        assert duplicate.step_from(start, 1) == env.step_from(start, 1)


def test_spec_recreates_environment(name):
    env = make_and_reset(name, max_episode_steps=2)
    again = gym.make(type(env.spec).from_json(env.spec.to_json()))
    again.reset(seed=0)
    assert str(again) == str(env)
    assert again.spec.max_episode_steps == 2
    assert again.is_safe(again.state)
    assert run_random_steps(again, 30) == run_random_steps(env, 30)


def test_time_limit_only_truncates(name):
    env = make_and_reset(name, max_episode_steps=1)
    results = run_random_steps(env, 20)
    assert all(truncated for *_, truncated, _ in results)
    assert not all(terminated for _, _, terminated, *_ in results)


def test_episode_continues_from_assigned_state(name):
    env = make_and_reset(name)
    other = make_and_reset(name, 1)
    run_random_steps(other, 1)
    env.state = other.state.tolist()
    assert env.unwrapped.state.tolist() == other.state.tolist()
    after = np.array([other.step_from(other.state, 1)[0] for _ in range(2000)])
    room = 0.05 * np.ptp(after, axis=0)
    observation = env.step(1)[0]
    assert (after.min(axis=0) - room <= observation).all()
    assert (observation <= after.max(axis=0) + room).all()


@given(seed=seeds, action_pattern=st.lists(st.integers(0, 5), min_size=1, max_size=6))
def test_episodes_satisfy_interface_invariants(name, seed, action_pattern):
    env = make_cached(name)
    observation, _ = env.reset(seed=seed)
    for step in range(60):
        observation, reward, terminated, _, _ = env.step(
            action_pattern[step % len(action_pattern)] % env.action_space.n
        )
        assert observation.dtype == env.observation_space.dtype
        assert np.isfinite(reward)
        if not env.is_safe(observation):
            assert env.allowed_actions(observation) == []
            assert terminated or name == "BouncingBall-v0"
        elif terminated:
            assert name in ("RandomWalk-v0", "Spiral-v0", PASSWORD)
        else:
            assert env.allowed_actions(observation)
        if terminated:
            break


def test_observation_space_contains_all_reached_states(name):
    envs = uppaal_gym.make_vec(name, 600, **get_required_arguments(name))
    rng = np.random.default_rng(0)
    space = envs.single_observation_space
    n = envs.single_action_space.n
    envs.reset(seed=0)
    # Each copy has a favourite action, and many take no other.
    preferred_action = rng.integers(n, size=600)
    repeat_probability = rng.uniform(0, 1.5, 600)
    for _ in range(max(envs.time_limit or 0, 300) + 1):
        actions = np.where(
            rng.random(600) < repeat_probability, preferred_action, rng.integers(n, size=600)
        )
        observations = envs.step(actions)[0]
        assert ((space.low <= observations) & (observations <= space.high)).all()


def test_native_vector_environment_equals_synchronous_one(name):
    kwargs = get_required_arguments(name) | {"max_episode_steps": 17}
    native = uppaal_gym.make_vec(name, 5, **kwargs)
    sync = gym.make_vec(name, 5, "sync", **kwargs)
    assert (native.observation_space, native.action_space) == (
        sync.observation_space,
        sync.action_space,
    )
    rng = np.random.default_rng(0)
    mask = np.array([True, False, False, True, False])
    for seed, options in (
        (3, {}),
        (None, {}),
        ([9, None, 2, 2**65, 0], {}),
        (4, {"reset_mask": mask}),
    ):
        actual, expected = (envs.reset(seed=seed, options=dict(options)) for envs in (native, sync))
        assert data_equivalence(actual, expected, exact=True)
        for actions in rng.integers(native.single_action_space.n, size=(53, 5)):
            assert data_equivalence(native.step(actions), sync.step(actions), exact=True)


def test_simulator_has_same_dynamics(name):
    env = make_and_reset(name)
    simulator = env.simulator()
    rng = np.random.default_rng(0)
    assert simulator.space == env.observation_space
    states = simulator.start(rng.random((simulator.start_noise_size, 300)))
    for _ in range(12):
        n = states.shape[1]
        actions = rng.integers(env.action_space.n, size=n, dtype=np.int32)
        out = StepBatch.empty(*states.shape)
        simulator.step(states, actions, rng.random((simulator.noise_size, n)), out)
        safe = [env.is_safe(state) for state in out.observations.T]
        assert safe == np.isin(out.status, (RUNNING, GOAL)).tolist()
        assert safe == simulator.is_safe(out.observations).tolist()
        assert [np.flatnonzero(row).tolist() for row in simulator.allowed(out.observations)] == [
            sorted(env.allowed_actions(state)) for state in out.observations.T
        ]
        assert set(out.status) <= {RUNNING, UNSAFE_NONTERMINAL, UNSAFE, GOAL}
        states = np.ascontiguousarray(out.observations[:, out.status <= UNSAFE_NONTERMINAL])


def test_frames_show_state(name):
    mode = "ansi" if name == PASSWORD else "rgb_array"
    assert make(name).metadata["render_modes"][:2] == (
        ["ansi"] if name == PASSWORD else ["human", mode]
    )
    env = make_and_reset(name, render_mode=mode)
    first = env.render()
    env.step(1)
    assert not np.array_equal(env.render(), first)
    env = pickle.loads(pickle.dumps(env))
    env.reset(seed=0)
    assert np.array_equal(env.render(), first)
    if name != PASSWORD:
        assert (first.shape, first.dtype) == ((400, 480, 3), np.uint8)
    env.close()


def test_variables_are_attributes(name):
    env = make(name)
    assert not hasattr(env, env.variables[0])
    with pytest.raises(gym.error.ResetNeeded):
        setattr(env, env.variables[0], 0)
    env.reset(seed=0)
    expected = env.step(1)[0].tolist()
    assert [getattr(env, variable) for variable in env.variables] == expected
    if name == PASSWORD:  # a guess alone, without its matches, is not a valid state
        return
    env.reset(seed=1)
    for variable, value in zip(env.variables, expected, strict=True):
        setattr(env, variable, value)
    assert env.state.tolist() == expected
    with pytest.raises(TypeError, match=f"{env.variables[0]} must be a finite number"):
        setattr(env, env.variables[0], "1")


def test_nominal_bounds_change_only_observation_space(name):
    default = make_and_reset(name)
    nominal = make_and_reset(name, observation_bounds="nominal")
    assert nominal.observation_space != default.observation_space
    assert nominal.state in nominal.observation_space
    assert nominal.simulator().space == default.observation_space
    assert nominal.simulator().source == default.simulator().source
    assert run_random_steps(nominal, 20) == run_random_steps(default, 20)
    with pytest.raises(ValueError, match="observation_bounds must be"):
        make(name, observation_bounds="tight")
