"""Converts any way of choosing actions to a table over the states of an MDP."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from abstraction.model import graph
from abstraction.model.controller import Controller, get_policy_metadata
from abstraction.model.function import FunctionController
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.schedule import ActionSchedule
from abstraction.model.states import StateSpace
from abstraction.simulation.compatibility import find_differences
from abstraction.transforms.induced import iter_reachable_choices
from abstraction.utils.progress import progress_bar
from abstraction.utils.validation import validate_actions, validate_bool

CHUNK_SIZE = 2**14  # observations in one query


def tabulate(
    mdp: SparseMDP,
    policy: Controller | Callable[[Any], Any],
    progress: bool | None = None,
    *,
    batched: bool = False,
) -> TabularPolicy:
    """Return `policy` as a table over the states of `mdp`.

    Parameters
    ----------
    mdp : SparseMDP
        If `policy` has memory, it has the atoms of the automaton as labels.
    policy : Controller or callable
        Anything but a table is queried at the centre of each cell.
    progress : bool, optional
    batched : bool
        Whether a function takes n observations at once.

    Returns
    -------
    TabularPolicy

    Raises
    ------
    TypeError
        If `policy` is not callable.
    ValueError
        If it is for another environment, has memory but is no table, or takes an action that is
        not available in a state that it reaches.
    """
    validate_bool("batched", batched)
    if isinstance(policy, TabularPolicy) and policy.mdp is mdp:
        return policy
    if not callable(policy):
        raise TypeError(
            f"policy must be a Policy, a scheduler or a function of an observation, not {policy!r}"
        )
    if (source := get_policy_metadata(policy)) is not None:
        find_differences(source, mdp.source)
    if isinstance(policy, TabularPolicy):
        return _replace_unavailable_actions(mdp, _remap_policy(mdp, policy))
    if not isinstance(policy, Controller):
        policy = FunctionController(policy, mdp.source, batched)
    return _replace_unavailable_actions(mdp, _query_controller(mdp, policy, progress))


def map_states(states: StateSpace, other: StateSpace) -> np.ndarray:
    """For each of `states`, return the same state of `other`, or that of its centre."""
    find_differences(other.source, states.source)
    indices = np.full(len(states), -1)
    if states.grid == other.grid:
        indices = other.find_states(states)
    if states.start_state is not None:
        indices[states.start_state] = -1  # the two may start at different points
    for name, sink in other.sinks.items():
        indices[states.get_sink_mask(name) & (indices < 0)] = sink
    if len(unmatched := np.flatnonzero(indices < 0)):
        indices[unmatched] = other.locate(states.observations(unmatched).T)[0]
    return indices


def _query_controller(
    mdp: SparseMDP, controller: Controller, progress: bool | None
) -> TabularPolicy:
    if controller.has_memory:
        raise ValueError(
            "cannot tabulate a controller with memory that is not a Policy: evaluate it directly"
        )
    states = np.flatnonzero(~mdp.states.is_sink)
    chunks = np.split(states, range(CHUNK_SIZE, len(states), CHUNK_SIZE))
    centres = [np.ascontiguousarray(mdp.states.observations(chunk).T) for chunk in chunks]
    total = len(states) * (controller.horizon or 1)
    with progress_bar("tabulating", total, "states", progress) as bar:

        def query_table(step: int) -> np.ndarray:
            table = np.zeros(mdp.n_states, np.int32)
            for chunk, observations in zip(chunks, centres, strict=True):
                actions = controller.decide(observations, step)[0]
                table[chunk] = validate_actions(actions, len(chunk), mdp.source.actions)
                bar.update(len(chunk))
            return table

        actions, schedule = ActionSchedule.from_tables(
            map(query_table, range(controller.horizon or 1))
        )
    return TabularPolicy(
        mdp.states,
        actions,
        controller.horizon,
        None if controller.horizon is None else schedule,
        mdp=mdp,
        is_tabulated=True,
        origin=controller,
    )


def _remap_policy(mdp: SparseMDP, policy: TabularPolicy) -> TabularPolicy:
    indices = map_states(mdp.states, policy.states)
    rows = np.arange(policy.actions.size).reshape(policy.actions.shape)[..., indices]
    return replace(
        policy,
        states=mdp.states,
        actions=np.ascontiguousarray(policy.actions[..., indices]),
        switches=policy.switches and policy.switches.select(rows.ravel()),
        discount=None,
        notes=(),
        mdp=mdp,
        predictions={},
        values=None,
        guarantee=None,
    )


def _replace_unavailable_actions(mdp: SparseMDP, policy: TabularPolicy) -> TabularPolicy:
    """Replace unavailable actions in states that the policy never reaches, and refuse others."""
    if mdp.available.all():
        return policy
    states = np.arange(mdp.n_states)
    schedule = policy.switches
    if schedule is None and not policy.has_memory:
        policy_mask = policy.actions[:, None] == np.arange(mdp.n_actions)
        reached = np.flatnonzero(graph.find_reachable(mdp, policy_mask))
        _require_available(mdp, reached * mdp.n_actions + policy.actions[reached])
    else:
        for choices in iter_reachable_choices(mdp, policy):
            _require_available(mdp, choices)
    defaults = mdp.admissible_mask.argmax(axis=1).astype(np.int32)

    def replace_actions(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.where(mdp.available[states, actions], actions, defaults[states])

    if schedule is not None:
        entry_states = schedule.get_entry_states() % mdp.n_states
        schedule = schedule._replace(actions=replace_actions(entry_states, schedule.actions))
    return replace(policy, actions=replace_actions(states, policy.actions), switches=schedule)


def _require_available(mdp: SparseMDP, choices: np.ndarray) -> None:
    if len(unavailable := choices[~mdp.available.ravel()[choices]]):
        state, action = divmod(int(unavailable[0]), mdp.n_actions)
        raise ValueError(
            f"the policy reaches {mdp.states.observations(np.array([state]))[0].tolist()} and "
            f"takes action {action} ({mdp.source.actions[action]}), which is not available "
            f"there: it can take {np.flatnonzero(mdp.available[state]).tolist()}"
        )
