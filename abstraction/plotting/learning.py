"""The learning curve."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from abstraction.plotting.style import BLUE, DARK, RED, escape_mathtext
from abstraction.results.report import Report
from abstraction.results.training import Training


def draw_learning(figure: Figure, training: Training, report: Report | None) -> None:
    """Draw the greedy policy's return and unsafe rate by step, the optimum, and `report`."""
    if not isinstance(report, Report | None):
        raise TypeError(f"a learning curve takes the report of evaluate, not {report!r}")
    steps, scores = zip(*training.curve, strict=True)
    optimum = training.optimum.prediction
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for ax, name, attribute in ((top, "return", "mean_return"), (bottom, "unsafe", "unsafe_rate")):
        metrics = [score.metrics[name] for score in scores]
        band = np.transpose([metric.interval for metric in metrics])
        ax.fill_between(steps, *band, color=BLUE, alpha=0.2, linewidth=0)
        means = [metric.value for metric in metrics]
        ax.plot(steps, means, ".-", color=BLUE, label="on the abstraction, 99% interval")
        ax.axhline(getattr(optimum, attribute), color=DARK, linestyle="--", label="optimum")
        if report is not None:
            value = report.metrics[name].value
            ax.plot(steps[-1], value, "D", color=RED, label="on the real environment")
        ax.grid(alpha=0.3)
    top.set(ylabel="return, without the penalty")
    top.set_title(escape_mathtext(f"Q-learning on {training.policy.states.source.name}"))
    bottom.set(xlabel="training steps", ylabel="unsafe episodes", xlim=(0, None))
    bottom.xaxis.set_major_formatter(EngFormatter())
    bottom.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*top.get_legend_handles_labels(), loc="outside lower center", ncols=3)
