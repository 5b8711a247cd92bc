"""`uppaal-gym verify`."""

import math
from typing import TYPE_CHECKING

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.output import stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.policy_files import load_policies
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options

if TYPE_CHECKING:
    from abstraction import Bounds, Report

POSITIVE = click.FloatRange(0, min_open=True)
CONTRADICTION_MESSAGE = (
    "The estimate lies outside the proved bounds. That is a bug in uppaal-gym-mdp: do not rely on "
    "these bounds, and please report the command."
)


@click.command("verify")
@problem_options
@click.argument("property_text", metavar="PROPERTY")
@click.option("--tolerance", type=POSITIVE, help="Refine the grid until the width is at most this.")
@click.option(
    "--timeout",
    type=POSITIVE,
    help="Seconds after which the narrowest bounds so far are printed.  [default: 300]",
)
@click.option(
    "--policy",
    "policy_file",
    metavar="FILE",
    help="Bound this saved policy, tree or Stratego strategy, and not the optimum.",
)
@click.option(
    "--action",
    "edge_actions",
    multiple=True,
    metavar="EDGE=ACTION",
    help="The action of a strategy's edge, as for `evaluate`.",
)
@click.option(
    "--variable",
    "variables",
    multiple=True,
    metavar="NAME=VARIABLE",
    help="What a strategy's variable is in the observation, as for `evaluate`.",
)
@click.option(
    "--export",
    "export_file",
    metavar="FILE",
    help="Write the interval MDP as .umb, .drn or .tra.",
)
@episodes_option
@create_out_option("bounds.json, bounds.png and bounds-policy.npz")
@output.json_option
def command(
    problem: Problem,
    property_text: str,
    tolerance: float | None,
    timeout: float | None,
    policy_file: str | None,
    edge_actions: tuple[str, ...],
    variables: tuple[str, ...],
    export_file: str | None,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Prove a lower and an upper bound on PROPERTY for ENV itself, and test them on episodes.

    ENV is a Gymnasium id (also as module:Id) whose environment has a kernel, or a saved
    abstraction of one. PROPERTY is a probability, such as 'Pmax=? [F<=6 "goal"]', or a reward over
    a horizon, such as 'Rmax=? [C<=20]'.
    """
    from abstraction import Policy, evaluate, plot, verify
    from abstraction.api.bounds import DEFAULT_TIMEOUT_SECONDS
    from abstraction.formats import get_model_writer

    if policy_file is None and (edge_actions or variables):
        raise ValueError("--action and --variable apply to the strategy of --policy")
    if export_file is not None:
        get_model_writer(export_file)  # so that an unknown suffix fails before the work
    env = problem.env
    policy = None
    if policy_file is not None:
        policy = load_policies([policy_file], env, edge_actions, variables)[policy_file]
    labels = problem.labels
    grid = problem.grid() if problem.coarse or problem.axes else None
    if problem.is_saved:
        grid = problem.mdp.grid
        saved_labels = problem.mdp.states.labels.items()
        labels = {name: label.predicate.text for name, label in saved_labels if label.predicate}
    if out:
        out.create()
    with stage("verified"):
        bounds = verify(
            env,
            property_text,
            grid=grid,
            policy=policy,
            labels=labels,
            tolerance=tolerance,
            timeout=timeout or DEFAULT_TIMEOUT_SECONDS,
            workers=problem.workers,
        )
    with stage("evaluated"):
        report = evaluate(
            env,
            bounds.policy,
            episodes,
            problem.seed,
            property=property_text,
            labels=labels,
            workers=problem.workers,
        )
    is_consistent = bounds.is_consistent_with(report)
    figures = _collect_figures(bounds, report) | {"consistent": is_consistent}
    lines = [str(bounds), _format_estimate(bounds, report)]
    if not is_consistent:
        lines.append(CONTRADICTION_MESSAGE)
    click.echo(to_json(figures) if as_json else "\n".join(lines))
    if out:
        with stage(f"wrote {out}"):
            out.write_json("bounds.json", figures)
            out.write_figure("bounds.png", plot(bounds))
            if policy is None and isinstance(bounds.policy, Policy):
                bounds.policy.save(out.get_path("bounds-policy.npz"))
    if export_file is not None:
        with stage(f"wrote {export_file}"):
            bounds.export(export_file)
    return 0 if is_consistent else output.OPTIMISTIC


def _collect_figures(bounds: "Bounds", report: "Report") -> dict[str, object]:
    """The JSON values of the result. An infinite bound is null."""
    figures = {"environment": bounds.source.id or bounds.source.name} | bounds.to_dict()
    figures |= {
        "estimate": report.property_value,
        "estimate_interval": report.property_interval,
        "episodes": report.episodes,
        "undecided_episodes": report.undecided_episodes,
    }
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in figures.items()
    }


def _format_estimate(bounds: "Bounds", report: "Report") -> str:
    subject = "the policy that attains the bound" if bounds.is_optimum else "the policy"
    assert report.property_estimate is not None
    metric = report.property_estimate.metric
    lower, upper = metric.interval
    text = f"Estimated: {metric.value:.6g}, with the 99% interval [{lower:.6g}, {upper:.6g}]"
    text += f" ({report.episodes:,} real episodes of {subject}, of at most {report.steps:,} steps)."
    if report.undecided_episodes:
        text += f"\n{report.undecided_episodes:,} of them were truncated before they were decided."
    return text
