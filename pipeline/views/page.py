"""A report as one HTML page that needs no network and runs no script."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pipeline.config import Config
from pipeline.config.layering import settings_of
from pipeline.store.passwords import redact_within
from pipeline.views.curves import Band, Subject
from pipeline.views.text import duration, harmless, number

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_AXES = {"env_steps": "environment steps", "learner_steps": "updates", "seconds": "seconds"}


class _Chart(NamedTuple):
    column: str
    title: str
    logarithmic: bool = False


_PRIORITIES = _Chart("priority_median", "Priorities drawn: 10th to 90th percentile", True)
_CHARTS = (
    _Chart("eval_return", "Greedy return"),
    _Chart("return_mean", "Training return, with exploration"),
    _Chart("eval_success_rate", "Greedy success rate"),
    _Chart("success_rate", "Training success rate"),
    _Chart("loss", "Loss", True),
    _PRIORITIES,
    _Chart("env_steps_per_second", "Environment steps per second"),
    _Chart("learner_steps_per_second", "Updates per second"),
)


def write_page(subjects: Sequence[Subject], path: Path) -> None:
    colours = [_COLOURS[index % len(_COLOURS)] for index in range(len(subjects))]
    custom = {name for s in subjects for run in s.columns.values() for name in run if "." in name}
    charts = [*_CHARTS, *(_Chart(name, name.removeprefix("metrics.")) for name in sorted(custom))]
    steps = "env_steps" if any(subject.event.env_steps for subject in subjects) else "learner_steps"
    views = {
        _AXES[x]: [
            (chart.title, svg) for chart in charts if (svg := _draw(subjects, colours, chart, x))
        ]
        for x in (steps, "seconds")
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(number=number, duration=duration, harmless=harmless)
    page = environment.get_template("page.html").render(
        subjects=list(zip(subjects, colours, strict=True)),
        views=views,
        settings=_side_by_side([_settings(subject.run.config) for subject in subjects]),
        versions=_side_by_side([subject.run.record.versions for subject in subjects]),
    )
    path.write_text(page, encoding="utf-8")


def _draw(subjects: Sequence[Subject], colours: Sequence[str], chart: _Chart, x: str) -> str | None:
    """An SVG that holds none of the user's text, so that it can go into the page as it is."""
    bands = [
        (band, colour)
        for s, colour in zip(subjects, colours, strict=True)
        if (band := _band(s, chart, x))
    ]
    if not bands:
        return None
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.8, 2.7), layout="constrained")
        axes = figure.subplots()
        for band, colour in bands:
            axes.plot(band.x, band.middle, color=colour, marker="o" if len(band.x) == 1 else "")
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
        for subject, colour in zip(subjects, colours, strict=True):
            for change in subject.task_changes:
                axes.axvline(getattr(change, x), color=colour, linestyle="--", linewidth=0.8)
        if chart.logarithmic and all((band.middle > 0).all() for band, _ in bands):
            axes.set_yscale("log", nonpositive="mask")
        axes.set_xlabel(_AXES[x])
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if x != "seconds" else "{x:g}")
        axes.grid(alpha=0.25)
        svg = io.StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _band(subject: Subject, chart: _Chart, x: str) -> Band | None:
    band = subject.band(x, chart.column)
    if band is None or chart is not _PRIORITIES:
        return band
    low, high = subject.band(x, "priority_p10"), subject.band(x, "priority_p90")
    assert low is not None and high is not None
    return band._replace(low=low.middle, high=high.middle)


def _settings(config: Config) -> dict[str, str]:
    tree, flat = redact_within(config.model_dump(mode="json")), {}
    for key, _ in settings_of(Config):
        section, _dot, name = key.rpartition(".")
        value = tree[section][name] if section else tree[name]
        flat[key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _side_by_side(columns: Sequence[dict[str, str]]) -> list[dict[str, Any]]:
    """One row for each key, those that differ first."""
    rows = [
        {"key": key, "cells": cells, "differs": len(set(cells)) > 1}
        for key in columns[0]
        for cells in [[column.get(key, "") for column in columns]]
    ]
    return sorted(rows, key=lambda row: not row["differs"])
