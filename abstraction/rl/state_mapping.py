"""Maps real observations to the states and labels of an abstraction, for the concrete side."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateSpace
from abstraction.rl.observations import ObsType
from abstraction.rl.view import INIT, View
from abstraction.simulation.status import DONE, GOAL, UNSAFE, UNSAFE_NONTERMINAL

if TYPE_CHECKING:
    from stormvogel.model import Model

    from abstraction.rl.model_view import ModelView

STATUS_LABELS = {UNSAFE_NONTERMINAL: "unsafe", UNSAFE: "unsafe", GOAL: "goal", DONE: "done"}


class StateIndices(NamedTuple):
    """One entry for each observation."""

    states: np.ndarray  # of the abstraction
    indices: np.ndarray  # of the view
    missing: np.ndarray  # whether the index is only the nearest


def create_view(model: "SparseMDP | Model", obs_type: ObsType) -> View:
    """Return the view of an MDP or of its stormvogel model."""
    if isinstance(model, SparseMDP):
        view = View.from_mdp(model, obs_type)
    else:
        from abstraction.rl.model_view import ModelView

        view = ModelView(model, obs_type)
    for name in view.states.labels:
        view.states.get_label_function(name)  # raises if real observations cannot be labelled
    return view


def get_model_view(view: View) -> "ModelView | None":
    """Return `view` if it is that of a stormvogel model, without importing stormvogel."""
    return None if type(view) is View else cast("ModelView", view)


def locate_states(
    view: View,
    observations: np.ndarray,
    status: np.ndarray,
    rewards: np.ndarray,
    is_initial: np.ndarray,
) -> StateIndices:
    """Locate (variables, n) `observations`, which follow a step or, where `is_initial`, a reset."""
    space = view.states
    states, missing = space.locate(observations, status)
    start = space.start_state
    if start is not None and (revisits := (states == start) & ~is_initial).any():
        # No transition of the abstraction leads to the start's own state, but to its cell.
        cell_state = space.find(space.cells[[start]])[0]
        states[revisits] = cell_state if cell_state >= 0 else start
    model_view = get_model_view(view)
    if model_view is None:
        return StateIndices(states, states.copy(), missing)
    indices = np.where(is_initial, INIT, model_view.find_copies(states, rewards))
    if (absent := indices < 0).any():
        indices[absent] = model_view.find_nearest_copies(observations[:, absent], rewards[absent])
    return StateIndices(states, indices, missing | absent)


def get_true_labels(
    states: StateSpace, labels: Iterable[str], status: int, label_values: Iterable[bool]
) -> list[str]:
    """Correct the `labels` of a state by the real `status` and the values of the user's labels."""
    names = [name for name in labels if name not in states.labels]
    if status in STATUS_LABELS and STATUS_LABELS[status] not in names:
        names.append(STATUS_LABELS[status])
    return names + [name for name, holds in zip(states.labels, label_values, strict=True) if holds]
