"""Prepares the real environment of the concrete side, and compares it with the abstraction's."""

import warnings

import gymnasium as gym

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.compatibility import find_env_differences
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.simulation.compatibility import Difference, DifferenceKind, format_differences
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.wrappers import get_opaque_wrappers, get_wrapper_chain


def number_actions(env: gym.Env, source: EnvMetadata) -> gym.Env:
    """Return `env` with the abstraction's actions, numbered from 0."""
    if source.action_values and _find_adapter(env) is None:
        return Adapter(env, actions=list(map(source.to_action, range(len(source.actions)))))
    return adapt(env) if get_env_metadata(env).action_values else env


def get_safety_adapter(env: gym.Env) -> Adapter:
    """Return the adapter that classifies the observations and terminal steps of `env`."""
    return adapt(_find_adapter(env) or env)


def find_real_differences(source: EnvMetadata, envs: list[gym.Env]) -> list[Difference]:
    """Compare `envs` with `source`, but for wrappers that only monitor, or shield actions."""

    def is_relevant(layer: object) -> bool:
        changing = isinstance(layer, gym.ObservationWrapper | gym.ActionWrapper)
        return changing or type(layer).__name__ in source.wrappers

    def strip_outer_wrappers(env: gym.Env) -> gym.Env:
        *wrappers, core = get_wrapper_chain(env)
        return next((w for w in wrappers if is_relevant(w) or isinstance(w, Adapter)), core)

    def get_relevant_names(env: gym.Env) -> tuple[str, ...]:
        return tuple(type(w).__name__ for w in get_opaque_wrappers(env) if is_relevant(w))

    differences = find_env_differences(source, list(map(strip_outer_wrappers, envs)))
    ignored = set()
    if all(get_relevant_names(env) == source.wrappers for env in envs):
        ignored.add(DifferenceKind.WRAPPERS)
    # A wrapper around an `Adapter` hides the names of its actions.
    if all(get_env_metadata(get_safety_adapter(env)).actions == source.actions for env in envs):
        ignored.add(DifferenceKind.ACTIONS)
    return [each for each in differences if each.kind not in ignored]


def report_differences(differences: list[Difference]) -> None:
    """Raise `ValueError` if the actions differ, and warn of any other difference."""
    message = f"the abstraction was computed for {format_differences(differences)}"
    if any(each.kind is DifferenceKind.ACTIONS for each in differences):
        raise ValueError(f"{message}: pass the environment that was abstracted")
    if differences:
        warnings.warn(message, stacklevel=3)


def _find_adapter(env: gym.Env) -> Adapter | None:
    return next((layer for layer in get_wrapper_chain(env) if isinstance(layer, Adapter)), None)
