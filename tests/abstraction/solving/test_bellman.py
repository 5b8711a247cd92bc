import numpy as np
import pytest

from abstraction.solving import bellman
from abstraction.solving.bellman import BellmanOperator
from abstraction.utils.parallel import open_thread_pool
from tests.models import create_random_dense, from_dense

N_CELLS = 23  # not a multiple of the lane count


@pytest.mark.parametrize("is_dyadic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_sweep_equals_the_dense_formula(seed, is_dyadic, monkeypatch):
    """Action 0 has shifted rows, action 2 repeats action 1, and dyadic weights fit in float32."""
    rng = np.random.default_rng(seed)
    p, r = create_random_dense(seed, N_CELLS, 4, fan_out=3)
    if is_dyadic:
        p[:, 1:] = rng.multinomial(64, p[:, 1:]) / 64
    p[:, 0] = 0.25 * np.eye(N_CELLS, N_CELLS + 4, 1) + 0.75 * np.eye(N_CELLS, N_CELLS + 4, 3)
    p[:, 2] = p[:, 1]
    mdp = from_dense(p, r + rng.random(r.shape))
    action_mask = mdp.allowed & (rng.random(mdp.allowed.shape) < (1 if seed == 0 else 0.7))
    operator = BellmanOperator(mdp, action_mask, mdp.choice_rewards, 0.9)
    last_choice = np.flatnonzero(action_mask)[-1:]
    operator.set_rewards(last_choice, np.array([100.0]))
    rewards = mdp.choice_rewards.copy()
    rewards.flat[last_choice] = 100

    values = rng.normal(size=mdp.n_states)
    q_values = np.where(action_mask[:N_CELLS], rewards[:N_CELLS] + 0.9 * p @ values, -np.inf)
    q_values = q_values[operator.states]
    expected = values.copy()
    expected[operator.states] = q_values.max(axis=1)
    actual = values.copy()
    monkeypatch.setattr(bellman, "MIN_TASK_COST", 1)
    with open_thread_pool(2) as pool:
        change = operator.apply(values, actual, pool)
    assert actual == pytest.approx(expected, rel=1e-13)
    assert change == pytest.approx(abs(expected - values).max())
    assert operator.q_values == pytest.approx(q_values, rel=1e-13)
    assert operator.best_actions.tolist() == q_values.argmax(axis=1).tolist()
