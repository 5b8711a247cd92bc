"""Runs the probes of a `Fingerprint` on a simulator."""

from contextlib import suppress

import numpy as np

from abstraction.simulation.fingerprint import MEAN, Fingerprint
from abstraction.simulation.simulator import Simulator, StepBatch
from abstraction.simulation.status import UNSAFE

# Two sets of this many samples of one distribution have disjoint ranges with probability 1.5e-11.
PYTHON_REPETITIONS = 20
START_PROBE_COUNT = 32
BOUNDARY_PAIR_COUNT = 64
BISECTION_STEPS = 14
SEED = 0


def record_fingerprint(
    simulator: Simulator, observations: np.ndarray, actions: np.ndarray
) -> Fingerprint:
    """Probe `simulator` at (variables, n) `observations`, each with one of `actions`."""
    generator = np.random.default_rng(SEED)
    noise = generator.random((len(actions), simulator.noise_size)).T.copy()
    with simulator.seeded(SEED) as seeded:
        steps = _summarize_steps(seeded, observations, actions, noise)
        points = observations
        if np.dtype(simulator.source.dtype).kind == "f" and not simulator.only_reachable:
            successors = steps[MEAN, : len(observations)]
            points = np.hstack([observations, _find_boundary(seeded, observations, successors)])
        return Fingerprint(
            compiled=simulator.compiled,
            observations=observations,
            actions=actions,
            noise=noise,
            steps=steps,
            starts=_summarize_starts(seeded),
            safety_points=points,
            safe=seeded.is_safe(points),
        )


def repeat_probes(simulator: Simulator, recorded: Fingerprint) -> Fingerprint:
    """Run the probes of `recorded` on `simulator`, which must be compiled if that one was."""
    with simulator.seeded(SEED) as seeded:
        steps = np.full_like(recorded.steps, np.nan)
        if len(recorded.noise) == simulator.noise_size:
            steps = _summarize_steps(
                seeded, recorded.observations, recorded.actions, recorded.noise
            )
        safe = seeded.is_safe(recorded.safety_points)
        return recorded._replace(steps=steps, starts=_summarize_starts(seeded), safe=safe)


def _summarize_steps(
    simulator: Simulator, observations: np.ndarray, actions: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    repetitions = 1 if simulator.compiled else PYTHON_REPETITIONS
    results = np.full((repetitions, len(observations) + 3, len(actions)), np.nan)
    with suppress(ValueError):
        for result in results:
            batch = StepBatch.empty(*observations.shape)
            simulator.step(observations, actions, noise, batch)
            result[:] = *batch.observations, batch.rewards, batch.status >= UNSAFE, batch.status
    return _summarize(results)


def _summarize_starts(simulator: Simulator) -> np.ndarray:
    if not simulator.compiled:
        return _summarize(simulator.start(np.empty((0, PYTHON_REPETITIONS))).T[..., None])
    noise = np.random.default_rng(SEED).random((simulator.start_noise_size, START_PROBE_COUNT))
    return _summarize(simulator.start(noise)[None])


def _summarize(results: np.ndarray) -> np.ndarray:
    return np.array([results.min(axis=0), results.mean(axis=0), results.max(axis=0)])


def _find_boundary(
    simulator: Simulator, observations: np.ndarray, successors: np.ndarray
) -> np.ndarray:
    """Return pairs of points on both sides of the boundary of the safe set, by bisection."""
    # A grid often ends where the safe set does, so the candidates extend beyond it.
    centre = observations.mean(axis=1, keepdims=True)
    candidates = np.hstack([observations, successors, centre + 2 * (observations - centre)])
    candidates = np.ascontiguousarray(candidates[:, np.isfinite(candidates).all(axis=0)])
    with suppress(ValueError):  # the predicate may be undefined there
        safe = simulator.is_safe(candidates)
        if safe.any() and not safe.all():
            generator = np.random.default_rng(SEED)
            inner, outer = (
                candidates.take(generator.choice(np.flatnonzero(mask), BOUNDARY_PAIR_COUNT), axis=1)
                for mask in (safe, ~safe)
            )
            for _ in range(BISECTION_STEPS):
                middle = (inner + outer) / 2
                safe = simulator.is_safe(middle)
                inner = np.where(safe, middle, inner)
                outer = np.where(safe, outer, middle)
            return np.hstack([inner, outer])
    return candidates[:, :0]
