"""Whether a model, policy or shield applies to an environment."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from abstraction.simulation.fingerprint import MEAN, Fingerprint
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.safety_source import NO_SAFETY_SOURCE
from abstraction.simulation.status import STATUS_NAMES


class DifferenceKind(Enum):
    ARGUMENT = auto()
    ACTIONS = auto()
    WRAPPERS = auto()
    SAFETY = auto()
    DYNAMICS = auto()


class Difference(NamedTuple):
    """One respect in which an environment differs from the one that a result was computed for."""

    kind: DifferenceKind
    name: str
    expected: object
    actual: object

    @property
    def preserves_safety(self) -> bool:
        """Whether a shield for the expected environment is also one for the actual environment.

        By convention, `unlucky=True` only selects among values that the noise can take.
        """
        is_unlucky = self == (DifferenceKind.ARGUMENT, "unlucky", False, True)
        return is_unlucky or self.actual == NO_SAFETY_SOURCE

    def __str__(self) -> str:
        show = str if self.kind in (DifferenceKind.SAFETY, DifferenceKind.DYNAMICS) else repr
        return f"{self.name} is {show(self.actual)}, not {show(self.expected)}"


def find_differences(expected: EnvMetadata, actual: EnvMetadata) -> list[Difference]:
    """Compare two descriptions of an environment.

    Raises `ValueError` if they are of different classes or sizes, so that a policy for one cannot
    run on the other at all.
    """
    if _format_identity(expected) != _format_identity(actual):
        raise ValueError(
            f"this was made for {_format_identity(expected)}, and cannot be used with "
            f"{_format_identity(actual)}"
        )
    candidates = [
        Difference(DifferenceKind.ARGUMENT, name, value, actual.arguments.get(name, value))
        for name, value in expected.arguments.items()
    ]
    candidates += [
        Difference(DifferenceKind.ACTIONS, "the list of actions", expected.actions, actual.actions),
        Difference(
            DifferenceKind.WRAPPERS, "the list of wrappers", expected.wrappers, actual.wrappers
        ),
        Difference(
            DifferenceKind.SAFETY,
            "the safety predicate",
            expected.safety_source,
            actual.safety_source,
        ),
    ]
    differences = [each for each in candidates if each.expected != each.actual]
    if expected.fingerprint is None or actual.fingerprint is None:
        return differences
    if all(each.preserves_safety and each.kind is DifferenceKind.SAFETY for each in differences):
        # Any other difference explains a change of behaviour.
        differences += _compare_behaviour(expected.fingerprint, actual.fingerprint, not differences)
    return differences


def format_differences(differences: Iterable[Difference]) -> str:
    """Complete the sentence "it was computed for ..."."""
    differences = list(differences)
    only_arguments = all(each.kind is DifferenceKind.ARGUMENT for each in differences)
    subject = "other arguments" if only_arguments else "a different environment"
    return f"{subject} ({'; '.join(map(str, differences))})"


def require_same_dynamics(differences: Iterable[Difference], subject: str) -> None:
    """Raise `ValueError` if `differences` invalidate the safety guarantee of `subject`."""
    if relevant := [each for each in differences if not each.preserves_safety]:
        raise ValueError(
            f"{subject} was computed for {format_differences(relevant)}: compute it again"
        )


def _compare_behaviour(old: Fingerprint, new: Fingerprint, with_safety: bool) -> list[Difference]:
    def describe_step(kind: DifferenceKind, index: int) -> Difference:
        name = f"the step from {_format_point(old.observations[:, index])}"
        results = (_format_step(each.steps[MEAN, :, index]) for each in (old, new))
        return Difference(kind, f"{name} by action {old.actions[index]}", *results)

    if old.compiled != new.compiled:
        return []
    if with_safety and (index := old.find_changed_safety(new)) is not None:
        name = f"is_safe at {_format_point(old.safety_points[:, index])}"
        return [Difference(DifferenceKind.SAFETY, name, old.safe[index], new.safe[index])]
    if (index := old.find_changed_step(new, with_status=False)) is not None:
        return [describe_step(DifferenceKind.DYNAMICS, index)]
    if with_safety and (index := old.find_changed_step(new, with_status=True)) is not None:
        return [describe_step(DifferenceKind.SAFETY, index)]
    if old.has_changed_starts(new):
        means = (_format_point(each.starts[MEAN].mean(axis=1)) for each in (old, new))
        return [Difference(DifferenceKind.DYNAMICS, "the mean of the start probes", *means)]
    return []


def _format_point(values: np.ndarray) -> str:
    return f"({', '.join(f'{value:.7g}' for value in values)})"


def _format_step(result: np.ndarray) -> str:
    *successor, reward, _, status = result
    if np.isnan(status):
        return "undefined"
    outcome = f"reward {reward:.7g}, {STATUS_NAMES[round(status)]}"
    return f"{_format_point(np.array(successor))} [{outcome}]"


def _format_identity(source: EnvMetadata) -> str:
    return f"{source.name} ({len(source.variables)} variables, {len(source.actions)} actions)"
