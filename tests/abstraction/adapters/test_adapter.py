import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from abstraction import Adapter, Axis, Grid, abstract, evaluate, load, solve
from tests.plain import Drift, Settable
from tests.systems import GaussianTank, Line

TAXI = next(name for name in gym.registry if name.startswith("Taxi-"))
CAR = Grid([Axis("position", -1.2, 0.6, 6), Axis("velocity", -0.07, 0.07, 6)])


def test_frozen_lake_matches_transition_table():
    env = gym.make("FrozenLake-v1")
    samples = 256
    mdp = abstract(env, samples=samples, reachable=False, workers=1)
    lake = env.unwrapped
    sinks = mdp.states.sinks
    matrix = mdp.matrix().toarray()
    assert mdp.source.factors == (("row", 4), ("column", 4))
    for state in np.flatnonzero(np.isin(lake.desc, [b"S", b"F"])):
        for action, outcomes in lake.P[state].items():
            expected = np.zeros(mdp.n_states)
            for probability, successor, reward, terminated in outcomes:
                expected[sinks["goal" if reward else "unsafe"] if terminated else successor] += (
                    probability
                )
            error = abs(matrix[4 * state + action] - expected)
            assert (error <= 4.5 * np.sqrt(abs(expected * (1 - expected)) / samples) + 1e-12).all()
    report = evaluate(env, solve(mdp, risk=1), 200)
    assert report.goal_rate == report.mean_return > 0.6
    assert report.unsafe_rate > 0.05


def test_pendulum_has_periodic_axis_and_continuous_actions(tmp_path):
    env = gym.make("Pendulum-v1")
    solve(abstract(env, budget=2**15, workers=1)).save(tmp_path / "policy.npz")
    policy = load(tmp_path / "policy.npz")
    axes = [(axis.name, axis.periodic) for axis in policy.states.grid.axes]
    assert axes == [("theta", True), ("theta_dot", False)]
    assert env.action_space.contains(policy(env.reset(seed=0)[0]))
    assert evaluate(env, policy, 8).mean_return > -600  # hanging still gives about −1200
    other = Adapter(env, actions=[-2, -0.5, 0, 0.5, 2])
    assert "list of actions" in repr(evaluate(other, policy, 2))


def test_step_from_matches_step_and_preserves_episode():
    env = Adapter(gym.make("Pendulum-v1"), actions=[-2, 2])
    observation, _ = env.reset(seed=0)
    planned = env.step_from(observation, 1)
    env.step_from([1, 0, 0], 0)
    taken = env.step(1)
    assert np.allclose(planned[0], taken[0], atol=1e-5)
    assert planned[1] == pytest.approx(taken[1], abs=1e-4)


def test_termination_does_not_affect_later_steps():
    env = Adapter(gym.make("CartPole-v1"))
    assert [env.step_from([3, 0, 0, 0], 0)[1:] for _ in range(2)] == [(1, True)] * 2


class ScaledPosition(gym.Env):
    """The observation is twice the position, which has a name of its own."""

    observation_space, action_space = spaces.Box(0, 24, (1,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = 0.0
        return np.zeros(1), {}

    def step(self, action):
        self.position += 1 + action
        return np.array([2 * self.position]), -1.0, self.position >= 9, False, {}


@pytest.mark.parametrize("set_state", ["position", lambda env, x: setattr(env, "position", x)])
def test_set_state_and_termination_arguments(set_state):
    options = {"unsafe": lambda obs, reward: obs[0] > 18, "goal": True}
    env = Adapter(ScaledPosition(), set_state=set_state, to_state=lambda obs: obs[0] / 2, **options)
    report = evaluate(env, solve(abstract(env, Grid([Axis.lattice("x", 0, 16, 2)]), samples=2)), 5)
    assert (report.mean_return, report.goal_rate, report.agrees) == (-5, 1, True)
    assert evaluate(env, lambda observation: 1, 5).unsafe_rate == 1


class ShrinkingSteps(Settable):
    """Its steps shrink as an episode goes on, which its observation does not show."""

    def reset(self, **options):
        self.steps = 0
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        self.state = self.state + 1 / self.steps
        return self.state, 0.0, self.steps == 9, False, {}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ScaledPosition(), "no attribute 'state' or 's'"),
        (
            lambda: Adapter(ScaledPosition(), set_state="position"),
            "in an episode, but .* once the state",
        ),
        (lambda: Adapter(ScaledPosition(), set_state=lambda env, x: None), "depends on more"),
        (
            lambda: ShrinkingSteps(ScaledPosition.observation_space, np.zeros(1), None),
            "depends on more",
        ),
        (lambda: Adapter(gym.make("Pendulum-v1"), actions=[0, 5]), "action 5 is not in"),
        (lambda: Adapter(gym.make("Pendulum-v1"), actions=[]), "one value or more"),
        (lambda: Adapter(ScaledPosition(), unsafe="hole"), "unsafe must be a function"),
        (lambda: "CartPole-v1", "as gym.make gives it"),
        (lambda: object(), "has no step_from"),
    ],
)
def test_sampling_error_names_cause(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        abstract(make(), method="sampling")


def test_rare_hidden_state_is_detected():
    env = gym.make(TAXI, fickle_passenger=True)
    with pytest.raises(ValueError, match=r"hidden state.*method='rollouts'") as error:
        abstract(env, method="sampling")
    assert "fickle_step" in str(error.value)
    Adapter(gym.make(TAXI, is_rainy=True)).check()  # noise is not hidden state


def test_check_false_skips_replay():
    def make_adapter(check):
        return Adapter(
            ShrinkingSteps(ScaledPosition.observation_space, np.zeros(1), None), check=check
        )

    grid = Grid([Axis("x", 0, 4, 4)])
    assert abstract(make_adapter(False), grid, samples=2).choice_rewards.shape[1] == 2
    with pytest.raises(ValueError, match=r"hidden state.*omit samples="):
        abstract(make_adapter(True), grid, samples=2)


def test_assignment_reaches_env():
    adapter = Adapter(env := gym.make("Pendulum-v1"))
    adapter.reset(seed=0)
    adapter.state = np.array([0.0, 0.0])
    adapter.g = 0.0
    assert (env.unwrapped.g, adapter.g) == (0, 0)
    assert adapter.step(2)[0].tolist() == [1, 0, 0]
    Adapter(drift := Drift()).noise = 0.5
    assert drift.noise == 0.5


@pytest.mark.parametrize("convert_reward", [float, np.atleast_1d])
@pytest.mark.parametrize("method", ["sampling", "rollouts"])
def test_unreachable_cells_and_reward_of_shape_one(convert_reward, method):
    env = Adapter(wrappers.TimeLimit(Line(convert_reward), 20), goal=True)
    policy = solve(abstract(env, method=method, budget=1000))
    assert evaluate(env, policy, 10).mean_return == policy.prediction.mean_return == 3


@pytest.mark.parametrize("method", [None, "rollouts"])
def test_vector_reward_is_rejected(method):
    with pytest.raises(ValueError, match=r"vector reward \[-1.0, -1.0\]"):
        abstract(Line(lambda reward: np.full(2, reward)), method=method)


class SeedlessDynamics(GaussianTank, gym.Env):
    def reset(self):
        return np.array([5.0]), {}


class SeedlessEnv(SeedlessDynamics):
    def reset(self):
        self.level = super().reset()[0]
        return self.level, {}

    def step(self, action):
        self.level, *result = self.step_from(self.level, action)
        return self.level, *result, False, {}


@pytest.mark.parametrize("env_class", [SeedlessDynamics, SeedlessEnv])
def test_reset_without_seed_argument(env_class):
    mdp = abstract(env_class(), Grid([Axis("level", 2, 8, 6)]), samples=16)
    assert evaluate(env_class(), solve(mdp), 5).mean_length > 1


def test_reward_and_action_wrappers_apply():
    unwrapped = abstract(gym.make("MountainCar-v0"), CAR, samples=8)
    env = wrappers.TransformReward(gym.make("MountainCar-v0"), lambda reward: 3 * reward)
    mirrored = abstract(wrappers.TransformAction(env, lambda a: 2 - a, None), CAR, samples=8)
    assert np.array_equal(mirrored.choice_rewards, 3 * unwrapped.choice_rewards)
    assert (mirrored.matrix()[0::3] != unwrapped.matrix()[2::3]).nnz == 0
    assert (mirrored.matrix()[0::3] != unwrapped.matrix()[0::3]).nnz > 0


def test_reward_wrapper_applies_to_compiled_env():
    env = wrappers.TransformReward(gym.make("RandomWalk-v0"), lambda reward: 2 * reward)
    mdp = abstract(env, Grid([Axis("x", 0, 1, 8), Axis("t", 0, 1, 8)]), samples=16)
    assert mdp.choice_rewards[0].tolist() == [-2, -6]
    assert evaluate(env, solve(mdp), 50).goal_rate > 0.9


def test_observation_wrapper_requires_to_state():
    box = spaces.Box(-12, 12, (2,), np.float32)
    env = wrappers.TransformObservation(gym.make("MountainCar-v0"), lambda obs: 10 * obs, box)
    with pytest.raises(ValueError, match=r"under TransformObservation: .*to_state"):
        abstract(env, method="sampling")
    after = Adapter(env, to_state=lambda obs: obs / 10).step_from([-5, 0], 2)[0]
    assert after[1] == pytest.approx(10 * (0.001 - 0.0025 * np.cos(-1.5)))


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeReward,
        wrappers.NormalizeObservation,
        wrappers.TimeAwareObservation,
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.StickyAction(env, 0.3),
    ],
)
def test_sampling_rejects_stateful_wrapper(wrap):
    env = wrap(gym.make("MountainCar-v0"))
    with pytest.raises(ValueError, match=f"under {type(env).__name__}"):
        abstract(env, CAR, method="sampling")


def test_changed_argument_is_reported():
    policy = solve(abstract(gym.make("FrozenLake-v1", is_slippery=False), samples=2))
    assert evaluate(gym.make("FrozenLake-v1", is_slippery=False), policy, 5).agrees
    assert "is_slippery is True, not False" in repr(evaluate(gym.make("FrozenLake-v1"), policy, 5))
