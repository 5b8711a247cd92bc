"""The results of solving one problem at several resolutions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from abstraction.partition.grid import Grid
from abstraction.results.report import Report
from abstraction.utils.tables import format_html_table, format_percent, format_text_table

_HEADER = (
    *("grid", "states", "seconds", "predicted", "real"),
    *("predicted unsafe", "real unsafe", "prediction"),
)


class Level(NamedTuple):
    """The result at one resolution. `seconds` is the time to abstract and to solve."""

    grid: Grid
    states: int
    transitions: int
    seconds: float
    report: Report


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`.

    Attributes
    ----------
    name : str
        The environment's name.
    levels : tuple of Level
        From the coarsest grid to the finest.
    """

    name: str
    levels: tuple[Level, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as JSON values: "environment", and an object for each of "levels"."""
        levels = [
            {"grid": str(grid), "states": states, "transitions": transitions, "seconds": seconds}
            | report.to_dict()
            for grid, states, transitions, seconds, report in self.levels
        ]
        return {"environment": self.name, "levels": levels}

    def table(self) -> list[tuple[str, ...]]:
        """Return the rows that `str` prints: a header, and one for each level."""
        rows: list[tuple[str, ...]] = [_HEADER]
        for grid, states, _, seconds, report in self.levels:
            verdict = report.verdict or ""
            names = [name for name, each in report.verdicts.items() if each == verdict != "agrees"]
            rows.append(
                (
                    " × ".join(map(str, grid.shape)),
                    f"{states:,}",
                    f"{seconds:.2f}",
                    f"{report.predicted_return:.6g}",
                    f"{report.mean_return:.6g}",
                    format_percent(report.predicted_unsafe_rate or 0),
                    format_percent(report.unsafe_rate),
                    f"{verdict} ({', '.join(names)})" if names else verdict,
                )
            )
        return rows

    def __repr__(self) -> str:
        return format_text_table(self.table())

    def _repr_html_(self) -> str:
        return format_html_table(self.table())
