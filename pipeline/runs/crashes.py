"""Counts how often each worker's process has died or hung, and keeps the last error.

The logs hold these too, but only their last lines are kept.
"""

import re

from pydantic import BaseModel

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.store.passwords import redact

_ERROR_CHARACTERS = 500
# Python writes `, in` and faulthandler ` in`. Source lines stand indented below a frame.
_FRAME = re.compile(r'(?m)^ *File "(.+)", line (\d+),? in .*\n?(?:    .*\n?)*')


class Crashes(BaseModel):
    """The crashes and hangs of one worker."""

    count: int
    term: int
    """The term of the last one."""
    error: str
    """The last one's error, without its traceback."""


def count_crash(run: Run, worker: WorkerId, error: str) -> None:
    """Adds one crash or hang of `worker`. `error` may hold a traceback."""
    # HINCRBY would count twice if its reply were lost. Only the worker's one supervisor writes.
    before = read_crashes(run).get(str(worker))
    count = before.count + 1 if before else 1
    crashes = Crashes(count=count, term=run.term, error=gist(redact(error)))
    run.write("HSET", run.keys.crashes, str(worker), crashes.model_dump_json())


def read_crashes(run: Run) -> dict[str, Crashes]:
    """Returns the crashes by worker, without those from before the last change of the task."""
    since = max((change.term for change in run.record.task_changes), default=0)
    stored = sorted(run.store.fields(run.keys.crashes).items())
    read = {name: Crashes.model_validate_json(text) for name, text in stored}
    return {name: crashes for name, crashes in read.items() if crashes.term >= since}


def gist(error: str) -> str:
    """Shortens a worker's error to one line: what went wrong, and where if that is known."""
    first, *others = error.splitlines() or [""]
    # faulthandler lists each thread's stack from its innermost frame, and the main thread last.
    _, is_dump, stack = error.rpartition("(most recent call first)")
    frame = None
    if "(most recent call last)" in first and (frames := list(_FRAME.finditer(error))):
        what, frame = error[frames[-1].end() :], frames[-1]
    elif is_dump:
        what, frame = first, _FRAME.search(stack)
    else:  # The first line is the cause of the process's death, and the last is its last output.
        what = " ".join([first, *others[-1:]])
    place = f" ({frame[1]}, line {frame[2]})" if frame else ""
    line = " ".join(what.split())[:_ERROR_CHARACTERS] + place
    return line.encode(errors="replace").decode()
