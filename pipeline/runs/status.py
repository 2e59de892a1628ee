"""Tells readers how a run stands: by its latest event, and by whether its owner still lives.

An owner that was killed publishes no last event. Its run is reported as failed all the same, so
that no reader waits for it for ever.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.progress.channel import Subscription
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.run import Run, files_of, find
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import ProcessId
from replayflow.pipeline.services.home import make_folder
from replayflow.pipeline.store.scripts import Script

_STANDING = Script(__file__, "standing")

OWNER_LOST = "owner lost"

# After Redis has been away every lease has run out. A live owner renews within this time.
_GRACE_SECONDS = 3


class Standing(NamedTuple):
    """A run's latest event as a reader should see it, and the term that it belongs to."""

    event: Event
    term: int
    in_doubt: bool = False
    """Whether the event says `failed` only because the lease ran out. The owner may yet renew."""


class ErrorFile:
    """The file in which an owner leaves the error that it could not tell Redis.

    Its room is taken in advance, since the error may be that the disk is full.
    """

    _BYTES = 4096

    def __init__(self, run: Run, home: Path, term: int) -> None:
        self._path = files_of(home, run.name) / "last-error"
        self._heading = f"{run.id} {term}\n".encode()

    @classmethod
    def reserve(cls, run: Run, home: Path) -> Self:
        """Makes the file for this term, and notes in the run which home it is in."""
        file = cls(run, home, run.term)
        with suppress(OSError, InputError):  # With a Redis of the user's, a run needs no home.
            make_folder(home, "runs", run.name)
            file._path.write_bytes(b" " * cls._BYTES)
        run.update(RunState(home=os.fsencode(home)))
        return file

    def write(self, error: str) -> None:
        """Writes as much of `error` as fits into the room that was reserved."""
        with suppress(OSError), self._path.open("r+b") as file:
            file.write((self._heading + error.encode(errors="replace"))[: self._BYTES])

    def read(self) -> str:
        """Returns the error of this run and term, or an empty string if there is none."""
        with suppress(OSError):
            return (
                self._path.read_bytes().partition(self._heading)[2].decode(errors="replace").strip()
            )
        return ""


def standing(run: Run) -> Standing:
    """Returns how the run stands at this moment, without waiting for a silent owner."""
    reply = run.store.run(_STANDING, [run.keys.run, run.keys.latest])
    if reply is None or reply[0] != run.id.encode():
        raise SupersededError(f"The run {run.name!r} was deleted.")
    _, term, latest, owner, lapsed, closed, home = reply
    event = Event.model_validate_json(latest) if latest else Event(run=run.name, state="starting")
    if run.new_home and event.best and event.best.config:  # The file has moved with the home.
        file = files_of(run.new_home, run.name) / Path(event.best.config).name
        best = event.best.model_copy(update={"config": str(file)})
        event = event.model_copy(update={"best": best})
    if closed:
        return Standing(event, term)
    if event.ended:  # That was the last term's end. The new owner has yet to publish.
        event = event.model_copy(update={"state": "starting", "result": None, "error": None})
    after = event.model_copy(update={"seq": event.seq + 1})
    if term == 0 and run.record.group is not None:
        # It has no owner of its own while it waits for its turn.
        group = find(run.store, run.record.group)
        waits = group is not None and not latest_event(group).ended
        return Standing(event if waits else concluded(after, "stopped"), term)
    if home and (error := ErrorFile(run, run.new_home or Path(os.fsdecode(home)), term).read()):
        return Standing(concluded(after, "failed", error), term)
    dead = owner is not None and ProcessId.model_validate_json(owner).is_known_dead()
    if not (dead or lapsed):
        return Standing(event, term)
    error = (
        f"{OWNER_LOST}: its process is gone or silent. Go on with `replayflow resume {run.name}`."
    )
    return Standing(concluded(after, "failed", error), term, in_doubt=not dead)


def settled_standing(run: Run) -> Standing:
    """Returns how the run stands, for a caller that acts on the answer.

    While that is in doubt, it gives the owner a few seconds to renew its lease.
    """
    deadline = time.monotonic() + _GRACE_SECONDS
    # A run in term 0 has had no owner to wait for.
    while (found := standing(run)).in_doubt and found.term and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def latest_event(run: Run) -> Event:
    """Returns the run's latest event, or one that says `failed` if its owner is lost."""
    return standing(run).event


class Poller:
    """Reads a run's latest event again and again, and gives a silent owner time to renew."""

    def __init__(self, run: Run, grace_seconds: float = _GRACE_SECONDS) -> None:
        self._run, self._grace_seconds = run, grace_seconds
        self._doubted: float | None = None

    def read(self) -> Event | None:
        """Returns the latest event, or None while a silent owner still has time to renew."""
        event, _, in_doubt = standing(self._run)
        if not in_doubt:
            self._doubted = None
            return event
        self._doubted = self._doubted or time.monotonic()
        return event if time.monotonic() - self._doubted >= self._grace_seconds else None


def follow(run: Run) -> Iterator[Event]:
    """Yields the run's latest event at once, and then each new one, up to the last."""
    run.store.wait_seconds = run.config.recovery.redis_wait_seconds
    # Subscribing before reading leaves no gap. What then arrives twice is dropped by its `seq`.
    with closing(Subscription(run.store, run.name)) as subscription:
        poller, seq = Poller(run), -1
        event = poller.read()
        while True:
            if event is not None and event.seq > seq:
                seq = event.seq
                yield event
                if event.ended:
                    return
            event = subscription.receive(0.5) or poller.read()
