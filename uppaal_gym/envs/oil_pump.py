"""OilPump-v0: keep as little oil in a tank as a cycle of consumption allows."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from abstraction import Axis, Grid
from abstraction.utils.jit import inline
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, Step, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.parameters import require_positive, require_ranges
from uppaal_gym.kernel.rendering import BLUE, GREY, ORANGE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OFF, ON = range(2)
START_VOLUME = 10.0
MIN_LATENCY = -20.0
FAILURE_COST = 1000.0
TIME_TOLERANCE = 1e-9  # times that differ by less are equal


class Parameters(NamedTuple):
    unlucky: bool = False
    v_min: float = 4.9
    v_max: float = 25.1
    period: float = 20.0
    time_step: float = 0.2
    inflow: float = 2.2
    fluctuation: float = 0.1
    latency: float = 2.0
    consumption: tuple[float, ...] = (0, 1.2, 0, 0, 1.2, 2.5, 0, 1.7, 0.5, 0)


def start(c: Parameters, noise: Noise) -> State:
    return 0.0, START_VOLUME, 0.0, 0.0


@inline
def is_safe(c: Parameters, state: State) -> bool:
    return (single(c.v_min) <= state[1]) & (state[1] <= single(c.v_max))


@inline
def snap_time(c: Parameters, time: float) -> float:
    """Undo float32's rounding of a multiple of the time step, which would otherwise add up."""
    multiple = np.rint(time * (1 / c.time_step)) * c.time_step + 0.0  # never −0.0
    return multiple if abs(time - multiple) < 1e-6 * c.period else time


@inline
def integrate_consumption(c: Parameters, t: float, until: float, fluctuation: float) -> float:
    """Return the volume consumed from `t` to `until`, which are in the first two cycles."""
    length = c.period / len(c.consumption)
    volume = 0.0
    # One short loop, which the compiler unrolls, so that a batch of steps can be vectorised.
    for slot, rate in enumerate(c.consumption):
        slot_start = slot * length
        slot_end = (slot + 1) * length
        overlap = max(min(until, slot_end) - max(t, slot_start), 0.0)
        overlap += max(min(until - c.period, slot_end) - max(t - c.period, slot_start), 0.0)
        volume += (rate + fluctuation) * overlap if (rate > 0) & (overlap > TIME_TOLERANCE) else 0.0
    return volume


@inline
def wrap_time(c: Parameters, t: float) -> float:
    return max(t - c.period * np.floor((t + TIME_TOLERANCE) * (1 / c.period)), 0.0)


def step(c: Parameters, state: State, action: int, noise: Noise) -> Step:
    t = wrap_time(c, snap_time(c, state[0]))
    v = state[1]
    pump = np.rint(state[2])
    latency = snap_time(c, state[3])
    if action != pump and latency <= 0:
        pump = float(action)
        latency = c.latency
    if c.unlucky:
        noise = (1.0, 1.0) if v <= single((c.v_min + c.v_max) / 2) else (0.0, 0.0)
    middle = t + c.time_step / 2
    end = t + c.time_step
    v -= integrate_consumption(c, t, middle, c.fluctuation * (2 * noise[0] - 1))
    v -= integrate_consumption(c, middle, end, c.fluctuation * (2 * noise[1] - 1))
    v += c.inflow * c.time_step if pump == ON else 0.0
    latency = max(snap_time(c, latency - c.time_step), MIN_LATENCY)
    state = snap_time(c, wrap_time(c, end)), single(v), pump, latency
    failed = not is_safe(c, state)
    return state, -FAILURE_COST if failed else -state[1], failed


class OilPumpEnv(KernelEnv):
    """A machine draws oil in a cycle of 20 s. A pump refills the tank, and is slow to switch.

    Actions: 0 (off) and 1 (on). After a switch, the pump ignores both for 2 s, or ten steps.
    Observation: (t, v, p, l), the time in the cycle, the volume, whether the pump runs, and the
        time until it can switch, which counts on down to −20.
    Reward: −v, or −1000 on failure.
    Start: (0, 10, 0, 0).
    Termination: leaving 4.9 ≤ v ≤ 25.1 is unsafe.
    Arguments: with `unlucky`, consumption errs towards the nearer limit. `consumption` has the
        rate in each of the cycle's equal slots. See `Parameters`.
    """

    kernel = Kernel(start, step, is_safe, noise=2)
    Parameters = Parameters
    variables = ("t", "v", "p", "l")
    units = ("s", "l", "", "s")
    actions = ("off", "on")
    failure_penalty = 5000.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    OFF = OFF
    ON = ON

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "period", "time_step")
        require_positive(p, "inflow", "fluctuation", "latency", allow_zero=True)
        require_ranges(p, "v")
        if min(p.consumption) < 0:
            raise ValueError(f"consumption must have no rate below 0, not {p.consumption}")
        if not 1e-5 * p.period <= p.time_step <= p.period:
            raise ValueError(
                f"time_step must be between 1e-5 and 1 times the period, not {p.time_step:g}"
            )

    def bounds(self) -> Bounds:
        c = self.parameters
        low = min(c.v_min, START_VOLUME) - (max(c.consumption) + c.fluctuation) * c.time_step
        high = max(c.v_max, START_VOLUME) + (c.inflow + c.fluctuation) * c.time_step
        return [0, low - 1e-3, 0, MIN_LATENCY], [c.period, high + 1e-3, 1, c.latency]

    def nominal_bounds(self) -> Bounds:
        return [0, 0, 0, -20], [20, 30, 1, 2]

    def default_grid(self, coarse: bool = False) -> Grid:
        c = self.parameters
        clock_step = _compute_gcd(c.time_step, c.period)
        latency_step = _compute_gcd(c.time_step, c.latency)
        clock = Axis.lattice("t", 0, c.period - clock_step, clock_step, periodic=True)
        if coarse:
            # The latency must stay exact, so the clock is coarser and the volume is truncated:
            # an optimal policy needs about 1.85 times the inflow of one latency period.
            clock = replace(clock, cells=min(clock.cells, 25))
            span = max(1.85 * c.inflow * c.latency, 0.4 * (c.v_max - c.v_min))
            max_volume = max(c.v_min + span, START_VOLUME + span / 3)
            volume = Axis("v", c.v_min, min(max_volume, c.v_max), 22)
        else:
            volume = Axis("v", c.v_min, c.v_max, 404)
        return Grid(
            [
                clock,
                volume,
                Axis.lattice("p", 0, 1),
                # All latencies of 0 or less are equivalent.
                Axis.lattice("l", 0, max(c.latency - c.time_step, 0), latency_step, saturate="low"),
            ]
        )

    def learning_grid(self) -> Grid:
        """Return the default grid's exact clocks, with the coarse grid's range of volumes."""
        volume = self.default_grid(coarse=True).axis("v")
        return self.default_grid().with_axes(replace(volume, cells=40))

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        c = self.parameters
        t, v, pump, latency = state
        slots = np.linspace(0, c.period, len(c.consumption) + 1)
        axes.stairs(c.consumption, slots, fill=True, color=GREY, alpha=0.5)
        axes.text(0.01 * c.period, max(c.consumption), "consumption (l/s)", color=GREY, va="bottom")
        axes.hlines([c.v_min, c.v_max], 0, c.period, color=RED, linestyle="--")
        axes.bar(t, v, c.period / 30, color=ORANGE if pump else BLUE)
        axes.set(xlim=(0, c.period), ylim=(0, 1.08 * c.v_max))
        axes.set(xlabel="time in the cycle t (s)", ylabel="volume v (l)")
        locked = f", locked for {latency:.1f} s" if latency > 0 else ""
        axes.set_title(f"pump {'on' if pump else 'off'}{locked}")


def _compute_gcd(a: float, b: float) -> float:
    """Return the greatest number of which both `a` and `b` are multiples."""
    x, y = (Fraction(value).limit_denominator(10**6) for value in (a, b))
    common = math.gcd(x.numerator * y.denominator, y.numerator * x.denominator)
    return common / (x.denominator * y.denominator)
