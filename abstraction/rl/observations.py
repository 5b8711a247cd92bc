"""The encodings of a state as an observation: its index, its valuations or its cell's centre."""

from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abstraction.formats.valuations import get_variables
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateSpace
from abstraction.simulation.spaces import create_space

type ObsType = Literal["index", "valuations", "centre"]


def validate_obs_type(obs_type: ObsType) -> ObsType:
    if obs_type not in (known := get_args(ObsType.__value__)):
        raise ValueError(f"unknown obs_type {obs_type!r}: use one of {', '.join(map(repr, known))}")
    return obs_type


class Indices:
    encode = int

    def __init__(self, count: int) -> None:
        self.space: spaces.Space = spaces.Discrete(count)

    def encode_batch(self, indices: np.ndarray) -> np.ndarray:
        return indices.copy()

    def decode(self, observation: Any) -> int:
        if observation not in self.space:
            raise ValueError(f"the observation {observation!r} is not in {self.space}")
        return int(observation)


class _TableEncoding:
    """Observations that are the rows of a table."""

    _table: np.ndarray

    @cached_property
    def _row_indices(self) -> dict[bytes, int]:
        return {self._table[i].tobytes(): i for i in reversed(range(len(self._table)))}

    def _find_row(self, row: ArrayLike) -> int:
        key = np.asarray(row, self._table.dtype).tobytes()
        if key not in self._row_indices:
            raise ValueError(f"no state has the observation {row!r}")
        return self._row_indices[key]


class Valuations(_TableEncoding):
    def __init__(self, space: spaces.Dict, values: dict[str, np.ndarray]) -> None:
        """`values` has an array of shape (states,) for each variable."""
        self.space: spaces.Space = space
        self._names = tuple(space)
        self._table = np.stack([values[name] for name in self._names], axis=1, dtype=np.int64)

    def encode(self, index: int) -> dict[str, int]:
        return dict(zip(self._names, self._table[index].tolist(), strict=False))

    def encode_batch(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._table.take(indices, axis=0).T.copy(), strict=True))

    def decode(self, observation: Any) -> int:
        return self._find_row([observation[name] for name in self._names])


class Centres(_TableEncoding):
    def __init__(self, states: StateSpace, state_indices: np.ndarray) -> None:
        """Index i represents the state `state_indices[i]`. A sink shows the centre of the space."""
        centres = states.observations(state_indices)
        low, high = _compute_bounds(states, centres)
        shape = states.source.shape or low.shape
        self.space: spaces.Space = spaces.Box(low.reshape(shape), high.reshape(shape))
        centres = np.where(np.isnan(centres), (low + high) / 2, centres)
        self._table = np.ascontiguousarray(centres, np.float32).reshape(-1, *shape)

    def encode(self, index: int) -> Any:
        return self._table[index].copy()

    def encode_batch(self, indices: np.ndarray) -> Any:
        return self._table.take(indices, axis=0)

    def decode(self, observation: Any) -> int:
        return self._find_row(observation)


class StructuredCentres(Centres):
    """The centres as `Dict` or `Tuple` observations, like those of the environment."""

    def __init__(self, states: StateSpace, state_indices: np.ndarray) -> None:
        super().__init__(states, state_indices)
        self._source = states.source
        bounds = _compute_bounds(states, states.observations(state_indices))
        assert self._source.structure is not None
        self.space = create_space(self._source.structure, *bounds)

    def encode(self, index: int) -> Any:
        return self._source.to_observation(self._table[index])

    def encode_batch(self, indices: np.ndarray) -> Any:
        return self._source.to_observations(self._table[indices].T)

    def decode(self, observation: Any) -> int:
        return self._find_row(self._source.flatten(observation))


type Observations = Indices | Valuations | Centres


def create_centres(states: StateSpace, state_indices: np.ndarray) -> Centres:
    encoding = Centres if states.source.structure is None else StructuredCentres
    return encoding(states, state_indices)


def create_observations(mdp: SparseMDP, obs_type: ObsType) -> Observations:
    state_indices = np.arange(mdp.n_states)
    if validate_obs_type(obs_type) == "index":
        return Indices(mdp.n_states)
    if obs_type == "centre":
        return create_centres(mdp.states, state_indices)
    variables = get_variables(mdp.states, mdp.start, state_indices)
    sizes = {name: spaces.Discrete(maximum + 1) for name, maximum, _ in variables}
    space = spaces.Dict(dict(sorted(sizes.items())))
    return Valuations(space, {name: values for name, _, values in variables})


def _compute_bounds(states: StateSpace, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if states.grid.coordinates is None:
        low, high = np.transpose([axis.span for axis in states.grid.axes])
    else:
        low = np.nanmin(centres, axis=0)
        high = np.nanmax(centres, axis=0)
    if states.start_point is not None:  # it can lie past the end of an axis that saturates
        low = np.minimum(low, states.start_point)
        high = np.maximum(high, states.start_point)
    margin = low == high
    return (low - margin).astype(np.float32), (high + margin).astype(np.float32)
