"""Reads Gymnasium's spaces as a flat list of variables and a finite list of actions."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from abstraction.simulation.structure import (
    Flattener,
    Observation,
    Structure,
    create_structure_flattener,
    flatten_array,
    map_leaves,
)

type Action = Any  # a member of an action space

MAX_DEFAULT_ACTIONS = 256
SCALAR_ACTION_VALUE_COUNT = 5  # default values of a continuous action of one dimension
VECTOR_ACTION_VALUE_COUNT = 3  # default values along each of several dimensions
REDUCTION_ADVICE = """\
Reduce the observation to a few numbers with a wrapper. For example, for MiniGrid:

class AgentPose(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        world = env.unwrapped
        sizes = {"column": world.width, "row": world.height, "direction": 4}
        self.observation_space = gym.spaces.Dict(
            {name: gym.spaces.Discrete(size) for name, size in sizes.items()}
        )

    def observation(self, observation):
        column, row = self.unwrapped.agent_pos
        return {"column": column, "row": row, "direction": self.unwrapped.agent_dir}"""


def to_box(space: spaces.Space) -> spaces.Box:
    """Return the smallest `Box` that holds `space`.

    Parameters
    ----------
    space : gymnasium.Space
        A `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Dict` or `Tuple` of spaces.

    Returns
    -------
    gymnasium.spaces.Box
        It has the shape of `space`. That of a `Dict` or `Tuple` is a vector of its variables.

    Raises
    ------
    ValueError
        If `space` or a part of it is of another type.
    """
    if isinstance(space, spaces.Box):
        return space
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, space.shape, np.int8)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.asarray(space.start)
        return spaces.Box(low, np.asarray(space.start + counts - 1), dtype=low.dtype.type)
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        # `flatten_space` one-hot encodes a `Discrete` space, so it is given boxes.
        box = spaces.flatten_space(spaces.Tuple(map(to_box, _iter_leaf_spaces(space))))
        assert isinstance(box, spaces.Box)
        return box
    raise ValueError(
        f"the space {type(space).__name__} is not a Box, Discrete, MultiDiscrete or MultiBinary, "
        f"or a non-empty Dict or Tuple of those. {REDUCTION_ADVICE}"
    )


def get_space_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bound of each variable, as float64 vectors."""
    boxes = list(map(to_box, _iter_leaf_spaces(space)))
    low = [np.where(box.bounded_below, box.low, -np.inf).ravel() for box in boxes]
    high = [np.where(box.bounded_above, box.high, np.inf).ravel() for box in boxes]
    return np.concatenate(low, dtype=np.float64), np.concatenate(high, dtype=np.float64)


def get_integer_mask(space: spaces.Space) -> np.ndarray:
    """Return which variables have an integer or boolean dtype."""
    boxes = map(to_box, _iter_leaf_spaces(space))
    return np.concatenate([np.full(box.low.size, box.low.dtype.kind != "f") for box in boxes])


def get_categorical_mask(space: spaces.Space) -> np.ndarray:
    """Return which variables are categories, that is, not part of a `Box`."""
    leaves = _iter_leaf_spaces(space)
    return np.concatenate(
        [np.full(to_box(leaf).low.size, not isinstance(leaf, spaces.Box)) for leaf in leaves]
    )


def get_structure(space: spaces.Space) -> Structure | None:
    """Return the structure of a `Dict` or `Tuple` space, and None for any other space."""
    return _describe_space(space) if isinstance(space, spaces.Dict | spaces.Tuple) else None


def create_flattener(space: spaces.Space) -> Flattener:
    """Return a function from an observation in `space` to a list of its variables."""
    structure = get_structure(space)
    return flatten_array if structure is None else create_structure_flattener(structure)


def create_space(structure: Structure, low: np.ndarray, high: np.ndarray) -> spaces.Space:
    """Return the space of boxes with `structure`, from the bounds of its variables."""

    def create_box(leaf: Structure, rows: slice) -> spaces.Box:
        lower = np.array(low[rows], leaf["dtype"]).reshape(leaf["shape"])
        upper = np.array(high[rows], leaf["dtype"]).reshape(leaf["shape"])
        return spaces.Box(lower, upper, dtype=lower.dtype.type)

    return map_leaves(structure, create_box, spaces.Dict, spaces.Tuple)


def copy_observation(space: spaces.Space, observation: Observation) -> Observation:
    """Return a copy of `observation` with the dtypes of `space`. Scalars are Python numbers."""
    if isinstance(space, spaces.Dict):
        return {key: copy_observation(item, observation[key]) for key, item in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(copy_observation, space, observation))
    array = np.array(observation, space.dtype).reshape(space.shape or ())
    return array if array.ndim else array.item()


def infer_observation_space(observation: Observation) -> spaces.Space:
    """Return an unbounded space that holds `observation`, for an environment without one."""
    if isinstance(observation, dict):
        return spaces.Dict([(k, infer_observation_space(v)) for k, v in observation.items()])
    # A first observation such as (0, 0) does not determine the dtype of later ones.
    dtype = getattr(observation, "dtype", np.int64 if type(observation) is int else np.float64)
    return spaces.Box(-np.inf, np.inf, np.shape(observation), dtype)


def get_action_values(
    space: spaces.Space | None, actions: Iterable[Action] | None = None
) -> list[Action]:
    """Return the finite list of actions that an abstraction tries.

    Parameters
    ----------
    space : gymnasium.Space or None
        The action space, if the environment has one.
    actions : iterable, optional
        The actions. By default, all of a discrete space, or evenly spaced values of a `Box`.

    Returns
    -------
    list
        The actions, with the type and shape of the members of `space`.

    Raises
    ------
    ValueError
        If `actions` is empty, has duplicates or is not in `space`, or if there is no default.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise ValueError(
            f"the action space {space} is not supported: map a Discrete or Box action to it with "
            "gymnasium.wrappers.TransformAction"
        )
    if actions is None:
        actions = _discretize_actions(space)
    if isinstance(actions, str) or not np.iterable(actions) or not (values := list(actions)):
        raise ValueError(f"actions must be a list of one value or more, not {actions!r}")
    if space is not None:
        values = [_cast_action(space, value) for value in values]
    names = list(map(format_action, values))
    if len(set(names)) < len(names):
        raise ValueError(f"actions has a value twice: {', '.join(names)}")
    return values


def format_action(value: Action) -> str:
    """Return the name of an action value: its elements, separated by commas."""
    return ",".join(map(str, np.ravel(value)))


def _iter_leaf_spaces(space: spaces.Space) -> Iterator[spaces.Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for item in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _iter_leaf_spaces(item)
    else:
        yield space


def _describe_space(space: spaces.Space) -> Structure:
    if isinstance(space, spaces.Tuple):
        return {"items": list(map(_describe_space, space))}
    if isinstance(space, spaces.Dict):
        if not all(isinstance(key, str | int) for key in space):
            raise ValueError(f"the keys of a Dict space must be strings or integers: {list(space)}")
        return {"keys": list(space), "items": list(map(_describe_space, space.values()))}
    box = to_box(space)
    return {"shape": list(box.shape), "dtype": box.low.dtype.name}


def _discretize_actions(space: spaces.Space | None) -> Iterable[Action]:
    if space is None:
        raise ValueError("the environment has no action_space: give it one, or pass actions=")
    if isinstance(space, spaces.Discrete):
        return range(space.start, space.start + space.n)
    low, high = get_space_bounds(space)
    if get_integer_mask(space).all():
        counts = high - low + 1
    else:
        count = SCALAR_ACTION_VALUE_COUNT if len(low) == 1 else VECTOR_ACTION_VALUE_COUNT
        counts = np.where(low < high, count, 1)
    if not np.isfinite([low, high]).all() or math.prod(counts.tolist()) > MAX_DEFAULT_ACTIONS:
        raise ValueError(
            f"the action space {space} is unbounded or needs more than {MAX_DEFAULT_ACTIONS} "
            "values: list some of them, as Adapter(env, actions=[...]) or --actions"
        )
    return list(itertools.product(*map(np.linspace, low, high, counts.astype(int))))


def _cast_action(space: spaces.Space, value: Action) -> Action:
    box = to_box(space)
    array = np.asarray(value)
    if array.dtype.kind in "biuf" and array.size == box.low.size:
        cast = array.astype(box.dtype).reshape(box.shape)
        if box.contains(cast) and (cast.dtype.kind == "f" or (cast.ravel() == array.ravel()).all()):
            return cast.item() if isinstance(space, spaces.Discrete) else cast
    raise ValueError(f"the action {value!r} is not in the environment's {space}")
