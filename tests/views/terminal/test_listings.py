"""The tables that `status` and `runs` print."""

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.views.terminal import listings


def test_eval_and_best_mean_the_same_in_status_and_in_runs(new_run):
    event = Event(run="a", state="finished", eval_return=146, best_return=341)
    header, row = listings.run_list([(new_run().record, event)], {}).splitlines()
    listed = dict(zip(header.split(), row.split(), strict=False))
    assert (listed["eval"], listed["best"]) == ("146.0", "341.0")
    assert "eval 146.0" in listings.status(event, []) and "best 341.0" in listings.status(event, [])
