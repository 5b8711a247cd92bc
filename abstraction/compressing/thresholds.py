"""The floating-point numbers at which a grid's binning rule changes the cell."""

from collections.abc import Callable

import numpy as np

from abstraction.partition.axis import Axis
from abstraction.partition.grid import Grid

MAGNITUDE_BITS = np.int64(2**63 - 1)


def find_last_floats(
    predicate: Callable[[np.ndarray], np.ndarray], lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Return, elementwise, the greatest float64 that satisfies a monotone `predicate`.

    It must hold at `lower`, and not at `upper`. Bisection runs over the order of the floats.
    """
    low = _reflect(np.array(lower, np.float64).view(np.int64))
    high = _reflect(np.array(upper, np.float64).view(np.int64))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        holds = predicate(_reflect(middle).view(np.float64))
        low = np.where(holds, middle, low)
        high = np.where(holds, high, middle)
    return _reflect(low).view(np.float64) + 0.0  # never −0


def find_cell_thresholds(axis: Axis, cells: np.ndarray) -> np.ndarray:
    """Return the greatest (wrapped) coordinate in each of `cells`, none of which is the last."""
    line = Grid([axis])
    return find_last_floats(
        lambda values: line.locate(values[None])[0] <= cells,
        line.centres(cells)[0],
        line.centres(cells + 1)[0],
    )


def find_rounding_box(point: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (below, last): x converts to `point` in `dtype` exactly if below < x ≤ last."""
    margin = 2 + abs(point)

    def convert(values: np.ndarray) -> np.ndarray:
        # A conversion to an integer type would wrap around, and so not be monotone.
        return values.astype(dtype) if np.dtype(dtype).kind == "f" else np.trunc(values)

    with np.errstate(over="ignore"):
        below = find_last_floats(lambda values: convert(values) < point, point - margin, point)
        last = find_last_floats(lambda values: convert(values) <= point, point, point + margin)
    return below, last


def _reflect(bits: np.ndarray) -> np.ndarray:
    """Convert between the bits of floats and integers in the same order."""
    return bits ^ ((bits >> 63) & MAGNITUDE_BITS)
