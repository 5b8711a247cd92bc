"""The directory of `--out`, in which no command replaces the files of another."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import gymnasium as gym

from abstraction.utils.files import atomic_write
from uppaal_gym.cli.output import to_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from abstraction.model.policy import TabularPolicy
    from abstraction.model.shield import TabularShield

REPORT_NAME = "report.json"
# The commands that write a file of that name, each with a key that only its report has.
REPORT_KEYS = {"solve": "horizon", "train": "curve", "shield": "coverage"}
MAP_RUN_COUNT = 5
MAX_MAP_RUN_LENGTH = 50  # of several runs on one map


class OutputDirectory:
    """A file whose name another command has taken gets the prefix `COMMAND-`."""

    def __init__(self, path: Path, command: str) -> None:
        self.path = path.expanduser()
        self._command = command
        authors = {_get_author(report) for report in self.path.glob(f"*{REPORT_NAME}")} - {None}
        self._taken = set(self.path.iterdir()) if authors and command not in authors else set()

    def __str__(self) -> str:
        return str(self.path)

    def create(self) -> None:
        """Call this before the work, so that an unusable path fails at once."""
        self.path.mkdir(parents=True, exist_ok=True)

    def get_path(self, name: str) -> Path:
        prefixed = self.path / f"{self._command}-{name}"
        is_shared = self._command in REPORT_KEYS and self.path / name in self._taken
        return prefixed if is_shared or prefixed.exists() else self.path / name

    def write_json(self, name: str, values: dict[str, object]) -> None:
        with atomic_write(self.get_path(name)) as temporary_path:
            temporary_path.write_text(to_json(values) + "\n", encoding="utf-8")

    def write_figure(self, name: str, figure: "Figure") -> None:
        with atomic_write(self.get_path(name)) as temporary_path:
            figure.savefig(temporary_path, dpi=150)

    def write_map(
        self,
        name: str,
        subject: "TabularPolicy | TabularShield",
        env: gym.Env,
        policy: Callable[..., object],
        seed: int,
    ) -> None:
        """Plot `subject` under as many real trajectories of `policy` as leave it readable."""
        from abstraction import plot, real_runs

        runs = real_runs(env, policy, MAP_RUN_COUNT, seed)
        is_slice = sum(cells > 1 for cells in subject.states.grid.shape) > 2
        if is_slice or len(runs[0]) > MAX_MAP_RUN_LENGTH:
            runs = runs[:1]
        self.write_figure(name, plot(subject, runs=runs))


def create_out_option[F: Callable[..., object]](files: str) -> Callable[[F], F]:
    """Return the decorator for `--out`, whose value is an `OutputDirectory` or None."""

    def convert(context: click.Context, _: object, path: Path | None) -> OutputDirectory | None:
        return None if path is None else OutputDirectory(path, str(context.command.name))

    directory = click.Path(file_okay=False, writable=True, path_type=Path)
    return click.option("--out", type=directory, callback=convert, help=f"Write {files} here.")


def _get_author(report: Path) -> str | None:
    with suppress(ValueError, TypeError):
        values = json.loads(report.read_bytes())
        return next((command for command, key in REPORT_KEYS.items() if key in values), None)
    return None
