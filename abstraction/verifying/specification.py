"""Translates a property, its labels and a given policy into a `Specification`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from abstraction.enclosure.dynamics import EnclosedDynamics
from abstraction.enclosure.errors import EnclosureError
from abstraction.logic.property import Property
from abstraction.model.labels import BUILT_IN_LABELS, Label, evaluate_labels
from abstraction.simulation.simulator import Simulator
from abstraction.verifying.events import AtomEnclosure
from abstraction.verifying.given_policy import GivenPolicy
from abstraction.verifying.product import Monitor, Specification
from abstraction.verifying.system import get_kernel_functions

MAX_ATOMS = 12  # of the property and the policy's memory together


def collect_labels(
    parsed: Property, labels: Mapping[str, Label], policy: GivenPolicy | None
) -> dict[str, Label]:
    """Return `labels`, the policy's labels that the property names, and its unquoted predicates.

    Raises
    ------
    ValueError
        If the property names an unknown label.
    """
    inherited = policy.labels if policy else {}
    parsed.validate_labels(
        [name for name in (*BUILT_IN_LABELS, *inherited, *labels) if name != "init"]
    )
    inherited = {name: label for name, label in inherited.items() if name in parsed.labels}
    return (
        inherited | dict(labels) | {name: Label(item) for name, item in parsed.predicates.items()}
    )


def build_specification(
    simulator: Simulator, parsed: Property, labels: Mapping[str, Label], policy: GivenPolicy | None
) -> Specification:
    """Return what to bound.

    Parameters
    ----------
    simulator : Simulator
    parsed : Property
    labels : mapping of str to Label
        The result of `collect_labels`.
    policy : GivenPolicy or None

    Raises
    ------
    ValueError
        If `verify` does not support the property, or a label cannot be enclosed.
    """
    automaton = parsed.automaton
    if parsed.kind == "R" and parsed.reward_steps is None:
        raise ValueError(
            "`verify` bounds rewards over a horizon only, as in Rmax=? [C<=100]; "
            f"got {parsed.text!r}"
        )
    if parsed.direction is None and policy is None and len(simulator.source.actions) > 1:
        kind = parsed.kind
        raise ValueError(
            f"the value of {parsed.text!r} depends on the policy: write {kind}max or {kind}min, "
            "or pass `policy`"
        )
    definitions: list[Label] = []
    atoms: list[AtomEnclosure] = []

    def index_atoms(names: tuple[str, ...], known: Mapping[str, Label]) -> dict[str, int]:
        """Both automata share an atom that has the same definition."""
        indices = {}
        for name in names:
            if name not in BUILT_IN_LABELS:
                label = known[name] if known[name].is_defined else labels.get(name, known[name])
                label = Label(label.predicate, label.function)
                if label not in definitions:
                    definitions.append(label)
                    atoms.append(enclose_label(simulator, name, label))
                indices[name] = definitions.index(label)
        return indices

    monitor = Monitor(automaton, index_atoms(automaton.atoms, labels)) if automaton else None
    policy_monitor = None
    if policy and policy.automaton:
        policy_monitor = Monitor(
            policy.automaton, index_atoms(policy.automaton.atoms, policy.labels)
        )
    if len(atoms) > MAX_ATOMS:
        raise ValueError(
            f"the property and the memory of `policy` have {len(atoms)} distinct labels, and the "
            f"limit is {MAX_ATOMS}"
        )
    return Specification(
        monitor,
        parsed.reward_name if monitor is None else None,
        parsed.reward_steps,
        parsed.direction != "min",
        tuple(atoms),
        policy,
        policy_monitor,
    )


def enclose_label(simulator: Simulator, name: str, label: Label) -> AtomEnclosure:
    """Return a function that decides `label` on boxes of observations.

    Raises
    ------
    ValueError
        If the label has no definition, or is a function on observations that are not float64.
    """
    if label.predicate is not None:
        return label.predicate.evaluate_boxes
    source = simulator.source
    # This raises for a label without a definition, and for a function of the wrong form.
    evaluate_labels({name: label}, source, np.zeros((len(source.variables), 1)))
    advice = f"define it as text, such as '{source.variables[0]} > 8'"
    if source.dtype != "float64" or label.function is None:
        raise ValueError(
            f"the label {name!r} is a function, whose {source.dtype} arithmetic cannot be "
            f"enclosed: {advice}"
        )
    dynamics = EnclosedDynamics(get_kernel_functions(simulator))
    predicate = partial(_call_label_function, label.function)

    def enclose_function(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            may, must = dynamics.enclose_predicate(predicate, lower, upper)
        except EnclosureError as error:
            raise ValueError(f"the label {name!r} cannot be enclosed ({error}): {advice}") from None
        return must, may

    return enclose_function


def _call_label_function(function: Callable[..., Any], state: tuple[float, ...]) -> object:
    """Call a label function on a batch of one symbolic observation."""
    return function(np.array([state]))[0]
