"""The product of an MDP and an automaton."""

from dataclasses import dataclass

import numpy as np

from abstraction.logic.automaton import UNDECIDED, Automaton
from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import get_state_letters
from abstraction.utils.memory import require_bytes

# At the peak of solving: the product, its transpose and the solver's own layout.
BYTES_PER_TRANSITION = 32
BYTES_PER_CHOICE = 80
VERDICT_COUNT = 2


@dataclass(frozen=True, eq=False)
class Product:
    """A `TransitionSystem` over pairs of an automaton state and a state of the MDP.

    The pair (``layers[i]``, s) has the index ``i * n_model_states + s``, and its automaton has read
    the letter of s. Two states without choices follow, one for each verdict. A transition into a
    terminal state of the MDP leads to the verdict of its last letter.

    Attributes
    ----------
    indptr, successors, probabilities : ndarray
        As in `SparseMDP`, but a successor can repeat within a choice.
    n_actions : int
    layers : ndarray of int
        The active states of the automaton.
    entry_states : ndarray of shape (n_model_states,)
        The product state of an episode that starts in each state of the MDP.
    expiry : ndarray of shape (n_states,)
        The product state that replaces each one when the automaton's horizon has passed.
    """

    indptr: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    n_actions: int
    layers: np.ndarray
    entry_states: np.ndarray
    expiry: np.ndarray

    @property
    def n_states(self) -> int:
        """The number of product states."""
        return len(self.expiry)

    def get_verdict_mask(self, verdict: int) -> np.ndarray:
        """Return the mask of the one state of `verdict`, which is `SATISFIED` or `VIOLATED`."""
        return np.arange(self.n_states) == self.n_states - VERDICT_COUNT + verdict

    def lift(self, array: np.ndarray) -> np.ndarray:
        """Repeat an array over the MDP's states for each layer, with zeros for the verdicts."""
        padding = np.zeros((VERDICT_COUNT, *array.shape[1:]), array.dtype)
        return np.concatenate([*[array] * len(self.layers), padding])


def build_product(mdp: SparseMDP, automaton: Automaton) -> Product:
    """Build the product.

    Parameters
    ----------
    mdp : SparseMDP
        It has each atom of `automaton` as a label.
    automaton : Automaton

    Returns
    -------
    Product

    Raises
    ------
    TooLargeError
        At once, if the product does not fit in the available memory.
    """
    layers = automaton.active_states
    transition_count = len(mdp.successors)
    require_bytes(
        len(layers)
        * (transition_count * BYTES_PER_TRANSITION + mdp.allowed.size * BYTES_PER_CHOICE),
        f"the product of {len(layers):,} automaton states and {transition_count:,} transitions",
        "use smaller nested step bounds or fewer cells",
    )
    letters = get_state_letters(mdp, automaton)
    first_verdict = len(layers) * mdp.n_states
    layer_offsets = np.zeros(automaton.n_states, np.int64)
    layer_offsets[layers] = mdp.n_states * np.arange(len(layers))

    def encode_pairs(automaton_states: np.ndarray) -> np.ndarray:
        verdicts = automaton.get_final_verdicts(automaton_states, letters, mdp.states.is_sink)
        pairs = layer_offsets[automaton_states] + np.arange(mdp.n_states)
        indices = np.where(verdicts == UNDECIDED, pairs, first_verdict + verdicts.astype(np.int64))
        return indices.astype(np.int32)

    successors = np.empty((len(layers), transition_count), np.int32)
    for row, state in zip(successors, layers, strict=True):
        encode_pairs(automaton.transitions[state, letters]).take(
            mdp.successors, out=row, mode="clip"
        )
    offsets = mdp.indptr[:-1] + transition_count * np.arange(len(layers))[:, None]
    expiry = [encode_pairs(np.full(mdp.n_states, automaton.expiry[state])) for state in layers]
    return Product(
        np.r_[offsets.ravel(), np.full(VERDICT_COUNT * mdp.n_actions + 1, successors.size)],
        successors.ravel(),
        mdp.probabilities if len(layers) == 1 else np.tile(mdp.probabilities, len(layers)),
        mdp.n_actions,
        layers,
        encode_pairs(automaton.transitions[automaton.initial_state, letters]),
        np.concatenate([*expiry, first_verdict + np.arange(VERDICT_COUNT)]),
    )
