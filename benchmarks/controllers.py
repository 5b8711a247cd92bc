"""What `uppaal-gym solve` reaches with its defaults, and in what time and memory."""

import io
import json
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from benchmarks.harness import Row, get_peak_bytes, run_in_new_process
from uppaal_gym.cli import main

MAX_SECONDS = 30
MAX_SPIRAL_SECONDS = 60
MAX_BYTES = 4 * 2**30
# (id, options, UPPAAL Stratego's published strategy, the minimum mean return or rate at the goal)
CASES: list[tuple[str, str, str, dict[str, float]]] = [
    ("RandomWalk-v0", "", "−14.81, 1.5% unsafe", {"mean_return": -14.24}),
    ("BouncingBall-v0", "", "−35.4", {"mean_return": -35.4}),
    ("BouncingBall-v0", "--horizon 400", "", {"mean_return": -31}),
    ("CruiseControl-v0", "", "−8452, 3.2% unsafe", {"mean_return": -1560}),
    ("CruiseControl-v0", "--horizon 120", "", {"mean_return": -1530}),
    ("OilPump-v0", "", "−899.4", {"mean_return": -820}),
    ("OilPump-v0", "--horizon 120", "", {"mean_return": -796}),
    ("DCDCBoostConverter-v0", "", "−16.28", {"mean_return": -16.1}),
    ("DCDCBoostConverter-v0", "--horizon 120", "", {"mean_return": -15.9}),
    ("Spiral-v0", "", "", {"goal_rate": 0.999}),
]


def generate_rows() -> Iterator[Row]:
    for options in ("", "--horizon 2"):  # so that the cache is warm
        for name in dict.fromkeys(case[0] for case in CASES):
            _run_solve(f"{name} --coarse --samples 1 --episodes 2 {options}")
    for name, options, stratego, minimum in CASES:
        results, seconds, peak = run_in_new_process(_run_solve, f"{name} {options}")
        ((key, target),) = minimum.items()
        is_good = results[key] >= target and results["unsafe_rate"] == 0 and results["agrees"]
        summary = _format_summary(results, seconds, peak)
        max_seconds = MAX_SPIRAL_SECONDS if name == "Spiral-v0" else MAX_SECONDS
        met = is_good and seconds <= max_seconds and peak <= MAX_BYTES
        yield Row(f"{name} {options}", summary, stratego, "", f"{key} {target:g}", met)


def _run_solve(arguments: str) -> tuple[dict[str, Any], float, int]:
    start_time = time.perf_counter()
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        main(["solve", *arguments.split(), "--json"])
    return json.loads(output.getvalue()), time.perf_counter() - start_time, get_peak_bytes()


def _format_summary(results: dict[str, Any], seconds: float, peak: int) -> str:
    unsafe = round(results["unsafe_rate"] * results["episodes"])
    return (
        f"{results['mean_return']:.5g} (predicted {results['predicted_return']:.5g}: "
        f"{results['verdict']}), {unsafe} unsafe, {seconds:.0f} s, {peak / 2**30:.1f} GiB"
    )
