import numpy as np
import pytest

from abstraction.logic.automaton import SATISFIED, UNDECIDED, VIOLATED, Automaton
from abstraction.logic.property import parse_property
from abstraction.logic.syntax import UnsupportedFormulaError
from tests.formulas import format_formula, generate_formula, holds_on_lasso

ATOMS = ["a", "b", "c"]


def build_automaton(path):
    return parse_property(f"P=? [{path}]", ["x"]).automaton


def run_automaton(automaton, trace):
    """Return the last state and the last letter."""
    state = automaton.initial_state
    for step, labels in enumerate(trace):
        letter = automaton.encode_letters({name: [name in labels] for name in ATOMS})[0]
        state = automaton.step(state, letter, step)
    return state, letter


@pytest.mark.parametrize("is_safety", [False, True])
def test_verdicts_equal_those_of_an_independent_monitor(is_safety):
    rng = np.random.default_rng(is_safety)
    verdict_counts = dict.fromkeys([SATISFIED, VIOLATED, UNDECIDED], 0)
    for _ in range(150):
        formula = generate_formula(rng, ATOMS, 3, is_safety)
        automaton = build_automaton(format_formula(formula))
        for length in rng.integers(1, 8, 8):
            trace = [{name for name in ATOMS if rng.random() < 0.5} for _ in range(length)]
            terminal_verdict = automaton.get_final_verdicts(*run_automaton(automaton, trace), True)
            assert terminal_verdict == holds_on_lasso(formula, trace, length - 1), (formula, trace)

            loop_start = int(rng.integers(length))
            expected = holds_on_lasso(formula, trace, loop_start)
            prefix_verdict = automaton.get_final_verdicts(*run_automaton(automaton, trace), False)
            assert prefix_verdict in (UNDECIDED, expected), (formula, trace)
            verdict_counts[int(prefix_verdict)] += 1
            state, _ = run_automaton(automaton, trace + trace[loop_start:] * 18)
            assert automaton.accepts(automaton.verdicts[state]) == expected, (formula, trace)
    assert min(verdict_counts.values()) > 50


@pytest.mark.parametrize(
    ("path", "n_states", "horizon", "is_decided_at_horizon"),
    [
        ('F "a"', 2, None, False),
        ('(F "a") | F F "a"', 2, None, False),
        ('(X "a") | X !"a"', 1, None, False),
        ('!"b" U<=100000 "a"', 3, 100_000, True),
        ('G<7 "a"', 3, 6, True),
        ('!"c" U<=60 ("a" & F "b")', 4, 60, False),
        ('(G<=60 !"c") & F<=60 "a"', 4, 60, True),
        ('G ("a" => F<=10 "b")', 12, None, False),
        ('F<=60 ("a" & F<=200 "b")', 403, 60, False),
    ],
)
def test_automata_are_minimal(path, n_states, horizon, is_decided_at_horizon):
    automaton = build_automaton(path)
    assert (automaton.n_states, automaton.horizon) == (n_states, horizon)
    assert automaton.is_decided_at_horizon == is_decided_at_horizon


def test_outermost_bound_does_not_limit_nested_operators():
    automaton = build_automaton('F<=1 ("a" & F "b")')
    in_time, _ = run_automaton(automaton, [set(), {"a"}, set(), set(), {"b"}])
    too_late, _ = run_automaton(automaton, [set(), set(), {"a", "b"}])
    assert automaton.verdicts[[in_time, too_late]].tolist() == [SATISFIED, VIOLATED]


def test_states_are_described_by_their_remaining_formula():
    automaton = build_automaton('!"c" U ("a" & F x > 8)')
    assert automaton.describe_state(0) == '!"c" U ("a" & (F (x > 8)))'
    assert "F (x > 8)" in automaton.descriptions


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Pmax=? [G F "a"]', "operators G and F"),
        ('Pmax=? [F G "a"]', "operators G and F"),
        ('Pmax=? [("a" U "b") & !F "c"]', "operators negated F and U"),
        ('Pmax=? [F P>0.5 [X "a"]]', "operator P is nested"),
        ("Rmax=? [LRA]", "operator LRA"),
        ('LRAmax=? ["a"]', "operator LRA"),
        ("Rmax=? [Cdiscount=0.9]", "operator Cdiscount"),
        ('Rmin=? [F<=3 "a"]', "operator R takes"),
        ('"a" & "b"', "must be P or R"),
        ('Pmax=? [F ("a" & F<=100000 "b")]', "size limit"),
        ('Pmax=? [F ("a" & F=30 "b")]', "size limit"),
        (f"Pmax=? [{' & '.join(f'(F x = {i})' for i in range(12))}]", "size limit"),
        (f"Pmax=? [{' & '.join(f'(F x = {i})' for i in range(13))}]", "13 atoms"),
    ],
)
def test_unsupported_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(UnsupportedFormulaError, match=cause):
        _ = parse_property(text, ["x"]).automaton


def test_arrays_restore_the_automaton_and_are_validated():
    automaton = build_automaton('!"c" U<=60 ("a" & F "b")')
    arrays = automaton.to_arrays()
    restored = Automaton.from_arrays(arrays)
    for name, value in vars(automaton).items():
        np.testing.assert_array_equal(getattr(restored, name), value)
    with pytest.raises(ValueError, match=r"'transitions' must have values in \[0, 3\]"):
        Automaton.from_arrays(arrays | {"transitions": arrays["transitions"] + 1})
    with pytest.raises(ValueError, match=r"'expiry'.*shape"):
        Automaton.from_arrays(arrays | {"expiry": arrays["expiry"][1:]})
