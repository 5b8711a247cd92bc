"""`Policy`: the public class of a tabular policy."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.transforms.tabulation import tabulate
from abstraction.utils.records import convert_record

if TYPE_CHECKING:
    import stormvogel


class Policy(TabularPolicy):
    """An action for each state of an abstraction. `solve`, `MDP.tabulate` and `load` return one.

    Call it as ``policy(observation)`` or, if it has a horizon, ``policy(observation, step)``. If it
    has memory, call ``policy.reset()`` before each episode, and the policy once for each step. An
    observation outside the abstraction gets the action of the nearest state.

    `TabularPolicy` documents the attributes.
    """

    def scheduler(
        self, model: "stormvogel.Model"
    ) -> "Callable[[stormvogel.State], stormvogel.Action]":
        """Return this policy as a scheduler for stormvogel's simulations.

        Parameters
        ----------
        model : stormvogel.Model
            A result of `MDP.to_stormvogel`.

        Returns
        -------
        callable
            From a state to an action. With a horizon or memory, it treats its calls as the steps
            of a run, and starts a new run in the initial state.

        Raises
        ------
        ValueError
            If `model` is of another abstraction.
        """
        from abstraction.formats.schedulers import create_scheduler

        return create_scheduler(self, model)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `load` reads. It holds the prediction, but not the MDP.

        Parameters
        ----------
        path : str or path-like
        """
        from abstraction.formats.npz.policy import save_policy

        save_policy(self, path)

    def export(self, path: str | PathLike[str]) -> list[Path]:
        """Write the format that the suffix names: .json for UPPAAL Stratego, .csv for dtControl.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        list of Path
            The files that were written.

        Raises
        ------
        ValueError
            If the suffix is unknown, or the policy has memory.
        """
        from abstraction.formats import export_controller

        self.require_memoryless(f"export to {Path(path).name}")
        return export_controller(self, path)

    def _repr_html_(self) -> str:
        from abstraction.plotting.html import format_html_with_plot

        return format_html_with_plot(self)


def convert_to_policy(
    mdp: SparseMDP, policy: Any, progress: bool | None, batched: bool = False
) -> Policy:
    """Implement `MDP.tabulate`. `mdp` gains the labels of a property that `policy` is for."""
    # Neither package is imported to test for its types: stormpy may be missing, and both are slow.
    packages = {kind.__module__.partition(".")[0] for kind in type(policy).__mro__}
    if "stormvogel" in packages:
        from abstraction.formats.schedulers import convert_stormvogel_scheduler

        policy = convert_stormvogel_scheduler(mdp, policy)
    elif "stormpy" in packages:
        from abstraction.formats.storm import convert_storm_scheduler

        policy = convert_storm_scheduler(mdp, policy)
    if isinstance(policy, TabularPolicy) and policy.automaton is not None:
        from abstraction.checking.atoms import add_policy_labels

        mdp = add_policy_labels(mdp, policy)
    return convert_record(tabulate(mdp, policy, progress, batched=batched), Policy)
