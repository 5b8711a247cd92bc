"""Spiral-v0: steer an orbit past rocks to a destination."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abstraction import Axis, Grid, Polar
from abstraction.utils.jit import inline
from abstraction.utils.validation import validate_bool
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, Step, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv, create_variable_alias
from uppaal_gym.kernel.parameters import require_positive
from uppaal_gym.kernel.rendering import BLUE, GREEN, GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OUTWARD, INWARD, STAY = range(3)
START_RADIUS = 1.5
DESTINATION_RANGE = 2.0  # destinations lie within ±DESTINATION_RANGE in x and y
MAX_DESTINATION_RADIUS = math.hypot(DESTINATION_RANGE, DESTINATION_RANGE)
MAX_RADIUS = 1e9
TERMINAL_REWARD = 1000.0
MAX_START_DRAWS = 30  # few enough that enclosures cover every path of `start`


class _Resolution(NamedTuple):
    """The sizes of a grid's cells."""

    angle_cells_per_step: float
    rings_per_step: float  # near a rock
    rock_range: float  # the extent of "near a rock", in rock radii
    rings_per_band: float  # elsewhere
    band_width: float  # of a cell of the destination's radius, in destination radii
    min_band_count: int  # between the radii of two rocks
    sector_count: int  # of the destination's angle, which determines when it is reached


# A proof needs a step to move by more than one ring: it would otherwise allow for no progress.
DEFAULT_RESOLUTION = _Resolution(0.795, 1.1, 1.5, 4.5, 1.3, 1, 16)
COARSE_RESOLUTION = _Resolution(1 / 8, 1.0, 1.15, 2.25, 1.5, 2, 1)


class Parameters(NamedTuple):
    unlucky: bool = False
    speed: float = 0.2
    delta: float = 0.05
    rock_radius: float = 0.1
    destination_radius: float = 0.15
    rocks: tuple[tuple[float, float], ...] = (
        (0, 0),
        (1.2, 1.2),
        (-0.5, 0.7),
        (1.4, -0.7),
        (-1.2, -0.4),
    )


@inline
def get_position(state: State, polar: bool) -> State:
    if polar:
        return state[1] * math.cos(state[0]), state[1] * math.sin(state[0])
    return state[0], state[1]


@inline
def is_near(x: float, y: float, to_x: float, to_y: float, distance: float) -> bool:
    return (x - to_x) ** 2 + (y - to_y) ** 2 < distance**2


@inline
def is_on_rock(p: Parameters, x: float, y: float) -> bool:
    hit = False
    for rock_x, rock_y in p.rocks:
        hit |= is_near(x, y, rock_x, rock_y, p.rock_radius)
    return hit


@inline
def start(p: Parameters, noise: Noise, polar: bool) -> State:
    u, v = noise
    for _ in range(MAX_START_DRAWS):
        x = single(DESTINATION_RANGE * (2 * u - 1))
        y = single(DESTINATION_RANGE * (2 * v - 1))
        if not is_on_rock(p, x, y):
            return (0.0, START_RADIUS, x, y) if polar else (START_RADIUS, 0.0, x, y)
        # The less significant digits serve as a new draw.
        u = (u * 997 + 0.3) % 1
        v = (v * 991 + 0.7) % 1
    raise ValueError("the rocks cover too much of the destinations' range: reduce rock_radius")


@inline
def is_safe(p: Parameters, state: State, polar: bool) -> bool:
    x, y = get_position(state, polar)
    return not is_on_rock(p, x, y)


@inline
def step(p: Parameters, state: State, action: int, polar: bool) -> Step:
    a, b, goal_x, goal_y = state
    growth = 1 + p.speed * p.delta * (int(action == OUTWARD) - int(action == INWARD))
    cos = math.cos(p.delta)
    sin = math.sin(p.delta)
    if polar:
        angle = a - p.delta
        position = angle - math.tau * np.rint(angle / math.tau), min(b * growth, MAX_RADIUS)
    else:
        growth = min(growth, MAX_RADIUS / math.sqrt(a * a + b * b))
        position = growth * (cos * a + sin * b), growth * (cos * b - sin * a)
    state = single(position[0]), single(position[1]), goal_x, goal_y
    x, y = get_position(state, polar)
    crashed = is_on_rock(p, x, y)
    arrived = is_near(x, y, goal_x, goal_y, p.destination_radius)
    return state, -TERMINAL_REWARD if crashed else TERMINAL_REWARD * arrived, crashed | arrived


def create_kernel(polar: bool) -> Kernel:
    """`polar` is compiled in. As a parameter, it would cost every step a sine and a cosine."""
    return Kernel(
        lambda p, noise: start(p, noise, polar),
        lambda p, state, action, noise: step(p, state, action, polar),
        lambda p, state: is_safe(p, state, polar),
        start_noise=2,
    )


KERNELS = {polar: create_kernel(polar) for polar in (False, True)}


class SpiralEnv(KernelEnv):
    """The agent circles the origin clockwise, by 0.05 rad a step, and only steers its radius.

    Actions: 0 (outward), 1 (inward) and 2 (stay) multiply the radius by 1.01, 0.99 and 1.
    Observation: (x, y, destination_x, destination_y). With `polar`, the first two are the angle
        and the radius.
    Reward: +1000 at the destination, −1000 on a rock, and 0 otherwise.
    Start: (1.5, 0), with a destination that is uniform on [−2, 2)² outside the five rocks.
    Termination: within 0.1 of a rock is unsafe. Otherwise within 0.15 of the destination is the
        goal. Truncation after `max_n_steps`.
    Arguments: `unlucky` changes nothing, since no step has noise. See `Parameters`.
    """

    Parameters = Parameters
    variables: tuple[str, ...] = ("x", "y", "destination_x", "destination_y")
    actions = ("outward", "inward", "stay")
    failure_penalty = 5000.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    read_only = ("polar",)
    polar = False
    max_n_steps = KernelEnv.time_limit
    OUTWARD = OUTWARD
    INWARD = INWARD
    STAY = STAY
    # uppaal-gym's names for the position.
    x1 = create_variable_alias(0)
    x2 = create_variable_alias(1)
    metadata = {"render_modes": ["human", "rgb_array", "polar"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        max_n_steps: int | None = 2000,
        polar: bool = False,
        render_mode: str | None = None,
        unlucky: bool = False,
        **parameters: Any,
    ) -> None:
        self.polar = validate_bool("polar", polar)
        if polar:
            self.variables = ("angle", "radius", *self.variables[2:])
        super().__init__(render_mode, unlucky, **parameters)
        self.time_limit = max_n_steps

    @property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return KERNELS[self.polar]

    @property
    def destination(self) -> tuple[float, float]:
        """The last two variables, under uppaal-gym's name."""
        return self._get_variable(2), self._get_variable(3)

    @destination.setter
    def destination(self, value: Sequence[float]) -> None:
        self.state = (*self.state[:2], *value)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"polar": self.polar}

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "speed", "delta", "destination_radius")
        require_positive(p, "rock_radius", allow_zero=True)
        if p.speed * p.delta >= 1:
            raise ValueError(f"speed · delta must be below 1, not {p.speed * p.delta:g}")

    def bounds(self) -> Bounds:
        if self.polar:
            return [-math.pi, 0, -DESTINATION_RANGE, -DESTINATION_RANGE], [
                math.pi,
                MAX_RADIUS,
                DESTINATION_RANGE,
                DESTINATION_RANGE,
            ]
        return [-MAX_RADIUS, -MAX_RADIUS, -DESTINATION_RANGE, -DESTINATION_RANGE], [
            MAX_RADIUS,
            MAX_RADIUS,
            DESTINATION_RANGE,
            DESTINATION_RANGE,
        ]

    def nominal_bounds(self) -> Bounds:
        if self.polar:
            return [-math.pi, 0, -2.5, -2.5], [math.pi, 2.5, 2.5, 2.5]
        return [-2.5] * 4, [2.5] * 4

    def default_grid(self, coarse: bool = False) -> Grid:
        p = self.parameters
        resolution = COARSE_RESOLUTION if coarse else DEFAULT_RESOLUTION
        angle_cells = max(round(2 * math.pi / p.delta * resolution.angle_cells_per_step), 1)
        sector_count = resolution.sector_count
        return Grid(
            [
                Axis("angle", -math.pi, math.pi, angle_cells, periodic=True, unit="rad"),
                Axis.uneven("radius", _compute_radius_edges(p, resolution)),
                Axis(
                    "destination_angle", -math.pi, math.pi, sector_count, periodic=True, unit="rad"
                ),
                Axis.uneven("destination_radius", _compute_destination_edges(p, resolution)),
            ],
            Polar((2,) if self.polar else (0, 2)),
        )

    def learning_grid(self) -> Grid:
        """Return the coarse grid with finer angles, so that no cell hides a collision."""
        grid = self.default_grid(coarse=True)
        cells = round(2 * math.pi / self.parameters.delta / 3)
        return grid.with_axes(replace(grid.axis("angle"), cells=max(cells, 1)))

    def info(self, steps: Any, detail: Any) -> dict[str, Any]:
        return {"time_elapsed": steps * self._parameters.delta}

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        p = self.parameters
        is_polar_view = self.render_mode == "polar"
        agent = state[1] * np.exp(1j * state[0]) if self.polar else complex(*state[:2])
        circle = np.exp(1j * np.linspace(-np.pi, np.pi, 60))
        discs = [(complex(*rock), p.rock_radius, GREY) for rock in p.rocks]
        for centre, radius, colour in (*discs, (complex(*state[2:]), p.destination_radius, GREEN)):
            z = centre + radius * circle
            if not is_polar_view:
                axes.fill(z.real, z.imag, color=colour)
            elif abs(centre) < radius:
                z = z[np.argsort(np.angle(z))]
                axes.fill_between(np.angle(z), abs(z), color=colour)
            else:
                for turn in (-2 * np.pi, 0, 2 * np.pi):
                    axes.fill(np.angle(centre) + np.angle(z / centre) + turn, abs(z), color=colour)
        extent = max(3, 1.1 * abs(agent))
        if is_polar_view:
            axes.plot(np.angle(agent), abs(agent), "o", color=BLUE)
            axes.set(xlim=(-np.pi, np.pi), ylim=(0, extent), xlabel="angle (rad)", ylabel="radius")
        else:
            axes.plot(agent.real, agent.imag, "o", color=BLUE)
            axes.set(
                xlim=(-extent, extent), ylim=(-extent, extent), xlabel="x", ylabel="y", aspect=1
            )
        axes.set_title("agent (blue), destination (green), rocks (grey)", fontsize=10)


def _compute_radius_edges(p: Parameters, resolution: _Resolution) -> np.ndarray:
    """Return geometric edges near the rocks, and a subset of them elsewhere."""
    log_ratio = math.log1p(p.speed * p.delta) / resolution.rings_per_step
    min_radius = min(p.rock_radius + 0.6 * p.destination_radius, 1)
    first, last = (
        round(math.log(radius / START_RADIUS) / log_ratio)
        for radius in (min_radius, MAX_DESTINATION_RADIUS)
    )
    # The start is in the middle of a cell.
    edges = START_RADIUS * np.exp(log_ratio * (np.arange(first, last + 1) - 0.5))
    rock_distances = abs(edges[:, None] - np.hypot(*np.transpose(p.rocks))).min(axis=1)
    is_kept = rock_distances < resolution.rock_range * p.rock_radius
    spacing = _get_band_width(p, resolution) / resolution.rings_per_band
    is_kept[np.unique(edges // spacing, return_index=True)[1]] = is_kept[-1] = True
    return edges[is_kept]


def _compute_destination_edges(p: Parameters, resolution: _Resolution) -> np.ndarray:
    """Return edges at the radii of the rocks, since a destination's side of a rock matters most."""
    rock_radii = np.hypot(*np.transpose(p.rocks))
    rock_radii = rock_radii[rock_radii < MAX_DESTINATION_RADIUS].round(6)
    bands = np.unique(np.r_[0, rock_radii, MAX_DESTINATION_RADIUS + 1e-6])
    counts = np.maximum(
        np.ceil(np.diff(bands) / _get_band_width(p, resolution)), resolution.min_band_count
    )
    pairs = zip(pairwise(bands), counts.astype(int), strict=True)
    return np.unique(np.concatenate([np.linspace(*band, count + 1) for band, count in pairs]))


def _get_band_width(p: Parameters, resolution: _Resolution) -> float:
    """Return the maximum width of a cell of the destination's radius."""
    return min(p.destination_radius, 0.3) * resolution.band_width
