"""Finds the compiled simulator of a wrapped environment."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from abstraction.simulation.metadata import get_make_arguments
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.wrappers import (
    get_time_limit,
    strip_transparent_wrappers,
)


def get_compiled_simulator(env: Any) -> Simulator | None:
    """Return the kernel of `env`, unless it has none or Python code can change its steps."""
    core = strip_transparent_wrappers(env)
    factory = None if isinstance(core, gym.Wrapper) else getattr(type(core), "simulator", None)
    simulator = factory(core) if callable(factory) else None
    if not isinstance(simulator, Simulator):
        return None
    simulator.source = replace(
        simulator.source, time_limit=get_time_limit(env), **get_make_arguments(core)
    )
    return simulator
