"""Reachability with probability 0 or 1, from the graph of the positive transitions."""

import numpy as np

from abstraction.model import graph
from abstraction.model.mdp import reduce_over_actions
from abstraction.model.system import TransitionSystem


def has_choice(action_mask: np.ndarray) -> np.ndarray:
    """Return which states have a choice in `action_mask`."""
    return reduce_over_actions(np.logical_or, action_mask)


def find_approaching_choices(
    system: TransitionSystem, action_mask: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the choices outside `targets` after which some path leads to `targets`."""
    distances = graph.compute_distances(system, action_mask, targets)
    return (distances >= 0) & (distances < graph.UNBOUNDED)


def keep_closest_choices(
    system: TransitionSystem, action_mask: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Restrict `action_mask` to the choices on shortest paths to `targets`, where there are any."""
    distances = np.where(
        action_mask, graph.compute_distances(system, action_mask, targets), graph.UNBOUNDED
    )
    return action_mask & (distances == reduce_over_actions(np.minimum, distances)[:, None])


def find_avoiding_choices(
    system: TransitionSystem, action_mask: np.ndarray, avoid: np.ndarray
) -> np.ndarray:
    """Return the choices after which some policy avoids `avoid` with probability 1."""
    return graph.compute_safe_steps(system, action_mask, avoid, False) == graph.UNBOUNDED


def find_almost_sure_choices(
    system: TransitionSystem, action_mask: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the choices after which some policy reaches `targets` with probability 1."""
    action_mask = action_mask & ~targets[:, None]
    while True:
        lost = ~(targets | has_choice(find_approaching_choices(system, action_mask, targets)))
        remaining = find_avoiding_choices(system, action_mask, lost)
        if np.array_equal(remaining, action_mask):
            return remaining
        action_mask = remaining


def find_recurrent_choices(
    system: TransitionSystem, action_mask: np.ndarray, target_mask: np.ndarray
) -> np.ndarray:
    """Return choices whose policies take one of `target_mask` infinitely often, almost surely."""
    while True:
        sources = has_choice(action_mask & target_mask)
        approaching_mask = find_approaching_choices(system, action_mask, sources)
        remaining = find_avoiding_choices(
            system, action_mask, ~(sources | has_choice(approaching_mask))
        )
        if np.array_equal(remaining, action_mask):
            return (action_mask & target_mask) | keep_closest_choices(
                system, approaching_mask, sources
            )
        action_mask = remaining
