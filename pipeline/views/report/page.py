"""Writes a report as one HTML page, which needs no network and runs no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.ticker import EngFormatter, LogFormatter, LogLocator

from replayflow.pipeline.runs.catalog import singles
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.views.charts.curves import AXES, Subject, axes_of
from replayflow.pipeline.views.charts.layout import (
    COLOURS,
    ChartSpec,
    Line,
    drawn_charts,
    note_on,
    why_empty,
)
from replayflow.pipeline.views.differences import compared_settings, side_by_side
from replayflow.pipeline.views.failures import Failure
from replayflow.pipeline.views.figures import Scorecard, best_return, environment
from replayflow.pipeline.views.ranking import Ranking, Scatter
from replayflow.pipeline.views.report.drawing import as_svg, new_axes, render
from replayflow.pipeline.views.summary import findings_of, grouped_by_code, verdicts

_FAINT = 0.4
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
        best_return=best_return,
        environment=environment,
        failure=Failure.of,
        judged=[one for subject in subjects for one in _judged(subject)],
        findings=[told for s in subjects for told in grouped_by_code(findings_of(s.event))],
        rankings=[
            (s.run.name, ranking, [(one, _draw_scatter(one)) for one in ranking.scatters])
            for s in subjects
            if (ranking := Ranking.read(s.run))
        ],
        views=views,
        why_empty=why_empty(subjects),
        settings=compared_settings([subject.run for subject in subjects]),
        versions=side_by_side([subject.run.record.versions for subject in subjects]),
    )


def _judged(subject: Subject) -> Iterator[tuple[str, list[str], Scorecard | None]]:
    """The verdicts and the scores of each of its runs that has more to say than a return.

    Of a sweep, those are only the winner's runs on fresh seeds.
    """
    winner = subject.event.best
    for run in singles(subject.run):
        if not subject.run.record.sweep or (winner and run.name in winner.runs):
            event = latest_event(run)
            lines, card = (
                verdicts(event.result) if event.result else [],
                Scorecard.of(run.record, event),
            )
            if lines or (card and len(card.rows) > 1):
                yield run.name, lines, card


def _key(lines: Sequence[Line]) -> str:
    """A chart's legend, which says what each kind of dash stands for."""
    labels = sorted({(line.column, line.label) for line in lines if line.label})
    dashes = [f"{_DASHES[column]}: {label}" for column, label in labels]
    return "; ".join(filter(None, [*dashes, note_on(lines)]))


def _draw(
    subjects: Sequence[Subject], colours: Sequence[str], chart: ChartSpec, lines: list[Line], x: str
) -> str:
    """Draws a chart as SVG. It holds none of the user's text, so the page can take it unescaped."""
    with new_axes() as axes:
        ends = {}
        for line in lines:
            band, colour = line.band, colours[line.subject]
            strength, marker = _FAINT if line.is_partial else 1, "o" if len(band.x) == 1 else ""
            style = {"color": colour, "marker": marker, "linestyle": _DASHES[line.column]}
            axes.plot(band.x, band.middle, alpha=strength, **style)  # type: ignore[arg-type]
            if line.column == 0:
                ends[line.subject] = band.x[-1], band.middle[-1]
            if line.column == 0 and (band.low < band.high).any():
                alpha = 0.18 * strength
                axes.fill_between(band.x, band.low, band.high, color=colour, alpha=alpha, lw=0)
        for index, end in ends.items() if len(subjects) > 1 else ():
            axes.annotate(f" {index + 1}", end, color=colours[index], va="center", weight="bold")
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
            labels = scatter.labels
            axes.set_xticks(range(len(labels)), labels, parse_math=False)
            axes.set_xlim(-0.5, len(labels) - 0.5)
        elif scatter.logarithmic and scatter.points:
            axes.set_xscale("log")
            least, greatest = axes.get_xlim()
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if greatest < 100 * least else (1,))
            )
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        return as_svg(axes)
