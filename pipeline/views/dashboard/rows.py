"""Makes the row of each run, which the list shows, and the head of its own page."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from operator import is_
from typing import Any

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.progress.events import Finding
from replayflow.pipeline.runs.diagnosis.findings import diagnose
from replayflow.pipeline.runs.joint import as_members_stand
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.trials import read_trials
from replayflow.pipeline.views.dashboard.feed import REDIS_ERRORS, Entry
from replayflow.pipeline.views.figures import best_return, environment, eval_return
from replayflow.pipeline.views.summary import findings_of
from replayflow.pipeline.views.text import harmless

CORE_SHARE = 0.02
"""A live run's whole history is read only so often that it takes this share of a core."""

Row = dict[str, Any]

_FIELDS = {
    *("state", "progress", "seconds", "env_steps", "steps_total", "learner_steps", "episodes"),
    *("return_mean", "random_return", "target_return", "runs_done", "runs_total"),
}


class Rows:
    """Keeps the rows for all pages, and makes one anew only when what it shows has changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made: dict[str, tuple[list[Any], Row]] = {}
        """Each run's row, after the things that it was made from."""
        self._findings: dict[tuple[str, int], list[Finding]] = {}
        """The findings of live runs, by their id and term, with the longest unchecked first."""
        self._diagnose_at = 0.0

    def get(self, entries: Mapping[str, Entry]) -> dict[str, Row]:
        """The rows by name. One that is unchanged is the very same object as before."""
        with self._lock, suppress(InputError, SupersededError, *REDIS_ERRORS):
            self._diagnose_one(entries)
            pruned = cache(lambda name: _pruned_runs(entries[name].run))
            self._made = {
                name: self._current(one, entries, pruned) for name, one in entries.items()
            }
        return {name: row for name, (_, row) in self._made.items()}

    def findings(self, entry: Entry, entries: Mapping[str, Entry]) -> dict[str, list[Finding]]:
        """The findings of a run, or of a batch's runs, by name. Those of a live one may lag."""
        members = entry.members(entries)
        event = as_members_stand(entry.run.record, entry.event, [one.event for one in members])
        if entry.run.record.sweep:  # Most trials are meant to lose.
            return findings_of(event) if event.ended else {}
        live = {one.run.name: self._findings.get(_term_of(one)) for one in (entry, *members)}
        return findings_of(event) | {name: own for name, own in live.items() if own}

    def _diagnose_one(self, entries: Mapping[str, Entry]) -> None:
        """Diagnoses the live run whose turn it is, if the last diagnosis is long enough ago."""
        singles = (one for one in entries.values() if not one.run.record.members)
        live = {_term_of(one): one for one in singles if not one.event.ended}
        known = {key: own for key, own in self._findings.items() if key in live}
        if live and time.monotonic() >= self._diagnose_at:
            key, began = next(iter(live.keys() - known or known)), time.thread_time()
            known.pop(key, None)
            known[key] = diagnose(live[key].run, live[key].event)
            self._diagnose_at = time.monotonic() + (time.thread_time() - began) / CORE_SHARE
        self._findings = known

    def _current(
        self, entry: Entry, entries: Mapping[str, Entry], pruned: Callable[[str], set[str]]
    ) -> tuple[list[Any], Row]:
        record, members = entry.run.record, entry.members(entries)
        sweep = entries.get(str(record.group)) if record.is_trial else None
        live = [self._findings.get(_term_of(one)) for one in (entry, *members)]
        # A quick trial may have ended before its sweep has pruned it.
        sources = [entry, *members, *live, sweep if sweep and entry.event.ended else None]
        known = self._made.get(record.name)
        if known and len(known[0]) == len(sources) and all(map(is_, known[0], sources)):
            return known
        event = as_members_stand(record, entry.event, [one.event for one in members])
        codes = {one.code for own in self.findings(entry, entries).values() for one in own}
        best, latest = best_return(record, event), eval_return(record, event)
        row = event.model_dump(include=_FIELDS) | {
            "name": record.name,
            "id": entry.run.id,
            "term": entry.run.term,
            "kind": "sweep" if record.sweep else "group" if record.members else "run",
            "env": environment(record),
            "created": record.created,
            "group": record.group,
            "series": record.series,
            "best": best and best._asdict(),
            "eval": latest and latest._asdict(),
            "doing": event.doing and harmless(event.doing),
            "stopping": entry.is_stopping,
            "findings": sorted(codes),
        }
        if sweep and event.ended and record.name in pruned(sweep.run.name):
            row |= {"state": "pruned", "progress": None}
        return sources, row


def _pruned_runs(sweep: Run) -> set[str]:
    return {name for one in read_trials(sweep) if one.state == "pruned" for name in one.runs}


def _term_of(entry: Entry) -> tuple[str, int]:
    return entry.run.id, entry.run.term
