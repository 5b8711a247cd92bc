"""BouncingBall-v0: keep a ball bouncing with as few hits as possible."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abstraction import Axis, Grid
from abstraction.utils.jit import inline
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, Step, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.parameters import require_positive
from uppaal_gym.kernel.rendering import BLUE, GREY, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WAIT, HIT = range(2)
MIN_START_HEIGHT = 8.0
MAX_START_HEIGHT = 10.0
# The coefficients of restitution are uniform on [minimum, minimum + range).
MIN_HIT_RESTITUTION = 0.9
HIT_RESTITUTION_RANGE = 0.1
MIN_BOUNCE_RESTITUTION = 0.85
BOUNCE_RESTITUTION_RANGE = 0.12
UNSAFE_HEIGHT = 0.01
UNSAFE_SPEED = 1.0
FAILURE_COST = 1000.0


class Parameters(NamedTuple):
    unlucky: bool = False
    ts_size: float = 0.3
    g: float = 9.81
    hit_height: float = 4.0
    hit_speed: float = 4.0


def start(c: Parameters, noise: Noise) -> State:
    return MIN_START_HEIGHT + (MAX_START_HEIGHT - MIN_START_HEIGHT) * noise[0], 0.0


def is_safe(c: Parameters, state: State) -> bool:
    p, v = state
    return (p > single(UNSAFE_HEIGHT)) | (abs(v) > UNSAFE_SPEED)


@inline
def integrate_flight(c: Parameters, p: float, v: float, time: float) -> State:
    return p + v * time - 0.5 * c.g * time * time, v - c.g * time


def step(c: Parameters, state: State, action: int, noise: Noise) -> Step:
    p, v = state
    hit_noise, bounce_noise = (0.0, 0.0) if c.unlucky else noise
    if (action == HIT) & (p >= single(c.hit_height)):
        restitution = MIN_HIT_RESTITUTION + HIT_RESTITUTION_RANGE * hit_noise
        v = -restitution * v - c.hit_speed if v >= 0 else min(v, -c.hit_speed)
    impact = math.sqrt(max(v * v + 2 * c.g * p, 0.0))
    rebound = (MIN_BOUNCE_RESTITUTION + BOUNCE_RESTITUTION_RANGE * bounce_noise) * impact
    time_left = max(c.ts_size - (v + impact) * (1 / c.g), 0.0)  # after the first landing

    p, v = integrate_flight(c, p, v, c.ts_size)
    lands = p <= 0
    terminated = lands & (rebound <= UNSAFE_SPEED)
    if lands:
        p, v = integrate_flight(c, 0.0, rebound, time_left)
        p = max(p, 0.0)
    # The flight time detects a second landing: the height is also 0 at the first.
    if terminated | (lands & (c.g * time_left >= 2 * rebound)):
        p = v = 0.0
    return (p, v), 0.0 - action - FAILURE_COST * terminated, terminated


class BouncingBallEnv(KernelEnv):
    """A ball loses 3 to 15% of its speed at each bounce, and only hits can make up for it.

    Actions: 0 (wait) and 1 (hit). A hit works from a height of 4 m. It reverses a rising ball
        and adds 4 m/s, and brings a slowly falling one to 4 m/s.
    Observation: (p, v), the height and the upward velocity.
    Reward: −1 for a hit, and −1000 on termination.
    Start: at rest, at a height that is uniform between 8 and 10 m.
    Termination: a bounce that leaves 1 m/s or less. The state is unsafe at p ≤ 0.01 and |v| ≤ 1,
        which can be one step earlier. Truncation after `max_n_steps`.
    Arguments: `ts_size` is the length of a step in seconds. With `unlucky`, hits and bounces have
        their minimum restitution. See `Parameters`.
    """

    kernel = Kernel(start, step, is_safe, noise=2, start_noise=1)
    Parameters = Parameters
    variables = ("p", "v")
    units = ("m", "m/s")
    actions = ("wait", "hit")
    failure_penalty = 5000.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    max_n_steps = KernelEnv.time_limit
    WAIT = WAIT
    HIT = HIT

    def __init__(
        self,
        render_mode: str | None = None,
        ts_size: float = 0.3,
        max_n_steps: int | None = 400,
        unlucky: bool = False,
        **parameters: Any,
    ) -> None:
        super().__init__(render_mode, unlucky, ts_size=ts_size, **parameters)
        self.time_limit = max_n_steps

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "ts_size", "g", "hit_speed")
        require_positive(p, "hit_height", allow_zero=True)

    def bounds(self) -> Bounds:
        c = self.parameters
        e = MIN_BOUNCE_RESTITUTION + BOUNCE_RESTITUTION_RANGE
        # A flight has one effective hit, so the rebound speed r is at most r = e · (r + hit_speed).
        rebound = max(c.hit_speed * e / (1 - e), math.sqrt(2 * c.g * MAX_START_HEIGHT))
        speed = math.ceil(rebound + c.hit_speed)
        return [0, -speed], [math.ceil(rebound**2 / (2 * c.g)), speed]

    def nominal_bounds(self) -> Bounds:
        return [0, -20], [15, 20]

    def default_grid(self, coarse: bool = False) -> Grid:
        c = self.parameters
        max_height = max(MAX_START_HEIGHT, 2 * c.hit_height) + 5
        speed_change = c.g * c.ts_size
        # Free fall moves a cell by whole cells of v, and by simple fractions of a cell of p, which
        # minimises the discretisation error that a shield has to allow for.
        width = speed_change / (2 * math.ceil(speed_change / (0.5 if coarse else 0.1)))
        height = width * c.ts_size
        height *= max(round((0.22 if coarse else 0.015) / height), 1)
        rows = math.ceil((max_height + coarse) / height)
        half = math.ceil((math.sqrt(2 * c.g * rows * height) + c.hit_speed / 2) / width)
        speed_axis = Axis("v", -half * width, half * width, 2 * half)
        if not coarse:
            speed_axis = _align_with_rounding(speed_axis, speed_change)
        return Grid([Axis("p", 0, rows * height, rows), speed_axis])

    def info(self, steps: Any, detail: Any) -> dict[str, Any]:
        return {"time": steps * self._parameters.ts_size}

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        p, v = state
        hit_height = self.parameters.hit_height
        axes.axhline(0, color="black")
        axes.axhline(hit_height, color=GREY, linestyle=":")
        axes.text(0.97, hit_height, "hits work above", color=GREY, ha="right", va="bottom")
        axes.plot(0, p, "o", color=ORANGE if action == HIT else BLUE, markersize=16)
        axes.set(xlim=(-1, 1), xticks=[], ylim=(-0.6, max(12, 1.1 * p)), ylabel="height p (m)")
        axes.set_title(f"v = {v:+.1f} m/s" + (", hit" if action == HIT else ""))


def _align_with_rounding(axis: Axis, speed_change: float) -> Axis:
    """Move the edges by about 10⁻⁶, so that free fall maps each cell of float32 speeds into one.

    With even edges, rounding takes a few speeds to an adjacent cell, which a proof must allow for.
    """
    edges = axis.edge(np.arange(axis.cells + 1))
    shift = round(speed_change / (edges[1] - edges[0]))
    for index in range(shift, len(edges)):
        first = np.float32(edges[index - shift])  # the least speed of the target cell
        if first < edges[index - shift]:
            first = np.nextafter(first, np.float32(np.inf))
        previous = np.nextafter(first, np.float32(-np.inf))
        edges[index] = (float(first) + float(previous)) / 2 + speed_change
    return Axis.uneven(axis.name, edges)
