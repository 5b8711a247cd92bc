"""`score`: the performance of an agent on an abstract or a concrete environment."""

import gymnasium as gym

from abstraction.evaluating.evaluation import evaluate
from abstraction.evaluating.scoring import DEFAULT_SCORE_EPISODES, Agent, score_episodes
from abstraction.results.report import Report
from abstraction.simulation.wrappers import is_abstract_state_env


def score(
    env: gym.Env | gym.vector.VectorEnv,
    agent: Agent,
    episodes: int = DEFAULT_SCORE_EPISODES,
    seed: int = 0,
    *,
    steps: int | None = None,
) -> Report:
    """Estimate an agent's return and its rates of failure and success.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        An `AbstractEnv`, a `ConcreteEnv`, one of their vector forms, or stormvogel's `ModelEnv`.
        Any other single environment is passed to `evaluate`.
    agent : callable
        From what `env` returns, one observation or a batch, to what ``env.step`` takes.
    episodes : int
    seed : int
    steps : int, optional
        The limit on the length of an episode. The default is the time limit, or else 1000.

    Returns
    -------
    Report
        An episode is unsafe if it has the label "unsafe" or "outside" at some step.

    Raises
    ------
    TypeError
        If `agent` is not callable.
    ValueError
        If a vector environment reports no labels, or does not reset in the next step.
    """
    if isinstance(env, gym.Env) and not is_abstract_state_env(env):
        return evaluate(env, agent, episodes, seed, steps=steps)
    return score_episodes(env, agent, episodes, seed, steps)
