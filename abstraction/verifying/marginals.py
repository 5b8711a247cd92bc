"""Intervals for the probability that additive noise leads into each box of segments.

The axes are independent, so the bounds of a box are products of bounds on each axis.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from abstraction.verifying.convolution import ABSOLUTE_ERROR, EPSILON, RELATIVE_ERROR, AxisNoise

# Finite stand-ins for an unbounded mean, and for the far end of an unbounded segment.
MAX_MEAN = 1e300
MAX_EDGE = 1e305


class Marginal(NamedTuple):
    """Bounds on the probabilities of a window of segments, each of shape (choices, window)."""

    segments: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _list_windows(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of equal length that start at `first`, and which entries do not exceed `last`."""
    segments = first[:, None] + np.arange((last - first).max() + 1)
    return np.minimum(segments, last[:, None]), segments <= last[:, None]


def bound_fixed_marginal(first: np.ndarray, last: np.ndarray) -> Marginal:
    """Return the marginal of an axis without noise, from the range of its possible segments."""
    segments, is_possible = _list_windows(first, last)
    return Marginal(segments, 1.0 * (is_possible & (first == last)[:, None]), 1.0 * is_possible)


def bound_noisy_marginal(
    noise: AxisNoise, edges: np.ndarray, lower: np.ndarray, upper: np.ndarray, rounding: float
) -> Marginal:
    """Return the marginal for means in [lower, upper], plus an error of at most `rounding`."""
    lower, upper = np.clip([lower, upper], -MAX_MEAN, MAX_MEAN)
    reach = noise.support + 2 * rounding
    segments, is_possible = _list_windows(
        *np.searchsorted(edges, [lower - reach, upper + reach], "right")
    )
    ends = np.r_[-MAX_EDGE, edges.clip(-MAX_MEAN, MAX_MEAN), MAX_EDGE]
    starts = ends[segments]
    stops = ends[segments + 1]

    def bound_probability(means: np.ndarray, side: int) -> np.ndarray:
        """A lower bound if `side` is -1, and an upper bound if it is 1."""
        left = starts - means - side * rounding
        right = stops - means + side * rounding
        # The noise is symmetric, and its left tail has the smaller rounding error.
        left, right = np.where(left > 0, [-right, -left], [left, right])
        with np.errstate(over="ignore"):
            larger = noise.compute_cdf(right)
            smaller = noise.compute_cdf(left)
        return larger - smaller + 2 * side * (ABSOLUTE_ERROR + RELATIVE_ERROR * larger)

    # The probability of a segment falls with the distance of the mean from its centre.
    least = np.minimum(*(bound_probability(means[:, None], -1) for means in (lower, upper)))
    greatest = bound_probability(np.clip((starts + stops) / 2, lower[:, None], upper[:, None]), 1)
    return Marginal(segments, least.clip(0, 1) * is_possible, greatest.clip(0, 1) * is_possible)


def multiply_marginals(
    marginals: Sequence[Marginal], shape: Sequence[int], weight_bounds: tuple[float, float]
) -> sparse.csr_array:
    """Return the (choices, boxes) matrix of lower bounds, with upper bounds as imaginary parts."""
    count = len(marginals[0].segments)
    error = 2 * (len(marginals) + 1) * EPSILON
    boxes = np.zeros((count, 1), np.int64)
    lower = np.full((count, 1), weight_bounds[0] * (1 - error))
    upper = np.full((count, 1), weight_bounds[1] * (1 + error))
    for marginal, size in zip(marginals, shape, strict=True):
        boxes = (boxes[:, :, None] * size + marginal.segments[:, None]).reshape(count, -1)
        lower = (lower[:, :, None] * marginal.lower[:, None]).reshape(count, -1)
        upper = (upper[:, :, None] * marginal.upper[:, None]).reshape(count, -1)
    is_possible = upper > 0
    intervals = lower[is_possible] + 1j * upper[is_possible]
    indptr = np.r_[0, np.cumsum(is_possible.sum(axis=1))]
    return sparse.csr_array((intervals, boxes[is_possible], indptr), (count, math.prod(shape)))
