"""The result of Q-learning on an abstraction."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from abstraction.model.policy import TabularPolicy
from abstraction.model.prediction import Prediction
from abstraction.results.report import Report


class Checkpoint(NamedTuple):
    """The greedy policy's score on the abstraction after `steps` steps, without the penalty."""

    steps: int
    score: Report


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """A report with one more column: the prediction for the optimal policy."""

    optimum: Prediction | None = None

    def table(self) -> list[tuple[str, ...]]:
        """Return the rows of `Report.table`, with the optimum as the second column."""
        optimal = replace(self, prediction=self.optimum, property_estimate=None)
        optimal_values = {"property": "-"} | {row[0]: row[1] for row in Report.table(optimal)}
        header, *rows = super().table()
        return [
            ("", "optimum", "learnt", *header[2:]),
            *((name, optimal_values.get(name, "0%"), *cells) for name, *cells in rows),
        ]

    def _get_captions(self) -> tuple[list[str], list[str]]:
        above, below = super()._get_captions()
        explanation = (
            "On the abstraction: the optimum for that discount and penalty, and the learnt policy.",
            "All returns are undiscounted, and exclude the penalty.",
        )
        return [*explanation, *above], below


@dataclass(frozen=True, eq=False, repr=False)
class Training:
    """The result of `train`.

    Attributes
    ----------
    policy : Policy
        The greedy policy of the learnt Q-values.
    optimum : Policy
        The optimal policy for `failure_penalty` and `discount`.
    curve : tuple of Checkpoint
    failure_penalty : float
    discount : float
    """

    policy: TabularPolicy
    optimum: TabularPolicy
    curve: tuple[Checkpoint, ...]
    failure_penalty: float
    discount: float

    @property
    def steps(self) -> int:
        """The number of training steps."""
        return self.curve[-1].steps

    def beside(self, report: Report) -> Report:
        """Add the optimum's prediction to a report.

        Parameters
        ----------
        report : Report
            The result of ``evaluate(env, training.policy)``.

        Returns
        -------
        Report
            Its table has one more column.
        """
        return Comparison(**vars(report), optimum=self.optimum.prediction)

    def __repr__(self) -> str:
        return (
            f"Q-learning for {self.steps:,} steps, with a discount of {self.discount:g} and a "
            f"failure penalty of {self.failure_penalty:g}"
        )
