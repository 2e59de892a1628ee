"""Makes what a page is sent: a row for each run, and a view of the runs that it has chosen."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.diagnosis.findings import blind_spot, findings_in
from replayflow.pipeline.runs.workers import live_workers, read_logs
from replayflow.pipeline.services.prefect_server import login_note
from replayflow.pipeline.views.charts.curves import AXES, Subject, axes_of
from replayflow.pipeline.views.charts.layout import Line, drawn_charts
from replayflow.pipeline.views.dashboard.feed import Entry
from replayflow.pipeline.views.differences import settings_as_text, side_by_side
from replayflow.pipeline.views.ranking import Ranking
from replayflow.pipeline.views.summary import findings_of, grouped_by_code
from replayflow.pipeline.views.text import harmless

_ROW_FIELDS = {
    *("state", "progress", "seconds", "env_steps", "steps_total", "learner_steps", "episodes"),
    *("return_mean", "eval_return", "random_return", "target_return", "runs_done", "runs_total"),
    *("eval_return_ci", "best_return_ci", "baseline_return"),
}
_LOG_LINES = 500
_KEPT_VIEWS = 32
_REFRESH_SECONDS = 1.0
# The view of a live run is remade only so often that this takes such a share of one core.
_CORE_SHARE = 0.02


def as_json(tree: Any) -> str:
    """`tree` as JSON that a browser can parse, with null in place of NaN and infinity."""
    return to_json(tree, inf_nan_mode="null").decode()


def row_of(entry: Entry) -> dict[str, Any]:
    """The data of one run's row in the list of runs."""
    record, event = entry.run.record, entry.event
    judged = {} if record.sweep and not event.ended else findings_of(event)
    return event.model_dump(include=_ROW_FIELDS) | {
        "name": record.name,
        "id": entry.run.id,
        "env": harmless(record.config.env.id),
        "created": record.created,
        "group": record.group,
        "series": record.series,
        "sweep": record.sweep is not None,
        "best": event.best_score,
        "doing": event.doing and harmless(event.doing),
        "findings": sorted({one.code for own in judged.values() for one in own}),
    }


class _CachedView(NamedTuple):
    """A view as JSON text, and what decides whether it is still current."""

    stamp: list[tuple[str, int | None]]
    """The id of each of its runs, with the number of that run's last event if it has ended."""
    fresh_until: float
    text: str


class ViewCache:
    """Makes each view once for all the pages that show it, and keeps the most recent ones.

    A view holds the charts, settings and findings of the chosen runs, and the details of a single
    one.
    """

    def __init__(self, home: Path) -> None:
        self._home, self._lock = home, threading.Lock()
        self._made: dict[tuple[str | None, ...], _CachedView] = {}

    def get(self, entries: Sequence[Entry], axis: str | None) -> str:
        """The view of `entries` against `axis`, as JSON.

        It returns the very same string until the view is remade, so `is` tells whether to send it.
        """
        key = (axis, *(entry.run.name for entry in entries))
        stamp = [(one.run.id, one.event.seq if one.event.ended else None) for one in entries]
        is_live = not all(entry.event.ended for entry in entries)
        with self._lock:
            made = self._made.pop(key, None)
            if not made or made.stamp != stamp or (is_live and time.monotonic() > made.fresh_until):
                began = time.thread_time()
                text = as_json(self._view(entries, axis))
                pause = max((time.thread_time() - began) / _CORE_SHARE, _REFRESH_SECONDS)
                made = _CachedView(stamp, time.monotonic() + pause, text)
            self._made[key] = made
            if len(self._made) > _KEPT_VIEWS:
                del self._made[next(iter(self._made))]
            return made.text

    def _view(self, entries: Sequence[Entry], asked: str | None) -> dict[str, Any]:
        subjects = [Subject.read(entry.run) for entry in entries]
        axes = axes_of(subjects)
        axis = asked if asked in axes else axes[0]
        settings = side_by_side([settings_as_text(entry.run.config) for entry in entries])
        return {
            "type": "view",
            "runs": [entry.run.name for entry in entries],
            "axis": axis,
            "axes": {name: AXES[name] for name in AXES if name in axes},
            "charts": [
                {
                    "section": chart.section,
                    "title": harmless(chart.title),
                    "logarithmic": chart.logarithmic,
                    "lines": list(map(_line, lines)),
                }
                for chart, lines in drawn_charts(subjects, axis)
            ],
            "changes": [getattr(change, axis) for s in subjects for change in s.task_changes],
            "settings": [row._asdict() for row in settings],
            **_diagnosis(entries),
            "details": self._details(entries[0]) if len(entries) == 1 else None,
        }

    def _details(self, entry: Entry) -> dict[str, Any]:
        """What is shown only for a single run: its error, workers, ranking and logs."""
        run, event, ranking = entry.run, entry.event, Ranking.read(entry.run)
        page = event.page if (event.page or "").startswith(("http://", "https://")) else None
        return {
            "prefect": page,
            "prefect_note": page and harmless(login_note(self._home / "prefect", page)).strip(),
            "error": event.error and harmless(event.error),
            "note": event.result and event.result.note and harmless(event.result.note),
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


def _line(line: Line) -> dict[str, Any]:
    band = line.band
    has_band = line.column == 0 and (band.low < band.high).any()
    return {
        "run": line.subject,
        "dash": line.column,
        "label": line.label,
        "x": band.x.tolist(),
        "y": band.middle.tolist(),
        "band": [band.low.tolist(), band.high.tolist()] if has_band else None,
    }


def _diagnosis(entries: Sequence[Entry]) -> dict[str, Any]:
    """The findings of the chosen runs, and a caveat about what cannot be judged.

    A single run is diagnosed now. A group or a sweep shows what its runs found as they ended.
    """
    found, caveat = [], None
    for entry in entries:
        if entry.run.record.sweep:
            found += grouped_by_code(findings_of(entry.event) if entry.event.ended else {})
            caveat = "Each trial has its own."
        elif entry.run.record.members:
            found += grouped_by_code(findings_of(entry.event))
            caveat = None if entry.event.ended else "A group's runs are judged as they end."
        else:
            evidence = Evidence.read(entry.run, entry.event)
            found += [([entry.run.name], finding) for finding in findings_in(evidence)]
            caveat = blind_spot(evidence)
    findings = [
        {"run": name, "also": len(others), **{key: harmless(text) for key, text in finding}}
        for (name, *others), finding in found
    ]
    return {"findings": findings, "caveat": caveat if len(entries) == 1 else None}
