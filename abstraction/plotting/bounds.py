"""Maps of the lower bound, the upper bound and their difference."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from abstraction.model.states import SINKS, StateSpace, encode_keys
from abstraction.plotting import maps
from abstraction.plotting.regions import draw_regions, find_regions
from abstraction.plotting.runs import draw_runs
from abstraction.plotting.slices import Slice
from abstraction.plotting.style import escape_mathtext
from abstraction.results.bounds import ValueBounds


def draw_bounds(
    figure: Figure,
    bounds: ValueBounds,
    runs: Sequence[ArrayLike] = (),
    axes: str | Sequence[str] | None = None,
    at: Mapping[str, float] | None = None,
    original: bool = False,
) -> None:
    """Draw the bounds at step 0 for the centre of each cell, in three panels.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        An empty figure.
    bounds : ValueBounds
    runs, axes, at, original
        As for `plot`.
    """
    grid = bounds.grid
    keys = np.r_[np.arange(grid.n_cells), encode_keys(grid, np.arange(len(SINKS)), 0)]
    view = Slice(StateSpace(bounds.source, grid, keys), runs, axes, at or {}, original)
    regions = find_regions(view, bounds.solution.simulator)
    cells = np.unique(view.states[view.states >= 0])
    lower, upper = np.full((2, len(keys)), np.nan)
    lower[cells], upper[cells] = bounds.get_bounds(grid.centres(cells).T)
    shown = np.r_[lower[cells], upper[cells]]
    finite = shown[np.isfinite(shown)]
    shared_scale = {"vmin": finite.min(), "vmax": finite.max()} if len(finite) else {}
    panels = {
        "lower bound": (lower, shared_scale),
        "upper bound": (upper, shared_scale),
        "width": (upper - lower, {"vmin": 0, "cmap": "magma"}),
    }
    legend: dict[object, Artist] = {}
    for ax, (title, (values, style)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        _, handles = maps.draw_values(ax, view, values, "", **style)
        handles += draw_regions(ax, regions) + draw_runs(ax, view, runs)
        maps.decorate_map(ax, view, title, None)
        legend |= {handle.get_label(): handle for handle in handles}
    if legend:
        figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=len(legend))
    figure.suptitle(
        escape_mathtext(
            f"{bounds.property} on {bounds.source.name}: proved to be in "
            f"{bounds.format_interval()} at the start"
        )
    )
