import gymnasium as gym
import pytest

from abstraction import sweep


def test_return_converges_with_resolution():
    result = sweep(gym.make("RandomWalk-v0"), [0.5, 0.12, 0.25], samples=64, episodes=20_000)
    assert [level.grid.shape for level in result.levels] == [(12, 12), (25, 25), (50, 50)]
    returns = [level.report.mean_return for level in result.levels]
    assert returns[0] < returns[1] < returns[2] < -14.1
    assert len(repr(result).splitlines()) == 4


@pytest.mark.parametrize("factors", [[], [0, 1]])
def test_factors_must_be_positive(factors):
    with pytest.raises(ValueError, match="factors must be"):
        sweep(gym.make("RandomWalk-v0"), factors)
