"""`uppaal-gym sweep`."""

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options


@click.command("sweep")
@problem_options
@click.option(
    "--factor",
    "factors",
    type=click.FloatRange(0, min_open=True),
    multiple=True,
    help="A multiplier of the number of cells along each axis.  [default: 0.125, 0.25, 0.5 and 1]",
)
@click.option("--horizon", type=click.IntRange(1), help="Optimise the return of this many steps.")
@episodes_option
@create_out_option("sweep.json and sweep.png")
@output.json_option
def command(
    problem: Problem,
    factors: tuple[float, ...],
    horizon: int | None,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Solve ENV at several resolutions, to see whether the result converges.

    The exit status is 3 if the finest prediction is optimistic.
    """
    from abstraction import plot
    from abstraction.workflows.sweep import DEFAULT_FACTORS, sweep

    env = problem.env
    grid = problem.mdp.grid if problem.is_saved else problem.grid()
    if out:
        out.create()
    with output.stage("swept"):
        options = problem.building | problem.running
        result = sweep(
            env, factors or DEFAULT_FACTORS, grid, horizon=horizon, episodes=episodes, **options
        )
    click.echo(output.to_json(result.to_dict()) if as_json else result)
    if out:
        out.write_json("sweep.json", result.to_dict())
        out.write_figure("sweep.png", plot(result))
    return output.OPTIMISTIC if result.levels[-1].report.verdict == "optimistic" else 0
