"""Bounds on one grid: value iteration over the steps, and the result."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from abstraction.results.bounds import StopReason
from abstraction.verifying import events
from abstraction.verifying.additive import AdditiveTransitions
from abstraction.verifying.backup import RobustBackup, Values, build_continuation
from abstraction.verifying.convolution import EPSILON
from abstraction.verifying.fixed_point import iterate_bounds
from abstraction.verifying.means import NotAdditiveError
from abstraction.verifying.noise_boxes import NoiseBoxTransitions, enclose_start
from abstraction.verifying.product import EventRules, Memory, Specification, list_layers
from abstraction.verifying.successor_sets import SuccessorSets
from abstraction.verifying.system import System, TaskRunner
from abstraction.verifying.transitions import Transitions
from abstraction.verifying.value_range import ValueRange

type Switch = tuple[int, np.ndarray, np.ndarray]  # a step, the cells that switch, their actions


@dataclass
class ActionLog:
    """The chosen actions for each state of the property's automaton, recorded from the last step.

    Attributes
    ----------
    actions : dict of int to ndarray of shape (cells,)
        The actions of the earliest step so far.
    switches : dict of int to list
        The changes at later steps, by descending step.
    """

    actions: dict[int, np.ndarray] = field(default_factory=dict)
    switches: dict[int, list[Switch]] = field(default_factory=lambda: defaultdict(list))

    def record(self, state: int, step: int, actions: np.ndarray) -> None:
        """Record the actions of `step`, which precedes all steps recorded for `state`."""
        if state in self.actions:
            cells = np.flatnonzero(actions != self.actions[state]).astype(np.int32)
            self.switches[state].append((step + 1, cells, self.actions[state][cells]))
        self.actions[state] = actions


@dataclass(frozen=True, eq=False)
class Solution:
    """Bounds on the value of every cell at step 0.

    Attributes
    ----------
    system : System
    specification : Specification
    start : tuple
        The result of `enclose_start`.
    values : mapping of Memory to ndarray of shape (2, cells), or None
        None if the computation did not finish, so that only the range of the value is known.
    action_log : ActionLog
    method : str
    noise_level : int
    may_leave_grid : bool
        Whether some cell has a step out of the grid that leaves the value undecided.
    may_continue_unsafe : bool
        Whether an episode may go on from an unsafe observation.
    stop_reason : {"finished", "timeout", "sweeps"}
    """

    system: System
    specification: Specification
    start: tuple[SuccessorSets, np.ndarray]
    values: Values | None = None
    action_log: ActionLog = field(default_factory=ActionLog)
    method: str = "none"
    noise_level: int = 0
    may_leave_grid: bool = False
    may_continue_unsafe: bool = False
    stop_reason: StopReason = "timeout"

    @cached_property
    def start_bounds(self) -> tuple[float, float]:
        """The lower and the upper bound for the start distribution."""
        lower, upper = self._bound_sets(*self.start)
        return float(lower[0]), float(upper[0])

    @property
    def width(self) -> float:
        """The upper less the lower bound for the start distribution."""
        return self.start_bounds[1] - self.start_bounds[0]

    def bound_observations(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds for episodes that start at `observations`, of shape (variables, n)."""
        system = self.system
        points = np.ascontiguousarray(observations.astype(system.dtype), np.float64)
        cells, is_inside = system.locate_observations(points)
        may_be_safe, must_be_safe = system.observation_dynamics.enclose_is_safe(points, points)
        codes = (
            may_be_safe * events.RUNNING
            | ~must_be_safe * events.UNSAFE_NONTERMINAL
            | np.where(is_inside, events.INSIDE, events.OUTSIDE)
            | events.encode_atoms(system.atoms, points, points)
        )
        codes, event_indices = np.unique(codes, return_inverse=True)
        count = len(cells)
        boxes = np.stack([cells, np.zeros_like(cells)], axis=1)
        targets = np.arange(count, dtype=np.int32)
        successor_sets = SuccessorSets(
            np.arange(count + 1), targets, np.ones(count), boxes, event_indices, EPSILON
        )
        return self._bound_sets(successor_sets, codes)

    def _bound_sets(
        self, successor_sets: SuccessorSets, codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rule = EventRules(self.specification, codes).get_rule(Memory(), 0)
        if self.values is None:
            is_undecided = rule.may_be_unknown | (rule.set_indices >= 0)
            no_sets = np.full(len(codes), -1)
            rule = rule._replace(may_be_unknown=is_undecided, memory_sets=[], set_indices=no_sets)
        value_range = ValueRange(self.system, self.specification.reward_steps, starts_in_grid=False)
        continuation = build_continuation(
            rule, self.values or {}, partial(value_range.get_signed_bounds, 0)
        )
        lower, negated_upper = successor_sets.bound_values(self.system.grid.shape, continuation)
        return lower + 0.0, 0.0 - negated_upper


def create_trivial_solution(system: System, specification: Specification) -> Solution:
    """Return the bounds that follow from the first observation alone."""
    return Solution(system, specification, enclose_start(system))


def solve_bounds(
    trivial: Solution, runner: TaskRunner, noise_level: int = 0, tolerance: float | None = None
) -> Solution:
    """Bound the value of each cell.

    Parameters
    ----------
    trivial : Solution
        The result of `create_trivial_solution`.
    runner : TaskRunner
    noise_level : int
        See `NoiseBoxTransitions`.
    tolerance : float, optional
        A width at the start at which an iteration without a step bound may stop.

    Raises
    ------
    DeadlineError
        If the deadline of `runner` passes before there are bounds for step 0.
    TooLargeError
        If the computation would not fit in memory.
    """
    system = trivial.system
    trivial = replace(trivial, noise_level=noise_level)
    # The iteration raises too if the reward outside the grid is unbounded.
    with suppress(NotAdditiveError):
        return _iterate_layers(trivial, AdditiveTransitions(system, runner), runner, tolerance)
    transitions = NoiseBoxTransitions(system, runner, noise_level)
    return _iterate_layers(trivial, transitions, runner, tolerance)


def _iterate_layers(
    trivial: Solution, transitions: Transitions, runner: TaskRunner, tolerance: float | None
) -> Solution:
    specification = trivial.specification
    backup = RobustBackup(trivial.system, specification, transitions, runner)
    *layers, last_layer = list_layers(specification, backup.rules)
    action_log = ActionLog()

    def record_actions(memory: Memory, step: int, actions: np.ndarray) -> None:
        if backup.attained_channel is not None:
            action_log.record(memory.property_state, step, actions[backup.attained_channel].copy())

    def is_narrow_enough(values: Values) -> bool:
        return (
            tolerance is not None
            and not layers
            and replace(trivial, values=values).width <= tolerance
        )

    values: dict[Memory, np.ndarray] = {}
    stop_reason: StopReason = "finished"
    if last_layer and specification.monitor:
        is_safety = specification.monitor.automaton.is_safety
        values, last_actions, stop_reason = iterate_bounds(
            backup, last_layer, len(layers), is_safety, is_narrow_enough
        )
        for memory, actions in last_actions.items():
            record_actions(memory, len(layers), actions)
    for step in reversed(range(len(layers))):
        next_values = values
        values = {}
        for memory in layers[step]:
            values[memory], actions = backup.apply(memory, step, next_values)
            record_actions(memory, step, actions)
    return replace(
        trivial,
        values=values,
        action_log=action_log,
        method=transitions.method,
        may_leave_grid=backup.rules.has_unknown_values(),
        may_continue_unsafe=bool(
            (np.r_[transitions.events, trivial.start[1]] & events.UNSAFE_NONTERMINAL).any()
        ),
        stop_reason=stop_reason,
    )
