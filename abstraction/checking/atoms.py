"""Makes the atoms of a property labels of an MDP."""

from abstraction.building.relabelling import relabel
from abstraction.logic.property import Property
from abstraction.model.labels import LabelDefinitions, LabelFunction
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import get_label_masks
from abstraction.model.policy import TabularPolicy
from abstraction.utils.records import convert_record


def add_property_labels[M: SparseMDP](mdp: M, *properties: Property) -> M:
    """Return `mdp` with a label for each comparison in `properties`.

    Raises
    ------
    ValueError
        If a property names an unknown label, or a new label needs the environment, and `mdp`
        does not have it.
    """
    for prop in properties:
        prop.validate_labels(get_label_masks(mdp))
    texts = {name: value.text for prop in properties for name, value in prop.predicates.items()}
    return _add_missing_labels(mdp, texts)


def add_policy_labels[M: SparseMDP](mdp: M, policy: TabularPolicy) -> M:
    """Return `mdp` with the labels that the automaton of `policy` reads.

    Raises
    ------
    ValueError
        If `mdp` lacks such a label, and its definition is a Python function that was not saved.
    """
    definitions: dict[str, str | LabelFunction] = {}
    for name in policy.automaton.atoms if policy.automaton else ():
        if (label := policy.states.labels.get(name)) is not None and name not in mdp.labels:
            definition = label.predicate.text if label.predicate else label.function
            if definition is None:
                raise ValueError(
                    f'the policy reads the label "{name}", which the MDP lacks: add it with '
                    "mdp.with_labels"
                )
            definitions[name] = definition
    return _add_missing_labels(mdp, definitions)


def _add_missing_labels[M: SparseMDP](mdp: M, definitions: LabelDefinitions) -> M:
    missing = {name: value for name, value in definitions.items() if name not in mdp.labels}
    if not missing:
        return mdp
    return convert_record(relabel(mdp, missing), type(mdp))
