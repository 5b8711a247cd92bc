"""Train Stable-Baselines3 on an abstraction, and run the network on the real environment.

It needs the `rl` extra: pip install '.[rl]'
"""

import gymnasium as gym
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

import uppaal_gym  # noqa: F401 (it registers the environments)
from abstraction import (
    AbstractEnv,
    ConcreteEnv,
    ShieldedEnv,
    abstract,
    evaluate,
    score,
    shield,
    solve,
)

STEPS = 40_000
EPISODES = 1000
SETTINGS = {"n_steps": 128, "batch_size": 256, "learning_rate": 2e-3, "gamma": 1.0, "seed": 0}

torch.set_num_threads(1)  # the network is tiny

env = gym.make("RandomWalk-v0")
mdp = abstract(env, "coarse")
print(f"{mdp}\nsolve expects a return of {solve(mdp).prediction.mean_return:.4g}")


def create_abstract_env():
    return AbstractEnv(mdp, "centre", failure_penalty=env.unwrapped.failure_penalty)


real = ConcreteEnv(env, mdp, "centre")
check_env(create_abstract_env())
check_env(real)

ppo = PPO("MlpPolicy", make_vec_env(create_abstract_env, 16), **SETTINGS).learn(STEPS)


def select_action(observation):
    return ppo.predict(observation, deterministic=True)[0]


print("\nPPO on the abstraction:", score(AbstractEnv(mdp, "centre"), select_action, EPISODES))
print("\nPPO on ConcreteEnv:", score(real, select_action, EPISODES))
# A centre is an observation of the environment itself, so the network runs on it directly.
print("\nPPO on the bare environment:", evaluate(env, select_action, EPISODES, batched=True))

# sb3-contrib asks `action_masks()`. Under a shield, those leave only the safe actions.
safe = shield(mdp)
shielded = make_vec_env(lambda: ShieldedEnv(create_abstract_env(), safe), 16)
masked = MaskablePPO("MlpPolicy", shielded, **SETTINGS).learn(STEPS)
guarded = ShieldedEnv(real, safe)


def select_masked_action(observation):
    return masked.predict(observation, action_masks=guarded.action_masks(), deterministic=True)[0]


print(
    "\nMaskablePPO on ConcreteEnv, with a shield:", score(guarded, select_masked_action, EPISODES)
)
