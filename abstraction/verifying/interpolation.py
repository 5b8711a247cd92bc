"""The minimum of a multilinear interpolant over boxes."""

import numpy as np

from abstraction.utils.jit import jit


@jit
def add_box_minima(
    table: np.ndarray,
    shape: tuple[int, ...],
    noisy_axes: tuple[int, ...],
    frames: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    weight_bounds: tuple[float, float],
    interpolate: bool,
    out: np.ndarray,
) -> None:
    """Add a weight times the minimum of `table` over each box to `out`, rounded downwards.

    A multilinear function is least at a vertex, so the candidates on each axis are the two ends
    of the box and the nodes between them. The lengths of the tuples are compile-time constants.

    Parameters
    ----------
    table : ndarray of shape (channels, prod(shape))
    shape : tuple of int
    noisy_axes : tuple of int
        The axes to interpolate along. On the others, the boxes hold integer indices.
    frames : ndarray of shape (axes, 3)
        For each axis: the position of the first node, the reciprocal of the spacing, and the
        radius that `table` already accounts for, by which the boxes shrink.
    lower, upper : ndarray of shape (boxes, axes)
    weight_bounds : tuple of float
        The factors for positive and for negative minima.
    interpolate : bool
        If false, the node below each candidate is read, and `out` takes the minimum of its own
        value and the box's, without a weight.
    out : ndarray of shape (channels, boxes)
    """
    axis_count = len(shape)
    corner_count = 1 << len(noisy_axes)
    strides = np.ones(axis_count, np.int64)
    for axis in range(axis_count - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    last_bases = np.array(shape) - 1
    corner_offsets = np.zeros(corner_count, np.uint64)
    for k in range(len(noisy_axes)):
        last_bases[noisy_axes[k]] -= 1
        for corner in range(1 << k):
            corner_offsets[corner + (1 << k)] = corner_offsets[corner] + strides[noisy_axes[k]]
    starts = np.empty(axis_count)
    stops = np.empty(axis_count)
    point = np.empty(axis_count)
    fractions = np.empty(axis_count)
    weights = np.empty(corner_count)
    minima = np.empty(len(table))

    for box in range(len(lower)):
        for axis in range(axis_count):
            start = (lower[box, axis] + frames[axis, 2] - frames[axis, 0]) * frames[axis, 1]
            stop = (upper[box, axis] - frames[axis, 2] - frames[axis, 0]) * frames[axis, 1]
            if start > stop:
                start = stop = 0.5 * (start + stop)
            point[axis] = starts[axis] = min(max(start, 0.0), shape[axis] - 1.0)
            stops[axis] = min(max(stop, 0.0), shape[axis] - 1.0)
        for channel in range(len(table)):
            minima[channel] = np.inf

        has_candidate = True
        while has_candidate:
            base = 0
            for axis in range(axis_count):
                index = min(int(point[axis]), last_bases[axis])
                fractions[axis] = point[axis] - index
                base += index * strides[axis]
            weights[0] = 1.0
            for k in range(len(noisy_axes)):
                fraction = fractions[noisy_axes[k]] if interpolate else 0.0
                for corner in range(1 << k):
                    weights[corner + (1 << k)] = weights[corner] * fraction
                    weights[corner] *= 1 - fraction
            for channel in range(len(table)):
                value = 0.0
                for corner in range(corner_count):
                    node = np.uint64(base) + corner_offsets[corner]
                    value += weights[corner] * table[channel, node]
                minima[channel] = min(minima[channel], value)

            has_candidate = False
            for axis in range(axis_count):
                if point[axis] < stops[axis]:
                    point[axis] = min(int(point[axis]) + 1.0, stops[axis])
                    has_candidate = True
                    break
                point[axis] = starts[axis]

        for channel in range(len(table)):
            value = minima[channel]
            if interpolate:
                out[channel, box] += value * (weight_bounds[0] if value > 0 else weight_bounds[1])
            else:
                out[channel, box] = min(out[channel, box], value)
