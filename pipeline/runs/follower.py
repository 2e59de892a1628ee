"""Follows a run, a group or a sweep to its end, from any process that reaches its Redis."""

import asyncio
import concurrent.futures
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from typing import Any, Self

from replayflow.pipeline.errors import InputError, RunFailedError, StoreError, SupersededError
from replayflow.pipeline.progress.events import Event, Result
from replayflow.pipeline.runs.catalog import present_event, request_stop, single_names
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import follow
from replayflow.pipeline.services.workspace import Folder, Workspace

_log = logging.getLogger("replayflow")

_CALLBACK_WAIT_SECONDS = 30


class Follower:
    """Reads a run's events on a thread, and passes them on to any number of listeners.

    Each listener gets the latest event at once, skips ahead when slow, and gets the last one.
    """

    def __init__(
        self, workspace: Workspace, run: Run, owner_exit: Callable[[], object] = lambda: None
    ) -> None:
        """`workspace` is closed at the end, after `owner_exit` has waited for the run's owner."""
        self.name = run.name
        self._workspace, self._run, self._owner_exit = workspace, run, owner_exit
        self._url = workspace.own_url
        self._latest: Event | None = None
        self._changed = threading.Condition()
        self._subscribers: set[threading.Thread] = set()
        self._outcome: concurrent.futures.Future[list[Result]] = concurrent.futures.Future()
        self._outcome.set_running_or_notify_cancel()  # A cancelled `await` must not cancel it.
        threading.Thread(target=self._listen, name=f"job-{self.name}", daemon=True).start()

    @classmethod
    def attach(cls, name: str, *, url: str | None = None, home: Folder | None = None) -> Self:
        """Returns a handle on a run, group or sweep that is running or has ended.

        Args:
            name: Its name.
            url: The Redis server, as for `Trainer`.
            home: The home folder, as for `Trainer`.
        """
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home))
            run = Run.open(workspace.store, name)
            on_error.pop_all()
        return cls(workspace, run)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Calls `callback` with each `Event`, and returns a function that ends the subscription.

        Each callback has a thread of its own. An error in it is logged, and harms nothing else.
        """
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise InputError("subscribe takes a plain function. In async code, use `async for`.")
        undone = threading.Event()

        def deliver() -> None:
            for event in self._events(undone):
                try:
                    callback(event)
                except Exception:
                    _log.exception("A subscriber of %s raised.", self.name)
            self._subscribers.discard(thread)

        def undo() -> None:
            with self._changed:
                undone.set()
                self._changed.notify_all()

        thread = threading.Thread(target=deliver, name="job-subscriber", daemon=True)
        thread.start()
        self._subscribers.add(thread)
        return undo

    def result(self, timeout: float | None = None) -> list[Result]:
        """Waits for the end, and returns one result for each run.

        Raises `RunFailedError` if a run failed, and `TimeoutError` after `timeout` seconds.
        """
        if not concurrent.futures.wait([self._outcome], timeout).done:
            raise TimeoutError(f"{self.name!r} is still running after {timeout:g} s.")
        self._let_subscribers_finish()
        return self._outcome.result()

    def cancel(self) -> None:
        """Asks the job to stop, with a checkpoint. `result` then gives what it reached."""
        if self._latest is None or not self._latest.ended:
            request_stop(self._run)

    def done(self) -> bool:
        """Returns whether the job has ended, so that `result` need not wait for it."""
        return self._outcome.done()

    def __iter__(self) -> Iterator[Event]:
        return self._events(threading.Event())

    async def __aiter__(self) -> AsyncIterator[Event]:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: Event) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrived.set)

        undo, seq = self.subscribe(wake), -1
        try:
            while await arrived.wait():
                arrived.clear()
                event = self._latest
                if event is not None and event.seq > seq:
                    seq = event.seq
                    yield event
                    if event.ended:
                        return
        finally:
            undo()

    def __await__(self) -> Generator[Any, None, list[Result]]:
        async def wait() -> list[Result]:
            with suppress(RunFailedError):
                await asyncio.wrap_future(self._outcome)
            return await asyncio.to_thread(self.result)

        return wait().__await__()

    def _events(self, undone: threading.Event) -> Iterator[Event]:
        seen = None
        while seen is None or not seen.ended:
            with self._changed:
                while self._latest is seen and not undone.is_set():
                    self._changed.wait()
                seen = self._latest
            if undone.is_set() or seen is None:
                return
            yield seen

    def _let_subscribers_finish(self) -> None:
        """Waits for the callbacks, so that they get the last event even if the script then ends."""
        if threading.current_thread() not in self._subscribers:
            for thread in list(self._subscribers):
                thread.join(_CALLBACK_WAIT_SECONDS)

    def _listen(self) -> None:
        with self._workspace:
            last = self._follow()
            self._announce(last)
            self._owner_exit()
        order = single_names(self._run)
        results = last.all_results
        results.sort(key=lambda result: order.index(result.run))
        if last.state == "failed":
            self._outcome.set_exception(
                RunFailedError(f"{self.name} failed: {last.error}", results)
            )
        else:
            self._outcome.set_result(results)

    def _follow(self) -> Event:
        """Announces every event but the last, which it returns."""
        event = Event(run=self.name, state="starting")
        try:
            for event in follow(self._run):
                if not event.ended:
                    self._announce(event)
            # The runs of a group that had ended may have been resumed or deleted since.
            if self._latest is None and self._run.record.members:
                present = present_event(self._run)
                event = present if present.ended else event
        except Exception as error:
            known = isinstance(error, StoreError | SupersededError)
            after = event.model_copy(update={"seq": event.seq + 1})
            return concluded(after, "failed", str(error) if known else repr(error))
        return event

    def _announce(self, event: Event) -> None:
        with self._changed:
            self._latest = event
            self._changed.notify_all()
