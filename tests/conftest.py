import os
from functools import cache

import gymnasium as gym
import pytest
from hypothesis import settings

from abstraction import abstract
from uppaal_gym.cli import main

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cached_mdp():
    """`cached_mdp(id, "coarse")` is `abstract(gym.make(id), "coarse")`, made once for all tests."""
    return cache(lambda name, grid="default": abstract(gym.make(name), grid))


@pytest.fixture
def cli(capsys):
    """`cli("solve", id)` runs the command here, and gives (status, stdout, stderr)."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
