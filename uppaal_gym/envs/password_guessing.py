"""PasswordGuessing-v0: find a secret word from how many letters each guess has right."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abstraction import Axis, Grid
from abstraction.utils.numba_internals import tuple_setitem
from abstraction.utils.random_bits import GOLDEN_GAMMA, splitmix64
from abstraction.utils.validation import validate_int
from uppaal_gym.kernel.definition import Kernel, Noise, State
from uppaal_gym.kernel.dynamics import Bounds
from uppaal_gym.kernel.env import KernelEnv, ObservationBounds

UNTRIED = -1.0
WRONG_COST = 1.0
FAILURE_COST = 10.0
INCONSISTENT_MESSAGE = "no option fits the observation"


class Parameters(NamedTuple):
    letters: np.ndarray  # (options, word length) code points
    initial_state: tuple[float, ...]  # its length fixes the number of tries


def start(p: Parameters, noise: Noise) -> State:
    return p.initial_state


def count_matches(p: Parameters, a: int, b: int) -> int:
    count = 0
    for i in range(p.letters.shape[1]):
        count += p.letters[a, i] == p.letters[b, i]
    return count


def count_guesses(p: Parameters, state: State) -> int:
    """Return the number of guesses, or −1 if `state` is malformed."""
    guess_count = 0
    for i in range(0, len(state), 2):
        if i == 2 * guess_count and 0 <= state[i] < len(p.letters):
            guess_count += 1
        elif state[i] != UNTRIED or state[i + 1] != UNTRIED:
            return -1
    return guess_count


def is_consistent(p: Parameters, state: State, guess_count: int, option: int) -> bool:
    for i in range(guess_count):
        if count_matches(p, int(state[2 * i]), option) != state[2 * i + 1]:
            return False
    return guess_count >= 0


def is_solved(p: Parameters, state: State) -> bool:
    solved = False
    for i in range(1, len(state), 2):
        solved |= state[i] == p.letters.shape[1]
    return solved


def is_safe(p: Parameters, state: State) -> bool:
    guess_count = count_guesses(p, state)
    for option in range(len(p.letters)):
        if is_consistent(p, state, guess_count, option):
            return state[-2] == UNTRIED or is_solved(p, state)
    raise ValueError(INCONSISTENT_MESSAGE)


def allows(p: Parameters, state: State, action: int) -> bool:
    return not is_solved(p, state)


def draw_secret(p: Parameters, state: State, guess_count: int, noise: float) -> int:
    """Return the first consistent option, in a random order that `noise` determines.

    An episode holds its noise, and so its secret, also after its state was assigned to.
    """
    n = len(p.letters)
    secret = int(noise * n)
    if is_consistent(p, state, guess_count, secret):
        return secret
    secret = -1
    min_rank = np.uint64(0)
    for option in range(n):
        rank = splitmix64(np.uint64(noise * 2.0**53) + np.uint64(option) * GOLDEN_GAMMA)
        if (secret < 0 or rank < min_rank) and is_consistent(p, state, guess_count, option):
            secret = option
            min_rank = rank
    return secret


def step(p: Parameters, state: State, action: int, noise: Noise) -> tuple[State, float, bool, int]:
    guess_count = count_guesses(p, state)
    secret = draw_secret(p, state, guess_count, noise[0])
    if secret < 0:
        raise ValueError(INCONSISTENT_MESSAGE)
    if 2 * guess_count == len(state) or is_solved(p, state):
        raise ValueError("the game is over")
    state = tuple_setitem(state, 2 * guess_count, float(action))
    state = tuple_setitem(state, 2 * guess_count + 1, float(count_matches(p, action, secret)))
    last = 2 * guess_count + 2 == len(state)
    cost = 0.0 if action == secret else FAILURE_COST if last else WRONG_COST
    terminated = action == secret or last
    return state, 0.0 - cost, terminated, (secret + 1) * terminated


def outcomes(
    p: Parameters, state: State, action: int, noise: np.ndarray, weights: np.ndarray
) -> int:
    guess_count = count_guesses(p, state)
    count = 0
    for option in range(len(p.letters)):
        if is_consistent(p, state, guess_count, option):
            noise[count, 0] = (option + 0.5) / len(p.letters)
            weights[count] = 1
            count += 1
    return count


class PasswordEnv(KernelEnv):
    """One of the options is the secret. Each guess tells how many of its letters match.

    Actions: an index into `options`, which are indices into `words`.
    Observation: `max_tries` pairs (guess, matching letters) as one int64 vector, −1 where untried.
    Reward: 0 for the right guess, −1 for a wrong one, and −10 for a wrong last one.
    Start: nothing tried, and a secret that is uniform over the options. `step_from` draws the
        secret from the options that fit the observation.
    Termination: the right guess is the goal, and a wrong last one is unsafe. `info["correct"]`
        is then the secret's action.
    Arguments: the options' words must differ and have one length, which replaces `word_len`.
    """

    kernel = Kernel(start, step, is_safe, allows, outcomes, noise=1, held_noise=True)
    Parameters = Parameters
    dtype = "int64"
    read_only = ("words", "options", "word_len", "max_tries", *Parameters._fields)
    only_reachable = True
    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    word_len = max_tries = 0

    def __init__(
        self,
        words: Sequence[str],
        options: Sequence[int],
        word_len: int = 7,
        max_tries: int = 4,
        render_mode: str | None = None,
        *,
        observation_bounds: ObservationBounds = "reachable",
    ) -> None:
        for name, value in (("words", words), ("options", options)):
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise TypeError(f"{name} must be a list, not {value!r}")
        validate_int("word_len", word_len, minimum=1)
        self.words = tuple(words)
        self.options = tuple(validate_int("an option", i, minimum=0) for i in options)
        self.actions = _select_words(self.words, self.options)
        self.word_len = len(self.actions[0])
        self.max_tries = validate_int("max_tries", max_tries, minimum=1)
        tries = range(1, self.max_tries + 1)
        self.variables = tuple(f"{name}{i}" for i in tries for name in ("guess", "matches"))
        letters = np.array([[ord(letter) for letter in word] for word in self.actions], np.int32)
        super().__init__(
            render_mode,
            observation_bounds=observation_bounds,
            letters=letters,
            initial_state=(UNTRIED,) * len(self.variables),
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"words": self.actions, "max_tries": self.max_tries}

    @property
    def max_outcomes(self) -> int:
        return len(self.options)

    def bounds(self) -> tuple[list[int], list[int]]:
        return [-1, -1] * self.max_tries, [len(self.options) - 1, self.word_len] * self.max_tries

    def nominal_bounds(self) -> Bounds:
        return [-1, -1] * self.max_tries, [len(self.options), self.word_len] * self.max_tries

    def default_grid(self, coarse: bool = False) -> Grid:
        return Grid(list(map(Axis.lattice, self.variables, *self.bounds())))

    def info(self, steps: Any, detail: Any) -> dict[str, Any]:
        return {"correct": detail - 1} if detail else {}

    def vector_info(self, steps: np.ndarray, details: np.ndarray, mask: np.ndarray) -> dict:
        ended = details > 0
        return {"correct": details - ended, "_correct": ended} if ended.any() else {}

    def _validate_state(self, state: object) -> State:
        state = super()._validate_state(state)
        try:
            self._is_safe(state)
        except ValueError:
            raise ValueError(f"{INCONSISTENT_MESSAGE} {list(map(int, state))}") from None
        return state

    def render(self) -> str | None:
        if self.render_mode is None:
            return super().render()
        return "".join(
            f"{self.actions[guess]}  {match_count}/{self.word_len}\n"
            if guess >= 0
            else "_" * self.word_len + "\n"
            for guess, match_count in self.state.reshape(-1, 2)
        )


def _select_words(words: tuple[str, ...], options: tuple[int, ...]) -> tuple[str, ...]:
    if not options:
        raise ValueError("options is empty: it needs at least one index into words")
    if max(options) >= len(words):
        raise ValueError(f"option {max(options)} is not an index into the {len(words)} words")
    chosen: dict[str, None] = {}
    for word in (words[i] for i in options):
        if not isinstance(word, str) or not word:
            raise ValueError(f"words must be text with at least one letter, not {word!r}")
        if len(word) != len(words[options[0]]):
            raise ValueError(f"the words {words[options[0]]!r} and {word!r} differ in length")
        if word in chosen:
            raise ValueError(f"the word {word!r} is repeated among the options")
        chosen[str(word)] = None
    return tuple(chosen)
