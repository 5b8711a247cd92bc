"""Proved upper bounds on the probability of failure, for shields under unbounded noise."""

import numpy as np

from abstraction.partition.grid import Grid
from abstraction.simulation.simulator import Simulator
from abstraction.verifying.additive import AdditiveTransitions
from abstraction.verifying.events import decode_events
from abstraction.verifying.means import NotAdditiveError
from abstraction.verifying.noise_boxes import NoiseBoxTransitions
from abstraction.verifying.system import System, TaskRunner
from abstraction.verifying.transitions import Continuation, Transitions

MIN_RISK = 1e-100  # a positive bound is raised to this, so that products do not underflow


class FailureBackup:
    """One step of value iteration on an upper bound of the probability of failure.

    Failure is an unsafe observation, or one outside the grid in an episode that goes on.

    Parameters
    ----------
    simulator : Simulator
    grid : Grid
    workers : int, optional
        The number of threads.

    Raises
    ------
    ValueError
        If `simulator` has no kernel, or the transitions do not fit in memory.
    EnclosureError
        If the kernel cannot be enclosed.
    """

    def __init__(self, simulator: Simulator, grid: Grid, workers: int | None = None) -> None:
        system = System(simulator, grid)
        self._runner = TaskRunner(workers)
        try:
            self._transitions: Transitions = AdditiveTransitions(system, self._runner)
        except NotAdditiveError:
            self._transitions = NoiseBoxTransitions(system, self._runner)
        events = [list(decode_events(code, 0)) for code in self._transitions.events.tolist()]
        may_fail = [any(item.is_unsafe or item.is_outside for item in items) for items in events]
        may_continue = [not all(item.is_terminal for item in items) for items in events]
        self._constants = -np.array([may_fail], np.float64)
        self._table_indices = np.where(np.greater(may_continue, may_fail), 0, -1)

    def bound_choices(self, values: np.ndarray) -> np.ndarray:
        """Bound the probability of failure of each choice, from everywhere in its cell.

        Parameters
        ----------
        values : ndarray of shape (cells,)
            Upper bounds, in [0, 1], on the probability of failure after a step into each cell.

        Returns
        -------
        ndarray of shape (cells, actions)
        """
        tables = -np.asarray(values, np.float64)[None, None]
        continuation = Continuation(self._constants, self._table_indices, tables)
        bound_chunk = self._transitions.bound_expectations(continuation)
        chunks = self._runner.map(bound_chunk, range(len(self._transitions.chunks)))
        risks = -np.concatenate([chunk[:, 0].T for chunk in chunks])
        return np.where(risks > 0, risks.clip(MIN_RISK, 1), 0.0)
