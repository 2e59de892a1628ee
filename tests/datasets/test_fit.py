"""Recorded observations are held to the simulator's, and sound ones are never refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleObservation, TimeLimit

from replayflow import ExternalEnv
from replayflow.pipeline.prepare.preload import Preload
from replayflow.pipeline.runs.run import is_taken
from tests.support.recording import SOURCE, check, collect, played, shuffled


class Cart(gymnasium.Env):
    """A mass on a line, pushed for 300 steps. It observes its place and its speed."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, start=(-1, 1), bound=np.inf):
        self.start, self.observation_space = start, spaces.Box(-bound, bound, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.float32([self.np_random.uniform(*self.start), 0]), 0
        return self.state, {}

    def step(self, action):
        speed, self.time = self.state[1] + 0.01 * action[0], self.time + 1
        self.state = np.float32([self.state[0] + speed, speed])
        return self.state, 0.0, False, self.time == 300, {}


class Corridor(Cart):
    """Five cells between two walls."""

    action_space = spaces.Discrete(2)

    def step(self, action):
        self.time += 1
        self.state = np.float32([np.clip(self.state[0].round() + 2 * action - 1, -2, 2), 0])
        return self.state, 0.0, False, self.time == 30, {}


def racing(obs):
    return np.float32([1])


def settling(obs):
    return np.float32([np.clip(-3 * obs[0] - 30 * obs[1], -1, 1)])


def balancing(obs):
    return int(obs @ [0.05, 0.3, 3, 1] > 0)


def swinging(obs):
    return 2 * int(obs[1] > 0)


def simulator(env, kwargs):
    return gymnasium.make(env) if isinstance(env, str) else env(**kwargs)


def converted(steps, convert):
    return steps | {name: convert(np.array(steps[name])) for name in ("obs", "next_obs")}


@pytest.fixture(params=["episodes", "lone steps"])
def saved(request, tmp_path):
    def save(steps):
        np.savez(tmp_path / "logs.npz", **steps if request.param == "episodes" else shuffled(steps))
        return tmp_path / "logs.npz"

    return save


@pytest.mark.parametrize(
    ("env", "kwargs", "policy"),
    [
        (Cart, {}, racing),
        (Cart, {"start": (0, 0)}, racing),
        (Cart, {"bound": 30}, racing),
        (Cart, {}, settling),
        (Cart, {}, lambda obs: settling(obs) / 100),
        (Corridor, {}, None),
        (Corridor, {"start": (2, 2)}, lambda _: 1),
        ("CartPole-v1", {}, balancing),
        ("MountainCar-v0", {}, swinging),
        ("FrozenLake-v1", {}, lambda _: 3),
    ],
)
def test_sound_data_is_taken_wherever_it_goes(saved, env, kwargs, policy):
    steps = played(simulator(env, kwargs), policy)
    record = check(env, saved(steps), {"env.kwargs": kwargs})
    assert Preload(record).supply.size == len(steps["reward"])


def test_a_log_that_was_cut_into_episodes_is_taken(saved):
    steps = played("CartPole-v1", balancing, 2)
    steps["episode"] = np.arange(len(steps["reward"])) // 20
    assert Preload(check("CartPole-v1", saved(steps))).supply.size == len(steps["reward"])


@pytest.mark.parametrize(
    ("env", "kwargs", "policy", "convert"),
    [
        (Cart, {}, None, lambda obs: 100 * obs),
        (Cart, {}, settling, lambda obs: 100 * obs),
        (Cart, {"start": (0, 0)}, racing, lambda obs: 100 * obs),
        (Cart, {}, None, lambda obs: obs / 100),
        ("MountainCar-v0", {}, None, lambda obs: 10 * obs),
        ("Pendulum-v1", {}, None, lambda obs: obs * [1, 1, 57.3]),
        ("CartPole-v1", {}, balancing, lambda obs: obs * [1, 1, 57.3, 57.3]),
        ("CartPole-v1", {}, None, lambda obs: (obs - obs.mean(0)) / obs.std(0)),
    ],
)
def test_data_in_other_units_is_refused(saved, env, kwargs, policy, convert):
    file = saved(converted(played(simulator(env, kwargs), policy), convert))
    with pytest.raises(ValueError, match=r"logs\.npz: obs\[\d\] .*in its units.*env\.check=false"):
        check(env, file, {"env.kwargs": kwargs})
    assert check(env, file, {"env.kwargs": kwargs, "env.check": False}).config.preload == str(file)


def test_episodes_on_a_shifted_scale_are_refused(tmp_path):
    np.savez(tmp_path / "logs.npz", **converted(played(Cart()), lambda obs: obs + np.r_[273, 0]))
    with pytest.raises(ValueError, match=r"obs\[0\] starts its episodes at a size of 273"):
        check(Cart, tmp_path / "logs.npz")


@pytest.mark.parametrize("is_external", [False, True])
def test_a_few_rows_far_outside_the_box_are_refused(saved, is_external):
    env, steps = gymnasium.make("Pendulum-v1"), converted(played("Pendulum-v1"), np.array)
    steps["obs"][1500:1503, 0] = steps["next_obs"][1499:1502, 0] = 57
    external = ExternalEnv(env.observation_space, env.action_space)
    with pytest.raises(
        ValueError, match=r"obs\[0\] reaches 57, but the environment's Box ends at 1"
    ):
        check(external if is_external else "Pendulum-v1", saved(steps))


@pytest.mark.parametrize(
    ("env", "wrap"),
    [
        ("CartPole-v1", NormalizeObservation),
        ("Pendulum-v1", NormalizeObservation),
        (Cart, NormalizeObservation),
        ("MountainCar-v0", lambda env: RescaleObservation(env, np.float32(-1), np.float32(1))),
    ],
)
def test_a_minari_dataset_under_a_wrapper_is_refused_and_nothing_is_stored(
    trainer, store, name, env, wrap
):
    collect(wrap(TimeLimit(simulator(env, {}), 100)), 4)
    with pytest.raises(ValueError, match="not normalized"):
        trainer(env, {"preload": SOURCE}).train()
    assert not is_taken(store, name)


@pytest.mark.parametrize("env", ["Pendulum-v1", "FrozenLake-v1", Corridor])
def test_a_next_obs_that_copies_obs_is_refused(saved, env):
    steps = played(simulator(env, {}))
    with pytest.raises(ValueError, match="next_obs equals obs in"):
        check(env, saved(steps | {"next_obs": steps["obs"]}))


def test_episodes_that_hold_one_observation_throughout_are_refused(tmp_path):
    steps = converted(played(Cart()), lambda obs: obs.reshape(10, 300, 2)[:, 0].repeat(300, 0))
    np.savez(tmp_path / "logs.npz", **steps | {"next_obs": steps["obs"]})
    with pytest.raises(ValueError, match="next_obs equals obs in 3,000 of 3,000 steps"):
        check(Cart, tmp_path / "logs.npz")
