import gymnasium as gym
import numpy as np

from abstraction.adapters.dispatch import create_simulator
from abstraction.simulation.episodes import STOP, run_batch, run_episode
from abstraction.simulation.status import DONE
from tests.systems import Line


def test_episode_ends_at_termination_step_limit_or_stop():
    def get_positions(select_action, max_steps):
        return [int(record[1][0]) for record in run_episode(Line(), select_action, max_steps)]

    assert get_positions(lambda observation, step: 1, 10) == [0, 1, 2, 3]
    assert get_positions(lambda observation, step: 1, 2) == [0, 1, 2]
    assert get_positions(lambda observation, step: STOP if step else 1, 10) == [0, 1]


def test_batch_drops_terminated_and_stopped_episodes():
    def get_inputs(observations, episodes, step):  # each step adds 0.17 to x
        return np.ones(len(episodes), np.int32), np.full((2, len(episodes)), 0.5)

    simulator = create_simulator(gym.make("RandomWalk-v0"))
    starts = np.array([[0.0, 0.9, 0.5, 0.7], [0.0] * 4])
    running = []
    for episodes, result in run_batch(simulator, starts, get_inputs, 10):
        running.append(episodes.tolist())
        if len(running) == 4:
            result.status[0] = DONE
    assert running == [[0, 1, 2, 3], [0, 2, 3], [0, 2], [0]]
