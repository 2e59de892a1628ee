"""Runs an iterator one item ahead of its consumer."""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def prefetched(items: Iterator[T]) -> Generator[T, None, None]:
    """Yields the endless `items`, and makes the next on a thread while the caller uses one."""
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
    made: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def work() -> None:
        while wanted.get():
            try:
                made.put((next(items), None))
            except Exception as error:
                made.put((None, error))

    # A daemon, unlike an executor's thread, cannot hold up the exit while Redis is away.
    threading.Thread(target=work, name="replayflow-prefetch", daemon=True).start()
    try:
        wanted.put(True)
        while True:
            item, error = made.get()
            if error is not None:
                raise error
            wanted.put(True)
            yield item
    finally:
        wanted.put(False)
