"""Reads the policies, trees, Stratego strategies and shields that a command names."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym

if TYPE_CHECKING:
    from abstraction.formats.stratego.reading import StrategyFile
    from abstraction.model.controller import Controller
    from abstraction.model.shield import TabularShield

# The "=" of NAME=VALUE, and not that of an edge's ":=" or "<=".
_ASSIGNMENT_SIGN = re.compile(r"(?<![:<>=!+\-*/])=(?!=)")


def load_policies(
    files: Sequence[str], env: gym.Env, actions: Sequence[str] = (), variables: Sequence[str] = ()
) -> dict[str, "Controller"]:
    """Read each file as a saved policy or tree, or else as a Stratego strategy.

    Parameters
    ----------
    files : sequence of str
    env : gymnasium.Env
    actions, variables : sequence of str
        The values of `--action` and `--variable`.

    Returns
    -------
    dict of str to Controller

    Raises
    ------
    ValueError
        If a file holds something else or is for another environment, or an option is invalid.
    """
    from abstraction.adapters.dispatch import get_env_metadata
    from abstraction.formats.stratego.edges import find_edges, is_id
    from abstraction.formats.stratego.reading import read_strategy_file
    from abstraction.formats.stratego.strategy import bind_strategy
    from abstraction.formats.stratego.variables import has_variable

    strategies = {file: read_strategy_file(file) for file in files if not _is_archive(file)}

    def has_edge(strategy: "StrategyFile", key: str) -> bool:
        if is_id(key) and len(strategies) > 1:
            raise ValueError(f"each file has its own edge {key}: write --action FILE:{key}=ACTION")
        return bool(find_edges(strategy, key))

    edges = _assign_to_files("--action", actions, strategies, has_edge)
    names = _assign_to_files("--variable", variables, strategies, has_variable)
    source = get_env_metadata(env)
    return {
        file: bind_strategy(strategies[file], file, source, edges[file], names[file])
        if file in strategies
        else _load_policy(file, env)
        for file in files
    }


def load_shield(file: str, env: gym.Env) -> "TabularShield":
    """Read a saved shield, or the tree of one.

    Raises
    ------
    ValueError
        If `file` holds something else, or if the shield does not apply to `env`.
    """
    from abstraction import load
    from abstraction.adapters.compatibility import find_env_differences
    from abstraction.model.shield import TabularShield
    from abstraction.model.tree import TreeController

    saved: object = load(file)
    if isinstance(saved, TreeController) and saved.is_shield:
        saved = saved.to_shield()
    if not isinstance(saved, TabularShield):
        raise ValueError(f"{file} holds a saved {type(saved).__name__.lower()}, not a shield")
    try:
        saved.validate_differences(find_env_differences(saved.states.source, env))
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    return saved


def _is_archive(file: str) -> bool:
    with Path(file).expanduser().open("rb") as stream:
        return stream.read(2) == b"PK" or file.endswith(".npz")


def _load_policy(file: str, env: gym.Env) -> "Controller":
    from abstraction import load
    from abstraction.evaluating.arguments import find_policy_differences
    from abstraction.model.controller import Controller
    from abstraction.model.shield import TabularShield

    saved = load(file)
    if not isinstance(saved, Controller):
        hint = ": a shield goes in --shield" if isinstance(saved, TabularShield) else ""
        raise ValueError(f"{file} holds a saved {type(saved).__name__.lower()}, not a policy{hint}")
    try:
        find_policy_differences(env, saved)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    return saved


def _assign_to_files(
    option: str,
    texts: Sequence[str],
    strategies: Mapping[str, "StrategyFile"],
    has_key: Callable[["StrategyFile", str], bool],
) -> dict[str, dict[str, str]]:
    """Assign each [FILE:]KEY=VALUE to that file, or else to the files that have the key."""
    mappings: dict[str, dict[str, str]] = {file: {} for file in strategies}
    for text in texts:
        if not strategies:
            raise ValueError(f"{option} is for Stratego strategies, and no FILE is one")
        named = [file for file in strategies if text.startswith(f"{file}:")][:1]
        assignment = text.removeprefix(f"{named[0]}:") if named else text
        parts = [part.strip() for part in _ASSIGNMENT_SIGN.split(assignment)]
        if len(parts) != 2 or not all(parts):
            raise ValueError(f"{option} takes one NAME=VALUE and can be repeated, not {text!r}")
        key, value = parts
        targets = named or [file for file, each in strategies.items() if has_key(each, key)]
        # A key that no file has goes to all, so that the error lists the keys that they have.
        for file in targets or strategies:
            if mappings[file].setdefault(key, value) != value:
                raise ValueError(f"{option} gives {key} twice for {file}")
    return mappings
