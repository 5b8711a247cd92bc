"""`AbstractVectorEnv`: many copies of `AbstractEnv`, stepped by one compiled loop."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from abstraction.api.mdp import MDP
from abstraction.rl.alias_sampling import AliasTable, locate_bucket, sample_entry
from abstraction.rl.base import Info, ViewVectorEnv
from abstraction.rl.episode_config import EpisodeConfig
from abstraction.rl.observations import ObsType
from abstraction.rl.property_envs import AcceptsProperty
from abstraction.rl.view import View
from abstraction.simulation.seeding import VectorSeed, create_streams, get_env_seeds
from abstraction.utils.jit import jit
from abstraction.utils.random_bits import next_uniform


class AbstractVectorEnv(AcceptsProperty, ViewVectorEnv):
    """The vector form of `AbstractEnv`.

    For the same seed and actions, its results equal those of a `SyncVectorEnv` of single ones.

    Parameters
    ----------
    mdp : MDP
    num_envs : int
        The number of copies.
    obs_type, failure_penalty, start, time_limit, property
        As for `AbstractEnv`, which raises the same errors.
    """

    def __init__(
        self,
        mdp: MDP,
        num_envs: int = 1,
        obs_type: ObsType = "index",
        *,
        failure_penalty: float = 0.0,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
        property: str | None = None,
    ) -> None:
        super().__init__(View.from_mdp(mdp, obs_type), num_envs)
        self.mdp = mdp
        self._config = EpisodeConfig.from_arguments(mdp, start, time_limit, failure_penalty)
        self._transitions = AliasTable.from_mdp(mdp)
        self._streams = self.np_random.integers(2**64, size=self.num_envs, dtype=np.uint64)
        self._steps_left = np.zeros(self.num_envs, np.int64)
        self._all_copies = np.arange(self.num_envs, dtype=np.uint64)

    @property
    def time_limit(self) -> int | None:
        return self._config.time_limit

    @property
    def state_index(self) -> np.ndarray:
        """The current state of each copy."""
        return self._indices.copy()

    def reset(
        self, *, seed: VectorSeed | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        """Copy i gets `seed + i`, or `seed[i]`. `options["reset_mask"]` selects some copies."""
        mask = self._get_reset_mask(options)
        if seed is not None:
            copies, seeds = get_env_seeds(seed, mask)
            self._streams[copies] = create_streams(seeds)
            super().reset(seed=int(seed) if isinstance(seed, int | np.integer) else None)
        self.end_episodes(mask)
        self._advance(np.flatnonzero(mask).astype(np.uint64), np.zeros(self.num_envs, np.int64))
        observations = self.view.observations.encode_batch(self._indices)
        return observations, self.view.create_vector_info(self._indices)

    def step(self, actions: ArrayLike) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        results = self._advance(self._all_copies, self._validate_actions(actions))
        observations = self.view.observations.encode_batch(self._indices)
        return observations, *results, self.view.create_vector_info(self._indices)

    def _advance(
        self, copies: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = self.num_envs
        starts, step_limit, penalty = self._config
        out = np.empty(count), np.empty(count, bool), np.empty(count, bool)
        model = *self._transitions, self.view.terminal, self.view.failed, len(self.view.actions)
        episodes = self._streams, self._indices, self._steps_left, self._needs_reset
        _step_copies(*model, *starts, step_limit, penalty, *episodes, copies, actions, *out)
        return out


@jit
def _step_copies(
    indptr: np.ndarray,
    buckets: np.ndarray,
    terminal: np.ndarray,
    failed: np.ndarray,
    action_count: int,
    start_indptr: np.ndarray,
    start_buckets: np.ndarray,
    step_limit: int,
    penalty: float,
    streams: np.ndarray,
    states: np.ndarray,
    steps_left: np.ndarray,
    needs_reset: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    """Step the environments `copies`, or reset those of them that need it."""
    entries: Any = np.empty(len(states), np.int64)
    positions: Any = np.empty(len(states))
    # Short loops let the processor overlap the cache misses of many environments.
    for i in copies:
        uniform = next_uniform(streams, i)
        if needs_reset[i]:
            entries[i], positions[i] = locate_bucket(start_indptr, 0, uniform)
        else:
            choice = states[i] * action_count + actions[i]
            entries[i], positions[i] = locate_bucket(indptr, choice, uniform)
    for i in copies:
        if not needs_reset[i]:
            entries[i] = sample_entry(buckets, entries[i], positions[i])
    for i in copies:
        if needs_reset[i]:
            state = start_buckets[sample_entry(start_buckets, 0, positions[i])].state
            rewards[i] = 0.0
            steps_left[i] = step_limit
        else:
            bucket = buckets[np.uint64(entries[i])]
            state = bucket.state
            rewards[i] = bucket.reward - penalty * failed[np.uint32(state)]
            steps_left[i] -= 1
        states[i] = state
        terminated[i] = terminal[np.uint32(state)]
        truncated[i] = steps_left[i] <= 0
        needs_reset[i] = terminated[i] | truncated[i]
