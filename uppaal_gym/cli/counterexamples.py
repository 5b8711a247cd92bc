"""Writes the counterexamples of reports for `--out`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from uppaal_gym.cli.output_directory import OutputDirectory

if TYPE_CHECKING:
    from abstraction.results.report import Report


def write_counterexamples(
    out: OutputDirectory, reports: "Report | Mapping[str, Report]", subject: object = None
) -> None:
    """Write COMMAND-counterexamples.json and .png, or remove those of an earlier run.

    Parameters
    ----------
    out : OutputDirectory
    reports : Report, or mapping of str to Report
        With a mapping, each counterexample in the file has its report's name as "report".
    subject : object, optional
        A policy or a shield, on whose map the episodes are drawn. By default each variable is
        drawn against the step.
    """
    from abstraction import plot
    from abstraction.model.policy import TabularPolicy
    from abstraction.model.shield import TabularShield

    stem = f"{click.get_current_context().command.name}-counterexamples"
    named = reports if isinstance(reports, Mapping) else {"": reports}
    failed = {name: report for name, report in named.items() if report.counterexamples}
    if not failed:
        for suffix in ("json", "png"):
            out.get_path(f"{stem}.{suffix}").unlink(missing_ok=True)
        return
    first = next(iter(failed.values())).counterexamples
    entries = [
        ({"report": name} if name else {}) | counterexample.to_dict()
        for name, report in failed.items()
        for counterexample in report.counterexamples
    ]
    out.write_json(f"{stem}.json", {"variables": first[0].variables, "counterexamples": entries})
    if isinstance(subject, TabularPolicy | TabularShield):
        figure = plot(subject, runs=first)
    else:
        figure = plot(first)
    out.write_figure(f"{stem}.png", figure)
