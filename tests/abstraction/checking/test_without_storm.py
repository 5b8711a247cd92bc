"""These tests run whether or not Storm is installed."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
from pathlib import Path

sys.modules["stormpy"] = None

import numpy as np
import pytest

from abstraction import solve
from tests.models import from_dense

p = np.zeros((1, 2, 5))
p[0, :, 0] = 0.5
p[0, 0, 1] = p[0, 1, 2] = 0.5
mdp = from_dense(p, -1)
for needs_storm in (mdp.to_stormpy, lambda: mdp.check('Pmax=? [F "goal"]')):
    with pytest.raises(ImportError, match="pip install"):
        needs_storm()
assert mdp.to_stormvogel().get_states_with_label("goal")
for name in ("m.umb", "m.drn", "m.tra"):
    assert all(path.stat().st_size for path in mdp.export(Path(sys.argv[1], name)))
print(solve(mdp, 'Pmax=? [X (!"end" & F<=2 "goal")]').values[0])
"""


def test_solve_and_exports_work_without_storm(tmp_path, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == pytest.approx(0.5 * 0.75)
