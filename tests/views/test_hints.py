"""The commands and names that we suggest can be used as they stand."""

import re
import shutil

import pytest
from gymnasium import spaces

from replayflow import ExternalEnv, Job, load_policy
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.summary import closing_words, with_flags
from tests.support.simulators.dials import Dial

ROBOT = ExternalEnv(spaces.Box(-1, 1, (1,)), spaces.Discrete(2))


def suggested(refusal):
    return re.search(r"such as (.*)\.$", str(refusal.value))[1]


def next_commands(record, state="finished", **counts):
    event = concluded(Event(run=record.name, state="running", **counts), state)
    return re.findall(r"(?m)^  \S*replayflow (\w+)", closing_words(event, record))


def test_a_sweep_suggests_its_winner_which_has_rows_to_go_on_from(trainer, url, name):
    trainer(Dial, {"steps": 100}).sweep("learn.lr=[0.1, 0.2]").result()
    with pytest.raises(InputError) as exporting:
        load_policy(name, url=url)
    with pytest.raises(InputError) as starting:
        trainer(Dial, {"from_run": name}, run=f"{name}x").train()
    assert suggested(exporting) == suggested(starting) == f"{name}-best"
    [result] = trainer(Dial, {"from_run": f"{name}-best", "steps": 100}, run=f"{name}x").train()
    assert result.state == "finished"


def test_a_sweep_in_a_copied_project_suggests_the_copys_settings(
    trainer, name, tmp_path, monkeypatch
):
    original, copy = tmp_path / "alice", tmp_path / "bob"
    original.mkdir()
    monkeypatch.chdir(original)
    trainer(Dial, {"steps": 100}, url=None, home=original / "home").sweep("learn.lr=[0.1]").result()
    shutil.copytree(original, copy, ignore=shutil.ignore_patterns("*.sock"))
    best = Job.attach(name, home=copy / "home").best()
    assert best.config == str(copy / "home" / "runs" / name / "best.yaml")


def test_a_group_suggests_no_run_that_was_deleted(trainer, store, url, name, tmp_path):
    trainer(Dial, {"steps": 100}, runs=2).train()
    Job.attach(f"{name}-0", url=url, home=tmp_path).delete()
    with pytest.raises(InputError) as refusal:
        Run.open(store, name).require_single()
    assert suggested(refusal) == f"{name}-1"


def test_the_closing_words_list_only_commands_that_the_run_can_take(new_run, name):
    counts, record = {"env_steps": 500, "learner_steps": 10}, new_run().record
    assert next_commands(record, **counts) == ["evaluate", "export", "report", "resume"]
    trial = record.model_copy(update={"is_trial": True})
    assert next_commands(trial, "stopped", **counts) == ["evaluate", "export", "report"]
    assert next_commands(record.model_copy(update={"ready": False}), "failed") == ["delete"]

    actors = {"collect.collectors": 0, "eval.episodes": 0}
    external = new_run(actors, ROBOT, f"{name}-robot", local=False).record
    assert next_commands(external, **counts) == ["export", "report", "resume"]
    assert next_commands(external, learner_steps=10) == ["export", "report"]
    in_memory = new_run(env=lambda: Dial(), name=f"{name}-cell").record
    assert next_commands(in_memory, **counts) == ["report"]


def test_a_command_in_a_message_gets_the_flags_that_find_its_run(monkeypatch):
    monkeypatch.delenv("REPLAYFLOW_COMMAND", raising=False)
    hint = with_flags("Go on with `replayflow resume a-0.1`.", " --home 'my runs'")
    assert hint == "Go on with `replayflow resume a-0.1 --home 'my runs'`."
