"""The model checkers for the tests, and dense oracles to compare them with."""

from dataclasses import replace
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

from abstraction import Axis, Grid, abstract
from tests.models import create_random_dense, from_dense

stormpy = pytest.importorskip("stormpy")


@cache
def build_small_mdp(name):
    """`name` on a few hundred cells."""
    env = gym.make(name)
    grid = env.unwrapped.default_grid(coarse=True)
    max_cells = {2: 14, 3: 6, 4: 4}[len(grid.axes)]
    # A step of the spiral could not leave a wider ring.
    axes = [
        axis
        if axis.name == "radius"
        else replace(axis, cells=min(axis.cells, max_cells), edges=None)
        for axis in grid.axes
    ]
    return abstract(env, Grid(axes, grid.coordinates), samples=16)


def rename_mdp(mdp, actions=None, axis="s"):
    """An MDP from `from_dense`, with other names."""
    source = replace(mdp.source, actions=actions or mdp.source.actions, variables=(axis,))
    grid = Grid([Axis.lattice(axis, 0, mdp.grid.n_cells - 1)])
    return replace(mdp, states=replace(mdp.states, source=source, grid=grid))


def create_random_model(seed, *, ending=0.1, signs=False, starts=1):
    """(mdp, p, r), with 4 cells, 3 actions of which some are unavailable, and corners."""
    rng = np.random.default_rng([seed, 1])
    p, r = create_random_dense(seed, n=4, n_actions=3, fan_out=3, ending=ending)
    p[np.arange(4), rng.integers(3, size=4)] *= rng.integers(2, size=(4, 1))
    r = r + 4.5 * signs
    corners = (rng.random(p.shape) < 0.1) & p.any(axis=2, keepdims=True)
    return from_dense(p, r, rng.dirichlet(np.ones(starts) * 3), corners), p, r


def create_cycle_mdp(leave=0.001, rewards=(-1, -2)):
    """Two cells in a cycle, which each step leaves for the goal with probability `leave`."""
    p = np.zeros((2, 2, 6))
    p[0, :, 1] = p[1, :, 0] = 1 - leave
    p[..., 3] = leave
    return from_dense(p, np.array(rewards, float)[None, :, None])


def compute_bounded_q_values(p, gains, last, steps, best=np.nanmax, discount=1.0):
    """The Q values of the cells for `steps` steps. `last` has the values after them, for all."""
    values = np.array(last, float)
    for _ in range(steps):
        q = np.where(p.any(axis=2), gains + discount * p @ values, np.nan)
        values[: len(p)] = best(q, axis=1)
    return q


def compute_policy_totals(p, gains, discount=1.0):
    """The cells' expected totals for each stationary policy, where all runs end."""
    cells, options = np.arange(len(p)), (np.flatnonzero(row) for row in p.any(axis=2))
    systems = ((p[cells, a, : len(p)], gains[cells, a]) for a in map(list, product(*options)))
    return np.array([np.linalg.solve(np.eye(len(p)) - discount * m, g) for m, g in systems])


def check_with_storm(model, text):
    (initial,) = model.initial_states
    return stormpy.model_checking(model, stormpy.parse_property(text)).get_value(initial)


def export_and_load(mdp, path, reward="cost"):
    """Storm's model of the file that `mdp` exports to `path`."""
    files = mdp.export(path)
    if path.suffix != ".tra":
        return getattr(stormpy, f"build_model_from_{path.suffix[1:]}")(path)
    # Storm's dialect has other headers, labels by name, no action names and one unnamed reward.
    tra, lab, _, cost, gain = (file.read_text().splitlines() for file in files)
    width, names = len(tra[0].split()) + 1, [word.split('"')[1] for word in lab[0].split()]
    label_rows = (line.replace(":", "").split() for line in lab[1:])
    texts = {
        "tra": ["mdp" if width == 4 else "dtmc", *(" ".join(x.split()[:width]) for x in tra[1:])],
        "lab": [
            f"#DECLARATION\n{' '.join(names)}\n#END",
            *(" ".join([state, *(names[int(i)] for i in labels)]) for state, *labels in label_rows),
        ],
        "rew": {"cost": cost, "gain": gain}[reward][3:]
        or [" ".join([*tra[1].split()[: width - 1], "0"])],
    }
    tra, lab, rew = paths = [path.with_name(f"storm.{suffix}") for suffix in texts]
    for file, lines in zip(paths, texts.values(), strict=True):
        file.write_text("\n".join(lines) + "\n")
    model = stormpy.build_model_from_explicit(tra, lab, transition_rewards=rew)
    model.add_reward_model(reward, model.get_reward_model(""))
    return model


def load_all_exports(mdp, directory, reward="cost"):
    """Storm's model from each export of `mdp`. All have one `init` state."""
    files = {
        s: export_and_load(mdp, directory / f"model.{s}", reward) for s in ("umb", "drn", "tra")
    }
    return files | {"to_stormpy": mdp.to_stormpy()}
