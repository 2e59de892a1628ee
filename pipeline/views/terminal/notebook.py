"""Shows a progress bar in a notebook's cell. It is plain HTML, so it needs no extension."""

from collections.abc import Iterable
from html import escape
from typing import Any

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.views.terminal.live import Trend
from replayflow.pipeline.views.text import scores


class _Bar:
    """A run's progress, as HTML or as plain text, whichever the notebook can display."""

    def __init__(self, trend: Trend) -> None:
        self._trend = trend

    def __repr__(self) -> str:
        return self._trend.line()

    def _repr_html_(self) -> str:
        event = self._trend.latest
        figures = " · ".join([f"{event.progress:.0%}", *self._trend.pace(), *scores(event)])
        return (
            f"<div><b>{escape(event.run)}</b> {self._trend.course()}<br>"
            f'<progress value="{event.progress}"></progress> {escape(figures)}</div>'
        )


def show_in_notebook(events: Iterable[Event]) -> Event:
    """Shows `events` in one output that changes, until they end, and returns the last."""
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    trend, show = Trend(), handle.display
    for event in events:
        show(_Bar(trend.add(event)))
        show = handle.update
    return trend.latest
