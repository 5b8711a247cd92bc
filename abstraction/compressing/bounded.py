"""Safe trees within a limit on the leaves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from abstraction.compressing.placement import get_start_box, isolate_start
from abstraction.compressing.problems import (
    Layers,
    create_policy_problem,
    create_shield_problem,
    find_possible_states,
)
from abstraction.compressing.search import Candidate, SearchProblem, TreeSearch
from abstraction.compressing.state_axes import StateAxes
from abstraction.compressing.tables import Compressible, compress_exactly, count_tables, create_tree
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.tree import TreeController
from abstraction.model.tree_nodes import TreeNodes

MAX_EXACT_ENTRIES = 2**23  # of a table whose exact tree is tried first
FORBIDDEN_ACTION_NOTE = (
    "The policy takes actions that the shield forbids, and the tree does not, which can lower its "
    "value. A shield(mdp, risk=..., horizon=...) with a larger risk allows more actions: pass it "
    "as shield= or --shield."
)
LOST_PROOF_NOTE = (
    "The policy's safety is proved, but the tree obeys a stationary shield that is not. Without "
    "max_leaves, the tree keeps the proof."
)


class LeafLimitError(ValueError):
    """No safe tree within `max_leaves` was found. One with `n_leaves` leaves was."""

    def __init__(self, max_leaves: int, n_leaves: int) -> None:
        super().__init__(max_leaves, n_leaves)
        self.max_leaves = max_leaves
        self.n_leaves = n_leaves

    def __str__(self) -> str:
        return (
            f"no safe tree was found with max_leaves={self.max_leaves}: the smallest that was "
            f"found has {self.n_leaves} leaves"
        )


def find_exact_tree(controller: Compressible, max_leaves: int) -> TreeController | None:
    """Return the exact tree if it is quick to find and has at most `max_leaves` leaves."""
    layer_count = count_tables(controller) if isinstance(controller, TabularPolicy) else 1
    if len(controller.states) * layer_count > MAX_EXACT_ENTRIES:
        return None
    tree = compress_exactly(controller, effort=0)
    if tree.n_leaves <= 2 * max_leaves:
        tree = min(compress_exactly(controller), tree, key=lambda each: each.n_leaves)
    return tree if tree.n_leaves <= max_leaves else None


def compress_policy(
    policy: TabularPolicy,
    mdp: SparseMDP,
    shield: TabularShield,
    max_leaves: int,
    progress_callback: Callable[[int], object],
) -> list[TreeController]:
    """Return trees that take only actions of `shield` wherever a run of `mdp` can go.

    They are ordered by size, and each has a better value on `mdp` than those before it.
    Raises `LeafLimitError` if none has at most `max_leaves` leaves.
    """
    _require_enclosed_transitions(shield, mdp)
    taken = np.zeros_like(shield.allowed)
    taken[np.arange(mdp.n_states), policy.actions] = True
    if (schedule := policy.switches) is not None:
        taken[schedule.get_entry_states() % mdp.n_states, schedule.actions] = True
    reachable = find_possible_states(mdp, taken)
    obeys_shield = not (taken & ~shield.allowed)[reachable].any()
    if obeys_shield and (exact := find_exact_tree(policy, max_leaves)) is not None:
        return [exact if exact.proved else replace(exact, guarantee=shield.guarantee)]
    notes: tuple[str, ...] = () if obeys_shield or policy.horizon else (FORBIDDEN_ACTION_NOTE,)
    if policy.proved and not shield.proved:
        notes = (LOST_PROOF_NOTE,)
    axes = _create_axes(shield)
    states = np.flatnonzero(find_possible_states(mdp, shield.allowed))
    layers = Layers.from_policy(policy, len(states))
    problem = create_policy_problem(policy, mdp, shield, states, axes, layers)
    other_axes = [(axes.features.memory, layers.memories), (axes.features.step, layers.first_steps)]
    return [
        replace(
            create_tree(policy, nodes),
            guarantee=shield.guarantee,
            notes=notes,
        )
        for nodes, _ in _search(problem, axes, other_axes, max_leaves, progress_callback)
    ]


def compress_shield(
    shield: TabularShield,
    mdp: SparseMDP | None,
    max_leaves: int,
    progress_callback: Callable[[int], object],
) -> list[TreeController]:
    """Return trees that allow a subset of `shield`'s actions wherever a run can go.

    They are ordered by size, and each is more permissive than those before it.
    Raises `LeafLimitError` if none has at most `max_leaves` leaves.
    """
    if (exact := find_exact_tree(shield, max_leaves)) is not None:
        return [exact]
    if mdp is not None:
        _require_enclosed_transitions(shield, mdp)
    axes = _create_axes(shield)
    states, action_sets, problem = create_shield_problem(shield, mdp, axes)
    all_states = np.arange(len(shield.states))
    points = axes.get_points(all_states, ())[0].T
    trees = []
    for nodes, candidate in _search(problem, axes, [], max_leaves, progress_callback):
        allowed = action_sets[candidate.nodes.evaluate(points).astype(np.intp)]
        allowed[states[problem.fixed]] = action_sets[problem.best_options[0, problem.fixed]]
        is_covered = shield.states.is_sink.copy()
        allowed[is_covered] = shield.allowed[is_covered]
        is_covered[states[candidate.reachable]] = True
        keeps_fallback = allowed[all_states, shield.fallback]
        restricted = replace(
            shield,
            allowed=allowed,
            sure=shield.sure & is_covered,
            fallback=np.where(keeps_fallback, shield.fallback, allowed.argmax(axis=1).astype("i4")),
        )
        trees.append(create_tree(restricted, nodes, action_sets))
    return trees


def _create_axes(shield: TabularShield) -> StateAxes:
    """Return the axes of the search. A tree that keeps a proof does not test labels.

    An observation can have a combination of labels that no sample had, and so no state. A test of
    a label would send it to a leaf that no state of its cell constrains.
    """
    return StateAxes(shield.states, has_label_axes=shield.guarantee.basis != "enclosures")


def _require_enclosed_transitions(shield: TabularShield, mdp: SparseMDP) -> None:
    """A proof carries over only if the reachable states come from enclosures too."""
    is_enclosed = mdp.proved and mdp.possible_starts is not None
    if shield.guarantee.basis == "enclosures" and not is_enclosed:
        raise ValueError(
            "the shield rests on enclosures, but mdp has only sampled transitions, which can miss "
            "reachable states: pass an MDP with mdp.proved, or compress without max_leaves"
        )


def _search(
    problem: SearchProblem,
    axes: StateAxes,
    other_axes: list[tuple[int, np.ndarray]],
    max_leaves: int,
    progress_callback: Callable[[int], object],
) -> list[tuple[TreeNodes, Candidate]]:
    """Return the Pareto front of size and score, each with its tree over the features."""
    reserved_leaves = 0
    if problem.fixed.any():  # the start state, whose box takes two tests of each feature
        layer_count = len(problem.points)
        reserved_leaves = 2 * len(get_start_box(axes.states, axes.features)) * layer_count
        reserved_leaves <<= len(axes.dividing_labels)
    search = TreeSearch(problem, progress_callback)
    candidates, sufficient_leaves = search.find_trees(max_leaves - reserved_leaves)
    if not candidates:
        raise LeafLimitError(max_leaves, sufficient_leaves + reserved_leaves)
    front: list[tuple[TreeNodes, Candidate]] = []
    for candidate in sorted(candidates, key=lambda each: (each.nodes.n_leaves, -each.score)):
        if front and candidate.score <= front[-1][1].score:
            continue
        nodes = axes.convert(candidate.nodes, other_axes)
        for option in problem.best_options[0, problem.fixed]:
            nodes = isolate_start(nodes, axes.states, axes.features, TreeNodes.from_leaf(option))
        front.append((nodes, candidate))
    return front
