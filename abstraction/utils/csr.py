"""Row selection in compressed sparse row arrays."""

import numpy as np


def select_csr_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of `rows` in a new array, and the indices of their entries in the old."""
    lengths = offsets[rows + 1] - offsets[rows]
    selected = np.r_[0, np.cumsum(lengths)]
    return selected, np.repeat(offsets[rows] - selected[:-1], lengths) + np.arange(selected[-1])
