"""Predictions beside real estimates, and counterexamples as time series."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from abstraction.plotting.style import BLUE, GREY, RED, escape_mathtext
from abstraction.results.counterexample import Counterexample
from abstraction.results.metrics import Metric
from abstraction.results.report import Report
from abstraction.results.sweep import Sweep

PANEL_WIDTH = 2.9  # in inches
PANEL_HEIGHT = 3.6
MAX_SERIES_COUNT = 6  # of variables
_AXIS_LABELS = {
    "return": "mean return",
    "unsafe": "unsafe episodes",
    "goal": "goal episodes",
    "length": "mean length",
    "property": "value of the property",
}


def draw_reports(figure: Figure, reports: Mapping[str, Report]) -> None:
    """Draw a panel for each metric and, for a single report, its counterexamples below."""
    if not reports or not all(isinstance(report, Report) for report in reports.values()):
        raise TypeError("a dict to plot must map names to the reports that evaluate returns")
    first, *others = reports.values()
    metric_names = _get_metric_names(list(reports.values()))
    has_second_row = bool(first.counterexamples and not others)
    width = len(metric_names) * max(PANEL_WIDTH, 1.1 * len(reports))
    figure.set_size_inches(width, PANEL_HEIGHT * (1.8 if has_second_row else 1))
    target: Figure | SubFigure = figure
    if has_second_row:
        rows = figure.add_gridspec(2, height_ratios=(1, 0.8))
        target = figure.add_subfigure(rows[0])
        _draw_counterexamples(figure.add_subfigure(rows[1]), first.counterexamples)
    positions = np.arange(len(reports))
    panels = dict(zip(metric_names, target.subplots(1, len(metric_names)), strict=True))
    _draw_metrics(target, panels, positions, list(reports.values()), "")
    for metric_name, ax in panels.items():
        labels = [
            f"{name}\n{report.verdicts.get(metric_name, 'no verdict')}".strip()
            for name, report in reports.items()
        ]
        ax.set_xticks(positions, map(escape_mathtext, labels))
        ax.set_xlim(-0.5, len(reports) - 0.5)
    if len(properties := {report.property for report in reports.values()} - {None}) == 1:
        target.suptitle(escape_mathtext(f"Property: {properties.pop()}"))


def draw_sweep(figure: Figure, sweep: Sweep) -> None:
    """Draw each metric, and the time to abstract and solve, against the number of states."""
    reports = [level.report for level in sweep.levels]
    metric_names = _get_metric_names(reports)
    figure.set_size_inches(PANEL_WIDTH * (len(metric_names) + 1), PANEL_HEIGHT)
    *panels, time_panel = figure.subplots(1, len(metric_names) + 1, sharex=True)
    state_counts = np.array([level.states for level in sweep.levels])
    _draw_metrics(figure, dict(zip(metric_names, panels, strict=True)), state_counts, reports, "-")
    time_panel.plot(state_counts, [level.seconds for level in sweep.levels], "o-", color="black")
    time_panel.set(yscale="log", ylabel="time to abstract and solve (s)")
    for ax in (*panels, time_panel):
        ax.set(xscale="log", xlabel="states")
    figure.suptitle(escape_mathtext(f"{sweep.name} at several resolutions"))


def draw_counterexample_figure(figure: Figure, items: Sequence[object]) -> None:
    """Fill `figure` with `items`, which must be counterexamples."""
    counterexamples = [item for item in items if isinstance(item, Counterexample)]
    if len(counterexamples) < len(items):
        raise TypeError("a sequence to plot must hold counterexamples, as report.counterexamples")
    if not counterexamples:
        raise ValueError("there are no counterexamples to plot")
    panel_count = min(len(counterexamples[0].variables), MAX_SERIES_COUNT) + 1
    figure.set_size_inches(PANEL_WIDTH * max(panel_count, 3), PANEL_HEIGHT)
    _draw_counterexamples(figure, counterexamples)


def _draw_counterexamples(
    figure: Figure | SubFigure, counterexamples: Sequence[Counterexample]
) -> None:
    """Draw the first few variables and the action against the step, with the end marked."""
    variables = counterexamples[0].variables[:MAX_SERIES_COUNT]
    *panels, action_panel = figure.subplots(1, len(variables) + 1, sharex=True)
    for index, counterexample in enumerate(counterexamples):
        label = f"seed {counterexample.seed} ({counterexample.cause})"
        color = f"C{index}"
        for ax, values in zip(panels, counterexample.observations.T, strict=False):
            ax.plot(values, color=color, linewidth=1, marker="X", markevery=[-1], label=label)
        actions = counterexample.actions.reshape(len(counterexample.actions), -1)
        action_panel.plot(actions, ".-", color=color, linewidth=0.6, drawstyle="steps-post")
    for ax, name in zip((*panels, action_panel), (*variables, "action"), strict=True):
        ax.set(xlabel="step", ylabel=escape_mathtext(name))
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if counterexamples[0].actions.dtype.kind != "f":
        action_panel.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    figure.suptitle("Counterexamples")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _get_metric_names(reports: Sequence[Report]) -> list[str]:
    present = {name for report in reports for name in report.metrics}
    return [name for name in _AXIS_LABELS if name in present]


def _draw_metrics(
    figure: Figure | SubFigure,
    panels: Mapping[str, Axes],
    x: np.ndarray,
    reports: Sequence[Report],
    linestyle: str,
) -> None:
    for name, ax in panels.items():
        present = [i for i, report in enumerate(reports) if name in report.metrics]
        metrics = [reports[i].metrics[name] for i in present]
        _draw_metric(ax, x[present], metrics, linestyle)
        ax.set_ylabel(_AXIS_LABELS[name] + (" (%)" if metrics[0].is_probability else ""))
    handles, labels = panels["return"].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3)


def _draw_metric(ax: Axes, x: np.ndarray, metrics: Sequence[Metric], linestyle: str) -> None:
    rows = [(m.predicted, m.value, *m.interval, *m.agreement_range) for m in metrics]
    columns = np.array(rows, np.float64).T * (100 if metrics[0].is_probability else 1)
    columns[np.isinf(columns)] = np.nan
    predicted, real, low, high, *band = columns
    errors = np.nan_to_num([real - low, high - real]).clip(0)
    label = "real, with its 99% interval"
    ax.errorbar(x, real, errors, fmt=f"o{linestyle}", color=BLUE, capsize=4, label=label)
    if (known := ~np.isnan(predicted)).any():
        style = f"x{linestyle * 2}"
        ax.plot(x, predicted, style, color=RED, ms=10, mew=2, zorder=3, label="predicted")
        # Without the band, the axis zooms in until any difference looks large.
        lower, upper = (values[known] for values in band)
        ax.vlines(x[known], lower, upper, GREY, linewidth=16, zorder=0, label="counts as agreeing")
    ax.ticklabel_format(axis="y", useOffset=False)
