"""The sample points of a cell and its noise: Sobol points, corners and points on faces."""

import numpy as np

from abstraction.partition.grid import Grid
from abstraction.utils.jit import jit
from abstraction.utils.random_bits import GOLDEN_GAMMA, splitmix64

MAX_CORNERS = 256
INSET = 1e-4  # of a cell's width: keeps its corners inside it when they are rounded


def generate_sobol_points(dimensions: int, n: int, seed: int) -> np.ndarray:
    """Return `n` scrambled Sobol points, as fractions of 2³² in a (dimensions, n) uint32 array."""
    if dimensions == 0:
        return np.zeros((0, n), np.uint32)
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimensions, bits=32, rng=seed).random_base2((n - 1).bit_length())
    return np.ascontiguousarray(points[:n].T * 2.0**32, np.uint32)


def count_corners(dimensions: int) -> int:
    """Return the number of corners of a box that are sampled."""
    return min(2**dimensions, MAX_CORNERS) if dimensions else 0


def generate_unit_points(varying: np.ndarray, samples: int, seed: int, corners: bool) -> np.ndarray:
    """Return `samples` Sobol points and then any corners, in the rows where `varying` is true."""
    dimensions = int(varying.sum())
    n = count_corners(dimensions) if corners else 0
    if n in (0, 2**dimensions):
        upper = np.arange(n) >> np.arange(dimensions)[:, None] & 1
    else:
        upper = generate_sobol_points(dimensions, MAX_CORNERS, seed + 1)[:, :n] >> 31
    points = np.zeros((len(varying), samples + n), np.uint32)
    points[varying] = np.hstack(
        [generate_sobol_points(dimensions, samples, seed), upper * (2**32 - 1)]
    )
    return points


def generate_face_points(varying: np.ndarray, axis: int, is_upper: bool, n: int) -> np.ndarray:
    """Return `n` Sobol points on the lower or the upper face along the row `axis`."""
    points = np.zeros((len(varying), n), np.uint32)
    points[varying] = generate_sobol_points(int(varying.sum()), n, 0)
    points[axis] = is_upper * (2**32 - 1)
    return points


def get_sampling_boxes(grid: Grid, cells: np.ndarray, dtype: str, noise_size: int) -> np.ndarray:
    """Return (lower, width, step) on each axis and then for the noise, as (cells, rows, 3)."""
    box = np.zeros((len(cells), len(grid.axes) + noise_size, 3))
    box[:, len(grid.axes) :, 1] = 1
    for j, (axis, lower, upper) in enumerate(zip(grid.axes, *grid.bounds(cells), strict=True)):
        width = upper - lower
        if axis.step:
            box[:, j, 0] = lower
            box[:, j, 2] = axis.step
            box[:, j, 1] = np.rint(width / axis.step) + 1
        else:
            precision = np.finfo(dtype).eps if np.dtype(dtype).kind == "f" else 0
            rounding = precision * np.maximum(abs(lower), abs(upper))
            inset = np.minimum(np.maximum(INSET * width, rounding), width / 2)
            box[:, j, 0] = lower + inset
            box[:, j, 1] = width - 2 * inset
    return box


@jit
def scale_points(
    unit: np.ndarray, samples: int, box: np.ndarray, keys: np.ndarray, seed: int, out: np.ndarray
) -> None:
    """Scale the `unit` points (rows, m) to each `box`, into `out` (rows, boxes · m).

    The Sobol points get a digital shift that depends on the key. So the errors of different states
    are uncorrelated, and a state has the same points in any task.
    """
    rows, m = unit.shape
    for i in range(len(keys)):
        bits = splitmix64(
            splitmix64(np.uint64(seed) + GOLDEN_GAMMA) + np.uint64(keys[i]) * GOLDEN_GAMMA
        )
        for j in range(rows):
            bits += GOLDEN_GAMMA
            shift = np.uint32(splitmix64(bits) >> np.uint64(32))
            lower = box[i, j, 0]
            width = box[i, j, 1] * 2.0**-32
            step = box[i, j, 2]
            first = np.uint64(i * m)
            for k in range(m):
                x = (np.uint32(unit[j, k] ^ (shift if k < samples else np.uint32(0))) + 0.5) * width
                out[j, first + np.uint64(k)] = lower + (np.floor(x) * step if step else x)
