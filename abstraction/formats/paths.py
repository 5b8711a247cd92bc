"""Maps the states and simulated paths of a model back to observations."""

from typing import TYPE_CHECKING

import numpy as np

from abstraction.formats.starts import compute_first_step_weights
from abstraction.formats.valuations import INIT, decode_valuation
from abstraction.model.mdp import SparseMDP
from abstraction.utils.csr import select_csr_rows
from abstraction.utils.validation import validate_int

if TYPE_CHECKING:
    from stormvogel.model import State
    from stormvogel.simulator import Path


def get_state_bounds(mdp: SparseMDP, state: "int | State") -> dict[str, tuple[float, float]] | None:
    """Implement `MDP.bounds_of`."""
    space = mdp.states
    if hasattr(state, "valuations"):
        state, status = decode_valuation(space, state)
        if status == INIT and np.count_nonzero(mdp.start) > 1:
            return None
    elif (state := validate_int("state", state, minimum=0)) >= mdp.n_states:
        raise ValueError(f"there is no state {state:,}: the last is {mdp.n_states - 1:,}")
    if space.is_sink[state]:
        return None
    lower, upper = mdp.grid.bounds(space.cells[[state]])
    if state == space.start_state:
        lower = upper = mdp.grid.to_coordinates(space.observations(np.array([state])).T)
    pairs = zip(lower.ravel().tolist(), upper.ravel().tolist(), strict=True)
    return dict(zip(mdp.grid.names, pairs, strict=True))


def get_path_observations(mdp: SparseMDP, path: "Path") -> np.ndarray:
    """Implement `MDP.observations_of`."""
    if not hasattr(path, "to_state_action_sequence"):
        raise TypeError(f"path must be what stormvogel.simulate_path gives, not {path!r}")
    visited = [each for each in path.to_state_action_sequence() if hasattr(each, "valuations")]
    states = np.array([decode_valuation(mdp.states, state)[0] for state in visited])
    if len(states) > 1 and np.count_nonzero(mdp.start) > 1:
        taken = path.get_action_in_step(0)
        action = mdp.source.actions.index(taken.label) if taken and mdp.n_actions > 1 else 0
        states[0] = _infer_start(mdp, action, states[1])
    return mdp.states.observations(states[~mdp.states.is_sink[states]])


def _infer_start(mdp: SparseMDP, action: int, successor: int) -> int:
    """Return the most probable start, given the first step. `init` does not identify it."""
    weights = compute_first_step_weights(mdp)[[action]]
    offsets, entries = select_csr_rows(mdp.indptr, weights.indices)
    likelihoods = mdp.probabilities[entries] * (mdp.successors[entries] == successor)
    posterior = weights.data * np.add.reduceat(likelihoods, offsets[:-1])
    return int(weights.indices[posterior.argmax()]) // mdp.n_actions
