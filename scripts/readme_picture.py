"""Draws docs/ball.png: the ball's default policy under real runs, and its shield."""

from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure

import uppaal_gym  # noqa: F401
from abstraction import abstract, plot, real_runs, shield, solve

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "ball.png"
RUN_LENGTH = 60  # longer runs would hide the policy


def main() -> None:
    env = gym.make("BouncingBall-v0")
    mdp = abstract(env)
    policy = solve(mdp)

    figure = Figure(figsize=(11.2, 4.16), dpi=125, layout="constrained")
    left, right = figure.subplots(1, 2)
    plot(policy, runs=real_runs(env, policy, 3, steps=RUN_LENGTH), ax=left)
    safety_shield = shield(mdp)
    assert safety_shield.proved
    plot(safety_shield, ax=right)
    left.set_title("Policy: keep the ball bouncing with few hits")
    right.set_title("Shield: the actions that are proved safe")
    for panel in (left, right):
        panel.set(xlabel="height p (m)", ylabel="velocity v (m/s)")

    figure.savefig(OUTPUT_PATH)


if __name__ == "__main__":
    main()
