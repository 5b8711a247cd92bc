"""Creates the environment that a command names, by its id or by a saved file."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from uppaal_gym.cli.parsing import parse_value

if TYPE_CHECKING:
    from abstraction.simulation.metadata import EnvMetadata


def make_env(
    name: str, arguments: Mapping[str, Any], advice: str = "See `uppaal-gym list`."
) -> gym.Env:
    """`gym.make`, with errors for the command line. `advice` is for an unknown id."""
    if ":" in name and "" not in sys.path:
        sys.path.append("")  # so that module:Id finds a file in the working directory
    try:
        return gym.make(name, **arguments)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{error} {advice}") from None
    except TypeError as error:
        cause = error.__cause__ or error
        raise ValueError(f"cannot make {name}: {cause} (arguments go in --set)") from None


def adapt_env(env: gym.Env, endings: str | None, actions: Sequence[object] | None) -> gym.Env:
    """Apply `--endings` and `--actions`."""
    if endings is None and actions is None:
        return env
    from abstraction import Adapter

    options: dict[str, Any] = {endings: True} if endings else {}
    return Adapter(env, actions=actions, **options)


def restore_env(
    source: "EnvMetadata",
    module: str,
    file: str,
    arguments: Mapping[str, Any],
    endings: str | None = None,
    actions: Sequence[object] | None = None,
) -> gym.Env:
    """Create the environment that `file` was computed for. The last three arguments override it.

    `module` is empty, or the name of a module to import first, with its colon.
    """
    from abstraction.adapters.dispatch import get_env_metadata

    if source.id is None:
        raise ValueError(
            f"{file} was made from a {source.name} that has wrappers or no Gymnasium id, so it "
            "cannot be made again here: use it from Python"
        )
    arguments = {**source.kwargs, "max_episode_steps": source.time_limit or -1, **arguments}
    advice = f"If a module of yours registers it, write MODULE:{file}"
    env = make_env(module + source.id, arguments, advice)
    if actions is None and get_env_metadata(env).actions != source.actions:
        actions = list(map(parse_value, source.actions))  # which are named by their values
    return adapt_env(env, endings or source.safety_source.get_fixed_ending(), actions)
