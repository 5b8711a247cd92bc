"""`AbstractEnv`: an abstraction as a Gymnasium environment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from abstraction.api.mdp import MDP
from abstraction.rl.alias_sampling import AliasTable, locate_bucket, sample_entry
from abstraction.rl.base import Info, ViewEnv
from abstraction.rl.episode_config import EpisodeConfig
from abstraction.rl.observations import ObsType
from abstraction.rl.property_envs import AcceptsProperty
from abstraction.rl.view import View
from abstraction.simulation.seeding import create_streams
from abstraction.utils.jit import compile_partial, jit_without_nrt
from abstraction.utils.random_bits import next_uniform
from abstraction.utils.validation import validate_int


class AbstractEnv(AcceptsProperty, ViewEnv):
    """An MDP as a Gymnasium environment, with the interface of stormvogel's `ModelEnv`.

    `info` has the "state", its "labels" and its "action_mask". An episode terminates in a terminal
    state, such as `goal` or `outside`.

    Parameters
    ----------
    mdp : MDP
    obs_type : {"index", "valuations", "centre"}
        The observation: the state's index, its valuations, or the centre of its cell.
    failure_penalty : float
        Subtracted from the reward of each step into an `unsafe` state or `outside`.
    start : array_like, shape (states,), optional
        A weight for each state, in place of the initial distribution.
    time_limit : int, optional
        In place of the environment's step limit.
    property : str, optional
        A probabilistic property. The state of its automaton then joins the observation, and its
        satisfaction is the reward: see `PropertyEnv`.

    Raises
    ------
    TypeError
        If `mdp` is not an MDP.
    ValueError
        If another argument is invalid.
    """

    def __init__(
        self,
        mdp: MDP,
        obs_type: ObsType = "index",
        *,
        failure_penalty: float = 0.0,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
        property: str | None = None,
    ) -> None:
        super().__init__(View.from_mdp(mdp, obs_type))
        self.mdp = mdp
        self._config = EpisodeConfig.from_arguments(mdp, start, time_limit, failure_penalty)
        self._action_count = mdp.n_actions
        self._streams = self.np_random.integers(2**64, size=1, dtype=np.uint64)
        self._bind_samplers()

    @property
    def time_limit(self) -> int | None:
        return self._config.time_limit

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:
            seed = validate_int("seed", seed, minimum=0)
            super().reset(seed=seed)
            self._streams[:] = create_streams([seed])
        position = self._position
        position.state = position.index = state = self._sample_start(0)[0]
        position.actions, mask, labels, _, _ = self._state_infos[state]
        position.steps_left = self._config.step_limit
        info = {"state": state, "labels": [*labels], "action_mask": mask.copy()}
        return self._encode(state), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        position = self._position
        try:
            action = position.actions[action]
        except (KeyError, TypeError):
            action = self._resolve_action(action)
        state, reward = self._sample_transition(position.state * self._action_count + action)
        position.actions, mask, labels, terminal, failed = self._state_infos[state]
        if failed and not (terminal and state == position.state):
            reward -= self._config.failure_penalty
        position.state = position.index = state
        position.steps_left -= 1
        info = {"state": state, "labels": [*labels], "action_mask": mask.copy()}
        observation = state if self._is_indexed else self._encode(state)
        return observation, reward, terminal, position.steps_left <= 0, info

    def __getstate__(self) -> dict[str, Any]:
        compiled = "_sample_start", "_sample_transition"
        return {name: value for name, value in vars(self).items() if name not in compiled}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind_samplers()

    def _bind_samplers(self) -> None:
        transitions = AliasTable.from_mdp(self.mdp)
        self._sample_start = compile_partial(_sample, *self._config.starts, self._streams, like=0)
        self._sample_transition = compile_partial(_sample, *transitions, self._streams, like=0)


@jit_without_nrt
def _sample(
    indptr: np.ndarray, buckets: np.ndarray, streams: np.ndarray, row: int
) -> tuple[int, float]:
    bucket = buckets[sample_entry(buckets, *locate_bucket(indptr, row, next_uniform(streams, 0)))]
    return bucket.state, bucket.reward
