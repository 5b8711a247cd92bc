"""The search problems of a policy, which loses return, and of a shield, which loses actions."""

from typing import NamedTuple, Self

import numpy as np

from abstraction.compressing.objective import EpisodeObjective
from abstraction.compressing.search import SearchProblem
from abstraction.compressing.state_axes import StateAxes
from abstraction.compressing.tables import find_distinct_rows, split_by_memory
from abstraction.model.graph import find_reachable
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.utils.memory import require_bytes

MAX_POINTS = 2_000_000  # limits the number of step ranges
MAX_STEP_RANGES = 64
MAX_ACTION_SETS = 64  # of a shield's sets, the most frequent; single actions are always options
SIMULATED_STEPS = 1_000_000  # for each candidate
MAX_VISITS_PER_STATE = 500  # makes the simulation shorter on a small model
EPISODE_COUNT_LIMITS = (256, 50_000)
IMITATION_WEIGHT = 1e-4  # of another action than the policy's, relative to the mean regret
VALUE_TOLERANCE = 1e-9


class Layers(NamedTuple):
    """The automaton states and the ranges of steps that a tree can tell apart."""

    memories: np.ndarray
    first_steps: np.ndarray

    @classmethod
    def from_policy(cls, policy: TabularPolicy, state_count: int) -> Self:
        """Return layers whose step ranges shorten towards the horizon, where policies change."""
        tables = split_by_memory(policy)
        horizon = max(table.horizon or 1 for table in tables)
        count = np.clip(MAX_POINTS // max(state_count * len(tables), 1), 1, MAX_STEP_RANGES)
        steps_left = np.arange(1, horizon + 1)
        if horizon > count:
            steps_left = np.geomspace(horizon, 1, count, endpoint=False).round().astype(int)
        return cls(np.arange(len(tables)), np.unique(horizon - steps_left))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of automaton states and of step ranges."""
        return len(self.memories), len(self.first_steps)

    def tabulate(self, objective: EpisodeObjective) -> np.ndarray:
        """Return the layer for each automaton state of `objective` and each step."""
        ranges = np.searchsorted(self.first_steps, np.arange(objective.step_count), "right") - 1
        memories = np.arange(len(objective.reward_weights)) % len(self.memories)
        return memories[:, None] * len(self.first_steps) + ranges


def find_possible_states(mdp: SparseMDP, action_mask: np.ndarray) -> np.ndarray:
    """Return a mask with every non-terminal state that an episode can reach under `action_mask`.

    Enclosures list no further successors of a choice that may fail, so any state can follow it.
    They list one state for a cell that labels divide, which stands for all states of that cell.
    """
    states = mdp.states
    divided = np.flatnonzero(states.is_divided & ~states.is_sink & mdp.proved)
    first = states.find(states.keys[divided])

    def merge_within_cells(mask: np.ndarray) -> np.ndarray:
        merged = mask.copy()
        np.logical_or.at(merged, first, mask[divided])
        merged[divided] = merged[first]
        return merged

    reachable = find_reachable(mdp, merge_within_cells(action_mask), possible=True)
    if mdp.proved and (reachable & mdp.failed).any():
        return ~states.is_sink
    return merge_within_cells(reachable) & ~states.is_sink


def create_policy_problem(
    policy: TabularPolicy,
    mdp: SparseMDP,
    shield: TabularShield,
    states: np.ndarray,
    axes: StateAxes,
    layers: Layers,
) -> SearchProblem:
    """Return the problem on `states`, which `shield` can reach. Its options are the actions."""
    layer_count = int(np.prod(layers.shape))
    size = (
        8 * layer_count * (mdp.n_states * 4 + len(states) * (mdp.n_actions + len(axes.shape)) * 4)
    )
    require_bytes(size, f"a search in {layer_count:,} layers of the policy", "use fewer cells")
    objective = EpisodeObjective.from_policy(policy, mdp)
    layer_table = layers.tabulate(objective)
    permitted = shield.allowed[states]
    regrets, is_other = _compute_regrets(
        policy, shield, objective, states, layer_table, layer_count
    )
    imitation_loss = IMITATION_WEIGHT * regrets.mean() if regrets.any() else 1.0
    regrets += imitation_loss * is_other
    actions = np.zeros((layer_count, mdp.n_states), np.int8 if mdp.n_actions < 128 else np.int32)
    actions[:, states] = np.where(permitted, regrets, np.inf).argmin(axis=2)
    length = max(objective.simulate(actions, layer_table, EPISODE_COUNT_LIMITS[0])[1].sum(), 1)
    step_count = min(SIMULATED_STEPS, MAX_VISITS_PER_STATE * len(states) * layer_count)
    episode_count = int(np.clip(step_count / length, *EPISODE_COUNT_LIMITS))

    def measure(options: np.ndarray) -> tuple[float, np.ndarray]:
        actions[:, states] = options
        value, visits = objective.simulate(actions, layer_table, episode_count)
        visits = visits[:, states]
        deviates = np.take_along_axis(is_other, options[:, :, None], axis=2)[:, :, 0]
        return value - imitation_loss * visits[deviates].sum(), visits

    identity = np.eye(mdp.n_actions, dtype=bool)
    return SearchProblem(
        points=axes.get_points(states, layers.shape),
        permitted=permitted,
        regrets=regrets,
        find_reachable=lambda options: _find_reachable(mdp, states, identity, options),
        measure=measure,
        fixed=_find_conflicting_start(axes, states, permitted),
    )


def create_shield_problem(
    shield: TabularShield, mdp: SparseMDP | None, axes: StateAxes
) -> tuple[np.ndarray, np.ndarray, SearchProblem]:
    """Return the states that `shield` can reach, the sets that are options, and the problem."""
    if mdp is not None:
        states = np.flatnonzero(find_possible_states(mdp, shield.allowed))
    else:  # a run that starts in the winning region stays in it
        is_closed = shield.coverage == 1 and shield.risk is None
        states = np.flatnonzero((shield.sure | (not is_closed)) & ~shield.states.is_sink)
    distinct_sets, inverse = find_distinct_rows(shield.allowed[states])
    frequent = np.argsort(-np.bincount(inverse), kind="stable")[:MAX_ACTION_SETS]
    single_actions = np.eye(shield.allowed.shape[1], dtype=bool)
    action_sets = find_distinct_rows(np.r_[distinct_sets[frequent], single_actions])[0]
    is_subset = ~(action_sets & ~distinct_sets[:, None]).any(axis=2)
    # The loss is the fraction of the allowed actions that an option lacks.
    regrets = 1 - is_subset * action_sets.sum(axis=1) / distinct_sets.sum(axis=1, keepdims=True)
    permitted = is_subset[inverse]

    def find_reachable_states(options: np.ndarray) -> np.ndarray:
        if mdp is None:
            return np.ones(len(states), bool)
        return _find_reachable(mdp, states, action_sets, options)

    def measure(options: np.ndarray) -> tuple[float, np.ndarray]:
        kept = (1 - regrets[inverse, options[0]]) @ find_reachable_states(options)
        return float(kept), np.ones(options.shape)

    return (
        states,
        action_sets,
        SearchProblem(
            points=axes.get_points(states, ()),
            permitted=permitted,
            regrets=regrets[inverse][None],
            find_reachable=find_reachable_states,
            measure=measure,
            fixed=_find_conflicting_start(axes, states, permitted),
        ),
    )


def _find_reachable(
    mdp: SparseMDP, states: np.ndarray, action_sets: np.ndarray, options: np.ndarray
) -> np.ndarray:
    """Return which `states` are reachable if each may take its option of any layer."""
    action_mask = np.zeros((mdp.n_states, mdp.n_actions), bool)
    action_mask[states] = action_sets[options].any(axis=0)
    return find_possible_states(mdp, action_mask)[states]


def _find_conflicting_start(
    axes: StateAxes, states: np.ndarray, permitted: np.ndarray
) -> np.ndarray:
    """Return the mask of the start state if it cannot share an option with its cell."""
    is_start = states == axes.states.start_state
    cells = axes.states.cells[states]
    shares_cell = np.isin(cells, cells[is_start])
    return is_start & ~permitted[shares_cell].all(axis=0).any()


def _compute_regrets(
    policy: TabularPolicy,
    shield: TabularShield,
    objective: EpisodeObjective,
    states: np.ndarray,
    layer_table: np.ndarray,
    layer_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each action's regret, and whether it is not the policy's: (layers, states, actions).

    The regret is the value lost against the best allowed action, if the shielded policy decides
    afterwards. It is the mean over the steps of the layer.
    """
    mdp = objective.mdp
    tables = split_by_memory(policy)
    is_stationary = all(table.horizon is None for table in tables)
    is_stationary &= objective.automaton is None or objective.automaton.horizon is None
    active_memories = np.flatnonzero(objective.reward_weights).tolist()
    values = np.repeat(objective.truncated_values[:, None], mdp.n_states, axis=1)
    mean_values = np.zeros((len(values), layer_table[0].max() + 1, mdp.n_states))
    range_lengths = np.bincount(layer_table[0])
    last_steps = np.cumsum(range_lengths) - 1
    actions = {}
    is_other = np.zeros((layer_count, len(states), mdp.n_actions), bool)
    for step in reversed(range(objective.step_count)):
        step_range = layer_table[0, step]
        entry_values = objective.get_entry_values(values, step + 1)
        mean_values[:, step_range] += entry_values / range_lengths[step_range]
        previous_values = values
        values = values.copy()
        for memory in active_memories:
            table = tables[memory % len(tables)]
            if table.horizon or memory not in actions:
                own = table.get_actions(states, min(step, (table.horizon or 1) - 1))
                actions[memory] = shield.correct(states, own)
            if step == last_steps[step_range]:
                is_other[layer_table[memory, step]] = actions[memory][:, None] != range(
                    mdp.n_actions
                )
            values[memory, states] = objective.compute_q_values(
                memory, states, actions[memory], entry_values[memory]
            )
        if (
            is_stationary
            and step % 8 == 0
            and np.allclose(values, previous_values, VALUE_TOLERANCE, 0)
        ):
            mean_values[:, 0] += entry_values * (step / objective.step_count)
            break
    q_values = np.zeros(is_other.shape)
    for memory in active_memories:
        for step_range, layer in enumerate(np.unique(layer_table[memory])):
            for action in range(mdp.n_actions):
                q_values[layer, :, action] += objective.compute_q_values(
                    memory, states, action, mean_values[memory, step_range]
                )
    permitted = shield.allowed[states]
    regrets = np.where(permitted, q_values, -np.inf).max(axis=2, keepdims=True) - q_values
    return regrets * (permitted & (regrets > VALUE_TOLERANCE * abs(q_values))), is_other
