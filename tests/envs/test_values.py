"""What a simulator gives is stored as it was given, or refused."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow import Config, ExternalEnv, FunctionEnv, Trainer, load_policy
from replayflow.pipeline.envs.check.checks import check_env
from replayflow.pipeline.errors import RunFailedError
from replayflow.pipeline.runs.run import Run
from tests.support.instances import idle, planned, started
from tests.support.simulators.basic import Counting, Quiz


class Gives(Counting):
    def __init__(self, space, obs, reward=0.0):
        self.observation_space, self.obs, self.reward = space, obs, reward

    def reset(self, **arguments):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.obs, self.reward, False, False, {}


INT8 = spaces.Box(-128, 127, (1,), np.int8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((INT8, np.array([300])), "obs is 300 in instance 0; expected int8"),
        ((INT8, [0.5]), "obs is 0.5 in instance 0"),
        ((spaces.Box(0, 9, (1,), np.uint8), [-1]), "obs is -1"),
        ((spaces.Dict(level=INT8), {"level": [128]}), "obs.level is 128"),
        ((spaces.Box(0, 9, (1,), np.float16), [70_000.0]), "obs is 70000.0.*float16"),
        ((spaces.Discrete(3), 1.5), "obs is 1.5"),
        ((INT8, [1], 1e300), "reward is 1e.300"),
    ],
)
def test_a_value_that_its_field_cannot_hold_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        idle(started(lambda: Gives(*arguments)))


def test_the_instance_with_a_wrong_shape_is_named():
    shapes = iter([[1], [1, 2]])
    with pytest.raises(ValueError, match=r"instance 1: obs has shape \(2,\)"):
        idle(started(lambda: Gives(INT8, next(shapes))))


class Overflowing(Counting):
    observation_space = INT8

    def step(self, action):
        self.count += 1
        return np.array([self.count]), 0.0, self.count == 300, False, {}


def test_a_count_that_outgrows_its_dtype_fails_the_run(trainer):
    with pytest.raises(RunFailedError, match="obs is 128"):
        trainer(Overflowing, {"collect.collectors": 1}).train()


class Tensors(Counting):
    def step(self, action):
        obs, reward, *ends, _ = super().step(action)
        obs = torch.tensor(obs, requires_grad=True).bfloat16()
        info = {"is_success": torch.tensor(True)}
        return obs, torch.tensor([reward], requires_grad=True), *map(torch.tensor, ends), info


class TensorVector(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        *four, _ = self.env.step(actions)
        obs, reward, *ends = map(torch.tensor, four)
        info = {"is_success": torch.ones(self.num_envs, dtype=bool)}
        return obs.requires_grad_(), reward.requires_grad_(), *ends, info


def tensor_step(count, actions):
    count += 1
    info = {"is_success": count > 0}
    return count[:, None].clone().requires_grad_(), 2 ** (count - 1), count == 3, count, info


TENSOR_FUNCTIONS = FunctionEnv(
    Counting.observation_space,
    Counting.action_space,
    setup=lambda info: torch.zeros(info.num_envs),
    reset=lambda count, mask: (torch.zeros(mask.sum(), 1), count * torch.tensor(~mask)),
    step=tensor_step,
)


@pytest.mark.parametrize(
    "env",
    [Tensors, lambda: TensorVector(gymnasium.vector.SyncVectorEnv([Counting])), TENSOR_FUNCTIONS],
)
def test_torch_tensors_are_taken_for_every_value(env):
    planned(env)
    stepper = started(env)
    *_, last = (idle(stepper) for _ in range(3))
    assert last.episodes[0][:3] == (7, 3, 2) and last.next_obs["obs"][0] == [3]


class Meddling(Counting):
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        super().__init__()
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)

    def step(self, action):
        assert torch.zeros(1).dtype == torch.float64
        return super().step(action)


@pytest.mark.parametrize("kind", ["td3", "sac"])
def test_a_simulator_may_change_torchs_defaults(trainer, url, name, kind):
    try:
        (result,) = trainer(Meddling, {"steps": 400, "agent.kind": kind}).train()
        action = load_policy(name, url=url).act([0])
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
    assert result.learner_steps > 0 and action.dtype == np.float32


class Board(Quiz):
    """Naming the half that holds the stone earns 1."""

    def __init__(self, side=8, stone=1):
        super().__init__()
        self.observation_space, self.stone = spaces.Box(0, 255, (side, side), np.uint8), stone

    def place(self):
        board = np.zeros(self.observation_space.shape, np.uint8)
        cell = self.np_random.integers(board.size)
        board.flat[cell], self.answer = self.stone, 2 * cell // board.size
        return board


@pytest.mark.parametrize(
    ("kwargs", "images", "is_image", "is_doubted"),
    [
        ({}, None, False, True),
        ({"stone": 255}, None, True, False),
        ({"stone": 0}, None, True, True),
        ({"side": 64, "stone": 3}, None, True, True),
        ({}, True, True, False),
        ({"stone": 255}, False, False, False),
    ],
)
def test_a_board_is_told_from_a_picture_by_its_values(
    kwargs, images, is_image, is_doubted, recwarn
):
    (part,) = planned(Board, {"env.kwargs": kwargs, "env.images": images}).spaces.parts
    assert part.is_image == is_image
    assert any("env.images" in str(one.message) for one in recwarn) == is_doubted


def test_a_large_picture_that_begins_dark_is_divided_by_its_bound():
    with pytest.warns(UserWarning, match="divided by 255"):
        (part,) = planned(Board, {"env.kwargs.side": 64}).spaces.parts
    assert (part.is_image, part.brightest) == (True, 255)


@pytest.mark.parametrize(("side", "images", "count"), [(8, None, 1), (8, False, 0), (64, None, 0)])
def test_an_external_board_is_not_taken_for_a_picture_unwarned(side, images, count):
    env = ExternalEnv(spaces.Box(0, 255, (side, side), np.uint8), spaces.Discrete(2))
    config = Config.load(env=lambda: env, set={"env.images": images})
    assert len(check_env(config, thorough=False).doubts) == count


def test_a_board_of_bytes_is_learned(trainer):
    settings = {"steps": 2000, "agent.gamma": 0.5, "learn.lr": 0.01, "eval.episodes": 20}
    assert trainer(Board, settings).train()[0].eval_return >= 8


def test_a_record_that_does_not_say_keeps_its_board_a_picture(trainer, store, url, name, tmp_path):
    trainer(Board, {"steps": 300, "env.images": True}).train()
    run = Run.open(store, name)
    unsaid = {"spaces": {"parts": {0: {"pixels"}}}, "config": {"env": {"images"}}}
    run.write("HSET", run.keys.run, "record", run.record.model_dump_json(exclude=unsaid))
    Trainer.resume(name, steps=500, url=url, home=tmp_path).result()
    trainer(Board, {"steps": 100, "from_run": name}, run=f"{name}2").train()
    assert all(Run.open(store, one).record.spaces.parts[0].is_image for one in (name, f"{name}2"))


class WithMission(Counting):
    observation_space = spaces.Dict(x=Counting.observation_space, mission=spaces.Text(9))

    def reset(self, **arguments):
        return {"x": super().reset(**arguments)[0], "mission": "go"}, {}

    def step(self, action):
        x, *rest = super().step(action)
        return {"x": x, "mission": "go"}, *rest


def test_text_is_refused_with_both_remedies_and_each_works():
    with pytest.raises(ValueError, match=r"obs.mission is a Text.*env.aux_keys.*env.wrappers"):
        planned(WithMission)
    only_x = {"id": "gymnasium.wrappers:FilterObservation", "kwargs": {"filter_keys": ["x"]}}
    for settings in ({"env.aux_keys": ["mission"]}, {"env.wrappers": [only_x]}):
        assert [part.name for part in planned(WithMission, settings).spaces.parts] == ["obs.x"]
        assert idle(started(WithMission, settings)).next_obs["obs.x"].tolist() == [[1], [1]]
