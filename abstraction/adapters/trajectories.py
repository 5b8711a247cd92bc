"""Records whole episodes of a Python environment as arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from abstraction.adapters.simulator import PythonSimulator, validate_allowed_actions
from abstraction.simulation.episodes import STOP, run_episode
from abstraction.simulation.metadata import DEFAULT_STEP_LIMIT, get_step_limit
from abstraction.simulation.rewards import to_scalar_reward
from abstraction.simulation.status import DONE, RUNNING, UNSAFE_NONTERMINAL
from abstraction.simulation.structure import Observation
from abstraction.simulation.wrappers import get_time_limit

RESET = -1  # the action of the record that starts an episode


class Agent(Protocol):
    """Selects the actions of recorded episodes."""

    def __call__(self, values: list[float], allowed: Sequence[int], step: int) -> int | None:
        """Return an action in `allowed` for the variables `values`, or None to end the episode."""


class Trajectories(NamedTuple):
    """Consecutive episodes, with one record for each reset and for each step."""

    observations: np.ndarray  # (variables, n) float64: what the reset or the step returned
    actions: np.ndarray  # (n,) int64: the action that led to the observation, or RESET
    rewards: np.ndarray  # (n,) float64
    status: np.ndarray  # (n,) uint8
    allowed: np.ndarray  # (n, actions) bool: `allowed_actions` at the previous observation

    @property
    def episode_starts(self) -> np.ndarray:
        """The index of the first record of each episode."""
        return np.flatnonzero(self.actions == RESET)


def record_trajectories(simulator: PythonSimulator, agent: Agent, step_count: int) -> Trajectories:
    """Run whole episodes on a seeded `simulator`, until they have `step_count` steps or more.

    An episode ends in `DONE` if it is truncated before the time limit, or no action is allowed.

    Raises
    ------
    ValueError
        If the environment raises, or returns an invalid observation or reward.
    """
    recorder = _Recorder(simulator, agent)
    time_limit = get_step_limit(simulator.source.time_limit)
    max_steps = min(time_limit, max(step_count, DEFAULT_STEP_LIMIT))
    while step_count > 0:
        try:
            step_count -= max(recorder.record_episode(max_steps, time_limit), 1)
        except Exception as error:
            raise ValueError(recorder.format_error(error)) from error
    return recorder.to_trajectories()


class _Recorder:
    def __init__(self, simulator: PythonSimulator, agent: Agent) -> None:
        self.simulator = simulator
        self.env = simulator.env
        self.agent = agent
        self.action_filter = self.env.get_action_filter()
        self.all_actions = range(len(self.env.action_values))
        self.declared_limit = get_time_limit(self.env)
        self.values: list[float] = []
        self.actions: list[int] = []
        self.rewards: list[float] = []
        self.status: list[int] = []
        self.allowed: dict[int, Sequence[int]] = {}  # by record, if there is an action filter
        self.current: list[float] = []
        self.action = RESET

    def record_episode(self, max_steps: int, time_limit: int) -> int:
        """Append the records of one episode, and return its length."""
        env = self.env
        flatten = env.flatten
        is_safe = env.get_safety_predicate()
        size = len(self.simulator.source.variables)
        self.action = RESET
        length = -1
        for _, observation, reward, terminated, truncated, _ in run_episode(
            env.env, self.select_action, max_steps
        ):
            length += 1
            values = flatten(observation)
            if len(values) != size:
                raise ValueError(f"the observation {values} is not {size} numbers")
            if type(reward) is not float:
                reward = to_scalar_reward(reward)
            # An environment with a step counter of its own may report its limit as termination.
            if terminated and not (truncated and self.declared_limit != length == time_limit):
                status = env.classify_termination(observation, reward)
            elif is_safe and not is_safe(observation):
                status = UNSAFE_NONTERMINAL
            else:
                status = DONE if truncated and length < time_limit else RUNNING
            self.current = values
            self.append(reward, status)
        return length

    def select_action(self, observation: Observation, step: int) -> object:
        allowed: Sequence[int] = self.all_actions
        if self.action_filter is not None:
            allowed = list(self.action_filter(observation))
            validate_allowed_actions(set(allowed), len(self.all_actions))
            if not allowed:
                self.allowed[len(self.actions)] = allowed
                self.action = 0
                self.append(0.0, DONE)
                return STOP
        action = self.agent(self.current, allowed, step)
        if action is None:
            return STOP
        if self.action_filter is not None:
            self.allowed[len(self.actions)] = allowed
        self.action = action
        return self.env.action_values[action]

    def append(self, reward: float, status: int) -> None:
        self.values += self.current
        self.actions.append(self.action)
        self.rewards.append(reward)
        self.status.append(status)

    def format_error(self, error: Exception) -> str:
        if self.action == RESET:
            return f"the start of an episode failed with {error!r}"
        return f"from the state {self.current}, action {self.action} failed with {error!r}"

    def to_trajectories(self) -> Trajectories:
        count = len(self.actions)
        points = np.array(self.values, np.float64).reshape(count, -1)
        rewards = np.array(self.rewards)
        is_finite = np.isfinite(points).all(axis=1) & np.isfinite(rewards)
        if not is_finite.all():
            index = int(is_finite.argmin())
            cause = "reset"
            if self.actions[index] != RESET:
                cause = f"from the state {points[index - 1].tolist()}, action {self.actions[index]}"
            raise ValueError(
                f"{cause} gave {points[index].tolist()} and the reward {rewards[index]}, which is "
                "NaN or infinite"
            )
        allowed = np.full((count, len(self.all_actions)), self.action_filter is None)
        rows = np.repeat(np.fromiter(self.allowed, int), list(map(len, self.allowed.values())) or 0)
        allowed[rows, [action for each in self.allowed.values() for action in each]] = True
        observations = np.ascontiguousarray(self.simulator.round_values(points).T)
        status = np.array(self.status, np.uint8)
        return Trajectories(observations, np.array(self.actions), rewards, status, allowed)
