"""The robust Bellman operator: from bounds after a step to bounds before it.

Channel 0 holds lower bounds on the value, and channel 1 lower bounds on the negated value.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from abstraction.verifying.actions import (
    ActionMasks,
    enclose_admissible_actions,
    fix_actions,
    select_actions,
)
from abstraction.verifying.product import EventRule, EventRules, Memory, Specification
from abstraction.verifying.system import System, TaskRunner
from abstraction.verifying.transitions import ChoiceBounds, Continuation, Transitions
from abstraction.verifying.value_range import ValueRange

LOWER = 0
NEGATED_UPPER = 1
PROBABILITY_LIMITS = np.array([[0.0, 1.0], [-1.0, 0.0]])
REWARD_LIMITS = np.array([[-np.inf, np.inf]] * 2)

type Values = Mapping[Memory, np.ndarray]  # each of shape (channels, cells)


def build_continuation(
    rule: EventRule,
    values: Values,
    get_unknown_values: Callable[[], np.ndarray],
    channels: tuple[int, ...] = (LOWER, NEGATED_UPPER),
) -> Continuation:
    """Combine `rule` with the values of the next memory states.

    Parameters
    ----------
    rule : EventRule
    values : mapping of Memory to ndarray of shape (len(channels), cells)
    get_unknown_values : callable
        Returns both channels of the bounds that hold for any run, of shape (2,).
    channels : tuple of int
        The kind of each row of the values: `LOWER` or `NEGATED_UPPER`.
    """
    constants = rule.decided_values.copy()
    if rule.may_be_unknown.any():
        unknown_values = get_unknown_values()[:, None]
        np.minimum(constants, unknown_values, out=constants, where=rule.may_be_unknown)
    tables = [reduce(np.minimum, map(values.__getitem__, items)) for items in rule.memory_sets]
    stacked = np.array(tables) if tables else np.empty((0, len(channels), 0))
    return Continuation(constants[list(channels)], rule.set_indices, stacked)


class RobustBackup:
    """One step of value iteration on both bounds, for all cells.

    Parameters
    ----------
    system : System
    specification : Specification
    transitions : Transitions
    runner : TaskRunner

    Attributes
    ----------
    rules : EventRules
    attained_channel : int or None
        The channel that the chosen actions attain, or None if the policy is given.
    """

    def __init__(
        self,
        system: System,
        specification: Specification,
        transitions: Transitions,
        runner: TaskRunner,
    ) -> None:
        self.system = system
        self.specification = specification
        self.transitions = transitions
        self.runner = runner
        self.rules = EventRules(specification, transitions.events)
        self.value_range = ValueRange(system, specification.reward_steps, starts_in_grid=True)
        self.attained_channel: int | None = None
        if specification.policy is None:
            self.attained_channel = LOWER if specification.maximize else NEGATED_UPPER
        self._masks: dict[int, tuple[int, list[ActionMasks]]] = {}

    def get_continuation(
        self,
        memory: Memory,
        step: int,
        values: Values,
        channels: tuple[int, ...] = (LOWER, NEGATED_UPPER),
    ) -> Continuation:
        """Return what follows the action of `step`, given the values of the next step."""
        rule = self.rules.get_rule(memory, step + 1)
        get_unknown_values = partial(self.value_range.get_signed_bounds, step + 1)
        return build_continuation(rule, values, get_unknown_values, channels)

    def apply(self, memory: Memory, step: int, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the actions of `step`, each of shape (2, cells)."""
        bound_choices = self.transitions.bound_expectations(
            self.get_continuation(memory, step, values)
        )
        if self.specification.reward_name is not None:
            bound_choices = partial(self._add_rewards, bound_choices)
        return self.select(bound_choices, memory, step, (LOWER, NEGATED_UPPER))

    def select(
        self, bound_choices: ChoiceBounds, memory: Memory, step: int, channels: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reduce the bounds of all choices over the actions. `channels` gives each row's kind."""
        masks = self._get_masks(memory.policy_state, step)
        is_chosen = np.array([channel == self.attained_channel for channel in channels])
        all_limits = PROBABILITY_LIMITS if self.specification.monitor else REWARD_LIMITS
        limits = all_limits[list(channels)]
        tie_channel = int(is_chosen.argmin())
        values = np.empty((len(channels), self.system.grid.n_cells))
        actions = np.empty(values.shape, np.int32)

        def select_chunk(index: int) -> None:
            cells = self.transitions.chunks[index]
            values[:, cells], actions[:, cells] = select_actions(
                bound_choices(index), *masks[index], is_chosen, limits, tie_channel
            )

        self.runner.map(select_chunk, range(len(masks)))
        return values, actions

    def _add_rewards(self, bound_choices: ChoiceBounds, chunk_index: int) -> np.ndarray:
        bounds = bound_choices(chunk_index)
        rewards = self.transitions.get_rewards(chunk_index)
        sums = bounds + rewards
        return np.where((bounds == 0) | (rewards == 0), sums, np.nextafter(sums, -np.inf))

    def _get_masks(self, policy_state: int, step: int) -> list[ActionMasks]:
        policy = self.specification.policy
        step = min(step, policy.last_switch_step) if policy else 0

        def enclose_actions(cells: slice) -> ActionMasks:
            if policy is None:
                return enclose_admissible_actions(self.system, cells)
            return fix_actions(policy.get_possible_actions(self.system, cells, step, policy_state))

        if policy_state not in self._masks or self._masks[policy_state][0] != step:
            self._masks[policy_state] = (
                step,
                self.runner.map(enclose_actions, self.transitions.chunks),
            )
        return self._masks[policy_state][1]
