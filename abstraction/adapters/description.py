"""Builds the `EnvMetadata` of a Python environment."""

import inspect
import math
from contextlib import suppress
from typing import Any

import gymnasium as gym

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.simulation.metadata import EnvMetadata, get_make_arguments, to_json_values
from abstraction.simulation.spaces import get_structure, to_box
from abstraction.simulation.structure import name_variables
from abstraction.simulation.wrappers import get_opaque_wrappers, get_time_limit
from abstraction.utils.names import make_identifiers


def describe_env(env: EnvLike) -> EnvMetadata:
    """Return the metadata of `env`, without stepping it."""
    adapter = adapt(env)
    core = adapter.unwrapped
    box = to_box(adapter.observation_space)
    size = box.low.size
    actions: tuple[str, ...] = ()
    if not adapter.remaps_actions and adapter.env.action_space == core.action_space:
        declared = getattr(core, "actions", adapter.defaults.actions)
        actions = _validate_names(declared, len(adapter.action_values))
    wrappers = tuple(type(wrapper).__name__ for wrapper in get_opaque_wrappers(adapter.env))
    has_action_values = adapter is not env and adapter.remaps_actions
    return EnvMetadata(
        name=type(getattr(core, "dynamics", core)).__name__,
        arguments=_get_constructor_arguments(core),
        variables=_get_variable_names(adapter, box),
        units=_validate_names(getattr(core, "units", ()), size, distinct=False) or ("",) * size,
        actions=actions or adapter.action_names,
        dtype=box.low.dtype.name,
        time_limit=get_time_limit(adapter),
        shape=box.shape,
        wrappers=wrappers,
        action_values=_encode_action_values(adapter) if has_action_values else None,
        structure=get_structure(adapter.observation_space),
        factors=_get_factors(adapter),
        safety_source=adapter.safety_source,
        **({} if wrappers else get_make_arguments(core)),
    )


def _get_variable_names(adapter: Adapter, box: gym.spaces.Box) -> tuple[str, ...]:
    """Return the declared names, or else names from the keys or the indices."""
    core = adapter.unwrapped
    space = adapter.observation_space
    structure = get_structure(space)
    # The keys that a wrapper chose take precedence over the names of what it wraps.
    if structure is None or space == core.observation_space:
        declared = getattr(core, "variables", adapter.defaults.variables)
        if names := _validate_names(declared, box.low.size):
            return names
    if structure is not None:
        return tuple(make_identifiers(name_variables(structure), keywords=()))
    return ("s",) if box.shape == () else tuple(f"x{i}" for i in range(box.low.size))


def _validate_names(names: object, count: int, distinct: bool = True) -> tuple[str, ...]:
    """Return `names` if it is a sequence of `count` strings, and otherwise an empty tuple."""
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        return ()
    is_valid = len(names) == count and (len(set(names)) == count or not distinct)
    return tuple(names) if is_valid else ()


def _get_factors(adapter: Adapter) -> tuple[tuple[str, int], ...]:
    """Return the named factors of a `Discrete` observation, if their sizes multiply to its size."""
    core = adapter.unwrapped
    space = adapter.observation_space
    if not isinstance(space, gym.spaces.Discrete) or space.start or space != core.observation_space:
        return ()
    get_default = adapter.defaults.get_factors
    factors = get_default(core) if get_default else getattr(core, "factors", None)
    if not isinstance(factors, dict) or not _validate_names(list(factors), len(factors)):
        return ()
    if math.prod(factors.values()) != space.n:
        raise ValueError(f"the sizes in factors={factors} must multiply to {space.n}, for {space}")
    return tuple((name, int(size)) for name, size in factors.items())


def _encode_action_values(adapter: Adapter) -> dict[str, Any]:
    space = adapter.env.action_space
    dtype = None if isinstance(space, gym.spaces.Discrete) else to_box(space).low.dtype.name
    return to_json_values({"dtype": dtype, "values": adapter.action_values})


def _get_constructor_arguments(core: gym.Env) -> dict[str, Any]:
    """Return the arguments that are JSON values, from `gym.make` or from the attributes."""
    instance = getattr(core, "dynamics", core)
    values = getattr(instance, "settings", None)
    if not isinstance(values, dict):
        values = {}
        for name, parameter in inspect.signature(type(instance).__init__).parameters.items():
            if core.spec is not None and parameter.default is not parameter.empty:
                values[name] = parameter.default
            elif name in getattr(instance, "__dict__", ()):
                values[name] = getattr(instance, name)
        values |= core.spec.kwargs if core.spec else {}
    arguments: dict[str, Any] = {}
    for name in values.keys() - {"render_mode"}:
        with suppress(TypeError):
            arguments |= to_json_values({name: values[name]})
    return dict(sorted(arguments.items()))
