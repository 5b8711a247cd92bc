"""The arguments with which an MDP was built."""

from collections.abc import Callable
from dataclasses import dataclass, field

from abstraction.simulation.simulator import Simulator


@dataclass(frozen=True)
class BuildSettings:
    """What is needed to build an MDP again on its grid, with other labels.

    Attributes
    ----------
    samples, seed, reachable, budget, method
        As `abstract` takes them.
    simulator : Simulator or None
        The dynamics. It is neither saved nor pickled.
    """

    samples: int | None = None
    seed: int = 0
    reachable: bool | None = None
    budget: int | None = None
    method: str = "sampling"
    simulator: Simulator | None = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[Callable[..., "BuildSettings"], tuple[object, ...]]:
        return BuildSettings, (self.samples, self.seed, self.reachable, self.budget, self.method)
