"""Writes a comparison of policies as one HTML page, with the distributions behind its verdicts."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from replayflow.pipeline.progress.scores import Floats, gains_over, returns_of, sums_of
from replayflow.pipeline.roles.evaluate.comparing import Comparison
from replayflow.pipeline.views.charts.layout import COLOURS, MOST_INFO_CHARTS
from replayflow.pipeline.views.comparison import heading, score_table, summed_names, verdicts
from replayflow.pipeline.views.report.drawing import as_svg, new_axes, render

_LISTED_EPISODES = 100
_MOST_BINS = 40


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    """Writes the page, which needs no network and runs no script."""
    (_, *names), *scores = score_table(comparison)
    colours = list(islice(cycle(COLOURS), len(names)))
    returns = np.array([returns_of(own) for own in comparison.episodes])
    worst = (returns[1:] - returns[0]).min(axis=0).argsort(kind="stable")[:_LISTED_EPISODES]
    render(
        "comparison.html",
        path,
        names=names,
        colours=colours,
        heading=heading(comparison),
        verdicts=verdicts(comparison),
        notes=comparison.notes,
        scores=scores,
        charts=list(_charts(comparison, names, colours)),
        count=len(comparison.seeds),
        episodes=[(comparison.seeds[index], returns[:, index].tolist()) for index in worst],
    )


def _charts(
    comparison: Comparison, names: Sequence[str], colours: Sequence[str]
) -> Iterator[tuple[str, str, str]]:
    """Yields the title, the key and the SVG of each chart."""
    each, limits = comparison.episodes, comparison.record.config.eval.limits
    yield "Return", "dashed: the mean", _histograms(list(map(returns_of, each)), colours)
    for name, own, colour in list(zip(names, each, colours, strict=True))[1:]:
        svg = _histograms([gains_over(own, each[0])], [colour], mark=0)
        yield f"Return of {name} less that of {names[0]}", "dashed: the mean; solid: a tie", svg
    limited_first = sorted(summed_names(comparison), key=lambda name: name not in limits)
    for name in limited_first[:MOST_INFO_CHARTS]:
        svg = _histograms([sums_of(own, name) for own in each], colours, limits.get(name))
        key = "dashed: the mean" + ("; solid: its limit" if name in limits else "")
        yield f"{name}, summed over an episode", key, svg


def _histograms(
    samples: Sequence[Floats], colours: Sequence[str], mark: float | None = None
) -> str:
    """Draws each sample's histogram and mean on common bins, and a solid line at `mark`."""
    finite = [values[np.isfinite(values)] for values in samples]
    every = np.concatenate(finite)
    low, high = (every.min(), every.max()) if every.size else (0, 0)
    margin = 1e-6 * max(abs(low), abs(high)) if low < high else max(1, abs(low) / 100)
    count = int(np.clip(2 * np.sqrt(len(samples[0])), 5, _MOST_BINS))
    edges = np.linspace(low - margin, high + margin, count + 1)
    with new_axes() as axes:
        for values, colour in zip(finite, colours, strict=True):
            heights, _ = np.histogram(values, edges)
            axes.stairs(heights, edges, color=colour, fill=True, alpha=0.2)
            axes.stairs(heights, edges, color=colour)
            if values.size:
                axes.axvline(values.mean(), color=colour, linestyle="--", linewidth=1)
        if mark is not None:
            axes.axvline(mark, color="black", linewidth=0.8)
        axes.set_ylabel("episodes")
        return as_svg(axes)
