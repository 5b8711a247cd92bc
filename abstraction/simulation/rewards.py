"""Converts the reward that a Python environment returns to a float."""

import numpy as np


def to_scalar_reward(reward: object) -> float:
    """Return a number, or an array with one element, as a float.

    Raises
    ------
    ValueError
        If `reward` is a vector, or is not numeric.
    """
    if isinstance(reward, float | int | np.number):
        return float(reward)
    array = np.asarray(reward)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the reward must be a number, not {reward!r}")
    if array.size != 1:
        raise ValueError(
            f"the environment gave the vector reward {array.tolist()}, of shape {array.shape}: "
            "reduce it to a scalar, for example with gymnasium.wrappers.TransformReward"
        )
    return float(array.item())
