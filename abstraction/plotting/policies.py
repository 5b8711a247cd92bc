"""A policy's map, with a panel for each automaton state and each component of its actions."""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby, product

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from abstraction.model.policy import TabularPolicy
from abstraction.plotting import maps
from abstraction.plotting.figure import create_figure
from abstraction.plotting.regions import Region, draw_regions
from abstraction.plotting.runs import draw_runs
from abstraction.plotting.slices import Slice
from abstraction.plotting.style import escape_mathtext
from abstraction.utils.validation import validate_int

MAX_PANELS = 12
MAX_COLUMNS = 3
PANEL_SIZE = (4.8, 4.0)  # in inches
TITLE_WIDTH = 44  # in characters, for a formula


def plot_policy(
    policy: TabularPolicy,
    view: Slice,
    regions: Sequence[Region],
    runs: Sequence[ArrayLike],
    paths: Sequence[ArrayLike],
    step: int,
    automaton_state: int | None,
    component: int | None,
    ax: Axes | None,
) -> Figure:
    """Implement `plot` for a policy."""
    memory_states = _select_memory_states(policy, automaton_state)
    panels = list(product(memory_states, _select_components(policy, component)))

    def draw_panel(ax: Axes, state: int | None, component: int) -> tuple[str, list[Artist]]:
        table = policy if state is None else policy.get_memoryless(state)
        title, handles = maps.draw_policy(ax, view, table, step, component)
        handles += draw_regions(ax, regions)
        segments = (_select_segments(policy, group, state) for group in (runs, paths))
        return title, handles + draw_runs(ax, view, *segments)

    if len(panels) == 1:
        ax = ax or create_figure().subplots()
        title, handles = draw_panel(ax, *panels[0])
        subtitle = _describe_memory_state(policy, panels[0][0])
        maps.decorate_map(ax, view, f"{title}\n{subtitle}".strip(), handles)
        return ax.get_figure(root=True)  # type: ignore[return-value]
    if ax is not None:
        raise ValueError(
            f"this policy has {len(panels)} panels, and ax holds one: select it with "
            + ("automaton_state=" if len(memory_states) > 1 else "component=")
        )
    shown = panels[:MAX_PANELS]
    column_count = 2 if len(shown) == 4 else min(len(shown), MAX_COLUMNS)
    row_count = math.ceil(len(shown) / column_count)
    figure = create_figure(PANEL_SIZE[0] * column_count, PANEL_SIZE[1] * row_count + 0.8)
    legend: dict[object, Artist] = {}
    for index, (state, each_component) in enumerate(shown, 1):
        panel = figure.add_subplot(row_count, column_count, index)
        _, handles = draw_panel(panel, state, each_component)
        legend |= {each.get_label(): each for each in maps.add_unmodelled_handle(view, handles)}
        maps.decorate_map(panel, view, _describe_memory_state(policy, state), None)
    title = f"Policy for {policy.source.name}" + (f", step {step}" if policy.switches else "")
    if len(shown) < len(panels):
        title += f" ({len(shown)} of {len(panels)} panels: select others with automaton_state=)"
    figure.suptitle(escape_mathtext(f"{title}\n{policy.property or ''}".strip()))
    if legend:
        figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=7)
    return figure


def _select_memory_states(policy: TabularPolicy, state: int | None) -> Sequence[int | None]:
    if state is not None:
        policy.get_memoryless(state)  # raises if there is no such state
        return [state]
    return [None] if policy.memory is None else list(map(int, policy.memory.active_states))


def _select_components(policy: TabularPolicy, component: int | None) -> Sequence[int]:
    values = maps.get_action_components(policy.source)
    count = 1 if values is None else values.shape[1]
    if component is None:
        return range(count)
    if validate_int("component", component, minimum=0) >= count:
        raise ValueError(f"component must be below {count} for this policy, not {component}")
    return [component]


def _describe_memory_state(policy: TabularPolicy, state: int | None) -> str:
    if state is None or policy.automaton is None:
        return ""
    formula = textwrap.fill(policy.automaton.describe_state(state), TITLE_WIDTH, max_lines=3)
    return f"automaton state {state}\n{formula}"


def _select_segments(
    policy: TabularPolicy, runs: Sequence[ArrayLike], state: int | None
) -> Sequence[ArrayLike]:
    """Return the parts of `runs` whose steps start with the policy's memory in `state`."""
    if state is None:
        return runs
    segments = []
    for run in runs:
        observations = np.asarray(run, np.float64).reshape(-1, len(policy.source.variables))
        memory = policy.create_memory(1)
        is_in_state = []
        for step, observation in enumerate(observations[:-1]):
            policy.decide_with_memory(observation[:, None], step, memory, np.zeros(1, bool))
            is_in_state.append(memory[0] == state)
        start = 0
        for is_selected, group in groupby(is_in_state):
            end = start + len(list(group))
            if is_selected:
                segments.append(observations[start : end + 1])
            start = end
    return segments
