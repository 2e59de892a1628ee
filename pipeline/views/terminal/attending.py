"""Follows a job in a terminal until it ends, and stops it on Ctrl-C."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING

from replayflow.pipeline.errors import RunFailedError, StoreError, SupersededError
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.follower import Follower
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.services.prefect_server import login_note
from replayflow.pipeline.views.summary import closing_words, with_flags
from replayflow.pipeline.views.terminal.output import Output
from replayflow.pipeline.views.terminal.signals import ENDING_SIGNALS
from replayflow.pipeline.views.text import harmless

if TYPE_CHECKING:
    from rich.console import Console

INTERRUPTED = 130
"""The exit status of a command that a signal has ended, as shells give it for SIGINT."""


def attend(job: Follower, output: Output, flags: str, *, owned: bool) -> int:
    """Shows a job's progress and how it ended, and returns the command's exit status.

    A signal stops an `owned` job, which is one that this command started. Any other job is left
    running.
    """
    with _stopping_on_signal(job) if owned else nullcontext(threading.Event()) as interrupted:
        try:
            last = _show(job, output)
        except OSError:  # Nobody reads the output any more.
            if not owned:
                return 0
            job.cancel()
            last = None
        with suppress(RunFailedError):
            job.result()
    if last is None:
        return INTERRUPTED
    with suppress(BrokenPipeError):
        if last.error is not None:
            print(f"\nError: {with_flags(harmless(last.error), flags)}", file=sys.stderr)
        output.say(f"\n{closing_words(last, job._run.record, flags)}")
    return INTERRUPTED if interrupted.is_set() else int(last.state == "failed")


def _show(job: Follower, output: Output) -> Event:
    if output.as_json:
        for event in job:
            output.result(event, None)
        return event
    from replayflow.pipeline.views.terminal.live import PipedConsole  # Rich is slow to load.

    return show_job(job, PipedConsole(file=output.stream))


def show_job(job: Follower, console: "Console") -> Event:
    """Shows a job's progress on `console` until it ends, and returns its last event."""
    from replayflow.pipeline.views.terminal.live import show_progress

    run, past = job._run, []
    with suppress(StoreError, SupersededError):
        if not job.done():
            past = history(run.store, run.name)[:-1]
    note = partial(login_note, job._workspace.home / "prefect")
    return show_progress(job, console, partial(_active, run), past, note)


def _active(group: Run) -> list[Event]:
    """The latest event of each of a group's runs that has begun and not ended."""
    with suppress(StoreError, SupersededError):
        events = map(latest_event, group.members())
        return [event for event in events if not event.ended and event.seconds]
    return []


@contextmanager
def _stopping_on_signal(job: Follower) -> Iterator[threading.Event]:
    """Makes a signal stop `job` with a checkpoint, and a second Ctrl-C leave at once.

    It yields an event that is set once a signal has come.
    """
    interrupted = threading.Event()

    def stop(number: int, frame: FrameType | None) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            # The run's owner sees that this command is gone, and finishes stopping by itself.
            os._exit(INTERRUPTED)
        interrupted.set()
        with suppress(OSError):
            os.write(2, b"\nStopping with a checkpoint. Press Ctrl-C again to leave at once.\n")
        threading.Thread(target=job.cancel, daemon=True).start()

    handled = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before: dict[signal.Signals, Callable[..., object] | int | None] = {
        number: signal.signal(number, stop) for number in handled
    }
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
