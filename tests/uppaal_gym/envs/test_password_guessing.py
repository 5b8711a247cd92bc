from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tests.environments import GAME, PASSWORD, WORDS, make
from uppaal_gym import PasswordEnv
from uppaal_gym.kernel import loops

OPTIONS = [WORDS[i] for i in GAME["options"]]
UNTRIED = [-1, -1]
THREE_LETTERS = list(map("".join, product("aø🔑", repeat=3)))


def count_matches(a, b):
    return sum(x == y for x, y in zip(a, b, strict=True))


@given(
    words=st.lists(st.sampled_from(THREE_LETTERS), min_size=1, max_size=8, unique=True),
    guesses=st.lists(st.integers(0, 7), min_size=4, max_size=4),
    seed=st.integers(0, 2**32),
)
def test_secret_is_consistent_and_revealed_only_on_termination(words, guesses, seed):
    env = PasswordEnv(words, range(len(words)))
    expected = []
    rewards = []
    observation, info = env.reset(seed=seed)
    guesses = [guess % len(words) for guess in guesses]
    for guess in guesses:
        assert info == {}
        observation, reward, terminated, _, info = env.step(guess)
        rewards.append(reward)
        if terminated:
            break
    secret = info["correct"]
    for guess in guesses[: len(rewards)]:
        expected += [guess, count_matches(words[guess], words[secret])]
    assert observation.tolist() == expected + UNTRIED * (4 - len(rewards))
    assert rewards == [-1] * (len(rewards) - 1) + [0 if guess == secret else -10]
    assert env.is_safe(observation) == (guess == secret)
    assert env.allowed_actions(observation) == []
    with pytest.raises(ValueError, match="the game is over"):
        env.step(0)


def test_step_from_draws_secret_from_consistent_options():
    env = make(PASSWORD)
    env.reset(seed=0)
    state = [5, 0, *UNTRIED * 3]  # nothing in common with "mist"
    fitting = [word for word in OPTIONS if count_matches(word, "mist") == 0]
    expected = Counter(count_matches(word, "card") for word in fitting)
    seen = Counter(env.step_from(state, 1)[0][3] for _ in range(4000))
    assert set(seen) == set(expected)
    counts = [[seen[k] for k in expected], [4000 * n / len(fitting) for n in expected.values()]]
    assert chisquare(*counts).pvalue > 1e-4


def test_secret_is_uniform_after_state_assignment():
    words = ["aaa", "baa", "bab", "bba", "bbb", "bcc", "caa", "cab", "ccc", "cbc"]
    env = PasswordEnv(words, range(10))
    secrets = Counter()
    env.reset(seed=0)
    for _ in range(6000):
        env.reset()
        env.state = [0, 0, *UNTRIED * 3]
        for guess in (1, 6, 0):  # none of them fits, but they tell the secrets apart
            info = env.step(guess)[4]
        secrets[words[info["correct"]]] += 1
    assert set(secrets) == {"bbb", "bcc", "ccc", "cbc"}
    assert chisquare(list(secrets.values())).pvalue > 1e-4


@pytest.mark.parametrize(
    "state",
    [
        [5, 3, *UNTRIED * 3],  # no word is that close to "mist"
        [6, 0, *UNTRIED * 3],
        [*UNTRIED, 0, 4, *UNTRIED * 2],
        [0, -1, *UNTRIED * 3],
    ],
)
def test_inconsistent_observation_is_rejected(state):
    env = make(PASSWORD)
    for call in (env.is_safe, env.allowed_actions, lambda state: env.step_from(state, 0)):
        with pytest.raises(ValueError, match=rf"no option fits the observation \[{state[0]}, "):
            call(state)
    with pytest.raises(ValueError, match="no option fits"):
        env.state = state


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((WORDS, [0, 1]), "'cart' and 'spare' differ in length"),
        ((WORDS, [0, 0]), "'cart' is repeated"),
        ((["ab", "ab"], [0, 1]), "'ab' is repeated"),
        ((WORDS, []), "options is empty"),
        ((WORDS, [7]), "option 7 is not an index into the 7 words"),
        ((WORDS, [-1]), "an option must be a whole number of at least 0"),
        (([1, 2], [0]), "words must be text"),
        ((WORDS, [0], 4, 0), "max_tries must be"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        PasswordEnv(*arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((WORDS, 3), "options must be a list, not 3"), (("cart", [0]), "words must be a list")],
)
def test_argument_that_is_not_list_is_rejected(arguments, cause):
    with pytest.raises(TypeError, match=cause):
        PasswordEnv(*arguments)


def test_observation_space_uses_actual_word_length():
    env = PasswordEnv(np.array(WORDS), np.array(GAME["options"]), word_len=7, max_tries=2)
    assert env.observation_space.high.tolist() == [5, 4, 5, 4]
    with pytest.raises(AttributeError, match="max_tries cannot change"):
        env.max_tries = 3


def test_other_words_need_no_recompilation():
    a = PasswordEnv(["a", "b"], [0, 1])
    b = PasswordEnv(**GAME)
    assert a.program.get_dispatcher(loops.step) is b.program.get_dispatcher(loops.step)


def test_ansi_rendering_lists_guesses():
    env = make(PASSWORD, render_mode="ansi")
    env.state = [5, 0, 2, 3, *UNTRIED * 2]
    assert env.render() == "mist  0/4\nward  3/4\n____\n____\n"
