"""Shows progress as it happens: bars on a terminal or in a notebook, and plain lines elsewhere."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.numbers import duration
from replayflow.pipeline.views.text import harmless, scores, sparkline

_SPEED_SECONDS = 5
_LINE_SECONDS = 5
_KEPT_RETURNS = 512


class PipedConsole(Console):
    """A Rich console that raises when its output is closed, so that the caller can decide."""

    def on_broken_pipe(self) -> None:
        """Raises, where Rich would end the process and a local run with it."""
        raise BrokenPipeError


class Trend:
    """Follows one run's events, to show its speed, its time left and the course of its return."""

    def __init__(self) -> None:
        self._recent: deque[Event] = deque()
        self._returns: list[float] = []
        self._stride, self._seen = 1, 0

    def add(self, event: Event) -> "Trend":
        """Takes in the run's next event, and returns this object."""
        if self._recent and self._recent[-1].seq == event.seq:
            return self
        if self._recent and self._recent[-1].state == "starting":
            self._recent.clear()
        self._recent.append(event)
        while len(self._recent) > 2 and event.time - self._recent[1].time > _SPEED_SECONDS:
            self._recent.popleft()
        if event.return_mean is not None:
            if self._seen % self._stride == 0:
                self._returns.append(event.return_mean)
            self._seen += 1
            if len(self._returns) > _KEPT_RETURNS:
                self._returns, self._stride = self._returns[::2], self._stride * 2
        return self

    @property
    def latest(self) -> Event:
        return self._recent[-1]

    def pace(self) -> list[str]:
        """The phrases that say how far the run is, how fast it goes and how long it has left."""
        first, last = self._recent[0], self.latest
        parts = [
            f"{last.env_steps:,} steps"
            if last.env_steps or not last.learner_steps
            else f"{last.learner_steps:,} updates"
        ]
        if last.runs_total:
            parts.append(f"{last.runs_done}/{last.runs_total} runs")
        if last.state != "running":
            return [last.state, *parts] if last.state == "starting" else [*parts, last.state]
        if last.doing:
            return [*parts, harmless(last.doing)]
        if (seconds := last.time - first.time) > 0:
            done = (
                (last.env_steps - first.env_steps)
                if last.env_steps
                else (last.learner_steps - first.learner_steps)
            )
            parts.append(f"{max(done, 0) / seconds:,.0f}/s")
            if (gained := last.progress - first.progress) > 0:
                bound = "" if last.target_return is None else "at most "
                parts.append(f"{bound}{duration((1 - last.progress) * seconds / gained)} left")
        return parts

    def line(self) -> str:
        """The run's progress and scores on one line."""
        event = self.latest
        return "  ".join([f"{event.run} {event.progress:4.0%}", *self.pace(), *scores(event)])

    def course(self) -> str:
        """A sparkline of the training return over the whole run."""
        return sparkline(self._returns)

    def panel(self) -> Group:
        """The run's progress for a terminal: its name, a bar and its scores."""
        event, grid = self.latest, Table.grid(padding=(0, 1))
        for _ in range(4):
            grid.add_column(no_wrap=True)
        bar = ProgressBar(
            total=1, completed=event.progress, width=20, pulse=event.state == "starting"
        )
        grid.add_row(bar, f"{event.progress:4.0%}", Text("  ".join(self.pace())))
        title = Text.assemble((event.run, "bold"), "  ", self.course())
        return Group(title, grid, *filter(None, [Text("  ".join(scores(event)))]))


def show_progress(
    events: Iterable[Event],
    console: Console,
    members: Callable[[], Sequence[Event]] = tuple,
    past: Iterable[Event] = (),
    page_note: Callable[[str], str] = lambda page: "",
) -> Event:
    """Shows `events` until they end, and returns the last.

    `members` gives the latest events of a group's active runs. `past` are the events from before
    this call, which only shape the sparkline and the speed. `page_note` gives words to print after
    the address of the run's page in Prefect.
    """
    trend, trends, page = Trend(), dict[str, Trend](), None
    for event in past:
        trend.add(event)
    printed, shown = 0.0, None
    with Live(
        console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    ) as live:
        for event in events:
            trend.add(event)
            if event.page and event.page != page and not event.ended:
                page = event.page
                console.print(Text(f"Prefect: {harmless(page + page_note(page))}"), soft_wrap=True)
            if console.is_terminal:
                runs = [trends.setdefault(one.run, Trend()).add(one).panel() for one in members()]
                live.update(Group(trend.panel(), *runs), refresh=True)
            elif (event.state, event.doing) != shown or event.time - printed >= _LINE_SECONDS:
                printed, shown = event.time, (event.state, event.doing)
                console.print(Text(trend.line()), soft_wrap=True)
    return trend.latest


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
