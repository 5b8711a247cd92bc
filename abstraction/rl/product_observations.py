"""Adds the state of an automaton to an observation, or to a batch of them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from abstraction.utils.names import make_unique_name

type AutomatonStates = int | np.ndarray


class IndexProduct:
    """The index is automaton state · state count + state."""

    def __init__(self, space: spaces.Discrete, count: int) -> None:
        self._state_count = int(space.n)
        self.space: spaces.Space = spaces.Discrete(count * self._state_count)

    def join(self, observation: Any, automaton_state: AutomatonStates) -> Any:
        return automaton_state * self._state_count + observation

    def strip(self, observation: Any) -> Any:
        return observation % self._state_count


class BoxProduct:
    """The flattened observation has the automaton's state as its last entry."""

    def __init__(self, space: spaces.Box, count: int) -> None:
        low = np.append(space.low, np.float32(0))
        self.space: spaces.Space = spaces.Box(low, np.append(space.high, np.float32(count)))

    def join(self, observation: Any, automaton_state: AutomatonStates) -> Any:
        last = np.expand_dims(automaton_state, -1)
        flat = np.reshape(observation, (*last.shape[:-1], -1))
        return np.concatenate([flat, last], axis=-1, dtype=np.float32)

    def strip(self, observation: Any) -> Any:
        return observation[:-1]


class DictProduct:
    """The automaton's state has the key "automaton"."""

    def __init__(self, space: spaces.Dict, count: int) -> None:
        self._key = make_unique_name("automaton", space.keys())
        self.space: spaces.Space = spaces.Dict({**space, self._key: spaces.Discrete(count)})

    def join(self, observation: Any, automaton_state: AutomatonStates) -> Any:
        return observation | {self._key: automaton_state}

    def strip(self, observation: Any) -> Any:
        return {key: value for key, value in observation.items() if key != self._key}


class TupleProduct:
    """The automaton's state is the last item."""

    def __init__(self, space: spaces.Tuple, count: int) -> None:
        self.space: spaces.Space = spaces.Tuple((*space, spaces.Discrete(count)))

    def join(self, observation: Any, automaton_state: AutomatonStates) -> Any:
        return *observation, automaton_state

    def strip(self, observation: Any) -> Any:
        return observation[:-1]


def create_product_encoding(
    space: spaces.Space, count: int
) -> IndexProduct | BoxProduct | DictProduct | TupleProduct:
    """Return the encoding for observations of `space` and an automaton of `count` states."""
    match space:
        case spaces.Discrete():
            return IndexProduct(space, count)
        case spaces.Dict():
            return DictProduct(space, count)
        case spaces.Tuple():
            return TupleProduct(space, count)
    assert isinstance(space, spaces.Box)
    return BoxProduct(space, count)
