"""A run takes its environments from a preloaded Minari dataset."""

import json
import warnings

import gymnasium
import minari
import pytest

from replayflow import Config, Trainer
from replayflow.pipeline.config.writing import as_toml
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preview import preview
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.run import Run
from tests.support.simulators.arguments import Scaled

ID = "lab/played-v0"
OFFLINE = {"preload": f"minari:{ID}", "collect.collectors": 0, "steps": None, "learner_steps": 2}
FIVE = {"config": {"price": 5}}


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch, register):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    register(
        "Nested-v0", entry_point="tests.support.simulators.arguments:Nested", max_episode_steps=8
    )
    register("Dear-v0", entry_point="tests.support.simulators.arguments:Nested", kwargs=FIVE)
    return tmp_path / "datasets"


def record(env, eval_env=None):
    with warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env)
        collector.action_space.seed(0)
        for seed in range(3):
            collector.reset(seed=seed)
            while not any(collector.step(collector.action_space.sample())[2:4]):
                pass
        return collector.create_dataset(ID, eval_env=eval_env)


def return_in(env):
    env.reset(seed=0)
    total, ended = 0, False
    while not ended:
        _, reward, terminated, truncated, _ = env.step(0)
        total, ended = total + reward, terminated or truncated
    return total


@pytest.mark.parametrize(
    ("env_id", "arguments", "factors", "score"),
    [
        ("Nested-v0", {"max_episode_steps": 3, **FIVE}, None, 15),
        ("Nested-v0", {"max_episode_steps": -1, **FIVE}, None, 50),
        ("Nested-v0", {}, None, 8),
        ("Nested-v0", {"config": {"lots": 2}}, [3], 48),
        ("Dear-v0", {}, None, 50),
        ("Dear-v0", {"config": {"lots": 2}}, None, 20),
    ],
)
def test_evaluations_use_the_whole_evaluation_spec(
    trainer, store, name, env_id, arguments, factors, score
):
    other = gymnasium.make(env_id, **arguments)
    other = Scaled(other, factors) if factors else other
    dataset = record(gymnasium.make("Nested-v0", max_episode_steps=6, **FIVE), other)
    assert return_in(dataset.recover_environment(eval_env=True)) == score
    assert trainer(None, OFFLINE).train()[0].eval_return == score
    assert evaluate(Run.open(store, name), "last", 1, 0).return_mean == score


def test_the_evaluation_spec_survives_config_and_resume(url, name, tmp_path):
    record(Scaled(gymnasium.make("Nested-v0"), [7]), gymnasium.make("Dear-v0", max_episode_steps=2))
    given = Config.load(set={**OFFLINE, "eval.episodes": 1, "env.kwargs.config.lots": 3})
    (tmp_path / "all.toml").write_text(as_toml(preview(given).config))
    place = {"url": url, "home": tmp_path}
    (first,) = Trainer(Config.load(tmp_path / "all.toml"), run=name, local=True, **place).train()
    del gymnasium.registry["Dear-v0"]  # As in a later command, which only has the run's record.
    try:
        (second,) = Trainer.resume(name, set={"learner_steps": 4}, **place).result()
    finally:
        gymnasium.registry["Dear-v0"] = None
    assert first.eval_return == second.eval_return == 2 * 5 * 3


def test_the_users_arguments_are_merged_into_the_datasets():
    record(gymnasium.make("Nested-v0", **FIVE))
    config = plan(Config.load(set={**OFFLINE, "env.kwargs.config.lots": 2})).config
    assert config.env.kwargs == {"config": {"price": 5, "lots": 2}}


def test_an_evaluation_environment_that_cannot_be_made_is_refused(datasets):
    record(gymnasium.make("Nested-v0"), gymnasium.make("Dear-v0"))
    file = datasets / ID / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    metadata["eval_env_spec"] = metadata["eval_env_spec"].replace("Dear-v0", "Gone-v0")
    file.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"for evaluations cannot be made.*eval\.env_id"):
        plan(Config.load(set=OFFLINE))
    assert plan(Config.load(set={**OFFLINE, "eval.env_id": "Dear-v0"})).eval_registration


def test_raw_atari_frames_train(trainer, store, name):
    arguments = {"obs_type": "rgb", "repeat_action_probability": 0}
    record(gymnasium.make("ale_py:ALE/Pong-v5", max_episode_steps=6, **arguments))
    small = {"learn.batch_size": 2, "eval.episodes": 1, "collect.num_envs": 1}
    (result,) = trainer(None, OFFLINE | small).train()
    assert (result.state, result.learner_steps, result.eval_return) == ("finished", 2, 0)
    stored = Run.open(store, name).record
    assert (stored.config.env.kwargs, stored.spaces.parts[0].shape) == (arguments, (210, 160, 3))
    named = plan(Config.load(env="ALE/Pong-v5", set=OFFLINE | small))
    assert named.spaces.parts[0].shape == (210, 160, 3)


def test_a_vector_environment_that_fits_the_dataset_is_kept():
    record(gymnasium.make("CartPole-v1"))
    assert plan(Config.load(set=OFFLINE)).env_facts.is_vector
