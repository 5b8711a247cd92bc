"""What is known about the safety of a shield or a policy, and on which basis."""

import reprlib
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.simulation.metadata import EnvMetadata
from abstraction.utils.tables import format_percent

type Basis = Literal["enclosures", "exact", "samples"]

BASES = get_args(Basis.__value__)
MAX_PARTIAL_COVERAGE = 1 - 1e-6  # where only a possible start that no sample hit is uncovered


@dataclass(frozen=True)
class SafetyGuarantee:
    """A bound on the probability of failure: of an unsafe observation, or of leaving the grid.

    Attributes
    ----------
    basis : {"enclosures", "exact", "samples"}
        What the transitions come from. Only enclosures give a proof about the kernel.
    coverage : float
        The probability of an initial state from which the bound holds. With `starts_enclosed`,
        it is 1 only if the bound holds from every possible initial state.
    starts_enclosed : bool
        Whether the possible initial states are known from enclosures, and not only sampled.
    horizon : int or None
        The number of steps that the bound is for, or None for any number.
    risk : float or None
        The bound, or None if failure is impossible.
    worst_risk : float or None
        With `risk`, the bound that holds from every initial state, covered or not.
    sample_count : int
        The number of sampled steps.
    unproved_reason : str
        Why `basis` is not "enclosures", with the source line if a kernel could not be enclosed.
    assumptions : tuple of str
        What the enclosures assume.
    """

    basis: Basis
    coverage: float
    starts_enclosed: bool = False
    horizon: int | None = None
    risk: float | None = None
    worst_risk: float | None = None
    sample_count: int = 0
    unproved_reason: str = ""
    assumptions: tuple[str, ...] = ()

    @classmethod
    def from_region(
        cls, mdp: SparseMDP, region: np.ndarray, horizon: int | None = None
    ) -> "SafetyGuarantee":
        """Return the guarantee that no failure follows a state in the mask `region`."""
        is_covered = region[get_start_mask(mdp)]
        coverage = 1.0 if is_covered.all() else min(float(mdp.start @ region), MAX_PARTIAL_COVERAGE)
        return cls(
            basis="enclosures" if mdp.proved else "exact" if mdp.exact else "samples",
            coverage=coverage,
            starts_enclosed=mdp.proved and mdp.possible_starts is not None,
            horizon=horizon,
            sample_count=mdp.n_samples,
            unproved_reason=mdp.unproved_reason,
            assumptions=mdp.assumptions,
        )

    @property
    def proved(self) -> bool:
        """Whether the bound is proved for the kernel, from every possible initial state."""
        return self.basis == "enclosures" and self.starts_enclosed and self.coverage == 1

    def describe(self, source: EnvMetadata) -> str:
        """Return the claim and its basis as text. `source` provides the arguments."""
        if self.basis == "enclosures":
            lines = self._describe_proof(source)
        elif self.basis == "exact":
            lines = [f"On the exact transitions of the abstraction: {self._format_claim()}."]
        else:
            lines = [
                f"Sampled, not proved: on the abstraction, {self._format_claim()}.",
                f"This rests on {self.sample_count:,} sampled steps, which are no proof: evaluate "
                "it on the real environment.",
            ]
        if self.basis != "enclosures" and self.unproved_reason:
            lines.append(f"There are no enclosures: {self.unproved_reason.rstrip('.')}.")
        if self.worst_risk is not None and self.coverage < 1:
            lines.append(f"The least bound found for all initial states is {self.worst_risk:.3g}.")
        return "\n".join(lines)

    def _describe_proof(self, source: EnvMetadata) -> list[str]:
        if self.coverage == 0:
            return [f"Not proved: no initial state is covered. {self._format_advice()}"]
        pairs = (f"{name}={reprlib.repr(value)}" for name, value in source.arguments.items())
        arguments = ", ".join(pairs)
        lines = [
            f"{'Proved' if self.proved else 'Partly proved'} by enclosures: {self._format_claim()}."
        ]
        if self.coverage < 1:
            lines.append(f"The other initial states are not covered. {self._format_advice()}")
        elif not self.starts_enclosed:
            lines.append("The kernel's start could not be enclosed, so there may be other starts.")
        if arguments:
            lines.append(f"The proof is for the arguments {arguments}.")
        return [*lines, *self.assumptions]

    def _format_claim(self) -> str:
        event = "no failure"
        if self.risk is not None:
            event = f"failure has a probability of at most {self.risk:g}"
        duration = "any number of" if self.horizon is None else f"{self.horizon:,}"
        starts = f"{format_percent(self.coverage)} of the start distribution"
        if self.coverage == 1 and self.starts_enclosed:
            starts = "every initial state"
        elif self.coverage == MAX_PARTIAL_COVERAGE:
            starts = "all sampled initial states"
        return f"{event} in {duration} steps, from {starts}"

    def _format_advice(self) -> str:
        if self.risk is not None:
            return "The grid is too coarse for this risk, or no policy attains it."
        return (
            "The grid is too coarse for a proof, or failure cannot be excluded, as with unbounded "
            "noise: shield(mdp, risk=, horizon=) bounds its probability."
        )


def get_start_mask(mdp: SparseMDP) -> np.ndarray:
    """Return the mask of the sampled and the possible initial states."""
    sampled = mdp.start > 0
    return sampled if mdp.possible_starts is None else sampled | mdp.possible_starts
