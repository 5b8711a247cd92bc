"""`uppaal-gym evaluate`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from uppaal_gym.cli.counterexamples import write_counterexamples
from uppaal_gym.cli.output import OPTIMISTIC, json_option, stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.policy_files import load_policies, load_shield
from uppaal_gym.cli.problem import Problem, endings_option, episodes_option

if TYPE_CHECKING:
    from abstraction import Report


@click.command("evaluate")
@click.argument("name", metavar="ENV")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="An argument of the environment."
)
@click.option(
    "--action",
    "edge_actions",
    multiple=True,
    metavar="[FILE:]EDGE=ACTION",
    help="The action of a strategy's edge, which is an id or words of its text.",
)
@click.option(
    "--variable",
    "variables",
    multiple=True,
    metavar="[FILE:]NAME=VARIABLE",
    help="What a strategy's variable is in the observation: a name, an index or an expression.",
)
@click.option("--shield", "shield_file", metavar="FILE", help="Run each policy under this shield.")
@click.option("--actions", metavar="LIST", help="Values to choose from, as in [-2,0,2].")
@endings_option
@click.option(
    "--property",
    "property_text",
    metavar="PROPERTY",
    help="Estimate this P or R property.  [default: the policy's own]",
)
@click.option(
    "--label",
    "label_texts",
    multiple=True,
    metavar="NAME=PREDICATE",
    help="A label of the property, as in 'A=x>8 & y>8'.",
)
@episodes_option
@click.option("--steps", type=click.IntRange(1), help="Stop each episode after this many steps.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--workers", type=click.IntRange(1), help="Cores to use.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@create_out_option("evaluate.json, evaluate.png and any counterexamples")
@json_option
def command(
    name: str,
    files: tuple[str, ...],
    settings: tuple[str, ...],
    edge_actions: tuple[str, ...],
    variables: tuple[str, ...],
    shield_file: str | None,
    actions: str | None,
    endings: str | None,
    property_text: str | None,
    label_texts: tuple[str, ...],
    episodes: int | None,
    steps: int | None,
    seed: int,
    workers: int | None,
    scheduler: str | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Run saved policies, trees and UPPAAL Stratego strategies on ENV, and compare them.

    ENV is a Gymnasium id (also as module:Id), or a saved abstraction. Each FILE is a policy that
    `solve --out` wrote, a tree from `compress`, or a strategy in JSON. Edges and variables that do
    not have the environment's names need --action and --variable. The exit status is 3 if a
    prediction is optimistic.
    """
    from abstraction import evaluate
    from abstraction.adapters.dispatch import get_env_metadata
    from abstraction.evaluating.arguments import get_episode_steps

    problem = Problem(
        name,
        settings,
        workers=workers,
        actions=actions,
        scheduler=scheduler,
        endings=endings,
        label_texts=label_texts,
    )
    env = problem.env
    source = get_env_metadata(env)
    policies: Mapping[str, Callable[..., Any]] = load_policies(files, env, edge_actions, variables)
    subject = policies[files[0]] if len(policies) == 1 else None
    heading = "" if subject is None else f"{subject}\n"
    if shield_file is not None:
        shield = load_shield(shield_file, env)
        policies = {file: shield.guard(policy) for file, policy in policies.items()}
        heading += f"Under the shield {shield_file}\n"
    if out:
        out.create()
    # Returns are comparable only over the same number of steps.
    steps = min(get_episode_steps(source.time_limit, policy, steps) for policy in policies.values())
    options: dict[str, Any] = {
        "steps": steps,
        "property": property_text,
        "labels": problem.labels or None,
    }
    reports = {}
    for file, policy in policies.items():
        with stage(f"evaluated {file}"):
            reports[file] = evaluate(env, policy, episodes, seed, **options | problem.running)
    results = [{"file": file} | report.to_dict() for file, report in reports.items()]
    values: dict[str, object] = {"environment": source.id or source.name, "shield": shield_file}
    values["results"] = results
    values |= results[0] if len(results) == 1 else {}
    table = _format_comparison(reports) if len(reports) > 1 else reports[files[0]]
    click.echo(to_json(values) if as_json else f"{heading}\n{table}".lstrip())
    if out:
        from abstraction import plot

        with stage(f"wrote {out}"):
            out.write_json("evaluate.json", values)
            out.write_figure("evaluate.png", plot(reports))
            write_counterexamples(out, reports, subject)
    return OPTIMISTIC if any(report.verdict == "optimistic" for report in reports.values()) else 0


def _format_comparison(reports: Mapping[str, "Report"]) -> str:
    """Return a table with a row for each report."""
    from abstraction.utils.tables import format_percent, format_text_table

    rate_names = [
        name
        for name in ("unsafe", "goal", "outside")
        if name == "unsafe" or any(getattr(each, f"{name}_episodes") for each in reports.values())
    ]
    has_property = any(report.property for report in reports.values())
    property_header = ["property"] * has_property
    rows = [["", "return", "99% interval", *rate_names, "length", *property_header, "prediction"]]
    footer = []
    for file, report in reports.items():
        metric = report.metrics.get("property")
        rows.append(
            [
                file,
                f"{report.mean_return:.6g}",
                report.metrics["return"].format_interval(),
                *(format_percent(getattr(report, f"{name}_rate")) for name in rate_names),
                f"{report.mean_length:.4g}",
                *[metric.format_value(metric.value) if metric else "-"] * has_property,
                f"{report.predicted_return:.6g}, {report.verdict}"
                if report.verdict and report.prediction
                else "-",
            ]
        )
        lines = [f"Property: {report.property}"] if report.property else []
        lines += [report.describe_verdicts(), report.advice] if report.advice else []
        footer += [f"{file}: {line}" for line in (*lines, *report.notes)]
    first = next(iter(reports.values()))
    header = f"{first.episodes:,} real episodes each, of at most {first.steps:,} steps"
    return "\n".join([header, format_text_table(rows), *footer])
