"""`--from` and `--publish`."""

import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from replayflow.pipeline.model.exporting import ExportedPolicy
from replayflow.pipeline.model.model import example_inputs
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.workers import read_logs
from replayflow.pipeline.views.summary import outcomes
from tests.support.projects import USERCODE, stored_rows, updates_behind
from tests.support.servers import wait_for


@pytest.fixture
def train(trainer, store, name):
    """Trains an agent that always takes `action`. Returns the run and its result."""

    def train(label, action=0, env=f"{USERCODE}:Dial", **settings):
        agent = {"kind": f"{USERCODE}:Stubborn", "kwargs": {"action": action}}
        settings = {"agent": agent, "steps": 400, **settings}
        (result,) = trainer(env, settings, run=f"{name}-{label}").train()
        return Run.open(store, result.run), result

    return train


def published_action(file, run):
    spaces = run.record.spaces
    return ExportedPolicy(file, spaces).act(example_inputs(spaces, 1)).item()


def test_a_run_goes_on_from_the_weights_and_rows_of_another(train):
    first, before = train("first")
    second, after = train("second", from_run=first.name)
    old, new = stored_rows(first), stored_rows(second)
    assert new[: len(old)] == old
    assert len(new) == before.env_steps + after.env_steps
    assert updates_behind(second) == before.learner_steps + after.learner_steps
    # The inherited rows earn no updates, and the same seed does not collect them again.
    assert after.learner_steps == after.env_steps * 2 // 32
    assert not set(old) & set(new[len(old) :])


def test_a_smaller_replay_inherits_the_newest_rows(train, store):
    first, _ = train("first")
    settings = {"collect.collectors": 0, "replay.capacity": 256, "learner_steps": 1}
    second, _ = train("second", from_run=first.name, steps=None, **settings)
    assert stored_rows(second) == stored_rows(first)[-256:]
    assert Table.open(store, second.name).counters().env_steps == 0


def test_a_source_that_does_not_fit_is_refused_and_nothing_is_stored(train, store, name):
    first, _ = train("first")
    for settings, words in [
        ({"from_run": f"{name}-none"}, "There is no run named"),
        ({"from_run": first.name, "env": "CartPole-v1"}, first.name),
        ({"from_run": first.name, "agent.gamma": 0.5}, "agent.gamma"),
    ]:
        with pytest.raises(ValueError, match=words):
            train("second", **settings)
        assert find(store, f"{name}-second") is None


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_only_a_better_policy_is_published(train, tmp_path, suffix):
    file = tmp_path / "published" / f"policy{suffix}"
    run, result = train("first", action=2, publish=file)
    assert (result.published, published_action(file, run)) == (True, 2)
    incumbent = file.read_bytes()

    run, result = train("worse", action=1, publish=file)
    assert (result.published, file.read_bytes()) == (False, incumbent)
    assert "it gains -1 on policy" in result.unpublished_because

    with file.open("rb") as reader:
        run, result = train("better", action=3, publish=file)
        assert reader.read() == incumbent  # It was replaced, not written over.
    assert (result.published, published_action(file, run)) == (True, 3)
    assert {path.name for path in file.parent.iterdir()} == {file.name, "policy.json"}


def test_the_gain_is_held_to_min_gain(train, tmp_path):
    file = tmp_path / "policy.pt2"
    train("first", action=1, publish=file)
    cases = [(1, 0, False), (2, 1.5, False), (2, 1, True), (2, -1, True), (0, -1, False)]
    for number, (action, min_gain, expected) in enumerate(cases):
        _, result = train(number, action, publish=file, min_gain=min_gain)
        assert result.published is expected, (action, min_gain)


@pytest.mark.parametrize(
    ("limit", "why"), [({"max_time": 1e-6}, "Start-up counts"), ({"steps": 10}, "warm-up")]
)
def test_a_run_that_learned_nothing_says_why_and_publishes_nothing(train, tmp_path, limit, why):
    file = tmp_path / "policy.pt2"
    _, result = train("untrained", publish=file, **limit)
    assert (result.state, result.published, file.exists()) == ("finished", False, False)
    told = outcomes(Event(run=result.run, state=result.state, result=result))
    assert why in told and "nothing was learned." in told and "Nothing was published." in told


def test_both_policies_meet_the_same_luck(train, tmp_path):
    settings = {"publish": tmp_path / "policy.pt2", "env.kwargs.luck": 1000}
    train("first", **settings)
    run, result = train("equal", seed=1, **settings)
    assert any("episodes it gains 0 on" in entry.line for entry in read_logs(run))
    assert result.published is False


def test_a_run_waits_for_another_publisher_and_compares_with_its_policy(
    train, store, name, tmp_path
):
    file, better = tmp_path / "policy.pt2", tmp_path / "other" / "policy.pt2"
    train("better", action=4, publish=better)
    folder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with ThreadPoolExecutor() as pool:
        try:
            worse = pool.submit(train, "worse", action=1, publish=file)
            wait_for(lambda: (run := find(store, f"{name}-worse")) and run.state().learner_done)
            time.sleep(0.5)
            better.replace(file)
        finally:
            os.close(folder)
        run, result = worse.result()
    assert (result.published, published_action(file, run)) == (False, 4)
