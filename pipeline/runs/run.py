"""A handle on one run or group in Redis, through which every write to it goes."""

import itertools
import json
import os
import secrets
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from replayflow.pipeline.config import ResolvedConfig
from replayflow.pipeline.config.moves import Move
from replayflow.pipeline.errors import InputError, StoreError, SupersededError, suggestion
from replayflow.pipeline.runs.migrations import upgraded_record
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.relocation import relocated
from replayflow.pipeline.runs.state import Counter, Ending, Mark, RunState
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import FORMAT, NAMES, RunKeys, check_format
from replayflow.pipeline.store.passwords import redact
from replayflow.pipeline.store.scripts import Script

_CREATE = Script(__file__, "create")
_WRITE = Script(__file__, "write")
_ERROR_CHARACTERS = 20_000

_STATE_FIELDS = tuple(RunState.model_fields)


class NoSuchRunError(InputError):
    """Redis has no run or group of the given name."""


class Signals(NamedTuple):
    """The few fields of a run that its roles read before each step, in one round trip."""

    ending: str | None
    """The limit that the run has met, if it has met one."""
    halted: bool
    """Whether the run was told to stop or has failed, or this worker was retired."""
    learner_steps: int
    learner_done: bool
    """Whether the learner has written its last checkpoint."""
    weights_version: str | None
    """The version of the published weights, if there are any."""
    due: int
    """Where a trial's next evaluation is due. It is 0 until its evaluator has started."""

    @property
    def over(self) -> bool:
        """Whether collecting should end, for whatever reason."""
        return self.halted or self.ending is not None


@dataclass(frozen=True)
class Run:
    """One process's handle on a stored run or group.

    A write succeeds only while `id`, `term` and, for a learner, `fence` are the stored ones.
    Otherwise it raises `SupersededError`, so a process that has been replaced can do no harm.
    """

    store: Store
    record: Record
    id: str
    """A random token that tells this run from an earlier or later one of the same name."""
    term: int = 0
    """The number of owners that the run has had. Its start and each resume add one."""
    fence: int = 0
    """A learner's fencing token, which rises with each new learner. Other writers have 0."""
    worker: str = ""
    """The name of the worker that holds this handle, if a worker does."""
    new_home: Path | None = None
    """The home that it was opened from, if that is a copy of the stored one or was moved."""

    @classmethod
    def create(cls, store: Store, record: Record) -> Self:
        """Stores a new run or group, unless its name is taken."""
        run = cls(store, record, secrets.token_hex(8))
        keys = [run.keys.run, run.keys.replay]
        if not store.run(_CREATE, keys, FORMAT, run.id, record.model_dump_json()):
            raise name_taken(record.name)
        store.call("SADD", NAMES, record.name)
        return run

    @classmethod
    def open(cls, store: Store, name: str) -> Self:
        """Returns the stored run in the current format, with its project's present paths."""
        fields = ("format", "id", "term", "record", "home")
        format, run_id, term, text, home = store.call("HMGET", RunKeys(name).run, *fields)
        if run_id is None:
            raise NoSuchRunError(f"There is no run named {name!r}.{suggestion(name, names(store))}")
        check_format(name, int(format), FORMAT)
        record = Record.model_validate(upgraded_record(json.loads(text), int(format)))
        homes = _move_of_home(store, record, home)
        new_home = None if homes is None else homes.new
        return cls(store, relocated(record, homes), run_id.decode(), int(term), new_home=new_home)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def config(self) -> ResolvedConfig:
        return self.record.config

    @cached_property
    def keys(self) -> RunKeys:
        return RunKeys(self.name)

    def members(self) -> list["Run"]:
        """Returns a group's runs, less any that were deleted, whose names may have been reused."""
        return list(filter(None, map(self.member, self.record.members)))

    def member(self, name: str) -> "Run | None":
        """Returns the run of this name, if it exists and belongs to this group."""
        run = find(self.store, name)
        return run if run is not None and run.record.group == self.name else None

    def require_single(self) -> None:
        """Refuses a group or a sweep, and names one of its runs that can stand in for it."""
        if not (names := self.record.members):
            return
        if sweep := self.record.sweep:
            names = (*sweep.runs_of(self.name, "best"), *names)

        def is_whole(name: str) -> bool:
            keys = RunKeys(name)  # A sweep deletes the rows of the trials that have lost.
            return bool(self.store.call("EXISTS", keys.checkpoint, keys.replay) == 2)

        found = next(filter(self.member, itertools.chain(filter(is_whole, names), names)), None)
        remedy = f"Name one of its runs, such as {found}." if found else "It has no run to name."
        raise InputError(f"{self.name!r} is a {'sweep' if sweep else 'group'}. {remedy}")

    def call(self, script: Script, keys: list[str], *args: Any) -> Any:
        """Runs a script that starts with `guard.lua`."""
        return self.store.run(script, [self.keys.run, *keys], self.id, self.term, self.fence, *args)

    def write(self, command: str, key: str, *args: Any, durable: bool = True) -> Any:
        """Runs one Redis command on one of the run's keys, if this handle may still write.

        A write that is not `durable` stays out of the append-only file.
        """
        return self.call(_WRITE, [key], int(not durable), command, *args)

    def state(self) -> RunState:
        """Returns what the run's processes have stored in its hash."""
        return RunState.decode(_STATE_FIELDS, self._read(_STATE_FIELDS))

    def update(self, state: RunState) -> None:
        """Stores the fields that `state` was given, and leaves the others as they are."""
        self.write("HSET", self.keys.run, *state.encode())

    def count(self, counter: Counter) -> int:
        """Returns a number that nobody has had from `counter`: 0, then 1, and so on."""
        return int(self.write("HINCRBY", self.keys.run, counter, 1)) - 1

    def marks(self, kind: Mark, *names: str) -> list[bytes | None]:
        """Returns the value of this kind that the run's hash has for each of `names`."""
        return self._read([f"{kind}:{name}" for name in names])

    def mark(self, kind: Mark, name: str, value: str | int) -> None:
        """Stores a value of this kind for `name`."""
        self.write("HSET", self.keys.run, f"{kind}:{name}", value)

    def _read(self, fields: Sequence[str]) -> list[bytes | None]:
        run_id, *values = self.store.call("HMGET", self.keys.run, "id", *fields)
        if run_id != self.id.encode():
            raise SupersededError("The run was deleted.")
        return list(values)

    def revised(self, **changes: Any) -> Self:
        """Stores the record with `changes`, and the home of its paths. Returns the new handle."""
        record, home = self.record.model_copy(update=changes), self.store.home
        record = record.with_config(record.config) if "config" in changes else record
        place = [] if home is None else RunState(home=os.fsencode(home)).encode()
        self.write(
            "HSET", self.keys.run, "record", record.model_dump_json(), "format", FORMAT, *place
        )
        return replace(self, record=record)

    def signals(self) -> Signals:
        """Reads what the roles steer by. It raises if the run was deleted or has a new owner."""
        fields = ("id", "term", "ending", "stop", "error", "learner_steps", "learner_done", "due")
        (run_id, term, ending, stop, error, steps, done, due, retired), version = self.store.calls(
            [
                ("HMGET", self.keys.run, *fields, f"retired:{self.worker}"),
                ("HGET", self.keys.weights, "version"),
            ]
        )
        if run_id != self.id.encode() or int(term) != self.term:
            raise SupersededError("The run was deleted, or another command has resumed it.")
        return Signals(
            ending and ending.decode(),
            bool(stop or error) or retired == term,
            int(steps or 0),
            bool(done),
            version and version.decode(),
            int(due or 0),
        )

    def end(self, ending: Ending) -> None:
        """Notes that the run has met a limit. Only the first limit that it meets is kept."""
        self.write("HSETNX", self.keys.run, "ending", ending)

    def stop(self) -> None:
        """Asks the run's roles to stop, which they do after a last checkpoint."""
        self.update(RunState(stop=True))

    def fail(self, error: str) -> None:
        """Fails the run with `error`, less its secrets. Only the first error is kept."""
        text = redact(error)[-_ERROR_CHARACTERS:].encode(errors="replace")
        self.write("HSETNX", self.keys.run, "error", text)


def _move_of_home(store: Store, record: Record, stored: bytes | None) -> Move | None:
    """Returns the move from the run's stored home to the one that it is opened from.

    It is None if they are the same, or if the other home only shares the run's Redis.
    """
    if stored is None and record.group is not None:  # It has never had an owner of its own.
        stored = store.call("HGET", RunKeys(record.group).run, "home")
    if stored is None or store.home is None or store.home == (old := Path(os.fsdecode(stored))):
        return None
    has_the_run = store.is_embedded or files_of(store.home, record.group or record.name).is_dir()
    return Move(old, store.home) if has_the_run else None


def explain(error: BaseException) -> str:
    """Returns the text to show for `error`: the message of one of ours, or else a traceback."""
    if isinstance(error, InputError | StoreError | SupersededError):
        return redact(str(error))
    return redact("".join(traceback.format_exception(error)).rstrip())


def files_of(home: Path, name: str) -> Path:
    """Returns the folder of a run's TensorBoard files and its owner's output."""
    return home / "runs" / name


def find(store: Store, name: str) -> Run | None:
    """Opens the run or group of this name, or returns None if there is none."""
    try:
        return Run.open(store, name)
    except NoSuchRunError:
        return None


def names(store: Store) -> list[str]:
    """Returns the names that are listed in this Redis, sorted."""
    return sorted(name.decode() for name in store.call("SMEMBERS", NAMES))


def is_taken(store: Store, name: str) -> bool:
    """Whether a run, a group or a replay has this name."""
    keys = RunKeys(name)
    return bool(store.call("EXISTS", keys.run, keys.replay))


def name_taken(name: str) -> InputError:
    """Returns the error for a name that is in use."""
    return InputError(
        f"The name {name!r} is taken. Go on with `replayflow resume {name}`, "
        f"remove it with `replayflow delete {name}`, or choose another."
    )
