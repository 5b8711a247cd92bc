"""The arguments that say which environment a command is about, and on which grid."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click
import gymnasium as gym
from click.core import ParameterSource

from abstraction.utils.progress import log_message
from uppaal_gym.cli.environments import adapt_env, make_env, restore_env
from uppaal_gym.cli.output import stage
from uppaal_gym.cli.parsing import parse_assignments, parse_axes, parse_value

if TYPE_CHECKING:
    from abstraction import MDP, Grid
    from abstraction.building.planning import BuildPlan

CONNECT_TIMEOUT_SECONDS = 10
ENDINGS = "unsafe", "goal"

# By the fields of `Problem`: the options that would have no effect, and are therefore errors.
BUILD_OPTIONS = ("coarse", "axes", "samples", "budget", "reachable", "method")
ENV_OPTIONS = ("settings", "actions", "endings")
UNUSED_OPTIONS: dict[str, tuple[str, ...]] = {
    "sweep": ("label_texts",),
    "verify": ("samples", "budget", "reachable", "method", "scheduler"),
}
UNUSED_WITH_SAVED_MDP: dict[str, tuple[str, ...]] = {
    "check": ENV_OPTIONS,
    "export": (*ENV_OPTIONS, "seed", "workers", "scheduler"),
    "shield": ENV_OPTIONS,
}

endings_option = click.option(
    "--endings", type=click.Choice(ENDINGS), help="The label of all terminal states."
)
_OPTIONS = (
    click.argument("name", metavar="ENV"),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="An argument of the environment.",
    ),
    click.option("--coarse", is_flag=True, help="Use the coarse grid."),
    click.option(
        "--axis",
        "axes",
        multiple=True,
        metavar="NAME=LOW:HIGH:CELLS",
        help="Replace an axis of the grid.",
    ),
    click.option("--samples", type=click.IntRange(1), help="Samples of each cell and action."),
    click.option(
        "--budget", type=click.IntRange(1), help="Total steps, for a derived grid and samples."
    ),
    click.option(
        "--reachable/--complete",
        default=None,
        help="Build only what the start reaches.  [default: if the grid is too large]",
    ),
    click.option(
        "--method",
        type=click.Choice(["sampling", "rollouts"]),
        help="Sample each cell, or follow episodes.  [default: by the environment]",
    ),
    click.option("--actions", metavar="LIST", help="Values to choose from, as in [-2,0,2]."),
    endings_option,
    click.option(
        "--label",
        "label_texts",
        multiple=True,
        metavar="NAME=PREDICATE",
        help="A label, as in 'A=x>8 & y>8'.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
    click.option("--workers", type=click.IntRange(1), help="Cores to use.  [default: all]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)
episodes_option = click.option(
    "--episodes",
    type=click.IntRange(2),
    help="Real episodes to run.  [default: 100000, or a million steps in Python]",
)


def problem_options(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Add ENV and the shared options to `command`, which gets them as one `Problem`."""

    @functools.wraps(command)
    def run(**options: Any) -> int | None:
        problem = Problem(**{field.name: options.pop(field.name) for field in fields(Problem)})
        _reject_inapplicable_options(problem)
        return command(problem, **options)

    return functools.reduce(lambda function, option: option(function), reversed(_OPTIONS), run)


@dataclass(frozen=True)
class Problem:
    """The values of the shared options. `name` is a Gymnasium id, or the path of a saved MDP."""

    name: str
    settings: tuple[str, ...] = ()
    coarse: bool = False
    axes: tuple[str, ...] = ()
    samples: int | None = None
    seed: int = 0
    workers: int | None = None
    budget: int | None = None
    reachable: bool | None = None
    actions: str | None = None
    scheduler: str | None = None
    endings: str | None = None
    label_texts: tuple[str, ...] = ()
    method: Literal["sampling", "rollouts"] | None = None

    @property
    def is_saved(self) -> bool:
        return self.name.endswith(".npz") or Path(self.name).is_file()

    @cached_property
    def env(self) -> gym.Env:
        """For a saved MDP, it is verified to be the same, unless options ask for another."""
        from abstraction.adapters.compatibility import find_env_differences
        from abstraction.simulation.compatibility import require_same_dynamics

        env = self.make()
        if self.is_saved and not (self.settings or self.actions or self.endings):
            require_same_dynamics(find_env_differences(self._saved_mdp.source, env), self.name)
        return env

    def make(self, **changes: object) -> gym.Env:
        """Create a new environment, with `changes` to its arguments."""
        texts = parse_assignments("--set", "KEY=VALUE", self.settings)
        arguments = {key: parse_value(text) for key, text in texts.items()} | changes
        actions = None if self.actions is None else parse_value(self.actions)
        if not self.is_saved:
            return adapt_env(make_env(self.name, arguments), self.endings, actions)
        module, file = split_module_prefix(self.name)
        return restore_env(self._saved_mdp.source, module, file, arguments, self.endings, actions)

    @property
    def labels(self) -> dict[str, str]:
        """The predicate of each `--label`."""
        return parse_assignments("--label", "NAME=PREDICATE", self.label_texts)

    @property
    def building(self) -> dict[str, Any]:
        """How to sample, as arguments of `abstract`."""
        return _get_build_options(self._plan if self.axes else self) | {"seed": self.seed}

    @cached_property
    def running(self) -> dict[str, Any]:
        """Where the work runs, as arguments of `abstract` and `evaluate`."""
        if self.scheduler is None:
            return {"workers": self.workers}
        try:
            from distributed import Client
        except ImportError:
            raise ImportError('--scheduler needs Dask: pip install ".[dask]" in a clone') from None
        client = Client(self.scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        click.get_current_context().with_resource(client)
        if not client.nthreads():
            log_message(f"waiting for a worker to join {self.scheduler}")
        return {"workers": self.workers, "executor": client}

    @cached_property
    def mdp(self) -> "MDP":
        from abstraction import abstract

        if self.is_saved:
            return self._saved_mdp.with_labels(self.labels) if self.labels else self._saved_mdp
        options = {"grid": self.grid(), "labels": self.labels, **self.building, **self.running}
        with stage("abstracted"):
            return abstract(self.env, **options)

    def grid(self) -> "Grid | str":
        """Return the argument `grid` of `abstract`."""
        if not self.axes:
            return "coarse" if self.coarse else "default"
        return self._plan.grid.with_axes(*parse_axes(self.axes, self._plan.grid))

    @cached_property
    def _plan(self) -> "BuildPlan":
        """The grid that `--axis` changes, with the defaults that were chosen for it."""
        from abstraction.building.planning import plan_build

        grid = "coarse" if self.coarse else None
        return plan_build(
            self.env, grid, **_get_build_options(self), seed=self.seed, progress=False
        )

    @cached_property
    def _saved_mdp(self) -> "MDP":
        from abstraction import MDP, load

        saved = load(split_module_prefix(self.name)[1])
        if not isinstance(saved, MDP):
            raise ValueError(f"{self.name} holds a {type(saved).__name__.lower()}, not an MDP")
        return saved


def split_module_prefix(name: str) -> tuple[str, str]:
    """Split `module:Id` or `module:FILE`. The first part has its colon, or is empty."""
    module, colon, remainder = name.partition(":")
    is_path = Path(name).is_file() or Path(name).drive
    return (module + colon, remainder) if colon and not is_path else ("", name)


def _get_build_options(source: "Problem | BuildPlan") -> dict[str, Any]:
    names = "samples", "budget", "reachable", "method"
    return {name: getattr(source, name) for name in names if getattr(source, name) is not None}


def _reject_inapplicable_options(problem: Problem) -> None:
    context = click.get_current_context()
    command = str(context.command.name)
    rejected = UNUSED_OPTIONS.get(command, ())
    if problem.is_saved:
        rejected += BUILD_OPTIONS + UNUSED_WITH_SAVED_MDP.get(command, ())
    given = [
        "/".join(option.opts + option.secondary_opts)
        for option in context.command.params
        if option.name in rejected
        and context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT
    ]
    if given:
        subject = f"the saved MDP {problem.name}" if problem.is_saved else problem.name
        advice = ": give the environment's id to build another" if problem.is_saved else ""
        raise ValueError(f"{command} cannot apply {', '.join(given)} to {subject}{advice}")
