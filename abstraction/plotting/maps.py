"""Maps over a slice of the states. Each `draw_` function returns a title and legend handles."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from abstraction.formats.valuations import decode_valuation
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.plotting.slices import Slice
from abstraction.plotting.style import ACTION_COLORS, ACTION_SET_COLORS, DARK, GREY, escape_mathtext
from abstraction.simulation.metadata import EnvMetadata

type MapContents = tuple[str, list[Artist]]

MAX_LEGEND_ENTRIES = 12
FIXED_AXES_PER_LINE = 3  # of a title
MAX_ANNOTATED_CELLS = 400
_ARROWS = {"left": "←", "west": "←", "right": "→", "east": "→"}
_ARROWS |= {"up": "↑", "north": "↑", "down": "↓", "south": "↓"}


def get_action_components(source: EnvMetadata) -> np.ndarray | None:
    """Return the actions' values as (actions, components), if a legend cannot name them all."""
    if len(source.actions) <= len(ACTION_COLORS):
        return None
    try:  # an `Adapter` records the values only as the actions' names
        return np.array([name.split(",") for name in source.actions], np.float64)
    except ValueError:
        return None


def draw_policy(
    ax: Axes, view: Slice, policy: TabularPolicy, step: int, component: int = 0
) -> MapContents:
    """Colour each pixel by its action or, with many actions, by a `component` of its value."""
    source = policy.source
    states = np.maximum(view.states, 0)
    actions = policy.get_actions(states.ravel(), step).reshape(states.shape)
    title = f"Policy for {source.name}" + (f", step {step}" if policy.horizon else "")
    return title, draw_actions(ax, view, actions, component)


def draw_actions(ax: Axes, view: Slice, actions: np.ndarray, component: int = 0) -> list[Artist]:
    """Draw an action index for each pixel, and return the handles of the legend."""
    names = view.space.source.actions
    if view.is_grid_world and actions.size <= MAX_ANNOTATED_CELLS and len(view.shown) == 2:
        for row, column in np.argwhere(view.states >= 0).tolist():
            arrow = _ARROWS.get(names[actions[row, column]].lower(), "")
            ax.text(column, row, arrow, ha="center", va="center", size="x-large", zorder=4)
    if len(names) <= len(ACTION_COLORS):
        return _draw_categories(ax, view, actions, names, ACTION_COLORS[: len(names)])
    components = get_action_components(view.space.source)
    if components is None:
        image = _draw_image(ax, view, actions, cmap="viridis", vmin=0, vmax=len(names) - 1)
        colorbar = ax.figure.colorbar(image, ax=ax, label="action")
        ticks = np.unique(np.linspace(0, len(names) - 1, MAX_LEGEND_ENTRIES).round().astype(int))
        colorbar.set_ticks(ticks.tolist(), labels=[escape_mathtext(names[i]) for i in ticks])
        return []
    values = components[:, component]
    colormap = "RdYlBu_r" if values.min() < 0 < values.max() else "viridis"
    image = _draw_image(
        ax, view, values[actions], cmap=colormap, vmin=values.min(), vmax=values.max()
    )
    label = f"action[{component}]" if components.shape[1] > 1 else "action"
    ax.figure.colorbar(image, ax=ax, label=label)
    return []


def draw_shield(ax: Axes, view: Slice, shield: TabularShield) -> MapContents:
    """Colour each pixel by its set of safe actions or, with many sets, by their number."""
    source = shield.states.source
    is_enclosed = shield.guarantee.basis == "enclosures"
    basis = "proved where coloured" if is_enclosed else "on the abstraction, not proved"
    title = f"Shield for {source.name} ({'proved' if shield.proved else basis})"
    empty_name = (
        "none is proved safe" if is_enclosed or shield.proved else "none is safe on the abstraction"
    )
    if shield.risk is not None:
        title += f"\nrisk at most {shield.risk:g} over {shield.horizon} steps"
        empty_name = "none meets the risk bound"
    states, pixel_indices = np.unique(view.states, return_inverse=True)
    allowed = shield.allowed[states] & (shield.sure[states] & (states >= 0))[:, None]
    packed = np.packbits(allowed, axis=1)
    _, first, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
    sets = allowed[first]
    codes = codes[pixel_indices].reshape(view.states.shape)
    if len(sets) <= MAX_LEGEND_ENTRIES and len(source.actions) <= len(ACTION_COLORS):
        return title, _draw_action_sets(ax, view, codes, sets, empty_name)
    counts = sets.sum(axis=1)[codes]
    handles = _draw_categories(ax, view, np.where(counts, -1, 0), [empty_name], [DARK])
    limits = {"vmin": 1, "vmax": len(source.actions)}
    image = _draw_image(ax, view, np.ma.masked_equal(counts, 0), cmap="YlGnBu_r", **limits)
    ax.figure.colorbar(image, ax=ax, label="allowed actions", ticks=MaxNLocator(integer=True))
    return title, handles


def _draw_action_sets(
    ax: Axes, view: Slice, codes: np.ndarray, sets: np.ndarray, empty_name: str
) -> list[Artist]:
    """A single action has its colour in a policy's map. Other sets have colours of their own."""
    actions = view.space.source.actions
    order = np.lexsort([*~sets.T[::-1], sets.sum(axis=1)])  # by size, then by action
    mixed_count = np.count_nonzero(~sets.all(axis=1) & (sets.sum(axis=1) > 1))
    set_colors = iter(
        ACTION_SET_COLORS
        if mixed_count <= len(ACTION_SET_COLORS)
        else colormaps["plasma"](np.linspace(0, 1, mixed_count))
    )
    names = []
    colors: list[ColorType] = []
    for members in map(np.flatnonzero, sets[order]):
        if len(members) in (0, len(actions)):
            names.append("all actions" if len(members) else empty_name)
            colors.append(GREY if len(members) else DARK)
        else:
            names.append(f"only {' or '.join(actions[i] for i in members)}")
            colors.append(ACTION_COLORS[members[0]] if len(members) == 1 else next(set_colors))
    return _draw_categories(ax, view, order.argsort()[codes], names, colors)


def draw_values(ax: Axes, view: Slice, values: np.ndarray, label: str, **style: Any) -> MapContents:
    """Colour each pixel by the value of its state. `style` may have vmin, vmax and cmap."""
    if values.shape != (len(view.space),):
        raise ValueError(f"values must have the shape ({len(view.space)},), not {values.shape}")
    pixels = values[view.states].astype(np.float64)
    handles = _draw_categories(ax, view, np.where(np.isinf(pixels), 0, -1), ["infinite"], [DARK])
    image = _draw_image(ax, view, np.ma.masked_invalid(pixels), **{"cmap": "viridis"} | style)
    ax.figure.colorbar(image, ax=ax, label=escape_mathtext(label))
    return view.space.source.name, handles


def draw_model(ax: Axes, view: Slice, model: Any) -> MapContents:
    """Mark the cells in which a stormvogel model has a state."""
    space = view.space
    cells = space.cells[[decode_valuation(space, state)[0] for state in model.states]]
    codes = 1 - np.isin(space.cells[view.states], cells)
    names = ["in the model", "not in it"]
    handles = _draw_categories(ax, view, codes, names, [ACTION_COLORS[0], GREY])
    return f"Cells of a model of {space.source.name}", handles


def decorate_map(ax: Axes, view: Slice, title: str, handles: Sequence[Artist] | None) -> None:
    """Label the axes, and add the title and, unless `handles` is None, the legend."""
    for j, side in zip(view.shown, (ax.xaxis, ax.yaxis), strict=False):
        axis = view.grid.axes[j]
        label = f"{axis.name} ({axis.unit})" if axis.unit else axis.name
        side.set_label_text(escape_mathtext(label))
        if axis.step == 1:
            side.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if len(view.shown) == 1:
        ax.set_yticks([])
        has_runs = any(isinstance(each, PathCollection) for each in ax.collections)
        ax.set_ylabel("step of a run, from first to last" if has_runs else "")
    elif view.is_plane:
        ax.set_aspect("equal")
        ax.yaxis.set_inverted(view.is_grid_world)
    fixed = view.describe_fixed_axes()
    lines = ",\n".join(", ".join(line) for line in batched(fixed, FIXED_AXES_PER_LINE))
    ax.set_title(escape_mathtext(f"{title}\nat {lines}".lstrip() if fixed else title))
    if handles is None or not (handles := add_unmodelled_handle(view, handles)):
        return
    if any(image.colorbar for image in ax.images):
        ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=4)
    else:
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def add_unmodelled_handle(view: Slice, handles: Sequence[Artist]) -> list[Artist]:
    """Return `handles`, and one for white pixels if there are any."""
    patch = Patch(facecolor="white", edgecolor=DARK, label="not modelled")
    return [*handles, patch] if (view.states < 0).any() else list(handles)


def _draw_categories(
    ax: Axes, view: Slice, codes: np.ndarray, names: Sequence[str], colors: Sequence[ColorType]
) -> list[Artist]:
    """Colour each pixel by its code unless that is −1, and return handles for those that occur."""
    masked = np.ma.masked_less(codes, 0)
    _draw_image(ax, view, masked, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(names) - 0.5)
    present = np.unique(masked[view.states >= 0].compressed())
    return [Patch(color=colors[code], label=escape_mathtext(names[code])) for code in present]


def _draw_image(ax: Axes, view: Slice, pixels: np.ndarray, **style: Any) -> ScalarMappable:
    x, y = (*view.edges, np.arange(2))[:2]
    return ax.pcolorfast(x, y, np.ma.masked_where(view.states < 0, pixels), **style)
