"""The code of a role's process: it opens the run, and steps one worker until that is done."""

import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from replayflow.pipeline.config import changed
from replayflow.pipeline.errors import InputError, StoreError, SupersededError
from replayflow.pipeline.model.backends import library_threads
from replayflow.pipeline.processes.link import Link, WorkerSpec
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.store.connection import Store

_SHORTEST_PAUSE_SECONDS = {"learner": 0.002, "collector": 0.004, "evaluator": 0.03}
_LONGEST_PAUSE_SECONDS = 0.1
_EVALUATOR_NICENESS = 5


def main(channel: socket.socket) -> None:
    """Does the work that the supervisor sends on `channel`, and reports there how it ended."""
    channel.set_inheritable(False)
    link = Link(channel)
    link.send(pid=os.getpid())
    spec = link.receive_spec()
    threading.Thread(target=_die_with_supervisor, args=[link], daemon=True).start()
    faulthandler.enable()
    # The handler is C, so it gives the traceback of a simulator that holds the GIL too. Whether
    # that is a hang is for the supervisor to say: the whole machine may have slept.
    faulthandler.register(signal.SIGALRM, channel)
    try:
        _work(spec, link)
    except SupersededError as error:
        print(error, file=sys.stderr)
    except BaseException as error:
        link.send(error=explain(error), fatal=isinstance(error, InputError | StoreError))
        return
    link.send(done=True)


def _work(spec: WorkerSpec, link: Link) -> None:
    link.pulse()
    with suppress(OSError):
        os.chdir(spec.folder)
    store = Store.again(spec.url, spec.redis_wait_seconds, link.pulse)
    store.home = Path(spec.new_home) if spec.new_home else None
    run = Run.open(store, spec.name)
    # A section that is given whole brings all its arguments, so the stored ones must not merge in.
    emptied = {f"{name}.kwargs": None for name in ("env", "agent") if name in spec.changes}
    config = changed(changed(run.config, emptied), spec.changes)
    record = run.record.model_copy(update={"config": config})
    run, role = replace(run, record=record, term=spec.term), spec.worker.role
    record.find_users_code()
    torch.set_num_threads(library_threads(config, record.spaces) if role == "learner" else 1)
    # Training comes first, unless it is an evaluation that ends the run.
    if role == "evaluator" and config.target_return is None:
        os.nice(_EVALUATOR_NICENESS)
    worker = Worker(
        run, spec.worker, partial(_watchdog, link, run.config.collect.step_timeout_seconds)
    )
    worked, first_step = time.monotonic(), None
    while (activity := worker.step()) is not Activity.DONE:
        first_step = first_step or time.monotonic()
        link.healthy_seconds = time.monotonic() - first_step
        link.pulse()
        if activity is Activity.WORKED:
            worked = time.monotonic()
        else:
            # The longer the role has waited, the less it matters if it polls a little late.
            pause = max(_SHORTEST_PAUSE_SECONDS[role], (time.monotonic() - worked) / 4)
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
    link.send(done=True)  # Before the simulator is closed, which may hang or crash.
    worker.close()


@contextmanager
def _watchdog(link: Link, seconds: float) -> Iterator[None]:
    """Sends the supervisor a traceback if the block, a call of the simulator, takes `seconds`."""
    link.pulse()
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _die_with_supervisor(link: Link) -> None:
    """Kills this process and its children once the supervisor's end of the link closes."""
    link.wait_until_closed()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv.pop())))  # A simulator must not see it as its own.
    os._exit(0)  # Tearing torch down takes most of a second.
