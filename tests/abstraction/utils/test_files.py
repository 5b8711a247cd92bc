import signal
import subprocess
import sys

from tests.environments import ROOT

SCRIPT = """
import signal, sys, tempfile
from abstraction.utils.files import atomic_write, open_temporary_directory
tempfile.tempdir = sys.argv[1]
with open_temporary_directory(), atomic_write(sys.argv[1] + "/file") as path:
    path.write_text("new")
    signal.raise_signal(signal.SIGTERM)
"""


def test_sigterm_removes_temporary_files_and_keeps_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    process = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], cwd=ROOT, check=False)
    assert process.returncode == -signal.SIGTERM
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
