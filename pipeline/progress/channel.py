"""Publishes events, and reads them back: live, or from the history."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from redis import exceptions

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import RunKeys
from replayflow.pipeline.store.scripts import Script

_PUBLISH = Script(__file__, "publish")

HISTORY_EVENTS = 2000


def publish(
    store: Store, event: Event, run_id: str, term: int, totals: str = "", gap_seconds: float = 0
) -> None:
    """Numbers and dates `event`, stores it as the run's latest, and sends it to subscribers.

    An event that comes within `gap_seconds` of the last one is dropped. `totals` stands for the
    limits that `progress` is a share of: while it stays the same, `progress` is kept from falling.
    """
    keys = RunKeys(event.run)
    store.run(
        _PUBLISH,
        [keys.run, keys.latest, keys.history],
        *(run_id, term, keys.channel, event.state, event.progress, totals, event.env_steps),
        event.model_dump_json(exclude={"seq", "time", "progress"}),
        *(int(gap_seconds * 1000), HISTORY_EVENTS),
    )


def history(store: Store, name: str, after: int = 0) -> list[Event]:
    """Returns the stored events with a `seq` above `after`. They are spread over the whole run."""
    entries = store.call("XRANGE", RunKeys(name).history, after + 1, "+")
    return [Event.model_validate_json(fields[b"event"]) for _, fields in entries]


class Subscription:
    """Listens to the events of the runs with the given names.

    It reconnects by itself, and misses what is published meanwhile.
    """

    def __init__(self, store: Store, *names: str) -> None:
        self._store, self._channels = store, [RunKeys(name).channel for name in names]
        self._pubsub: Any = self._subscribe()

    def receive(self, timeout_seconds: float) -> Event | None:
        """Returns the next event, or None if none comes in time or the connection is lost."""
        try:
            message = self._pubsub.get_message(True, timeout_seconds)
        except (exceptions.RedisError, exceptions.RedisClusterException):
            self.close()
            self._pubsub = self._subscribe()
            return None
        with suppress(ValidationError):  # Anyone may publish on a channel.
            return Event.model_validate_json(message["data"]) if message else None
        return None

    def close(self) -> None:
        self._pubsub.close()

    def _subscribe(self) -> Any:
        # Channels are named one by one, since an ACL allows only the very patterns that it lists.
        first, *others = self._channels
        pubsub = self._store.subscribe(first)
        if others:
            pubsub.subscribe(*others)
        return pubsub
