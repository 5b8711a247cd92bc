"""A build of ten million cells, beside one of a million."""

from collections.abc import Iterator

import gymnasium as gym

import uppaal_gym  # noqa: F401
from abstraction import Axis, Grid, abstract
from abstraction.utils import memory
from benchmarks.harness import Row, get_peak_bytes, measure_seconds, run_in_new_process

MEMORY_LIMIT = 8 * 2**30
TOLERANCE_FACTOR = 1.2  # on ten times the time and the memory


def generate_rows() -> Iterator[Row]:
    small, large = (run_in_new_process(_build, cells_per_axis) for cells_per_axis in (1000, 3163))
    for cells, (time, peak, proved) in (("1 M", small), ("10 M", large)):
        text = f"{time:.3g} s, {memory.format_size(peak)}, {'proved' if proved else 'sampled'}"
        yield Row(
            f"BouncingBall-v0, {cells} cells, 16 samples",
            text,
            target="8 GiB",
            met=peak <= MEMORY_LIMIT,
        )
    for quantity, small_value, large_value in zip(("time", "memory"), small, large, strict=False):
        ratio = large_value / small_value
        yield Row(
            f"growth in {quantity}",
            "",
            "",
            f"{ratio:.1f}×",
            f"{10 * TOLERANCE_FACTOR:g}× at most",
            ratio <= 10 * TOLERANCE_FACTOR,
        )


def _build(cells_per_axis: int) -> tuple[float, int, bool]:
    """Return the time, the peak memory, and whether the enclosures fitted in memory."""
    proved = []

    def build(cells: int) -> None:
        grid = Grid([Axis("p", 0, 15, cells), Axis("v", -20, 20, cells)])
        env = gym.make("BouncingBall-v0")
        proved.append(abstract(env, grid, samples=16, reachable=False, progress=False).proved)

    build(10)  # compiles
    return measure_seconds(lambda: build(cells_per_axis)), get_peak_bytes(), proved[-1]
