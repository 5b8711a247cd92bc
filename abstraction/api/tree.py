"""`compress`, and the public class of its result."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from abstraction.compressing.bounded import compress_policy, compress_shield, find_exact_tree
from abstraction.compressing.tables import compress_exactly, compress_table, validate_compressible
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.states import StateSpace
from abstraction.model.tree import TreeController
from abstraction.partition.grid import Grid
from abstraction.simulation.compatibility import find_differences, require_same_dynamics
from abstraction.solving.shielding import compute_shield
from abstraction.utils.parallel import open_thread_pool
from abstraction.utils.progress import progress_bar
from abstraction.utils.records import convert_record
from abstraction.utils.validation import validate_instance, validate_int


class DecisionTree(TreeController):
    """A controller or a shield as a binary tree of threshold tests. `compress` returns one.

    Call it as `tree(observation)` or, if it has a horizon, `tree(observation, step)`. A tree with
    memory needs `tree.reset()` before each episode. The tree of a shield also has
    `allowed_actions` and `guard`, and works in `ShieldedEnv`.

    Attributes
    ----------
    n_leaves, depth : int
    variables, action_names : tuple of str
    horizon : int or None
    is_shield, has_memory : bool
    guarantee : SafetyGuarantee or None
        What is known about its safety.
    proved : bool
        Whether enclosures prove that guarantee.
    """

    @classmethod
    def from_table(cls, table: ArrayLike, grid: Grid) -> Self:
        """Learn the exact tree of a table.

        Parameters
        ----------
        table : array_like of int
            A value for each cell, in the shape `grid.shape`.
        grid : Grid

        Returns
        -------
        DecisionTree
            `tree(observation)` is the table's value in the nearest cell of `observation`.

        Raises
        ------
        TypeError
            If `table` does not hold integers, or `grid` is not a `Grid`.
        ValueError
            If the shapes differ, or the table is too large for the memory.
        """
        return convert_record(compress_table(table, grid), cls)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .npz file that `load` reads.

        Parameters
        ----------
        path : path-like
        """
        from abstraction.formats.npz.tree import save_tree

        save_tree(self, path)

    def export(self, path: str | PathLike[str]) -> list[Path]:
        """Write C99 (.c), Python (.py), Graphviz DOT (.dot) or a Stratego strategy (.json).

        Parameters
        ----------
        path : path-like
            The suffix selects the format. In C, the stem is the prefix of the function names.

        Returns
        -------
        list of pathlib.Path
            The written files.

        Raises
        ------
        ValueError
            If the suffix is unknown, or the format cannot express the tree.
        """
        from abstraction.formats import export_controller

        return export_controller(self, path)

    def _repr_html_(self) -> str:
        from abstraction.plotting.html import format_html_with_plot

        return format_html_with_plot(self)


def compress(
    controller: TabularPolicy | TabularShield,
    max_leaves: int | None = None,
    *,
    mdp: SparseMDP | None = None,
    shield: TabularShield | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> DecisionTree:
    """Convert a policy or a shield to a decision tree.

    Parameters
    ----------
    controller : Policy or Shield
    max_leaves : int, optional
        Without it the tree is exact. With it, the tree may lose return or allow fewer actions, but
        in every state that a run can reach it takes only actions that the shield allows.
    mdp : MDP, optional
        The abstraction that `controller` was computed on, by default `controller.mdp`. With
        `max_leaves`, a loaded policy needs it, and a loaded shield gets a better tree with it.
    shield : Shield, optional
        With `max_leaves`, the shield that a policy's tree obeys. By default, `shield(mdp)`.
    workers : int, optional
        The number of threads that compute that default. By default, one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default, in terminals and notebooks.

    Returns
    -------
    DecisionTree

    Raises
    ------
    TypeError
        If an argument has the wrong type.
    ValueError
        If no safe tree within `max_leaves` is found: the error's `n_leaves` is then the size of the
        smallest that was. Also if `mdp` is missing, or `mdp` or `shield` has other states.

    Examples
    --------
    >>> tree = compress(solve(abstract(env)), max_leaves=32)
    >>> tree.export("controller.c")
    """
    trees = find_trees(controller, max_leaves, mdp, shield, workers, progress)
    for note in trees[-1].notes:
        warnings.warn(note, stacklevel=2)
    return trees[-1]


def find_trees(
    controller: TabularPolicy | TabularShield,
    max_leaves: int | None,
    mdp: SparseMDP | None = None,
    shield: TabularShield | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> list[DecisionTree]:
    """Return smaller trees that the search found, and last the result of `compress`."""
    validate_compressible(controller)
    if shield is not None and (max_leaves is None or isinstance(controller, TabularShield)):
        raise ValueError("shield applies only to a policy with max_leaves")
    if mdp is not None:
        validate_instance("mdp", mdp, SparseMDP, "an MDP")
    if max_leaves is None:
        return [convert_record(compress_exactly(controller), DecisionTree)]
    max_leaves = validate_int("max_leaves", max_leaves, minimum=1)
    if mdp is None:
        mdp = controller.mdp
    if mdp is not None:
        require_same_states("mdp", mdp.states, controller.states)
    if isinstance(controller, TabularPolicy) and mdp is not None:
        shield = _get_shield(mdp, shield, workers)
    with progress_bar("compressing", None, "rounds", progress) as bar:
        if isinstance(controller, TabularShield):
            trees = compress_shield(controller, mdp, max_leaves, bar.update)
        elif mdp is not None and shield is not None:
            trees = compress_policy(controller, mdp, shield, max_leaves, bar.update)
        elif shield is None and (exact := find_exact_tree(controller, max_leaves)) is not None:
            trees = [exact]
        else:
            raise ValueError(
                f"max_leaves={max_leaves} needs the policy's MDP to keep the tree safe, and this "
                "policy has none, as after load or verify: pass mdp=load('mdp.npz') or --mdp FILE"
            )
    return [convert_record(tree, DecisionTree) for tree in trees]


def _get_shield(mdp: SparseMDP, shield: TabularShield | None, workers: int | None) -> TabularShield:
    if shield is None:
        with open_thread_pool(workers) as pool:
            return compute_shield(mdp, pool)
    validate_instance("shield", shield, TabularShield, "a Shield")
    require_same_states("shield", shield.states, mdp.states)
    return shield


def require_same_states(name: str, actual: StateSpace, expected: StateSpace) -> None:
    """Raise `ValueError` unless the states of the argument `name` are the controller's."""
    require_same_dynamics(find_differences(actual.source, expected.source), name)
    is_same = actual.grid == expected.grid and len(actual) == len(expected)
    if not is_same or (actual.find_states(expected) != range(len(actual))).any():
        raise ValueError(
            f"{name} has other states ({len(actual):,} on {actual.grid}) than the controller "
            f"({len(expected):,} on {expected.grid}): both must be from the same abstraction"
        )
