"""What a policy's tree should preserve: the return, or the value of the policy's property."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from abstraction.logic.automaton import UNDECIDED, Automaton
from abstraction.logic.property import parse_property
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import get_state_letters
from abstraction.model.policy import TabularPolicy
from abstraction.model.rewards import split_costs_and_gains
from abstraction.simulation.metadata import get_step_limit
from abstraction.utils.jit import jit


@dataclass(frozen=True)
class EpisodeObjective:
    """A value to maximise over episodes of `step_count` steps, in the product with an automaton.

    Without a property there is one automaton state.
    """

    mdp: SparseMDP
    step_count: int
    rewards: np.ndarray  # (states, actions)
    reward_weights: np.ndarray  # (automaton states,): 1 while rewards accumulate, otherwise 0
    truncated_values: np.ndarray  # (automaton states,)
    terminal_values: np.ndarray  # (automaton states, letters)
    letters: np.ndarray  # (states,)
    automaton: Automaton | None = None

    @classmethod
    def from_policy(cls, policy: TabularPolicy, mdp: SparseMDP) -> Self:
        """Return the objective that `policy` was solved for."""
        step_count = policy.horizon or get_step_limit(mdp.source.time_limit)
        rewards = mdp.choice_rewards
        automaton = policy.automaton
        sign = 1
        is_probability = False
        if policy.property is not None:
            prop = parse_property(policy.property, mdp.source.variables)
            sign = -1 if prop.direction == "min" else 1
            is_probability = prop.kind == "P"
            step_count = min(step_count, prop.reward_steps or step_count)
            if prop.reward_name in ("cost", "gain"):
                rewards = split_costs_and_gains(mdp)[prop.reward_name].reshape(rewards.shape)
            rewards = rewards * (0 if is_probability else sign)
        if automaton is None:
            letters = np.zeros(mdp.n_states, np.int32)
            return cls(mdp, step_count, rewards, np.ones(1), np.zeros(1), np.zeros((1, 1)), letters)
        scale = float(sign * is_probability)
        return cls(
            mdp,
            step_count,
            rewards,
            reward_weights=1.0 * (automaton.verdicts == UNDECIDED),
            truncated_values=scale * automaton.accepts(automaton.verdicts),
            terminal_values=scale * automaton.terminal_verdicts,
            letters=get_state_letters(mdp, automaton),
            automaton=automaton,
        )

    def read(self, memory: np.ndarray, states: np.ndarray, step: int) -> np.ndarray:
        """Return the automaton states after `states` were entered at `step`."""
        if self.automaton is None:
            return memory
        return self.automaton.step(memory, self.letters[states], step)

    def get_entry_values(self, values: np.ndarray, step: int) -> np.ndarray:
        """Convert (automaton states, states) values from after reading a state to before."""
        sinks = np.flatnonzero(self.mdp.states.is_sink)
        values[:, sinks] = self.terminal_values[:, self.letters[sinks]]
        if self.automaton is None:
            return values
        memory = np.arange(len(values))[:, None]
        states = np.arange(self.mdp.n_states)
        return values[self.read(memory, states, step), states]

    def compute_q_values(
        self, memory: int, states: np.ndarray, actions: np.ndarray | int, entry_values: np.ndarray
    ) -> np.ndarray:
        """Return the value of taking `actions` in `states`, given the next step's entry values."""
        mdp = self.mdp
        choices = states * mdp.n_actions + actions
        q_values = self.reward_weights[memory] * self.rewards.take(choices)
        _add_means(mdp.indptr, mdp.successors, mdp.probabilities, choices, entry_values, q_values)
        return q_values

    def simulate(
        self, actions: np.ndarray, layers: np.ndarray, episode_count: int
    ) -> tuple[float, np.ndarray]:
        """Run episodes on the MDP, always with the same random numbers.

        Parameters
        ----------
        actions : ndarray of shape (layers, states)
        layers : ndarray of shape (automaton states, steps)
            The layer that decides.
        episode_count : int

        Returns
        -------
        value : float
            The mean over the episodes.
        visits : ndarray of shape (layers, states)
            The mean number of decisions that can change the value.
        """
        mdp = self.mdp
        generator = np.random.default_rng(0)
        states = generator.choice(mdp.n_states, episode_count, p=mdp.start / mdp.start.sum())
        memory = np.zeros(episode_count, np.int32)
        total = 0.0
        visited = [np.empty(0, np.int64)]
        for step in range(self.step_count + 1):
            memory = self.read(memory, states, step)
            is_terminal = mdp.states.is_sink[states]
            final = self.terminal_values[memory, self.letters[states]]
            is_finished = is_terminal | (self.reward_weights[memory] == 0)
            is_finished |= step == self.step_count
            total += np.where(is_terminal, final, self.truncated_values[memory]) @ is_finished
            states = states[~is_finished]
            memory = memory[~is_finished]
            if not len(states):
                break
            visited.append(layers[memory, step] * mdp.n_states + states)
            choices = states * mdp.n_actions + actions.take(visited[-1])
            total += self.rewards.take(choices).sum()
            uniforms = generator.random(len(states))
            _sample(mdp.indptr, mdp.successors, mdp.probabilities, choices, uniforms, states)
        visits = np.bincount(np.concatenate(visited), minlength=actions.size)
        return total / episode_count, visits.reshape(actions.shape) / episode_count


@jit
def _add_means(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    choices: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, choice in enumerate(choices):
        mean = 0.0
        for entry in range(np.uint64(indptr[choice]), np.uint64(indptr[choice + 1])):
            mean += probabilities[entry] * values[np.uint32(successors[entry])]
        out[row] += mean


@jit
def _sample(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    choices: np.ndarray,
    uniforms: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, choice in enumerate(choices):
        remainder = uniforms[row]
        for entry in range(indptr[choice], indptr[choice + 1]):
            if probabilities[entry] > 0:
                out[row] = successors[entry]
                remainder -= probabilities[entry]
                if remainder < 0:
                    break
