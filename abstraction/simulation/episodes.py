"""The two episode loops: on Gymnasium's interface, and on a `Simulator`'s batches."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from abstraction.simulation.simulator import Simulator, StepBatch
from abstraction.simulation.status import UNSAFE_NONTERMINAL
from abstraction.utils.jit import jit

# (action, observation, reward, terminated, truncated, info). A plain tuple is the fastest.
type StepRecord = tuple[Any, Any, Any, Any, Any, dict[str, Any]]
# From (observations, episode indices, step) to (actions, noise).
type InputFunction = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]

STOP = object()  # in place of an action, it ends the episode


def run_episode(
    env: gym.Env | gym.vector.VectorEnv,
    select_action: Callable[[Any, int], Any],
    max_steps: int,
    seed: int | None = None,
    is_finished: Callable[[Any, Any], Any] = operator.or_,
) -> Iterator[StepRecord]:
    """Run one episode with `env.reset` and `env.step`.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
    select_action : callable
        From (observation, step) to an action or `STOP`. It is called after the caller has
        consumed the record of that observation.
    max_steps : int
    seed : int, optional
        The argument of `env.reset`.
    is_finished : callable, optional
        From (terminated, truncated) to whether the loop ends. A vector environment needs one.

    Yields
    ------
    tuple
        ``(action, observation, reward, terminated, truncated, info)``. The first is that of
        `reset`, with the action None and the reward 0. Observations are not copied.
    """
    observation, info = env.reset() if seed is None else env.reset(seed=seed)
    yield None, observation, 0.0, False, False, info
    for step in range(max_steps):
        action = select_action(observation, step)
        if action is STOP:
            return
        observation, reward, terminated, truncated, info = env.step(action)
        yield action, observation, reward, terminated, truncated, info
        if is_finished(terminated, truncated):
            return


def run_batch(
    simulator: Simulator, observations: np.ndarray, get_inputs: InputFunction, max_steps: int
) -> Iterator[tuple[np.ndarray, StepBatch]]:
    """Run episodes in lockstep, and drop each from the batch when it terminates.

    Parameters
    ----------
    simulator : Simulator
    observations : ndarray, shape (variables, n)
        The first observation of each episode.
    get_inputs : callable
        From (observations, episode indices, step) of the m running episodes to their int32
        actions, shape (m,), and noise, shape (noise_size, m).
    max_steps : int

    Yields
    ------
    episodes : ndarray of uint32, shape (m,)
        The indices of the episodes that took the step, in increasing order.
    result : StepBatch
        New arrays. The caller may change the observations in place, or assign a terminal status
        to stop an episode.
    """
    episodes = np.arange(observations.shape[1], dtype=np.uint32)
    for step in range(max_steps):
        actions, noise = get_inputs(observations, episodes, step)
        result = StepBatch.empty(*observations.shape)
        simulator.step(observations, actions, noise, result)
        yield episodes, result
        episodes, observations = _drop_terminated(episodes, result.observations, result.status)
        if not len(episodes):
            return


@jit
def _drop_terminated(
    episodes: np.ndarray, observations: np.ndarray, status: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    highest = np.uint8(0)
    for i in range(len(status)):
        highest = max(highest, status[i])
    if highest <= UNSAFE_NONTERMINAL:
        return episodes, observations
    columns = np.empty(len(status), np.uint32)
    count = 0
    for i in range(len(status)):
        columns[np.uint64(count)] = i
        count += status[i] <= UNSAFE_NONTERMINAL
    running = np.empty((len(observations), count))
    for j in range(len(observations)):
        for i in range(count):
            running[j, i] = observations[j, columns[i]]
    for i in range(count):
        columns[i] = episodes[columns[i]]
    return columns[:count], running
