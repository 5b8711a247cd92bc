"""The exact tree of a policy, a shield or a table."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, islice

import numpy as np
from numpy.typing import ArrayLike

from abstraction.compressing.exact import learn_exact_tree
from abstraction.compressing.placement import convert_thresholds, isolate_start
from abstraction.compressing.state_axes import StateAxes
from abstraction.compressing.weighted import improve_tree
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import TabularShield
from abstraction.model.tree import TreeController
from abstraction.model.tree_features import create_features
from abstraction.model.tree_nodes import TreeNodes, build_interval_tree, join_trees
from abstraction.partition.grid import Grid
from abstraction.utils.memory import require_bytes
from abstraction.utils.validation import validate_instance

type Compressible = TabularPolicy | TabularShield

MAX_BATCH_CELLS = 2**24  # of the tables of consecutive steps that are learnt together
BYTES_PER_CELL = 48
MAX_UNMODELLED_CELLS = 2**22  # each takes a search for the nearest state
SPARSE_GRID_NOTE = (
    "The grid has {count:,} cells without a state. The tree equals the table in all states, but "
    "in those cells it need not act as the nearest state does."
)


def convert_to_tree(controller: Compressible | TreeController) -> TreeController:
    """Return `controller` if it is a tree, and otherwise its exact tree."""
    return controller if isinstance(controller, TreeController) else compress_exactly(controller)


def validate_compressible(controller: object) -> None:
    """Raise `TypeError` unless `controller` is a policy or a shield."""
    if not isinstance(controller, TabularPolicy | TabularShield):
        raise TypeError(
            f"controller must be a Policy or a Shield, got {type(controller).__name__}: "
            "mdp.tabulate(controller) converts any other controller to a Policy"
        )


def compress_table(table: ArrayLike, grid: Grid) -> TreeController:
    """Return the tree that gives `table`'s entry for the cell of every observation."""
    validate_instance("grid", grid, Grid, "a Grid")
    array = np.asarray(table)
    if array.dtype.kind not in "biu":
        raise TypeError(f"table must hold integers, got dtype {array.dtype}")
    if array.shape != grid.shape:
        raise ValueError(f"table must have the grid's shape {grid.shape}, got {array.shape}")
    if array.max() > np.iinfo(np.int64).max:
        raise ValueError(f"table must hold values that fit in an int64, got {array.max()}")
    require_bytes(grid.n_cells * BYTES_PER_CELL, f"a tree on the grid {grid}", "use fewer cells")
    values = np.unique(array)
    nodes = learn_exact_tree(np.searchsorted(values, array))
    variables = TreeController(nodes, values, grid).variables
    nodes = convert_thresholds(nodes, grid, create_features(grid, variables, None))
    return TreeController(nodes, values.astype(np.int64), grid)


def compress_exactly(controller: Compressible, effort: float = 1.0) -> TreeController:
    """Return a tree that equals `controller`. An `effort` of 0 selects the fastest search."""
    validate_compressible(controller)
    learner = _ExactLearner(StateAxes(controller.states), effort)
    if isinstance(controller, TabularShield):
        action_sets, values = find_distinct_rows(controller.allowed)
        tree = create_tree(controller, learner.learn([values], 1), action_sets)
    else:
        tables = split_by_memory(controller)
        subtrees = [
            learner.learn(
                islice(table.iter_actions(), table.horizon or 1), count_tables(controller)
            )
            for table in tables
        ]
        thresholds = np.arange(len(tables) - 1) + 0.5
        tree = create_tree(
            controller, join_trees(learner.axes.features.memory, thresholds, subtrees)
        )
    return replace(tree, notes=learner.notes)


def create_tree(
    controller: Compressible, nodes: TreeNodes, action_sets: np.ndarray | None = None
) -> TreeController:
    """Return `nodes` as a tree for `controller`. A leaf is an action, or a row of `action_sets`."""
    states = controller.states
    tree = TreeController(
        nodes=nodes.simplify(),
        leaf_actions=np.arange(len(states.source.actions), dtype=np.int64),
        grid=states.grid,
        states=states,
        guarantee=controller.guarantee,
    )
    if isinstance(controller, TabularShield):
        assert action_sets is not None
        actions = action_sets.argmax(axis=1).astype(np.int64)
        return replace(tree, leaf_actions=actions, action_sets=action_sets, shield=controller)
    automaton = controller.automaton if controller.has_memory else None
    return replace(
        tree, horizon=controller.horizon, property=controller.property, automaton=automaton
    )


def split_by_memory(policy: TabularPolicy) -> list[TabularPolicy]:
    """Return a table for each automaton state, with a horizon that ends after its last change."""
    tables = [policy]
    if policy.has_memory:
        tables = [policy.get_memoryless(memory) for memory in range(len(policy.actions))]
    return [
        replace(table, horizon=table.switches and int(table.switches.steps.max(initial=0)) + 1)
        for table in tables
    ]


def count_tables(policy: TabularPolicy) -> int:
    """Return the number of pairs of an automaton state and a step that `policy` tells apart."""
    step_count = 1 if policy.switches is None else policy.switches.steps.max(initial=0) + 1
    return int(step_count) * (len(policy.actions) if policy.has_memory else 1)


def find_distinct_rows(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of a Boolean matrix, and the index among them of each row."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view("u1" if packed.shape[1] == 1 else f"V{packed.shape[1]}").ravel()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return masks[firsts], inverse


class _ExactLearner:
    def __init__(self, axes: StateAxes, effort: float) -> None:
        self.axes = axes
        self.effort = effort
        states = axes.states
        self.notes: tuple[str, ...] = ()
        self.state_table: np.ndarray | None = None
        unmodelled_count = states.grid.n_cells - len(states)
        if unmodelled_count > MAX_UNMODELLED_CELLS:
            self.notes = (SPARSE_GRID_NOTE.format(count=unmodelled_count),)
        else:
            subject = f"a tree on the grid {states.grid}"
            require_bytes(math.prod(axes.shape) * BYTES_PER_CELL, subject, "use fewer cells")
            self.state_table = axes.tabulate_states()

    def learn(self, values_by_step: Iterable[np.ndarray], table_count: int) -> TreeNodes:
        """Return the tree for the states' values at each step. `table_count` share the effort."""
        states = self.axes.states
        features = self.axes.features
        size = len(states) if self.state_table is None else self.state_table.size
        share = self.effort * min(MAX_BATCH_CELLS / (size * table_count), 1)
        subtrees = []
        first_steps = []
        for batch in batched(_iter_changes(values_by_step), max(MAX_BATCH_CELLS // size, 1)):
            steps = np.array([step for step, _ in batch])
            values = np.stack([values for _, values in batch], axis=1)
            nodes = self.axes.convert(self._learn_batch(values, share), [(features.step, steps)])
            if states.start_state is not None:
                start_tree = build_interval_tree(features.step, steps[1:] - 0.5)
                start_tree = start_tree.map_leaves(values[states.start_state]).simplify()
                nodes = isolate_start(nodes, states, features, start_tree)
            subtrees.append(nodes)
            first_steps.append(steps[0])
        return join_trees(features.step, np.array(first_steps[1:]) - 0.5, subtrees)

    def _learn_batch(self, values: np.ndarray, share: float) -> TreeNodes:
        """Return the tree over the state axes and one more, for (states, steps) `values`."""
        if self.state_table is not None:
            return learn_exact_tree(values[self.state_table], share)
        located = self.axes.find_located_states()
        points = self.axes.get_points(located, values.shape[1:])
        losses = np.full((values[located].size, values.max() + 1), np.inf)
        losses[np.arange(len(losses)), values[located].T.ravel()] = 0
        points = points.reshape(len(losses), -1)
        return improve_tree(TreeNodes.from_leaf(0), points, losses, 1, 1.0, 0.0)[0]


def _iter_changes(values_by_step: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (step, values) for each step at which the values change."""
    previous = None
    for step, values in enumerate(values_by_step):
        if previous is None or not np.array_equal(values, previous):
            previous = values.astype(np.int32)
            yield step, previous
