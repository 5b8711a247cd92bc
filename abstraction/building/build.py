"""Builds the MDP of an environment on a grid."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from abstraction.adapters.dynamics_env import EnvLike
from abstraction.building.enclosing import Encloser, create_encloser
from abstraction.building.exploration import Exploration
from abstraction.building.fallback import add_sampled_winning_mask
from abstraction.building.fingerprinting import add_fingerprint
from abstraction.building.numbering import mark_determined_labels
from abstraction.building.planning import plan_build
from abstraction.building.rollouts.build import build_rollout_mdp
from abstraction.building.sampling import Sampler
from abstraction.building.sizing import PILOT_SAMPLES, MemoryBudget, SamplingBudget
from abstraction.building.start import StartSamples, sample_starts
from abstraction.enclosure.errors import EnclosureError
from abstraction.model.labels import LabelDefinitions, LabelEvaluator, parse_labels
from abstraction.model.mdp import SparseMDP
from abstraction.model.settings import BuildSettings
from abstraction.partition.grid import Grid
from abstraction.simulation.safety_source import NO_SAFETY_SOURCE, NO_SAFETY_SPEC_WARNING
from abstraction.simulation.simulator import Simulator
from abstraction.utils.executors import open_worker_pool
from abstraction.utils.memory import TooLargeError
from abstraction.utils.parallel import WorkerPool
from abstraction.utils.progress import log_message, progress_bar
from abstraction.utils.validation import validate_bool, validate_int

if TYPE_CHECKING:
    from tqdm import tqdm

NO_KERNEL_REASON = "the environment is not a kernel"
MIN_REFINEMENT_FACTOR = 4  # by which a second pass must raise the samples of a choice


def build_mdp(
    env: EnvLike,
    grid: Grid | str | None = None,
    *,
    method: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    labels: LabelDefinitions | None = None,
    reachable: bool | None = None,
    budget: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> SparseMDP:
    """Implement `abstract`."""
    seed = validate_int("seed", seed, minimum=0) % 2**63
    if reachable is not None:
        reachable = validate_bool("reachable", reachable)
    plan = plan_build(
        env,
        grid,
        method=method,
        samples=samples,
        reachable=reachable,
        budget=budget,
        seed=seed,
        progress=progress,
    )
    source = plan.simulator.source
    evaluator = LabelEvaluator(parse_labels(labels, source), source)
    settings = BuildSettings(
        plan.samples, seed, plan.reachable, plan.budget, plan.method, plan.simulator
    )
    mdp = build_from_settings(settings, plan.grid, evaluator, workers, executor, progress)
    has_no_predicate = mdp.source.safety_source == NO_SAFETY_SOURCE
    if has_no_predicate and progress is not False and mdp.has_transition_to("done"):
        log_message(NO_SAFETY_SPEC_WARNING)
    warn_about_empty_labels(mdp, labels)
    return mdp


def build_from_settings(
    settings: BuildSettings,
    grid: Grid,
    labels: LabelEvaluator,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> SparseMDP:
    """Build the MDP of `settings.simulator`, with enclosures if they are possible."""
    if settings.method == "rollouts":
        return build_rollout_mdp(settings, grid, labels, workers, executor, progress)
    simulator = settings.simulator
    assert simulator is not None
    starts = sample_starts(simulator, grid, settings.seed)
    if simulator.is_process_bound:
        workers = 1
    with (
        open_worker_pool(simulator.compiled, workers, executor) as pool,
        progress_bar("sampling", None, "cells", progress) as bar,
    ):
        sample = partial(_sample_mdp, simulator, grid, settings, labels, starts, pool, bar)
        mdp = None
        reason = NO_KERNEL_REASON
        try:
            if (encloser := create_encloser(simulator, grid)) is not None:
                mdp = add_sampled_winning_mask(sample(encloser), partial(sample, None))
        except EnclosureError as error:
            reason = str(error)
        except TooLargeError:  # if the sampled successors do not fit either, it is raised again
            reason = "the possible successors do not fit in memory: use fewer cells"
        if mdp is None:
            mdp = replace(sample(None), unproved_reason=reason)
    return add_fingerprint(mark_determined_labels(mdp), simulator)


def warn_about_empty_labels(mdp: SparseMDP, names: LabelDefinitions | None) -> None:
    """Warn about each label in `names` that holds in no state."""
    for name in names or ():
        if not mdp.labels[name].any():
            predicate = mdp.states.labels[name].predicate
            text = "" if predicate is None else f" ({predicate.text})"
            warnings.warn(
                f"the label {name!r}{text} holds in no state: no sampled observation satisfies "
                "it. Check its definition, or use more samples if its region is very small",
                stacklevel=4,
            )


def _sample_mdp(
    simulator: Simulator,
    grid: Grid,
    settings: BuildSettings,
    labels: LabelEvaluator,
    starts: StartSamples,
    pool: WorkerPool,
    bar: "tqdm",
    encloser: Encloser | None,
) -> SparseMDP:
    """Sample all states, and again with more samples if the first pass shows a need."""
    budget = SamplingBudget.from_simulator(simulator, settings.samples, settings.budget)
    is_adaptive = budget.is_adaptive(simulator, grid)

    def create_sampler(samples: int, random_samples: int | None = None) -> Sampler:
        return Sampler(simulator, grid, samples, settings.seed, labels, encloser, random_samples)

    samples = budget.get_samples(simulator, grid, grid.n_cells)
    if is_adaptive:
        samples = min(samples, PILOT_SAMPLES)
    sampler = create_sampler(samples, samples if is_adaptive else None)
    memory_budget = MemoryBudget(sampler, budget)
    reachable = memory_budget.resolve_reachable(settings.reachable)
    exploration = Exploration(sampler, starts, reachable, memory_budget)
    mdp = exploration.build_mdp(pool, bar)
    # On an exact grid the samples are the only source of error.
    if grid.exact and not sampler.exact:
        counts: tuple[int, ...] = (budget.get_samples(simulator, grid, mdp.n_states),)
        if is_adaptive:
            counts = budget.get_adaptive_samples(mdp, exploration.random_choice_count)
        if counts[0] >= MIN_REFINEMENT_FACTOR * samples:
            exploration = Exploration(create_sampler(*counts), starts, reachable, memory_budget)
            mdp = exploration.build_mdp(pool, bar)
    return replace(mdp, settings=replace(settings, reachable=reachable))
