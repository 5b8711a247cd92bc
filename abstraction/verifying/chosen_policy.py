"""The policy that attains the bound on its side, as a table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from abstraction.logic.property import Property
from abstraction.model.labels import Label, evaluate_labels
from abstraction.model.policy import TabularPolicy
from abstraction.model.schedule import ActionSchedule
from abstraction.model.states import SINKS, StateKind, StateSpace, encode_keys
from abstraction.verifying.solution import Solution


def build_chosen_policy(
    solution: Solution, parsed: Property, labels: Mapping[str, Label]
) -> TabularPolicy:
    """Return the actions of `solution` as a policy for the property `parsed`.

    It has memory unless a single state of the automaton needs actions.
    """
    automaton = parsed.automaton
    log = solution.action_log
    horizon = solution.specification.horizon
    is_finite = automaton is None or automaton.is_decided_at_horizon
    has_memory = len(log.actions) > 1 or (horizon is not None and not is_finite)
    atoms = automaton.atoms if automaton else ()
    atom_labels = {name: labels[name] for name in atoms if name in labels}
    # A state for an unsafe part tells the policy that its memory must be given `unsafe`.
    states = _create_states(solution, atom_labels, has_memory and solution.may_continue_unsafe)
    cell_count = states.grid.n_cells

    row_count = automaton.n_states if automaton and has_memory else 1
    actions = np.zeros((row_count, len(states)), np.int32)
    changes = []
    for automaton_state, first_actions in log.actions.items():
        row = automaton_state if has_memory else 0
        actions[row, :cell_count] = first_actions
        for step, cells, new_actions in log.switches[automaton_state]:
            changes.append((step, row * len(states) + cells.astype(np.int64), new_actions))
    changes.sort(key=lambda change: change[0])
    switches = ActionSchedule.from_changes(actions.size, changes) if horizon else None
    if StateKind.UNSAFE_PART in states.kinds:
        rows = np.arange(actions.size).reshape(actions.shape)
        rows[:, -1] = rows[:, 0]
        actions = actions.ravel()[rows]
        switches = switches and switches.select(rows.ravel())
    return TabularPolicy(
        states,
        actions if has_memory else actions[0],
        None if has_memory else horizon or None,
        switches,
        property=parsed.text,
        automaton=automaton,
    )


def _create_states(
    solution: Solution, labels: Mapping[str, Label], has_unsafe_part: bool
) -> StateSpace:
    """A state for each cell, the sinks, and optionally the unsafe part of cell 0."""
    grid = solution.system.grid
    source = solution.system.simulator.source
    cells = np.arange(grid.n_cells)
    kinds = np.array([*range(len(SINKS)), *[StateKind.UNSAFE_PART] * has_unsafe_part])
    keys = np.r_[
        encode_keys(grid, np.full(len(cells), StateKind.CELL), cells), encode_keys(grid, kinds, 0)
    ]
    if not labels:
        return StateSpace(source, grid, keys)
    label_values = np.pad(
        evaluate_labels(labels, source, grid.centres(cells)), [(0, len(kinds)), (0, 0)]
    )
    labels = {name: replace(label, is_determined=False) for name, label in labels.items()}
    return StateSpace(source, grid, keys, None, labels, label_values)
