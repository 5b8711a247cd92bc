"""The `uppaal-gym` command. A command parses, calls the library and prints.

The library is imported inside the commands, so that `--help` does not wait for numba.
"""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import click
import gymnasium as gym

from abstraction.utils.progress import log_message
from abstraction.utils.signals import unwind_on_sigterm
from uppaal_gym.cli.output import BAD_INPUT, INTERRUPTED

# Each command is `command` in a module of this package.
MODULES = {
    "list": "listing",
    "solve": "solve",
    "sweep": "sweep",
    "check": "check",
    "verify": "verify",
    "compress": "compress",
    "export": "export",
    "train": "train",
    "shield": "shield",
    "evaluate": "evaluate",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{MODULES[name]}").command if name in MODULES else None


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="uppaal-gym-mdp")
def cli() -> None:
    """Turn Gymnasium environments into finite MDPs, solve and verify them, and test the result.

    The exit status is 0, 2 for bad input, or 3 where real episodes contradict a result.
    """


def main(args: Sequence[str] | None = None) -> int:
    try:
        with unwind_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log_message(f"warning: {message}")
            return cli.main(args, "uppaal-gym", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.Abort:
        log_message("interrupted")
        return INTERRUPTED
    except click.ClickException as error:
        cause = error.format_message()
    except (ValueError, OSError, MemoryError, ImportError, gym.error.Error) as error:
        cause = str(error) or type(error).__name__
    print("uppaal-gym: error:", " ".join(cause.split()), file=sys.stderr)
    return BAD_INPUT
