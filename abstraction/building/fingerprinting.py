"""Records in an MDP the behaviour of the environment that it was built from."""

from dataclasses import replace

import numpy as np

from abstraction.model.mdp import SparseMDP
from abstraction.simulation.probes import record_fingerprint
from abstraction.simulation.simulator import Simulator

KERNEL_PROBE_COUNT = 512
PYTHON_PROBE_COUNT = 128


def add_fingerprint(mdp: SparseMDP, simulator: Simulator) -> SparseMDP:
    """Return `mdp` with a fingerprint in its metadata, from random states and available actions."""
    count = KERNEL_PROBE_COUNT if simulator.compiled else PYTHON_PROBE_COUNT
    generator = np.random.default_rng(0)
    space = mdp.states
    # MDPs on one grid get the same probes where possible, so that they can be compared.
    if space.complete:
        states = generator.integers(mdp.grid.n_cells, size=count)
    else:
        states = generator.choice(np.flatnonzero(~space.is_sink), count)
    priorities = generator.random((count, mdp.n_actions))
    actions = (priorities + mdp.admissible_mask[states]).argmax(axis=1).astype(np.int32)
    observations = space.observations(states).T.astype(mdp.source.dtype)
    fingerprint = record_fingerprint(
        simulator, np.ascontiguousarray(observations, np.float64), actions
    )
    return replace(mdp, states=replace(space, source=replace(mdp.source, fingerprint=fingerprint)))
