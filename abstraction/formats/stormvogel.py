"""An MDP as a stormvogel model, on which checking, simulation and `ModelEnv` all agree."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple
from uuid import UUID, uuid4

import numpy as np
from scipy.sparse import csr_array
from stormvogel import model as sv

from abstraction.formats.entry_rewards import (
    RewardStateSplit,
    build_split_matrix,
    split_states_by_reward,
)
from abstraction.formats.explicit import ExportableMDP
from abstraction.formats.reward_guard import GuardedRewards
from abstraction.formats.starts import compute_first_step_weights, holds_at_start
from abstraction.formats.valuations import INIT, Variable, get_variables
from abstraction.model.graph import has_cycle
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.mdp import SparseMDP
from abstraction.model.rewards import REWARD_NAMES, get_reward_bounds
from abstraction.model.states import SINKS, StateSpace
from abstraction.utils import memory
from abstraction.utils.names import make_unique_name

MAX_STATES = 3_000_000
MAX_TRANSITIONS = 50_000_000
BYTES_PER_STATE = 900
BYTES_PER_CHOICE = 350
BYTES_PER_TRANSITION = 80
BYTES_PER_INTERVAL = 240

type Branches = dict[sv.Action, dict[sv.State, float | sv.Interval]]


@dataclass(frozen=True, eq=False)
class StateMapping:
    """The relation between the states of a model and of an abstraction: `model.abstraction`.

    State 0 is `init`, and the `copies` follow. Then comes an end state for each sink that is
    reached: the sink's own copies carry its reward, and lead there. Last comes a duplicate of each
    copy that has only self-loops, which stormvogel would treat as terminal. The two form a cycle.
    """

    states: StateSpace
    start: np.ndarray  # the abstraction's initial distribution
    copies: RewardStateSplit
    state_indices: np.ndarray  # (model states,): the abstraction's state, or −1 for several starts
    admissible_mask: np.ndarray  # the abstraction's
    duplicated_copies: np.ndarray

    def __deepcopy__(self, _: object) -> "StateMapping":
        return self

    @property
    def ends(self) -> slice:
        """The end states."""
        stop = len(self.state_indices) - len(self.duplicated_copies)
        return slice(1 + len(self.copies.rewards), stop)


class _Rows(NamedTuple):
    """Choices with their probabilities, or intervals, of entering each copy."""

    matrix: csr_array  # the probabilities, or their upper bounds
    lower: np.ndarray | None = None  # of each entry of `matrix`

    def get_values(self, entries: slice) -> list[float] | list[sv.Interval]:
        """Return some entries as stormvogel's values."""
        values = self.matrix.data[entries].tolist()
        if self.lower is None:
            return values
        return list(map(sv.Interval, self.lower[entries].tolist(), values))


def get_state_mapping(model: sv.Model) -> StateMapping:
    """Return `model.abstraction`. Raises `ValueError` if it is missing or out of date."""
    mapping = getattr(model, "abstraction", None)
    if not isinstance(mapping, StateMapping) or len(mapping.state_indices) != len(model.states):
        raise ValueError("this model is not one that mdp.to_stormvogel() gave, or it has changed")
    return mapping


def to_stormvogel(mdp: ExportableMDP, reward: str | None = None) -> sv.Model:
    """Convert the part of an MDP or an interval MDP that the start reaches.

    Parameters
    ----------
    mdp : SparseMDP or IntervalMDP
    reward : str, optional
        The one reward structure: "reward", "cost" or "gain". For an interval MDP whose rewards are
        not exact, append "_lower" or "_upper". By default the model has none.

    Returns
    -------
    stormvogel.Model

    Raises
    ------
    ValueError
        If `reward` is unknown or stormvogel cannot represent it, the intervals contain no
        distribution, or the model is too large.
    """
    if isinstance(mdp, IntervalMDP):
        return _convert_intervals(mdp, reward)
    _validate_reward_name(reward, REWARD_NAMES)
    sign = -1 if reward == "cost" else 1
    if reward is None:
        mdp = replace(mdp, rewards=np.zeros_like(mdp.rewards))
    elif reward != "reward" and (sign * mdp.rewards).min() < 0:
        mdp = replace(mdp, rewards=np.where(sign * mdp.rewards < 0, 0, mdp.rewards))
    split = split_states_by_reward(mdp)
    _require_capacity(mdp, split, BYTES_PER_TRANSITION)
    matrix = build_split_matrix(mdp, split)
    first_step = _Rows(compute_first_step_weights(mdp) @ matrix)
    return _create_model(mdp, split, _Rows(matrix), first_step, reward, sign)


def _convert_intervals(intervals: IntervalMDP, reward: str | None) -> sv.Model:
    intervals.validate()  # neither stormvogel nor Storm does
    rewards = get_reward_bounds(intervals, REWARD_NAMES)
    _validate_reward_name(reward, tuple(rewards))
    choice_rewards = np.zeros(intervals.allowed.size) if reward is None else rewards[reward]
    # An MDP with the same graph. Its "probabilities" number the transitions from 1.
    mdp = SparseMDP(
        intervals.states,
        intervals.indptr,
        intervals.successors,
        np.arange(1.0, intervals.n_transitions + 1),
        np.repeat(choice_rewards, np.diff(intervals.indptr)),
        intervals.start_upper / intervals.start_upper.sum(),
        intervals.allowed,
        intervals.labels,
    )
    split = split_states_by_reward(mdp)
    if not split.is_exact:
        raise ValueError(
            f"stormvogel has only state rewards, and {reward!r} takes too many values on the "
            "transitions into one state: omit `reward`, or export .umb for Storm"
        )
    _require_capacity(mdp, split, BYTES_PER_INTERVAL)
    lower = build_split_matrix(mdp, split)
    entries = lower.data.astype(np.int64) - 1
    upper = lower.copy()
    lower.data = intervals.lower[entries]
    upper.data = intervals.upper[entries]
    rows = _Rows(upper, lower.data.copy())
    first_lower = compute_first_step_weights(mdp, intervals.start_lower) @ lower
    first_upper = compute_first_step_weights(mdp, intervals.start_upper) @ upper
    first_upper.data = np.minimum(first_upper.data, 1)
    first_step = _Rows(first_upper, np.minimum(first_lower.toarray()[first_upper.nonzero()], 1))
    return _create_model(mdp, split, rows, first_step, reward, 1)


def _validate_reward_name(reward: str | None, names: tuple[str, ...]) -> None:
    if reward is not None and reward not in names:
        raise ValueError(f"reward must be one of {', '.join(map(repr, names))}, not {reward!r}")


def _require_capacity(mdp: SparseMDP, split: RewardStateSplit, bytes_per_transition: int) -> None:
    copy_counts = np.diff(split.offsets)
    state_count = int(copy_counts.sum())
    degrees = np.add.reduceat(mdp.probabilities > 0, mdp.indptr[: -1 : mdp.n_actions], dtype=int)
    transition_count = int(copy_counts @ degrees)
    subject = f"a stormvogel model of {state_count:,} states and {transition_count:,} transitions"
    advice = "check it with mdp.check or export it to a file, or use the coarse grid"
    if state_count > MAX_STATES or transition_count > MAX_TRANSITIONS:
        raise memory.TooLargeError(
            f"{subject} is past the limit for Python objects ({MAX_STATES:,} and "
            f"{MAX_TRANSITIONS:,}): {advice}"
        )
    per_state = BYTES_PER_STATE + mdp.n_actions * BYTES_PER_CHOICE
    required = state_count * per_state + transition_count * bytes_per_transition
    memory.require_bytes(required, subject, advice)


def _create_model(
    mdp: SparseMDP,
    split: RewardStateSplit,
    rows: _Rows,
    first_step: _Rows,
    reward: str | None,
    reward_sign: int,
) -> sv.Model:
    mapping = _create_state_mapping(mdp, split, rows.matrix)
    rewards = np.zeros(len(mapping.state_indices))
    rewards[1 : mapping.ends.start] += reward_sign * split.rewards
    rewards[mapping.ends.stop :] = rewards[1 + mapping.duplicated_copies]
    is_chain = mdp.n_actions == 1 and rows.lower is None  # stormvogel refuses an interval DTMC
    actions = [sv.Action(None if is_chain else name) for name in mdp.source.actions]

    with _disable_garbage_collection():
        model = (sv.new_dtmc if is_chain else sv.new_mdp)(create_initial_state=False)
        model.abstraction = mapping
        first_id = uuid4().int >> 32 << 32
        states = [sv.State(model, UUID(int=first_id + i)) for i in range(len(rewards))]
        model.states = states
        model.state_valuations = dict(zip(states, _iter_valuations(mapping), strict=True))
        model.transitions = _create_transitions(mdp, mapping, rows, first_step, states, actions)
        for name, mask in _get_labels(mdp, mapping).items():
            model.state_labels[name] = {states[i] for i in np.flatnonzero(mask).tolist()}
        if reward is not None:
            running = split.reached & ~mdp.states.is_sink
            has_negative_cycle = bool(rewards.min() < 0) and has_cycle(mdp, running)
            values = dict(zip(states, rewards.tolist(), strict=True))
            model.rewards.append(GuardedRewards(reward, model, values, has_negative_cycle))
    return model


def _create_state_mapping(
    mdp: SparseMDP, split: RewardStateSplit, matrix: csr_array
) -> StateMapping:
    starts = np.flatnonzero(mdp.start)
    copy_states = split.state_indices
    ends = np.flatnonzero(split.reached & mdp.states.is_sink)
    if not mdp.available[split.reached].all(axis=1).any():
        ends = np.array([mdp.states.sinks["done"]])  # unreached, but it has all actions
    offsets = matrix.indptr[:: mdp.n_actions]
    sources = np.flatnonzero(np.diff(offsets))
    first_targets = np.minimum.reduceat(matrix.indices, offsets[sources])
    last_targets = np.maximum.reduceat(matrix.indices, offsets[sources])
    only_loops = (first_targets == last_targets) & (copy_states[first_targets] == sources)
    duplicated = first_targets[only_loops]
    init = starts[0] if len(starts) == 1 else -1
    state_indices = np.r_[init, copy_states, ends, copy_states[duplicated]]
    return StateMapping(
        mdp.states, mdp.start, split, state_indices, mdp.admissible_mask, duplicated
    )


def _iter_valuations(mapping: StateMapping) -> Iterator[dict[sv.Variable, int]]:
    states = mapping.state_indices
    offsets = mapping.copies.offsets
    ends = mapping.ends
    variables = get_variables(mapping.states, mapping.start, states)
    status = variables[len(mapping.states.grid.axes)].values
    status[ends] += len(SINKS)
    status[0] = INIT
    copy = np.zeros(len(states), int)
    copy[1 : ends.start] = np.arange(ends.start - 1) - offsets[states[1 : ends.start]]
    copy[ends.stop :] = np.diff(offsets)[states[ends.stop :]]
    copy[1:] += status[1:] == INIT  # the start, when a trajectory returns to it
    name = make_unique_name("paid", mapping.states.grid.names)
    variables.append(Variable(name, int(copy.max()), copy))
    declared = [sv.Variable(each.name, sv.IntDomain(0, each.maximum)) for each in variables]
    rows = zip(*(each.values.tolist() for each in variables), strict=True)
    return (dict(zip(declared, row, strict=True)) for row in rows)


def _create_transitions(
    mdp: SparseMDP,
    mapping: StateMapping,
    rows: _Rows,
    first_step: _Rows,
    states: list[sv.State],
    actions: list[sv.Action],
) -> dict[sv.State, sv.Choices]:
    state_indices = mapping.state_indices.tolist()
    copies = np.fromiter(states[1:], object, len(states) - 1)
    certain = 1.0 if rows.lower is None else sv.Interval(1.0, 1.0)

    def get_branches(rows: _Rows, first_row: int) -> Branches:
        offsets = rows.matrix.indptr[first_row : first_row + len(actions) + 1].tolist()
        base = offsets[0]
        targets = copies[rows.matrix.indices[base : offsets[-1]]].tolist()
        values = rows.get_values(slice(base, offsets[-1]))
        return {
            action: dict(
                zip(targets[a - base : b - base], values[a - base : b - base], strict=True)
            )
            for action, a, b in zip(actions, offsets, offsets[1:], strict=False)
            if a < b
        }

    def create_choices(branches: Branches) -> sv.Choices:
        return sv.Choices({action: sv.Distribution(dict(x)) for action, x in branches.items()})

    # `ModelEnv` numbers actions as they first appear, so a state that has them all goes first.
    is_complete = mdp.available.all(axis=1)[mapping.state_indices] & (mapping.state_indices >= 0)
    first = 0 if mdp.available[mdp.start > 0].any(axis=0).all() else is_complete.argmax()
    transitions: dict[sv.State, sv.Choices] = dict.fromkeys([states[first]])
    transitions[states[0]] = create_choices(get_branches(first_step, 0))
    ends = dict(zip(state_indices[mapping.ends], states[mapping.ends], strict=True))
    previous_index = None
    for state, index in zip(states[1:], state_indices[1:], strict=True):
        if index in ends:
            branches: Branches = {action: {ends[index]: certain} for action in actions}
        elif index != previous_index:
            branches = get_branches(rows, index * len(actions))
        transitions[state] = create_choices(branches)
        previous_index = index
    duplicates = states[mapping.ends.stop :]
    for copy, duplicate in zip(copies[mapping.duplicated_copies], duplicates, strict=True):
        branches = {action: {duplicate: certain} for action in transitions[duplicate].actions}
        transitions[copy] = create_choices(branches)
    return transitions


def _get_labels(mdp: SparseMDP, mapping: StateMapping) -> dict[str, np.ndarray]:
    init, end = np.zeros((2, len(mapping.state_indices)), bool)
    init[0] = end[mapping.ends] = True
    labels = {
        name: np.r_[holds_at_start(mdp, name), mask[mapping.state_indices[1:]]]
        for name, mask in mdp.labels.items()
    }
    return {"init": init} | labels | {"end": end}


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """The collector would traverse the millions of new objects repeatedly, and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
