"""Estimates from real episodes, beside the abstraction's prediction."""

import builtins
import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from abstraction.model.prediction import Prediction
from abstraction.results.counterexample import Counterexample
from abstraction.results.metrics import (
    GOAL_TOLERANCE,
    LENGTH_TOLERANCE,
    RETURN_TOLERANCE,
    Interval,
    Metric,
    Verdict,
    compute_mean_interval,
    compute_rate_interval,
)
from abstraction.utils.tables import format_html_table, format_percent, format_text_table

METRIC_DESCRIPTIONS = {
    "property": "property",
    "return": "return",
    "unsafe": "unsafe rate",
    "goal": "goal rate",
    "length": "length",
}
_VERDICT_PHRASES: dict[Verdict, str] = {  # from the most severe
    "optimistic": "is optimistic for",
    "differs": "differs in",
    "pessimistic": "is pessimistic for",
    "agrees": "agrees on",
}
_JSON_ATTRIBUTES = (
    *("episodes", "steps", "mean_return", "return_interval", "mean_length", "length_interval"),
    *("unsafe_rate", "unsafe_interval", "goal_rate", "goal_interval", "outside_rate"),
    *("predicted_return", "predicted_unsafe_rate", "predicted_goal_rate", "predicted_length"),
    *("property", "property_value", "property_interval", "predicted_property_value"),
    *("undecided_episodes", "verdict", "verdicts", "agrees", "advice", "mismatch_rate", "notes"),
)


@dataclass(frozen=True)
class PropertyEstimate:
    """The value of a property on real episodes.

    Attributes
    ----------
    text : str
    metric : Metric
    undecided_episodes : int
        Those that were truncated before the formula had a truth value.
    is_safety : bool
        Whether undecided episodes count as satisfying the formula.
    """

    text: str
    metric: Metric
    undecided_episodes: int
    is_safety: bool


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `evaluate`. All intervals are at 99% confidence.

    Attributes
    ----------
    episodes : int
    steps : int
        The limit on the length of an episode.
    mean_return, return_std, mean_length, length_std : float
    unsafe_episodes : int
        Episodes with an unsafe observation.
    goal_episodes : int
    outside_episodes : int
        Episodes in which the policy used the nearest state, since its abstraction had none.
    prediction : Prediction or None
    notes : tuple of str
    property_estimate : PropertyEstimate or None
    counterexamples : tuple of Counterexample
        The first few episodes that violate the property, and the first few other unsafe ones.
    mismatch_rate : float or None
        For a table of a function, the share of real observations at which their actions differ.
    is_grid_exact : bool
        Whether each cell of the policy's grid is a single observation.
    is_from_rollouts : bool
        Whether the policy's MDP was estimated from rollouts.
    """

    episodes: int
    steps: int
    mean_return: float
    return_std: float
    mean_length: float
    length_std: float
    unsafe_episodes: int
    goal_episodes: int
    outside_episodes: int
    prediction: Prediction | None = None
    notes: tuple[str, ...] = ()
    _: KW_ONLY
    property_estimate: PropertyEstimate | None = None
    counterexamples: tuple[Counterexample, ...] = ()
    mismatch_rate: float | None = None
    is_grid_exact: bool = False
    is_from_rollouts: bool = False

    @builtins.property
    def unsafe_rate(self) -> float:
        """The share of episodes with an unsafe observation."""
        return self.unsafe_episodes / self.episodes

    @builtins.property
    def goal_rate(self) -> float:
        """The share of episodes that reached the goal."""
        return self.goal_episodes / self.episodes

    @builtins.property
    def outside_rate(self) -> float:
        """The share of episodes that left the policy's abstraction."""
        return self.outside_episodes / self.episodes

    @builtins.property
    def return_interval(self) -> Interval:
        """Student's interval for `mean_return`."""
        return compute_mean_interval(self.mean_return, self.return_std, self.episodes)

    @builtins.property
    def length_interval(self) -> Interval:
        """Student's interval for `mean_length`."""
        return compute_mean_interval(self.mean_length, self.length_std, self.episodes)

    @builtins.property
    def unsafe_interval(self) -> Interval:
        """The Clopper-Pearson interval for `unsafe_rate`."""
        return compute_rate_interval(self.unsafe_episodes, self.episodes)

    @builtins.property
    def goal_interval(self) -> Interval:
        """The Clopper-Pearson interval for `goal_rate`."""
        return compute_rate_interval(self.goal_episodes, self.episodes)

    @builtins.property
    def predicted_return(self) -> float | None:
        """The mean return on the abstraction."""
        return self.prediction.mean_return if self.prediction else None

    @builtins.property
    def predicted_length(self) -> float | None:
        """The mean length on the abstraction."""
        return self.prediction.mean_length if self.prediction else None

    @builtins.property
    def predicted_unsafe_rate(self) -> float | None:
        """The probability of an unsafe state or of leaving the grid, on the abstraction."""
        return self.prediction.unsafe_rate if self.prediction else None

    @builtins.property
    def predicted_goal_rate(self) -> float | None:
        """The probability of the goal on the abstraction."""
        return self.prediction.goal_rate if self.prediction else None

    @builtins.property
    def property(self) -> str | None:
        """The property that was measured."""
        return self.property_estimate.text if self.property_estimate else None

    @builtins.property
    def property_value(self) -> float | None:
        """The estimate of the property's probability or expected reward."""
        return self.property_estimate.metric.value if self.property_estimate else None

    @builtins.property
    def property_interval(self) -> Interval | None:
        """The interval for `property_value`."""
        return self.property_estimate.metric.interval if self.property_estimate else None

    @builtins.property
    def predicted_property_value(self) -> float | None:
        """The property's value on the abstraction, for episodes of at most `steps` steps."""
        return self.property_estimate.metric.predicted if self.property_estimate else None

    @builtins.property
    def undecided_episodes(self) -> int:
        """The number of episodes that were truncated before the property was decided."""
        return self.property_estimate.undecided_episodes if self.property_estimate else 0

    @builtins.property
    def metrics(self) -> dict[str, Metric]:
        """The estimates by name. A goal rate that is 0 on both sides is omitted."""
        count = self.episodes
        metrics = {"property": self.property_estimate.metric} if self.property_estimate else {}
        metrics["return"] = Metric.from_mean(
            self.mean_return, self.return_std, count, self.predicted_return, RETURN_TOLERANCE, True
        )
        metrics["unsafe"] = Metric.from_count(
            self.unsafe_episodes, count, self.predicted_unsafe_rate, False
        )
        if self.goal_episodes or self.predicted_goal_rate:
            metrics["goal"] = Metric.from_count(
                self.goal_episodes, count, self.predicted_goal_rate, True, GOAL_TOLERANCE
            )
        metrics["length"] = Metric.from_mean(
            self.mean_length, self.length_std, count, self.predicted_length, LENGTH_TOLERANCE, None
        )
        return metrics

    @builtins.property
    def verdicts(self) -> dict[str, Verdict]:
        """The verdict of each metric that has a prediction. One episode gives none."""
        verdicts = {name: metric.verdict for name, metric in self.metrics.items()}
        return {name: each for name, each in verdicts.items() if each and self.episodes > 1}

    @builtins.property
    def verdict(self) -> Verdict | None:
        """The first of "optimistic", "differs", "pessimistic" and "agrees" in `verdicts`."""
        verdicts = self.verdicts.values()
        return next((verdict for verdict in _VERDICT_PHRASES if verdict in verdicts), None)

    @builtins.property
    def agrees(self) -> bool | None:
        """Whether all metrics agree with their predictions, or None if there is none."""
        return None if self.verdict is None else self.verdict == "agrees"

    @builtins.property
    def advice(self) -> str | None:
        """The likely cause of a disagreement, and its remedy."""
        differing = {name for name, verdict in self.verdicts.items() if verdict != "agrees"}
        if not differing:
            return None
        if self.is_from_rollouts:
            remedies = "" if self.is_grid_exact else ", a finer grid"
            return (
                f"The MDP was estimated from rollouts. Use a larger budget{remedies}, or an "
                "observation that includes any hidden state."
            )
        predicted_outside_rate = self.prediction.outside_rate if self.prediction else 0.0
        # Leaving the grid explains the disagreement only if it is about as frequent as failure.
        failure_rate = max(self.unsafe_rate, self.predicted_unsafe_rate or 0)
        outside_rate = max(self.outside_rate, predicted_outside_rate)
        leaves_grid = outside_rate > (failure_rate / 2 if differing == {"unsafe"} else 0.01)
        if leaves_grid:
            return (
                "Episodes leave the modelled states, which the abstraction counts as failure. "
                "Widen the grid, or use more samples to reach more of its cells."
            )
        if self.is_grid_exact:
            return (
                "The grid is exact, so the likely cause is hidden state: the observation does not "
                "determine the transition probabilities. Observe that state, or use "
                'method="rollouts". Otherwise, use more samples.'
            )
        if differing == {"unsafe"} and self.predicted_unsafe_rate == 0:
            return (
                "The abstraction lacks a rare transition to an unsafe state. Use more samples, "
                "or prove safety with a kernel."
            )
        return "The likely cause is discretisation error. Use a finer grid."

    def with_predicted_property(self, value: float | None) -> Self:
        """Return a copy that compares the property's estimate with `value`.

        Parameters
        ----------
        value : float or None

        Returns
        -------
        Report

        Raises
        ------
        ValueError
            If no property was measured.
        """
        if self.property_estimate is None:
            raise ValueError("this report has no property: pass property= to evaluate")
        metric = replace(self.property_estimate.metric, predicted=value)
        return replace(self, property_estimate=replace(self.property_estimate, metric=metric))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as JSON values.

        Returns
        -------
        dict
            By attribute name, and "counterexample_seeds". An infinite value is the string "inf"
            or "-inf", and an unbounded interval is None.
        """
        values = {name: _to_json_value(getattr(self, name)) for name in _JSON_ATTRIBUTES}
        return values | {"counterexample_seeds": [each.seed for each in self.counterexamples]}

    def table(self) -> list[tuple[str, ...]]:
        """Return the rows that `str` prints.

        Returns
        -------
        list of tuple of str
            A header, and (name, predicted, real, interval, verdict) for each metric.
        """
        metrics = self.metrics
        predicted_outside_rate = self.prediction.outside_rate if self.prediction else None
        if self.outside_episodes or predicted_outside_rate:
            metrics["outside"] = Metric.from_count(
                self.outside_episodes, self.episodes, predicted_outside_rate, False
            )
            metrics["length"] = metrics.pop("length")
        verdicts = self.verdicts
        header: list[tuple[str, ...]] = [("", "predicted", "real", "99% interval", "verdict")]
        return header + [
            (
                name,
                metric.format_value(metric.predicted),
                metric.format_value(metric.value),
                metric.format_interval(),
                verdicts.get(name, "-"),
            )
            for name, metric in metrics.items()
        ]

    def describe_verdicts(self) -> str:
        """Return a sentence that names the metrics that agree and those that do not."""
        verdicts = self.verdicts
        if not verdicts:
            single = self.prediction is not None
            return f"There is {'only one episode' if single else 'no prediction'} to compare with."
        if self.agrees:
            return "The prediction agrees with the real environment."
        clauses = []
        for verdict, phrase in _VERDICT_PHRASES.items():
            if names := [
                METRIC_DESCRIPTIONS[name] for name in verdicts if verdicts[name] == verdict
            ]:
                listed = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
                clauses.append(f"{phrase} the {listed}")
        return f"The prediction {'; it '.join(clauses)}."

    def _get_visible_table(self) -> list[tuple[str, ...]]:
        """Return the table without its empty columns."""
        columns = zip(*self.table(), strict=True)
        return list(zip(*(column for column in columns if set(column[1:]) != {"-"}), strict=True))

    def _get_captions(self) -> tuple[list[str], list[str]]:
        """Return the lines above and below the table."""
        above = [f"{self.episodes:,} real episodes of at most {self.steps:,} steps"]
        below = [self.describe_verdicts(), self.advice, self._describe_undecided(), *self.notes]
        if self.property:
            above.append(f"Property: {self.property}")
        if self.counterexamples:
            seeds = ", ".join(str(each.seed) for each in self.counterexamples)
            below.append(f"Seeds of counterexamples: {seeds}")
        return above, list(filter(None, below))

    def _describe_undecided(self) -> str | None:
        estimate = self.property_estimate
        if estimate is None or not estimate.undecided_episodes:
            return None
        if estimate.metric.is_probability:
            effect = f"count as {'satisfying' if estimate.is_safety else 'violating'} it"
        else:
            effect = "contribute their rewards up to then"
        return (
            f"{format_percent(estimate.undecided_episodes / self.episodes)} of the episodes were "
            f"truncated before the property was decided. They {effect}."
        )

    def __repr__(self) -> str:
        above, below = self._get_captions()
        return "\n".join([*above, format_text_table(self._get_visible_table()), *below])

    def _repr_html_(self) -> str:
        return format_html_table(self._get_visible_table(), *self._get_captions())


class Score(Report):
    """The result of `score`, which has no prediction.

    `outside_episodes` are those that left the grid, or reached a state that the model lacks.
    """

    def table(self) -> list[tuple[str, ...]]:
        """Return a header, and (name, mean, interval) for each metric."""
        _, *rows = super().table()
        return [("", "mean", "99% interval"), *((row[0], *row[2:4]) for row in rows)]

    def _get_captions(self) -> tuple[list[str], list[str]]:
        return [f"{self.episodes:,} episodes of at most {self.steps:,} steps"], []


def _to_json_value(value: object) -> object:
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    if isinstance(value, tuple) and (math.inf in value or -math.inf in value):
        return None
    return value
