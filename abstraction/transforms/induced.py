"""The Markov chain that a policy induces, as an MDP with one action."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.model.monitoring import get_state_letters
from abstraction.model.policy import TabularPolicy
from abstraction.model.states import StateSpace
from abstraction.partition.axis import Axis
from abstraction.partition.coordinates import Angles, Coordinates
from abstraction.partition.grid import Grid
from abstraction.utils import memory
from abstraction.utils.csr import select_csr_rows
from abstraction.utils.names import make_unique_name

ONE_ACTION: dict[str, Any] = {"actions": ("policy",), "action_values": None, "fingerprint": None}
# What describes how the MDP was built, or all its actions, does not apply to a chain.
DERIVED_MDP: dict[str, Any] = {"settings": None, "counts": None, "start_counts": None}
BYTES_PER_TRANSITION = 56  # at the peak
BYTES_PER_STATE = 96


def induce_chain(mdp: SparseMDP, policy: TabularPolicy) -> SparseMDP:
    """Build the Markov chain of a policy.

    Parameters
    ----------
    mdp : SparseMDP
    policy : TabularPolicy
        A result of `tabulate`. If it has an MDP of its own, that replaces `mdp`: it has the
        labels of the policy's property.

    Returns
    -------
    SparseMDP
        For a stationary policy it has the states of the MDP. Otherwise it has the reachable
        combinations of a state, a step and an automaton state, the last two as further variables.

    Raises
    ------
    TooLargeError
        If the chain does not fit in memory.
    """
    mdp = policy.mdp or mdp
    if policy.horizon is not None or policy.has_memory:
        return _Unrolling(mdp, policy).build_chain()
    choices = np.arange(mdp.n_states) * mdp.n_actions + policy.actions
    indptr, entries = select_csr_rows(mdp.indptr, choices)
    return replace(
        mdp,
        states=replace(mdp.states, source=replace(mdp.source, **ONE_ACTION)),
        indptr=indptr,
        successors=mdp.successors[entries],
        probabilities=mdp.probabilities[entries],
        rewards=mdp.rewards[entries],
        allowed=~mdp.states.is_sink[:, None],
        **DERIVED_MDP,
    )


def iter_reachable_choices(mdp: SparseMDP, policy: TabularPolicy) -> Iterator[np.ndarray]:
    """Yield, in several parts, the choices of `mdp` that episodes under `policy` can take."""
    return (choices for _, choices in _Unrolling(mdp, policy).iter_phases())


class _Unrolling:
    """Explores the pairs ``automaton_state * n_states + state`` that a policy reaches.

    Phase t is step t. A policy with a horizon ends in the last phase, and any other stays in it.
    """

    def __init__(self, mdp: SparseMDP, policy: TabularPolicy) -> None:
        self.mdp = mdp
        self.policy = policy
        self.automaton = policy.automaton if policy.has_memory else None
        self.letters = get_state_letters(mdp, self.automaton) if self.automaton else None
        self.last_step = policy.horizon or (self.automaton and self.automaton.horizon) or 0
        self.start_states = np.flatnonzero(mdp.start)
        self.start_pairs = self._enter_states(
            np.zeros_like(self.start_states), self.start_states, 0
        )

    def iter_phases(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the running pairs of each phase in increasing order, and their choices."""
        pairs = self._select_running(self.start_pairs)
        tables = self.policy.iter_actions()
        for step, table in enumerate(islice(tables, self.last_step)):
            if not len(pairs):
                return
            choices = self._get_choices(pairs, table)
            yield pairs, choices
            pairs = self._select_running(self._expand(pairs, choices, step)[2])
        if self.policy.horizon is not None:
            yield pairs, pairs[:0]
            return
        table = next(tables)
        is_reached = np.zeros(table.size, bool)
        while len(pairs):
            is_reached[pairs] = True
            successors = self._expand(pairs, self._get_choices(pairs, table), self.last_step)[2]
            pairs = self._select_running(successors[~is_reached[successors]])
        pairs = np.flatnonzero(is_reached)
        yield pairs, self._get_choices(pairs, table)

    def build_chain(self) -> SparseMDP:
        """Number the terminal states first, and then the pairs phase by phase."""
        mdp = self.mdp
        phases = self._collect_phases()
        terminal_states = np.flatnonzero(mdp.states.is_sink)
        parts = [terminal_states, *(pairs for pairs, _ in phases)]
        offsets = np.cumsum([len(part) for part in parts])
        indices = np.zeros(self.policy.actions.shape, np.int32)
        indices[..., terminal_states] = np.arange(len(terminal_states))
        indices = indices.ravel()

        def number_phase(step: int) -> None:
            if step < len(phases):
                indices[phases[step][0]] = np.arange(offsets[step], offsets[step + 1])

        number_phase(0)
        start = np.bincount(indices[self.start_pairs], mdp.start[self.start_states], offsets[-1])
        rows = [_create_certain_rows(indices[terminal_states])]
        for step, (pairs, choices) in enumerate(phases):
            if step == self.policy.horizon:
                rows.append(
                    _create_certain_rows(np.full(len(pairs), indices[mdp.states.sinks["done"]]))
                )
            else:
                number_phase(step + 1)
                lengths, entries, targets = self._expand(pairs, choices, step)
                rows.append(
                    (lengths, indices[targets], mdp.probabilities[entries], mdp.rewards[entries])
                )
        lengths, successors, probabilities, rewards = map(np.concatenate, zip(*rows, strict=True))

        automaton_states, states = np.divmod(np.concatenate(parts), mdp.n_states)
        variables = {}
        if self.last_step:
            steps = np.repeat(np.arange(-1, len(phases)), [len(part) for part in parts])
            variables["step"] = (steps.clip(0), self.last_step + 1)
        if self.automaton:
            variables["memory"] = (automaton_states, self.automaton.n_states)
        return SparseMDP(
            _add_variables(mdp.states, states, variables, int(start.argmax())),
            np.r_[0, np.cumsum(lengths)],
            successors,
            probabilities,
            rewards,
            start,
            ~mdp.states.is_sink[states, None],
            {name: mask[states] for name, mask in mdp.labels.items()},
            mdp.n_samples,
            mdp.exact,
        )

    def _collect_phases(self) -> list[tuple[np.ndarray, np.ndarray]]:
        available_bytes = min(memory.get_available_bytes(), 2**31 * BYTES_PER_STATE)
        phases = []
        size = 0
        for step, (pairs, choices) in enumerate(self.iter_phases()):
            phases.append((pairs, choices))
            transition_count = (self.mdp.indptr[choices + 1] - self.mdp.indptr[choices]).sum()
            size += len(pairs) * BYTES_PER_STATE + transition_count * BYTES_PER_TRANSITION
            subject = f"the first {step + 1:,} of the chain's {max(self.last_step, 1):,} steps"
            advice = "use a stationary policy or a coarser grid"
            memory.require_bytes(size, subject, advice, available_bytes)
        return phases

    def _get_choices(self, pairs: np.ndarray, table: np.ndarray) -> np.ndarray:
        return pairs % self.mdp.n_states * self.mdp.n_actions + table.ravel()[pairs]

    def _expand(
        self, pairs: np.ndarray, choices: np.ndarray, step: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the number of positive transitions of each choice, their indices and targets."""
        offsets, entries = select_csr_rows(self.mdp.indptr, choices)
        is_positive = self.mdp.probabilities[entries] > 0
        lengths = np.diff(np.r_[0, np.cumsum(is_positive)][offsets])
        entries = entries[is_positive]
        automaton_states = np.repeat(pairs // self.mdp.n_states, lengths)
        return (
            lengths,
            entries,
            self._enter_states(automaton_states, self.mdp.successors[entries], step + 1),
        )

    def _enter_states(
        self, automaton_states: np.ndarray, states: np.ndarray, step: int
    ) -> np.ndarray:
        if self.automaton is None or self.letters is None:
            return states
        successors = self.automaton.step(automaton_states, self.letters[states], step)
        return successors * np.int64(self.mdp.n_states) + states

    def _select_running(self, pairs: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.policy.actions.shape, bool)
        mask.ravel()[pairs] = True
        return np.flatnonzero(mask & ~self.mdp.states.is_sink)


def _create_certain_rows(targets: np.ndarray) -> tuple[np.ndarray, ...]:
    count = len(targets)
    return np.ones(count, np.int64), targets, np.ones(count), np.zeros(count)


def _add_variables(
    space: StateSpace,
    states: np.ndarray,
    variables: dict[str, tuple[np.ndarray, int]],
    start_index: int,
) -> StateSpace:
    """Return `states` of `space` on a grid with more axes: name to (values, count of values)."""
    source = space.source
    names = [make_unique_name(name, (*source.variables, *space.grid.names)) for name in variables]
    cells = space.cells[states]
    axes = list(space.grid.axes)
    for name, (values, count) in zip(names, variables.values(), strict=True):
        cells = cells * count + values
        axes.append(Axis.lattice(name, 0, count - 1))
    coordinates = space.grid.coordinates
    if isinstance(coordinates, Angles):
        coordinates = replace(coordinates, n_variables=coordinates.n_variables + len(names))
    elif isinstance(coordinates, Coordinates):
        coordinates = Coordinates(
            " and ".join([coordinates.name, *names]),
            _keep_last_rows(coordinates.forward, len(names)),
            _keep_last_rows(coordinates.inverse, len(names)),
        )
    source = replace(
        source,
        variables=(*source.variables, *names),
        units=(*source.units, *[""] * len(names)),
        shape=None,
        structure=None,
        factors=(),
        dtype=source.dtype if np.dtype(source.dtype).itemsize >= 4 else "float64",  # holds a step
        **ONE_ACTION,
    )
    start_point = space.start_point
    if start_point is not None:
        start_point = np.r_[start_point, [values[start_index] for values, _ in variables.values()]]
    return space.lift(states, cells, Grid(axes, coordinates), source, start_point)


def _keep_last_rows(
    transform: Callable[[np.ndarray], np.ndarray], count: int
) -> Callable[[np.ndarray], np.ndarray]:
    return lambda points: np.vstack([transform(points[:-count]), points[-count:]])
