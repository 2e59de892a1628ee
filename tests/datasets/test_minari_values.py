"""What Minari's storage does to frames and to infos."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from replayflow import ExternalEnv
from tests.support.probes import stored_rows
from tests.support.recording import SOURCE, check, collect
from tests.support.simulators.goals import Walk

pytestmark = pytest.mark.filterwarnings("ignore:obs is taken for")


class Board(gymnasium.Env):
    """One cell holds a 3. In which half?"""

    action_space = spaces.Discrete(2)

    def __init__(self, side=32, wall=0):
        self.observation_space, self.wall = spaces.Box(0, 255, (side, side), np.uint8), wall

    def look(self):
        self.half = int(self.np_random.integers(2))
        board = np.zeros(self.observation_space.shape, np.uint8)
        board[0], board[16, 8 + 16 * self.half] = self.wall, 3
        return board

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        reward, self.time = float(action == self.half), self.time + 1
        return self.look(), reward, self.time == 10, False, {}


class Photograph(Board):
    def look(self):
        super().look()
        shades = np.linspace(20, 220, 32)[:: 1 - 2 * self.half]
        return (shades + self.np_random.integers(9, size=(32, 32))).astype(np.uint8)


class Drawing(Board):
    def look(self):
        return 70 * super().look()


@pytest.mark.parametrize("kwargs", [{}, {"side": 64}, {"wall": 255}])
def test_a_board_stored_as_jpeg_is_refused(kwargs):
    collect(Board(**kwargs))
    with pytest.raises(ValueError, match="jpeg_encoding=False"):
        check(Board, settings={"env.kwargs": kwargs})
    assert (
        check(Board, settings={"env.kwargs": kwargs, "env.images": True}).spaces.parts[0].is_image
    )


def test_it_is_refused_without_a_simulator_too():
    collect(env := Board())
    with pytest.raises(ValueError, match="jpeg_encoding=False"):
        check(ExternalEnv(env.observation_space, env.action_space))


@pytest.mark.parametrize(
    ("env", "is_jpeg", "peak"), [(Board, False, 3), (Photograph, True, 200), (Drawing, True, 150)]
)
def test_pictures_and_exact_boards_are_taken(new_run, store, name, env, is_jpeg, peak):
    collect(env(), jpeg_encoding=is_jpeg)
    check(env)
    new_run({"preload": SOURCE}, env)
    assert (stored_rows(store, name)["obs"].max(axis=(1, 2)) >= peak).tolist() == [True] * 30


class Terrain(Walk):
    """A step costs 9, unless it reaches the goal on a road and in good weather."""

    def info_now(self):
        return {"ground": "road", "weather": {"sky": "clair ☀", "wind": {"speed": 0.0}}}

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], self.info_now()

    def step(self, action):
        obs, _, *flags, _ = super().step(action)
        return obs, -9.0, *flags, self.info_now()

    def compute_reward(self, achieved_goal, desired_goal, info):
        weather = info["weather"]
        is_easy = (info["ground"], weather["sky"], weather["wind"]) == (
            "road",
            "clair ☀",
            {"speed": 0},
        )
        return 0.0 if is_easy and achieved_goal == desired_goal else -9.0


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_text_and_nested_infos_reach_the_goal_function(new_run, store, name, data_format):
    collect(Terrain(), 1, record_infos=True, data_format=data_format)
    new_run({"preload": SOURCE, "agent.n_step": 1, "replay.hindsight": 4}, Terrain)
    rows = stored_rows(store, name)
    is_met = (rows["next_obs.achieved_goal"] == rows["obs.desired_goal"]).ravel()
    assert is_met.sum() >= 4 and rows["reward"].tolist() == np.where(is_met, 0, -9).tolist()


class Asks(Walk):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def compute_reward(self, achieved_goal, desired_goal, info):
        return info.get(self.key, 1) * bool(achieved_goal == desired_goal)


def test_a_missing_info_is_refused_if_the_simulator_gives_it():
    collect(Walk())
    settings = {"replay.hindsight": 4, "env.kwargs.key": "prize"}
    with pytest.raises(ValueError, match=r"look for info\['prize'\].*record_infos=True"):
        check(Asks, settings=settings)
    assert check(Asks, settings=settings | {"env.kwargs.key": "bonus"}).config.replay.hindsight
