import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

from abstraction import Axis, Grid, abstract, evaluate, solve
from abstraction.utils import remote
from tests.plain import Drift, is_same_mdp

CASES = {
    "compiled": lambda: (gym.make("RandomWalk-v0"), "coarse"),
    "plain": lambda: (Drift(), Grid([Axis("x", 0, 1, 40)])),
}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.mark.parametrize("case", CASES)
def test_threads_processes_and_dask_give_the_same_results(case, client, processes):
    env, grid = CASES[case]()
    mdp = abstract(env, grid, seed=3, workers=1)
    policy = solve(mdp)
    report = evaluate(env, policy, 300 if case == "plain" else 20_000, workers=1)
    with ThreadPoolExecutor(2) as threads:
        for executor in (threads, processes, client.get_executor(), client):
            assert is_same_mdp(mdp, abstract(env, grid, seed=3, executor=executor))
            assert evaluate(env, policy, report.episodes, executor=executor) == report


class Witness(Drift):
    """Notes each process that it runs in. At home it is slow, until a worker has joined."""

    def __init__(self, directory, fatal_at=None):
        super().__init__()
        self.directory, self.home, self.fatal_at, self.noted = (
            str(directory),
            os.getpid(),
            fatal_at,
            False,
        )

    def step_from(self, observation, action):
        if not self.noted:
            self.noted, directory = True, Path(self.directory)
            if os.getpid() != self.home:
                (directory / str(os.getpid())).touch()
            elif self.fatal_at is None and not any(directory.iterdir()):
                time.sleep(0.5)
            dooms = self.fatal_at is not None and observation[0] > self.fatal_at
            if dooms and os.getpid() != self.home and not (directory / "killed").exists():
                (directory / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step_from(observation, action)


def test_python_env_uses_worker_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "PROCESS_START_DELAY_SECONDS", 0)
    grid = Grid([Axis("x", 0, 1, 400)])
    spread = abstract(Witness(tmp_path), grid, samples=1024, workers=2)
    assert is_same_mdp(spread, abstract(Drift(), grid, samples=1024, workers=1))
    workers = [int(file.name) for file in tmp_path.iterdir()]
    assert workers
    assert not any(map(psutil.pid_exists, workers))


def test_a_build_survives_a_killed_dask_worker(client, tmp_path):
    grid = Grid([Axis("x", 0, 1, 40)])
    survived = abstract(Witness(tmp_path, fatal_at=0.5), grid, executor=client)
    assert (tmp_path / "killed").exists()
    assert is_same_mdp(survived, abstract(Drift(), grid, workers=1))


def test_the_command_line_runs_on_a_cluster(client, cli):
    arguments = "solve", "RandomWalk-v0", "--coarse", "--json"
    tasks = client.cluster.scheduler.n_tasks
    assert cli(*arguments, "--scheduler", client.scheduler.address)[:2] == cli(*arguments)[:2]
    assert client.cluster.scheduler.n_tasks > tasks


SLOW = """
import os, pathlib, time, gymnasium as gym
from tests.plain import Drift

class Slow(Drift, gym.Env):
    def reset(self, **_):
        return Drift.reset(self), {}

    def step_from(self, observation, action):
        if os.getpid() != int(pathlib.Path("home").read_text()):
            pathlib.Path("working").touch()
            time.sleep(100)
        return super().step_from(observation, action)

if not pathlib.Path("home").exists():
    pathlib.Path("home").write_text(str(os.getpid()))
gym.register("Slow-v0", Slow, disable_env_checker=True)
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_process_and_no_file(tmp_path, signal_number):
    (tmp_path / "slow.py").write_text(SLOW)
    command = [sys.executable, "-m", "uppaal_gym", "solve", "slow:Slow-v0", "--workers", "2"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.Popen(
        [*command, "--samples", "9000", "--out", "out"],
        cwd=tmp_path,
        env=variables,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "working").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    errors = process.communicate(timeout=60)[1]  # the workers would sleep for longer
    if signal_number == signal.SIGINT:
        assert (process.returncode, errors.splitlines()[-1]) == (130, "interrupted")
    else:
        assert process.returncode == -signal_number
    assert "Traceback" not in errors
    left = psutil.wait_procs(children, timeout=3)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert not any((tmp_path / "out").iterdir())
