import shutil
import subprocess
import sys

import pytest

from tests.environments import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the script needs a POSIX shell")


@pytest.fixture
def home(tmp_path):
    """A machine whose only Python is too old."""
    write_executable(tmp_path / "bin" / "python3", "exit 1")
    (tmp_path / "bin" / "cat").symlink_to(shutil.which("cat"))
    return tmp_path


def write_executable(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def find(home):
    variables = {"HOME": str(home), "PATH": str(home / "bin")}
    command = ["/bin/sh", ROOT / "scripts" / "find-python"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("location", ["bin/python3.12", ".pyenv/versions/3.13.1/bin/python3"])
def test_searches_path_and_pyenv(home, location):
    write_executable(home / location, f'exec "{sys.executable}" "$@"')
    assert find(home).stdout == f"{sys.executable}\n"


def test_queries_uv(home):
    write_executable(home / "bin" / "uv", f'echo "{sys.executable}"')
    assert find(home).stdout == f"{sys.executable}\n"


def test_error_explains_installation(home):
    found = find(home)
    assert (found.returncode, found.stdout) == (1, "")
    assert "pyenv install" in found.stderr
