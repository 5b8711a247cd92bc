"""The rows of the result tables, and the measurement of time and memory."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, Self

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / ".reference"  # uppaal-gym 1.0.1, which the Makefile installs
MAX_REPEAT_SECONDS = 10  # no further round starts after this time


class Row(NamedTuple):
    """A row of a result table. `met` is None if there is no target."""

    title: str
    result: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    @classmethod
    def from_rates(cls, title: str, rate: float, peer_rate: float, target: float | None) -> Self:
        """Return the row of two rates per second. `target` is their minimum ratio."""
        comparison = _compare_ratio(rate / peer_rate, target)
        return cls(title, format_rate(rate), format_rate(peer_rate), *comparison)

    @classmethod
    def from_times(cls, title: str, time: float, peer_time: float, target: float | None) -> Self:
        """Return the row of two times in seconds. `target` is the minimum speed-up."""
        comparison = _compare_ratio(peer_time / time, target)
        return cls(title, f"{time:.3g} s", f"{peer_time:.3g} s", *comparison)


def _compare_ratio(ratio: float, target: float | None) -> tuple[str, str, bool | None]:
    text = f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"
    return (text, "", None) if target is None else (text, f"{target:g}×", ratio >= target)


def format_rate(per_second: float) -> str:
    return f"{per_second / 1e6:.3g} M/s" if per_second >= 1e6 else f"{per_second / 1e3:.3g} k/s"


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_min_times(*functions: Callable[[], object], rounds: int = 5) -> list[float]:
    """Return the minimum time of each function. The calls are interleaved to share the noise."""
    times: list[list[float]] = []
    while len(times) < rounds and sum(map(sum, times)) < MAX_REPEAT_SECONDS:
        times.append([measure_seconds(function) for function in functions])
    return [min(column) for column in zip(*times, strict=True)]


def run_python(*arguments: str, path: Sequence[Path] = (ROOT,), **variables: str) -> str:
    """Return the standard output of a new interpreter that imports from `path` first."""
    variables = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    command = [sys.executable, "-P", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{process.stderr}")
    return process.stdout


def run_in_new_process[R](function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` in a child of the fork server, which does not inherit our peak memory."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        return executor.submit(function, *arguments).result()


def get_peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
