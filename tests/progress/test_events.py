"""Summaries of episodes, and the events that a run publishes."""

import json
from contextlib import closing

import jsonschema
import pytest

from replayflow.pipeline.envs.infos import Outcome
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress import channel
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.scores import summarize
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.commands import ROOT


def episodes(*reasons):
    return [Episode(1.0, 1, None if reason is None else Outcome(reason)) for reason in reasons]


def test_the_shares_of_the_three_outcomes():
    summary = summarize(episodes(2, 0, 1, 2))
    assert (summary.success_rate, summary.failure_rate, summary.timeout_rate) == (0.5, 0.25, 0.25)


def test_a_simulator_that_reports_only_its_successes_does_not_always_succeed():
    assert summarize(episodes(2, None, None, None)).success_rate == 0.25
    assert summarize(episodes(2, 0, None, None)).success_rate == 0.5


def test_no_outcome_gives_null():
    assert summarize(episodes(None, None)).success_rate is None


def test_the_window_spans_all_collectors(new_run):
    run = new_run({"metrics.window": 10})
    reports.report_episodes(run, WorkerId("collector", 0), episodes(*[0] * 10), {"m": (1.0, 1)})
    reports.report_episodes(run, WorkerId("collector", 1), episodes(*[2] * 5), {"m": (7.0, 3)})
    event = reports.current_event(run, Table.open(run.store, run.name))
    assert (event.success_rate, event.episodes, event.metrics) == (0.5, 15, {"m": 2})


def test_progress_never_falls_for_one_total_and_nothing_follows_the_end(new_run):
    run = new_run()

    def publish(state, progress, totals):
        event = Event(run=run.name, state=state, progress=progress)
        channel.publish(run.store, event, run.id, run.term, totals)
        return latest_event(run)

    assert [publish("running", p, "100").progress for p in (0.5, 0.2, 0.6)] == [0.5, 0.5, 0.6]
    assert publish("running", 0.3, "200").progress == 0.3
    assert publish("stopped", 0.3, "200") == publish("running", 0.4, "200")


def test_the_history_stays_bounded_and_spans_the_whole_run(new_run, monkeypatch):
    monkeypatch.setattr(channel, "HISTORY_EVENTS", 20)
    run = new_run()
    for steps in range(1000):
        reports.publish(run, Event(run=run.name, state="running", env_steps=steps))
    kept = [event.env_steps for event in channel.history(run.store, run.name)]
    assert 10 <= len(kept) <= 20 and kept[0] == 0 and kept == sorted(kept)
    assert {steps // 200 for steps in kept} == set(range(5))


def test_what_is_published_fits_the_shipped_schema(trainer, store, name):
    schema = json.loads((ROOT / "docs" / "events.schema.json").read_text())
    with closing(store.subscribe(f"replayflow:progress:{name}")) as pubsub:
        trainer().train()
        events = [
            json.loads(m["data"]) for m in iter(lambda: pubsub.get_message(timeout=0.2), None)
        ]
    for event in events:
        jsonschema.validate(event, schema)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1] == json.loads(store.call("GET", f"replayflow:{{{name}}}:latest"))
    assert events[-1]["result"]["env_steps"] >= 1000
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**events[0], "state": "lost"}, schema)
