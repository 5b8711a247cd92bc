from dataclasses import replace

import numpy as np
import pytest

from abstraction import Axis, verify
from tests.bounded_systems import make_line


@pytest.fixture(scope="module")
def model():
    env = make_line(lambda x, action, noise: (x + noise[0], 0.0, False), axis=Axis("x", 0, 1, 4))
    return verify(env, 'P=? [X "outside"]').solution.build_interval_mdp()


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("upper", lambda model: model.lower, "state 0, action 0.*sums to"),
        ("lower", lambda model: model.upper, "state 0, action 0.*sums to"),
        ("lower", lambda model: model.lower - 1, "0 <= lower <= upper <= 1"),
        ("upper", lambda model: model.upper * np.nan, "0 <= lower <= upper <= 1"),
        ("start_lower", lambda model: model.start_upper + 0.5, "start distribution"),
    ],
)
def test_intervals_without_distribution_are_refused(model, field, change, message):
    model.validate()
    with pytest.raises(ValueError, match=message):
        replace(model, **{field: change(model)}).validate()
