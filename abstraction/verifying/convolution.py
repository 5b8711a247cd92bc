"""Lower bounds on the convolution of a step function with the noise of one axis.

An axis is cut into segments at the edges b_1 < ... < b_n, and V has one value on each. With
S_e(m) = P(m + noise >= b_e), the expectation from the mean m is

    g(m) = V_0 + sum_e (V_e - V_{e-1}) * S_e(m).

`AxisConvolution` gives values at evenly spaced nodes whose linear interpolant is at most g,
everywhere within `radius` of m. The interpolation error of each S_e is bounded separately and
weighted by the jump of V at b_e, so the error is small wherever g or its variation is. A lower
bound on the negated values is an upper bound.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

EPSILON = 2.0**-52
NORMAL_SUPPORT = 8.5  # exceeds the magnitude of every value of `normal_ppf`
# The error of a distribution function: the noise number is a multiple of 2**-53, the normal tails
# are truncated at NORMAL_SUPPORT, and a probability near 1 is rounded.
ABSOLUTE_ERROR = 2.0**-51
RELATIVE_ERROR = 1e-12  # of `ndtr` on its smaller tail, rounding of the argument included
SAFETY_FACTOR = 1 + 1e-8  # covers the rounding in sums and products of non-negative error terms
MAX_SHIFT = 1.7  # between the means at which the expectation is computed, in standard deviations
BLOCK_NODE_COUNT = 64
BLOCK_ELEMENT_COUNT = 2**18


class AxisNoise(NamedTuple):
    """The noise that is added to one variable.

    Attributes
    ----------
    distribution : {"normal", "uniform"}
    scale : float
        The standard deviation of normal noise, or the half-width of uniform noise.
    """

    distribution: str
    scale: float

    @property
    def support(self) -> float:
        """An upper bound on the magnitude of the noise."""
        return self.scale * (NORMAL_SUPPORT if self.distribution == "normal" else 1 + 4 * EPSILON)

    @property
    def deviation(self) -> float:
        """The standard deviation."""
        return self.scale if self.distribution == "normal" else self.scale / math.sqrt(3)

    def compute_cdf(self, offsets: np.ndarray) -> np.ndarray:
        """Return P(noise <= offsets), which is exactly 0 or 1 beyond `support`."""
        if self.distribution == "uniform":
            return np.clip(0.5 + offsets / (2 * self.scale), 0, 1)
        return np.where(offsets < -self.support, 0.0, ndtr(offsets / self.scale))

    def bound_density(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return the maximum of the density on each interval [lower, upper]."""
        distance = np.maximum(np.maximum(lower, -upper), 0)
        if self.distribution == "uniform":
            return (distance <= self.support) / (2 * self.scale)
        return _compute_normal_density(distance / self.scale) / self.scale

    def bound_chord_excess(
        self, lower: np.ndarray, upper: np.ndarray, lengths: tuple[float, ...]
    ) -> np.ndarray:
        """Bound how far repeated linear interpolation exceeds the distribution function.

        Parameters
        ----------
        lower, upper : ndarray
            Intervals that contain all points of the interpolation.
        lengths : tuple of float
            The distance between the two points of each successive interpolation.
        """
        if self.distribution == "uniform":
            contains_convex_kink = (lower <= -self.scale) & (upper >= -self.support)
            return contains_convex_kink * (sum(lengths) / (8 * self.scale))
        # The second derivative -z * density(z) is positive for z < 0, with its maximum at -1.
        z = np.minimum(np.clip(-1.0, lower / self.scale, upper / self.scale), 0)
        squared_length = sum((length / self.scale) ** 2 for length in lengths)
        return -z * _compute_normal_density(z) * (squared_length / 8)


def _compute_normal_density(z: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


class _Block(NamedTuple):
    """The band of the operator for consecutive nodes."""

    nodes: slice
    segments: slice
    probabilities: list[np.ndarray]  # (segments, nodes) for each shift of the mean
    rise_errors: np.ndarray  # (segments - 1, nodes): the error for each unit that V rises
    fall_errors: np.ndarray


class AxisConvolution:
    """The expectation over one axis's noise, as a banded operator from segments to nodes.

    Parameters
    ----------
    noise : AxisNoise
    edges : ndarray of shape (segments - 1,)
        Ascending. The first and the last segment are unbounded.
    first_node, spacing : float
        Node i is at ``first_node + i * spacing``.
    node_count : int
    radius : float
        The bound holds for all means within this distance of the interpolation point.
    rounding : float
        A bound on the error of the next state that may depend on the noise.
    """

    def __init__(
        self,
        noise: AxisNoise,
        edges: np.ndarray,
        first_node: float,
        spacing: float,
        node_count: int,
        radius: float,
        rounding: float,
    ) -> None:
        self.noise = noise
        self.edges = edges
        self.first_node = first_node
        self.spacing = spacing
        self.node_count = node_count
        self.radius = radius
        # The range of the means is covered by this many linear pieces.
        self._shift_count = math.ceil(2 * radius / (MAX_SHIFT * noise.deviation))
        self.nodes = first_node + spacing * np.arange(node_count)
        # The positions of nodes, edges and interpolation points are rounded too.
        magnitude = np.abs(self.nodes).max() + radius + noise.support
        self.rounding = rounding + 32 * EPSILON * magnitude
        reach = spacing + radius + noise.support + 2 * self.rounding
        # The range of segments that is reachable from the two intervals next to each node.
        self.first_segments = np.searchsorted(edges, self.nodes - reach, "left")
        self.last_segments = np.searchsorted(edges, self.nodes + reach, "right")
        bounds = [*range(0, node_count, BLOCK_NODE_COUNT), node_count]
        self._blocks = list(map(self._build_block, bounds[:-1], bounds[1:]))

    def _get_sum_error(self, segments: slice) -> float:
        """The relative error of a dot product over `segments`, and of interpolating its result."""
        return (segments.stop - segments.start + 128) * EPSILON

    def _build_block(self, start: int, stop: int) -> _Block:
        noise = self.noise
        segments = slice(self.first_segments[start], self.last_segments[stop - 1] + 1)
        offsets = self.nodes[start:stop] - self.edges[segments.start : segments.stop - 1, None]
        ones = np.ones((1, stop - start))
        probabilities = []
        for shift in np.linspace(-self.radius, self.radius, self._shift_count + 1):
            survival = np.minimum.accumulate(noise.compute_cdf(offsets + shift), axis=0)
            probabilities.append(np.vstack([ones, survival]) - np.vstack([survival, 0 * ones]))

        margin = self.radius + 2 * self.rounding
        node_indices = np.arange(start, stop)
        lower = offsets - (margin + self.spacing * (node_indices > 0))
        upper = offsets + (margin + self.spacing * (node_indices < self.node_count - 1))
        smaller_tail = np.minimum(noise.compute_cdf(upper), noise.compute_cdf(-lower))
        # sum(P * |V|) <= |g| + 2 * sum(|jump| * smaller_tail) bounds the error of the dot product.
        common_errors = (
            ABSOLUTE_ERROR
            + (RELATIVE_ERROR + 2 * self._get_sum_error(segments)) * smaller_tail
            + self.rounding * noise.bound_density(lower, upper)
        )
        in_support = (lower <= noise.support) & (upper >= -noise.support)
        lengths = (self.spacing, 2 * self.radius / max(self._shift_count, 1))
        # The distribution is symmetric, so its concave side mirrors the convex one.
        rise_errors, fall_errors = (
            (np.minimum(noise.bound_chord_excess(*interval, lengths), smaller_tail) + common_errors)
            * (in_support * SAFETY_FACTOR)
            for interval in ((lower, upper), (-upper, -lower))
        )
        return _Block(slice(start, stop), segments, probabilities, rise_errors, fall_errors)

    def bound_expectation(self, values: np.ndarray) -> np.ndarray:
        """Convolve each column of `values`.

        Parameters
        ----------
        values : ndarray of shape (segments, columns)
            Finite values.

        Returns
        -------
        ndarray of shape (columns, nodes)
            Node values whose linear interpolant, computed in floating point, is a lower bound.
        """
        result = np.empty((values.shape[1], self.node_count))
        column_count = max(BLOCK_ELEMENT_COUNT // max(len(values), self.node_count), 64)
        for start in range(0, values.shape[1], column_count):
            columns = values[:, start : start + column_count]
            jumps = columns[1:] - columns[:-1]
            rises = np.maximum(jumps, 0)
            falls = np.subtract(rises, jumps, out=jumps)
            for block in self._blocks:
                band = columns[block.segments].T
                edges = slice(block.segments.start, block.segments.stop - 1)
                bound = band @ block.probabilities[0]
                for probabilities in block.probabilities[1:]:
                    np.minimum(bound, band @ probabilities, out=bound)
                errors = np.abs(bound)
                errors *= self._get_sum_error(block.segments)
                errors += rises[edges].T @ block.rise_errors
                errors += falls[edges].T @ block.fall_errors
                np.subtract(bound, errors, out=result[start : start + column_count, block.nodes])
        return result

    def bound_support(self, values: np.ndarray) -> np.ndarray:
        """Return the minimum of each column over the segments reachable from next to each node.

        The shapes are those of `bound_expectation`. The result involves no rounding.
        """
        ranges = zip(self.first_segments, self.last_segments + 1, strict=True)
        return np.stack([values[start:stop].min(axis=0) for start, stop in ranges], axis=1)
