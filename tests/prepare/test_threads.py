"""The count of threads that a run is stored with, and that a local run is reproducible at."""

import pytest

from replayflow import Config, Trainer
from replayflow.pipeline.prepare import create
from replayflow.pipeline.prepare.preview import preview
from replayflow.pipeline.runs.run import Run
from tests.support.probes import checkpoint_tensors, same_arrays

WIDE_BATCH = {"learn.batch_size": 512, "steps": 600}


@pytest.fixture
def cores(monkeypatch):
    """Sets the cores that a new run finds."""
    return lambda count: monkeypatch.setattr(create, "usable_cores", lambda: count)


def test_a_resume_on_another_machine_keeps_the_count(cores, trainer, store, name, tmp_path):
    cores(6)
    trainer(settings=WIDE_BATCH).train()
    cores(1)
    Trainer.resume(name, steps=900, url=store.url, home=tmp_path).result()
    assert Run.open(store, name).config.learn.threads == 6


def test_runs_that_train_at_once_share_the_cores(cores, trainer, store, name):
    cores(6)
    trainer(settings=WIDE_BATCH, runs=2, parallel=2).train()
    assert [run.config.learn.threads for run in Run.open(store, name).members()] == [3, 3]


def test_printed_settings_leave_the_count_to_the_machine():
    assert preview(Config.load(env="CartPole-v1")).config.learn.threads is None
    given = Config.load(env="CartPole-v1", set={"learn.threads": 3})
    assert preview(given).config.learn.threads == 3


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_local_run_repeats_to_the_last_bit(env, threads, trainer, store, name):
    settings = {"learn.threads": threads, "learn.batch_size": 64, "steps": 1500, "seed": 4}
    for copy in "ab":
        trainer(env, settings, run=name + copy).train()
    assert same_arrays(*(checkpoint_tensors(store, name + copy) for copy in "ab"))
