"""What an agent observes of an abstraction. The abstract and the concrete side share a view."""

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateSpace
from abstraction.rl.observations import Observations, ObsType, create_observations
from abstraction.utils.validation import validate_action, validate_actions, validate_instance

if TYPE_CHECKING:
    from stormvogel.model import Action

INIT = 0  # the index of a stormvogel model's initial state

# What many states have in common, so that a step needs one lookup: the environment's action for
# each available one, the int8 mask, the labels, and whether the state is terminal and a failure.
# It is a plain tuple, since Python unpacks those fastest.
type StateInfo = tuple[dict[int, int], np.ndarray, list[str], bool, bool]


class View:
    """The arrays have a row for each index. Action i is the environment's `actions[i]`."""

    def __init__(
        self,
        states: StateSpace,
        observations: Observations,
        actions: Sequence[int],
        available: np.ndarray,
        admissible: np.ndarray,
        labels: dict[str, np.ndarray],
        terminal: np.ndarray,
    ) -> None:
        self.states = states
        self.observations = observations
        self.actions = np.array(actions, np.int64)
        self.action_names = tuple(states.source.actions[action] for action in actions)
        self.available = available
        self.masks = np.ascontiguousarray(admissible, np.int8)
        self.terminal = terminal
        self.failed = labels["unsafe"] | labels["outside"]
        self._is_always_available = bool(available.all())
        properties = np.c_[available, admissible, terminal, *labels.values()]
        representatives, self._info_indices = _find_distinct_rows(properties)
        self._infos: list[StateInfo] = [
            (
                {i: action for i, action in enumerate(actions) if available[index, i]},
                self.masks[index],
                [name for name, mask in labels.items() if mask[index]],
                bool(terminal[index]),
                bool(self.failed[index]),
            )
            for index in representatives
        ]

    @classmethod
    def from_mdp(cls, mdp: SparseMDP, obs_type: ObsType) -> Self:
        validate_instance("mdp", mdp, SparseMDP, "the MDP that abstract(env) returns")
        return cls(
            mdp.states,
            create_observations(mdp, obs_type),
            range(mdp.n_actions),
            mdp.available,
            mdp.admissible_mask,
            mdp.labels,
            mdp.states.is_sink,
        )

    def get_state_infos(self) -> list[StateInfo]:
        """Return the `StateInfo` of each index."""
        return np.fromiter(self._infos, object).take(self._info_indices).tolist()

    def create_action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.actions))

    @cached_property
    def index_to_action(self) -> list["Action"]:
        from stormvogel.model import Action

        return [Action(name) for name in self.action_names]

    def resolve_action(self, index: int, action: object) -> int:
        """Return the environment's action for `action`, if it is available at `index`."""
        action = validate_action(action, self.action_names)
        if not self.available[index, action]:
            from stormvogel.gym_env import ActionUnavailableError

            names = [f"{i} ({self.action_names[i]})" for i in np.flatnonzero(self.available[index])]
            raise ActionUnavailableError(
                f"action {action} ({self.action_names[action]}) is not available in state {index}, "
                f"which has {', '.join(names)}"
            )
        return int(self.actions[action])

    def validate_actions(
        self, indices: np.ndarray, actions: ArrayLike, ignored: np.ndarray
    ) -> np.ndarray:
        """Return `actions` as int64, if each one outside the mask `ignored` is available."""
        actions = validate_actions(actions, len(indices), self.action_names)
        if not self._is_always_available:
            for i in np.flatnonzero(~(self.available[indices, actions] | ignored))[:1]:
                self.resolve_action(indices[i], actions[i])
        return actions

    def create_vector_info(self, indices: np.ndarray, **entries: object) -> dict[str, Any]:
        """Return `info` in Gymnasium's vector form, where `_key` marks the copies with `key`."""
        info = {
            "state": self.get_info_states(indices),
            "labels": self._labels.take(self._info_indices.take(indices)),
            "action_mask": self.masks.take(indices, axis=0),
        } | entries
        return info | {f"_{key}": np.ones(len(indices), bool) for key in info}

    def get_state(self, index: int) -> int:
        """Return the state of the abstraction that `index` represents."""
        return index

    def get_info_states(self, indices: np.ndarray) -> np.ndarray:
        """Return the values of `info["state"]`."""
        return indices.copy()

    def tabulate(self, agent: Callable[[Any], object]) -> tuple[StateSpace, np.ndarray]:
        """Return the states and their int32 actions. Of a state's indices, the last decides."""
        actions = dict.fromkeys(np.flatnonzero(self.states.is_sink).tolist(), 0)
        for index in np.flatnonzero(~self.terminal).tolist():
            action = validate_action(agent(self.observations.encode(index)), self.action_names)
            actions[self.get_state(index)] = self.actions[action]
        states, table = np.array(sorted(actions.items())).T
        return self.states.subset(states), table.astype(np.int32)

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.fromiter((tuple(labels) for _, _, labels, _, _ in self._infos), object)


def to_int_array(values: np.ndarray) -> array:
    """Return `values` in a form that Python indexes several times as fast as a numpy array."""
    return array("i", values.astype(np.intc).tobytes())


def _find_distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one of each distinct row of booleans, and each row's group."""
    groups = np.zeros(len(table), np.int64)
    for column in np.packbits(table, axis=1).T:
        codes = groups * 256 + column
        groups = np.cumsum(np.bincount(codes) > 0)[codes] - 1
    representatives = np.empty(groups.max() + 1, np.int64)
    representatives[groups] = np.arange(len(table))
    return representatives, groups.astype(np.min_scalar_type(len(representatives)))
