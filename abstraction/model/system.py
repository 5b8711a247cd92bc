"""What solvers and graph algorithms need from a model."""

from typing import Protocol

import numpy as np


class TransitionSystem(Protocol):
    """Transitions in CSR form, with the row ``state * n_actions + action`` for each choice."""

    @property
    def indptr(self) -> np.ndarray: ...

    @property
    def successors(self) -> np.ndarray: ...

    @property
    def probabilities(self) -> np.ndarray: ...

    @property
    def n_states(self) -> int: ...

    @property
    def n_actions(self) -> int: ...
