"""User-defined kernels: the thermostat example, and invalid definitions."""

import dataclasses
import random
import warnings
from collections import namedtuple
from types import ModuleType
from typing import NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from abstraction import Axis, Grid, abstract, evaluate, solve
from tests.environments import ROOT, python, run_random_steps
from uppaal_gym import Kernel, KernelEnv, make_vec

THERMOSTAT = "Thermostat-v0"


@pytest.fixture(scope="module")
def thermostat():
    """The example, defined without a file or a module, as in a notebook."""
    exec((ROOT / "examples" / "thermostat.py").read_text("utf-8"), {"__name__": "nowhere"})
    yield gym.make(THERMOSTAT)
    del gym.registry[THERMOSTAT]


def start(p, noise):
    return (0,)


def step(p, state, action, noise):
    return (state[0] + action,), 1, False


def define_env(kernel=None, **attributes):
    """An environment with the one variable x."""
    kernel = Kernel(**{"start": start, "step": step} | (kernel or {}))
    body = {"kernel": kernel, "variables": ("x",), "actions": ("stay", "go")}
    return type("Own", (KernelEnv,), body | {"bounds": lambda self: ([0], [9])} | attributes)


def test_thermostat_is_gymnasium_environment(thermostat):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(THERMOSTAT).unwrapped)
    native = make_vec(THERMOSTAT, 3, power=1)
    sync = gym.make_vec(THERMOSTAT, 3, power=1)
    assert data_equivalence(native.reset(seed=0), sync.reset(seed=0), exact=True)
    for actions in np.random.default_rng(0).integers(2, size=(120, 3)):
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)


def test_thermostat_is_solved(thermostat):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mdp = abstract(thermostat, samples=16)
        report = evaluate(thermostat, solve(mdp), 2000)
    assert (report.agrees, report.unsafe_rate) == (True, 0)
    # A room at 18 to 19 °C loses 0.65 to 0.7 °C a step, and a step of heating gives 2 °C.
    assert -35 < report.mean_return < -30


def test_simulator_can_be_pickled_to_another_process(thermostat, tmp_path):
    simulator = gym.make(THERMOSTAT, power=3).simulator()
    env = gym.make(THERMOSTAT)
    env.reset(seed=0)
    env.step(0)
    noise = np.array([[0.25, 0.5]])
    (tmp_path / "job").write_bytes(cloudpickle.dumps((simulator, noise, env)))
    here = simulator.start(noise).tolist(), run_random_steps(env, 5)
    script = (
        "import pickle, sys; from tests.environments import run_random_steps;"
        "simulator, noise, env = pickle.load(open(sys.argv[1], 'rb'));"
        "from abstraction.utils.progress import notify_on_compile\n"
        "with notify_on_compile(lambda: print('compiled')):"
        "results = simulator.start(noise).tolist(), run_random_steps(env, 5);"
        "print(results, simulator.dynamics.power)"
    )
    assert python("-c", script, tmp_path / "job").splitlines() == [f"{here} 3.0"]


SCRIPT = """
from typing import NamedTuple
import helpers
from uppaal_gym import Kernel, KernelEnv

class Parameters(NamedTuple):
    gain: float = 2

class Own(KernelEnv):
    kernel = Kernel(lambda p, noise: (helpers.first(p.gain),), lambda p, s, a, noise: (s, 0, True))
    Parameters, variables, actions = Parameters, ("x",), ("stay",)
    def bounds(self):
        return [0], [99]

from abstraction.utils.progress import notify_on_compile
with notify_on_compile(lambda: print("compiled")):
    print(Own().reset()[0][0])
"""


def test_disk_cache_hits_until_kernel_is_edited(tmp_path):
    def run(offset):
        (tmp_path / "helpers.py").write_text(f"K = {offset}\ndef first(x): return x + K")
        output = python("-B", tmp_path / "own.py", NUMBA_CACHE_DIR=tmp_path / "cache").split()
        return float(output[-1]), "compiled" in output

    (tmp_path / "own.py").write_text(SCRIPT)
    assert [run(1), run(1), run(5)] == [(3, True), (3, False), (7, True)]


def test_environment_freezes_globals_at_first_use():
    table = np.array([1.0, 2.0])
    helpers = ModuleType("helpers")
    helpers.helpers = helpers
    helpers.twice = lambda x: 2 * x
    cell = {"helpers": helpers, "TABLE": table, "rng": random.Random()}
    exec("def start(p, noise): return (helpers.twice(TABLE[1]) + p.rng,)", cell)
    env_class = define_env(
        {"start": cell["start"]}, Parameters=namedtuple("P", "rng", defaults=[0])
    )
    old = env_class()
    assert old.reset()[0] == 4
    table[1] = 3
    assert env_class().reset()[0] == 6
    assert old.simulator().start(np.empty((0, 1))) == 4


def test_discrete_noise_gives_exact_probabilities():
    class Parameters(NamedTuple):
        odds: np.ndarray
        ends: tuple[int, float] = (3, 0.5)

    def toss(p, state, action, noise):
        x = state[0] + (noise[0] < p.odds[action])
        return (x,), -p.ends[1], x == p.ends[0]

    def outcomes(p, state, action, noise, weights):
        noise[0, 0] = 0
        weights[0] = p.odds[action]
        noise[1, 0] = p.odds[action]
        weights[1] = 1 - p.odds[action]
        return 2

    kernel = {"step": toss, "outcomes": outcomes, "noise": 1}
    env = define_env(kernel, Parameters=Parameters, dtype=int)(odds=[0.1, 0.3])
    assert env.simulator().default_grid(False) is None
    mdp = abstract(env, Grid([Axis.lattice("x", 0, 2)]))
    assert mdp.exact
    assert evaluate(env, solve(mdp), 100).predicted_return == pytest.approx(-0.5 * 3 / 0.3)
    with pytest.raises(TypeError, match="Own needs a value for odds"):
        type(env)()
    env.odds = [0.5]
    with pytest.raises(IndexError):
        env.step_from([0], 1)


def lookup(x):
    return {"a": x}.get("a", object())


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ({"start": lambda p, noise: 0.0}, r"start must return a tuple of 1 number \(x,\), but"),
        ({"start": lambda p: (0.0,)}, r"start must take \(p, noise\), not \(p\)"),
        ({"start": lambda p, noise: (noise[0],)}, r"(?s)kernel's start.*Kernel\(start_noise=0\)"),
        ({"start": lambda p, noise: (p.mass,)}, r"(?s)start: .*'mass'.*test_own_kernel.py, line"),
        ({"start": lambda p, noise: (lookup(1),)}, r"(?s)start: .*'object'.*return \{"),
        ({"start": lambda p, noise: (np.random.rand(),)}, "draws random numbers"),  # noqa: NPY002
        ({"start": lambda p, noise: (random.random(),)}, "draws random numbers"),
        ({"step": lambda p, s, a, noise: ((1, 2), 0, False)}, r"returns \(\(int64, int64\), "),
        ({"step": lambda p, s, a, noise: (s, 0.0)}, r"step must return \(state, reward, termin"),
        ({"step": lambda p, s, a, noise: (s, True, 1.0)}, r"returns \(\(float64,\), bool, float64"),
        ({"is_safe": lambda p, s: None}, "is_safe must return True or False, but returns none"),
        ({"is_safe": lambda p, s: s}, "is_safe must return True or False"),
        ({"step": print}, "step must be a plain function"),
        ({"noise": -1}, "noise must be a whole number of at least 0"),
    ],
)
def test_invalid_kernel_error_names_cause(kernel, cause):
    def use():
        env = define_env(kernel)()
        env.is_safe(env.step(env.reset()[0].size)[0])

    with pytest.raises(ValueError, match=cause) as raised:
        use()
    assert len(str(raised.value)) < 500


def test_invalid_kernel_error_reaches_sampler_and_vector_env():
    env = define_env({"step": lambda p, s, a, noise: ((1, 2), 0, False)})()
    for call in (lambda: abstract(env, Grid([Axis("x", 0, 1, 2)])), make_vec(env).reset):
        with pytest.raises(ValueError, match=r"^the kernel's step must return"):
            call()


def test_non_finite_result_error_names_state_and_action():
    env = define_env({"step": lambda p, s, a, noise: ((s[0] / 2,), 1 / a, False)}, dtype=int)()
    env.state = [4]
    assert env.step(1)[0].tolist() == [2]
    with pytest.raises(ValueError, match=r"action 0 from \(2,\): .* infinite"):
        env.step(0)
    with pytest.raises(ValueError, match=r"action 1 from \(3.0,\): .* fraction"):
        env.step_from([3], 1)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"variables": ("x")}, "variables must be a tuple of distinct names, not 'x'"),
        ({"actions": 2}, "actions must be a tuple"),
        ({"units": ("m", "s")}, "units must have one for each"),
        ({"dtype": bool}, "dtype must be"),
        ({"bounds": lambda self: ([0, 0], [1, 1])}, "bounds.. must return two lists"),
        ({"Parameters": dataclasses.make_dataclass("P", [])}, "must be a typing.NamedTuple"),
        ({"Parameters": namedtuple("P", "step")}, "'step' is both a parameter and an attribute"),
        ({"Parameters": namedtuple("P", "a", defaults=[{}])}, "cannot read the parameter a = {}"),
    ],
)
def test_invalid_class_error_names_cause(attributes, cause):
    with pytest.raises(ValueError, match=cause):
        define_env(**attributes)().reset()


def test_assignment_that_invalidates_bounds_has_no_effect():
    env = define_env(
        {"step": lambda p, state, action, noise: ((p.top,), 0, False)},
        Parameters=namedtuple("P", "top", defaults=[9.0]),
        bounds=lambda self: ([0], [self.top]),
    )()
    with pytest.raises(ValueError, match="low"):
        env.top = -1.0
    assert (env.top, env.step_from([0], 0)[0], env.observation_space.high[0]) == (9, (9,), 9)


def test_unlucky_is_rejected_without_that_parameter():
    with pytest.raises(TypeError, match="no parameter 'unlucky'"):
        define_env()(unlucky=True)
