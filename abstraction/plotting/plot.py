"""`plot`: one function for policies, shields, values, reports and learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from abstraction.adapters.compatibility import find_env_differences
from abstraction.adapters.dispatch import create_simulator
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.adapters.simulator import PythonSimulator
from abstraction.adapters.state_setter import StateNotSettableError
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.tree import TreeController
from abstraction.plotting import charts, learning, maps
from abstraction.plotting.bounds import draw_bounds
from abstraction.plotting.figure import create_figure
from abstraction.plotting.policies import plot_policy
from abstraction.plotting.regions import draw_regions, find_regions
from abstraction.plotting.runs import draw_runs
from abstraction.plotting.slices import Slice
from abstraction.plotting.trees import plot_tree
from abstraction.results.bounds import ValueBounds
from abstraction.results.check import CheckResult
from abstraction.results.counterexample import Counterexample
from abstraction.results.report import Report
from abstraction.results.sweep import Sweep
from abstraction.results.training import Training
from abstraction.simulation.simulator import Simulator

Chart = Report | Mapping | Sweep | Training | list | tuple


def plot(
    thing: object,
    values: Any = None,
    *,
    runs: Sequence[ArrayLike | Counterexample] = (),
    paths: Sequence[ArrayLike] = (),
    axes: str | Sequence[str] | None = None,
    at: Mapping[str, float] | None = None,
    original: bool = False,
    step: int = 0,
    automaton_state: int | None = None,
    component: int | None = None,
    env: EnvLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a map over the states, or a chart of results.

    Parameters
    ----------
    thing : object
        A `Policy`, a `Shield`, a `DecisionTree`, `Bounds`, the result of ``mdp.check``, or an
        `MDP` with `values` gives a map. A `Report`, a dict of reports or the result of `sweep`
        gives predictions beside estimates. Counterexamples give time series, and the result of
        `train` gives a learning curve.
    values : array_like, stormvogel.Model or Report, optional
        A number for each state, or a model whose cells are marked. For a learning curve, the
        report of the learnt policy.
    runs : sequence of Counterexample, or of array_like with the shape (steps, variables)
        Real trajectories to draw over a map.
    paths : sequence of array_like, shape (steps, variables)
        Simulated trajectories, each from ``mdp.observations_of``.
    axes : str or sequence of str, optional
        The horizontal and the vertical axis. The default is the two with the most cells.
    at : mapping of str to float, optional
        Values of the other axes. The default is where the first run has the most steps.
    original : bool
        Whether the axes are the observation's variables, and not the grid's coordinates.
    step : int
        The step of a policy that depends on it.
    automaton_state : int, optional
        The one panel to draw of a policy with memory.
    component : int, optional
        The one panel to draw of a policy with many vector-valued actions.
    env : gymnasium.Env, optional
        Supplies the goal and the unsafe region for a policy or shield that was loaded.
    label : str, optional
        The label of the colour bar of `values`.
    ax : matplotlib.axes.Axes, optional
        Where to draw a single map. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    TypeError
        If `thing` cannot be drawn.
    ValueError
        If an axis is unknown, a shape is wrong, or `ax` is given for several panels.
    """
    if isinstance(thing, Counterexample):
        thing = [thing]
    if ax is not None and isinstance(thing, Chart | ValueBounds):
        raise ValueError("this plot has several panels, so it takes no ax")
    if isinstance(thing, Chart):
        return _plot_chart(thing, values)
    if any(hasattr(path, "to_state_action_sequence") for path in paths):
        raise ValueError("paths are observations: pass mdp.observations_of(path) for each")
    trajectories = [run.observations if isinstance(run, Counterexample) else run for run in runs]
    if isinstance(thing, ValueBounds):
        figure = create_figure(13, 4.2)
        draw_bounds(figure, thing, trajectories, axes, at, original)
        return figure
    if isinstance(thing, TreeController):
        return plot_tree(
            thing,
            runs=trajectories,
            paths=paths,
            axes=axes,
            at=at,
            original=original,
            step=step,
            automaton_state=automaton_state,
            component=component,
            simulator=_get_simulator(thing, env),
            ax=ax,
        )
    if isinstance(thing, CheckResult):
        label = label or thing.property
        values = thing.values
        thing = thing.mdp
    if not isinstance(thing, TabularPolicy | TabularShield | SparseMDP):
        raise TypeError(
            "plot takes a Policy, a Shield, a DecisionTree, Bounds, an MDP with values, a Report, "
            f"or the result of mdp.check, train or sweep, not {type(thing).__name__} "
            "(mdp.tabulate makes a Policy of a controller)"
        )
    if isinstance(thing, SparseMDP) and values is None:
        raise ValueError("an MDP needs values to draw, as in plot(mdp, solve(mdp).values)")
    view = Slice(thing.states, [*trajectories, *paths], axes, at or {}, original)
    regions = find_regions(view, _get_simulator(thing, env)) if values is None or env else []
    if isinstance(thing, TabularPolicy) and values is None:
        return plot_policy(
            thing, view, regions, trajectories, paths, step, automaton_state, component, ax
        )
    ax = ax or create_figure().subplots()
    if isinstance(thing, TabularShield) and values is None:
        title, handles = maps.draw_shield(ax, view, thing)
    elif hasattr(values, "initial_state"):
        title, handles = maps.draw_model(ax, view, values)
    else:
        title, handles = maps.draw_values(ax, view, np.asarray(values), label or "value")
    handles += draw_regions(ax, regions) + draw_runs(ax, view, trajectories, paths)
    maps.decorate_map(ax, view, title, handles)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def _get_simulator(
    thing: TabularPolicy | TabularShield | TreeController | SparseMDP, env: EnvLike | None
) -> Simulator | None:
    """Return a simulator that can step from any observation, if there is one."""
    mdp = getattr(thing, "mdp", None)
    simulator = mdp.settings.simulator if mdp is not None and mdp.settings else None
    if env is not None and thing.states is not None:
        find_env_differences(thing.states.source, env)
        simulator = create_simulator(env, verify=False)
    if isinstance(simulator, PythonSimulator):
        try:
            simulator.check_state_setter()
        except StateNotSettableError:
            return None
    return simulator


def _plot_chart(thing: Chart, values: Any) -> Figure:
    figure = create_figure(7.5, 5.5)
    if isinstance(thing, Training):
        learning.draw_learning(figure, thing, values)
    elif isinstance(thing, Sweep):
        charts.draw_sweep(figure, thing)
    elif isinstance(thing, Report | Mapping):
        charts.draw_reports(figure, {"": thing} if isinstance(thing, Report) else thing)
    else:
        charts.draw_counterexample_figure(figure, thing)
    return figure
