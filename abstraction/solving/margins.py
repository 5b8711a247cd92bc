"""Safety margins for the choices that neither a proof covers nor a sample shows to be risky.

Samples miss rare successors, so a policy that only avoids sampled failures stays at the boundary
of the region where none was seen, and fails there. These heuristics keep it inside that region.
"""

import numpy as np

from abstraction.model import graph
from abstraction.model.mdp import SparseMDP, reduce_over_actions

LOOKAHEAD_STEPS = 8  # a choice that is proved safe for this many steps has a full margin
# In standard deviations of a step. A few hundred samples reach about 2.7, and a normal variable
# exceeds the sum of the two with a probability near 1e-6.
MAX_DISTANCE = 2.0
MAX_GRID_CHOICES = 2**27  # of a grid on which distances are computed
SPREAD_PROBE_COUNT = 512


def compute_margins(
    mdp: SparseMDP, safe_steps: np.ndarray, safest_mask: np.ndarray, is_risky: np.ndarray
) -> np.ndarray:
    """Rank the choices of each state by these criteria, in this order.

    1. Whether the choice is in `mdp.sampled_winning_mask`.
    2. Whether it avoids every possible failure along the transitions of positive probability.
    3. For how many steps it is proved safe, up to `LOOKAHEAD_STEPS`.
    4. If it may fail at once, as all do under unbounded noise: its distance to a cell in which
       the same action is risky, up to `MAX_DISTANCE`.

    The last three are dropped in the states from which they would make the goal unreachable.

    Parameters
    ----------
    mdp : SparseMDP
    safe_steps : ndarray of int, shape (states, actions)
        For how many steps each choice is proved safe, or −1 if it cannot be taken.
    safest_mask : ndarray of bool, shape (states, actions)
        The choices that are winning or of least risk.
    is_risky : ndarray of bool, shape (states, actions)
        The choices with a positive sampled risk, and those of the states to avoid.

    Returns
    -------
    ndarray of float32, shape (states, actions)
        A larger value is safer.
    """
    candidates = safe_steps > 0
    is_lost = ~reduce_over_actions(np.logical_or, candidates)
    is_winning = graph.compute_safe_steps(mdp, candidates, is_lost, False) == graph.UNBOUNDED
    margins = np.minimum(safe_steps, LOOKAHEAD_STEPS).astype(np.float32)
    margins[is_winning] += LOOKAHEAD_STEPS
    may_fail_at_once = (safe_steps == 0) & ~is_risky
    if may_fail_at_once.any() and mdp.grid.n_cells * mdp.n_actions <= MAX_GRID_CHOICES:
        distances = _compute_risk_distances(mdp, is_risky, _estimate_spread(mdp, ~is_risky))
        margins[may_fail_at_once] = distances[may_fail_at_once] / (MAX_DISTANCE + 1)

    priorities = np.zeros_like(margins)
    if mdp.sampled_winning_mask is not None:
        priorities[mdp.sampled_winning_mask] = margins.max() + 1
    if mdp.has_transition_to("goal"):
        mask = keep_largest_margins(safest_mask, priorities)
        narrowed_mask = keep_largest_margins(mask, margins)
        margins[_can_reach_goal(mdp, mask) & ~_can_reach_goal(mdp, narrowed_mask)] = 0
    return priorities + margins


def keep_largest_margins(action_mask: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return the choices in `action_mask` whose margin is the largest of their state."""
    masked = np.where(action_mask, margins, -np.inf)
    return action_mask & (masked == reduce_over_actions(np.maximum, masked)[:, None])


def _can_reach_goal(mdp: SparseMDP, action_mask: np.ndarray) -> np.ndarray:
    distances = graph.compute_distances(mdp, action_mask, mdp.labels["goal"])
    return reduce_over_actions(np.logical_or, action_mask & (distances < graph.UNBOUNDED))


def _estimate_spread(mdp: SparseMDP, action_mask: np.ndarray) -> np.ndarray:
    """Return the median standard deviation of a choice's successors on each axis, in cells."""
    choices = np.flatnonzero(action_mask & mdp.available & ~mdp.states.is_sink[:, None])
    periods = np.array([[axis.cells if axis.periodic else np.inf] for axis in mdp.grid.axes])
    deviations = [np.zeros(len(periods))]
    for choice in choices[:: len(choices) // SPREAD_PROBE_COUNT + 1]:
        row = slice(mdp.indptr[choice], mdp.indptr[choice + 1])
        cells = mdp.states.cells[mdp.successors[row]]
        weights = mdp.probabilities[row][cells >= 0]
        if weights.any():
            indices = mdp.grid.indices(cells[cells >= 0]).astype(np.float64)
            offsets = indices - indices[:, [weights.argmax()]]
            offsets -= np.where(abs(offsets) > periods / 2, np.copysign(periods, offsets), 0)
            means = np.average(offsets, axis=1, weights=weights, keepdims=True)
            deviations.append(np.average((offsets - means) ** 2, axis=1, weights=weights) ** 0.5)
    return np.median(deviations, axis=0)


def _compute_risk_distances(mdp: SparseMDP, is_risky: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return each choice's distance to a cell where its action is risky, in units of `spread`."""
    from scipy.ndimage import distance_transform_edt

    distances = np.full(is_risky.shape, MAX_DISTANCE, np.float32)
    if spread.max() * MAX_DISTANCE <= 1:  # an adjacent cell is already far enough
        return distances
    states = np.flatnonzero(mdp.states.cells >= 0)
    cells = mdp.states.cells[states]
    cell_widths = 1 / np.maximum(spread, 1 / MAX_DISTANCE)
    for action in range(mdp.n_actions):
        is_clear = np.ones(mdp.grid.shape, bool)
        is_clear.ravel()[cells[is_risky[states, action]]] = False
        if not is_clear.all():
            cell_distances = distance_transform_edt(is_clear, cell_widths).ravel()
            distances[states, action] = np.minimum(cell_distances[cells], MAX_DISTANCE)
    return distances
