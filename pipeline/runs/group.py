"""A group's one aggregator: it starts the runs in turn, and publishes their joint progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from pipeline.errors import InputError, SupersededError
from pipeline.progress.events import Event, Result, State
from pipeline.runs.catalog import request_stop
from pipeline.runs.ownership import Heartbeat
from pipeline.runs.reporting import concluded, publish
from pipeline.runs.run import Run
from pipeline.runs.status import Poller, latest_event

_POLL_SECONDS = 0.25
_SUMMED = ("env_steps", "learner_steps", "episodes", "replay_size")
_AVERAGED = ("return_mean", "success_rate", "failure_rate", "timeout_rate", "eval_return")


class Owner(Protocol):
    def is_alive(self) -> bool: ...


@dataclass(eq=False)
class _Member:
    run: Run
    event: Event
    poller: Poller

    def refresh(self) -> None:
        try:
            self.event = self.poller.read() or self.event
        except SupersededError:
            self.event = concluded(self.event, "stopped")


def conduct(group: Run, is_due: Callable[[Run], bool], start: Callable[[Run], Owner]) -> None:
    """Runs the members that are due, `parallel` at a time. One failure leaves the rest running."""
    members = [_Member(run, latest_event(run), Poller(run)) for run in group.members()]
    waiting = [member for member in members if is_due(member.run)]
    ended = [member for member in members if member not in waiting]
    active: list[_Member] = []
    leaving: list[Owner] = []
    for member in waiting:
        member.event = member.event.model_copy(update={"state": "starting", "progress": 0.0})
    with Heartbeat(group) as heartbeat:
        while waiting or active:
            if heartbeat.lost is not None:
                raise heartbeat.lost
            if group.signals().halted:
                waiting.clear()
                for member in active:
                    request_stop(member.run)
            while waiting and len(active) < group.record.parallel:
                member = waiting.pop(0)
                try:
                    leaving.append(start(member.run))
                except InputError as error:
                    member.event = concluded(member.event, "failed", str(error))
                    ended.append(member)
                else:
                    active.append(member)
            publish(group, _joint(group, members, ended))
            time.sleep(_POLL_SECONDS)
            for member in active:
                member.refresh()
            ended += [member for member in active if member.event.ended]
            active = [member for member in active if not member.event.ended]
        publish(group, _last(_joint(group, members, ended)))
    while any(owner.is_alive() for owner in leaving):
        time.sleep(0.05)


def _joint(group: Run, members: list[_Member], ended: list[_Member]) -> Event:
    events = [member.event for member in members]
    results: list[Result] = [member.event.result for member in ended if member.event.result]
    totals = [member.run.config.steps for member in members]
    means = {}
    for name in _AVERAGED:
        values = [value for event in events if (value := getattr(event, name)) is not None]
        means[name] = fmean(values) if values else None
    return Event(
        run=group.name,
        state="running" if any(event.state != "starting" for event in events) else "starting",
        progress=fmean(1 if event.state == "failed" else event.progress for event in events)
        if events
        else 1,
        seconds=round(float(group.get("seconds")[0] or 0), 3),
        steps_total=sum(filter(None, totals)) or None,
        runs_done=len(ended),
        runs_total=len(members),
        results=results,
        **{name: sum(getattr(event, name) for event in events) for name in _SUMMED},
        **means,
    )


def _last(event: Event) -> Event:
    results = event.results or []
    failures = [f"{result.run}: {result.error}" for result in results if result.state == "failed"]
    finished = sum(result.state == "finished" for result in results)
    state: State = "finished" if finished == event.runs_total else "stopped"
    if not failures:
        return concluded(event, state)
    return concluded(
        event,
        "failed",
        f"{len(failures)} of {event.runs_total} runs failed.\n" + "\n".join(failures),
    )
