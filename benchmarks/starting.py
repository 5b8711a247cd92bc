"""The start-up time, and the compilation time of a first run."""

import compileall
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.harness import ROOT, Row, measure_min_times, measure_seconds, run_python

MAX_OVERHEAD = 0.1  # seconds
STARTUP_COMMANDS = {
    "`import uppaal_gym`": ("-c", "import uppaal_gym"),
    "`uppaal-gym --help`": ("-m", "uppaal_gym", "--help"),
}
ONE_STEP = "import uppaal_gym; env = uppaal_gym.BouncingBallEnv(); env.reset(); env.step(0)"
FIRST_RUNS = {  # with the time limit of each, in seconds
    "one step of the ball": (("-c", ONE_STEP), None),
    "`uppaal-gym solve RandomWalk-v0`": (("-m", "uppaal_gym", "solve", "RandomWalk-v0"), None),
    "`make demo`": (("-m", "uppaal_gym.demo"), 60),
}


def generate_rows() -> Iterator[Row]:
    for package in ("abstraction", "uppaal_gym"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as pip does, and did for Gymnasium
    commands = [("-c", "import gymnasium"), *STARTUP_COMMANDS.values()]
    peer, *times = measure_min_times(
        *(partial(run_python, *command) for command in commands), rounds=11
    )
    for title, own_time in zip(STARTUP_COMMANDS, times, strict=True):
        difference, target = f"{own_time - peer:+.3f} s", f"+{MAX_OVERHEAD:g} s"
        yield Row(
            title,
            f"{own_time:.3f} s",
            f"{peer:.3f} s",
            difference,
            target,
            own_time - peer <= MAX_OVERHEAD,
        )
    for title, (command, max_seconds) in FIRST_RUNS.items():
        with TemporaryDirectory() as cache:
            run = partial(run_python, *command, NUMBA_CACHE_DIR=cache)
            cold, warm = measure_seconds(run), measure_seconds(run)
        row = Row(title, f"{cold:.1f} s at first, then {warm:.1f} s")
        yield (
            row
            if max_seconds is None
            else row._replace(target=f"{max_seconds} s", met=cold <= max_seconds)
        )
