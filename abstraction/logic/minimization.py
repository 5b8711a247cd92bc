"""Minimises automata by partition refinement."""

from dataclasses import replace

import numpy as np

from abstraction.logic.automaton import SATISFIED, UNDECIDED, VIOLATED, Automaton


def minimize_automaton(automaton: Automaton) -> Automaton:
    """Decide the states whose verdict is inevitable, and merge equivalent states.

    Parameters
    ----------
    automaton : Automaton
        Its expiry is treated as one more letter.

    Returns
    -------
    Automaton
        Its states are numbered in breadth-first order, so that equal formulas give equal tables.
    """
    columns = np.ascontiguousarray(automaton.transitions.T)
    distinct_letters = np.unique(_number_rows(columns), return_index=True)[1]
    successors = np.c_[automaton.transitions[:, np.sort(distinct_letters)], automaton.expiry]
    verdicts = _propagate_verdicts(automaton, successors)
    terminal_verdicts = automaton.terminal_verdicts
    blocks = _number_rows(np.c_[verdicts, np.packbits(terminal_verdicts, axis=1)])
    while (refined := _number_rows(np.c_[blocks, blocks[successors]])).max() > blocks.max():
        blocks = refined

    # The shortest description in a block represents it.
    representatives: dict[int, int] = {}
    for state in sorted(range(len(blocks)), key=lambda s: len(automaton.descriptions[s])):
        representatives.setdefault(blocks[state], state)
    order = [blocks[0]]
    indices = np.full(len(representatives), -1, np.int32)
    indices[blocks[0]] = 0
    for block in order:  # grows during the iteration
        for target in dict.fromkeys(blocks[successors[representatives[block]]].tolist()):
            if indices[target] < 0:
                indices[target] = len(order)
                order.append(target)
    kept = [representatives[block] for block in order]
    names = {SATISFIED: "true", VIOLATED: "false"}
    return replace(
        automaton,
        transitions=indices[blocks[automaton.transitions[kept]]],
        expiry=indices[blocks[automaton.expiry[kept]]],
        verdicts=verdicts[kept],
        terminal_verdicts=terminal_verdicts[kept],
        descriptions=tuple(names.get(verdicts[s], automaton.descriptions[s]) for s in kept),
    )


def _number_rows(table: np.ndarray) -> np.ndarray:
    """Return a number for each row, such that exactly the equal rows have equal numbers."""
    rows = np.ascontiguousarray(table)
    keys = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    return np.unique(keys, return_inverse=True)[1]


def _propagate_verdicts(automaton: Automaton, successors: np.ndarray) -> np.ndarray:
    """Return the verdicts, extended to the states from which all traces have the same one."""
    verdicts = automaton.verdicts.copy()
    # An infinite undecided trace has the verdict `default`. The other needs a finite witness.
    default, witnessed = (SATISFIED, VIOLATED) if automaton.is_safety else (VIOLATED, SATISFIED)
    can_reach = verdicts == witnessed
    while (extended := can_reach | can_reach[successors].any(axis=1)).sum() > can_reach.sum():
        can_reach = extended
    verdicts[~can_reach] = default
    never_expires = automaton.expiry == np.arange(len(verdicts))
    while True:
        is_witnessed = (verdicts == witnessed)[successors]
        is_inevitable = is_witnessed[:, :-1].all(axis=1) & (is_witnessed[:, -1] | never_expires)
        if not (is_inevitable := is_inevitable & (verdicts == UNDECIDED)).any():
            return verdicts
        verdicts[is_inevitable] = witnessed
