"""The options of the abstract environments: initial states, step limit and failure penalty."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from abstraction.model.mdp import SparseMDP
from abstraction.model.states import SINKS
from abstraction.rl.alias_sampling import AliasTable
from abstraction.simulation.seeding import NO_STEP_LIMIT
from abstraction.utils.validation import validate_float, validate_int


class EpisodeConfig(NamedTuple):
    starts: AliasTable
    step_limit: int
    failure_penalty: float

    @classmethod
    def from_arguments(
        cls, mdp: SparseMDP, start: ArrayLike | None, time_limit: int | None, penalty: float
    ) -> Self:
        if time_limit is not None:
            time_limit = min(validate_int("time_limit", time_limit, minimum=1), NO_STEP_LIMIT)
        weights = mdp.start if start is None else _validate_start(mdp, start)
        step_limit = time_limit or mdp.source.time_limit or NO_STEP_LIMIT
        return cls(AliasTable.from_weights(weights), step_limit, validate_failure_penalty(penalty))

    @property
    def time_limit(self) -> int | None:
        return None if self.step_limit == NO_STEP_LIMIT else self.step_limit


def validate_failure_penalty(value: float) -> float:
    if validate_float("failure_penalty", value) < 0:
        raise ValueError(f"failure_penalty is a cost, so it must be 0 or more, not {value!r}")
    return float(value)


def _validate_start(mdp: SparseMDP, start: ArrayLike) -> np.ndarray:
    weights = np.asarray(start)
    if weights.shape != (mdp.n_states,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"start must be a weight for each of the {mdp.n_states:,} states, not "
            f"{weights.dtype} of shape {weights.shape}"
        )
    weights = weights.astype(np.float64)
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError("start must have finite weights of 0 or more, and one above 0")
    for name in SINKS:
        for state in np.flatnonzero(weights * mdp.states.get_sink_mask(name)):
            raise ValueError(f"start has weight on state {state}, the terminal state {name!r}")
    return weights
