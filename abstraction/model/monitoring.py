"""Runs automata over the states of an MDP, and over real observations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstraction.logic.automaton import Automaton
from abstraction.logic.evaluation import evaluate_points
from abstraction.logic.syntax import Node
from abstraction.model.labels import BUILT_IN_LABELS
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import StateKind, StateSpace


def get_label_masks(mdp: SparseMDP) -> dict[str, np.ndarray]:
    """Return each label that a property can name, with its truth value in each state."""
    return {"init": mdp.start > 0} | mdp.labels | {"end": mdp.states.is_sink}


def get_state_letters(mdp: SparseMDP, automaton: Automaton) -> np.ndarray:
    """Return the letter of each state of `mdp`, which has all atoms of `automaton` as labels."""
    return automaton.encode_letters(get_label_masks(mdp), mdp.n_states)


def evaluate_state_formula(mdp: SparseMDP, formula: Node) -> np.ndarray:
    """Return the truth value in each state of a Boolean formula over labels."""
    no_variables = np.empty((0, mdp.n_states))
    return np.full(mdp.n_states, evaluate_points(formula, no_variables, get_label_masks(mdp)), bool)


@dataclass(eq=False)
class PolicyMemory:
    """The automaton of a policy, read on the observations of running episodes.

    Attributes
    ----------
    automaton : Automaton
    states : StateSpace
        It defines the user's labels.
    state : int
        The automaton state of the one episode that the policy's calls follow.
    last_step : int
        The step of that episode's last observation, or −1.
    """

    automaton: Automaton
    states: StateSpace
    state: int = Automaton.initial_state
    last_step: int = -1

    @property
    def active_states(self) -> np.ndarray:
        """The automaton states in which the choice of action matters."""
        return self.automaton.active_states

    @cached_property
    def reads_safety(self) -> bool:
        """Whether an unsafe observation of a running episode can change later actions."""
        automaton = self.automaton
        if "unsafe" not in automaton.atoms or StateKind.UNSAFE_PART not in self.states.kinds:
            return False
        letters = np.arange(automaton.transitions.shape[1]) | 1 << automaton.atoms.index("unsafe")
        successors = automaton.transitions[:, letters]
        matters = np.isin(successors, self.active_states)
        return bool((matters & (successors != automaton.transitions)).any())

    def reset(self) -> None:
        """Start a new episode."""
        self.state = Automaton.initial_state
        self.last_step = -1

    def update_states(
        self, memory: np.ndarray, observations: np.ndarray, step: int, unsafe: np.ndarray | None
    ) -> None:
        """Read (variables, n) observations into the n automaton states `memory`, in place."""
        if unsafe is None and self.reads_safety:
            raise ValueError(
                'the memory of this policy depends on "unsafe" in running episodes: call it as '
                "policy(observation, step, unsafe=not env.unwrapped.is_safe(observation))"
            )
        automaton = self.automaton
        # The other built-in labels hold only in terminal states.
        truth_values = dict.fromkeys(automaton.atoms, np.zeros(len(memory), bool))
        if names := [name for name in automaton.atoms if name not in BUILT_IN_LABELS]:
            columns = self.states.evaluate_labels(observations, names=names).T
            truth_values |= zip(names, columns, strict=True)
        if unsafe is not None:
            truth_values["unsafe"] = unsafe
        letters = automaton.encode_letters(truth_values, len(memory))
        # The expiry is idempotent, so applying it after the horizon also covers skipped steps.
        memory[:] = automaton.step(memory, letters, min(step, automaton.horizon or 0))

    def read_state(self, automaton_state: int, state: int, step: int) -> int:
        """Return the successor of `automaton_state` for a running state of the abstraction."""
        truth_values = {name: mask[state : state + 1] for name, mask in self._label_masks.items()}
        letter = self.automaton.encode_letters(truth_values)[0]
        return int(self.automaton.step(automaton_state, letter, step))

    @cached_property
    def _label_masks(self) -> dict[str, np.ndarray]:
        return self.states.get_label_masks() | {"end": self.states.is_sink}

    def read_observation(self, vector: np.ndarray, step: int | None, unsafe: bool | None) -> int:
        """Advance the one episode by an observation. Return its step, by default the next one."""
        step = self.last_step + 1 if step is None else step
        if step < self.last_step:
            raise ValueError(
                f"this policy has memory, and step {step} follows step {self.last_step}: call "
                "policy.reset() before each episode"
            )
        memory = np.array([self.state], np.int32)
        flags = None if unsafe is None else np.array([unsafe], bool)
        self.update_states(memory, vector[:, None], step, flags)
        self.state = int(memory[0])
        self.last_step = step
        return step
