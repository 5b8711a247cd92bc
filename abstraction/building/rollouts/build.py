"""Alternates between collecting rollouts and solving the MDP that they give."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

import numpy as np

from abstraction.adapters.simulator import PythonSimulator
from abstraction.adapters.state_setter import StateNotSettableError
from abstraction.building.fingerprinting import add_fingerprint
from abstraction.building.numbering import mark_determined_labels
from abstraction.building.rollouts.behavior import (
    compute_cautious_policy,
    compute_greedy_policy,
    compute_training_policy,
    create_behavior,
    create_exploring_behavior,
    create_random_behavior,
)
from abstraction.building.rollouts.collection import (
    BehaviorPolicy,
    RolloutBatch,
    RolloutCollector,
)
from abstraction.building.rollouts.counts import TransitionCounts, merge_counts
from abstraction.building.rollouts.estimation import ModelEstimator
from abstraction.building.rollouts.validation import (
    estimate_validated_mdp,
    matches_prediction,
    score_episodes,
)
from abstraction.model.labels import LabelEvaluator
from abstraction.model.mdp import SparseMDP
from abstraction.model.settings import BuildSettings
from abstraction.partition.grid import Grid
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.utils import memory
from abstraction.utils.executors import open_worker_pool
from abstraction.utils.parallel import WorkerPool
from abstraction.utils.progress import progress_bar

DEFAULT_ROLLOUT_BUDGET = 5 * 2**18  # steps
TRAINING_SHARE = 0.82  # of the steps; the rest are held out
# The (penalty on rarely tried choices, discount) of each candidate policy. A low discount ignores
# the cycles of positive reward that wide cells can create.
CANDIDATES = (0.0, None), (2.0, None), (5.0, None), (2.0, 0.9)
SELECTION_SHARE = 0.3  # of the held-out steps, for selecting among the candidates
MAX_ROUND_SHARE = 1 / 16  # of the training steps
ROUND_GROWTH = 0.5  # a round adds at most this share to the steps so far
MIN_TASK_STEPS = 2**10
MAX_TASK_STEPS = 2**14
TASKS_PER_ROUND = 12  # if the limits on a task's steps allow it
EXPLORATION_INTERVAL = 6  # one task in this many follows the exploration bonus
EXPLORATION_PHASE = 0.05  # the share of training in which all tasks do
FIRST_MAX_EPSILON = 1.0
LAST_MAX_EPSILON = 0.8
# The default budget is an upper bound. Training ends at this many steps for each known choice.
STEPS_PER_RANDOM_CHOICE = 768
STEPS_PER_DETERMINISTIC_CHOICE = 32
UNTRIED_EXTENSION = 4  # the factor on those steps while a choice is untried
UNPROVED_REASON = "the MDP was built from rollouts"
BYTES_PER_TRANSITION = 250  # at the peak, while tables are merged


def build_rollout_mdp(
    settings: BuildSettings,
    grid: Grid,
    labels: LabelEvaluator,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> SparseMDP:
    """Estimate an MDP on `grid` from whole episodes.

    Parameters
    ----------
    settings : BuildSettings
        Its `simulator` is a `PythonSimulator`, whose environment needs only `reset` and `step`.
        A `budget` of None is `DEFAULT_ROLLOUT_BUDGET`, or less if the model is small.
    grid : Grid
    labels : LabelEvaluator
    workers, executor, progress
        As for `abstract`.

    Returns
    -------
    SparseMDP
        It has the visited states and the tried choices, with their `counts`.
    """
    simulator = settings.simulator
    assert isinstance(simulator, PythonSimulator)
    collector = RolloutCollector(simulator, grid, labels, settings.seed)
    estimator = ModelEstimator(simulator.source, grid, labels.labels)
    step_limit = settings.budget or DEFAULT_ROLLOUT_BUDGET
    with (
        open_worker_pool(False, 1 if simulator.is_process_bound else workers, executor) as pool,
        progress_bar("rollouts", step_limit, "steps", progress) as bar,
    ):
        builder = _RolloutBuilder(collector, estimator, pool, settings.budget, bar.update)
        mdp = builder.validate(builder.train())
    mdp = replace(mark_determined_labels(mdp), settings=settings, unproved_reason=UNPROVED_REASON)
    with suppress(StateNotSettableError):  # the probes of a fingerprint set the state
        simulator.check_state_setter()
        mdp = add_fingerprint(mdp, get_compiled_simulator(simulator.adapter.env) or simulator)
    return mdp


class _RolloutBuilder:
    """The division into rounds and tasks does not depend on the workers, and nor does the MDP."""

    def __init__(
        self,
        collector: RolloutCollector,
        estimator: ModelEstimator,
        pool: WorkerPool,
        budget: int | None,
        progress_callback: Callable[[int], object],
    ) -> None:
        self.collect = collector.collect
        self.is_exact = collector.grid.exact
        self.estimator = estimator
        self.pool = pool
        self.stops_early = budget is None
        self.max_training_steps = TRAINING_SHARE * (budget or DEFAULT_ROLLOUT_BUDGET)
        self.progress_callback = progress_callback
        self.task_count = 0

    def train(self) -> TransitionCounts:
        """Return the transitions of rounds that explore, and then follow ever better policies."""
        estimator = self.estimator
        first_steps = min(MIN_TASK_STEPS, MAX_ROUND_SHARE * self.max_training_steps)
        policies = [create_random_behavior(estimator.action_count)]
        table = estimator.register(self._run_round(policies, first_steps))
        known_state_count = 0
        while (remaining := self.max_training_steps - estimator.step_count) > 0:
            memory.require_bytes(
                BYTES_PER_TRANSITION * len(table.counts) * (1 + ROUND_GROWTH),
                f"a model of over {len(table.counts):,} transitions",
                "use fewer cells or a lower budget",
            )
            mdp = estimator.estimate_mdp(table)
            share = estimator.step_count / self._get_training_target(table)
            visits = estimator.count_visits(table)
            has_untried = (mdp.allowed & (visits == 0)).any()
            is_done = share >= (UNTRIED_EXTENSION if has_untried else 1)
            if is_done and mdp.n_states == known_state_count:
                break
            known_state_count = mdp.n_states
            policies = self._create_behaviors(mdp, visits, min(share, 1))
            step_count = min(
                ROUND_GROWTH * estimator.step_count,
                MAX_ROUND_SHARE * self.max_training_steps,
                remaining,
            )
            batches = self._run_round(policies, step_count)
            table = merge_counts([table, estimator.register(batches)])
        return table

    def validate(self, training: TransitionCounts) -> SparseMDP:
        """Return the final MDP, after held-out episodes of the best policy for `training`."""
        estimator = self.estimator
        step_count = estimator.step_count * (1 / TRAINING_SHARE - 1)
        mdp = estimator.estimate_mdp(training)
        visits = estimator.count_visits(training)
        if self.is_exact:
            policy = compute_greedy_policy(mdp)
            batches = self._run_round([create_behavior(policy, visits, 0.0)], step_count)
            if matches_prediction(policy, batches):
                return estimator.estimate_mdp(merge_counts([training, estimator.register(batches)]))
            return estimate_validated_mdp(estimator, training, batches)
        # Wide cells give noisy estimates, so caution may pay. Real episodes select how much.
        policies = (compute_cautious_policy(mdp, visits, *each) for each in CANDIDATES)
        candidates = [create_behavior(policy, visits, 0.0) for policy in policies]
        trial_steps = SELECTION_SHARE * step_count / len(candidates)
        trials = [self._run_round([candidate], trial_steps) for candidate in candidates]
        training = merge_counts([training, *map(estimator.register, trials)])
        best = candidates[max(range(len(trials)), key=lambda index: score_episodes(trials[index]))]
        batches = self._run_round([best], (1 - SELECTION_SHARE) * step_count)
        return estimate_validated_mdp(estimator, training, batches)

    def _get_training_target(self, table: TransitionCounts) -> float:
        """Return the number of steps that training needs, given the choices that are known."""
        if not self.stops_early:
            return self.max_training_steps
        choices = self.estimator.get_choices(table)
        lengths = np.bincount(choices)
        is_random = lengths > 1
        is_random[choices[table.min_rewards < table.max_rewards]] = True
        steps = np.where(is_random, STEPS_PER_RANDOM_CHOICE, STEPS_PER_DETERMINISTIC_CHOICE)
        return min(max(steps[lengths > 0].sum(), MAX_TASK_STEPS), self.max_training_steps)

    def _create_behaviors(
        self, mdp: SparseMDP, visits: np.ndarray, share: float
    ) -> list[BehaviorPolicy]:
        """Return the policies for the tasks of a round, when `share` of training is done."""
        exploring = create_exploring_behavior(mdp, visits)
        if share < EXPLORATION_PHASE:
            return [exploring]
        max_epsilon = FIRST_MAX_EPSILON + share * (LAST_MAX_EPSILON - FIRST_MAX_EPSILON)
        greedy = create_behavior(compute_training_policy(mdp), visits, max_epsilon)
        return [exploring] + [greedy] * (EXPLORATION_INTERVAL - 1)

    def _run_round(
        self, policies: Sequence[BehaviorPolicy], step_count: float
    ) -> list[RolloutBatch]:
        """Collect about `step_count` steps, in tasks that take `policies` in turn."""
        task_steps = min(max(step_count / TASKS_PER_ROUND, MIN_TASK_STEPS), MAX_TASK_STEPS)
        count = max(round(step_count / task_steps), 1)
        indices = range(self.task_count, self.task_count + count)
        self.task_count += count
        tasks = [(policies[i % len(policies)], int(step_count / count) + 1, i) for i in indices]
        batches = []
        for batch in self.pool.map(self.collect, tasks):
            batches.append(batch)
            self.progress_callback(int(batch.transitions.counts.sum()))
        return batches
