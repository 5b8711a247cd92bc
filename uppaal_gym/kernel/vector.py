"""A vector environment whose sub-environments are stepped by one compiled loop."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from abstraction.simulation.seeding import (
    NO_STEP_LIMIT,
    create_streams,
    get_env_seeds,
    get_reset_mask,
)
from abstraction.utils.validation import validate_int
from uppaal_gym.kernel import loops
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.rendering import OFFSCREEN_MODES

NO_ACTION = -1


class KernelVectorEnv(VectorEnv):
    """`num_envs` copies of `env`, with next-step autoreset.

    For the same seed and actions, its results equal those of Gymnasium's `SyncVectorEnv`.
    """

    def __init__(self, env: KernelEnv, num_envs: int, time_limit: int | None = None) -> None:
        if env.render_mode not in OFFSCREEN_MODES:
            raise ValueError(
                f"a vector environment opens no window: render_mode {env.render_mode!r} is for "
                "single environments"
            )
        self.num_envs = count = validate_int("num_envs", num_envs, minimum=1)
        self.time_limit = time_limit
        self.render_mode = env.render_mode
        self.metadata = env.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, count)
        self.action_space = batch_space(env.action_space, count)
        self._streams = self.np_random.integers(2**64, size=count, dtype=np.uint64)
        self._states = np.zeros((len(env.variables), count))
        self._elapsed_steps = np.zeros(count, np.int64)
        self._needs_reset = np.zeros(count, bool)
        self._no_actions = np.full(count, NO_ACTION), env.action_set.table
        self._last_actions = self._no_actions
        self._is_started = False
        self.env = env

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset all sub-environments, or those in `options["reset_mask"]`.

        Sub-environment i gets the seed `seed + i`, or `seed[i]` if `seed` is a sequence.
        """
        mask = get_reset_mask(options, self.num_envs, self._is_started)
        if seed is not None:
            indices, seeds = get_env_seeds(seed, mask)
            self._streams[indices] = create_streams(seeds, loops.EPISODE_STREAM)
            super().reset(seed=None if np.ndim(seed) else int(seed))
        observations, *_, details = self._run_loop(mask.copy(), *self._no_actions)
        self._needs_reset[mask] = False
        self._is_started = True
        return observations, self.env.vector_info(self._elapsed_steps * mask, details, mask)

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Step each sub-environment, or reset it if its episode ended in the previous step."""
        if not self._is_started:
            raise gym.error.ResetNeeded("call reset() before step()")
        self._last_actions = self.env.action_set.validate_batch(actions, self.num_envs)
        results = self._run_loop(self._needs_reset, *self._last_actions)
        observations, rewards, terminations, truncations, details = results
        mask = np.ones(self.num_envs, bool)
        info = self.env.vector_info(self._elapsed_steps.copy(), details, mask)
        return observations, rewards, terminations, truncations, info

    @property
    def state(self) -> np.ndarray:
        """A copy of the current observations, of shape (num_envs, variables)."""
        return np.array(self._states.T, self.env.dtype, order="C")

    def render(self) -> tuple[Any, ...] | None:
        """Return a frame for each sub-environment."""
        if self.render_mode is None:
            return self.env.render()
        if not self._is_started:
            raise gym.error.ResetNeeded("call reset() before render()")
        indices, table = self._last_actions
        actions = (
            self.env.action_set.get_action(index, table) if steps else None
            for index, steps in zip(indices.tolist(), self._elapsed_steps, strict=True)
        )
        return tuple(map(self.env.render_state, self.state, actions))

    def close_extras(self, **_: object) -> None:
        self.env.close()

    def __setattr__(self, name: str, value: object) -> None:
        if "env" in vars(self):
            if name in self.env.Parameters._fields:
                raise AttributeError(
                    f"pass {name} to make_vec: a vector environment cannot change it"
                )
            if name in self.env.variables:
                raise AttributeError(f"the variable {name} of a vector environment is read-only")
        super().__setattr__(name, value)

    def _run_loop(
        self, needs_reset: np.ndarray, actions: np.ndarray, action_table: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return (observations, rewards, terminations, truncations, details)."""
        count = self.num_envs
        observations = np.empty((count, len(self.env.variables)), self.env.dtype)
        results = [np.empty(count, dtype) for dtype in (np.float64, bool, bool, np.int64)]
        self.env.program.run(
            loops.step_vector,
            self._streams,
            self._states,
            self._elapsed_steps,
            needs_reset,
            self.time_limit or NO_STEP_LIMIT,
            actions,
            action_table,
            (observations.T, *results),
        )
        return observations, *results
