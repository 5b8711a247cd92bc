"""Random LTL formulas, and their semantics on lasso traces, without the project's code.

A formula is a label name, or a tuple (operator, lower bound, upper bound, *operands).
"""

from functools import cache

DUAL_OPERATORS = {"F": "G", "G": "F", "U": "R", "R": "U", "W": "U"}


def generate_formula(rng, atoms, depth, is_safety):
    """Return a random formula that is syntactically a safety formula, or co-safe."""
    if depth == 0 or rng.random() < 0.1:
        atom = str(rng.choice(atoms))
        return atom if rng.random() < 0.6 else ("!", 0, None, atom)
    operator = str(rng.choice(["!", "&", "|", "=>", "X", "F", "F", "G", "G", "U", "U", "R", "W"]))
    polarities = {"!": [True], "=>": [True, False], "X": [False], "F": [False], "G": [False]}
    operands = [
        generate_formula(rng, atoms, depth - 1, is_safety != negated)
        for negated in polarities.get(operator, [False, False])
    ]
    if operator not in DUAL_OPERATORS:
        return (operator, 0, None, *operands)
    lower = int(rng.integers(3)) if operator != "W" and rng.random() < 0.2 else 0
    may_be_unbounded = (operator in "GRW") == is_safety
    upper = None if may_be_unbounded and rng.random() < 0.6 else lower + int(rng.integers(4))
    return (operator, lower, upper, *operands)


def format_formula(formula):
    """Return `formula` in PRISM's syntax."""
    if isinstance(formula, str):
        return f'"{formula}"'
    operator, lower, upper, *operands = formula
    if upper is not None:
        operator += f"[{lower},{upper}]" if lower else f"<={upper}"
    elif lower:
        operator += f">={lower}"
    texts = [f"({format_formula(operand)})" for operand in operands]
    return " ".join([*texts[:-1], operator, texts[-1]])


def holds_on_lasso(formula, trace, loop_start):
    """Evaluate `formula` on the sets of labels `trace`, which repeats from `loop_start`."""

    def wrap(index):
        period = len(trace) - loop_start
        return index if index < len(trace) else loop_start + (index - loop_start) % period

    @cache
    def holds(formula, index):
        if isinstance(formula, str):
            return formula in trace[index]
        operator, lower, upper, *operands = formula
        first = operands[0]
        last = operands[-1]
        offsets = range(lower, lower + len(trace) + 1 if upper is None else upper + 1)

        def at(operand, offset):
            return holds(operand, wrap(index + offset))

        def until():
            return any(at(last, k) and all(at(first, j) for j in range(k)) for k in offsets)

        return {
            "!": lambda: not at(first, 0),
            "&": lambda: at(first, 0) and at(last, 0),
            "|": lambda: at(first, 0) or at(last, 0),
            "=>": lambda: not at(first, 0) or at(last, 0),
            "X": lambda: at(first, 1),
            "F": lambda: any(at(first, k) for k in offsets),
            "G": lambda: all(at(first, k) for k in offsets),
            "U": until,
            "W": lambda: until() or all(at(first, k) for k in offsets),
            "R": lambda: all(at(last, k) or any(at(first, j) for j in range(k)) for k in offsets),
        }[operator]()

    return holds(formula, 0)


def expand_formula(formula):
    """Return an equivalent formula with only !, &, |, X and unbounded U, which Storm accepts."""
    if isinstance(formula, str):
        return formula
    operator, lower, upper, *operands = formula

    def apply(operator, *operands):
        return (operator, 0, None, *operands)

    first = operands[0]
    last = operands[-1]
    if operator in ("=>", "F", "G", "R", "W"):
        true = apply("|", "a", apply("!", "a"))
        not_first = apply("!", first)
        not_last = apply("!", last)
        definitions = {
            "=>": apply("|", not_first, last),
            "F": ("U", lower, upper, true, last),
            "G": apply("!", ("F", lower, upper, not_last)),
            "R": apply("!", ("U", lower, upper, not_first, not_last)),
            "W": ("R", lower, upper, last, apply("|", first, last)),
        }
        return expand_formula(definitions[operator])
    if upper == 0:
        return expand_formula(last)
    if lower or upper:
        later = apply(
            "&", first, apply("X", ("U", max(lower - 1, 0), upper and upper - 1, *operands))
        )
        return expand_formula(later if lower else apply("|", last, later))
    return apply(operator, *map(expand_formula, operands))
