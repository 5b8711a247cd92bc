"""The view of a stormvogel model, which has its own numbering of the states."""

from array import array
from functools import cached_property

import numpy as np
from stormvogel.gym_env import ModelEnv
from stormvogel.model import Model

from abstraction.formats.stormvogel import get_state_mapping
from abstraction.model.states import StateSpace
from abstraction.rl.observations import (
    Indices,
    Observations,
    ObsType,
    Valuations,
    create_centres,
    validate_obs_type,
)
from abstraction.rl.view import INIT, View, to_int_array


class ModelView(View):
    """What stormvogel's `ModelEnv` shows of `model`. All uses of its private API are here.

    A state of the abstraction has a copy in the model for each reward that it is entered with.
    They start at `first_copy[state]`, and a copy takes the rewards up to `reward_limits[index]`.
    """

    def __init__(self, model: Model, obs_type: ObsType) -> None:
        mapping = get_state_mapping(model)
        states = mapping.states
        self._states = np.where(
            mapping.state_indices < 0, mapping.start.argmax(), mapping.state_indices
        )
        model_env = ModelEnv(
            model,
            model.rewards[0].name if model.rewards else None,
            "valuations" if validate_obs_type(obs_type) == "valuations" else "index",
        )
        self.model_states = model_env._index_to_state
        model_actions = model_env._index_to_action
        actions = [states.source.actions.index(action.label) for action in model_actions]
        choices = (model.transitions[state].actions for state in self.model_states)
        available = np.array([[action in row for action in model_actions] for row in choices])
        admissible = available & mapping.admissible_mask[self._states][:, actions]
        admissible = np.where(admissible.any(axis=1, keepdims=True), admissible, available)
        labels = {name: np.zeros(len(self._states), bool) for name in model.state_labels}
        for name, members in model.state_labels.items():
            labels[name][[model_env._state_to_index[state] for state in members]] = True
        observations = _create_observations(model_env, obs_type, states, self._states)
        terminal = states.is_sink[self._states]
        super().__init__(states, observations, actions, available, admissible, labels, terminal)

        copies = mapping.copies
        first_copy = np.where(np.diff(copies.offsets), 1 + copies.offsets[:-1], -1)
        self.first_copy = to_int_array(first_copy)
        limits = np.r_[np.inf, (copies.rewards[:-1] + copies.rewards[1:]) / 2, np.inf]
        limits[copies.offsets] = np.inf
        self.reward_limits = array("d", limits.tobytes())

    def find_copies(self, states: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the copy of each state that its reward leads to, or −1 if the model has none."""
        limits = np.frombuffer(self.reward_limits)
        indices = np.frombuffer(self.first_copy, np.intc)[states].astype(np.int64)
        while (above := rewards > limits[indices]).any():
            indices += above
        return indices

    def find_nearest_copies(self, observations: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return copies of the model's nearest states to (variables, n) `observations`."""
        entered, state_indices = self._entered_states
        if entered.is_sink.all():  # each of the model's episodes ends in its first step
            return np.full(len(rewards), INIT)
        return self.find_copies(state_indices[entered.locate(observations)[0]], rewards)

    def get_state(self, index: int) -> int:
        return int(self._states[index])

    def get_info_states(self, indices: np.ndarray) -> np.ndarray:
        return self._model_state_array.take(indices)

    @cached_property
    def _model_state_array(self) -> np.ndarray:
        return np.fromiter(self.model_states, object)

    @cached_property
    def _entered_states(self) -> tuple[StateSpace, np.ndarray]:
        has_copy = np.frombuffer(self.first_copy, np.intc) > 0
        state_indices = np.flatnonzero(has_copy | self.states.is_sink)
        return self.states.subset(state_indices), state_indices


def _create_observations(
    model_env: ModelEnv, obs_type: ObsType, states: StateSpace, state_indices: np.ndarray
) -> Observations:
    if obs_type == "index":
        return Indices(len(state_indices))
    if obs_type == "centre":
        return create_centres(states, state_indices)
    rows = [model_env._encode_obs(state) for state in model_env._index_to_state]
    space = model_env.observation_space
    return Valuations(space, {name: np.array([row[name] for row in rows]) for name in space})
