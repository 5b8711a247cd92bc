"""The product of an abstract or concrete environment with the automaton of a property."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from abstraction.api.mdp import MDP
from abstraction.api.policy import Policy
from abstraction.logic.property import Property, parse_property
from abstraction.rl.base import Info, ViewEnv, ViewVectorEnv
from abstraction.rl.product_observations import create_product_encoding
from abstraction.rl.property_monitor import PropertyMonitor
from abstraction.rl.view import View
from abstraction.simulation.forwarding import AttributeForwarding
from abstraction.simulation.seeding import get_reset_mask
from abstraction.utils.validation import validate_instance


class AcceptsProperty:
    """With the argument `property`, the constructor returns the environment in a wrapper."""

    model_parameter: ClassVar[str] = "mdp"

    def __new__(cls, *arguments: Any, property: str | None = None, **options: Any) -> Any:
        if property is None:
            return super().__new__(cls)
        values = inspect.signature(cls.__init__).bind(None, *arguments, **options).arguments
        del values["self"]
        if values.get("failure_penalty"):
            raise ValueError("failure_penalty cannot apply: the property defines the reward")
        description = "an MDP where a property is given"
        mdp = validate_instance(cls.model_parameter, values[cls.model_parameter], MDP, description)
        parsed = parse_property(property, mdp.source.variables)
        if parsed.kind != "P":
            raise ValueError(f'property must be a probability, as in Pmax=? [F "goal"]: {property}')
        parsed.validate_labels([*mdp.labels, "end"])
        predicates = {name: predicate.text for name, predicate in parsed.predicates.items()}
        if predicates.keys() - mdp.labels.keys():
            if values.get("start") is not None:
                raise ValueError("with start, the property's comparisons must be labels of mdp")
            values[cls.model_parameter] = mdp = mdp.with_labels(predicates)
        env: Any = cls(**values)
        return (PropertyEnv if isinstance(env, ViewEnv) else PropertyVectorEnv)(env, mdp, parsed)


class _Product:
    """What the single and the vector form share."""

    def _initialize(self, view: View, mdp: MDP, parsed: Property, count: int) -> None:
        self._view = view
        self._mdp = mdp
        self._property = parsed
        self._monitor = PropertyMonitor(parsed, count)
        self.max_return = max(self._monitor.reward, 0.0)
        self._encoding = create_product_encoding(
            view.observations.space, self._monitor.automaton.n_states
        )

    def policy_of(self, agent: Callable[[Any], object]) -> Policy:
        """Tabulate an agent of this environment as a policy with memory for the real one.

        Parameters
        ----------
        agent : callable
            From one observation of this environment to an action.

        Returns
        -------
        Policy
        """

        def select_action(automaton_state: int, observation: object) -> object:
            return agent(self._encoding.join(observation, automaton_state))

        automaton = self._monitor.automaton
        actions = np.zeros((automaton.n_states, self._mdp.n_states), np.int32)
        for state in automaton.undecided_states.tolist():
            actions[state] = self._view.tabulate(partial(select_action, state))[1]
        return Policy.from_automaton_actions(self._mdp, self._property, actions)


class PropertyEnv(_Product, AttributeForwarding, gym.Wrapper):
    """The result of `AbstractEnv` and `ConcreteEnv` with a `property`.

    The state of the property's automaton joins the observation, and is `info["automaton_state"]`.
    An episode terminates when the property is decided. The last reward is 1 if it is satisfied,
    or −1 for `Pmin`, and all other rewards are 0.
    """

    env: ViewEnv

    def __init__(self, env: ViewEnv, mdp: MDP, parsed: Property) -> None:
        super().__init__(env)
        self._initialize(env.view, mdp, parsed, 1)
        self.observation_space = self._encoding.space
        self._enable_forwarding()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._monitor.restart(slice(None), [tuple(info["labels"])])
        return self._extend(observation, info), info

    def step(self, action: object) -> tuple[Any, float, bool, bool, Info]:
        observation, _, terminated, truncated, info = self.env.step(action)
        flags = np.array([terminated], bool), np.array([truncated], bool)
        rewards, decided = self._monitor.advance([tuple(info["labels"])], *flags)
        return self._extend(observation, info), rewards.item(), decided.item(), truncated, info

    def action_masks(self) -> np.ndarray:
        return self.env.action_masks()

    def state_of(self, observation: object) -> int:
        return self.env.state_of(self._encoding.strip(observation))

    def _extend(self, observation: object, info: Info) -> Any:
        info["automaton_state"] = self._monitor.states.item()
        return self._encoding.join(observation, info["automaton_state"])


class PropertyVectorEnv(_Product, VectorWrapper):
    """The vector form of `PropertyEnv`."""

    env: ViewVectorEnv

    def __init__(self, env: ViewVectorEnv, mdp: MDP, parsed: Property) -> None:
        super().__init__(env)
        self._initialize(env.view, mdp, parsed, env.num_envs)
        self.single_observation_space = self._encoding.space
        self.observation_space = batch_space(self._encoding.space, env.num_envs)
        self._needs_reset = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = get_reset_mask(options, self.num_envs, started=True)
        observations, info = self.env.reset(seed=seed, options=options)
        self._needs_reset &= ~mask
        self._monitor.restart(mask, info["labels"][mask])
        return self._extend(observations, info), info

    def step(self, actions: ArrayLike) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        observations, _, terminated, truncated, info = self.env.step(actions)
        rewards, decided = self._monitor.advance(info["labels"], terminated, truncated)
        restarted = self._needs_reset
        self._monitor.restart(restarted, info["labels"][restarted])
        rewards[restarted] = decided[restarted] = 0
        self._needs_reset = decided | truncated
        self.env.end_episodes(decided)
        return self._extend(observations, info), rewards, decided, truncated, info

    def action_masks(self) -> np.ndarray:
        return self.env.action_masks()

    def _extend(self, observations: object, info: Info) -> Any:
        info["automaton_state"] = self._monitor.states.copy()
        info["_automaton_state"] = np.ones(self.num_envs, bool)
        return self._encoding.join(observations, info["automaton_state"])
