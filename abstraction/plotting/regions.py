"""The goal, the unsafe region and the user's labels on a map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from scipy import ndimage

from abstraction.logic.property import parse_property
from abstraction.model.labels import Label
from abstraction.plotting.slices import FINE_PIXELS, Slice
from abstraction.plotting.style import GOAL_COLOR, UNSAFE_COLOR, escape_mathtext
from abstraction.simulation.simulator import Simulator, StepBatch
from abstraction.simulation.status import GOAL, UNSAFE, UNSAFE_NONTERMINAL

COMPILED_SAMPLE_COUNT = 200_000
PYTHON_SAMPLE_COUNT = 4000
SAMPLES_PER_PIXEL = 20
MARGIN = 0.04  # beyond each end of the grid, relative to its extent
_STYLES = {"goal": (GOAL_COLOR, "..."), "unsafe": (UNSAFE_COLOR, "xxx")}


class Region(NamedTuple):
    """A set of pixels."""

    name: str  # "goal", "unsafe" or a user's label
    edges: list[np.ndarray]  # along each shown axis
    mask: np.ndarray  # (rows, columns) bool


def find_regions(view: Slice, simulator: Simulator | None) -> list[Region]:
    """Return the non-empty regions of the labels and, given a simulator, the goal and unsafe set.

    A kernel's `is_safe` and the labels are evaluated at each pixel. Termination is a property of
    a step, so it is estimated from where steps that start in the slice end.
    """
    edges = view.get_edges(FINE_PIXELS, FINE_PIXELS)
    observations = view.grid.to_observations(view.get_pixel_centres(edges))
    space = view.space
    names = [name for name, label in space.labels.items() if label.is_defined]
    titles = [_get_title(name, space.labels[name]) for name in names]
    masks = dict(zip(titles, space.evaluate_labels(observations, names=names).T, strict=True))
    if simulator is not None and simulator.compiled:
        masks["unsafe"] = ~simulator.is_safe(observations)
    shape = (-1, len(edges[0]) - 1)
    regions = [Region(name, edges, mask.reshape(shape)) for name, mask in masks.items()]
    if simulator is not None and (view.states >= 0).any():
        regions += _estimate_terminal_regions(view, simulator)
    return [region for region in regions if region.mask.any()]


def draw_regions(ax: Axes, regions: Sequence[Region]) -> list[Artist]:
    """Hatch the goal and the unsafe region, outline the labels, and return legend handles."""
    handles: dict[str, Artist] = {}
    limits = np.array([sorted(ax.get_xlim()), sorted(ax.get_ylim())])
    for name, edges, mask in regions:
        x, y = (*edges, np.arange(2.0))[:2]
        rows, columns = np.nonzero(mask)
        limits[:, 0] = np.minimum(limits[:, 0], (x[columns.min()], y[rows.min()]))
        limits[:, 1] = np.maximum(limits[:, 1], (x[columns.max() + 1], y[rows.max() + 1]))
        # With each edge twice, the contour follows the pixels' sides.
        heights = np.pad(mask.repeat(2, axis=0).repeat(2, axis=1), 1).astype(float)
        color, hatch = _STYLES.get(name, ("black", None))
        contours = ax.contourf(
            x.repeat(2), y.repeat(2), heights, [0.5, 1.5], colors="none", hatches=[hatch]
        )
        contours.set(edgecolor=color, linewidth=1.2, antialiased=True)
        if hatch:
            handles[name] = Patch(facecolor="white", edgecolor=color, hatch=hatch, label=name)
        else:
            depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
            innermost = np.argwhere(depth == depth.max())
            row, column = innermost[len(innermost) // 2]
            centre = (x[column : column + 2].mean(), y[row : row + 2].mean())
            halo = [withStroke(linewidth=3, foreground="white")]
            ax.text(*centre, escape_mathtext(name), ha="center", va="center", path_effects=halo)
    ax.set(xlim=limits[0], ylim=limits[1])
    return list(handles.values())


def _get_title(name: str, label: Label) -> str:
    """Return `name`, or the predicate's text if `name` was generated for a property's atom."""
    if (predicate := label.predicate) is None:
        return name
    generated_names = parse_property(f"P=? [F {predicate.text}]", predicate.variables).predicates
    return predicate.text if name in generated_names else name


def _estimate_terminal_regions(view: Slice, simulator: Simulator) -> list[Region]:
    """Return the pixels, with a margin, in which most sampled steps are goal or unsafe."""
    count = COMPILED_SAMPLE_COUNT if simulator.compiled else PYTHON_SAMPLE_COUNT
    steps = _sample_steps(view, simulator, count)
    is_exact = all(view.grid.axes[j].exact for j in view.shown)
    pixel_count = int((count / SAMPLES_PER_PIXEL) ** (1 / len(view.shown)))
    edges = [
        np.r_[each[0] - MARGIN * np.ptp(each), each, each[-1] + MARGIN * np.ptp(each)]
        for each in (view.edges if is_exact else view.get_edges(1, pixel_count))
    ]
    points = view.to_points(steps.observations.T)[view.shown]
    indices = []
    for j, each, values in zip(view.shown, edges, points, strict=True):
        if view.grid.axes[j].periodic:
            values = each[1] + (values - each[1]) % (each[-2] - each[1])
        indices.append(np.searchsorted(each[1:-1], values, side="right"))
    shape = (*(len(each) - 1 for each in edges), 1)[1::-1]
    pixels = indices[0] + (indices[1] * shape[1] if len(indices) > 1 else 0)

    def count_steps(selected: np.ndarray | None) -> np.ndarray:
        return np.bincount(pixels, selected, shape[0] * shape[1]).reshape(shape)

    totals = count_steps(None)
    # Steps from the cells' centres can miss a pixel, which then takes its neighbour's value.
    distances, nearest = ndimage.distance_transform_edt(totals == 0, return_indices=True)
    is_margin = np.ones(shape, bool)
    is_margin[(slice(1, -1) if len(indices) > 1 else slice(None)), 1:-1] = False
    is_known = (distances < (1 if is_exact else 2)) & (is_margin == is_margin[*nearest])
    masks = {
        name: (2 * count_steps(np.isin(steps.status, codes)) > totals)[*nearest] & is_known
        for name, codes in (("goal", [GOAL]), ("unsafe", [UNSAFE, UNSAFE_NONTERMINAL]))
    }
    if simulator.compiled:  # inside the grid, `is_safe` is more precise
        masks["unsafe"] &= is_margin
    return [Region(name, edges, mask) for name, mask in masks.items()]


def _sample_steps(view: Slice, simulator: Simulator, count: int) -> StepBatch:
    """Take random allowed actions from the centres of random states of the slice."""
    generator = np.random.default_rng(0)
    states = np.unique(view.states[view.states >= 0])
    states = generator.choice(states, min(count, len(states) * 5 * SAMPLES_PER_PIXEL))
    observations = np.ascontiguousarray(view.space.observations(states).T)
    actions = generator.integers(len(simulator.source.actions), size=len(states), dtype=np.int32)
    with simulator.seeded(0) as seeded:
        if simulator.restricts_actions:
            allowed = seeded.allowed(observations)[np.arange(len(actions)), actions]
            observations = observations.compress(allowed, axis=1)
            actions = actions[allowed]
        steps = StepBatch.empty(*observations.shape)
        noise = generator.random((simulator.noise_size, len(actions)))
        seeded.step(observations, actions, noise, steps)
    return steps
