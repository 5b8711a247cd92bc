"""The time and memory of each export, at one million and at ten million transitions."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import psutil

import uppaal_gym  # noqa: F401
from abstraction import MDP, Axis, Grid, abstract, load
from abstraction.utils import memory
from benchmarks.harness import Row, get_peak_bytes, measure_seconds, run_in_new_process

SAMPLES = 16
CELLS = (198, 622)  # on each axis of RandomWalk's grid, for about 1 M and 10 M transitions
FORMS = (".umb", ".drn", ".tra", "to_stormpy", "to_stormvogel")


def generate_rows() -> Iterator[Row]:
    """Memory is how far the peak rises above that of a process that holds the MDP."""
    for cells in CELLS:
        with TemporaryDirectory() as directory:
            mdp, path = _build_walk(cells), Path(directory, "walk.npz")
            mdp.save(path)
            for form in FORMS:
                time, peak = run_in_new_process(_measure, path, form)
                title = f"`{form}`, {mdp.n_transitions / 1e6:.1f} M transitions"
                yield Row(title, f"{time:.3g} s, {memory.format_size(peak)}")


def _build_walk(cells: int) -> MDP:
    grid = Grid([Axis("x", 0, 1, cells), Axis("t", 0, 1, cells)])
    return abstract(gym.make("RandomWalk-v0"), grid, samples=SAMPLES, progress=False)


def _measure(path: Path, form: str) -> tuple[float, int]:
    def export(mdp: MDP) -> object:
        return mdp.export(path.with_suffix(form)) if form[0] == "." else getattr(mdp, form)()

    export(_build_walk(4))  # which imports and compiles all that is needed
    mdp = load(path)
    assert isinstance(mdp, MDP)
    baseline = psutil.Process().memory_info().rss
    return measure_seconds(lambda: export(mdp)), get_peak_bytes() - baseline
