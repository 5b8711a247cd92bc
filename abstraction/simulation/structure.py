"""Converts between `Dict` or `Tuple` observations and flat lists of variables.

A structure describes such an observation with JSON values, so that saved files can hold it:

- ``{"shape": [2], "dtype": "float32"}`` is an array, or a number if the shape is empty;
- ``{"items": [...]}`` is a tuple of structures;
- ``{"items": [...], "keys": [...]}`` is a dict of structures.

The variables are the elements of the arrays, depth first and in row-major order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

type Structure = dict[str, Any]
type Observation = Any  # a number, an array, or a dict or tuple of observations
type KeyPath = tuple[str | int, ...]
type Flattener = Callable[[Observation], list[float]]


def iter_leaves(structure: Structure, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Structure]]:
    """Yield each array of `structure`, with the keys and indices that lead to it."""
    if "items" not in structure:
        yield path, structure
        return
    keys = structure.get("keys", range(len(structure["items"])))
    for key, item in zip(keys, structure["items"], strict=True):
        yield from iter_leaves(item, (*path, key))


def count_variables(structure: Structure) -> int:
    """Return the number of variables in an observation of `structure`."""
    return sum(math.prod(leaf["shape"]) for _, leaf in iter_leaves(structure))


def name_variables(structure: Structure) -> list[str]:
    """Return a name for each variable: its keys and indices, joined by underscores."""
    prefix = "" if "keys" in structure else "x"
    names = []
    for path, leaf in iter_leaves(structure):
        shape = leaf["shape"] if math.prod(leaf["shape"]) > 1 else ()
        for index in product(*map(range, shape)):
            names.append(prefix + "_".join(map(str, (*path, *index))))
    return names


def create_structure_flattener(structure: Structure) -> Flattener:
    """Return a function from an observation to its variables. It does not validate sizes."""
    paths = [path for path, _ in iter_leaves(structure)]

    def flatten(observation: Observation) -> list[float]:
        values: list[float] = []
        for path in paths:
            leaf = observation
            for key in path:
                leaf = leaf[key]
            values += flatten_array(leaf)
        return values

    return flatten


def flatten_array(value: Observation) -> list[float]:
    """Return the elements of a number or an array-like, as a new list."""
    if type(value) is np.ndarray:
        return value.tolist() if value.ndim == 1 else value.ravel().tolist()
    return [value] if type(value) in (int, float) else np.ravel(value).tolist()


def flatten_leaves(structure: Structure, observation: Observation, count: int | None) -> np.ndarray:
    """Return one observation as (variables, 1), or a batch of `count` as (variables, count).

    `count=None` takes the size of the batch from the arrays. Raises `ValueError` if an array is
    missing, is not numeric or has the wrong size.
    """
    columns = []
    for path, leaf in iter_leaves(structure):
        name = "observation" + "".join(f"[{key!r}]" for key in path)
        try:
            value = observation
            for key in path:
                value = value[key]
        except (LookupError, TypeError):
            raise ValueError(f"{name} is missing from {observation!r}") from None
        array = np.asarray(value)
        size = math.prod(leaf["shape"])
        if count is None:
            count = len(array) if array.ndim else 1
        if array.dtype.kind not in "biuf" or array.size != count * size:
            raise ValueError(f"{name} must have the shape {tuple(leaf['shape'])}, not {value!r}")
        columns.append(array.reshape(count, size).T)
    return np.concatenate(columns, dtype=np.float64)


def map_leaves(
    structure: Structure,
    convert_leaf: Callable[[Structure, slice], Any],
    create_dict: Callable[[list[tuple[Any, Any]]], Any] = dict,
    create_tuple: Callable[[Sequence[Any]], Any] = tuple,
    offset: int = 0,
) -> Any:
    """Build a nested value from `convert_leaf(leaf, the slice of its variables)`."""
    if "items" not in structure:
        return convert_leaf(structure, slice(offset, offset + math.prod(structure["shape"])))
    items = []
    for item in structure["items"]:
        items.append(map_leaves(item, convert_leaf, create_dict, create_tuple, offset))
        offset += count_variables(item)
    if "keys" in structure:
        return create_dict(list(zip(structure["keys"], items, strict=True)))
    return create_tuple(items)


def restore_batch(structure: Structure, points: np.ndarray) -> Observation:
    """Return (variables, n) `points` as a batch, in the layout of a Gymnasium vector env."""

    def restore_leaf(leaf: Structure, rows: slice) -> np.ndarray:
        array = np.array(points[rows].T, leaf["dtype"], order="C")
        return array.reshape(points.shape[1], *leaf["shape"])

    return map_leaves(structure, restore_leaf)


def unbatch(batch: Observation) -> list[Observation]:
    """Return the observations of a batch. Scalars become Python numbers."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in unbatch(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(unbatch, batch), strict=True))
    return list(batch) if batch.ndim > 1 else batch.tolist()
