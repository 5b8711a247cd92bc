"""Trajectories over a map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from abstraction.plotting.slices import Slice

MAX_LINE_COVERAGE = 14  # of all runs, in opaque lines across the map
MAX_BOLD_STEPS = 150  # of all runs


def draw_runs(
    ax: Axes, view: Slice, runs: Sequence[ArrayLike], paths: Sequence[ArrayLike] = ()
) -> list[Artist]:
    """Draw real `runs` and simulated `paths`, and return the handles of the legend.

    Each is (steps, variables), and gets a line, and a dot for each step that lies in the slice.
    """
    handles: list[Artist] = []
    for group, name, color, outline_color, width in (
        (runs, "real runs", "black", "white", 0.8),
        (paths, "simulated paths", "white", "black", 1.8),
    ):
        if not len(group):
            continue
        parts = zip(*(_get_geometry(view, run) for run in group), strict=True)
        dots, segments, lengths, inside = map(np.concatenate, parts)
        # Each step gets an equal share of the coverage, so that the map stays visible.
        alpha = np.minimum(MAX_LINE_COVERAGE / (len(segments) * lengths + 1e-9), 1)
        alpha *= np.where(inside, 1, 0.5)
        is_bold = len(segments) <= MAX_BOLD_STEPS
        outline = [withStroke(linewidth=width + 0.9, foreground=outline_color)]
        style: dict[str, Any] = {"color": color, "linewidth": width}
        if len(segments):
            effects = outline if is_bold and alpha.min() == 1 else []  # an outline is opaque
            lines = LineCollection([*segments], alpha=alpha, path_effects=effects, **style)
            ax.add_collection(lines)
        size = width * (20 if is_bold else 7)
        x, y = dots.T
        ax.scatter(x, y, size, color, edgecolors=outline_color, linewidths=0.3 * width, zorder=3)
        handles.append(Line2D([], [], marker=".", label=name, path_effects=outline, **style))
    return handles


def _get_geometry(view: Slice, run: ArrayLike) -> tuple[np.ndarray, ...]:
    """Return the dots, the segments, their lengths relative to the map, and which are inside."""
    points = view.to_points(run)
    xy = np.transpose((*points[view.shown], np.linspace(0, 1, points.shape[1]))[:2])
    extents = (*(edges[-1] - edges[0] for edges in view.edges), 1)[:2]
    moves = abs(np.diff(xy, axis=0)) / extents
    inside = view.contains(points)
    periodic = (*(view.grid.axes[j].periodic for j in view.shown), False)[:2]
    drawn = ~((moves > 0.5) & periodic).any(axis=1)  # a step that wraps around has no segment
    segments = np.stack([xy[:-1], xy[1:]], axis=1)
    return xy[inside], segments[drawn], np.hypot(*moves[drawn].T), inside[:-1][drawn]
