"""Builds the automaton of a path formula by formula progression.

A state is the formula that the rest of the trace must satisfy, in disjunctive normal form over
obligations: temporal subformulas with their remaining step bounds.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from abstraction.logic.automaton import (
    MAX_ATOMS,
    MAX_STATES,
    SATISFIED,
    UNDECIDED,
    VIOLATED,
    Automaton,
)
from abstraction.logic.minimization import minimize_automaton
from abstraction.logic.normal_form import (
    Formula,
    classify_safety,
    iter_subformulas,
    normalize_formula,
)
from abstraction.logic.syntax import AutomatonTooLargeError, Node, format_bounds

MAX_OPERATIONS = 1_500_000  # on clauses; bounds the time until a large automaton is refused
MAX_DESCRIPTION_LENGTH = 200


class _Obligation(NamedTuple):
    """`formula` must hold from the next letter on, with these bounds in place of its own."""

    formula: Formula
    lower: int
    upper: int | None
    expires: bool = False  # whether the horizon is its upper bound


type _Clause = frozenset[_Obligation]  # a conjunction
type _State = frozenset[_Clause]  # a disjunction
type _Successors = dict[_State, int]  # to each state, the set of letters as a bit mask

_TRUE: _State = frozenset({frozenset()})
_FALSE: _State = frozenset()


def build_automaton(path: Node, atom_descriptions: Mapping[str, str]) -> Automaton:
    """Build the minimal automaton of a co-safe or safety formula.

    Parameters
    ----------
    path : Node
        A path formula over labels.
    atom_descriptions : mapping of str to str
        Text to show in place of some label names, in the descriptions of the states.

    Returns
    -------
    Automaton

    Raises
    ------
    UnsupportedFormulaError
        If `path` is in neither class, has more than `MAX_ATOMS` atoms, or has more than
        `MAX_STATES` states before minimisation.
    """
    formula = normalize_formula(path)
    is_safety = classify_safety(formula)
    progression = _Progression(formula, atom_descriptions)
    states = [progression.create_initial_state(formula)]
    indices = {states[0]: 0}

    def get_index(state: _State) -> int:
        if state not in indices:
            if len(states) == MAX_STATES:
                raise _make_size_error()
            indices[state] = len(states)
            states.append(state)
        return indices[state]

    rows = []
    expiry = []
    for state in states:  # grows during the iteration
        successors = progression.progress_state(state)
        rows.append({get_index(successor): letters for successor, letters in successors.items()})
        expiry.append(get_index(progression.expire_state(state)))
    transitions = np.empty((len(states), progression.n_letters), np.int32)
    for row, targets in zip(transitions, rows, strict=True):
        for index, letters in targets.items():
            row[progression.unpack_letters(letters)] = index
    verdicts = [{_TRUE: SATISFIED, _FALSE: VIOLATED}.get(state, UNDECIDED) for state in states]
    terminal_letters = map(progression.find_terminal_letters, states)
    return minimize_automaton(
        Automaton(
            progression.atoms,
            transitions,
            progression.horizon,
            np.array(expiry, np.int32),
            np.array(verdicts, np.int8),
            np.array([progression.unpack_letters(letters) for letters in terminal_letters]),
            is_safety,
            tuple(map(progression.describe_state, states)),
        )
    )


def _make_size_error() -> AutomatonTooLargeError:
    return AutomatonTooLargeError(
        f"its automaton exceeds the size limit ({MAX_STATES:,} states, or {MAX_OPERATIONS:,} "
        "operations to build it). Each step of a nested bound needs a state, and only the largest "
        "outermost bound needs none: use smaller nested bounds or fewer temporal operators"
    )


def _implies(first: _Obligation, second: _Obligation) -> bool:
    """Return whether `first` implies `second` by its step bounds alone."""
    if first.formula is not second.formula or first.expires != second.expires:
        return False
    if first.upper is None or second.upper is None or first.lower != second.lower:
        return first == second
    if first.formula.operator == "U":
        return first.upper <= second.upper
    return first.upper >= second.upper


class _Progression:
    def __init__(self, formula: Formula, atom_descriptions: Mapping[str, str]) -> None:
        subformulas = list(iter_subformulas(formula))
        self.atoms = tuple(dict.fromkeys(f.name for f in subformulas if f.is_literal))
        if len(self.atoms) > MAX_ATOMS:
            raise AutomatonTooLargeError(
                f"it has {len(self.atoms)} atoms, and the size limit is {MAX_ATOMS}: "
                "combine some into one label"
            )
        self.atom_descriptions = atom_descriptions
        self.n_letters = 2 ** len(self.atoms)
        self.all_letters = (1 << self.n_letters) - 1
        self.atom_letters = {
            name: sum(1 << letter for letter in range(self.n_letters) if letter >> bit & 1)
            for bit, name in enumerate(self.atoms)
        }
        outermost = iter_subformulas(formula, outermost_only=True)
        self.horizon = max((f.upper for f in outermost if f.upper is not None), default=None)
        self.operation_count = 0
        self.successor_cache: dict[_Obligation, _Successors] = {}
        self.terminal_cache: dict[Formula, int] = {}
        self.description_cache: dict[Formula, str] = {}

    def unpack_letters(self, letters: int) -> np.ndarray:
        packed = np.frombuffer(letters.to_bytes(self.n_letters // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=self.n_letters, bitorder="little").view(bool)

    def create_initial_state(self, formula: Formula) -> _State:
        if formula.operator in ("&", "|"):
            combine = self._conjoin if formula.operator == "&" else self._disjoin
            return reduce(combine, map(self.create_initial_state, formula.operands))
        if formula.upper is not None and formula.upper == self.horizon:
            return frozenset({frozenset({_Obligation(formula, formula.lower, None, True)})})
        return self._require(formula)

    def progress_state(self, state: _State) -> _Successors:
        successors = {_FALSE: self.all_letters}
        for clause in state:
            conjunction = {_TRUE: self.all_letters}
            for obligation in clause:
                conjunction = self._combine("&", conjunction, self._progress(obligation))
            successors = self._combine("|", successors, conjunction)
        return successors

    def expire_state(self, state: _State) -> _State:
        """Return `state` after the horizon: a pending U has failed, and a pending R has held."""
        return self._remove_implied_clauses(
            frozenset(obligation for obligation in clause if not obligation.expires)
            for clause in state
            if not any(o.expires and o.formula.operator == "U" for o in clause)
        )

    def find_terminal_letters(self, state: _State) -> int:
        """Return the letters whose infinite repetition satisfies `state`."""
        letters = 0
        for clause in state:
            masks = (self._evaluate_constant(o.formula, o.lower) for o in clause)
            letters |= reduce(int.__and__, masks, self.all_letters)
        return letters

    def _evaluate_constant(self, formula: Formula, lower: int) -> int:
        """On a constant trace all suffixes are equal, so only a positive lower bound matters."""
        if formula.operator == "true":
            return self.all_letters
        if formula.operator == "false":
            return 0
        if formula.is_literal:
            letters = self.atom_letters[formula.name]
            return letters if formula.operator == "atom" else self.all_letters ^ letters
        for operand in formula.operands:
            if operand not in self.terminal_cache:
                self.terminal_cache[operand] = self._evaluate_constant(operand, operand.lower)
        masks = [self.terminal_cache[operand] for operand in formula.operands]
        if formula.operator in ("U", "R") and not lower:
            return masks[1]
        return reduce(int.__and__ if formula.operator in ("&", "U") else int.__or__, masks)

    def _require(self, formula: Formula) -> _State:
        if formula.operator in ("true", "false"):
            return _TRUE if formula.operator == "true" else _FALSE
        return frozenset({frozenset({_Obligation(formula, formula.lower, formula.upper)})})

    def _progress(self, obligation: _Obligation) -> _Successors:
        if obligation not in self.successor_cache:
            self.successor_cache[obligation] = self._compute_successors(obligation)
        return self.successor_cache[obligation]

    def _compute_successors(self, obligation: _Obligation) -> _Successors:
        formula, lower, upper, expires = obligation
        if not formula.operands:
            letters = self._evaluate_constant(formula, 0)
            outcomes = {_TRUE: letters, _FALSE: self.all_letters ^ letters}
            return {state: mask for state, mask in outcomes.items() if mask}
        if formula.operator == "X":
            return {self._require(formula.operands[0]): self.all_letters}
        operands = [self._progress(_Obligation(f, f.lower, f.upper)) for f in formula.operands]
        if formula.operator in ("&", "|"):
            return reduce(lambda x, y: self._combine(formula.operator, x, y), operands)
        left, right = operands
        if upper == 0:
            return right
        later = _Obligation(formula, max(lower - 1, 0), upper and upper - 1, expires)
        inner, outer = ("&", "|") if formula.operator == "U" else ("|", "&")
        postponed = self._combine(inner, left, {frozenset({frozenset({later})}): self.all_letters})
        return postponed if lower else self._combine(outer, right, postponed)

    def _combine(self, operator: str, first: _Successors, second: _Successors) -> _Successors:
        combine = self._conjoin if operator == "&" else self._disjoin
        self._count_operations(len(first) * len(second))
        result: _Successors = {}
        for first_state, first_letters in first.items():
            for second_state, second_letters in second.items():
                if letters := first_letters & second_letters:
                    state = combine(first_state, second_state)
                    result[state] = result.get(state, 0) | letters
        return result

    def _conjoin(self, first: _State, second: _State) -> _State:
        if _TRUE in (first, second):
            return second if first == _TRUE else first
        self._count_operations(len(first) * len(second))
        return self._remove_implied_clauses(
            self._merge_clauses(x, y) for x in first for y in second
        )

    def _disjoin(self, first: _State, second: _State) -> _State:
        return self._remove_implied_clauses(first | second) if first and second else first or second

    def _merge_clauses(self, first: _Clause, second: _Clause) -> _Clause:
        self._count_operations(len(first) * len(second))
        first = frozenset(x for x in first if not any(_implies(y, x) for y in second))
        return first.union(y for y in second if not any(_implies(x, y) for x in first))

    def _remove_implied_clauses(self, clauses: Iterable[_Clause]) -> _State:
        """Drop each clause that implies another one, which leaves the disjunction equivalent."""
        distinct = set(clauses)
        self._count_operations(sum(map(len, distinct)) * len(distinct))
        return frozenset(
            clause
            for clause in distinct
            if not any(
                other is not clause and all(any(_implies(x, y) for x in clause) for y in other)
                for other in distinct
            )
        )

    def _count_operations(self, count: int) -> None:
        self.operation_count += count
        if self.operation_count > MAX_OPERATIONS:
            raise _make_size_error()

    def describe_state(self, state: _State) -> str:
        if state in (_TRUE, _FALSE):
            return "true" if state else "false"
        needs_parentheses = sum(map(len, state)) > 1
        clauses = []
        for clause in state:
            texts = (
                self._describe(o.formula, o.lower, self.horizon if o.expires else o.upper)
                for o in clause
            )
            clauses.append(" & ".join(sorted(_wrap(t) if needs_parentheses else t for t in texts)))
        return _truncate(" | ".join(sorted(clauses)))

    def _describe(self, formula: Formula, lower: int, upper: int | None) -> str:
        if formula.is_literal:
            text = self.atom_descriptions.get(formula.name, f'"{formula.name}"')
            return text if formula.operator == "atom" else f"!{text}"
        for operand in formula.operands:
            if operand not in self.description_cache:
                text = self._describe(operand, operand.lower, operand.upper)
                self.description_cache[operand] = (
                    f"({_truncate(text)})" if operand.operands else text
                )
        operands = [self.description_cache[operand] for operand in formula.operands]
        if formula.operator in ("&", "|"):
            return f" {formula.operator} ".join(operands)
        operator = formula.operator
        if operands and (operator, operands[0]) in (("U", "true"), ("R", "false")):
            operator = "F" if operator == "U" else "G"
            del operands[0]
        return " ".join([*operands[:-1], operator + format_bounds(lower, upper), *operands[-1:]])


def _wrap(text: str) -> str:
    return f"({text})" if " " in text else text


def _truncate(text: str) -> str:
    return text if len(text) <= MAX_DESCRIPTION_LENGTH else text[:MAX_DESCRIPTION_LENGTH] + "…"
