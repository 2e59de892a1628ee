"""Simulators for the old `gym` package, of which the tests write a small stand-in."""

import sys

import numpy as np
import pytest
from gymnasium import spaces

from tests.support.instances import planned, started

GYM = {
    "gym/__init__.py": """
from gym import spaces, wrappers
from gym.envs import registration

class Env:
    unwrapped = property(lambda self: self)

class Wrapper(Env):
    def __init__(self, env):
        self.env = env
    def __getattr__(self, name):
        return getattr(self.env, name)
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)
    unwrapped = property(lambda self: self.env.unwrapped)
""",
    "gym/spaces.py": """
class Space:
    def __init__(self, **fields):
        vars(self).update(fields)

class Box(Space): ...
class Discrete(Space): ...
class MultiDiscrete(Space): ...
class MultiBinary(Space): ...
class Tuple(Space): ...
class Dict(Space): ...
class Text(Space): ...
""",
    "gym/wrappers.py": "StepAPICompatibility = None",
    "gym/envs/registration.py": "registry = {}",
    "dated.py": """
import gym
import numpy as np
from gym.spaces import *

gym.envs.registration.registry["Dated-v0"] = None

class Dated(gym.Env):
    observation_space = Dict(spaces={
        "side": Box(low=-1, high=1, shape=(1,), dtype=np.float32),
        "rest": Tuple(spaces=[MultiBinary(n=2), MultiDiscrete(nvec=[2, 3], dtype=np.int64)]),
    })
    action_space = Discrete(n=2)

    def reset(self):
        self.side = np.random.randint(2)
        return {"side": [2 * self.side - 1], "rest": ([0, 1], [1, 2])}

    def step(self, action):
        reward = float(action == self.side)
        return self.reset(), reward, True, {}

class Talking(Dated):
    action_space = Text()

def wrapped():
    return gym.Wrapper(Dated())
""",
}


@pytest.fixture(autouse=True)
def old_gym(tmp_path, monkeypatch):
    for name, source in GYM.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("gym", "dated")]:
        del sys.modules[name]


def test_a_simulator_with_the_old_spaces_trains(trainer):
    (result,) = trainer("dated:Dated", {"learn.lr": 0.01}).train()
    assert result.eval_return == 1


def test_an_old_wrapper_is_given_no_seed_that_its_simulator_cannot_take():
    stepper = started("dated:wrapped", {"env.wrappers": ["gymnasium.wrappers:OrderEnforcing"]})
    assert stepper.env.single_action_space == spaces.Discrete(2)
    assert stepper.step(np.zeros(2, int)).next_obs["obs.rest.1"].tolist() == [[1, 2]] * 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("dated:Dated-v0", "shimmy:GymV26Environment-v0 --set env.kwargs.env_id=dated:Dated-v0"),
        ("dated:Other-v0", "Importing dated does not register it"),
        ("dated:Talking", "action is a gym.Text, which is not supported"),
    ],
)
def test_what_cannot_be_taken_is_refused_with_a_remedy(env, message):
    with pytest.raises(ValueError, match=message):
        planned(env)
