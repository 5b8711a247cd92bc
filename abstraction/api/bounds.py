"""`verify`: proved bounds on a property of an environment."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from abstraction.api.policy import Policy
from abstraction.model.controller import Controller
from abstraction.model.policy import TabularPolicy
from abstraction.partition.grid import Grid
from abstraction.results.bounds import ValueBounds
from abstraction.utils.records import convert_record
from abstraction.verifying.verification import compute_bounds

if TYPE_CHECKING:
    from stormvogel.model import Model

DEFAULT_TIMEOUT_SECONDS = 300.0


class Bounds(ValueBounds):
    """The result of `verify`. `ValueBounds` lists its attributes."""

    def export(self, path: str | PathLike[str]) -> list[Path]:
        """Write the interval MDP of the kernel on `grid`.

        Parameters
        ----------
        path : path-like
            Its suffix names the format: .umb, .drn or .tra.

        Returns
        -------
        list of Path
            The files written.

        Raises
        ------
        ValueError
            If the suffix is unknown, if the format cannot hold the model, or if the model is too
            large for memory.
        """
        from abstraction.formats import get_model_writer

        write_model = get_model_writer(path)
        return write_model(self.solution.build_interval_mdp(), Path(path))

    def to_stormpy(self) -> Any:
        """Return the interval MDP of the kernel on `grid`, as a sparse stormpy model.

        Raises
        ------
        ValueError
            If the model is too large for memory.
        ImportError
            If stormpy is not installed.
        """
        from abstraction.formats.storm import to_stormpy

        return to_stormpy(self.solution.build_interval_mdp())

    def to_stormvogel(self, reward: str | None = None) -> "Model":
        """Return the part of the interval MDP that the start reaches, as a stormvogel model.

        Parameters
        ----------
        reward : str, optional
            The one reward structure: "reward", "cost" or "gain", with "_lower" or "_upper"
            appended unless the rewards are exact. By default the model has none.

        Raises
        ------
        ValueError
            If the model is too large for memory, or has no such reward.
        """
        from abstraction.formats.stormvogel import to_stormvogel

        return to_stormvogel(self.solution.build_interval_mdp(), reward)

    def _repr_html_(self) -> str:
        from abstraction.plotting.html import format_html_with_plot

        return format_html_with_plot(self)


def verify(
    env: gym.Env,
    property: str,
    *,
    grid: Grid | str | None = None,
    policy: Controller | None = None,
    labels: Mapping[str, str | Callable[[np.ndarray], np.ndarray]] | None = None,
    tolerance: float | None = None,
    timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
    workers: int | None = None,
    progress: bool | None = None,
) -> Bounds:
    """Prove a lower and an upper bound on a property of the environment itself.

    The bounds hold for the compiled kernel, rounding included, and ignore the time limit.

    Parameters
    ----------
    env : gymnasium.Env
        An environment that is defined by a kernel.
    property : str
        In PRISM's language: the probability of a co-safe or safety formula, such as
        ``Pmax=? [F<=6 "goal"]``, or a reward over a horizon, such as ``Rmax=? [C<=20]``.
    grid : Grid, "default" or "coarse", optional
        By default, the grid of `policy` if it has one, and otherwise that of `abstract`.
    policy : Policy, DecisionTree or Strategy, optional
        Bound the value of this policy, and not the optimum. It may be on another grid.
    labels : mapping of str to str or callable, optional
        The labels that `property` names, as for `abstract`.
    tolerance : float, optional
        Refine the grid until the width of the bounds at the start is at most this.
    timeout : float or None, default 300
        Seconds after which the narrowest bounds so far are returned.
    workers : int, optional
        The number of threads. By default, one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default it shows in terminals and notebooks.

    Returns
    -------
    Bounds

    Raises
    ------
    TypeError
        If an argument has the wrong type, or `policy` is a function.
    ValueError
        If `env` has no kernel or the kernel cannot be enclosed, if `property` is malformed or
        unsupported, or if the first grid does not fit in memory.

    Examples
    --------
    >>> bounds = verify(gym.make("RandomWalk-v0"), 'Pmax=? [F<=6 "goal"]', tolerance=0.01)
    >>> bounds.upper - bounds.lower <= 0.01
    True
    """
    result = compute_bounds(
        env, property, grid, policy, labels, tolerance, timeout, workers, progress
    )
    if isinstance(result.policy, TabularPolicy) and result.is_optimum:
        result = replace(result, policy=convert_record(result.policy, Policy))
    return convert_record(result, Bounds)
