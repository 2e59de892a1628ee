"""What `config` prints gives the same run."""

import json
import math
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st

from replayflow import Config, Trainer
from replayflow.pipeline.config.writing import as_toml, write_file
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preview import preview
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.services.workspace import Workspace
from tests.support.commands import QUICK_FLAGS, ROOT
from tests.support.simulators.arguments import Capped

TEXT = st.text() | st.sampled_from(["<null>", "<<null>>", "null", "True", "a.b", "1.000", "x = no"])
LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | TEXT
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
ARGUMENTS = st.dictionaries(TEXT, VALUES, max_size=3)


def text_of(config):
    """Compares NaNs as equal, 1 apart from 1.0, and the order of keys."""
    return json.dumps(config.model_dump())


@limited(max_examples=40)
@given(kwargs=ARGUMENTS, others=ARGUMENTS, ascii_only=st.booleans())
def test_any_arguments_survive_being_written(tmp_path_factory, kwargs, others, ascii_only):
    wrappers = [{"id": "a:B", "kwargs": others}]
    config = Config.load(env={"kwargs": kwargs, "wrappers": wrappers}, eval={"env_kwargs": others})
    folder, text = tmp_path_factory.getbasetemp(), as_toml(config, ascii_only)
    assert tomllib.loads(text)["seed"] == 0
    (folder / "any.toml").write_text(text, encoding="ascii" if ascii_only else "utf-8")
    write_file(folder / "any.yaml", config, set())
    for file in ("any.toml", "any.yaml"):
        assert text_of(Config.load(folder / file)) == text_of(config)


def test_a_null_reaches_the_simulator_through_the_printed_file(commands, url, name, tmp_path):
    cli = commands(PYTHONPATH=str(ROOT))
    changes = ("--set", "env.kwargs.cap=null", "--set", "env.kwargs.more=[1, null]", *QUICK_FLAGS)
    printed = cli(
        "config", "tests.support.simulators.arguments:Capped", "--steps", 300, *changes
    ).out
    (tmp_path / "run.toml").write_text(printed)
    config = Config.load(tmp_path / "run.toml")
    assert config.env.kwargs == {"cap": None, "more": [1, None]}
    (result,) = Trainer(config, run=name, url=url, home=tmp_path, local=True).train()
    assert result.eval_return == 50


@pytest.fixture
def round_trip(url, name, tmp_path):
    """Returns the stored settings, once it has seen the printed ones give the same."""

    def check(env, settings):
        given = Config.load(env=env, set=settings)
        (tmp_path / "all.toml").write_text(as_toml(preview(given, url, tmp_path).config))
        with Workspace(url, tmp_path) as workspace:
            direct, again = (
                create(workspace, plan(config, f"{name}-{index}")).record.model_dump_json()
                for index, config in enumerate((given, Config.load(tmp_path / "all.toml")))
            )
        direct, again = (Record.model_validate(json.loads(one)).config for one in (direct, again))
        assert text_of(again) == text_of(direct)
        return again

    return check


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"collect.exploration": None, "agent.kwargs.target_entropy": None}),
        ("CartPole-v1", {"eval.budget": None, "agent.memory": 4, "preset": "thrifty"}),
        (Capped, {"env.kwargs": {"a.b": {}, "most": math.inf, "gap": [math.nan]}}),
    ],
)
def test_the_printed_settings_are_stored_as_the_given_ones(round_trip, env, settings):
    stored = round_trip(env, settings)
    assert json.dumps(stored.env.kwargs) == json.dumps(settings.get("env.kwargs", {}))


def test_settings_that_follow_from_the_preloaded_rows_are_printed(round_trip, tmp_path):
    count = 110_000
    obs, flags = np.zeros((count, 1), np.float32), np.zeros(count, int)
    steps = {"obs": obs + 0.5, "next_obs": obs, "action": flags, "reward": flags + 1.0}
    np.savez(tmp_path / "logs.npz", **steps, terminated=flags == 0)
    offline = {"preload": tmp_path / "logs.npz", "collect.collectors": 0, "learner_steps": 10}
    assert round_trip(Capped, offline).replay.capacity >= count


def test_settings_that_another_run_hands_down_are_printed(round_trip, trainer, name):
    trainer(Capped, {"agent.gamma": 0.5, "steps": 300}).train()
    with pytest.warns(UserWarning, match="These settings differ"):
        stored = round_trip(Capped, {"from_run": name})
    assert (stored.agent.gamma, stored.agent.hidden) == (0.5, (16,))
