"""RandomWalk-v0: cover a distance before a deadline, as cheaply as possible."""

from typing import TYPE_CHECKING, NamedTuple

from abstraction import Axis, Grid
from abstraction.utils.jit import inline
from uppaal_gym.kernel.definition import Kernel, Noise, ParameterTuple, State, Step, single
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv
from uppaal_gym.kernel.parameters import require_positive
from uppaal_gym.kernel.rendering import BLUE, GREEN, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SLOW, FAST = range(2)
SLOW_COST = 1.0
FAST_COST = 3.0
LATE_COST = 20.0
UNBOUNDED = 1e9  # the bound of a variable whose noise can exceed its increment


class Parameters(NamedTuple):
    unlucky: bool = False
    x_max: float = 1.0
    t_max: float = 1.0
    dx_slow: float = 0.10
    dt_slow: float = 0.12
    dx_fast: float = 0.17
    dt_fast: float = 0.05
    eps: float = 0.04


def start(p: Parameters, noise: Noise) -> State:
    return 0.0, 0.0


@inline
def is_safe(p: Parameters, state: State) -> bool:
    return state[1] < single(p.t_max)


@inline
def is_at_goal(p: Parameters, state: State) -> bool:
    return state[0] >= single(p.x_max)


def allows(p: Parameters, state: State, action: int) -> bool:
    return not is_at_goal(p, state)


def step(p: Parameters, state: State, action: int, noise: Noise) -> Step:
    x, t = state
    x_noise, t_noise = (0.0, 1.0) if p.unlucky else noise
    x += (p.dx_fast if action == FAST else p.dx_slow) + p.eps * (2 * x_noise - 1)
    t += (p.dt_fast if action == FAST else p.dt_slow) + p.eps * (2 * t_noise - 1)
    state = single(x), single(t)
    late = not is_safe(p, state)
    cost = (FAST_COST if action == FAST else SLOW_COST) + LATE_COST * late
    return state, -cost, late | is_at_goal(p, state)


class RandomWalkEnv(KernelEnv):
    """Reach x ≥ 1 before t ≥ 1.

    Actions: 0 (slow) adds (0.10, 0.12), and 1 (fast) adds (0.17, 0.05). Each coordinate also
        gets noise that is uniform within ±0.04.
    Observation: (x, t), the distance covered and the time spent.
    Reward: −1 for slow and −3 for fast, and −20 more for being late.
    Start: (0, 0).
    Termination: t ≥ 1 is unsafe. Otherwise x ≥ 1 is the goal. There is no limit on steps.
    Arguments: `unlucky` gives the least distance and the most time. See `Parameters`.
    """

    kernel = Kernel(start, step, is_safe, allows, noise=2)
    Parameters = Parameters
    variables = ("x", "t")
    actions = ("slow", "fast")
    failure_penalty = 100.0  # subtracted from the reward of a failure in training
    dtype = "float32"
    SLOW = SLOW
    FAST = FAST

    def check(self, p: ParameterTuple) -> None:
        require_positive(p, "x_max", "t_max", "dx_slow", "dt_slow", "dx_fast", "dt_fast")
        require_positive(p, "eps", allow_zero=True)

    def bounds(self) -> Bounds:
        p = self.parameters
        ranges = (p.x_max, (p.dx_slow, p.dx_fast)), (p.t_max, (p.dt_slow, p.dt_fast))
        low = [0.0 if min(increments) >= p.eps else -UNBOUNDED for _, increments in ranges]
        return low, [(end + max(increments) + p.eps) * (1 + 1e-6) for end, increments in ranges]

    def nominal_bounds(self) -> Bounds:
        return [0, 0], [1.2, 1.2]

    def default_grid(self, coarse: bool = False) -> Grid:
        p = self.parameters
        cells = 50 if coarse else 100
        # Noise can make an increment negative. A negative t is no worse than 0, so t saturates.
        can_reverse = min(p.dx_slow, p.dx_fast) < p.eps
        extra = cells // 2 if can_reverse else 0
        return Grid(
            [
                Axis("x", -p.x_max * extra / cells, p.x_max, cells + extra),
                Axis("t", 0, p.t_max, cells, saturate="low"),
            ]
        )

    def draw(self, axes: "Axes", state: State, action: int | None) -> None:
        p = self.parameters
        x, t = state
        right, top = self.bounds()[1]
        axes.fill_between([p.x_max, right], 0, p.t_max, color=GREEN, alpha=0.3, linewidth=0)
        axes.axhspan(p.t_max, top, color=RED, alpha=0.3, linewidth=0)
        axes.text((p.x_max + right) / 2, p.t_max / 2, "goal", ha="center")
        axes.text(right / 2, (p.t_max + top) / 2, "too late", ha="center", va="center")
        axes.plot(x, t, "o", color=BLUE, markersize=10, clip_on=False)
        axes.set(xlim=(0, right), ylim=(0, top), xlabel="distance x", ylabel="time t")
