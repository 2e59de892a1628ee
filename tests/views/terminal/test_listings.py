"""The tables that `status` and `runs` print."""

import re

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.views.terminal import listings


def test_eval_and_best_mean_the_same_in_status_and_in_runs(new_run):
    event = Event(run="a", state="finished", eval_return=146, best_return=341)
    record = new_run().record
    lines = listings.run_list([(record, event)], {}).splitlines()
    listed = dict(zip(*(re.split("  +", line) for line in lines), strict=True))
    assert (listed["eval return"], listed["best return"]) == ("146.0", "341.0")
    status = listings.status(record, event, [])
    assert "eval 146.0" in status and "best return 341.0" in status


def test_status_gives_the_baseline_on_the_episodes_of_the_best_return(new_run):
    event = Event(run="a", state="running", best_return=-76, baseline_return=-35)
    last = concluded(event, "finished", eval_return=-76, baseline_return=-42)
    assert "-42 for the baseline" in listings.status(new_run().record, last, [])
