"""Small MDPs that tests write down or draw at random."""

import numpy as np

from abstraction import MDP, Axis, Grid
from abstraction.model.states import SINKS, StateSpace
from abstraction.simulation.metadata import EnvMetadata

CONTINUOUS = [
    "BouncingBall-v0",
    "CruiseControl-v0",
    "DCDCBoostConverter-v0",
    "OilPump-v0",
    "RandomWalk-v0",
    "Spiral-v0",
]


def from_dense(p, r, start=None, corners=None, time_limit=None):
    """`p` and `r` are (n, actions, n + 4): n cells, and then unsafe, goal, done and outside.

    Where the mask `corners` is true and `p` is 0, there is a transition of probability 0.
    """
    p = np.asarray(p, float)
    n, n_actions, size = p.shape
    loops = np.repeat(np.eye(size)[n:, None], n_actions, axis=1)
    pattern = np.r_[(p > 0) | (False if corners is None else corners), loops > 0]
    r, p = np.r_[np.broadcast_to(r, p.shape), 0 * loops], np.r_[p, loops]
    actions = tuple(f"a{i}" for i in range(n_actions))
    source = EnvMetadata("Table", {}, ("s",), ("",), actions, "int64", time_limit)
    allowed = pattern.any(axis=2)
    allowed[n:] = False
    return MDP(
        StateSpace(source, Grid([Axis.lattice("s", 0, n - 1)]), np.arange(size)),
        np.r_[0, np.cumsum(pattern.sum(axis=2))],
        np.nonzero(pattern)[2].astype(np.int32),
        p[pattern],
        r[pattern],
        np.eye(size)[0] if start is None else np.r_[start, np.zeros(size - len(start))],
        allowed,
        {name: np.arange(size) == n + i for i, name in enumerate(SINKS)},
        exact=True,
    )


def create_random_dense(seed, n=4, n_actions=2, fan_out=2, ending=0.0):
    """(p, r) for `from_dense`. Each step ends in `done` with probability `ending` at least."""
    rng = np.random.default_rng(seed)
    p = np.zeros((n, n_actions, n + 4))
    for row in p.reshape(-1, n + 4):
        row[rng.choice(n + 2, fan_out, replace=False)] = rng.dirichlet(np.ones(fan_out) * 2)
    p *= 1 - ending
    p[..., n + 2] = ending
    return p, -rng.integers(0, 10, p.shape).astype(float)
