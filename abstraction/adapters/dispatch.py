"""Selects the compiled or the Python implementation of an environment's interfaces."""

from abstraction.adapters.description import describe_env
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.adapters.simulator import PythonSimulator
from abstraction.simulation.compiled import get_compiled_simulator
from abstraction.simulation.metadata import EnvMetadata
from abstraction.simulation.simulator import Simulator


def create_simulator(env: EnvLike, verify: bool = True) -> Simulator:
    """Return the dynamics of `env`, as its outermost wrapper presents them.

    Parameters
    ----------
    env : gymnasium.Env, or an object with `reset` and `step_from`
    verify : bool, default True
        For a Python environment, whether to run episodes that check that its state can be set and
        measure its time limit. Without that, `step` raises if there is no state attribute.

    Returns
    -------
    Simulator

    Raises
    ------
    StateNotSettableError
        A `ValueError`, if the check fails.
    """
    if compiled := get_compiled_simulator(env):
        return compiled
    simulator = PythonSimulator(env)
    if verify:
        simulator.check_state_setter()
        simulator.update_time_limit()
    return simulator


def get_env_metadata(env: EnvLike) -> EnvMetadata:
    """Return the metadata of `env`. Its state need not be settable."""
    simulator = get_compiled_simulator(env)
    return simulator.source if simulator else describe_env(env)
