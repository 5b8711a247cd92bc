"""Experiments that run alike on our environments and on uppaal-gym 1.0.1.

As a script, it answers each line `[function, *arguments]` of JSON with one line of JSON, from
whichever `uppaal_gym` is first on the import path.
"""

import json
import sys
import warnings

import gymnasium as gym
import numpy as np

import uppaal_gym


def get_module_path():
    return uppaal_gym.__file__


def _make_and_reset(name, kwargs):
    np.random.seed(0)  # noqa: NPY002 (the reference draws from the global generator)
    env = gym.make(name, **kwargs)
    env.reset(seed=0)
    return env


def sample_transitions(name, kwargs, choices):
    """A row (*next_state, reward, terminated) for each (state, action), from `step_from`."""
    env = _make_and_reset(name, kwargs).unwrapped
    rows = []
    for state, action in choices:
        # The reference reads these from its episode, and not from the state.
        if hasattr(env, "destination"):
            env.destination = state[2:]
        if hasattr(env, "accumulated_v"):
            env.v = state[1]
        after, reward, terminated = env.step_from(state, action)
        rows.append([*map(float, after), float(reward), float(terminated)])
    return rows


def query_predicates(name, states):
    env = _make_and_reset(name, {}).unwrapped
    return [[bool(env.is_safe(state)), env.allowed_actions(state)] for state in states]


def run_episodes(name, kwargs, actions, n):
    """`n` episodes of `actions`, as lists of (observation, reward, terminated, info)."""
    env = _make_and_reset(name, kwargs)
    trajectories = []
    for _ in range(n):
        observation, info = env.reset()
        trajectories.append([[observation.tolist(), 0.0, False, info]])
        for action in actions:
            observation, reward, terminated, _, info = env.step(action)
            trajectories[-1].append([observation.tolist(), float(reward), bool(terminated), info])
            if terminated:
                break
    return trajectories


def sample_final_results(name, actions, n):
    """A row (*last observation, return, length) for each of `n` episodes of `actions`."""
    trajectories = run_episodes(name, {}, actions, n)
    return [[*steps[-1][0], sum(step[1] for step in steps), len(steps)] for steps in trajectories]


def describe_interface(name, kwargs):
    env = _make_and_reset(name, kwargs)
    space = env.observation_space
    description = (
        space.shape[0],
        space.dtype.name,
        int(env.action_space.n),
        env.spec.max_episode_steps,
    )
    return [type(env.unwrapped).__name__, *description]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the reference's observations leave its spaces
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
