"""DCDCBoostConverter-v0: hold a converter's output voltage under a changing load."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abstraction import Axis, Grid
from abstraction.utils.jit import inline
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.parameters import require_positive, require_ranges
from uppaal_gym.kernel.rendering import BLUE, GREEN, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OFF, ON = range(2)
START = 0.35, 15.0, 73.0
EULER_STEPS = 10
H = 5e-6  # the length of an Euler step, in seconds
IDLE, CHARGING, DELIVERING = range(3, 6)  # the modes, as `info["hybrid_state"]` numbers them


class Parameters(NamedTuple):
    unlucky: bool = False
    L: float = 450e-6
    RL: float = 0.3
    Co: float = 220e-6
    vs: float = 10.0
    R_min: int = 30
    R_max: int = 200
    R_fluct: int = 30
    x1_ref: float = 0.35
    x2_ref: float = 15.0
    x1_min: float = 0.0
    x1_max: float = 4.0
    x2_min: float = 14.5
    x2_max: float = 15.5


def start(p: Parameters, noise: Noise) -> State:
    return START


@inline
def is_safe(p: Parameters, state: State) -> bool:
    x1, x2, _ = state
    current = (single(p.x1_min) <= x1) & (x1 <= single(p.x1_max))
    return current & (single(p.x2_min) <= x2) & (x2 <= single(p.x2_max))


@inline
def sample_load(p: Parameters, R: float, noise: float) -> float:
    min_change = max(-p.R_fluct, math.ceil(p.R_min - R))
    max_change = min(p.R_fluct, math.floor(p.R_max - R))
    R += -p.R_fluct if p.unlucky else min_change + int(noise * (max_change - min_change + 1))
    return min(max(R, float(p.R_min)), float(p.R_max))


def step(p: Parameters, state: State, action: int, noise: Noise) -> tuple[State, float, bool, int]:
    x1, x2, R = state
    R = sample_load(p, R, noise[0])
    per_L = H / p.L
    per_Co = H / p.Co
    decay = H / (p.Co * R)
    mode = IDLE
    for _ in range(EULER_STEPS):
        mode = CHARGING if action == ON else DELIVERING if x1 > 0 else IDLE
        if mode == CHARGING:
            x1 += per_L * (p.vs - p.RL * x1)
        elif mode == DELIVERING:
            x1 = max(x1 + per_L * (p.vs - p.RL * x1 - x2), 0.0)
        x2 += (per_Co * x1 if mode == DELIVERING else 0.0) - decay * x2
    x1 = single(x1)
    x2 = single(x2)
    reward = -((x2 - p.x2_ref) ** 2 + abs(x1 - p.x1_ref) / 3)
    return (x1, x2, R), reward, not is_safe(p, (x1, x2, R)), mode - IDLE


class DCDCBoostConverterEnv(KernelEnv):
    """A boost converter, switched every 50 µs, whose load changes by up to 30 Ω in each step.

    Actions: 0 (off) lets the inductor feed the output, and 1 (on) charges it.
    Observation: (x1, x2, R), the inductor's current, the output voltage and the load.
    Reward: −((x2 − 15)² + |x1 − 0.35| / 3). Failing costs nothing more, so the policy with the
        best return fails at once.
    Start: (0.35, 15, 73).
    Termination: leaving 0 ≤ x1 ≤ 4 or 14.5 ≤ x2 ≤ 15.5 is unsafe.
    Arguments: with `unlucky`, the load resistance falls as fast as it can. See `Parameters`.
    """

    kernel = Kernel(start, step, is_safe, noise=1)
    Parameters = Parameters
    variables = ("x1", "x2", "R")
    units = ("A", "V", "Ω")
    actions = ("off", "on")
    failure_penalty = 100.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    OFF = OFF
    ON = ON
    # The modes, under uppaal-gym's names.
    PU0D0 = IDLE
    PD1U1 = CHARGING
    PD1U0 = DELIVERING

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "L", "Co", "vs", "R_min")
        require_positive(p, "RL", "R_fluct", allow_zero=True)
        require_ranges(p, "R", "x1", "x2")

    def bounds(self) -> Bounds:
        p = self.parameters
        time = EULER_STEPS * H
        x1 = max(p.x1_max, START[0]) + time * p.vs / p.L
        x2_low = min(p.x2_min, START[1]) * (1 - time / (p.Co * p.R_min)) - 1e-3
        x2_high = max(p.x2_max, START[1]) + time * x1 / p.Co
        return [0, x2_low, min(p.R_min, START[2])], [x1, x2_high, max(p.R_max, START[2])]

    def nominal_bounds(self) -> Bounds:
        return [0, 5, 30], [14, 16, 200]

    def default_grid(self, coarse: bool = False) -> Grid:
        p = self.parameters
        min_load, max_load = (bound[2] for bound in self.bounds())
        x1, x2, R = (32, 40, 9) if coarse else (80, 100, 19)
        # The current is often exactly 0, which gets its own cell, and is seldom high.
        fractions = np.r_[0, 2.5e-4, np.interp(np.arange(1, x1 + 1) / x1, (0, 0.8, 1), (0, 0.4, 1))]
        return Grid(
            [
                Axis.uneven("x1", np.interp(fractions, (0, 1), (max(p.x1_min, 0), p.x1_max))),
                Axis("x2", p.x2_min, p.x2_max, x2),
                Axis("R", min_load, max_load, min(R, round(max_load - min_load) + 1), step=1),
            ]
        )

    def info(self, steps: Any, detail: Any) -> dict[str, Any]:
        return {"hybrid_state": IDLE + detail}

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        p = self.parameters
        x1, x2, R = state
        low, high = self.bounds()
        axes.fill_between([p.x1_min, p.x1_max], p.x2_min, p.x2_max, color=GREEN, alpha=0.2)
        axes.text(p.x1_max, p.x2_max, "safe", color=GREEN, ha="right", va="bottom")
        axes.plot(p.x1_ref, p.x2_ref, "+", color="black", markersize=12)
        axes.plot(x1, x2, "o", color=ORANGE if action == ON else BLUE, markersize=10)
        axes.set(xlim=(-0.2, high[0]), ylim=(low[1], high[1]))
        axes.set(xlabel="current x1 (A)", ylabel="voltage x2 (V)")
        axes.set_title(f"R = {R:g} Ω, switch {'on' if action == ON else 'off'}")
