"""`MDP`: the public class of an abstraction."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from abstraction.api.policy import Policy, convert_to_policy
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.labels import LabelDefinitions
from abstraction.model.mdp import SparseMDP
from abstraction.results.check import CheckResult
from abstraction.utils.records import convert_record

if TYPE_CHECKING:
    import stormvogel

    from abstraction.adapters.dynamics_env import EnvLike


class MDP(SparseMDP):
    """A finite MDP whose states are the cells of a grid. `abstract` and `load` return one.

    `SparseMDP` documents its arrays.
    """

    def bounds_of(self, state: "int | stormvogel.State") -> dict[str, tuple[float, float]] | None:
        """Return the bounds of a state's cell.

        Parameters
        ----------
        state : int or stormvogel.State
            An index, or a state of a model from `to_stormvogel`.

        Returns
        -------
        dict of str to (float, float), or None
            The bounds on each axis. None for a terminal state, and for an `init` that stands for
            several starts.

        Raises
        ------
        ValueError
            If `state` is not a state of this MDP.
        """
        from abstraction.formats.paths import get_state_bounds

        return get_state_bounds(self, state)

    def observations_of(self, path: "stormvogel.Path") -> np.ndarray:
        """Return the centres of the cells on a simulated path.

        Parameters
        ----------
        path : stormvogel.Path
            A path of a model from `to_stormvogel`.

        Returns
        -------
        ndarray of shape (steps, variables)
            It begins with the start. A terminal state has no centre, and is omitted.

        Raises
        ------
        TypeError
            If `path` is not a path.
        ValueError
            If it is a path of another abstraction.
        """
        from abstraction.formats.paths import get_path_observations

        return get_path_observations(self, path)

    def with_labels(self, labels: LabelDefinitions, env: "EnvLike | None" = None) -> "MDP":
        """Return the MDP that `abstract` gives with these labels added.

        A label can hold on part of a cell and on the last observation of an episode, so the
        environment is sampled again, and the result can have more states.

        Parameters
        ----------
        labels : mapping
            For each name, text such as ``"x > 8"``, or a function of a batch of observations such
            as ``lambda obs: obs[..., 0] > 8``. It replaces a label of the same name.
        env : gymnasium.Env, optional
            The abstracted environment. It is needed only if the MDP was loaded or unpickled, and
            the environment is not registered with Gymnasium.

        Returns
        -------
        MDP

        Raises
        ------
        TypeError
            If a label is neither text nor a function.
        ValueError
            If a label is invalid, the environment is missing or differs from the abstracted one,
            or the MDP is an induced chain.
        """
        from abstraction.building.relabelling import relabel

        return convert_record(relabel(self, labels, env), MDP)

    def tabulate(
        self, policy: object, *, batched: bool = False, progress: bool | None = None
    ) -> Policy:
        """Convert a policy to a table on this MDP, which has a prediction and runs compiled.

        Parameters
        ----------
        policy : Policy, Controller, callable, or a scheduler of stormvogel or Storm
            A controller or function is evaluated at the centre of each cell.
        batched : bool, default False
            Whether the function takes a batch of observations, and returns an action for each.
        progress : bool, optional
            Whether to show a progress bar: by default, in a terminal.

        Returns
        -------
        Policy

        Raises
        ------
        TypeError
            If `policy` is none of those.
        ValueError
            If it is for another environment, or takes an unavailable action in a reachable state.
        """
        return convert_to_policy(self, policy, progress, batched)

    def induced(
        self, policy: object, *, batched: bool = False, progress: bool | None = None
    ) -> "MDP":
        """Return the Markov chain that a policy induces.

        Parameters
        ----------
        policy, batched, progress
            As for `tabulate`, which also lists the errors.

        Returns
        -------
        MDP
            It has one action. A horizon or the policy's memory adds a variable.
        """
        from abstraction.transforms.induced import induce_chain

        table = self.tabulate(policy, batched=batched, progress=progress)
        return convert_record(induce_chain(self, table), MDP)

    def check(self, property: str) -> CheckResult:
        """Check a property on the abstraction.

        Parameters
        ----------
        property : str
            In PRISM's syntax, such as ``Pmax=? [F<=6 "goal"]``. An atom is a label, or a
            comparison on the environment's variables.

        Returns
        -------
        CheckResult

        Raises
        ------
        ValueError
            If the property is malformed, names an unknown label, or cannot be checked.
        ImportError
            If it needs Storm, which is not installed.
        """
        from abstraction.checking.checker import check_property

        result = check_property(self, property)
        create_policy = result.create_policy
        if create_policy is None:
            return result

        def create_public_policy() -> Policy | None:
            policy = create_policy()
            return None if policy is None else convert_record(policy, Policy)

        return replace(result, create_policy=create_public_policy)

    def export(
        self,
        path: str | PathLike[str],
        confidence: float | None = None,
        complete_support: bool = False,
    ) -> list[Path]:
        """Write the MDP for another tool. No file is replaced until all are written.

        Parameters
        ----------
        path : path-like
            Its suffix selects the format: .umb, .drn, .tra or .npz.
        confidence : float, optional
            If given, the interval MDP of `to_intervals` is written.
        complete_support : bool, default False
            As for `to_intervals`.

        Returns
        -------
        list of Path
            The files written.

        Raises
        ------
        ValueError
            If the suffix is unknown, the format cannot represent the model, or the model does not
            fit in memory or on the disk.
        OSError
            If a file cannot be written.
        """
        from abstraction.formats import get_model_writer

        write = get_model_writer(path)
        if confidence is not None:
            return write(self.to_intervals(confidence, complete_support), Path(path))
        if complete_support:
            raise ValueError("complete_support applies only to intervals: pass a confidence too")
        return write(self, Path(path))

    def to_intervals(self, confidence: float = 0.95, complete_support: bool = False) -> IntervalMDP:
        """Return confidence intervals on the probabilities of an MDP from rollouts.

        Parameters
        ----------
        confidence : float, default 0.95
            The probability with which all the intervals hold at once.
        complete_support : bool, default False
            Whether to assume that every possible successor was observed. Otherwise the others
            count as `outside`, with a lower bound of 0, which PRISM does not accept.

        Returns
        -------
        IntervalMDP
            Its `assumption` states when `confidence` holds.

        Raises
        ------
        ValueError
            If the MDP has no `counts`, or `confidence` is not strictly between 0 and 1.
        """
        from abstraction.transforms.intervals import compute_interval_mdp

        return compute_interval_mdp(self, confidence, complete_support)

    def to_stormpy(self) -> Any:
        """Convert the MDP for stormpy.

        Returns
        -------
        stormpy sparse model
            Its state i is state i here, and several starts add one `init` state. It has the reward
            models "reward", "cost" and "gain".

        Raises
        ------
        ImportError
            If stormpy is not installed.
        ValueError
            If the model does not fit in memory.
        """
        from abstraction.formats.storm import to_stormpy

        return to_stormpy(self)

    def to_stormvogel(
        self, reward: Literal["reward", "cost", "gain"] = "reward"
    ) -> "stormvogel.Model":
        """Convert the states that the start can reach for stormvogel.

        Parameters
        ----------
        reward : {"reward", "cost", "gain"}
            The model's reward: the environment's own, or its negative or positive part.

        Returns
        -------
        stormvogel.Model

        Raises
        ------
        ValueError
            If `reward` is unknown, or the model is too large.
        """
        from abstraction.formats.stormvogel import to_stormvogel

        return to_stormvogel(self, reward)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `load` reads. Labels keep their text, but not a Python function.

        Parameters
        ----------
        path : path-like

        Raises
        ------
        ValueError
            If `path` has the suffix of an export format.
        OSError
            If the file cannot be written.
        """
        from abstraction.formats.npz.mdp import save_mdp

        save_mdp(self, path)

    def _repr_html_(self) -> str:
        from abstraction.utils.tables import format_html_table

        rows = [("axis", "from", "to", "unit", "cells")]
        rows += [
            (a.name, f"{a.low:g}", f"{a.high:g}", a.unit, f"{a.cells:,}") for a in self.grid.axes
        ]
        names = f"Actions: {', '.join(self.source.actions)}", f"Labels: {', '.join(self.labels)}"
        return format_html_table(rows, [repr(self)], names)
