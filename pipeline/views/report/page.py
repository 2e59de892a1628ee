"""Writes a report as one HTML page, which needs no network and runs no script."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.ticker import EngFormatter, LogFormatter

from replayflow.pipeline.views.charts.curves import AXES, Subject, axes_of
from replayflow.pipeline.views.charts.layout import COLOURS, ChartSpec, Line, drawn_charts
from replayflow.pipeline.views.differences import settings_as_text, side_by_side
from replayflow.pipeline.views.ranking import Ranking, Scatter
from replayflow.pipeline.views.report.drawing import as_svg, new_axes, render
from replayflow.pipeline.views.summary import findings_of, grouped_by_code, judgements

_LABEL_CHARACTERS = 16
_DASHES = ("solid", "dashed", "dotted")


def write_page(subjects: Sequence[Subject], path: Path) -> None:
    """Writes the page, with each chart drawn once for every x axis that the reader can choose."""
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(subjects))]
    views = {
        AXES[x]: [
            (chart, _key(lines), _draw(subjects, colours, chart, lines, x))
            for chart, lines in drawn_charts(subjects, x)
        ]
        for x in axes_of(subjects)
    }
    render(
        "page.html",
        path,
        subjects=list(zip(subjects, colours, strict=True)),
        judged=[
            (result.run, lines)
            for s in subjects
            for result in s.event.all_results
            if (not s.event.best or result.run in s.event.best.runs)
            and (lines := judgements(result))
        ],
        findings=[told for s in subjects for told in grouped_by_code(findings_of(s.event))],
        rankings=[
            (s.run.name, ranking, [(one.key, _draw_scatter(one)) for one in ranking.scatters])
            for s in subjects
            if (ranking := Ranking.read(s.run))
        ],
        views=views,
        settings=side_by_side([settings_as_text(subject.run.config) for subject in subjects]),
        versions=side_by_side([subject.run.record.versions for subject in subjects]),
    )


def _key(lines: Sequence[Line]) -> str:
    """A chart's legend, which says what each kind of dash stands for."""
    labels = sorted({(line.column, line.label) for line in lines if line.label})
    return "; ".join(f"{_DASHES[column]}: {label}" for column, label in labels)


def _draw(
    subjects: Sequence[Subject], colours: Sequence[str], chart: ChartSpec, lines: list[Line], x: str
) -> str:
    """Draws a chart as SVG. It holds none of the user's text, so the page can take it unescaped."""
    with new_axes() as axes:
        for index, column, _, band in lines:
            colour, marker = colours[index], "o" if len(band.x) == 1 else ""
            axes.plot(band.x, band.middle, color=colour, marker=marker, linestyle=_DASHES[column])
            if column == 0 and (band.low < band.high).any():
                axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, lw=0)
        for subject, colour in zip(subjects, colours, strict=True):
            for change in subject.task_changes:
                axes.axvline(getattr(change, x), color=colour, linestyle="--", linewidth=0.8)
        if chart.logarithmic:
            axes.set_yscale("log", nonpositive="mask")
            # The default formatter typesets its labels, which is slow.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(LogFormatter())
        axes.set_xlabel(AXES[x])
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if x != "seconds" else "{x:g}")
        return as_svg(axes)


def _draw_scatter(scatter: Scatter) -> str:
    """Draws a scatter plot as SVG.

    Its labels are the user's text. matplotlib escapes them, and is told not to read them as TeX.
    """
    with new_axes() as axes:
        for x, score, _, is_finished in scatter.points:
            axes.plot(x, score, "o", color=COLOURS[0], fillstyle="full" if is_finished else "none")
        if scatter.labels is not None:
            labels = [label[:_LABEL_CHARACTERS] for label in scatter.labels]
            axes.set_xticks(range(len(labels)), labels, parse_math=False)
            axes.set_xlim(-0.5, len(labels) - 0.5)
        elif scatter.logarithmic and scatter.points:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        return as_svg(axes)
