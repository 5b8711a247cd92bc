"""Conversion between policies and stormvogel schedulers."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import stormvogel

from abstraction.formats.stormvogel import get_state_mapping
from abstraction.formats.valuations import FIRST_SINK, decode_valuation, require_same_abstraction
from abstraction.logic.automaton import Automaton
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.solving.qualitative import keep_closest_choices
from abstraction.transforms.tabulation import map_states


def create_scheduler(
    policy: TabularPolicy, model: stormvogel.Model
) -> Callable[[stormvogel.State], stormvogel.Action]:
    """Return `policy` as a function from the states of `model` to its actions.

    Raises
    ------
    TypeError
        If `model` is not a stormvogel model.
    ValueError
        If it is of another abstraction, or lacks a label that the policy's memory reads.
    """
    if not isinstance(model, stormvogel.Model):
        raise TypeError(f"model must be the result of mdp.to_stormvogel(), not {model!r}")
    if policy.horizon is None and not policy.has_memory:
        return _StationaryScheduler(policy, model)
    return _HistoryScheduler(policy, model)


class _PolicyScheduler:
    """Accepts the states of a model, of its copies and of the partial models from `simulate`."""

    def __init__(self, policy: TabularPolicy, model: stormvogel.Model) -> None:
        space = policy.states
        self.policy = policy
        self.model = model
        self.actions = [stormvogel.Action(name) for name in space.source.actions]
        self.start_states = np.array([decode_valuation(space, model.initial_state)[0]])
        self.start_weights = np.ones(1)
        self.automaton_state = Automaton.initial_state
        if (mapping := getattr(model, "abstraction", None)) is not None:
            starts = np.flatnonzero(mapping.start)
            self.start_states = map_states(mapping.states, space)[starts]
            self.start_weights = mapping.start[starts]
            for name in policy.memory.automaton.atoms if policy.memory else ():
                if name in space.labels and name not in mapping.states.labels:
                    raise ValueError(
                        f'the model lacks the label "{name}", which the memory of the policy '
                        "reads: use policy.mdp.to_stormvogel()"
                    )

    def select_action(self, state: stormvogel.State, step: int) -> stormvogel.Action:
        index, status = decode_valuation(self.policy.states, state)
        if status >= FIRST_SINK:
            step = 0
        elif (memory := self.policy.memory) is not None:
            self.automaton_state = memory.read_state(self.automaton_state, index, step)
        if state.is_initial():  # It stands for all starts, so the most probable action is taken.
            actions = self.policy.get_actions(self.start_states, 0, self.automaton_state)
            return self.actions[np.bincount(actions, self.start_weights).argmax()]
        return self.actions[
            self.policy.get_actions(np.array([index]), step, self.automaton_state)[0]
        ]


class _StationaryScheduler(_PolicyScheduler, stormvogel.Scheduler):
    """A function of a state, and also a `Scheduler`, which `show` can draw."""

    def __call__(self, state: stormvogel.State) -> stormvogel.Action:
        return self.select_action(state, 0)

    get_action_at_state = __call__

    @cached_property
    def taken_actions(self) -> dict[stormvogel.State, stormvogel.Action]:
        return {state: self(state) for state in self.model.states}


class _HistoryScheduler(_PolicyScheduler):
    """Counts a step for each call. No transition leads to `init`, so a call there starts a run."""

    step = 0

    def __call__(self, state: stormvogel.State) -> stormvogel.Action:
        self.step += 1
        if state.is_initial():
            self.step = 0
            self.automaton_state = Automaton.initial_state
        return self.select_action(state, self.step)


def convert_stormvogel_scheduler(mdp: SparseMDP, source: object) -> TabularPolicy:
    """Convert a scheduler, or a result that has one, to a policy on the states of its model.

    Raises
    ------
    ValueError
        If there is no scheduler, or it is not for a model of `mdp`.
    """
    if isinstance(source, _PolicyScheduler):
        return source.policy
    scheduler = getattr(source, "scheduler", source)
    if not isinstance(scheduler, stormvogel.Scheduler):
        raise ValueError(
            f"this {type(source).__name__} has no scheduler: stormvogel gives one for an "
            "unbounded property of an MDP"
        )
    mapping = get_state_mapping(scheduler.model)
    require_same_abstraction(mdp.states, mapping.states)
    indices = {stormvogel.Action(name): index for index, name in enumerate(mdp.source.actions)}
    try:
        actions = np.array([indices[scheduler.taken_actions[s]] for s in scheduler.model.states])
    except KeyError as error:
        raise ValueError(
            f"the scheduler needs one of {list(indices)} for each state, and fails at {error}"
        ) from None
    states = map_states(mapping.states, mdp.states)
    action_mask = np.zeros(mdp.allowed.shape, bool)
    action_mask[states[mapping.state_indices[1:]], actions[1:]] = True
    starts = states[mapping.start > 0]
    starts = starts[~action_mask[starts].any(axis=1)]  # those that only `init` represents
    defaults = mdp.admissible_mask[starts].argmax(axis=1)
    action_mask[starts, np.where(mdp.available[starts, actions[0]], actions[0], defaults)] = True
    action_mask[mdp.states.is_sink] = np.arange(mdp.n_actions) == 0
    covered = np.flatnonzero(action_mask.any(axis=1))
    if np.count_nonzero(action_mask) > len(covered):
        # The copies of a state can break a tie differently. Keep an action that makes progress.
        action_mask = keep_closest_choices(mdp, action_mask, mdp.states.is_sink)
    return TabularPolicy(
        mdp.states.subset(covered), action_mask[covered].argmax(axis=1).astype(np.int32)
    )
