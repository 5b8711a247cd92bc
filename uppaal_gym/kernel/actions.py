"""The action set of a kernel: named indices, or a `Box` with the values that are abstracted."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abstraction.simulation.metadata import to_json_values
from abstraction.simulation.spaces import format_action, get_action_values
from abstraction.utils.validation import validate_action, validate_actions
from uppaal_gym.kernel.definition import Action, KernelError, State

type KernelFunction = Callable[..., Any]


class DiscreteActions:
    """Actions that a kernel receives as indices."""

    example: Action = 0  # of the type that the kernel receives

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.space: spaces.Space = spaces.Discrete(len(names))
        self.table = np.empty((0, len(names)))  # no value is looked up
        self.indices = {index: index for index in range(len(names))}  # the fast path of `validate`

    def validate(self, action: object) -> Action:
        """Return the user's `action` as the kernel receives it."""
        return validate_action(action, self.names)

    def validate_batch(self, actions: ArrayLike, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` indices, and the table that a compiled loop looks them up in."""
        return validate_actions(actions, count, self.names), self.table

    def select(self, allows: Callable[[State, Action], bool], state: State) -> list[Any]:
        """Return the actions that `allows` accepts in `state`, as the environment takes them."""
        return [index for index in self.indices if allows(state, index)]

    def get_action(self, index: int, table: np.ndarray) -> Action:
        return index

    def get_name(self, action: Any) -> str:
        return self.names[action]

    def encode_values(self) -> dict[str, Any] | None:
        """Return `EnvMetadata.action_values`."""
        return None

    def adapt_to_indices(
        self, step: KernelFunction, allows: KernelFunction
    ) -> tuple[KernelFunction, KernelFunction]:
        """Return the kernel's `step` and `allows` as functions of the action's index."""
        return step, allows


class BoxActions:
    """Continuous actions, which a kernel receives as tuples. The abstraction uses `values`."""

    def __init__(self, space: spaces.Box, values: Iterable[ArrayLike] | None) -> None:
        self.space = copy.deepcopy(space)  # instances must not share its random generator
        self.values = get_action_values(space, values)
        self.names = tuple(map(format_action, self.values))
        rows = np.reshape(self.values, (len(self.values), -1))
        self.table = np.array(rows.T, np.float64, order="C")  # (action size, actions)
        self.indices: dict[int, int] = {}
        self.example: Action = (0.0,) * len(self.table)
        self._rows = tuple(map(tuple, self.table.T.tolist()))

    def validate(self, action: object) -> Action:
        return tuple(self._to_table(action, 1)[:, 0].tolist())

    def validate_batch(self, actions: ArrayLike, count: int) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(count), self._to_table(actions, count)

    def select(self, allows: Callable[[State, Action], bool], state: State) -> list[Any]:
        pairs = zip(self.values, self._rows, strict=True)
        return [value.copy() for value, row in pairs if allows(state, row)]

    def get_action(self, index: int, table: np.ndarray) -> Action:
        return tuple(table[:, index].tolist())

    def get_name(self, action: Any) -> str:
        return ", ".join(f"{value:g}" for value in action)

    def encode_values(self) -> dict[str, Any] | None:
        return to_json_values({"dtype": self.space.low.dtype.name, "values": self.values})

    def adapt_to_indices(
        self, step: KernelFunction, allows: KernelFunction
    ) -> tuple[KernelFunction, KernelFunction]:
        rows = self._rows
        return (
            lambda p, state, index, noise: step(p, state, rows[index], noise),
            lambda p, state, index: allows(p, state, rows[index]),
        )

    def _to_table(self, actions: object, count: int) -> np.ndarray:
        """Round `count` actions to the dtype of `space`, and return them as float64 columns."""
        space = self.space
        array = np.asarray(actions)
        has_shape = array.size == count * len(self.table) and (count == 1 or len(array) == count)
        if array.dtype.kind not in "biuf" or not has_shape:
            expected = "an element" if count == 1 else f"{count} elements"
            raise ValueError(f"invalid action {actions!r}: expected {expected} of {space}")
        rows = array.astype(space.dtype).reshape(count, -1)
        is_valid = (space.low.ravel() <= rows) & (rows <= space.high.ravel()) & np.isfinite(rows)
        if not is_valid.all():
            invalid = rows[is_valid.all(axis=1).argmin()].tolist()
            raise ValueError(f"invalid action {invalid}: it is not in {space}")
        return np.array(rows.T, np.float64, order="C")


type ActionSet = DiscreteActions | BoxActions


def create_action_set(owner: str, space: object, actions: Any) -> ActionSet:
    """Return the action set that the class `owner` declares with `action_space` and `actions`."""
    if space is None or isinstance(space, spaces.Discrete):
        return DiscreteActions(validate_names(f"{owner}.actions", actions))
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f" or not space.low.size:
        raise KernelError(
            f"{owner}.action_space must be a Box of floats, not {space!r}. For discrete actions, "
            "set only `actions`, to their names"
        )
    try:
        return BoxActions(space, actions)
    except ValueError as error:
        raise KernelError(
            f"{owner}.actions must list the elements of action_space that are abstracted: {error}"
        ) from None


def validate_names(attribute: str, names: object) -> tuple[str, ...]:
    """Return `names` if it is a non-empty sequence of distinct strings."""
    strings = tuple(names) if isinstance(names, tuple | list) else ()
    if all(isinstance(name, str) for name in strings) and 0 < len(strings) == len(set(strings)):
        return strings
    raise KernelError(f"{attribute} must be a tuple of distinct names, not {names!r}")
