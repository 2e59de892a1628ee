"""Adds the events of a group's or a sweep's runs up to the event of the whole."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from replayflow.pipeline.progress.events import SCORES, Event
from replayflow.pipeline.progress.intervals import interval_over_runs
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.status import OWNER_LOST

_SUMMED = ("env_steps", "learner_steps", "episodes", "replay_size", "dropped_rows")
_OF_A_SWEEP = ("random_return", "baseline_return")
"""The scores that a sweep's trials share. A mean of any other would be of no policy at all."""


def joint_figures(record: Record, events: Sequence[Event]) -> dict[str, Any]:
    """The fields of a batch's event that are the sums or the means of those of its runs."""
    figures = {name: sum(getattr(event, name) for event in events) for name in _SUMMED}
    for name in SCORES:
        figures |= mean_score(events if name in _OF_A_SWEEP or not record.sweep else [], name)
    return figures


def concluded_group(event: Event) -> Event:
    """`event` as the last of a group, whose state follows from the results of its runs."""
    results = event.results or []
    if failures := [f"{one.run}: {one.error}" for one in results if one.state == "failed"]:
        heading = f"{len(failures)} of {event.runs_total} runs failed."
        return concluded(event, "failed", "\n".join([heading, *failures]))
    finished = sum(result.state == "finished" for result in results)
    return concluded(event, "finished" if finished == event.runs_total else "stopped")


def as_members_stand(record: Record, event: Event, members: Sequence[Event]) -> Event:
    """The latest `event` of a run or a batch, brought up to date with those of its `members`.

    Nobody publishes for a batch that has ended, but its runs can still be resumed or deleted. A
    sweep's verdicts stay as they were given.
    """
    if not (record.members and event.ended):
        return event
    results = [member.result for member in members if member.result]
    # Its runs may have overlapped, so its time is not their sum, but changes as theirs has since.
    times = {member.run: member.seconds for member in members}
    since = sum(times.get(result.run, 0) - result.seconds for result in event.all_results)
    seconds = max(event.seconds + since, *times.values()) if members else 0
    figures = joint_figures(record, members) | {"results": results, "seconds": seconds}
    if record.sweep or not members:
        kept = event.model_dump(include={"best_return", "best_return_ci"})
        return event.model_copy(update=figures | (kept if record.sweep else {}))
    figures |= {
        "progress": fmean(member.progress for member in members),
        "steps_total": sum(member.steps_total or 0 for member in members) or None,
        "runs_done": sum(member.ended for member in members),
        "runs_total": len(members),
    }
    present = event.model_copy(update=figures)
    if not all(member.ended for member in members):
        return present.model_copy(update={"state": "running", "error": None})
    ended = concluded_group(present)
    is_orphan = (event.error or "").startswith(OWNER_LOST) and ended.state != "finished"
    return present if is_orphan else ended


def mean_score(events: Sequence[Event], name: str) -> dict[str, Any]:
    """The mean of the score `name` over the events that have it, and its interval if it has one."""
    having, interval = [event for event in events if getattr(event, name) is not None], f"{name}_ci"
    means = {name: fmean(getattr(event, name) for event in having) if having else None}
    if interval not in Event.model_fields:
        return means
    scores = [(getattr(event, name), getattr(event, interval)) for event in having]
    return means | {interval: interval_over_runs(scores)}
