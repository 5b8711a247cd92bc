"""`evaluate`: run a policy on the real environment, and compare it with its prediction."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np

from abstraction.adapters.adapter import Adapter, adapt
from abstraction.adapters.cloning import EnvCloner, seed_env
from abstraction.adapters.dispatch import get_env_metadata
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.evaluating.arguments import (
    find_policy_differences,
    get_episode_steps,
    get_first_seed,
    validate_policy,
)
from abstraction.evaluating.batched import BatchRunner
from abstraction.evaluating.monitor import MonitorState, PropertyMonitor, create_monitor
from abstraction.evaluating.outcomes import TRUNCATED_FLAG, EpisodeOutcomes, validate_episode_count
from abstraction.evaluating.predicting import predict_episodes
from abstraction.evaluating.recorder import select_counterexamples
from abstraction.evaluating.scoring import DEFAULT_SCORE_EPISODES, score_episodes
from abstraction.evaluating.sequential import PolicyLike, SequentialRunner
from abstraction.evaluating.trajectories import measure_mismatch
from abstraction.logic.property import parse_property
from abstraction.model.controller import Controller
from abstraction.model.function import FunctionController
from abstraction.model.labels import parse_labels
from abstraction.model.policy import TabularPolicy
from abstraction.model.shield import ShieldedController
from abstraction.model.states import StateSpace
from abstraction.results.counterexample import Counterexample
from abstraction.results.report import Report
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.safety_source import NO_SAFETY_SOURCE, NO_SAFETY_SPEC_WARNING
from abstraction.simulation.wrappers import is_abstract_state_env
from abstraction.utils.executors import open_worker_pool
from abstraction.utils.progress import progress_bar
from abstraction.utils.tables import format_percent
from abstraction.utils.validation import validate_bool

COMPILED_EPISODES = 100_000
PYTHON_STEPS = 2**20  # of all episodes by default, where they are not compiled
MIN_PYTHON_EPISODES = 100

type Runner = BatchRunner | SequentialRunner


def evaluate(
    env: EnvLike,
    policy: PolicyLike,
    episodes: int | None = None,
    seed: int = 0,
    *,
    steps: int | None = None,
    property: str | None = None,
    labels: Mapping[str, str | Callable[[Any], Any]] | None = None,
    batched: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Report:
    """Run a policy on the real environment, and compare the result with its prediction.

    Parameters
    ----------
    env : gymnasium.Env
        An abstract or a concrete environment is passed to `score`.
    policy : Controller or callable
        A `Policy` or another `Controller` runs on all cores, and compiled if `env` has a kernel.
        A function from an observation to an action runs on `env` itself, one episode at a time.
    episodes : int, optional
        The default is 100,000 on a kernel with a controller or `batched`. Otherwise it is as
        many as fit in a million steps, and at least 100.
    seed : int
        It determines the episodes, whatever `workers` and `executor` are.
    steps : int, optional
        A limit on the length of an episode, besides the time limit and the policy's horizon.
        Without any of them it is 1000.
    property : str, optional
        A P or R property in PRISM's syntax, which is measured on the true observations. The
        default is the one that `policy` was solved for.
    labels : mapping of str to str or callable, optional
        Definitions of the property's labels, as for `abstract`, beyond those of the policy.
    batched : bool
        Whether the function `policy` maps n stacked observations to n actions. On a kernel it
        is then called on thousands of episodes at once.
    workers : int, optional
        The number of cores. The default is all for a controller, and one for a function.
    executor : concurrent.futures.Executor, optional
        Runs the episodes on copies of `env` and `policy`.
    progress : bool, optional
        Whether to show a progress bar. The default is to show one on a terminal.

    Returns
    -------
    Report
        Estimates with 99% intervals, the prediction and verdicts, and counterexamples.

    Raises
    ------
    TypeError
        If `policy` is not callable.
    ValueError
        If `policy` was computed for another class of environment or returns an invalid action,
        or if `property` is malformed, has an unknown label, or cannot be decided by simulation.

    Examples
    --------
    >>> report = evaluate(env, solve(abstract(env)), property='P=? [F<=6 "goal"]')
    >>> print(report.property_value, report.predicted_property_value)
    """
    first_seed = get_first_seed(seed)
    validate_policy(policy)
    batched = validate_bool("batched", batched)
    if is_abstract_state_env(env):
        if property is not None or labels is not None or batched:
            raise ValueError(
                "property, labels and batched need the real environment, but env observes the "
                "states of an abstraction"
            )
        count = DEFAULT_SCORE_EPISODES if episodes is None else episodes
        return score_episodes(cast("gym.Env", env), policy, count, seed, steps)
    source = get_env_metadata(env)
    steps = get_episode_steps(source.time_limit, policy, steps)
    differences = find_policy_differences(env, policy)
    monitor = _create_monitor(policy, property, labels, source)
    if labels and isinstance(policy, TabularPolicy):
        policy = _restore_labels(policy, labels)
    if batched and not isinstance(policy, Controller):
        policy = FunctionController(policy, source, batched=True)
    runner, workers = _create_runner(env, source, policy, steps, monitor, workers, executor)
    episodes = validate_episode_count(
        _get_default_episodes(runner) if episodes is None else episodes
    )

    outcomes, monitor_state, counterexamples = _run_tasks(
        runner, first_seed, episodes, workers, executor, progress
    )
    if not np.isfinite(outcomes.returns).all():
        raise ValueError(f"{source.name} gave a reward that is NaN or infinite")
    steps, notes = _find_step_limit(outcomes, steps)
    if source.safety_source == NO_SAFETY_SOURCE and outcomes.lengths.min() < steps:
        notes.append(NO_SAFETY_SPEC_WARNING)

    prediction, predicted_value, prediction_notes = predict_episodes(
        policy, differences, steps, monitor
    )
    mismatch_rate, table_notes = _compare_with_origin(env, policy, seed, steps)
    estimate = (
        monitor.estimate(monitor_state, predicted_value) if monitor and monitor_state else None
    )
    mdp = policy.mdp if isinstance(policy, TabularPolicy) else None
    return Report(
        episodes,
        steps,
        *outcomes.summarize(),
        prediction,
        (*prediction_notes, *notes, *table_notes),
        property_estimate=estimate,
        counterexamples=tuple(map(runner.complete, counterexamples)),
        mismatch_rate=mismatch_rate,
        is_grid_exact=isinstance(policy, TabularPolicy) and policy.states.grid.exact,
        is_from_rollouts=mdp is not None and mdp.counts is not None,
    )


def _create_monitor(
    policy: PolicyLike, text: str | None, labels: Mapping[str, Any] | None, source: EnvMetadata
) -> PropertyMonitor | None:
    definitions = parse_labels(labels, source)
    states = _get_state_space(policy)
    if text is None and isinstance(policy, Controller):
        text = getattr(policy, "property", None)
    if text is None:
        if unused := [name for name in definitions if states is None or name not in states.labels]:
            raise ValueError(f"the label {unused[0]!r} has no effect without a property")
        return None
    prop = parse_property(text, source.variables)
    return create_monitor(prop, definitions, source, states)


def _get_state_space(policy: PolicyLike) -> StateSpace | None:
    """Return the states whose grid and labels a property of `policy` refers to."""
    if isinstance(policy, ShieldedController):
        return _get_state_space(policy.controller) or policy.shield.states
    states = getattr(policy, "states", None)
    return states if isinstance(states, StateSpace) else None


def _restore_labels(policy: TabularPolicy, labels: Mapping[str, Any]) -> TabularPolicy:
    """Give a loaded policy the label functions that its file could not hold."""
    own_labels = policy.states.labels
    lost = {name: labels[name] for name in labels if name in own_labels}
    lost = {name: value for name, value in lost.items() if not own_labels[name].is_defined}
    return policy.with_labels(lost) if lost else policy


def _create_runner(
    env: EnvLike,
    source: EnvMetadata,
    policy: PolicyLike,
    steps: int,
    monitor: PropertyMonitor | None,
    workers: int | None,
    executor: Executor | None,
) -> tuple[Runner, int | None]:
    """Return the task, and the number of workers that it can use."""
    simulator = get_compiled_simulator(env) if isinstance(policy, Controller) else None
    if isinstance(policy, TabularPolicy) and not (simulator and executor is None):
        policy = replace(policy, mdp=None, values=None)  # other processes do not need them
    # A function may have state or read `env`, so it is copied or shared only on request.
    is_function = isinstance(policy, FunctionController) or not isinstance(policy, Controller)
    is_local = is_function and executor is None
    if simulator and isinstance(policy, Controller):
        runner = BatchRunner(simulator, policy, steps, monitor)
        return runner, 1 if is_local and workers is None else workers
    open_env: Callable[[int], Any] = partial(seed_env, adapt(env))
    if not is_local:
        cloner = EnvCloner(adapt(env))
        open_env = cloner.seeded
        is_local = bool(cloner.pickle_error)
    is_adapter = isinstance(env, Adapter)
    sequential = SequentialRunner(open_env, source, is_adapter, policy, steps, monitor)
    return sequential, 1 if is_local else workers


def _get_default_episodes(runner: Runner) -> int:
    if isinstance(runner, BatchRunner):
        return COMPILED_EPISODES
    episodes = max(round(PYTHON_STEPS // runner.max_steps, -2), MIN_PYTHON_EPISODES)
    return min(episodes, COMPILED_EPISODES)


def _run_tasks(
    runner: Runner,
    first_seed: int,
    episodes: int,
    workers: int | None,
    executor: Executor | None,
    progress: bool | None,
) -> tuple[EpisodeOutcomes, MonitorState | None, list[Counterexample]]:
    size = runner.task_size
    tasks = ((first_seed + i, min(size, episodes - i)) for i in range(0, episodes, size))
    outcomes = []
    monitor_states = []
    counterexamples: list[Counterexample] = []
    with (
        open_worker_pool(isinstance(runner, BatchRunner), workers, executor) as pool,
        progress_bar("evaluating", episodes, "episodes", progress) as bar,
    ):
        for recorder in pool.map(runner, tasks):
            outcomes.append(recorder.outcomes)
            if recorder.monitor_state:
                monitor_states.append(recorder.monitor_state)
            counterexamples = select_counterexamples(counterexamples + recorder.counterexamples)
            bar.update(len(recorder.outcomes.returns))
    monitor_state = MonitorState.concatenate(monitor_states) if monitor_states else None
    return EpisodeOutcomes.concatenate(outcomes), monitor_state, counterexamples


def _find_step_limit(outcomes: EpisodeOutcomes, steps: int) -> tuple[int, list[str]]:
    """Return the limit on steps, which the environment may have lowered, and notes on it."""
    limits = np.unique(outcomes.lengths[outcomes.has_flag(TRUNCATED_FLAG)])
    if len(limits) == 1 and limits[0] == outcomes.lengths.max():
        return int(limits[0]), []
    note = "The environment truncates episodes at varying steps, which the abstraction omits."
    return steps, [note] if len(limits) else []


def _compare_with_origin(
    env: EnvLike, policy: PolicyLike, seed: int, steps: int
) -> tuple[float | None, list[str]]:
    """For a table of a function, return how often their actions differ, and a note on it."""
    if not (isinstance(policy, TabularPolicy) and policy.is_tabulated):
        return None, []
    note = "These are the results of a table, not of the function that it was made from."
    if policy.origin is None:
        return None, [note]
    mismatch_count, decision_count = measure_mismatch(env, policy, policy.origin, seed, steps)
    rate = mismatch_count / decision_count
    return rate, [
        f"{note} Their actions differ at {format_percent(rate)} of {decision_count:,} real "
        "observations. Pass the function to evaluate for its own results."
    ]
