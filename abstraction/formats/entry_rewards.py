"""Converts transition rewards to state rewards, by splitting states by their incoming reward.

stormvogel has no rewards for choices. So a state gets a copy for each reward that it can be entered
with. Where there are more than a few, it gets two, for the minimum and the maximum, and each choice
divides its probability between them so that its expected reward is unchanged. Copies have the same
transitions, so every policy keeps its expected return, whatever the rewards depend on.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from abstraction.model import graph
from abstraction.model.mdp import SparseMDP
from abstraction.utils.jit import jit

MAX_COPIES = 4


@dataclass(frozen=True, eq=False)
class RewardStateSplit:
    """The copies of state s are `offsets[s]` to `offsets[s + 1]`, by increasing reward.

    A state that no trajectory from the start enters has none.
    """

    offsets: np.ndarray  # (states + 1,)
    rewards: np.ndarray  # (copies,)
    reached: np.ndarray  # (states,) bool: the states that are entered, and the starts
    is_exact: bool  # whether every incoming reward has a copy of its own

    @property
    def state_indices(self) -> np.ndarray:
        """The state of each copy."""
        return np.repeat(np.arange(len(self.reached)), np.diff(self.offsets))


def split_states_by_reward(mdp: SparseMDP) -> RewardStateSplit:
    """Return the copies of the states that the start reaches."""
    reached = graph.find_reachable(mdp, mdp.available)
    choices = np.flatnonzero(np.repeat(reached & ~mdp.states.is_sink, mdp.n_actions))
    capacity = min(max(mdp.n_actions, 2), MAX_COPIES)
    levels = np.full((mdp.n_states, capacity), np.inf)
    arrays = mdp.indptr, mdp.successors, mdp.probabilities, mdp.rewards
    counts, minima, maxima = _collect_rewards(*arrays, choices, levels)
    overflows = counts > capacity
    levels[overflows] = np.inf
    levels[overflows, :2] = np.c_[minima[overflows], maxima[overflows]]
    levels.sort(axis=1)
    offsets = np.r_[0, np.cumsum(np.where(overflows, 2, counts))]
    return RewardStateSplit(offsets, levels[levels < np.inf], reached, not overflows.any())


def build_split_matrix(mdp: SparseMDP, split: RewardStateSplit) -> csr_array:
    """Return the (choices, copies) probabilities. Sinks and unreached states have empty rows."""
    choice_mask = np.repeat(split.reached & ~mdp.states.is_sink, mdp.n_actions)
    arrays = mdp.indptr, mdp.successors, mdp.probabilities, mdp.rewards
    rows = _redirect_transitions(*arrays, choice_mask, split.offsets, split.rewards)
    return csr_array(rows, shape=(len(choice_mask), len(split.rewards)))


@jit
def _collect_rewards(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    choices: np.ndarray,
    levels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Write the distinct incoming rewards of each state to its row of `levels`.

    Returns their number, which stops at one more than fit, their minimum and their maximum.
    """
    state_count, capacity = levels.shape
    counts = np.zeros(state_count, np.int64)
    minima = np.full(state_count, np.inf)
    maxima = np.full(state_count, -np.inf)
    for choice in choices:
        for k in range(indptr[choice], indptr[choice + 1]):
            if probabilities[k] == 0:
                continue
            state = successors[k]
            reward = rewards[k]
            minima[state] = min(minima[state], reward)
            maxima[state] = max(maxima[state], reward)
            is_known = counts[state] > capacity
            for j in range(capacity):
                is_known |= levels[state, j] == reward
            if not is_known:
                levels[state, min(counts[state], capacity - 1)] = reward
                counts[state] += 1
    return counts, minima, maxima


@jit
def _redirect_transitions(
    indptr: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    choice_mask: np.ndarray,
    offsets: np.ndarray,
    copy_rewards: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the data, indices and offsets of the matrix from choices to copies."""
    capacity = 0
    for choice in range(len(choice_mask)):
        capacity += choice_mask[choice] * (indptr[choice + 1] - indptr[choice] + 1)
    row_offsets = np.zeros(len(choice_mask) + 1, np.int64)
    targets = np.empty(capacity, np.int64)
    weights = np.empty(capacity)
    size = 0
    for choice in range(len(choice_mask)):
        # A reward between two copies is rounded down, which leaves a `deficit` in the expectation.
        # It is removed by moving whole transitions to the upper copy, and at most one in part.
        deficit = 0.0
        start = indptr[choice]
        end = indptr[choice + 1] if choice_mask[choice] else start
        for stage in range(3):
            for k in range(start, end):
                probability = probabilities[k]
                if probability == 0:
                    continue
                reward = rewards[k]
                copy = offsets[successors[k]]
                while copy + 1 < offsets[successors[k] + 1] and copy_rewards[copy + 1] <= reward:
                    copy += 1
                moved = 0.0
                if copy_rewards[copy] == reward:
                    if stage > 0:
                        continue
                elif stage == 0:
                    deficit += probability * (reward - copy_rewards[copy])
                    continue
                elif (stage == 1) != (2 * reward > copy_rewards[copy] + copy_rewards[copy + 1]):
                    continue  # those that are nearer to the upper copy move first
                else:
                    gap = copy_rewards[copy + 1] - copy_rewards[copy]
                    moved = probability if deficit >= probability * gap else deficit / gap
                    deficit = deficit - probability * gap if moved == probability else 0.0
                for target, weight in ((copy, probability - moved), (copy + 1, moved)):
                    if weight > 0:
                        targets[size] = target
                        weights[size] = weight
                        size += 1
        row_offsets[choice + 1] = size
    return weights[:size], targets[:size], row_offsets
