"""The progress that a terminal shows while a run trains."""

import io

import pytest
from rich.console import Console

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.views.terminal.live import show_progress


@pytest.mark.parametrize("terminal", [True, False])
def test_the_terminal_shows_speed_time_left_and_markup_as_text(terminal):
    events = [
        Event(run="a", state="running", seq=n, time=10 * n, progress=n / 10, env_steps=500 * n,
              return_mean=float(n), metrics={"[red]x\x1b[2J": 1})
        for n in (1, 2)
    ]  # fmt: skip
    console = Console(
        file=io.StringIO(), force_terminal=terminal, width=100, _environ={"TERM": "xterm"}
    )
    show_progress(events, console)
    shown = console.file.getvalue()
    assert all(part in shown for part in ("1,000 steps", "50/s", "0:01:20 left", r"[red]x\x1b[2J"))
    assert "\x1b[2J" not in shown and ("▁█" in shown) == terminal


def test_a_line_says_what_a_run_past_its_limit_is_doing():
    events = [
        Event(run="r", seq=n, state="running", doing=d) for n, d in enumerate((None, "scoring"))
    ]
    show_progress(events, Console(file=(shown := io.StringIO())))
    assert [line.endswith("scoring") for line in shown.getvalue().splitlines()] == [False, True]
