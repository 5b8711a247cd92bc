"""Real episodes under shields, and the accuracy of Spiral's default grid."""

import time
from collections.abc import Iterator

import gymnasium as gym

from abstraction import Axis, Grid, abstract, evaluate, shield, solve
from abstraction.utils.tables import format_percent
from abstraction.workflows.agents import RandomAgent, build_adversarial_policy
from benchmarks.harness import Row, get_peak_bytes, run_in_new_process
from benchmarks.stepping import IDS

EPISODES = 1_000_000
FINE_BALL_GRID = Grid([Axis("p", 0, 11, 550), Axis("v", -15, 15, 1300)])
RISK = 0.01
RISK_HORIZON = 20
SPIRAL_EPISODES = 50_000
SPIRAL_STEP_BOUNDS = 30, 60, 100, 150
MAX_SPIRAL_SECONDS = 60
MAX_SPIRAL_GIBIBYTES = 4
MAX_PROBABILITY_ERROR = 0.05
MAX_LENGTH_ERROR = 0.05  # relative


def generate_rows() -> Iterator[Row]:
    for env_id in IDS:
        yield measure_random_agent(env_id, gym.make(env_id))
    fine_ball = gym.make("BouncingBall-v0", ts_size=0.1)
    yield measure_random_agent("ball, `ts_size=0.1`", fine_ball)
    yield measure_random_agent("the same on 550 × 1300 cells", fine_ball, FINE_BALL_GRID)
    yield measure_risk_shield()
    yield from run_in_new_process(measure_spiral)


def measure_random_agent(
    title: str, env: gym.Env, grid: Grid | str = "default", episodes: int = EPISODES
) -> Row:
    """Count the failures of a random agent under the shield."""
    mdp = abstract(env, grid, progress=False)
    result = shield(mdp, progress=False)
    agent = result.guard(RandomAgent(mdp.n_actions))
    failure_count = evaluate(env, agent, episodes, progress=False).unsafe_episodes
    coverage = "proved" if result.proved else f"covers {format_percent(result.coverage)} of starts"
    return Row(
        f"{title}: {episodes:,} random episodes",
        f"{failure_count:,} unsafe; {coverage}",
        target="0 unsafe",
        met=not failure_count,
    )


def measure_risk_shield(grid: str = "default", episodes: int = EPISODES) -> Row:
    """Compare the bound of a shield with the failure rate of an adversary that obeys it."""
    env = gym.make("RandomWalk-v0")
    mdp = abstract(env, grid, progress=False)
    start_time = time.perf_counter()
    result = shield(mdp, risk=RISK, horizon=RISK_HORIZON, progress=False)
    seconds = time.perf_counter() - start_time
    adversary = build_adversarial_policy(mdp, result)
    report = evaluate(env, adversary, episodes, steps=RISK_HORIZON, progress=False)
    return Row(
        f"RandomWalk-v0, `risk={RISK}, horizon={RISK_HORIZON}`: the riskiest agent",
        f"{format_percent(report.unsafe_rate)} unsafe; computed in {seconds:.2g} s",
        target=f"proved, at most {format_percent(RISK)}",
        met=result.proved and report.unsafe_rate <= RISK,
    )


def measure_spiral(grid: str = "default", episodes: int = SPIRAL_EPISODES) -> list[Row]:
    """Compare predicted and real arrival times under the default policy."""
    env = gym.make("Spiral-v0")
    start_time = time.perf_counter()
    mdp = abstract(env, grid, progress=False)
    policy = solve(mdp, progress=False)
    seconds = time.perf_counter() - start_time
    gibibytes = get_peak_bytes() / 2**30
    results = [
        Row(
            "Spiral-v0: `abstract` and `solve`",
            f"{seconds:.0f} s, {gibibytes:.1f} GiB",
            target=f"{MAX_SPIRAL_SECONDS} s, {MAX_SPIRAL_GIBIBYTES} GiB",
            met=seconds <= MAX_SPIRAL_SECONDS and gibibytes <= MAX_SPIRAL_GIBIBYTES,
        )
    ]
    for steps in SPIRAL_STEP_BOUNDS:
        report = evaluate(env, policy, episodes, steps=steps, progress=False)
        assert report.prediction is not None
        real = report.goal_rate
        predicted = report.prediction.goal_rate
        results.append(
            Row(
                f'Spiral-v0: `P=? [F<={steps} "goal"]`',
                f"predicted {predicted:.3f}, real {real:.3f}",
                target=f"within {MAX_PROBABILITY_ERROR}",
                met=abs(predicted - real) <= MAX_PROBABILITY_ERROR,
            )
        )
    report = evaluate(env, policy, episodes, progress=False)
    assert report.prediction is not None
    predicted = report.prediction.mean_length
    length_row = Row(
        "Spiral-v0: mean length",
        f"predicted {predicted:.1f}, real {report.mean_length:.1f}",
        target=f"within {format_percent(MAX_LENGTH_ERROR)}",
        met=abs(predicted - report.mean_length) <= MAX_LENGTH_ERROR * report.mean_length,
    )
    return [*results, length_row]
