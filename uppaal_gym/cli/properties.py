"""The properties that a command is given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from uppaal_gym.cli.problem import Problem

if TYPE_CHECKING:
    from abstraction import MDP
    from abstraction.logic.property import Property


def build_labelled_mdp(
    problem: Problem, texts: Sequence[str], validate: Callable[["Property"], object]
) -> tuple["MDP", list["Property"]]:
    """Parse and validate `texts`, and only then build the MDP, with their atoms as labels."""
    from abstraction.adapters.dispatch import get_env_metadata
    from abstraction.checking.atoms import add_property_labels
    from abstraction.logic.property import parse_property
    from abstraction.model.labels import BUILT_IN_LABELS

    source = problem.mdp.source if problem.is_saved else get_env_metadata(problem.env)
    properties = [parse_property(text, source.variables) for text in texts]
    for prop in properties:
        prop.validate_labels(
            [*BUILT_IN_LABELS, *(problem.mdp.states.labels if problem.is_saved else problem.labels)]
        )
        validate(prop)
    predicates = {name: each.text for prop in properties for name, each in prop.predicates.items()}
    if predicates and not problem.is_saved:
        assignments = (f"{name}={text}" for name, text in predicates.items())
        problem = replace(problem, label_texts=(*problem.label_texts, *assignments))
    return add_property_labels(problem.mdp, *properties), properties
