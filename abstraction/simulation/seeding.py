"""What compiled environments share about starting an episode: seeds, reset masks and the limit."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from gymnasium.error import ResetNeeded

from abstraction.utils.random_bits import GOLDEN_GAMMA, splitmix64
from abstraction.utils.validation import validate_int

NO_STEP_LIMIT = 2**62  # for a compiled loop, which needs a number
LARGEST_64_BIT_PRIME = 2**64 - 59

type VectorSeed = int | Sequence[int | None]

_splitmix64_array = splitmix64.py_func  # type: ignore[attr-defined]


def create_streams(seeds: Iterable[int] | np.ndarray, purpose: int | None = None) -> np.ndarray:
    """Return a counter of `next_uniform` for each seed. All seeds and purposes are independent."""
    if not isinstance(seeds, np.ndarray):
        seeds = np.array([seed % LARGEST_64_BIT_PRIME for seed in seeds], np.uint64)
    streams = _splitmix64_array(seeds.astype(np.uint64) + GOLDEN_GAMMA)
    return streams if purpose is None else _splitmix64_array(streams + np.uint64(purpose))


def get_reset_mask(options: Mapping[str, object] | None, n: int, started: bool) -> np.ndarray:
    """Return, as a new array, which of `n` environments the `options` of `reset` select."""
    mask = np.array((options or {}).get("reset_mask", np.ones(n, bool)))
    if mask.shape != (n,) or mask.dtype != bool:
        raise ValueError(f"reset_mask must be {n} booleans, not {mask.dtype} {mask.shape}")
    if not (started or mask.all()):
        raise ResetNeeded("the first reset() must reset all the environments")
    return mask


def get_env_seeds(seed: VectorSeed, mask: np.ndarray) -> tuple[list[int], list[int]]:
    """Return the environments in `mask` that get a seed, and those seeds: `seed + i`, `seed[i]`."""
    indices = np.flatnonzero(mask).tolist()
    if not isinstance(seed, Sequence | np.ndarray):
        first = validate_int("seed", seed, minimum=0)
        return indices, [first + i for i in indices]
    if len(seed) != len(mask):
        raise ValueError(f"got {len(seed)} seeds for {len(mask)} environments")
    indices = [i for i in indices if seed[i] is not None]
    return indices, [validate_int(f"seed[{i}]", seed[i], minimum=0) for i in indices]
