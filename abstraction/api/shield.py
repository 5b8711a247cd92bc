"""`shield`, and the public class of its result."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path

import gymnasium as gym

from abstraction.api.mdp import MDP
from abstraction.model.shield import TabularShield
from abstraction.simulation.safety_source import NO_SAFETY_SOURCE, NO_SAFETY_SPEC_WARNING
from abstraction.solving.shielding import FailureOperator, compute_risk_shield, compute_shield
from abstraction.solving.synthesis import validate_objective
from abstraction.utils.parallel import open_thread_pool
from abstraction.utils.progress import progress_bar
from abstraction.utils.records import convert_record
from abstraction.utils.validation import validate_instance


class Shield(TabularShield):
    """The allowed actions in each state of an abstraction. `shield` and `load` return one.

    Printing it states its guarantee. See `TabularShield` for its attributes.
    """

    def save(self, path: str | PathLike[str]) -> None:
        """Write the shield, with its guarantee, to a file that `load` reads.

        Parameters
        ----------
        path : str or PathLike

        Raises
        ------
        ValueError
            If the suffix is that of an export format.
        """
        from abstraction.formats.npz.shield import save_shield

        save_shield(self, path)

    def export(self, path: str | PathLike[str]) -> list[Path]:
        """Write the shield for another tool.

        Parameters
        ----------
        path : str or PathLike
            Its suffix selects the format, such as .csv for dtControl.

        Returns
        -------
        list of Path
            The files that were written.

        Raises
        ------
        ValueError
            If no format for shields has that suffix.
        """
        from abstraction.formats import export_controller

        return export_controller(self, path)

    def _repr_html_(self) -> str:
        from abstraction.plotting.html import format_html_with_plot

        return format_html_with_plot(self)


def shield(
    mdp: MDP,
    *,
    risk: float | None = None,
    horizon: int | None = None,
    env: gym.Env | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Shield:
    """Compute the actions that keep any agent from failure: from `unsafe` and `outside`.

    By default it is the most permissive shield that excludes failure for any number of steps. For
    a kernel that can be enclosed this is proved, and otherwise it rests on samples. In a state
    from which failure cannot be excluded, it allows the actions of least risk.

    Parameters
    ----------
    mdp : MDP
    risk : float, optional
        Instead, bound the probability that an agent which obeys the shield fails within `horizon`
        steps. Under unbounded noise, only such a shield has a guarantee.
    horizon : int, optional
        The number of steps that `risk` is for. By default, the environment's time limit.
    env : gymnasium.Env, optional
        The environment of a loaded `mdp`. A proof of `risk` needs its kernel.
    workers : int, optional
        The number of threads. By default, one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default, in terminals and notebooks.

    Returns
    -------
    Shield
        `proved` tells whether the guarantee is proved from every initial state, `coverage` from
        which share of them it holds, and `basis` states it.

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If an argument is out of range, `horizon` or `env` is given without `risk`, `env` is not
        the environment of `mdp`, or nothing counts as failure.

    Warns
    -----
    UserWarning
        If the bound `risk` is not met from every initial state.

    Examples
    --------
    >>> shield(abstract(gym.make("RandomWalk-v0"))).proved
    True
    """
    validate_instance("mdp", mdp, MDP, "the MDP that abstract(env) returns")
    validate_risk_arguments(risk, horizon)
    if env is not None and risk is None:
        raise ValueError("env needs risk: without it, the shield depends on mdp alone")
    if (
        mdp.source.safety_source == NO_SAFETY_SOURCE
        and mdp.has_transition_to("done")
        and not mdp.has_transition_to("outside")
    ):
        raise ValueError(f"there is no failure to shield against. {NO_SAFETY_SPEC_WARNING}")
    with progress_bar("shielding", None, "sweeps", progress) as bar:
        if risk is None:
            with open_thread_pool(workers) as pool:
                return convert_record(compute_shield(mdp, pool, bar.update), Shield)
        if not (horizon := horizon or mdp.source.time_limit):
            raise ValueError("risk needs a horizon, since the environment has no time limit")
        operator, unproved_reason = _create_proved_operator(mdp, env, workers)
        result = compute_risk_shield(mdp, float(risk), int(horizon), operator, bar.update)
    result = replace(result, guarantee=replace(result.guarantee, unproved_reason=unproved_reason))
    if result.coverage < 1:
        warnings.warn(
            f"risk={risk:g} is not met from every start: the least bound found for all of them is "
            f"{result.guarantee.worst_risk:.3g}. Use a finer grid, a larger risk or fewer steps",
            stacklevel=2,
        )
    return convert_record(result, Shield)


def validate_risk_arguments(risk: float | None, horizon: int | None) -> None:
    """Raise `TypeError` or `ValueError` unless these arguments of `shield` are valid."""
    validate_objective(horizon, None, risk)
    if risk == 0:
        raise ValueError("risk must be above 0: without it, the shield excludes failure")
    if risk is None and horizon is not None:
        raise ValueError("horizon needs risk: without it, the shield is for any number of steps")


def _create_proved_operator(
    mdp: MDP, env: gym.Env | None, workers: int | None
) -> tuple[FailureOperator | None, str]:
    """Return the backup of proved bounds on the cells of `mdp`, or None and the reason."""
    from abstraction.adapters.compatibility import find_env_differences
    from abstraction.enclosure.errors import EnclosureError
    from abstraction.simulation.compatibility import format_differences
    from abstraction.simulation.compiled import get_compiled_simulator
    from abstraction.verifying.risk import FailureBackup
    from abstraction.verifying.system import System

    simulator = None if mdp.settings is None else mdp.settings.simulator
    if env is not None:
        if differences := find_env_differences(mdp.source, env):
            raise ValueError(f"mdp was built for {format_differences(differences)}")
        simulator = get_compiled_simulator(env)
    if simulator is None and mdp.proved:
        return None, "the MDP was loaded without its kernel, so pass env="
    if simulator is None or (functions := simulator.get_kernel_functions()) is None:
        return None, mdp.unproved_reason
    if functions.held_noise:
        return None, "bounds on probabilities need independent noise, and the kernel holds it"
    try:
        if (start := mdp.states.start_point) is not None:
            _, is_enclosed = System(simulator, mdp.grid).locate_observations(start[:, None])
            if not is_enclosed.all():
                return None, f"the start {start.tolist()} is outside the enclosed boxes of its cell"
        return FailureBackup(simulator, mdp.grid, workers).bound_choices, ""
    except EnclosureError as error:
        return None, str(error)
