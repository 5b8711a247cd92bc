"""The agents that test a shield."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from abstraction.api.policy import Policy
from abstraction.model.controller import Controller
from abstraction.model.mdp import SparseMDP
from abstraction.model.shield import TabularShield
from abstraction.solving.bellman import BellmanOperator
from abstraction.solving.iteration import iterate_values
from abstraction.utils.parallel import open_thread_pool

ADVERSARY_DISCOUNT = 0.8  # of a later failure
ADVERSARY_HORIZON = 40


def build_adversarial_policy(mdp: SparseMDP, shield: TabularShield) -> Policy:
    """Return the policy that takes the allowed action after which failure could come soonest."""
    action_mask = mdp.available & ~mdp.failed[:, None]
    operator = BellmanOperator(mdp, action_mask, discount=ADVERSARY_DISCOUNT)
    with open_thread_pool() as pool:
        for _ in islice(iterate_values(operator, 1.0 * mdp.failed, pool), ADVERSARY_HORIZON):
            pass
    discounted_risks = np.zeros(shield.allowed.shape)
    discounted_risks[operator.states] = operator.q_values
    return Policy.from_actions(mdp, np.where(shield.allowed, discounted_risks, -1).argmax(axis=1))


@dataclass(frozen=True)
class RandomAgent(Controller):
    """Draws action indices uniformly. `evaluate` seeds it."""

    n_actions: int
    generator: np.random.Generator | None = None

    def decide(self, observations: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        count = int(observations.shape[1])
        generator = self.generator or np.random.default_rng()
        return generator.integers(self.n_actions, size=count, dtype=np.int32), np.zeros(count, bool)

    def seeded(self, generator: np.random.Generator) -> Controller:
        return replace(self, generator=generator)
