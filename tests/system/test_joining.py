"""`collect`: collectors that join a live run."""

import pytest

from replayflow import Config
from replayflow.pipeline.config.references import relocations
from replayflow.pipeline.processes.joining import Joiner
from replayflow.pipeline.replay.table import Table
from tests.support.commands import SIMULATORS
from tests.support.projects import USERCODE, stored_rows


def test_each_joiner_has_its_own_number_and_seeds_and_leaves_at_the_budget(live_run):
    run = live_run({"steps": 2000, "collect.collectors": 1, "collect.block_rows": 1000}).run
    Joiner(run, None, []).collect(2)
    rows, counters = stored_rows(run), Table.open(run.store, run.name).counters()
    assert set(run.store.fields(run.keys.reported)) == {"collector-1", "collector-2"}
    assert len(rows) == counters.env_steps >= 2000
    assert len(set(rows)) > 0.99 * len(rows)


@pytest.mark.parametrize(
    ("env", "changes", "words"),
    [
        ("CartPole-v1", [], "obs"),
        (f"{SIMULATORS}:Counting", [], "the run"),
        ("absent.py:Dial", [], "There is no file"),
        (None, ["agent.n_step=7"], "agent.n_step"),
        (None, ["learn.lr=0.5"], "cannot change learn"),
    ],
)
def test_a_joiner_that_does_not_fit_is_refused(live_run, env, changes, words):
    with pytest.raises(ValueError, match=words):
        Joiner(live_run().run, env, changes)


def test_an_ended_or_local_run_cannot_be_joined(live_run, new_run, name):
    lease = live_run()
    lease.declare_end()
    with pytest.raises(ValueError, match="nothing to join"):
        Joiner(lease.run, None, [])
    with pytest.raises(ValueError, match="is local"):
        Joiner(new_run(name=f"{name}-local"), None, [])


def test_files_are_found_as_they_lay_in_the_runs_folder(tmp_path):
    there, here = tmp_path / "absent", tmp_path
    (here / "agents").mkdir()
    for copy in ("agents/mine.py", "outside.py", USERCODE.name):
        (here / copy).touch()
    settings = {
        "env.id": f"{USERCODE}:Dial",
        "agent.kind": f"{there}/agents/mine.py:Mine",
        "agent.network": "package.module:Net",
        "env.wrappers": [],
        "metrics.custom": [f"{tmp_path}/shared/outside.py:speed", f"{there}/lost.py:cost"],
    }
    assert relocations(Config.load(set=settings), there, here) == settings | {
        "agent.kind": f"{here}/agents/mine.py:Mine",
        "metrics.custom": [f"{here}/outside.py:speed", f"{there}/lost.py:cost"],
    }
