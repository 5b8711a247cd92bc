"""The map of a decision tree: its actions, and the outlines of its leaves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from abstraction.model.policy import TabularPolicy
from abstraction.model.states import SINKS, StateSpace, encode_keys
from abstraction.model.tree import TreeController
from abstraction.plotting import maps
from abstraction.plotting.figure import create_figure
from abstraction.plotting.policies import plot_policy
from abstraction.plotting.regions import draw_regions, find_regions
from abstraction.plotting.runs import draw_runs
from abstraction.plotting.slices import Slice
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.simulator import Simulator

MAX_OUTLINED_LEAVES = 400  # in one slice


def plot_tree(
    tree: TreeController,
    *,
    runs: Sequence[ArrayLike] = (),
    paths: Sequence[ArrayLike] = (),
    axes: str | Sequence[str] | None = None,
    at: Mapping[str, float] | None = None,
    original: bool = False,
    step: int = 0,
    automaton_state: int | None = None,
    component: int | None = None,
    simulator: Simulator | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Implement `plot` for a tree. `simulator` supplies the goal and the unsafe region."""
    space = tree.states or _create_table_space(tree)
    view = Slice(space, [*runs, *paths], axes, at or {}, original)
    regions = find_regions(view, simulator)
    memory_states = [automaton_state or 0]
    if tree.automaton is not None and automaton_state is None:
        memory_states = tree.automaton.active_states.tolist()
    if tree.shield is not None:
        ax = ax or create_figure().subplots()
        title, handles = maps.draw_shield(ax, view, tree.shield)
        handles += draw_regions(ax, regions) + draw_runs(ax, view, runs, paths)
        maps.decorate_map(ax, view, title, handles)
        figure = ax.get_figure(root=True)
        assert figure is not None
    else:
        policy = _tabulate_tree(tree, space, step)
        figure = plot_policy(policy, view, regions, runs, paths, 0, automaton_state, component, ax)
    panels = [ax] if ax else [each for each in figure.axes if each.images]
    panels_per_state = max(len(panels) // len(memory_states), 1)
    heading = f"Tree of {tree.n_leaves:,} leaves"
    if tree.feature_set.step in tree.used_features:
        heading += f", step {step}"
    for index, panel in enumerate(panels):
        _outline_leaves(panel, view, tree, step, memory_states[index // panels_per_state])
    if len(panels) == 1:
        panels[0].set_title(f"{heading}\n{panels[0].get_title()}")
    else:
        figure.suptitle(f"{heading}\n{figure.get_suptitle()}")
    return figure


def _create_table_space(tree: TreeController) -> StateSpace:
    """Return a state for each cell of a tree from a table, whose values name the actions."""
    names = tuple(map(str, tree.leaf_actions.tolist()))
    units = ("",) * len(tree.variables)
    source = EnvMetadata("a table", {}, tree.variables, units, names, "float64", None)
    sinks = encode_keys(tree.grid, np.arange(len(SINKS)))
    return StateSpace(source, tree.grid, np.r_[np.arange(tree.grid.n_cells), sinks])


def _tabulate_tree(tree: TreeController, space: StateSpace, step: int) -> TabularPolicy:
    """Return the tree's leaf values at `step` as a policy."""
    features = tree.feature_set
    centres = np.nan_to_num(space.observations(np.arange(len(space)))).T
    used = sorted({*tree.used_features, features.memory} - {*features.labels.values()})
    values = features.evaluate(used, centres, tree.validate_step(step), 0)
    values[list(features.labels.values())] = space.label_values.T
    tables = []
    for memory in range(tree.automaton.n_states if tree.automaton else 1):
        values[features.memory] = memory
        tables.append(tree.nodes.evaluate(values).astype(np.int32))
    actions = np.array(tables) if tree.has_memory else tables[0]
    return TabularPolicy(space, actions, property=tree.property, automaton=tree.automaton)


def _outline_leaves(ax: Axes, view: Slice, tree: TreeController, step: int, memory: int) -> None:
    observations = view.grid.to_observations(view.get_pixel_centres(view.edges))
    values = tree.feature_set.evaluate(tree.used_features, observations, step, memory)
    numbers = np.where(tree.nodes.is_leaf, np.arange(len(tree.nodes.numbers)), tree.nodes.numbers)
    leaves = tree.nodes._replace(numbers=numbers).evaluate(values).reshape(view.states.shape)
    if len(np.unique(leaves)) > MAX_OUTLINED_LEAVES:
        return
    x, y = (*view.edges, np.arange(2))[:2]
    rows, columns = np.nonzero(leaves[:, 1:] != leaves[:, :-1])
    vertical = np.c_[x[columns + 1], y[rows], x[columns + 1], y[rows + 1]]
    rows, columns = np.nonzero(leaves[1:] != leaves[:-1])
    horizontal = np.c_[x[columns], y[rows + 1], x[columns + 1], y[rows + 1]]
    segments = np.r_[vertical, horizontal].reshape(-1, 2, 2)
    outlines = LineCollection(list(segments), colors="0.25", linewidths=0.5, capstyle="projecting")
    ax.add_collection(outlines, autolim=False)
