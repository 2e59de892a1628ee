"""Makes the view of the runs that a page has chosen: their charts, settings, findings and more."""

import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic_core import to_json

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.diagnosis.findings import blind_spot, findings_in
from replayflow.pipeline.runs.trials import as_they_stand
from replayflow.pipeline.runs.workers import live_workers, read_logs
from replayflow.pipeline.services.prefect_server import login_note
from replayflow.pipeline.views.charts.curves import AXES, Subject, axes_of
from replayflow.pipeline.views.charts.layout import Line, drawn_charts, note_on, why_empty
from replayflow.pipeline.views.dashboard.feed import Entry
from replayflow.pipeline.views.dashboard.rows import CORE_SHARE, Rows
from replayflow.pipeline.views.differences import compared_settings, searched_value
from replayflow.pipeline.views.failures import Failure
from replayflow.pipeline.views.figures import Scorecard, judged_results
from replayflow.pipeline.views.ranking import Ranking, runs_of, trial_score
from replayflow.pipeline.views.summary import grouped_by_code, verdicts
from replayflow.pipeline.views.text import harmless

LOOPBACK = ("127.0.0.1", "localhost")

_LOG_LINES = 500
_KEPT_VIEWS = 32
_REFRESH_SECONDS = 1.0


def as_json(tree: Any) -> str:
    """`tree` as JSON that a browser can parse, with null in place of NaN and infinity."""
    return to_json(tree, inf_nan_mode="null").decode()


class _CachedView(NamedTuple):
    """A view as JSON text, and what decides whether it is still current."""

    stamp: list[Any]
    fresh_until: float
    text: str


class ViewCache:
    """Makes each view once for all the pages that show it, and keeps the most recent ones."""

    def __init__(self, home: Path, rows: Rows) -> None:
        self._home, self._rows, self._lock = home, rows, threading.Lock()
        self._made: dict[tuple[str | None, ...], _CachedView] = {}

    def get(self, names: Sequence[str], axis: str | None, entries: Mapping[str, Entry]) -> str:
        """The view of the runs with these `names` against `axis`, as JSON.

        It returns the very same string until the view is remade, so `is` tells whether to send it.
        """
        key, chosen = (axis, *names), [entries[name] for name in names if name in entries]
        members = (member for entry in chosen for member in entry.members(entries))
        sources = [*chosen, *members, *_sweeps_of(names, entries)]
        is_live = not all(entry.event.ended for entry in sources)
        page = _prefect_page(chosen[0].event) if len(chosen) == 1 else None
        stamp = [page, *((one.run.id, one.event.ended and one.event.seq) for one in sources)]
        with self._lock:
            made = self._made.pop(key, None)
            if not made or made.stamp != stamp or (is_live and time.monotonic() > made.fresh_until):
                began = time.thread_time()
                view = {
                    "type": "view",
                    "asked": [list(names), axis],
                    "made": time.time() if is_live else None,
                    "trials": _trials(names, entries),
                }
                text = as_json(view | self._view(chosen, axis, entries, page))
                pause = max((time.thread_time() - began) / CORE_SHARE, _REFRESH_SECONDS)
                made = _CachedView(stamp, time.monotonic() + pause, text)
            self._made[key] = made
            if len(self._made) > _KEPT_VIEWS:
                del self._made[next(iter(self._made))]
            return made.text

    def _view(
        self,
        chosen: Sequence[Entry],
        asked: str | None,
        entries: Mapping[str, Entry],
        page: "_PrefectPage | None",
    ) -> dict[str, Any]:
        subjects = [Subject.read(entry.run) for entry in chosen]
        axes = axes_of(subjects)
        axis = asked if asked in axes else axes[0]
        return {
            "runs": [entry.run.name for entry in chosen],
            "axis": axis,
            "axes": {name: AXES[name] for name in AXES if name in axes},
            "charts": [
                {
                    "section": chart.section,
                    "title": harmless(chart.title),
                    "note": note_on(lines),
                    "logarithmic": chart.logarithmic,
                    "lines": [_line(line, subjects[line.subject]) for line in lines],
                }
                for chart, lines in drawn_charts(subjects, axis)
            ],
            "why_empty": why_empty(subjects),
            "changes": [getattr(change, axis) for s in subjects for change in s.task_changes],
            "settings": [row._asdict() for row in compared_settings([s.run for s in subjects])],
            **self._diagnosis(chosen, entries),
            "details": self._details(subjects[0], page) if len(chosen) == 1 else None,
        }

    def _details(self, subject: Subject, page: "_PrefectPage | None") -> dict[str, Any]:
        """What is shown only for a single run: its scores, error, workers, ranking and logs."""
        run, event, ranking = subject.run, subject.event, Ranking.read(subject.run)
        card, login = Scorecard.of(run.record, event), ""
        if page is not None:
            login = harmless(login_note(self._home / "prefect", page.url)).strip()
        return {
            "prefect": page and {**page._asdict(), "note": login},
            "error": event.error and Failure.of(event.error)._asdict(),
            "note": event.result and event.result.note and harmless(event.result.note),
            "verdicts": [
                line if result.run == run.name else f"{result.run}: {line}"
                for result in judged_results(run.record, event)
                for line in verdicts(result)
            ],
            "scorecard": card and card._asdict(),
            "workers": [
                worker.model_dump() for one in (run, *run.members()) for worker in live_workers(one)
            ],
            "time_shares": event.time_shares,
            "ranking": ranking and ranking._asdict(),
            "logs": [
                (line.time, harmless(line.source), harmless(line.line))
                for line in read_logs(run)[-_LOG_LINES:]
            ],
        }

    def _diagnosis(self, chosen: Sequence[Entry], entries: Mapping[str, Entry]) -> dict[str, Any]:
        """The findings of the chosen runs, and a caveat about what cannot be judged."""
        found, caveat = [], None
        for entry in chosen:
            if entry.run.record.members:
                found += grouped_by_code(self._rows.findings(entry, entries))
                caveat = "Each trial has its own." if entry.run.record.sweep else None
            else:
                evidence = Evidence.read(entry.run, entry.event)
                found += [([entry.run.name], finding) for finding in findings_in(evidence)]
                caveat = blind_spot(evidence)
        findings = [
            {"run": name, "also": len(others), **{key: harmless(text) for key, text in finding}}
            for (name, *others), finding in found
        ]
        return {"findings": findings, "caveat": caveat if len(chosen) == 1 else None}


def _line(line: Line, subject: Subject) -> dict[str, Any]:
    band = line.band
    has_band = line.column == 0 and (band.low < band.high).any()
    return {
        "run": subject.run.name,
        "dash": line.column,
        "label": line.label,
        "note": line.note,
        "faint": line.is_partial,
        "x": band.x.tolist(),
        "y": band.middle.tolist(),
        "band": [band.low.tolist(), band.high.tolist()] if has_band else None,
    }


def _sweeps_of(names: Sequence[str], entries: Mapping[str, Entry]) -> Iterator[Entry]:
    """The sweeps to whose trials `names` belong. A trial that failed at once has no run."""
    groups = {name: entries[name].run.record.group for name in names if name in entries}
    for sweep in entries.values():
        members = sweep.run.record.members if sweep.run.record.sweep else ()
        if any(groups.get(one, sweep.run.name) == sweep.run.name for one in {*names} & {*members}):
            yield sweep


def _trials(names: Sequence[str], entries: Mapping[str, Entry]) -> list[dict[str, Any]]:
    """What their sweeps know of the trials that the runs with these `names` belong to."""
    found = []
    for sweep in _sweeps_of(names, entries):
        trials, winner = as_they_stand(sweep.run)
        for trial in trials:
            if set(names) & set(runs := runs_of(trial, winner)):
                settings = trial.settings.items()
                found.append(
                    {
                        "sweep": sweep.run.name,
                        "name": trial.run,
                        "state": trial.state,
                        "score": trial.eval_return is not None and trial_score(trial),
                        "seeds": trial.runs,
                        "fresh": runs[len(trial.runs) :],
                        "settings": [(harmless(k), searched_value(k, v)) for k, v in settings],
                        "error": trial.error and Failure.of(trial.error)._asdict(),
                    }
                )
    return found


class _PrefectPage(NamedTuple):
    url: str
    is_up: bool
    """False if it is on this machine and nothing listens there, as after the last run's end."""


def _prefect_page(event: Event) -> _PrefectPage | None:
    with suppress(ValueError):  # Anyone may publish an event, and so its address may be none.
        address = urlsplit(event.page or "")
        if address.scheme in ("http", "https"):
            with socket.socket() as probe:
                is_here, port = address.hostname in LOOPBACK, address.port or 80
                probe.settimeout(0.2)
                return _PrefectPage(
                    str(event.page), not (is_here and probe.connect_ex((LOOPBACK[0], port)))
                )
    return None
