"""The UPPAAL models, compiled as C and compared with the kernels."""

import ctypes
import re
import shutil
import subprocess
from functools import cache
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest

from abstraction.adapters.dispatch import create_simulator
from abstraction.formats.stratego.edges import format_edges
from abstraction.simulation.simulator import StepBatch
from abstraction.simulation.status import GOAL, UNSAFE, UNSAFE_NONTERMINAL
from tests.models import CONTINUOUS
from uppaal_gym import model_path

PRELUDE = """
#include <math.h>
#include <stdbool.h>
typedef double clock;
static const double *draws;
static double random(double max) { return max * *draws++; }
static int fint(double x) { return (int) x; }
void use(const double *noise) { draws = noise; }
"""
CHANGED = {
    "BouncingBall-v0": "ts_size=0.1 g=3.7 hit_height=5 hit_speed=3",
    "CruiseControl-v0": "v_ego_min=-6 v_ego_max=12 v_front_min=-4 v_front_max=16 "
    "max_sensor_distance=50",
    "DCDCBoostConverter-v0": "L=5e-4 RL=0.2 Co=3e-4 vs=11 R_min=60 R_max=80 R_fluct=10 x1_ref=0.5 "
    "x2_ref=15.1 x1_min=0.1 x1_max=3 x2_min=14.8 x2_max=15.2",
    "OilPump-v0": "v_min=6 v_max=20 period=10 time_step=0.25 inflow=3 fluctuation=0.3 latency=1",
    "RandomWalk-v0": "x_max=2 t_max=1.5 dx_slow=0.2 dt_slow=0.3 dx_fast=0.4 dt_fast=0.1 eps=0.08",
    "Spiral-v0": "speed=0.5 delta=0.1 rock_radius=0.3 destination_radius=0.4",
}
# Good enough to last until the time limit, or to reach the goal.
SURVIVORS = {
    "BouncingBall-v0": lambda p, v: 1,
    "CruiseControl-v0": lambda *_: 0,
    "DCDCBoostConverter-v0": lambda x1, x2, R: int(x2 < 15 and x1 < 0.5),
    "OilPump-v0": lambda t, v, p, _: int(v < 14),
    "RandomWalk-v0": lambda x, t: 1,
    "Spiral-v0": lambda x, y, *_: 1 if np.hypot(x, y) > 1.05 else 2,
}


def labels(element):
    return {label.get("kind"): label.text for label in element.iter("label")}


class Model:
    """A model's declarations, guards and updates as a shared library."""

    def __init__(self, name, directory, constants):
        root = ElementTree.parse(model_path(name))
        code = root.findtext("declaration")
        for key, value in constants.items():
            code, n = re.subn(
                rf"(const \w+ {key.upper()} = )[^;]+", rf"\g<1>{str(value).lower()}", code
            )
            assert n == 1, key
        self.variables = gym.make(name).unwrapped.variables
        self.names = (*self.variables, "action", "steps", "cost", "failed", "done", "tick")
        self.edges = list(root.iter("transition"))
        self.locations = {location.get("id"): location for location in root.iter("location")}
        self.initial = root.find("template/init").get("ref")
        code += root.findtext("template/declaration") + "\n"
        code += "void get(double *o) {" + "".join(f"*o++ = {n};" for n in self.names) + "}\n"
        code += "void set(double *o) {" + "".join(f"{n} = *o++;" for n in self.names) + "}\n"
        code += f"""void step_all(int n, double *rows, double *noise) {{
            for (; n--; rows += {len(self.names)}, noise += 2)
                use(noise), set(rows), step(), get(rows);
        }}\n"""
        for i, edge in enumerate(self.edges):
            code += f"int guard_{i}(void) {{ return {labels(edge).get('guard', 1)}; }}\n"
            code += f"void update_{i}(void) {{ {labels(edge).get('assignment', '')}; }}\n"
        library = directory / "model.so"
        command = ["gcc", "-std=c11", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-xc", "-", "-lm"]
        subprocess.run([*command, "-o", library], input=PRELUDE + code, text=True, check=True)
        self.c = ctypes.CDLL(str(library))
        self.first = self.values

    @property
    def values(self):
        row = np.empty(len(self.names))
        self.c.get(row.ctypes)
        return dict(zip(self.names, row.tolist(), strict=True))

    def assign(self, values):
        self.c.set(np.array([values[name] for name in self.names]).ctypes)

    def episode(self, controller, rng):
        """Follow the edges. Gives the last location, the time, and what each decision saw."""
        noise = rng.random(5000)
        at = self.initial
        time = 0
        seen = []
        self.assign(self.first)
        self.c.use(noise.ctypes)
        while out := [i for i, e in enumerate(self.edges) if e.find("source").get("ref") == at]:
            location = self.locations[at]
            if location.find("committed") is None and location.find("urgent") is None:
                limit = float(labels(location)["invariant"].removeprefix("tick <="))
                time += limit - self.values["tick"]
                self.assign(self.values | {"tick": limit})
            enabled = [i for i in out if self.c[f"guard_{i}"]()]
            if all(self.edges[i].get("controllable") != "false" for i in enabled):
                seen.append([self.values[name] for name in self.variables])
                action = controller(*seen[-1])
                self.c[f"update_{enabled[action]}"]()
                assert self.values["action"] == action
                edge = enabled[action]
            else:
                (edge,) = enabled
                self.c[f"update_{edge}"]()
            at = self.edges[edge].find("target").get("ref")
        return self.locations[at].findtext("name"), time, np.array(seen)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    return cache(lambda name, **constants: Model(name, tmp_path_factory.mktemp("c"), constants))


def sample_states(name, env, rng, n):
    """All over the default grid, and for the ball also near the ground, where it dies."""
    grid = env.unwrapped.default_grid()
    points = np.array([rng.uniform(axis.low, axis.high, n) for axis in grid.axes])
    for row, axis in zip(points, grid.axes, strict=True):
        if axis.step:
            row[:] = axis.low + axis.step * rng.integers(axis.points, size=n)
    if name == "BouncingBall-v0":
        points[:, ::4] *= [[0.01], [0.1]]
    if name == "OilPump-v0":
        points[3, ::2] = -env.time_step * rng.integers(20 / env.time_step + 1, size=n // 2)
    return grid.to_observations(points).astype(np.float32).astype(np.float64)


@pytest.mark.parametrize("variant", ["default", "unlucky", "changed"])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_model_step_matches_kernel_on_same_noise(compiled, name, variant):
    unlucky = {} if name == "Spiral-v0" else {"unlucky": True}
    changed = {key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", CHANGED[name])}
    constants = {"default": {}, "unlucky": unlucky, "changed": changed}[variant]
    model = compiled(name, **constants)
    env = gym.make(name, **constants)
    n = 50_000
    simulator = create_simulator(env)
    rng = np.random.default_rng(0)
    states = sample_states(name, env, rng, n)
    noise = rng.random((n, 2))
    actions = rng.integers(env.action_space.n, size=n, dtype=np.int32)
    kernel = StepBatch.empty(*states.shape)
    simulator.step(states, actions, noise.T[: simulator.noise_size].copy(), kernel)

    rows = np.ascontiguousarray(np.c_[states.T, actions, np.zeros((n, 5))])
    model.c.step_all(n, rows.ctypes, noise.ctypes)
    *after, _, _, cost, failed, done, _ = rows.T
    np.testing.assert_allclose(after, kernel.observations, rtol=3e-7, atol=1e-6)
    np.testing.assert_allclose(-cost, kernel.rewards, rtol=3e-7, atol=2e-6)
    np.testing.assert_array_equal(failed, np.isin(kernel.status, [UNSAFE_NONTERMINAL, UNSAFE]))
    np.testing.assert_array_equal(done, np.isin(kernel.status, [UNSAFE, GOAL]))
    assert 0 < failed.sum() < n


@pytest.mark.parametrize("name", CONTINUOUS)
def test_automaton_runs_complete_episodes(compiled, name):
    model = compiled(name)
    env = gym.make(name)
    rng = np.random.default_rng(0)
    queries = [query.text for query in ElementTree.parse(model_path(name)).iter("formula")]
    (bound,) = {int(found) for query in queries for found in re.findall(r"\[<=(\d+)", query)}

    runs = [model.episode(SURVIVORS[name], rng) for _ in range(3)]
    assert {end for end, _, _ in runs} == {"Finished"}
    assert all(time == len(seen) < bound for _, time, seen in runs)
    if env.spec.max_episode_steps:
        assert max(time for _, time, _ in runs) == env.spec.max_episode_steps
    assert all(env.is_safe(state) for _, _, seen in runs for state in seen)

    unsafe_action = int(name in ("CruiseControl-v0", "Spiral-v0"))
    ends = [model.episode(lambda *_: unsafe_action, rng)[0] for _ in range(10)]
    assert "Unsafe" in ends


@pytest.mark.parametrize("name", CONTINUOUS)
def test_model_start_matches_kernel(compiled, name):
    model = compiled(name)
    simulator = create_simulator(gym.make(name))
    noise = np.random.default_rng(0).random((1000, 20))
    expected = simulator.start(noise.T[: simulator.start_noise_size].copy()).T
    starts = []
    for row in noise:
        model.c.use(row.ctypes)
        model.c.start()
        starts.append([model.values[variable] for variable in model.variables])
    same = np.isclose(starts, expected, rtol=0, atol=1e-6).all(axis=1)
    if name == "Spiral-v0":  # the two draw again in different ways, where a rock is in the way
        rocks = np.array(gym.make(name).rocks)[:, None]
        on_rock = [
            (np.linalg.norm(points - rocks, axis=2) < 0.1).any(axis=0)
            for points in (4 * noise[:, :2] - 2, np.array(starts)[:, 2:])
        ]
        assert on_rock[0].any()
        assert not on_rock[1].any()
        same |= on_rock[0]
    assert same.all()


@pytest.mark.parametrize("name", CONTINUOUS)
def test_edge_and_query_names_match_environment(name):
    root = ElementTree.parse(model_path(name))
    env = gym.make(name).unwrapped
    process = root.findtext("template/name")
    at = {each.get("id"): f"{process}.{each.findtext('name')}" for each in root.iter("location")}
    texts = [
        f"{at[edge.find('source').get('ref')]}->{at[edge.find('target').get('ref')]} "
        f"{{ 1, tau, {labels(edge)['assignment'].replace('=', ':=')} }}"
        for edge in root.iter("transition")
        if edge.get("controllable") != "false"
    ]
    assert texts == format_edges(env.actions)
    (learning,) = (query.text for query in root.iter("formula") if "minE" in query.text)
    assert f"{{}} -> {{{', '.join(env.variables)}}}" in learning


@pytest.mark.parametrize("name", ["PasswordGuessing-v0", "RandomWalk", "../README"])
def test_model_path_error_lists_ids_with_model(name):
    with pytest.raises(ValueError, match=r"no UPPAAL model.*BouncingBall-v0.*Spiral-v0"):
        model_path(name)
