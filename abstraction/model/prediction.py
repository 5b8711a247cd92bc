"""What the abstraction predicts for the episodes of a policy, without a discount."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from abstraction.logic.automaton import UNDECIDED, Automaton
from abstraction.logic.property import Property
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import get_state_letters
from abstraction.model.reward_queries import get_choice_rewards, get_miss_value
from abstraction.utils.jit import jit
from abstraction.utils.memory import require_bytes

NEGLIGIBLE_SURVIVAL = 1e-12  # a probability of still running at which the iteration stops
NEGLIGIBLE_MASS = 1e-200  # dropping less also avoids denormal numbers, which are slow
BYTES_PER_PAIR = 24
COMPACTION_VISITS = 2**22  # of pairs, after which a copy of the used transitions pays off
# The bits of a state's class below its letters.
_AVOID, _GOAL, _OUTSIDE, _TERMINAL = 1, 2, 4, 8
_FLAG_COUNT = 16


@dataclass(frozen=True)
class Prediction:
    """Expected values over episodes on the abstraction.

    Attributes
    ----------
    steps : int
        The step limit of an episode.
    mean_return, mean_length : float
    unsafe_rate : float
        The probability of visiting an unsafe state or leaving the grid.
    goal_rate, outside_rate : float
    property_value : float or None
        The value of the property that the policy was solved for, over these steps.
    """

    steps: int
    mean_return: float
    mean_length: float
    unsafe_rate: float
    goal_rate: float
    outside_rate: float
    property_value: float | None = None


def predict_episodes(
    mdp: SparseMDP,
    action_tables: Iterable[np.ndarray],
    steps: int,
    choice_rewards: np.ndarray,
    avoid: np.ndarray,
    memory: Automaton | None = None,
) -> Prediction:
    """Predict the return, length and outcome of episodes of at most `steps` steps.

    Parameters
    ----------
    mdp : SparseMDP
    action_tables : iterable of ndarray
        For each step, the actions with the shape (n_states,) or (memory.n_states, n_states).
        An `itertools.repeat` marks a stationary policy, which is faster.
    steps : int
    choice_rewards : ndarray of shape (n_states, n_actions)
    avoid : ndarray of bool, shape (n_states,)
        The states that count as unsafe.
    memory : Automaton, optional
        The memory of the policy.

    Returns
    -------
    Prediction
    """
    distribution = _Distribution(mdp, choice_rewards, avoid, memory, None)
    distribution.run(action_tables, steps)
    flags = np.arange(distribution.ended.shape[1]) % _FLAG_COUNT
    layer_mass = distribution.ended.sum(axis=1) + distribution.get_running_mass()
    rates = (
        layer_mass[distribution.layers[:, 0] == 1].sum(),
        distribution.ended[:, flags & _GOAL > 0].sum(),
        distribution.ended[:, flags & _OUTSIDE > 0].sum(),
    )
    reward, length = distribution.totals.sum(axis=1).tolist()
    unsafe_rate, goal_rate, outside_rate = (min(float(rate), 1.0) for rate in rates)
    return Prediction(steps, reward, length, unsafe_rate, goal_rate, outside_rate)


def predict_property(
    mdp: SparseMDP,
    action_tables: Iterable[np.ndarray],
    steps: int,
    prop: Property,
    memory: Automaton | None = None,
) -> float:
    """Predict the value of a P or R property over episodes of at most `steps` steps.

    Undecided episodes count as in `Automaton.accepts`. The other parameters are those of
    `predict_episodes`.
    """
    automaton = prop.automaton
    for bound in (prop.reward_steps, automaton.decision_step if automaton else None):
        steps = steps if bound is None else min(steps, bound)
    reward_name = prop.reward_name or "reward"
    rewards = get_choice_rewards(mdp, reward_name)
    distribution = _Distribution(mdp, rewards, np.zeros(mdp.n_states, bool), memory, automaton)
    distribution.run(action_tables, steps)
    if automaton is None:
        return float(distribution.totals[0].sum())
    states = distribution.layers[:, 2]
    holds_at_end = automaton.terminal_verdicts[states[:, None], distribution.class_letters[1]]
    if prop.kind == "R":
        if distribution.ended[~holds_at_end].any():
            return get_miss_value(rewards)
        return float(distribution.totals[0, automaton.verdicts[states] == UNDECIDED].sum())
    running = distribution.get_running_mass()[automaton.accepts(automaton.verdicts[states])]
    return min(float(distribution.ended[holds_at_end].sum() + running.sum()), 1.0)


class _Distribution:
    """The distribution of running episodes over pairs ``layer * n_states + state``.

    A layer is (whether the avoid set was visited, state of the memory, state of the monitor).
    States of the same class have the same flags and letters, and so change the layer alike.
    """

    def __init__(
        self,
        mdp: SparseMDP,
        choice_rewards: np.ndarray,
        avoid: np.ndarray,
        memory: Automaton | None,
        monitor: Automaton | None,
    ) -> None:
        self.mdp = mdp
        self.choice_rewards = choice_rewards
        self.automata = (memory, monitor)
        self._classify_states(avoid)
        self._enumerate_layers(bool(avoid.any()))
        size = len(self.layers) * mdp.n_states
        subject = f"a prediction over {len(self.layers):,} automaton states"
        require_bytes(size * BYTES_PER_PAIR, subject, "use smaller nested bounds or fewer cells")
        self.mass = np.zeros(size)
        self.arrivals = np.zeros(size)  # in the layer of the state that they come from
        self.active = np.empty(size, np.uint32)  # the pairs with mass
        self.active_count = 0
        self.ended = np.zeros((len(self.layers), self.class_letters.shape[1]))
        self.totals = np.zeros((2, len(self.layers)))  # the reward and the steps in each layer

    def run(self, action_tables: Iterable[np.ndarray], steps: int) -> None:
        mdp = self.mdp
        arrays = mdp.indptr, mdp.successors, mdp.probabilities, self.choice_rewards
        table_rows = np.ascontiguousarray(self.layers[:, 1])
        reached = np.empty(len(self.mass) + 1, np.uint32)
        self.arrivals[: mdp.n_states] = mdp.start
        self._assign_layers(np.flatnonzero(mdp.start).astype(np.uint32), 0)
        visit_count = 0
        for step, actions in zip(range(1, steps + 1), action_tables, strict=False):
            if visit_count < COMPACTION_VISITS <= visit_count + self.active_count:
                is_stationary = isinstance(action_tables, repeat)
                arrays = *_compact_transitions(mdp, actions if is_stationary else None), arrays[3]
            visit_count += self.active_count
            step_totals = np.zeros_like(self.totals)
            count = _push_mass(
                arrays,
                np.atleast_2d(actions),
                table_rows,
                self.active[: self.active_count],
                self.mass,
                self.arrivals,
                reached,
                step_totals,
            )
            self.totals += step_totals
            self._assign_layers(reached[:count], step)
            if step_totals[1].sum() < NEGLIGIBLE_SURVIVAL:
                break

    def get_running_mass(self) -> np.ndarray:
        return self.mass.reshape(len(self.layers), -1).sum(axis=1)

    def _assign_layers(self, pairs: np.ndarray, step: int) -> None:
        table = self.layer_tables.get(step, self.layer_tables[-1])
        self.active_count = _move_arrivals(
            pairs, self.arrivals, table, self.classes, self.mass, self.active, self.ended
        )

    def _classify_states(self, avoid: np.ndarray) -> None:
        mdp = self.mdp
        masks = {
            _AVOID: avoid,
            _GOAL: mdp.labels["goal"],
            _OUTSIDE: mdp.labels["outside"],
            _TERMINAL: mdp.states.is_sink,
        }
        self.classes = np.zeros(mdp.n_states, np.int32)
        for flag, mask in masks.items():
            self.classes[mask] += flag
        letter_pairs = np.zeros((2, 1), np.int32)
        if any(self.automata):
            first, second = (get_state_letters(mdp, a) if a else 0 for a in self.automata)
            codes, indices = np.unique(first << 16 | second, return_inverse=True)
            letter_pairs = np.array([codes >> 16, codes & 0xFFFF])
            self.classes += _FLAG_COUNT * indices.astype(np.int32)
        self.class_letters = np.repeat(letter_pairs, _FLAG_COUNT, axis=1)

    def _enumerate_layers(self, has_avoid_set: bool) -> None:
        """Find the layers, and their successors at each horizon and at other steps (key −1)."""
        is_avoided = (np.arange(self.class_letters.shape[1]) & _AVOID > 0) & has_avoid_set
        steps = {-1, *(a.horizon for a in self.automata if a and a.horizon is not None)}
        layers = [(0, 0, 0)]
        indices = {layers[0]: 0}
        tables: dict[int, list[list[int]]] = {step: [] for step in steps}
        for layer in layers:  # grows during the iteration
            for step in steps:
                columns = [is_avoided | layer[0]] + [
                    automaton.step(state, letters, step) if automaton else letters
                    for automaton, state, letters in zip(
                        self.automata, layer[1:], self.class_letters, strict=True
                    )
                ]
                successors = list(map(tuple, np.transpose(columns).tolist()))
                for successor in dict.fromkeys(successors):
                    if indices.setdefault(successor, len(layers)) == len(layers):
                        layers.append(successor)
                tables[step].append([indices[successor] for successor in successors])
        self.layers = np.array(layers, np.int32)
        self.layer_tables = {step: np.array(table, np.uint32) for step, table in tables.items()}


def _compact_transitions(
    mdp: SparseMDP, actions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays without probabilities of 0, and with only the choices of `actions`."""
    is_taken = np.full(mdp.allowed.shape, actions is None)
    if actions is not None:
        is_taken[np.arange(mdp.n_states), actions] = True
    is_kept = np.repeat(is_taken.ravel(), np.diff(mdp.indptr))
    return mdp.select_transitions(is_kept & (mdp.probabilities > 0))


@jit
def _push_mass(
    arrays: tuple[np.ndarray, ...],
    actions: np.ndarray,
    table_rows: np.ndarray,
    active: np.ndarray,
    mass: np.ndarray,
    arrivals: np.ndarray,
    reached: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Move `mass` one step into `arrivals`. List their pairs in `reached`, and return the count."""
    indptr, successors, probabilities, rewards = arrays
    n_states = np.uint32(len(rewards))
    count = np.uint64(0)
    is_dense = len(active) > len(mass) // 64  # then one ordered pass lists the pairs faster
    for pair in active:
        share = mass[pair]
        mass[pair] = 0
        if share < NEGLIGIBLE_MASS:
            continue
        layer = np.uint32(pair // n_states)
        offset = np.uint32(layer * n_states)
        state = np.uint32(pair - offset)
        action = np.uint32(actions[np.uint32(table_rows[layer]), state])
        totals[0, layer] += share * rewards[state, action]
        totals[1, layer] += share
        choice = np.uint64(state) * np.uint64(rewards.shape[1]) + action
        for k in range(np.uint64(indptr[choice]), np.uint64(indptr[choice + np.uint64(1)])):
            target = np.uint32(offset + np.uint32(successors[k]))
            moved = probabilities[k] * share
            if not is_dense:
                reached[count] = target
                count += np.uint64((arrivals[target] == 0) & (moved > 0))
            arrivals[target] += moved
    for index in range(len(table_rows)):
        if is_dense and totals[1, index] > 0:
            for other in range(np.uint64(index * n_states), np.uint64((index + 1) * n_states)):
                reached[count] = other
                count += np.uint64(arrivals[other] > 0)
    return int(count)


@jit
def _move_arrivals(
    pairs: np.ndarray,
    arrivals: np.ndarray,
    layer_table: np.ndarray,
    classes: np.ndarray,
    mass: np.ndarray,
    active: np.ndarray,
    ended: np.ndarray,
) -> int:
    """Move `arrivals` to their new layers in `mass` or `ended`. Return the count of `active`."""
    n_states = np.uint32(len(classes))
    count = 0
    for pair in pairs:
        old_layer = np.uint32(pair // n_states)
        state = np.uint32(pair - old_layer * n_states)
        state_class = np.uint32(classes[state])
        layer = layer_table[old_layer, state_class]
        if state_class & _TERMINAL:
            ended[layer, state_class] += arrivals[pair]
        else:
            target = np.uint32(layer * n_states + state)
            if mass[target] == 0:
                active[count] = target
                count += 1
            mass[target] += arrivals[pair]
        arrivals[pair] = 0
    return count
