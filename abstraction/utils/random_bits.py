"""The counter-based random number generator of compiled code."""

import numpy as np

from abstraction.utils.jit import inline

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@inline
def splitmix64(bits: np.uint64) -> np.uint64:
    """SplitMix64's output function: a counter that grows by `GOLDEN_GAMMA` gives random bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def next_uniform(streams: np.ndarray, i: int) -> float:
    """Advance the counter `streams[i]` (uint64), and return a number that is uniform on [0, 1)."""
    streams[i] += GOLDEN_GAMMA
    return np.int64(splitmix64(streams[i]) >> np.uint64(11)) * 2.0**-53
