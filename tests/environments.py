"""Helpers for the tests of the environments."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from uppaal_gym.registration import ENTRIES

ROOT = Path(__file__).parent.parent
IDS = [entry.id for entry in ENTRIES]
PASSWORD = "PasswordGuessing-v0"
WORDS = ["cart", "spare", "card", "ward", "word", "cord", "mist"]
GAME = {"words": WORDS, "options": [0, 2, 3, 4, 5, 6]}


def get_required_arguments(name):
    """What `name` cannot be made without."""
    return GAME if name == PASSWORD else {}


def make(name, **kwargs):
    return gym.make(name, **get_required_arguments(name) | kwargs)


def run_random_steps(env, steps, seed=0):
    """The results of random steps from where `env` is, which is reset after each ending."""
    results = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        observation, *rest = env.step(action)
        results.append((observation.tolist(), *rest))
        if rest[1] or rest[2]:
            env.reset()
    return results


def python(*arguments, **variables):
    """The output of a fresh interpreter, with these environment variables."""
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
