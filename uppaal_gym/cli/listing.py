"""`uppaal-gym list`."""

import inspect
import textwrap
from typing import Any

import click

from uppaal_gym import envs
from uppaal_gym.cli.output import json_option, to_json
from uppaal_gym.registration import ENTRIES, Entry

LINE_WIDTH = 100


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """Show the environments, with their actions, parameters and grids."""
    descriptions = {entry.id: _describe_env(entry) for entry in ENTRIES}
    if as_json:
        click.echo(to_json(descriptions))
        return
    for name, description in descriptions.items():
        click.echo(f"{name}: {description.pop('summary')}")
        for key, value in description.items():
            prefix = f"  {key.replace('_', ' '):<14}"
            lines = textwrap.wrap(_format_value(key, value), LINE_WIDTH - len(prefix))
            click.echo(prefix + f"\n{' ' * len(prefix)}".join(lines))


def _format_value(key: str, value: Any) -> str:
    if key == "actions":
        value = tuple(f"{i} {name}" for i, name in enumerate(value))
    elif key == "parameters":
        value = tuple(f"{name}={item}".replace(" ", "") for name, item in value.items())
    return ", ".join(value) if isinstance(value, tuple) else str(value or "none")


def _describe_env(entry: Entry) -> dict[str, Any]:
    env_class = getattr(envs, entry.class_name)
    description = {"summary": env_class.__doc__.splitlines()[0], "time_limit": entry.time_limit}
    parameters = inspect.signature(env_class).parameters.values()
    required = tuple(p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD)
    if required:
        return description | {"needs": required}
    env = env_class()
    return description | {
        "observation": env.variables,
        "actions": env.actions,
        "parameters": env.settings,
        "default_grid": str(env.default_grid()),
        "coarse_grid": str(env.default_grid(coarse=True)),
    }
