"""What one task records of its episodes: outcomes, a property's verdicts and counterexamples."""

from collections.abc import Callable, Iterable

import numpy as np

from abstraction.evaluating.monitor import PropertyMonitor
from abstraction.evaluating.outcomes import UNSAFE_FLAGS, EpisodeOutcomes
from abstraction.results.counterexample import Cause, Counterexample
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import classify_step

COUNTEREXAMPLES_PER_CAUSE = 3


class EpisodeRecorder:
    """Accumulates the steps of `count` episodes, in any interleaving of the episodes."""

    def __init__(self, count: int, monitor: PropertyMonitor | None) -> None:
        self.outcomes = EpisodeOutcomes.create(count)
        self.monitor_state = monitor.create_state(count) if monitor else None
        self.counterexamples: list[Counterexample] = []
        self._monitor = monitor

    def add_starts(self, episodes: np.ndarray, observations: np.ndarray, safe: np.ndarray) -> None:
        """Record the (variables, n) observations of `reset`, and which of them are safe."""
        status = classify_step(np.zeros(len(safe), np.uint8), safe.view(np.uint8))
        self.outcomes.flags[episodes] = 1 << status
        self._read(episodes, StepBatch(observations, np.zeros(len(safe)), status))

    def add_steps(self, episodes: np.ndarray, steps: StepBatch, missing: np.ndarray) -> None:
        """Record column i of `steps` as the next step of episode ``episodes[i]``."""
        self.outcomes.add_steps(episodes, steps.rewards, steps.status, missing)
        self._read(episodes, steps)

    def keep_counterexamples(self, create: Callable[[int, Cause], Counterexample]) -> None:
        """Call `create` on (episode index, cause) for the first few failed episodes."""
        unsafe = self.outcomes.has_flag(UNSAFE_FLAGS)
        masks: dict[Cause, np.ndarray] = {"unsafe": unsafe}
        if self._monitor and self.monitor_state:
            violating = self._monitor.find_counterexamples(self.monitor_state)
            masks = {"property": violating, "unsafe": unsafe & ~violating}
        self.counterexamples = [
            create(episode, cause)
            for cause, mask in masks.items()
            for episode in np.flatnonzero(mask)[:COUNTEREXAMPLES_PER_CAUSE].tolist()
        ]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_monitor": None}  # a worker returns only the results

    def _read(self, episodes: np.ndarray, steps: StepBatch) -> None:
        if self._monitor and self.monitor_state:
            self._monitor.read(self.monitor_state, episodes, steps)


def select_counterexamples(candidates: Iterable[Counterexample]) -> list[Counterexample]:
    """Return the first few of each cause, with those of the property first."""
    by_cause: dict[Cause, list[Counterexample]] = {"property": [], "unsafe": []}
    for candidate in candidates:
        by_cause[candidate.cause].append(candidate)
    return [each for group in by_cause.values() for each in group[:COUNTEREXAMPLES_PER_CAUSE]]
