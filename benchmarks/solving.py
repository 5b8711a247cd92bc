"""`solve` for a horizon beside Storm on the same MDP, and the default `solve` of the ball."""

from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import stormpy

import uppaal_gym  # noqa: F401
from abstraction import abstract, solve
from benchmarks.harness import Row, measure_min_times

HORIZON = 120
SAMPLES = {"DCDCBoostConverter-v0": 1024, "OilPump-v0": None, "CruiseControl-v0": None}
BALL_TARGET_SECONDS = 2.25


def generate_rows() -> Iterator[Row]:
    """Storm's model is built beforehand. Storm gives only values, and `solve` also a policy."""
    formula = stormpy.parse_properties(f'R{{"reward"}}max=? [C<={HORIZON}]')[0]
    for name, samples in SAMPLES.items():
        mdp = abstract(gym.make(name), samples=samples, progress=False)
        run_storm = partial(stormpy.model_checking, mdp.to_stormpy(), formula)
        solve_safely = partial(solve, mdp, horizon=HORIZON, progress=False)
        solve_return = partial(solve_safely, risk=1)
        start = int(mdp.start.argmax())
        values = solve_return().values
        expected = float(run_storm()[start])
        if values is None or abs(values[start] - expected) > 1e-9 * abs(expected):
            raise AssertionError(f"solve and Storm disagree on {name}")
        return_time, safety_time, storm_time = measure_min_times(
            solve_return, solve_safely, run_storm, rounds=3
        )
        title = f"{name}, {mdp.n_transitions / 1e6:.1f} M transitions"
        yield Row.from_times(f"{title}: Storm's task (`risk=1`)", return_time, storm_time, 2)
        yield Row.from_times(f"{title}: safety first", safety_time, storm_time, None)

    mdp = abstract(gym.make("BouncingBall-v0"), progress=False)
    (seconds,) = measure_min_times(partial(solve, mdp, progress=False), rounds=2)
    yield Row(
        f"BouncingBall-v0, {mdp.n_transitions / 1e6:.1f} M transitions: stationary, safety first",
        f"{seconds:.3g} s",
        target=f"{BALL_TARGET_SECONDS} s",
        met=seconds <= BALL_TARGET_SECONDS,
    )
