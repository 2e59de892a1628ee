"""Keeps a trial's own faults from its sweep, and faults of its surroundings from the trial.

A simulator that crashes under a trial's settings must fail that trial alone. An outage of Redis,
Prefect or the disk says nothing about those settings, so the sweep must not go on without them.
"""

import errno
import multiprocessing
import os
import re
from multiprocessing.connection import Connection

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.status import OWNER_LOST

# A run's error comes from another process as text, so an outage is known by the words that we gave
# it. A role's name may come before them. A traceback of the user's code begins with other words.
_OF_A_SERVER = re.compile(
    r"([\w-]+: )?(Redis |Cannot reach Redis|The embedded Redis|Prefect could not)"
    r"|[\w-]+ keeps failing on its work pool"
)
_OF_A_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def is_outage(error: str, is_local: bool) -> bool:
    """Whether a run has failed with `error` because of Redis, Prefect, a pool or a full disk.

    A lost owner is an outage too, except in a local run: that owner steps the simulator itself,
    so the simulator's crash may be what ended it.
    """
    if error.startswith(OWNER_LOST):
        return not is_local
    return bool(_OF_A_SERVER.match(error)) or any(words in error for words in _OF_A_DISK)


def plan_in_subprocess(config: Config, name: str) -> Record:
    """Calls `plan` in a new process, so that a simulator's crash or hang is only an InputError."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_plan, args=(config, name, theirs))
    seconds = max(config.recovery.hang_seconds, config.collect.step_timeout_seconds)
    with ours:
        with theirs:
            process.start()
        try:
            if not ours.poll(seconds):
                raise InputError(f"The environment hung for {seconds:g} s while it was tried.")
            outcome: Record | InputError = ours.recv()
        except EOFError:
            process.join()
            raise InputError(
                f"Trying the environment ended its process, with status {process.exitcode}."
            ) from None
        finally:
            process.kill()
            process.join()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _plan(config: Config, name: str, answer: Connection) -> None:
    try:
        answer.send(plan(config, name))
    except InputError as error:
        answer.send(InputError(str(error)))
