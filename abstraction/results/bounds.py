"""Proved bounds on the value of a property."""

import decimal
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from abstraction.logic.property import parse_property
from abstraction.model.controller import Controller
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.partition.grid import Grid
from abstraction.results.report import Report
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.simulator import Simulator

type StopReason = Literal["finished", "tolerance", "timeout", "memory", "resolution", "sweeps"]

REWARD_TOLERANCE = 0.01  # relative, when an estimate is compared with the bounds
NEGLIGIBLE_WIDTH = 1e-9
STOP_MESSAGES = {
    "timeout": "The timeout ended the computation: these are the narrowest bounds until then.",
    "memory": "A finer grid would not fit in memory: these are the narrowest bounds until then.",
    "resolution": "Refinement has stopped narrowing the bounds, so the tolerance is not met.",
    "sweeps": "Value iteration reached its limit on sweeps, which may have widened the bounds.",
}
OUTSIDE_MESSAGE = (
    "Runs that leave the grid before the value is decided count as unknown, and no refinement "
    "narrows their share: a grid with a larger range does."
)


class BoundsSolution(Protocol):
    """The per-cell result of the solver."""

    @property
    def simulator(self) -> Simulator:
        """The dynamics that were verified."""

    def bound_observations(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return both bounds for observations of shape (variables, n)."""

    def build_interval_mdp(self) -> IntervalMDP:
        """Return the interval MDP on the same grid."""


@dataclass(frozen=True, eq=False, repr=False)
class ValueBounds:
    """A lower and an upper bound that hold for the environment's kernel.

    Attributes
    ----------
    lower, upper : float
        The bounds for the start distribution: on the optimum over all policies, or on the value
        of the given policy.
    property : str
    policy : Controller
        The given policy or, for an optimum, one whose real value lies within the bounds from
        every observation: it attains `lower` for a maximum, and `upper` for a minimum.
    is_optimum : bool
        Whether no policy was given.
    source : EnvMetadata
    grid : Grid
        The grid of the bounds, after any refinement.
    method : {"additive noise", "noise boxes", "none"}
        How the steps were bounded. It is "none" if the timeout came before any result.
    stop_reason : {"finished", "tolerance", "timeout", "memory", "resolution", "sweeps"}
        What ended the computation. The bounds are sound in each case.
    may_leave_grid : bool
        Whether some cell has a step out of the grid that leaves the value undecided.
    assumptions : tuple of str
        What the proof assumes about this grid and does not check. It is usually empty.
    """

    lower: float
    upper: float
    property: str
    policy: Controller
    is_optimum: bool
    source: EnvMetadata
    grid: Grid
    method: str
    stop_reason: StopReason
    may_leave_grid: bool
    assumptions: tuple[str, ...]
    solution: BoundsSolution

    @cached_property
    def width(self) -> float:
        """`upper` less `lower`."""
        return self.upper - self.lower

    @cached_property
    def holds(self) -> bool | None:
        """Whether the property's threshold is met: None if it has none, or the bounds span it."""
        parsed = parse_property(self.property, self.source.variables)
        if parsed.comparison is None or parsed.compare(self.lower) != parsed.compare(self.upper):
            return None
        return bool(parsed.compare(self.lower))

    def get_bounds(self, observations: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds for episodes that start at given observations.

        Parameters
        ----------
        observations : array_like of shape (n, variables) or (variables,)
            Each is taken as the observation of step 0, in an episode that has not terminated.

        Returns
        -------
        lower, upper : ndarray of shape (n,), or float for a single observation
            Outside the grid they are the bounds that hold for any run.

        Raises
        ------
        ValueError
            If `observations` has another shape, or a value that is not finite.
        """
        variables = self.source.variables
        array = np.asarray(observations)
        if (
            array.dtype.kind not in "biuf"
            or array.ndim > 2
            or array.shape[-1:] != (len(variables),)
        ):
            raise ValueError(
                f"`observations` must be numbers of shape (n, {len(variables)}), with a column for "
                f"each of {', '.join(variables)}; got {array.dtype} of shape {array.shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError("`observations` must be finite, got NaN or infinity")
        lower, upper = self.solution.bound_observations(np.atleast_2d(array).T)
        return (lower, upper) if array.ndim == 2 else (lower[0], upper[0])

    def is_consistent_with(self, report: Report) -> bool:
        """Return whether an estimate from real episodes is compatible with the bounds.

        The estimate's 99% interval is doubled, so that chance alone all but never contradicts
        exact bounds. Episodes that were truncated undecided may count either way.

        Parameters
        ----------
        report : Report
            The result of ``evaluate(env, bounds.policy, property=bounds.property)``.

        Returns
        -------
        bool

        Raises
        ------
        ValueError
            If `report` measured another property, or none.
        """
        estimate = report.property_estimate
        if estimate is None or estimate.text != self.property:
            raise ValueError(
                f"`report` must measure the property {self.property!r}, got {report.property!r}"
            )
        parsed = parse_property(self.property, self.source.variables)
        value = estimate.metric.value
        lower, upper = (2 * end - value for end in estimate.metric.interval)
        if parsed.reward_steps is not None:
            if parsed.reward_steps > report.steps:
                return True  # the time limit cut the sum short
            # A rare large reward that no episode met is missing from the sample's variance.
            lower -= REWARD_TOLERANCE * abs(value)
            upper += REWARD_TOLERANCE * abs(value)
        elif estimate.is_safety:
            lower -= estimate.undecided_episodes / report.episodes
        else:
            upper += estimate.undecided_episodes / report.episodes
        return lower <= self.upper and upper >= self.lower

    def format_interval(self) -> str:
        """Return "[lower, upper]", rounded outwards, with enough digits to show the width."""
        digits = 4
        for bound in (self.lower, self.upper):
            # A probability near 1 needs digits for its distance from 1 too.
            for distance in (self.width, abs(1 - bound)):
                if bound and math.isfinite(bound) and 0 < distance < math.inf:
                    digits = max(
                        digits, math.ceil(math.log10(abs(bound)) - math.log10(distance)) + 2
                    )
        lower, upper = (
            float(decimal.Context(min(digits, 12), rounding).create_decimal_from_float(bound))
            for bound, rounding in (
                (self.lower, decimal.ROUND_FLOOR),
                (self.upper, decimal.ROUND_CEILING),
            )
        )
        return f"[{lower:.12g}, {upper:.12g}]"

    def to_dict(self) -> dict[str, object]:
        """Return the figures as JSON values."""
        names = ("property", "lower", "upper", "width", "holds", "method", "stop_reason")
        return {name: getattr(self, name) for name in names} | {"grid": str(self.grid)}

    def __repr__(self) -> str:
        subject = "" if self.is_optimum else " under the given policy"
        lines = [
            f"{self.property} on {self.source.name}{subject}",
            f"Proved: the value is in {self.format_interval()} (width {self.width:.2g}; "
            f"grid {self.grid}; method: {self.method}).",
        ]
        lines += [f"The proof assumes that {assumption}." for assumption in self.assumptions]
        if self.holds is not None:
            lines.append(f"So the property {'holds' if self.holds else 'does not hold'}.")
        if self.stop_reason in STOP_MESSAGES:
            lines.append(STOP_MESSAGES[self.stop_reason])
        if (
            self.may_leave_grid
            and self.width > NEGLIGIBLE_WIDTH
            and self.stop_reason != "tolerance"
        ):
            lines.append(OUTSIDE_MESSAGE)
        return "\n".join(lines)
