"""`train`: Q-learning on an abstraction, with settings that need no tuning."""

from dataclasses import replace

import numpy as np

from abstraction.api.mdp import MDP
from abstraction.api.policy import Policy
from abstraction.model import graph
from abstraction.results.training import Checkpoint, Training
from abstraction.rl.abstract_vector import AbstractVectorEnv
from abstraction.rl.episode_config import validate_failure_penalty
from abstraction.rl.q_learning import QLearner
from abstraction.rl.scoring import score
from abstraction.simulation.metadata import get_step_limit
from abstraction.solving.objective import Objective
from abstraction.solving.returns import choose_discount, solve_stationary
from abstraction.solving.synthesis import validate_objective
from abstraction.utils.parallel import open_thread_pool
from abstraction.utils.progress import progress_bar
from abstraction.utils.records import convert_record
from abstraction.utils.validation import validate_instance, validate_int

MAX_DISCOUNT = 0.99  # where episodes need not terminate: a longer horizon takes longer to learn
STEPS_PER_CHOICE = 1000
MIN_STEPS = 4_000_000
MAX_STEPS = 100_000_000
CHECKPOINT_COUNT = 16
EVALUATION_EPISODE_COUNT = 512  # for each checkpoint
MIN_ENV_COUNT = 256
MAX_ENV_COUNT = 2048
CHOICES_PER_ENV = 16  # more environments would only repeat each other's steps
TRAINING_EPISODE_LENGTH = 30
# Values first have to propagate, and then to converge.
INITIAL_LEARNING_RATE_OFFSET = 200.0
FINAL_LEARNING_RATE_OFFSET = 20.0


def train(
    mdp: MDP,
    steps: int | None = None,
    *,
    failure_penalty: float | None = None,
    discount: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Training:
    """Learn a policy by Q-learning on an abstraction.

    Episodes are short, and start in any reachable state, so that rare states are learnt as well as
    common ones.

    Parameters
    ----------
    mdp : MDP
    steps : int, optional
        By default 1,000 for each reachable choice, from 4 to 100 million.
    failure_penalty : float, optional
        Subtracted from the reward of a failure. By default, more than failing early can save.
    discount : float, optional
        By default 1 if all episodes terminate, and otherwise 1 − 1 / (time limit), up to 0.99.
    seed : int
    progress : bool, optional
        Whether to show a progress bar. By default, in terminals and notebooks.

    Returns
    -------
    Training
        The greedy policy, the optimal one, and the learning curve.

    Raises
    ------
    TypeError
        If `mdp` is not an MDP.
    ValueError
        If another argument is out of range.
    """
    validate_instance("mdp", mdp, MDP, "the MDP that abstract(env) returns")
    validate_objective(None, discount, None)
    reachable = graph.find_reachable(mdp, mdp.admissible_mask) & ~mdp.states.is_sink
    choice_count = int(mdp.admissible_mask[reachable].sum())
    if steps is None:
        steps = min(max(STEPS_PER_CHOICE * choice_count, MIN_STEPS), MAX_STEPS)
    steps = validate_int("steps", steps, minimum=1)
    if discount is None:
        with open_thread_pool(1) as pool:
            discount = choose_discount(mdp, mdp.admissible_mask, pool)
        discount = discount if discount == 1 else min(discount, MAX_DISCOUNT)
    if failure_penalty is None:
        failure_penalty = compute_default_penalty(mdp, discount)
    penalty = validate_failure_penalty(failure_penalty)
    optimum = _solve_with_penalty(mdp, penalty, discount)

    env_count = min(
        MAX_ENV_COUNT,
        max(choice_count // CHOICES_PER_ENV, MIN_ENV_COUNT),
        max(steps // CHECKPOINT_COUNT // TRAINING_EPISODE_LENGTH, 1),
    )
    envs = AbstractVectorEnv(
        mdp, env_count, failure_penalty=penalty, start=reachable, time_limit=TRAINING_EPISODE_LENGTH
    )
    evaluation_envs = AbstractVectorEnv(mdp, EVALUATION_EPISODE_COUNT)
    learner = QLearner(envs, discount=discount, seed=seed)
    count = min(CHECKPOINT_COUNT, steps)
    offsets = np.geomspace(INITIAL_LEARNING_RATE_OFFSET, FINAL_LEARNING_RATE_OFFSET, count)
    curve = []
    with progress_bar("learning", steps, "steps", progress) as bar:
        for i, offset in enumerate(offsets, 1):
            learner.haste = offset
            learner.learn(envs, max(steps * i // count - learner.steps, 1))
            policy = _extract_greedy_policy(mdp, learner)
            result = score(evaluation_envs, policy.actions.take, EVALUATION_EPISODE_COUNT, seed)
            curve.append(Checkpoint(learner.steps, result))
            bar.set_postfix_str(f"return {result.mean_return:.5g}", refresh=False)
            bar.update(min(learner.steps, steps) - bar.n)
    return Training(policy, optimum, tuple(curve), penalty, discount)


def compute_default_penalty(mdp: MDP, discount: float = 1.0) -> float:
    """Return a cost of failure that exceeds what terminating early can save.

    It is twice the greatest cost of an episode's other steps, and at least the largest reward. A
    learner that discounts has the horizon 1 / (1 − discount), even past the time limit.
    """
    positive = mdp.probabilities > 0
    max_cost = -mdp.rewards.min(where=positive & ~mdp.failed[mdp.successors], initial=0.0)
    steps = max(get_step_limit(mdp.source.time_limit), 1 / (1 - discount) if discount < 1 else 0)
    return float(max(2 * max_cost * steps, np.abs(mdp.rewards).max())) or 1.0


def _extract_greedy_policy(mdp: MDP, learner: QLearner) -> Policy:
    learner.q[~mdp.admissible_mask] = -np.inf  # also in the states that it has not visited
    return Policy.from_actions(mdp, learner(np.arange(mdp.n_states)))


def _solve_with_penalty(mdp: MDP, penalty: float, discount: float) -> Policy:
    penalised = replace(mdp, rewards=mdp.rewards - penalty * mdp.failed[mdp.successors])
    return convert_record(solve_stationary(mdp, Objective.from_mdp(penalised), discount), Policy)
