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
    pass


class Signals(NamedTuple):
    """What the roles steer by."""

    ending: str | None
    halted: bool
    """The run was told to stop or has failed, or this worker was retired."""
    learner_steps: int
    learner_done: bool
    """The last checkpoint is written."""
    weights_version: str | None
    due: int
    """Where a trial's next evaluation is due. 0 until its evaluator has started."""

    @property
    def over(self) -> bool:
        return self.halted or self.ending is not None


@dataclass(frozen=True)
class Run:
    """Writes succeed only while `id`, `term` and, for a learner, `fence` are the stored ones."""

    store: Store
    record: Record
    id: str
    term: int = 0
    fence: int = 0
    worker: str = ""
    """Whose handle this is, if a role's."""
    new_home: Path | None = None
    """The home that it was opened from, if that is a copy of the stored one or was moved."""

    @classmethod
    def create(cls, store: Store, record: Record) -> Self:
        run = cls(store, record, secrets.token_hex(8))
        keys = [run.keys.run, run.keys.replay]
        if not store.run(_CREATE, keys, FORMAT, run.id, record.model_dump_json()):
            raise name_taken(record.name)
        store.call("SADD", NAMES, record.name)
        return run

    @classmethod
    def open(cls, store: Store, name: str) -> Self:
        """The stored run, with the paths of its project as that is now."""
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
        """A group's runs, less any that were deleted, whose names others may have taken since."""
        return list(filter(None, map(self.member, self.record.members)))

    def member(self, name: str) -> "Run | None":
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
        return self.call(_WRITE, [key], int(not durable), command, *args)

    def state(self) -> RunState:
        """What the run's processes have stored in its hash."""
        return RunState.decode(_STATE_FIELDS, self._read(_STATE_FIELDS))

    def update(self, state: RunState) -> None:
        """Stores the fields that `state` was given, and leaves the others as they are."""
        self.write("HSET", self.keys.run, *state.encode())

    def count(self, counter: Counter) -> int:
        """0, then 1, and so on: a number that nobody has had from this counter."""
        return int(self.write("HINCRBY", self.keys.run, counter, 1)) - 1

    def marks(self, kind: Mark, *names: str) -> list[bytes | None]:
        """The value of this kind that the run's hash has for each of `names`."""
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
        """Stores the record with `changes`, and the home that its paths go with."""
        record, home = self.record.model_copy(update=changes), self.store.home
        record = record.with_config(record.config) if "config" in changes else record
        place = [] if home is None else RunState(home=os.fsencode(home)).encode()
        self.write(
            "HSET", self.keys.run, "record", record.model_dump_json(), "format", FORMAT, *place
        )
        return replace(self, record=record)

    def signals(self) -> Signals:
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
        """The first limit met is the one that counts."""
        self.write("HSETNX", self.keys.run, "ending", ending)

    def stop(self) -> None:
        self.update(RunState(stop=True))

    def fail(self, error: str) -> None:
        """The first error is the one that is kept."""
        text = redact(error)[-_ERROR_CHARACTERS:].encode(errors="replace")
        self.write("HSETNX", self.keys.run, "error", text)


def _move_of_home(store: Store, record: Record, stored: bytes | None) -> Move | None:
    """None if the run is opened from its own home, or from another that only shares its Redis."""
    if stored is None and record.group is not None:  # It has never had an owner of its own.
        stored = store.call("HGET", RunKeys(record.group).run, "home")
    if stored is None or store.home is None or store.home == (old := Path(os.fsdecode(stored))):
        return None
    has_the_run = store.is_embedded or files_of(store.home, record.group or record.name).is_dir()
    return Move(old, store.home) if has_the_run else None


def explain(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other needs its traceback."""
    if isinstance(error, InputError | StoreError | SupersededError):
        return redact(str(error))
    return redact("".join(traceback.format_exception(error)).rstrip())


def files_of(home: Path, name: str) -> Path:
    """The folder of a run's TensorBoard files and its owner's output."""
    return home / "runs" / name


def find(store: Store, name: str) -> Run | None:
    try:
        return Run.open(store, name)
    except NoSuchRunError:
        return None


def names(store: Store) -> list[str]:
    return sorted(name.decode() for name in store.call("SMEMBERS", NAMES))


def is_taken(store: Store, name: str) -> bool:
    keys = RunKeys(name)
    return bool(store.call("EXISTS", keys.run, keys.replay))


def name_taken(name: str) -> InputError:
    return InputError(
        f"The name {name!r} is taken. Go on with `replayflow resume {name}`, "
        f"remove it with `replayflow delete {name}`, or choose another."
    )
