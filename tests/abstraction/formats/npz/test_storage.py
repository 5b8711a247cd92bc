import json
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abstraction import Axis, Coordinates, Grid, abstract, evaluate, load, shield, solve
from tests.models import CONTINUOUS, create_random_dense, from_dense
from tests.plain import is_same_mdp


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "small.npz"
    from_dense(*create_random_dense(0)).save(path)
    return path


def rewrite_archive(source, target, header=None, **arrays):
    contents = dict(np.load(source)) | arrays
    text = json.dumps(json.loads(contents["header"].tobytes()) | (header or {}))
    np.savez(target, **contents | {"header": np.frombuffer(text.encode(), np.uint8)})
    return target


@pytest.mark.parametrize("name", CONTINUOUS)
def test_mdp_round_trip(cached_mdp, name, tmp_path):
    mdp = cached_mdp(name, "coarse")
    mdp.save(tmp_path / "mdp.npz")
    loaded = load(tmp_path / "mdp.npz")
    assert is_same_mdp(mdp, loaded)
    assert (loaded.grid, loaded.source, repr(loaded)) == (mdp.grid, mdp.source, repr(mdp))
    assert all(np.array_equal(loaded.labels[name], mask) for name, mask in mdp.labels.items())


@pytest.mark.parametrize("horizon", [None, 9])
def test_policy_round_trip(cached_mdp, horizon, tmp_path):
    env, policy = (
        gym.make("RandomWalk-v0"),
        solve(cached_mdp("RandomWalk-v0", "coarse"), horizon=horizon),
    )
    policy.save(tmp_path / "policy")
    assert evaluate(env, load(tmp_path / "policy"), 5000) == evaluate(env, policy, 5000)


def test_shield_round_trip(cached_mdp, tmp_path):
    safety_shield = shield(cached_mdp("RandomWalk-v0", "coarse"))
    safety_shield.save(tmp_path / "shield.npz")
    loaded = load(tmp_path / "shield.npz")
    assert repr(loaded) == repr(safety_shield)
    assert all(
        np.array_equal(vars(safety_shield)[x], vars(loaded)[x])
        for x in ("allowed", "fallback", "sure")
    )


def test_load_requires_user_coordinates(tmp_path):
    twice = Coordinates("twice", lambda x: 2 * x, lambda x: x / 2)
    grid = Grid([Axis("a", 0, 2, 5), Axis("b", 0, 2, 5)], twice)
    abstract(gym.make("RandomWalk-v0"), grid, samples=4).save(tmp_path / "mdp.npz")
    with pytest.raises(ValueError, match="coordinates 'twice'"):
        load(tmp_path / "mdp.npz")
    assert load(tmp_path / "mdp.npz", twice).state_of([0.9, 0.1]) == 20


@given(st.floats(0, 0.999))
def test_truncated_file_is_rejected(small, share):
    data = small.read_bytes()
    (cut := small.with_name("cut.npz")).write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match=r"cannot load .*cut.npz: it is (truncated|not an .npz)"):
        load(cut)


def test_invalid_file_error_names_cause(small, tmp_path):
    other = tmp_path / "other.npz"
    successors = np.load(small)["successors"]
    for changes, cause in [
        ({"header": {"version": 99}}, "version 99.*upgrade"),
        ({"header": {"format": "x"}}, "did not write it"),
        ({"successors": successors + 1000}, "'successors' is damaged"),
        ({"probabilities": np.load(small)["probabilities"] / 2}, "in state \\d sum to 0.5, not 1"),
        ({"start": np.load(small)["start"] / 2}, "'start' is damaged: it sums to 0.5"),
        ({"header": {"kind": "graph"}}, "unknown kind"),
        ({"rewards": np.array([print], object)}, "allow_pickle=False"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(rewrite_archive(small, other, **changes))


def test_failed_save_keeps_old_file(small, tmp_path, monkeypatch):
    mdp, path = load(small), tmp_path / "mdp.npz"
    path.write_text("old")

    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mdp.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("mdp.npz", "old")]


@pytest.mark.parametrize("name", ["a.umb", "a.JSON"])
def test_save_refuses_the_suffix_of_an_export(small, tmp_path, name):
    with pytest.raises(ValueError, match="use export"):
        load(small).save(tmp_path / name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"{'descr'", b"{'descr "), (b"'shape': (", b"'shape': 9"), (b",), }      ", b"9999999,),}")],
)
def test_damaged_array_header_is_rejected(small, tmp_path, old, new):
    with ZipFile(small) as source, ZipFile(tmp_path / "damaged.npz", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, data.replace(old, new) if name == "rewards.npy" else data)
    with pytest.raises(ValueError, match=r"cannot load .*damaged\.npz"):
        load(tmp_path / "damaged.npz")
