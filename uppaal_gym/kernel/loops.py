"""The compiled entry points of every environment: one step, a vector of steps, a batch of samples.

These are templates. A `Program` copies them for an environment, and binds the upper-case names to
its kernel and sizes. A kernel that was passed as an argument could be neither inlined nor cached.
The class of the parameters may not be importable, so they arrive as the plain tuple `values`.

The observation is the whole state, so states are rounded on input and on output. An array of
actions holds indices: into the columns of `action_table`, if the action space is a `Box`.
"""

from typing import Any

import numpy as np

from abstraction.simulation.status import classify_step
from abstraction.utils.numba_internals import tuple_setitem
from abstraction.utils.random_bits import next_uniform
from uppaal_gym.kernel.definition import Action, Noise, State, Step
from uppaal_gym.kernel.intrinsics import (
    cast_bool,
    cast_state,
    load_action,
    load_column,
    round_state,
    store_column,
    unpack_step,
)

START: Any = None
STEP: Any = None
IS_SAFE: Any = None
ALLOWS: Any = None
OUTCOMES: Any = None
PARAMETERS: Any = None
HELD_NOISE = False
IS_INTEGER = False  # whether the dtype of observations is an integer type
# Zeros that provide a length and a type at compile time.
STATE: State = ()  # float64
OBSERVATION: State = ()  # in the dtype of observations
ROUNDING: State = ()  # the same, but float64 for integers, since a cast would hide a fraction
OUTPUT: State = ()  # the Python form of a state: float64 or int64
ACTION: Action = 0
NOISE: Noise = ()
START_NOISE: Noise = ()

# The two random streams of a single environment.
EPISODE_STREAM = 0
PLANNING_STREAM = 1
INVALID_STEP_MESSAGE = (
    "a state or a reward is NaN or infinite, or an integer observation has a fraction"
)


def _draw_noise(streams: np.ndarray, i: int, like: Noise) -> Noise:
    padded = like + (0.0,)  # noqa: RUF005 (numba cannot index an empty tuple)
    for j in range(len(like)):
        padded = tuple_setitem(padded, j, next_uniform(streams, i))
    return padded[:-1]


def _draw_start_noise(streams: np.ndarray, i: int) -> Noise:
    if HELD_NOISE:
        _draw_noise(streams, i, NOISE)  # skips the noise of the previous episode
    return _draw_noise(streams, i, START_NOISE)


def _draw_step_noise(streams: np.ndarray, i: int) -> Noise:
    counter = streams[i]
    noise = _draw_noise(streams, i, NOISE)
    if HELD_NOISE:
        streams[i] = counter
    return noise


def _validate_result(state: State, reward: float) -> None:
    is_valid = abs(reward) < np.inf
    for x in state:
        is_valid &= abs(x) < np.inf
        if IS_INTEGER:
            is_valid &= x == np.floor(x)
    if not is_valid:
        raise ValueError(INVALID_STEP_MESSAGE)


# A single environment.


def reset(values: tuple, streams: np.ndarray) -> State:
    noise = _draw_start_noise(streams, EPISODE_STREAM)
    state = round_state(START(PARAMETERS(*values), noise), ROUNDING)
    _validate_result(state, 0.0)
    return cast_state(state, OUTPUT)


def step(
    values: tuple, streams: np.ndarray, state: State, action: Action
) -> tuple[State, float, bool, int]:
    result = STEP(PARAMETERS(*values), state, action, _draw_step_noise(streams, EPISODE_STREAM))
    state, reward, terminated, detail = unpack_step(result, ROUNDING)
    _validate_result(state, reward)
    return cast_state(state, OUTPUT), reward, terminated, detail


def step_from(values: tuple, streams: np.ndarray, state: State, action: Action) -> Step:
    state = round_state(state, ROUNDING)
    noise = _draw_noise(streams, PLANNING_STREAM, NOISE)
    _validate_result(state, 0.0)
    result = STEP(PARAMETERS(*values), state, action, noise)
    state, reward, terminated, _ = unpack_step(result, ROUNDING)
    _validate_result(state, reward)
    return cast_state(state, OUTPUT), reward, terminated


def is_safe(values: tuple, state: State) -> bool:
    state = round_state(state, ROUNDING)
    _validate_result(state, 0.0)
    return cast_bool(IS_SAFE(PARAMETERS(*values), state))


def allows(values: tuple, state: State, action: Action) -> bool:
    return cast_bool(ALLOWS(PARAMETERS(*values), round_state(state, ROUNDING), action))


# A vector environment. `states` and `observations` are (variables, n).


def step_vector(
    values: tuple,
    streams: np.ndarray,
    states: np.ndarray,
    elapsed_steps: np.ndarray,
    needs_reset: np.ndarray,
    time_limit: int,
    actions: np.ndarray,
    action_table: np.ndarray,
    out: tuple[np.ndarray, ...],
) -> None:
    """Reset the environments in `needs_reset`, and step the others unless their action is −1."""
    p = PARAMETERS(*values)
    observations, rewards, terminations, truncations, details = out
    for i in range(len(actions)):
        state = load_column(states, i, STATE)
        reward = 0.0
        terminated = False
        detail = 0
        if needs_reset[i]:
            state = round_state(START(p, _draw_start_noise(streams, i)), ROUNDING)
            elapsed_steps[i] = 0
        elif actions[i] >= 0:
            action = load_action(action_table, actions[i], ACTION)
            result = STEP(p, state, action, _draw_step_noise(streams, i))
            state, reward, terminated, detail = unpack_step(result, ROUNDING)
            elapsed_steps[i] += 1
        _validate_result(state, reward)
        store_column(states, i, state)
        store_column(observations, i, state)
        rewards[i] = reward
        terminations[i] = terminated
        details[i] = detail
        truncations[i] = elapsed_steps[i] >= time_limit
        needs_reset[i] = terminated | truncations[i]


# A `Simulator`. Arrays of states and of noise are (variables, n).


def start_batch(values: tuple, noise: np.ndarray, states: np.ndarray) -> None:
    p = PARAMETERS(*values)
    for i in range(states.shape[1]):
        state = START(p, load_column(noise, i, START_NOISE))
        store_column(states, i, round_state(state, ROUNDING))


def step_batch(
    values: tuple,
    states: np.ndarray,
    actions: np.ndarray,
    action_table: np.ndarray,
    noise: np.ndarray,
    next_states: np.ndarray,
    rewards: np.ndarray,
    status: np.ndarray,
) -> None:
    p = PARAMETERS(*values)
    for i in range(len(actions)):
        state = cast_state(load_column(states, i, OBSERVATION), STATE)
        action = load_action(action_table, actions[i], ACTION)
        result = STEP(p, state, action, load_column(noise, i, NOISE))
        state, rewards[i], terminated, _ = unpack_step(result, ROUNDING)
        store_column(next_states, i, state)
        status[i] = classify_step(terminated, cast_bool(IS_SAFE(p, state)))


def classify_batch(
    values: tuple,
    states: np.ndarray,
    action_table: np.ndarray,
    safe: np.ndarray,
    allowed: np.ndarray,
) -> None:
    """Fill `safe`, and `allowed` for as many actions as it has columns."""
    p = PARAMETERS(*values)
    for i in range(len(safe)):
        state = cast_state(load_column(states, i, OBSERVATION), STATE)
        safe[i] = cast_bool(IS_SAFE(p, state))
        for index in range(allowed.shape[1]):
            action = load_action(action_table, index, ACTION)
            allowed[i, index] = safe[i] and cast_bool(ALLOWS(p, state, action))


def enumerate_outcomes(
    values: tuple,
    states: np.ndarray,
    action_table: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    out: tuple[np.ndarray, ...],
) -> int:
    """Fill the `Outcomes` in `out` up to their capacity, and return the capacity required."""
    p = PARAMETERS(*values)
    choice_noise, choice_weights = scratch
    offsets, repeated_states, actions, noise, weights = out
    action_count = action_table.shape[1]
    total = offsets[0] = 0
    for i in range(states.shape[1]):
        state = cast_state(load_column(states, i, OBSERVATION), STATE)
        for index in range(action_count):
            action = load_action(action_table, index, ACTION)
            count = OUTCOMES(p, state, action, choice_noise, choice_weights)
            if count < 1 or count > len(choice_weights):
                raise ValueError("the kernel's outcomes must return a count from 1 to max_outcomes")
            if total + count <= len(weights):
                for k in range(count):
                    store_column(repeated_states, total + k, state)
                    actions[total + k] = index
                    weights[total + k] = choice_weights[k]
                    for j in range(len(NOISE)):
                        noise[j, total + k] = choice_noise[k, j]
            total += count
            offsets[i * action_count + index + 1] = total
    return total
