"""Adds the events of a group's or a sweep's runs up to the event of the whole."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.intervals import interval_over_runs


def mean_score(events: Sequence[Event], name: str) -> dict[str, Any]:
    """The mean of the score `name` over the events that have it, and its interval if it has one."""
    having, interval = [event for event in events if getattr(event, name) is not None], f"{name}_ci"
    means = {name: fmean(getattr(event, name) for event in having) if having else None}
    if interval not in Event.model_fields:
        return means
    scores = [(getattr(event, name), getattr(event, interval)) for event in having]
    return means | {interval: interval_over_runs(scores)}
