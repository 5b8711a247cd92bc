"""A kernel as the `Simulator` that sampling, enclosures and evaluation run on."""

import copy
from typing import TYPE_CHECKING

import numpy as np

from abstraction import Grid
from abstraction.simulation.metadata import EnvMetadata, to_json_values
from abstraction.simulation.simulator import Outcomes, Simulator, StepBatch
from uppaal_gym.kernel import loops
from uppaal_gym.kernel.dynamics import Dynamics

if TYPE_CHECKING:
    from abstraction.enclosure.dynamics import KernelFunctions


class KernelSimulator(Simulator):
    """The batch interface of `dynamics`. Later assignments to its parameters have no effect."""

    def __init__(self, dynamics: Dynamics, time_limit: int | None) -> None:
        self.dynamics = copy.copy(dynamics)
        self.dynamics.program = dynamics.program
        self.space = dynamics.reachable_space
        self.noise_size = dynamics.kernel.noise
        self.start_noise_size = dynamics.kernel.start_noise
        self.holds_noise = dynamics.kernel.held_noise
        self.has_outcomes = dynamics.kernel.outcomes is not None
        self.only_reachable = dynamics.only_reachable
        self.source = EnvMetadata(
            name=type(dynamics).__name__,
            arguments=to_json_values(dynamics.settings),
            variables=tuple(dynamics.variables),
            units=tuple(dynamics.units) or ("",) * len(dynamics.variables),
            actions=dynamics.action_set.names,
            dtype=dynamics.dtype.name,
            time_limit=time_limit,
            action_values=dynamics.action_set.encode_values(),
        )
        self._action_table = dynamics.action_set.table

    def default_grid(self, coarse: bool) -> Grid | None:
        return self.dynamics.default_grid(coarse)

    def get_kernel_functions(self) -> "KernelFunctions":
        from abstraction.enclosure.dynamics import KernelFunctions

        dynamics = self.dynamics
        bindings = dynamics.program.bindings
        step, allows = dynamics.action_set.adapt_to_indices(bindings["STEP"], bindings["ALLOWS"])
        return KernelFunctions(
            start=bindings["START"],
            step=step,
            is_safe=bindings["IS_SAFE"],
            allows=allows,
            parameters=dynamics.parameters,
            variable_count=len(dynamics.variables),
            action_count=len(self.source.actions),
            noise_size=self.noise_size,
            start_noise_size=self.start_noise_size,
            dtype=dynamics.dtype,
            held_noise=dynamics.kernel.held_noise,
        )

    def start(self, noise: np.ndarray) -> np.ndarray:
        states = np.empty((len(self.source.variables), noise.shape[1]))
        self.dynamics.program.run(loops.start_batch, noise, states)
        return states

    def step(
        self, observations: np.ndarray, actions: np.ndarray, noise: np.ndarray, out: StepBatch
    ) -> None:
        program = self.dynamics.program
        program.run(loops.step_batch, observations, actions, self._action_table, noise, *out)

    def is_safe(self, observations: np.ndarray) -> np.ndarray:
        return self._classify(observations, action_count=0)[0]

    def allowed(self, observations: np.ndarray) -> np.ndarray:
        return self._classify(observations, len(self.source.actions))[1]

    def outcomes(self, observations: np.ndarray) -> Outcomes:
        max_outcomes = self.dynamics.max_outcomes
        scratch = np.zeros((max_outcomes, self.noise_size)), np.zeros(max_outcomes)
        offsets = np.empty(observations.shape[1] * len(self.source.actions) + 1, np.int64)
        count = 0
        for _ in range(2):  # the first pass only counts
            outcomes = Outcomes(
                offsets=offsets,
                observations=np.empty((len(observations), count)),
                actions=np.empty(count, np.int32),
                noise=np.empty((self.noise_size, count)),
                weights=np.empty(count),
            )
            count = self.dynamics.program.run(
                loops.enumerate_outcomes, observations, self._action_table, scratch, tuple(outcomes)
            )
        return outcomes

    def _classify(self, states: np.ndarray, action_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate both predicates in one loop, since each loop has to be compiled."""
        safe = np.empty(states.shape[1], bool)
        allowed = np.empty((states.shape[1], action_count), bool)
        self.dynamics.program.run(loops.classify_batch, states, self._action_table, safe, allowed)
        return safe, allowed
