import pytest

from abstraction import solve
from abstraction.formats import CONTROLLER_FORMATS, MODEL_FORMATS
from tests.checkers import build_small_mdp


@pytest.mark.parametrize("suffix", [*MODEL_FORMATS, *CONTROLLER_FORMATS])
def test_each_format_gives_the_files_that_it_wrote(suffix, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    mdp = build_small_mdp("RandomWalk-v0")
    files = (mdp if suffix in MODEL_FORMATS else solve(mdp)).export(f"~/walk{suffix.upper()}")
    assert sorted(files) == sorted(tmp_path.glob("*walk*"))
