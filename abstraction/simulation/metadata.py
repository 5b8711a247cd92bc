"""The description of an environment that models, policies and shields store."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from abstraction.simulation.fingerprint import Fingerprint
from abstraction.simulation.safety_source import SAFETY_FROM_ENVIRONMENT, SafetySource
from abstraction.simulation.structure import (
    Observation,
    Structure,
    flatten_leaves,
    restore_batch,
    unbatch,
)
from abstraction.utils.validation import validate_action, validate_observation

DEFAULT_STEP_LIMIT = 1000  # for predictions and evaluations of episodes without a time limit


@dataclass(frozen=True)
class EnvMetadata:
    """The environment that a result was computed for, and the layout of its observations.

    Attributes
    ----------
    name : str
        The name of the environment's class.
    arguments : dict
        The arguments of its constructor, as JSON values.
    variables, units : tuple of str
        The name and the unit of each number in an observation.
    actions : tuple of str
        The name of each action index.
    dtype : str
        The dtype of an observation. For a `Dict` or `Tuple`, one that holds all of its arrays.
    time_limit : int or None
        The number of steps after which an episode is truncated.
    id, kwargs
        The arguments with which `gymnasium.make` creates the environment again.
    shape : tuple of int or None
        The shape of an observation. None stands for a vector.
    wrappers : tuple of str
        The wrappers that may change the dynamics.
    action_values : dict or None
        The "values" and the "dtype" of the actions, unless they are 0, 1, ...
    structure : dict or None
        The layout of a `Dict` or `Tuple` observation: see `abstraction.simulation.structure`.
    factors : tuple of (str, int)
        For a `Discrete` observation that is a row-major index, the name and size of each factor.
    safety_source : SafetySource
        What classifies observations and terminal steps as unsafe.
    fingerprint : Fingerprint or None
        The results of probes of the dynamics.
    """

    name: str
    arguments: dict[str, Any]
    variables: tuple[str, ...]
    units: tuple[str, ...]
    actions: tuple[str, ...]
    dtype: str
    time_limit: int | None
    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None
    wrappers: tuple[str, ...] = ()
    action_values: dict[str, Any] | None = None
    structure: Structure | None = None
    factors: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    safety_source: SafetySource = SAFETY_FROM_ENVIRONMENT
    fingerprint: Fingerprint | None = field(default=None, compare=False, repr=False)

    def flatten(self, observation: Observation) -> np.ndarray:
        """Return the variables of one observation.

        Parameters
        ----------
        observation : array_like, dict or tuple
            An observation of the environment, or a flat array or list of its variables.

        Returns
        -------
        numpy.ndarray
            A float64 vector.

        Raises
        ------
        ValueError
            If `observation` has another layout, or is not finite.
        """
        if self.structure is not None and self._is_structured(observation):
            observation = flatten_leaves(self.structure, observation, 1)
        return validate_observation(observation, self.variables)

    def flatten_batch(self, observations: Observation) -> np.ndarray:
        """Return the observations of a vector environment as a (variables, n) float64 array."""
        if self.structure is not None and isinstance(observations, dict | tuple):
            return flatten_leaves(self.structure, observations, None)
        return np.array(np.reshape(observations, (-1, len(self.variables))).T, float, order="C")

    def to_observation(self, vector: np.ndarray) -> Observation:
        """Return the values of the variables as an observation of the environment."""
        return unbatch(self.to_observations(np.asarray(vector)[:, None]))[0]

    def to_observations(self, points: np.ndarray) -> Observation:
        """Return (variables, n) `points` as a new batch, as a vector environment would give it."""
        shape = (len(self.variables),) if self.shape is None else self.shape
        return restore_batch(self.structure or {"shape": shape, "dtype": self.dtype}, points)

    def to_action(self, index: int) -> Any:
        """Return the action with `index`, as the environment takes it."""
        if self.action_values is None:
            return index
        value = self.action_values["values"][index]
        dtype = self.action_values["dtype"]
        return value if dtype is None else np.array(value, dtype)

    def get_action_index(self, action: Any) -> int:
        """Return the index of an action of the environment. Raises `ValueError` if it has none."""
        if self.action_values is None:
            return validate_action(action, self.actions)
        for index in range(len(self.actions)):
            if np.allclose(np.ravel(action), np.ravel(self.to_action(index)), rtol=1e-6, atol=0):
                return index
        raise ValueError(f"the action {action!r} is none of {'; '.join(self.actions)}")

    def _is_structured(self, observation: Observation) -> bool:
        """Return whether `observation` is nested, as opposed to a sequence of the variables."""
        if isinstance(observation, tuple | list):
            return not all(map(np.isscalar, observation))
        return isinstance(observation, dict)


def get_step_limit(time_limit: int | None) -> int:
    """Return `time_limit`, or the default for an environment without one."""
    return time_limit or DEFAULT_STEP_LIMIT


def get_make_arguments(core: object) -> dict[str, Any]:
    """Return the `id` and `kwargs` that create an unwrapped environment again, if JSON values."""
    spec = getattr(core, "spec", None)
    if spec is None:
        return {}
    kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    # Parameters may have been assigned since the environment was created.
    kwargs |= getattr(core, "find_changed_parameters", dict)()
    try:
        return {"id": spec.id, "kwargs": to_json_values(kwargs)}
    except TypeError:
        return {}


def to_json_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` after a round trip through JSON. Raises `TypeError` if that fails."""

    def convert_array(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic | range):
            return np.asarray(value).tolist()
        raise TypeError(f"{value!r} cannot be saved")

    return json.loads(json.dumps(values, default=convert_array))
