"""The prediction that a report is compared with, or the reason why there is none."""

from collections.abc import Sequence

import numpy as np

from abstraction.evaluating.monitor import PropertyMonitor
from abstraction.model.labels import Label, evaluate_labels
from abstraction.model.policy import TabularPolicy
from abstraction.model.prediction import Prediction
from abstraction.model.states import StateSpace
from abstraction.simulation.compatibility import Difference, format_differences

COMPARED_STATE_COUNT = 10_000


def predict_episodes(
    policy: object, differences: Sequence[Difference], steps: int, monitor: PropertyMonitor | None
) -> tuple[Prediction | None, float | None, list[str]]:
    """Return what the abstraction of `policy` predicts for episodes of at most `steps` steps.

    Parameters
    ----------
    policy : object
        Only a `TabularPolicy` has a prediction.
    differences : sequence of Difference
        Between the real environment and the one that `policy` was computed for.
    steps : int
    monitor : PropertyMonitor or None

    Returns
    -------
    prediction : Prediction or None
    property_value : float or None
    notes : list of str
    """
    if differences:
        cause = format_differences(differences)
        return None, None, [f"Prediction omitted: the policy was computed for {cause}."]
    if not isinstance(policy, TabularPolicy):
        return None, None, []
    prediction = policy.predict(steps)
    if prediction is None and policy.prediction is not None:
        note = f"The saved prediction is for {policy.prediction.steps} steps, not {steps}."
        return None, None, [note]
    if monitor is None or prediction is None:
        return prediction, None, list(policy.notes)
    value = policy.predict_property(monitor.prop, steps)
    redefined = [
        name
        for name, label in monitor.labels.items()
        if _is_redefinition(name, label, policy.states)
    ]
    if redefined:
        cause = f"the MDP has another definition of the label {redefined[0]!r}."
    elif value is not None:
        return prediction, value, list(policy.notes)
    elif policy.mdp is None:
        cause = "a saved policy has one only for its own property. Use mdp.tabulate(policy)."
    else:
        cause = "the MDP lacks one of its atoms. Add them as labels with mdp.with_labels."
    return prediction, None, [*policy.notes, f"The property has no prediction: {cause}"]


def _is_redefinition(name: str, label: Label, states: StateSpace) -> bool:
    """Whether `states` has another label `name`. Functions are compared at the cells' centres."""
    own_label = states.labels.get(name)
    if own_label is None or not own_label.is_defined:
        return False
    if label.predicate is not None and own_label.predicate is not None:
        return label.predicate != own_label.predicate
    sample = np.random.default_rng(0).choice(np.flatnonzero(~states.is_sink), COMPARED_STATE_COUNT)
    observations = states.observations(sample).T
    actual = evaluate_labels({name: label}, states.source, observations)
    return not np.array_equal(actual, states.evaluate_labels(observations, names=[name]))
