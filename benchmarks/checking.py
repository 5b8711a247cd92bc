"""`mdp.check` beside `stormvogel.model_checking`, on a model of about 16,000 states."""

from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import stormvogel

import uppaal_gym  # noqa: F401
from abstraction import Axis, Grid, abstract
from benchmarks.harness import Row, measure_min_times

GRID = Grid([Axis("x", 0, 1, 115), Axis("t", 0, 1, 115)])
SAMPLES = 16
PROPERTIES = ('Pmax=? [F<=6 "goal"]', 'Pmax=? [F "unsafe"]', 'R{"cost"}min=? [F "end"]')


def generate_rows() -> Iterator[Row]:
    """The peer's model is built beforehand, while each `mdp.check` starts from the arrays."""
    mdp = abstract(gym.make("RandomWalk-v0"), GRID, samples=SAMPLES, progress=False)
    model = mdp.to_stormvogel("cost")
    for text in PROPERTIES:
        check = partial(mdp.check, text)
        check_with_stormvogel = partial(stormvogel.model_checking, model, text)
        value = check().value
        if abs(value - check_with_stormvogel().at_init()) > 1e-5 * value:
            raise AssertionError(f"mdp.check and stormvogel disagree on {text}")
        title = f"`mdp.check`, `{text}`, {len(model.states):,} states"
        own_time, peer_time = measure_min_times(check, check_with_stormvogel, rounds=3)
        yield Row.from_times(title, own_time, peer_time, 10)
