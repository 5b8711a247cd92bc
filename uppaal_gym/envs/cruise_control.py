"""CruiseControl-v0: follow a car closely without hitting it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from abstraction import Axis, Grid
from abstraction.utils.jit import inline
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, Step, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.parameters import require_positive, require_ranges
from uppaal_gym.kernel.rendering import BLUE, GREY, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DECELERATE, ACCELERATE, NEUTRAL = range(3)
SPEED_CHANGE = 2
START_DISTANCE = 10.0
CRASH_COST = 10_000.0


class Parameters(NamedTuple):
    unlucky: bool = False
    v_ego_min: int = -10
    v_ego_max: int = 20
    v_front_min: int = -8
    v_front_max: int = 20
    max_sensor_distance: int = 200


def start(p: Parameters, noise: Noise) -> State:
    return 0.0, 0.0, START_DISTANCE


@inline
def is_safe(p: Parameters, state: State) -> bool:
    return state[2] > 0


@inline
def change_speed(speed: float, action: int, min_speed: int, max_speed: int) -> float:
    brakes = (action == DECELERATE) & (speed > min_speed)
    speeds_up = (action == ACCELERATE) & (speed < max_speed)
    return speed + SPEED_CHANGE * (int(speeds_up) - int(brakes))


def allows(p: Parameters, state: State, action: int) -> bool:
    return action == NEUTRAL or change_speed(state[0], action, p.v_ego_min, p.v_ego_max) != state[0]


@inline
def count_entry_speeds(p: Parameters, v_ego: float) -> int:
    """Count the speeds of a car that enters the sensor's range: v_front_min up to v_ego."""
    return math.ceil(v_ego - p.v_front_min) + 1 if v_ego > p.v_front_min else 0


def step(p: Parameters, state: State, action: int, noise: Noise) -> Step:
    v_ego, v_front, distance = state
    sensor_range = float(p.max_sensor_distance)
    relative_speed = v_front - v_ego
    v_ego = change_speed(v_ego, action, p.v_ego_min, p.v_ego_max)
    if distance <= sensor_range:
        outcome = 0 if p.unlucky else int(3 * noise[0])
        front = DECELERATE if outcome == 0 else NEUTRAL if outcome == 1 else ACCELERATE
        v_front = change_speed(v_front, front, p.v_front_min, p.v_front_max)
        distance = min(distance + (relative_speed + v_front - v_ego) / 2, sensor_range + 1)
    elif noise[0] < 0.5 and v_ego > p.v_front_min:
        v_front = float(p.v_front_min + int(2 * noise[0] * count_entry_speeds(p, v_ego)))
        distance = sensor_range
    else:
        v_front = 0.0
        distance = sensor_range + 1
    state = v_ego, v_front, single(distance)
    crashed = not is_safe(p, state)
    return state, -CRASH_COST if crashed else -state[2], crashed


def outcomes(
    p: Parameters, state: State, action: int, noise: np.ndarray, weights: np.ndarray
) -> int:
    if state[2] <= p.max_sensor_distance:
        count = 3
    else:
        count = 2 * max(
            count_entry_speeds(p, change_speed(state[0], action, p.v_ego_min, p.v_ego_max)), 1
        )
    count = min(count, len(weights))  # only a state beyond the speed limits has more
    for k in range(count):
        noise[k, 0] = (k + 0.5) / count
        weights[k] = 1
    return count


class CruiseControlEnv(KernelEnv):
    """The car in front brakes, holds or accelerates at random, and can leave the sensor's range.

    Actions: 0 (decelerate) and 1 (accelerate) change the speed by 2, within its limits, and
        2 (neutral) keeps it.
    Observation: (v_ego, v_front, distance), all whole numbers. A distance of 201 means that no
        car is in range, and one then appears at 200 with probability ½.
    Reward: −distance, or −10000 for a crash.
    Start: (0, 0, 10).
    Termination: distance ≤ 0 is unsafe. Truncation after `max_steps`.
    Arguments: with `unlucky`, a car in range always brakes. See `Parameters`.
    """

    kernel = Kernel(start, step, is_safe, allows, outcomes, noise=1)
    Parameters = Parameters
    variables = ("v_ego", "v_front", "distance")
    units = ("m/s", "m/s", "m")
    actions = ("decelerate", "accelerate", "neutral")
    failure_penalty = 50_000.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    max_steps = KernelEnv.time_limit
    DECELERATE = DECELERATE
    ACCELERATE = ACCELERATE
    NEUTRAL = NEUTRAL
    # As in uppaal-gym, these are accelerations and not actions.
    DEC = -SPEED_CHANGE
    ACC = SPEED_CHANGE
    NEU = 0
    action_to_acceleration = property(lambda self: [self.DEC, self.ACC, self.NEU])

    def __init__(
        self,
        render_mode: str | None = None,
        unlucky: bool = False,
        max_steps: int | None = 120,
        **parameters: Any,
    ) -> None:
        super().__init__(render_mode, unlucky, **parameters)
        self.time_limit = max_steps

    def allowed_actions(self, observation: ArrayLike) -> list[int]:
        """List the allowed actions with neutral first, as uppaal-gym does."""
        actions = super().allowed_actions(observation)
        return actions[-1:] + actions[:-1]

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "max_sensor_distance")
        require_ranges(p, "v_ego", "v_front")

    @property
    def max_outcomes(self) -> int:
        return 2 * (abs(self.bounds()[1][0] - self.parameters.v_front_min) + 64)

    def bounds(self) -> tuple[list[int], list[int]]:
        p = self.parameters
        # The ego's speed stays even. The front car's can be odd, and so pass its limits by 1.
        ego = min(0, p.v_ego_min // 2 * 2), max(0, -(-p.v_ego_max // 2) * 2)
        front = min(0, p.v_front_min - 1), max(0, p.v_front_max + 1, ego[1])
        max_distance = max(p.max_sensor_distance + 1, int(START_DISTANCE))
        return [ego[0], front[0], 1 + front[0] - ego[1]], [ego[1], front[1], max_distance]

    def nominal_bounds(self) -> Bounds:
        return [-10, -8, -20], [20, 20, 220]

    def default_grid(self, coarse: bool = False) -> Grid:
        low, high = self.bounds()
        distance = Axis.lattice("distance", 1, high[2])
        if coarse:
            # Exact at short range, where optimal policies stay, and geometrically wider beyond.
            edges = np.r_[np.arange(1, 41), np.geomspace(41, max(high[2], 41), 4).round()]
            edges = np.unique(np.minimum(edges, high[2])) - 0.5
            distance = Axis.uneven("distance", [1, *edges[1:], high[2]], step=1)
        return Grid(
            [
                Axis.lattice("v_ego", low[0], high[0], SPEED_CHANGE),
                Axis.lattice("v_front", low[1], high[1]),
                distance,
            ]
        )

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        v_ego, v_front, distance = state
        sensor_range = self.parameters.max_sensor_distance
        length = sensor_range / 14
        axes.axhspan(-0.25, 0.25, color=GREY, alpha=0.2, linewidth=0)
        axes.barh(0, -length, 0.2, color=BLUE)
        axes.text(-length, -0.42, f"ego: {v_ego:g} m/s", color=BLUE)
        if distance <= sensor_range:
            axes.barh(0, length, 0.2, left=distance, color=ORANGE)
        ahead = (
            f"{distance:g} m ahead: {v_front:g} m/s"
            if distance <= sensor_range
            else "no car in range"
        )
        axes.set(
            xlim=(-1.5 * length, sensor_range + 1.5 * length), ylim=(-1, 1), yticks=[], title=ahead
        )
        axes.set_xlabel("distance (m)")
