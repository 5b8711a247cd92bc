"""The form of a model that Storm and the model files share: choices with rewards, and labels."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from abstraction.formats.starts import compute_first_step_weights, holds_at_start
from abstraction.formats.valuations import Variable, get_variables
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.mdp import SparseMDP
from abstraction.model.rewards import get_reward_bounds, split_costs_and_gains
from abstraction.utils import memory
from abstraction.utils.names import KEYWORDS, make_identifiers, make_unique_name

# The peak memory of an export, beside the MDP's own.
BYTES_PER_TRANSITION = 40
BYTES_PER_CHOICE = 80

type ExportableMDP = SparseMDP | IntervalMDP


@dataclass(frozen=True, eq=False)
class ExplicitModel:
    """State i is the MDP's state i. Only available choices are kept, in the actions' order."""

    is_chain: bool
    choice_offsets: np.ndarray  # (states + 1,): the first choice of each state
    matrix: sparse.csr_array  # (choices, states), sorted: the probabilities, or their upper bounds
    lower: np.ndarray | None  # for intervals, the lower bound of each entry of `matrix`
    actions: np.ndarray  # (choices,)
    action_names: tuple[str, ...]
    rewards: dict[str, np.ndarray]  # (choices,) each
    labels: dict[str, np.ndarray]  # (states,) bool each, beginning with "init"
    variables: list[Variable]  # named by identifiers

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.choice_offsets) - 1

    @property
    def n_choices(self) -> int:
        """The number of choices."""
        return len(self.actions)


def build_explicit_model(
    mdp: ExportableMDP, rewards: dict[str, np.ndarray] | None = None, *, one_init: bool = True
) -> ExplicitModel:
    """Convert an MDP or an interval MDP.

    Parameters
    ----------
    mdp : SparseMDP or IntervalMDP
    rewards : dict, optional
        Named arrays with a number for each of the MDP's choices. The default is the non-negative
        "cost" and "gain" or, for an interval MDP, their bounds.
    one_init : bool
        Whether several starts get one more state, which is `init`. Otherwise each is `init`, as
        always in an interval MDP: choosing an action before the reset would change its bounds.

    Returns
    -------
    ExplicitModel

    Raises
    ------
    ValueError
        If the model does not fit in memory, or its intervals contain no distribution.
    """
    size = len(mdp.successors) * BYTES_PER_TRANSITION + mdp.allowed.size * BYTES_PER_CHOICE
    memory.require_bytes(size, f"exporting {mdp.n_transitions:,} transitions", "use fewer cells")
    available = mdp.available
    states = np.arange(mdp.n_states)
    lower = None
    if isinstance(mdp, IntervalMDP):
        start = mdp.start_upper
        matrix, lower = _sort_intervals(mdp)
        rewards = get_reward_bounds(mdp, ("cost", "gain")) if rewards is None else rewards
    else:
        start = mdp.start
        matrix = mdp.matrix()
        rewards = split_costs_and_gains(mdp) if rewards is None else rewards
    labels = {"init": start > 0} | mdp.labels | {"end": mdp.states.is_sink}
    if isinstance(mdp, SparseMDP) and one_init and np.count_nonzero(start) > 1:
        weights = compute_first_step_weights(mdp)
        matrix = sparse.vstack([matrix, (weights @ matrix).sorted_indices()], format="csr")
        available = np.r_[available, [np.diff(weights.indptr) > 0]]
        states = np.r_[states, -1]
        rewards = {name: np.r_[values, weights @ values] for name, values in rewards.items()}
        labels = {
            name: np.r_[mask, name in mdp.labels and holds_at_start(mdp, name)]
            for name, mask in labels.items()
        } | {"init": states < 0}
    choices = np.flatnonzero(available)
    rows = matrix.data, matrix.indices, np.r_[matrix.indptr[choices], matrix.indptr[-1]]
    variables = get_variables(mdp.states, start, states)
    names = make_identifiers(variable.name for variable in variables)
    return ExplicitModel(
        is_chain=mdp.n_actions == 1 and lower is None,  # Storm supports less on an interval DTMC
        choice_offsets=np.r_[0, np.cumsum(available.sum(axis=1))],
        matrix=sparse.csr_array(rows, shape=(len(choices), len(states))),
        lower=lower,
        actions=choices % mdp.n_actions,
        action_names=mdp.source.actions,
        rewards={name: values[choices] for name, values in rewards.items()},
        labels=labels,
        variables=[each._replace(name=name) for each, name in zip(variables, names, strict=True)],
    )


def reference_last_state(model: ExplicitModel) -> ExplicitModel:
    """Give the last state a self-loop of probability 0, if it has no predecessor.

    For LTL, Storm takes the number of states from the largest successor, and fails without one.
    """
    matrix = model.matrix
    last = model.n_states - 1
    if model.lower is not None or matrix.indices.max() == last:
        return model
    indptr = matrix.indptr.copy()
    indptr[-1] += 1
    indices = np.append(matrix.indices, matrix.indices.dtype.type(last))
    rows = np.append(matrix.data, 0.0), indices, indptr
    return replace(model, matrix=sparse.csr_array(rows, shape=matrix.shape))


def add_prism_aliases(model: ExplicitModel) -> ExplicitModel:
    """Repeat each label that is a keyword, which PRISM cannot refer to, with `_` appended."""
    labels = dict(model.labels)
    for name, mask in model.labels.items():
        if name in KEYWORDS and name != "init":
            labels[make_unique_name(name, labels)] = mask
    return replace(model, labels=labels)


def require_disk_space(mdp: ExportableMDP, path: Path, bytes_per_transition: int) -> None:
    """Raise `TooLargeError` if a file with at least so many bytes for each cannot fit at `path`."""
    required = mdp.n_transitions * bytes_per_transition
    if required > (available := shutil.disk_usage(path.parent).free):
        raise memory.TooLargeError(
            f"{mdp.n_transitions:,} transitions need at least {memory.format_size(required)} of "
            f"disk space, and {path.parent} has {memory.format_size(available)}: use fewer cells"
        )


def describe_model(mdp: ExportableMDP) -> str:
    """Return one line with the model's origin and basis, for a file's metadata."""
    assumption = mdp.assumption if isinstance(mdp, IntervalMDP) else ""
    return " ".join(f"{mdp!r}{assumption and '. '}{assumption}".split())


def _sort_intervals(mdp: IntervalMDP) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the sorted matrix of the upper bounds, and the lower bound of each entry."""
    mdp.validate()  # neither Storm nor PRISM does
    rows = np.arange(mdp.n_transitions), mdp.successors, mdp.indptr
    matrix = sparse.csr_array(rows, shape=(mdp.allowed.size, mdp.n_states), copy=True)
    matrix.sort_indices()
    order = matrix.data
    matrix.data = mdp.upper[order]
    return matrix, mdp.lower[order]
