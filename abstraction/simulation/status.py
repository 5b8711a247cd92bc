"""The classification of a step's result."""

from typing import overload

import numpy as np
from numba.extending import register_jitable

# UNSAFE_NONTERMINAL is an unsafe observation in an episode that continues. The last three are
# terminal. DONE is for an environment that does not classify its terminal steps.
RUNNING, UNSAFE_NONTERMINAL, UNSAFE, GOAL, DONE = range(5)
STATUS_NAMES = ("running", "unsafe and running", "unsafe", "goal", "done")


@overload
def classify_step(terminated: bool, safe: bool) -> int: ...
@overload
def classify_step(terminated: np.ndarray, safe: np.ndarray) -> np.ndarray: ...
@register_jitable(forceinline=True)
def classify_step(terminated: bool | np.ndarray, safe: bool | np.ndarray) -> int | np.ndarray:
    """Return the status of steps of an environment with a safety predicate, also in compiled code.

    To terminate in a safe observation is to reach the goal.
    """
    return (1 - terminated) * (1 - safe) * UNSAFE_NONTERMINAL + terminated * (UNSAFE + safe)
