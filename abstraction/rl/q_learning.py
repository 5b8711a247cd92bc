"""Tabular Q-learning, through Gymnasium's interface alone.

A step from s by a, with the reward r, to s' moves Q(s, a) towards r + γ · max Q(s', ·), or towards
r if it terminates. The n-th visit has the learning rate (h + 1) / (h + n). For a `haste` h of 0
that gives the mean of all targets. A larger h discounts the early targets, which are biased.
"""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from abstraction.simulation.vector import SingleEnvVectorAdapter, to_vector_env
from abstraction.simulation.wrappers import is_abstract_state_env
from abstraction.utils import memory
from abstraction.utils.jit import jit_without_nrt
from abstraction.utils.random_bits import next_uniform
from abstraction.utils.validation import validate_float, validate_int

BYTES_PER_ENTRY = 32  # of the table, with the temporary arrays of the greedy policy


class QLearner:
    """A tabular ε-greedy Q-learner, which respects `info["action_mask"]` if there is one.

    Called with one observation or an array of them, it returns the best action that it has tried.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        It has `Discrete` spaces that start at 0. The learner serves any with the same spaces.
        The initial values are its `max_return`, which an environment with a property has, or 0.
    discount : float
        Of rewards, from 0 to 1.
    exploration : float
        The probability of a random action.
    haste : float
        The n-th visit has the learning rate (haste + 1) / (haste + n).
    seed : int
        Of the exploration and the resets.

    Raises
    ------
    ValueError
        If a space is not `Discrete`, an argument is out of range, or the table is too large.
    """

    def __init__(
        self,
        env: gym.Env | VectorEnv,
        *,
        discount: float = 0.99,
        exploration: float = 0.3,
        haste: float = 4.0,
        seed: int = 0,
    ) -> None:
        shape = _get_table_shape(to_vector_env(env))
        for name, value in (("discount", discount), ("exploration", exploration)):
            if not 0 <= validate_float(name, value) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {value!r}")
        if validate_float("haste", haste) < 0:
            raise ValueError(f"haste must be 0 or more, not {haste!r}")
        size = BYTES_PER_ENTRY * shape[0] * shape[1]
        memory.require_bytes(size, f"a table of {shape}", "use a coarser grid")
        self.discount = discount
        self.exploration = exploration
        self.haste = haste
        self.steps = 0
        self.takes_indices = is_abstract_state_env(env)  # so it must get no real observations
        self._table = np.zeros((*shape, 2))  # interleaved, so that one cache line has both
        self.q[:] = getattr(env, "max_return", 0.0)  # optimism directs the exploration
        self._generator = np.random.default_rng(validate_int("seed", seed, minimum=0))

    @property
    def q(self) -> np.ndarray:
        """The values, as (states, actions). They are −∞ where a mask has excluded the action."""
        return self._table[..., 0]

    @property
    def visits(self) -> np.ndarray:
        """The number of updates, as (states, actions)."""
        return self._table[..., 1]

    def learn(self, env: gym.Env | VectorEnv, steps: int) -> Self:
        """Reset `env`, and continue learning on it.

        Parameters
        ----------
        env : gymnasium.Env or gymnasium.vector.VectorEnv
        steps : int
            The number of steps, which is rounded up to whole vector steps.

        Returns
        -------
        QLearner
            This learner.

        Raises
        ------
        ValueError
            If the spaces of `env` do not match the table.
        """
        envs = to_vector_env(env)
        last_step = self.steps + validate_int("steps", steps, minimum=1)
        if (shape := _get_table_shape(envs)) != self.q.shape:
            raise ValueError(f"this learner has {self.q.shape} states and actions, not {shape}")
        count = envs.num_envs
        rates = np.array([self.discount, self.exploration, self.haste], float)
        full_masks = np.ones((count, shape[1]), np.int8)
        streams = self._generator.integers(2**64, size=count, dtype=np.uint64)
        actions = np.zeros(count, np.int64)
        buffers = streams, np.full(count, -1), actions, np.empty(count)
        observations, info = envs.reset(seed=int(self._generator.integers(2**31)))
        results = [np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)]
        while True:
            masks = np.asarray(info.get("action_mask", full_masks), np.int8)
            step = np.asarray(observations, np.int64), masks.reshape(full_masks.shape), *results
            self.steps += _update_and_act(self._table, rates, *buffers, *step)
            if self.steps >= last_step:
                return self
            observations, *results, info = envs.step(actions)

    def __call__(self, observation: ArrayLike) -> Any:
        values = self.q[observation]  # type: ignore[index]
        tried = self.visits[observation] > 0  # type: ignore[index]
        return np.where(tried, values, np.minimum(values, np.finfo(float).min)).argmax(axis=-1)


def q_learning(env: gym.Env | VectorEnv, steps: int, **options: Any) -> QLearner:
    """Create a `QLearner`, and train it.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        It has `Discrete` spaces, as `AbstractEnv` and `ConcreteEnv` do by default.
    steps : int
        The number of steps to learn from.
    **options
        `discount`, `exploration`, `haste` and `seed`, as for `QLearner`.

    Returns
    -------
    QLearner

    Raises
    ------
    ValueError
        As `QLearner` does.
    """
    return QLearner(env, **options).learn(env, steps)


def _get_table_shape(envs: VectorEnv | SingleEnvVectorAdapter) -> tuple[int, int]:
    sizes = []
    for space in (envs.single_observation_space, envs.single_action_space):
        if not isinstance(space, Discrete) or space.start:
            raise ValueError(
                f"a table needs Discrete spaces from 0, not {space}: use AbstractEnv or "
                "ConcreteEnv, with obs_type='index'"
            )
        sizes.append(int(space.n))
    return sizes[0], sizes[1]


@jit_without_nrt
def _update_and_act(
    table: np.ndarray,
    rates: np.ndarray,
    streams: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    prefetched: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> int:
    """Learn from a vector step, and choose the next. `states` is −1 where a step only resets."""
    discount = rates[0]
    exploration = rates[1]
    haste = rates[2]
    action_count = table.shape[1]
    step_count = 0
    # This short loop overlaps the cache misses of many rows. The long one would wait for each.
    for i in range(len(states)):
        if not 0 <= observations[i] < len(table):
            raise ValueError("the environment returned an observation outside its space")
        row = table[np.uint64(observations[i])]
        prefetched[i] = row[0, 0] + row[-1, 1]
    for i in range(len(states)):
        s = states[i]
        a = actions[i]
        row = table[np.uint64(observations[i])]
        explores = next_uniform(streams, i) < exploration
        random_action = int(next_uniform(streams, i) * action_count)
        best = 0
        value = -np.inf
        for b in range(action_count):
            if not masks[i, b]:
                row[b, 0] = -np.inf
            best += (b - best) * (row[b, 0] > value)
            value = max(value, row[b, 0])
        # Ties go to the random action, or a sparse reward would only be sought in one direction.
        explores |= row[random_action, 0] == value
        if s >= 0 and table[s, a, 0] > -np.inf:
            target = rewards[i] + (0.0 if terminated[i] or value == -np.inf else discount * value)
            table[s, a, 1] += 1
            table[s, a, 0] += (target - table[s, a, 0]) * (haste + 1) / (haste + table[s, a, 1])
        step_count += s >= 0
        actions[i] = best + (random_action - best) * (explores & (masks[i, random_action] != 0))
        states[i] = -1 if terminated[i] | truncated[i] else observations[i]
    return step_count
