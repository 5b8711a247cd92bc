"""The sampled safety game, for a grid that is too coarse for a proof.

Enclosures of large cells can lose a game that the corners and faces of those cells win. Ordinary
samples alone miss thin unsafe regions, so policies on such a grid keep to the sampled game.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from abstraction.model import graph
from abstraction.model.guarantee import get_start_mask
from abstraction.model.mdp import SparseMDP, reduce_over_actions
from abstraction.utils.memory import TooLargeError

MAX_TRANSITIONS = 2**25  # for a larger MDP, the test alone would slow every build


def add_sampled_winning_mask(mdp: SparseMDP, sample: Callable[[], SparseMDP]) -> SparseMDP:
    """Set `sampled_winning_mask` if the enclosures of `mdp` do not cover every initial state.

    `sample` builds the same MDP without enclosures. It is not called if every choice may fail at
    once, as under unbounded noise.
    """
    if len(mdp.successors) > MAX_TRANSITIONS:
        return mdp
    safe_steps = _compute_safe_steps(mdp)
    is_winning = reduce_over_actions(np.logical_or, safe_steps == graph.UNBOUNDED)
    if is_winning[get_start_mask(mdp)].all() or not (safe_steps[~mdp.states.is_sink] > 0).any():
        return mdp
    try:
        sampled = sample()
    except TooLargeError:
        return mdp
    states = sampled.states.find_states(mdp.states)
    mask = (_compute_safe_steps(sampled) == graph.UNBOUNDED)[states] & (states >= 0)[:, None]
    return replace(mdp, sampled_winning_mask=mask)


def _compute_safe_steps(mdp: SparseMDP) -> np.ndarray:
    return graph.compute_safe_steps(mdp, mdp.admissible_mask, mdp.failed, True)
