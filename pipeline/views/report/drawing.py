"""What all HTML pages share: the look of their charts, and the filling of their templates."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replayflow.pipeline.progress.numbers import duration, number, with_interval
from replayflow.pipeline.views.text import harmless

_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# The margins are fixed, since fitting them takes as long as the drawing does.
_MARGINS = {"left": 0.14, "right": 0.96, "bottom": 0.17, "top": 0.94}


@contextmanager
def new_axes() -> Iterator[Axes]:
    """Yields the axes of a new chart. Draw it, and call `as_svg`, inside the block."""
    with matplotlib.rc_context(_STYLE):
        axes = Figure(figsize=(4.8, 2.7)).subplots(gridspec_kw=_MARGINS)
        axes.grid(alpha=0.25)
        yield axes


def as_svg(axes: Axes) -> str:
    """Returns the chart as an `<svg>` element, whose black is the page's colour of text."""
    svg, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = svg.getvalue().replace("stroke: #000000", "stroke: currentColor")
    return text[text.index("<svg") :]


def render(template: str, path: Path, **values: Any) -> None:
    """Fills a template of this folder with `values`, which it escapes, and writes it to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        number=number, with_interval=with_interval, duration=duration, harmless=harmless
    )
    path.write_text(environment.get_template(template).render(**values), encoding="utf-8")
