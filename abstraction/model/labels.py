"""User-defined labels: named predicates on observations."""

import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from abstraction.logic.predicate import Predicate, parse_predicate
from abstraction.simulation.metadata import EnvMetadata

BUILT_IN_LABELS = ("init", "unsafe", "goal", "done", "outside", "end")
EXAMPLE = "{'high': lambda obs: obs[..., 0] > 8}"

# A function takes a batch of the environment's own observations, whose type the space determines.
type LabelFunction = Callable[[Any], ArrayLike]
type LabelDefinitions = Mapping[str, str | LabelFunction]
# (label name, observations, step status) -> truth values, from the states of a saved file.
type LabelLookup = Callable[[str, np.ndarray, np.ndarray | None], np.ndarray]


@dataclass(frozen=True)
class Label:
    """The definition of a label. A saved file keeps `predicate`, but not `function`.

    Attributes
    ----------
    predicate : Predicate or None
        The parsed text of the label.
    function : callable or None
        The Python function of the label.
    is_determined : bool
        Whether the cell or sink of an observation determines the label.
    """

    predicate: Predicate | None = None
    function: LabelFunction | None = None
    is_determined: bool = True

    @property
    def is_defined(self) -> bool:
        """Whether the label can be evaluated on any observation."""
        return self.predicate is not None or self.function is not None

    def __reduce__(self) -> tuple[Callable[..., "Label"], tuple[object, ...]]:
        """Pickle a lambda by value, and omit a function that cannot be pickled at all."""
        import cloudpickle

        try:
            function = cloudpickle.dumps(self.function)
        except (pickle.PicklingError, TypeError):
            function = pickle.dumps(None)
        return _unpickle_label, (self.predicate, function, self.is_determined)


def _unpickle_label(predicate: Predicate | None, function: bytes, is_determined: bool) -> Label:
    return Label(predicate, pickle.loads(function), is_determined)


def parse_labels(definitions: LabelDefinitions | None, source: EnvMetadata) -> dict[str, Label]:
    """Validate the `labels` argument of a public function, and parse its text.

    Parameters
    ----------
    definitions : mapping or None
        For each name, text over the variables of `source`, or a function of a batch of
        observations.
    source : EnvMetadata

    Returns
    -------
    dict of str to Label

    Raises
    ------
    TypeError
        If `definitions` is not a mapping, or a definition is neither text nor callable.
    ValueError
        If a property cannot refer to a name, or text is malformed.
    """
    if not isinstance(definitions, Mapping | None):
        raise TypeError(f"labels must be a dict such as {EXAMPLE}, not {definitions!r}")
    labels = {}
    for name, definition in (definitions or {}).items():
        validate_label_name(name)
        if isinstance(definition, str):
            try:
                labels[name] = Label(predicate=parse_predicate(definition, source.variables))
            except ValueError as error:
                raise ValueError(f"the label {name!r} is invalid: {error}") from None
        elif callable(definition):
            labels[name] = Label(function=definition)
        else:
            raise TypeError(
                f"the label {name!r} must be text such as '{source.variables[0]} > 8', or a "
                f"function as in {EXAMPLE}, not {definition!r}"
            )
    return labels


def validate_label_name(name: object) -> str:
    """Return `name` if a property can refer to it. Otherwise raise `ValueError`."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(
            f"a property cannot name the label {name!r}: use ASCII letters, digits and _, "
            "and do not begin with a digit"
        )
    if name in (*BUILT_IN_LABELS, "deadlock"):  # PRISM defines "deadlock"
        raise ValueError(f"the label {name!r} is built in: choose another name")
    return name


def evaluate_labels(
    labels: Mapping[str, Label],
    source: EnvMetadata,
    observations: np.ndarray,
    status: np.ndarray | None = None,
    lookup: LabelLookup | None = None,
) -> np.ndarray:
    """Evaluate labels on observations, which are first rounded to the environment's dtype.

    Parameters
    ----------
    labels : mapping of str to Label
    source : EnvMetadata
    observations : ndarray of shape (variables, n)
    status : ndarray of shape (n,), optional
        The status of the step that reached each observation. Only `lookup` uses it.
    lookup : callable, optional
        Evaluates the labels that have no definition.

    Returns
    -------
    ndarray of bool, shape (n, labels)

    Raises
    ------
    ValueError
        If a function fails or does not return one truth value for each observation, or a label
        has no definition and `lookup` cannot replace it.
    """
    values = np.empty((len(labels), observations.shape[1]), bool)
    if not values.size:
        return values.T
    if source.dtype in ("float16", "float32"):
        observations = observations.astype(source.dtype).astype(np.float64)
    for row, (name, label) in zip(values, labels.items(), strict=True):
        if label.predicate is not None:
            row[:] = label.predicate.evaluate(observations)
        elif label.function is not None:
            row[:] = _call_function(name, label.function, source, observations)
        elif lookup is not None and label.is_determined:
            row[:] = lookup(name, observations, status)
        else:
            raise make_undefined_label_error(name)
    return values.T


@dataclass(frozen=True)
class LabelEvaluator:
    """`evaluate_labels` with all arguments but the observations and their status bound."""

    labels: dict[str, Label]
    source: EnvMetadata
    lookup: LabelLookup | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __call__(self, observations: np.ndarray, status: np.ndarray | None = None) -> np.ndarray:
        return evaluate_labels(self.labels, self.source, observations, status, self.lookup)


def make_undefined_label_error(name: str) -> ValueError:
    """Return the error for a label whose Python function is needed, but was not saved."""
    return ValueError(
        f"the label {name!r} was a Python function, which is not saved, and the saved states do "
        f"not determine its value: pass it again as in labels={{{name!r}: ...}}, or define it as "
        "text, which files keep"
    )


def _call_function(
    name: str, function: LabelFunction, source: EnvMetadata, observations: np.ndarray
) -> np.ndarray:
    variable_count, count = observations.shape
    # With as many observations as variables, `obs[0] > 8` would have the expected shape.
    if count <= variable_count:
        observations = observations[:, np.arange(variable_count + 1) % count]
    size = observations.shape[1]
    usage = (
        f"it gets all observations at once, here {size:,} along the first axis, and must return "
        f"a truth value for each, as in {EXAMPLE} (with & and | for `and` and `or`)"
    )
    try:
        values = np.asarray(function(source.to_observations(observations)))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the label {name!r} failed ({error}): {usage}") from error
    if values.dtype != bool or values.shape not in ((size,), (size, 1)):
        raise ValueError(f"the label {name!r} gave {values.dtype} of shape {values.shape}: {usage}")
    return values.ravel()[:count]
