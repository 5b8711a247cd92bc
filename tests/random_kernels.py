"""Random kernels and boxes, and the check that compiled steps lie in their enclosures."""

import math
import random

import numba
import numpy as np

from abstraction.enclosure.dynamics import MAX_NOISE, Outcome
from abstraction.utils.normal import normal_ppf
from tests.enclosures import create_dynamics

# In a template, F is a float, I an integer and B a boolean.
TEMPLATES = {
    "F": [
        *["(F + F)", "(F - F)", "(F * F)", "(F * F + F)", "(0.3 * F - F)", "(F * I)"] * 3,
        *["(F / F)", "(F / (1.5 + abs(F)))", "(-F)", "abs(F)", "min(F, F)", "max(F, F, F)"],
        *["(F if B else F)", "(F % 1.3)", "(F % F)", "(F // 0.7)", "(F * B)", "(I / 3)"],
        *["(F) ** 2", "(F) ** 3", "(0.01 + abs(F)) ** -2", "abs(F) ** 1.5"],
        *["(0.1 + abs(F)) ** F", "2.0**I"],
        *["math.sqrt(abs(F))", "np.sqrt(F)", "math.exp(F)", "math.log(abs(F))", "np.log1p(F)"],
        *["math.sin(F)", "np.cos(3 * F)", "math.tan(F)", "math.atan2(F, F)", "np.tanh(F)"],
        *["math.hypot(F, F)", "math.copysign(F, F)", "np.sign(F)", "np.fmod(F, 0.9)"],
        *["np.floor(F)", "np.rint(2 * F)", "np.trunc(F)", "np.ceil(F)", "round(F, 1)"],
        *["np.float64(np.float32(F))", "np.float64(np.float32(F) * np.float32(F))"],
        *["np.float64(np.sin(np.float32(F)))", "normal_ppf(noise[0])", "wrap(F)", "helper(F, F)"],
        *["(0.5, -2.0, 3.0)[I % 3]", "p[1][I % 2]", "np.maximum(F, F)", "math.erf(F)"],
    ],
    "I": [
        *["int(bound(3 * F))", "math.floor(bound(F))", "round(bound(F))", "(I + I)", "(I * I)"],
        *["(I // 2)", "(I % -3)", "int(B)", "min(I, I)", "(I - B)"],
    ],
    "B": [
        *["(F < F)", "(F <= 0.5)", "(F > 0)", "(F >= F)", "(abs(F) < 1)", "(I == I)"] * 2,
        *["(B & B)", "(B | B)", "(B and B)", "(not B)", "(F != F)", "(B ^ B)", "(0 < F <= 1)"],
    ],
}
LEAVES = {
    "F": ["x", "y", "x", "y", "z", "z", "noise[0]", "noise[1]", "p[0]", "0.1", "2.0"],
    "I": ["action", "2", "int(3 * noise[1])"],
    "B": ["(x < y)", "(noise[0] < 0.3)", "(z >= 0)"],
}
PARAMETERS = 0.7, np.array([1.1, -0.4])
SPECIAL_VALUES = [0.0, 1.0, -1.0, 0.5, 2.0, math.pi, -math.pi / 2, 1.3, 1e-30, 1e9]


@numba.njit
def bound(x):
    """Keep `x` where its conversion to an integer is defined."""
    return x if abs(x) < 4 else 1.0


@numba.njit
def wrap(angle):
    return angle - math.tau * np.rint(angle / math.tau)


@numba.njit
def helper(a, b):
    for i in range(3):
        if a > b:
            a -= 0.25 * b * i
    return a


@numba.njit
def is_safe(p, state):
    return state[0] + state[1] < 1.5


def generate_expression(rng, kind, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(LEAVES[kind])
    return "".join(
        generate_expression(rng, char, depth - 1) if char in TEMPLATES else char
        for char in rng.choice(TEMPLATES[kind])
    )


class RandomKernel:
    """A step with unrelated random code for each action. numba compiles it once."""

    def __init__(self, seed, action_count):
        rng = random.Random(seed)
        lines = ["def step(p, state, action, noise):", "    x, y = state", "    z = x - y"]
        for action in range(action_count):
            z, x, y, reward = (generate_expression(rng, "F", depth) for depth in (2, 2, 2, 1))
            condition, terminated = (generate_expression(rng, "B", 1) for _ in range(2))
            lines += [
                f"    if action == {action}:",
                f"        z = {z}",
                f"        if {condition}:",
                f"            x = {x}",
                f"        return (x, {y}), {reward}, {terminated}",
            ]
        self.source = "\n".join([*lines, "    return (x, y), 0.0, False"])
        self.action_count = action_count
        namespace = {"math": math, "np": np, "normal_ppf": normal_ppf, "__name__": __name__}
        namespace |= {"bound": bound, "wrap": wrap, "helper": helper}
        exec(self.source, namespace)
        self.step = numba.njit(namespace["step"], error_model="numpy")

    def count_violations(self, dtype, seed=0, box_count=40, edit_paths=lambda paths: paths):
        """Return the number of compiled steps that no path encloses, and the share of paths
        whose enclosures are finite."""
        rng = np.random.default_rng(seed)
        dynamics = create_dynamics(
            self.step, 2, 2, dtype=dtype, is_safe=is_safe, parameters=PARAMETERS
        )
        violation_count = 0
        is_finite = []
        for action in range(self.action_count):
            lower, upper = generate_boxes(rng, box_count, dtype)
            paths = dynamics.enclose_step(
                lower[:2], upper[:2], action, lower[2:], upper[2:], affine=True, rewards=True
            )
            paths = edit_paths(paths)
            is_finite += np.isfinite(paths.upper).all(axis=0).tolist()
            for points in generate_points(rng, lower, upper, dtype):
                results = [
                    self.step(PARAMETERS, tuple(point[:2]), action, tuple(point[2:]))
                    for point in points.T.tolist()
                ]
                violation_count += (~is_enclosed(paths, lower, upper, points, results, dtype)).sum()
        return violation_count, np.mean(is_finite)


def generate_boxes(rng, count, dtype):
    """Return boxes of two variables and two noise numbers, from single points to wide ones."""
    corners = np.where(
        rng.random((2, count)) < 0.3,
        rng.choice(SPECIAL_VALUES, (2, count)),
        rng.normal(0, 1.5, (2, count)),
    )
    corners = np.vstack([corners, rng.choice([0, 0.3, 1 / 3, 1, *rng.random(8)], (2, count))])
    widths = rng.choice([0, 1e-15, 1e-7, 1e-3, 0.05, 0.5, 3], count) * rng.normal(size=(4, count))
    lower, upper = np.sort([corners, corners + widths], axis=0)
    for bounds in (lower, upper):
        bounds[:2] = bounds[:2].astype(dtype)
        bounds[2:] = bounds[2:].clip(0, MAX_NOISE)
    return lower, upper


def generate_points(rng, lower, upper, dtype, count=12):
    """Yield a point of each box, with coordinates at edges, next to edges, or inside."""
    for _ in range(count):
        inward = [np.nextafter(a, b) for a, b in ((lower, upper), (upper, lower))]
        for point, a, b in zip(inward, (lower, upper), (upper, lower), strict=True):
            point[:2] = np.nextafter(a[:2].astype(dtype), b[:2].astype(dtype))
        inside = lower + rng.random(lower.shape) * (upper - lower)
        candidates = [lower, upper, lower, upper, *inward, inside, inside, np.rint(inside)]
        points = np.choose(rng.integers(len(candidates), size=lower.shape), candidates)
        points[:2] = points[:2].astype(dtype)
        yield points.clip(lower, upper)


@np.errstate(all="ignore")
def is_enclosed(paths, lower, upper, points, results, dtype):
    """Return whether a path of each box has the outcome and encloses the result of its point."""
    states, rewards, terminated = (np.array(each).T for each in zip(*results, strict=True))
    states = states.astype(dtype).astype(float)
    outcomes = np.where(
        is_safe.py_func((), states),
        np.where(terminated, Outcome.GOAL, Outcome.RUNNING),
        np.where(terminated, Outcome.UNSAFE, Outcome.UNSAFE_NONTERMINAL),
    )
    index = paths.box_index

    def contains(lower, values, upper):
        return ((lower <= values) & (values <= upper)) | ((lower == -np.inf) & (upper == np.inf))

    # Extended precision, where the platform has it, keeps this sum's own error out of the check.
    low, high, point = (array[:, index].astype(np.longdouble) for array in (lower, upper, points))
    symbols = np.nan_to_num(((point - low) - (high - point)) / (high - low))
    deviation = states[:, index] - (paths.center + (paths.coefficients * symbols).sum(axis=1))
    matches = contains(paths.lower, states[:, index], paths.upper).all(axis=0)
    matches &= contains(-paths.remainder, deviation, paths.remainder).all(axis=0)
    matches &= contains(paths.reward_lower, rewards[index], paths.reward_upper)
    matches &= (paths.outcome == outcomes[index]) | (paths.outcome == Outcome.UNKNOWN)
    return np.bincount(index, matches, paths.box_count) > 0
