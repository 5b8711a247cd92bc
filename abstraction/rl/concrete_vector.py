"""`ConcreteVectorEnv`: a real vector environment, observed as its abstraction is."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import (
    SyncVectorEnv,
    VectorActionWrapper,
    VectorEnv,
    VectorObservationWrapper,
)
from gymnasium.vector.utils import iterate
from numpy.typing import ArrayLike

from abstraction.adapters.adapter import Adapter
from abstraction.api.mdp import MDP
from abstraction.rl.base import Info, ViewVectorEnv
from abstraction.rl.observations import ObsType
from abstraction.rl.property_envs import AcceptsProperty
from abstraction.rl.real_envs import (
    find_real_differences,
    get_safety_adapter,
    number_actions,
    report_differences,
)
from abstraction.rl.state_mapping import create_view, get_true_labels, locate_states
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.seeding import VectorSeed
from abstraction.simulation.status import RUNNING, classify_step
from abstraction.simulation.vector import get_active_wrappers, get_member_envs, to_vector_env
from abstraction.simulation.wrappers import get_time_limit

if TYPE_CHECKING:
    from stormvogel.model import Model


class ConcreteVectorEnv(AcceptsProperty, ViewVectorEnv):
    """The vector form of `ConcreteEnv`.

    Parameters
    ----------
    envs : gymnasium.vector.VectorEnv
        The result of `uppaal_gym.make_vec`, or a `SyncVectorEnv`, with next-step autoreset.
    model, obs_type, property
        As for `ConcreteEnv`, which raises and warns in the same cases.

    Raises
    ------
    ValueError
        Also if `envs` is asynchronous, or has a wrapper that changes observations or actions.
    """

    model_parameter = "model"

    def __init__(
        self,
        envs: VectorEnv,
        model: "MDP | Model",
        obs_type: ObsType = "index",
        *,
        property: str | None = None,
    ) -> None:
        members = _get_validated_members(envs)
        super().__init__(create_view(model, obs_type), envs.num_envs)
        source = self.states.source
        numbered = [number_actions(member, source) for member in members]
        report_differences(find_real_differences(source, numbered))
        self.env = envs
        self.metadata = envs.metadata | self.metadata
        self.render_mode = envs.render_mode
        self.time_limit = getattr(envs.unwrapped, "time_limit", None) or get_time_limit(members[0])
        self.state_index = self._indices.copy()
        self._action_values = None
        if numbered[0] is not members[0] and isinstance(numbered[0], Adapter):
            self._action_values = np.array(numbered[0].action_values)
        self._kernel = get_compiled_simulator(members[0])
        self._adapters = [] if self._kernel else list(map(get_safety_adapter, members))
        self._ended_early = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: VectorSeed | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        mask = self._get_reset_mask(options)
        observations, info = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        previous = self.state_index, self._indices
        self._needs_reset &= ~mask
        self._ended_early &= ~mask
        step = np.zeros(self.num_envs), np.zeros(self.num_envs, bool), mask
        points, missing, status = self._locate(observations, *step)
        for new, old in zip((self.state_index, self._indices), previous, strict=True):
            np.copyto(new, old, where=~mask)
        info = info | self._create_info(observations, points, missing & mask, status)
        return self.view.observations.encode_batch(self._indices), info

    def step(self, actions: ArrayLike) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        actions = self.view.actions.take(self._validate_actions(actions))
        actions = actions if self._action_values is None else self._action_values[actions]
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if self._ended_early.any():  # the real copies do not know, so their step is discarded
            observations, _ = self.env.reset(options={"reset_mask": self._ended_early.copy()})
            for result in (rewards, terminated, truncated):
                result[self._ended_early] = 0
            self._ended_early[:] = False
        located = self._locate(observations, rewards, terminated, self._needs_reset)
        self._needs_reset = terminated | truncated
        info = info | self._create_info(observations, *located)
        encoded = self.view.observations.encode_batch(self._indices)
        return encoded, rewards, terminated, truncated, info

    def end_episodes(self, mask: np.ndarray) -> None:
        self._ended_early |= mask & ~self._needs_reset
        super().end_episodes(mask)

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **_: object) -> None:
        self.env.close()

    def _locate(
        self, observations: Any, rewards: np.ndarray, terminated: np.ndarray, is_initial: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move to the states of `observations`. Return their variables, `missing` and status."""
        points = self.states.source.flatten_batch(observations)
        if self._kernel:
            status = classify_step(terminated, self._kernel.is_safe(points))
        else:
            single = iterate(self.env.observation_space, observations)
            steps = zip(self._adapters, single, rewards, terminated, strict=True)
            status = np.array([_classify(*step) for step in steps])
        located = locate_states(self.view, points, status, rewards, is_initial)
        self.state_index, self._indices, missing = located
        return points, missing, status

    def _create_info(
        self, observations: object, points: np.ndarray, missing: np.ndarray, status: np.ndarray
    ) -> Info:
        states = self.states
        info = self.view.create_vector_info(
            self._indices, observation=observations, missing=missing
        )
        values = states.evaluate_labels(points, status)
        inexact = missing & (status != RUNNING)
        if states.labels:
            inexact |= missing | (values != states.label_values[self.state_index]).any(axis=1)
        for i in np.flatnonzero(inexact):
            labels = get_true_labels(states, info["labels"][i], status[i], values[i])
            info["labels"][i] = tuple(labels)
        return info


def _get_validated_members(envs: VectorEnv) -> list[gym.Env]:
    core = envs.unwrapped if isinstance(envs, VectorEnv) else envs
    inner = getattr(core, "env", None)
    is_compiled = isinstance(core, VectorEnv) and inner and get_compiled_simulator(inner)
    if not (is_compiled or isinstance(core, SyncVectorEnv)):
        raise ValueError(
            f"ConcreteVectorEnv takes the result of uppaal_gym.make_vec or a SyncVectorEnv, not "
            f"{type(core).__name__}: otherwise, make a ConcreteEnv of each environment"
        )
    to_vector_env(envs)  # validates the autoreset mode
    for wrapper in get_active_wrappers(envs):
        spaces = [(e.single_observation_space, e.single_action_space) for e in (wrapper, core)]
        changing = isinstance(wrapper, VectorObservationWrapper | VectorActionWrapper)
        if changing or spaces[0] != spaces[1]:
            raise ValueError(
                f"{type(wrapper).__name__} changes observations or actions, which the abstraction "
                "would misread: remove it, or put it outside ConcreteVectorEnv"
            )
    return get_member_envs(envs)


def _classify(adapter: Adapter, observation: object, reward: float, terminated: bool) -> int:
    if terminated:
        return adapter.classify_termination(observation, reward)
    return classify_step(False, adapter.is_safe(observation))
