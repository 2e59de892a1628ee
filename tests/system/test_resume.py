"""Going on from what is stored."""

import time
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.faults.home import Home
from replayflow import Trainer
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from tests.support.commands import QUICK_FLAGS, read_until
from tests.support.probes import (
    ENDLESS,
    checkpoint_steps,
    checkpoint_tensors,
    same_arrays,
    stored_rows,
    until_learning,
)


@pytest.fixture
def resume(url, name, tmp_path):
    return lambda **changes: Trainer.resume(name, url=url, home=tmp_path, **changes)


def test_after_kill_9_of_everything_status_says_failed_and_resume_goes_on(tmp_path):
    home = Home(tmp_path)
    flags = ("--steps", ENDLESS, "--local", "--set", "learn.checkpoint_seconds=0.001")
    with home.start("train", "CartPole-v1", "--run", "run", *QUICK_FLAGS, *flags) as process:
        try:
            seen = read_until(process, lambda event: event["learner_steps"] > 200)
        finally:
            home.kill_all()
    [status] = home.ask("status", "run")
    assert (status["state"], status["workers"]) == ("failed", [])

    with Workspace(home=tmp_path) as workspace:
        store = workspace.store
        rows, tensors = stored_rows(store, "run"), checkpoint_tensors(store, "run")
        updates, past = checkpoint_steps(store, "run"), history(store, "run")
        assert len(rows["reward"]) >= seen["replay_size"]
        assert updates > 0

        # With no update left to do, what the learner writes back is just what it restored.
        [result] = Trainer.resume("run", home=tmp_path, set={"learner_steps": updates}).result()
        assert (result.state, result.learner_steps) == ("finished", updates)
        assert any("exp_avg" in key for key in tensors) and any("target" in key for key in tensors)
        assert same_arrays(tensors, checkpoint_tensors(store, "run"))
        kept = {key: now[: len(rows[key])] for key, now in stored_rows(store, "run").items()}
        assert same_arrays(rows, kept)

        [result] = Trainer.resume("run", home=tmp_path, steps=result.env_steps + 1000).result()
        assert result.learner_steps > updates
        events = history(store, "run")
    first_new = events[len(past)]
    assert events[: len(past)] == past
    assert first_new.seq > status["seq"]
    assert first_new.episodes >= status["episodes"] > 0
    assert first_new.return_mean is not None


def test_beta_goes_on_from_the_checkpoint(trainer, resume, store, name):
    trainer(settings={"steps": None, "learner_steps": 500, "replay.anneal_step": 1000}).train()
    past = len(history(store, name))
    resume(set={"learner_steps": 750}).result()
    betas = [event.beta for event in history(store, name)[past:] if event.beta is not None]
    assert (betas[0], betas[-1]) == pytest.approx((0.7, 0.85))


def test_steps_extends_a_finished_run(trainer, resume, store, name):
    [first] = trainer().train()
    rows = stored_rows(store, name)
    assert resume().result() == [first]
    with pytest.raises(InputError, match="new total"):
        resume(steps=900)

    [second] = resume(steps=2000).result()
    assert second.state == "finished"
    assert second.env_steps >= 2000
    # One update for each 16 rows after the first 200, as if it had never paused.
    assert second.learner_steps == (Table.open(store, name).counters().inserted - 200) // 16
    assert np.array_equal(stored_rows(store, name)["obs"][: len(rows["obs"])], rows["obs"])
    assert all(a.seq < b.seq for a, b in pairwise(history(store, name)))


def test_set_refuses_what_the_stored_data_cannot_follow(trainer, resume, store, name):
    trainer().train()
    before = Run.open(store, name)
    refusals = {
        "agent.gamma=0.5": "stored rows",
        "agent.n_step=1": "stored rows",
        "agent.hidden=[8]": "stored weights",
        "env.normalize_obs=false": "stored weights",
        "agent.kwargs.dueling=false": "dueling is True.*stored weights",
        "replay.capacity=5000": "replay is made",
        "replay.alpha=1": "replay is made",
        "seed=5": "run starts",
        "env.id=Acrobot-v1": name,
    }
    for change, reason in refusals.items():
        with pytest.raises(InputError, match=reason):
            resume(steps=2000, set=[change])
    assert Run.open(store, name) == before


def test_set_changes_the_learning_rate_that_the_optimizer_uses(trainer, resume, store, name):
    def values():
        obs = {"obs": np.linspace(-0.05, 0.05, 32, dtype=np.float32).reshape(8, 4)}
        return load_model(Run.open(store, name), "last").values(obs)

    [first], before = trainer().train(), values()
    [second] = resume(steps=2000, set=["learn.lr=1e-12"]).result()
    assert second.learner_steps > first.learner_steps
    assert values() == pytest.approx(before, rel=1e-4)


def test_a_second_resume_of_a_live_run_is_refused(trainer, resume):
    trainer().train()
    job = resume(steps=ENDLESS)
    try:
        until_learning(job)
        with pytest.raises(InputError, match="still running"):
            resume()
    finally:
        job.cancel()
    assert job.result()[0].state == "stopped"


@pytest.mark.parametrize(("before", "after"), [(8, 1), (1, 8)])
def test_a_changed_pace_holds_from_the_resume_on(trainer, url, name, before, after):
    (first,) = trainer(settings={"learn.samples_per_insert": before}).train()
    changes = {"learn.samples_per_insert": after}
    with pytest.raises(InputError, match="Give --steps too"):
        Trainer.resume(name, set=changes, url=url)
    (last,) = Trainer.resume(name, steps=2000, set=changes, url=url).result()
    new_rows = last.env_steps - first.env_steps
    assert last.learner_steps - first.learner_steps == new_rows * after // 32


def test_a_stop_in_the_closing_evaluation_leaves_the_publishing_to_a_resume(
    trainer, resume, store, name, tmp_path, monkeypatch
):
    file, play = tmp_path / "policy.pt2", Player.rounds

    def stopped_meanwhile(*args, **options):
        if (run := Run.open(store, name)).signals().learner_done:
            run.stop()
            time.sleep(0.6)  # The evaluator looks twice a second.
        return play(*args, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Player, "rounds", stopped_meanwhile)
        [first] = trainer(settings={"steps": 400, "publish": str(file)}).train()
    assert (first.state, file.exists()) == ("stopped", False)
    [second] = resume().result()
    assert (second.state, second.published, file.exists()) == ("finished", True, True)
