"""Proved shields and policies: their coverage, their time and their return."""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import gymnasium as gym

from abstraction import MDP, Axis, Grid, abstract, evaluate, shield, solve
from abstraction.utils.tables import format_percent
from benchmarks.harness import Row, measure_min_times
from benchmarks.stepping import IDS
from uppaal_gym.kernel.simulator import KernelSimulator

FINE_BALL_GRID = Grid([Axis("p", 0, 11, 550), Axis("v", -15, 15, 1300)])
FINE_BALL_SECONDS = 6
MAX_TIME_RATIO = 1.5
EPISODES = 100_000
RETURN_TOLERANCE = 0.005  # relative to the return of the policy whose safety was sampled
STRATEGO_BALL_RETURN = -35.4


def generate_rows() -> Iterator[Row]:
    yield measure_fine_ball()
    for env_id in IDS:
        yield from measure_default_grid(env_id)


def measure_fine_ball(grid: Grid = FINE_BALL_GRID) -> Row:
    """Time a proved shield for the ball with a short step, from nothing but compiled code."""
    env = gym.make("BouncingBall-v0", ts_size=0.1)

    def create_shield() -> bool:
        return shield(abstract(env, grid, progress=False), progress=False).proved

    is_proved = create_shield()
    (seconds,) = measure_min_times(create_shield, rounds=3)
    return Row(
        f"ball, `ts_size=0.1`, {grid}: `abstract` and `shield`",
        f"{seconds:.3g} s, {'proved' if is_proved else 'not proved'}",
        "JuliaReach: 41 h, published",
        target=f"proved in {FINE_BALL_SECONDS} s",
        met=is_proved and seconds <= FINE_BALL_SECONDS,
    )


def measure_default_grid(env_id: str, grid: str = "default") -> Iterator[Row]:
    """Compare enclosures with corner sampling, which a kernel without enclosures gets."""
    env = gym.make(env_id)
    build_proved = partial(abstract, env, grid, progress=False)

    def build_sampled() -> MDP:
        with patch.object(KernelSimulator, "get_kernel_functions", return_value=None):
            return build_proved()

    mdp = build_proved()
    safety_shield = shield(mdp, progress=False)
    coverage = f"{format_percent(safety_shield.coverage)} of starts"
    yield Row(f"{env_id}: proved shield", coverage, target="every start", met=safety_shield.proved)

    policy = solve(mdp, progress=False)
    is_proved = policy.proved
    report = evaluate(env, policy, EPISODES, progress=False)
    del mdp, safety_shield, policy
    sampled_policy = solve(build_sampled(), progress=False)
    sampled_return = evaluate(env, sampled_policy, EPISODES, progress=False).mean_return
    del sampled_policy
    target = sampled_return - RETURN_TOLERANCE * abs(sampled_return)
    if env_id == "BouncingBall-v0":
        target = STRATEGO_BALL_RETURN
    yield Row(
        f"{env_id}: return of the proved policy",
        f"{report.mean_return:.5g}, {report.unsafe_episodes} unsafe",
        f"sampled: {sampled_return:.5g}",
        target=f"{target:.5g}",
        met=is_proved and report.mean_return >= target and not report.unsafe_episodes,
    )

    proved_seconds, sampled_seconds = measure_min_times(build_proved, build_sampled, rounds=2)
    ratio = proved_seconds / sampled_seconds
    yield Row(
        f"{env_id}: `abstract` with enclosures",
        f"{proved_seconds:.3g} s",
        f"sampled: {sampled_seconds:.3g} s",
        f"{ratio:.2f}×",
        f"at most {MAX_TIME_RATIO}×",
        ratio <= MAX_TIME_RATIO,
    )
