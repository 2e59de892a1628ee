"""`env.wrappers` apply in order, to single and to vector environments."""

import pytest
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv

from replayflow import Config
from tests.support.instances import idle, planned, started, written
from tests.support.simulators.basic import Counting


def shifted(env, by=1):
    return wrappers.TransformReward(env, lambda reward: reward + by)


def test_wrappers_apply_innermost_first_in_every_form(tmp_path, monkeypatch):
    source = "doubled = lambda env: gymnasium.wrappers.TransformReward(env, lambda r: 2 * r)"
    monkeypatch.chdir(written(tmp_path / "mine.py", source).parent)
    listed = ["mine.py:doubled", {"id": shifted, "kwargs": {"by": 10}}, shifted]
    record = planned(Counting, {"env.wrappers": listed})
    monkeypatch.chdir("/")
    assert idle(started(Counting, {"env.wrappers": record.config.env.wrappers})).reward[0] == 13


def test_wrappers_can_be_typed_as_words_or_a_list():
    for typed in ("a:B,c:D", '["a:B", {id = "c:D"}]'.replace(" =", ":")):
        config = Config.load(set=[f"env.wrappers={typed}"])
        assert [wrapper.id for wrapper in config.env.wrappers] == ["a:B", "c:D"]


@pytest.mark.parametrize("env", [Counting, "CartPole-v1"])
def test_a_wrapper_sees_the_time_limit(env):
    settings = {"env.wrappers": wrappers.TimeAwareObservation, "env.max_episode_steps": 2}
    stepper = started(env, settings)
    _, last = idle(stepper), idle(stepper)
    assert last.truncated.all() and last.next_obs["obs"][0, -1] == 2


def test_a_vector_environment_takes_vector_wrappers():
    clipped = {"id": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 0.5}}
    assert idle(started("CartPole-v1", {"env.wrappers": clipped})).reward.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("env", "wrapper", "message"),
    [
        (Counting, "gymnasium.wrappers.vector:FlattenObservation", "wraps a vector environment"),
        (lambda: SyncVectorEnv([Counting]), wrappers.FlattenObservation, "wraps a single"),
        (Counting, {"id": shifted, "kwargs": {"bye": 1}}, r"wrappers\[0\].kwargs.bye.*'by'"),
        (Counting, lambda env: None, "returned NoneType"),
        (Counting, {"name": "a:B"}, "env.wrappers: should be a list of"),
    ],
)
def test_a_wrapper_that_cannot_apply_is_refused(env, wrapper, message):
    with pytest.raises(ValueError, match=message):
        planned(env, {"env.wrappers": [wrapper]})
