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
    """Gives `event` its `seq` and `time`. It is dropped within `gap_seconds` of the last one.

    `progress` is held from falling for as long as `totals` stays the same.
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
    """Events from the whole run, thinned evenly, or those with a `seq` above `after`."""
    entries = store.call("XRANGE", RunKeys(name).history, after + 1, "+")
    return [Event.model_validate_json(fields[b"event"]) for _, fields in entries]


class Subscription:
    """Some runs' channels. It reconnects by itself, and misses what is published meanwhile."""

    def __init__(self, store: Store, *names: str) -> None:
        self._store, self._channels = store, [RunKeys(name).channel for name in names]
        self._pubsub: Any = self._subscribe()

    def receive(self, timeout_seconds: float) -> Event | None:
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
        # By name, since an ACL allows a pattern only if it is, letter for letter, its own.
        first, *others = self._channels
        pubsub = self._store.subscribe(first)
        if others:
            pubsub.subscribe(*others)
        return pubsub
