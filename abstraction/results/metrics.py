"""Estimates with confidence intervals, and the rules that compare predictions with them."""

import math
from dataclasses import dataclass
from typing import Literal

from abstraction.utils.tables import format_percent

CONFIDENCE = 0.99
RETURN_TOLERANCE = 0.02  # relative
LENGTH_TOLERANCE = 0.05  # relative
RATE_FACTOR = 1.25  # between the predicted and the real probability of the rarer outcome
MAX_RATE_TOLERANCE = 0.05  # absolute
OVERESTIMATE_TOLERANCE = 0.002  # absolute, for a prediction above the rate of the rarer outcome
GOAL_TOLERANCE = 0.01  # absolute
ROUNDING_TOLERANCE = 1e-9

type Verdict = Literal["agrees", "optimistic", "pessimistic", "differs"]
type Interval = tuple[float, float]


@dataclass(frozen=True)
class Metric:
    """An estimate from real episodes, and its prediction.

    Attributes
    ----------
    value : float
    interval : (float, float)
        The 99% confidence interval of `value`.
    predicted : float or None
    agreement_range : (float, float)
        The predictions that agree with the estimate.
    higher_is_better : bool or None
        None if neither direction is better.
    is_probability : bool
    """

    value: float
    interval: Interval
    predicted: float | None
    agreement_range: Interval
    higher_is_better: bool | None
    is_probability: bool

    @classmethod
    def from_mean(
        cls,
        mean: float,
        std: float,
        count: int,
        predicted: float | None,
        tolerance: float,
        higher_is_better: bool | None,
    ) -> "Metric":
        """Compare a prediction with a mean of `count` values, up to a relative `tolerance`."""
        low, high = compute_mean_interval(mean, std, count)
        margin = tolerance * abs(mean) if math.isfinite(mean) else 0.0
        agreement_range = (low - margin, high + margin)
        return cls(mean, (low, high), predicted, agreement_range, higher_is_better, False)

    @classmethod
    def from_count(
        cls,
        count: int,
        total: int,
        predicted: float | None,
        higher_is_better: bool | None,
        min_tolerance: float = 0.0,
    ) -> "Metric":
        """Compare a predicted probability with `count` events in `total` episodes."""
        low, high = compute_rate_interval(count, total)
        agreement_range = (
            max(low - max(_get_tolerance_below(low), min_tolerance), 0.0),
            min(high + max(_get_tolerance_below(1 - high), min_tolerance), 1.0),
        )
        return cls(count / total, (low, high), predicted, agreement_range, higher_is_better, True)

    @property
    def verdict(self) -> Verdict | None:
        """How the prediction compares with the estimate, or None if there is no prediction."""
        if self.predicted is None:
            return None
        low, high = self.agreement_range
        if low - ROUNDING_TOLERANCE <= self.predicted <= high + ROUNDING_TOLERANCE:
            return "agrees"
        if self.higher_is_better is None:
            return "differs"
        return "optimistic" if (self.predicted > high) == self.higher_is_better else "pessimistic"

    def format_value(self, value: float | None) -> str:
        """Format a value in the unit of this metric, and None as a dash."""
        if value is None:
            return "-"
        return format_percent(value) if self.is_probability else f"{value:.6g}"

    def format_interval(self) -> str:
        """Format the confidence interval."""
        low, high = map(self.format_value, self.interval)
        return f"below {high}" if self.is_probability and not self.value else f"{low} to {high}"


def _get_tolerance_below(rate: float) -> float:
    """Return how far a predicted probability may lie below `rate`."""
    if rate <= 0.5:
        tolerance = rate * (1 - 1 / RATE_FACTOR)
    else:
        tolerance = max((1 - rate) * (RATE_FACTOR - 1), OVERESTIMATE_TOLERANCE)
    return min(tolerance, MAX_RATE_TOLERANCE)


def compute_mean_interval(mean: float, std: float, count: int) -> Interval:
    """Return Student's 99% interval for the mean of `count` values."""
    from scipy.special import stdtrit

    if math.isinf(mean):
        return mean, mean
    if count == 1:
        return -math.inf, math.inf
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * std / math.sqrt(count)
    return mean - margin, mean + margin


def compute_rate_interval(count: int, total: int) -> Interval:
    """Return the 99% Clopper-Pearson interval, which is one-sided if `count` is 0 or `total`."""
    from scipy.special import betaincinv

    alpha = 1 - CONFIDENCE
    if count in (0, total):
        bound = alpha ** (1 / total)
        return (bound, 1.0) if count else (0.0, 1 - bound)
    low = betaincinv(count, total - count + 1, alpha / 2)
    high = betaincinv(count + 1, total - count, 1 - alpha / 2)
    return float(low), float(high)
