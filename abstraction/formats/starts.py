"""A single `init` state for an initial distribution. Each of its choices is a reset and a step."""

import warnings

import numpy as np
from scipy.sparse import csr_array

from abstraction.model.mdp import SparseMDP


def compute_first_step_weights(mdp: SparseMDP, start: np.ndarray | None = None) -> csr_array:
    """Return the (actions, choices) matrix that mixes the choices of the starts into `init`'s.

    `init` has each action that some start has. A start that lacks it takes its first admissible
    action. The weights are those of `start`, by default `mdp.start`.
    """
    starts = np.flatnonzero(mdp.start)
    actions = np.flatnonzero(mdp.available[starts].any(axis=0))
    fallback = mdp.admissible_mask[starts].argmax(axis=1, keepdims=True)
    taken = np.where(mdp.available[starts][:, actions], actions, fallback)
    rows = np.tile(actions, len(starts))
    columns = (starts[:, None] * mdp.n_actions + taken).ravel()
    weights = np.repeat((mdp.start if start is None else start)[starts], len(actions))
    return csr_array((weights, (rows, columns)), shape=(mdp.n_actions, mdp.allowed.size))


def holds_at_start(mdp: SparseMDP, label: str) -> bool:
    """Return whether all starts have `label`, so that `init` gets it. Warn if only some do."""
    holds = mdp.labels[label][mdp.start > 0]
    if holds.any() and not holds.all():
        warnings.warn(
            f"the label {label!r} holds in {mdp.start @ mdp.labels[label]:.1%} of the starts, "
            "which a single init state cannot represent: the export has it from step 1 on, and "
            "mdp.check from step 0",
            stacklevel=2,
        )
    return bool(holds.all())
