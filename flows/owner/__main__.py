"""The life of an owner's process: `python -m replayflow.flows.owner HOME [FLAGS]`.

It is started before its run is stored. Its standard input then brings an `OwnerSpec`, and closes
when the process that started it ends. It writes `READY` once it holds the lease, and from then on
its output goes to the run's `owner.log`.

The order in `main` matters. The fork server and Prefect's server take longest, so they are started
first, and this process's own imports come after them.
"""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from replayflow.flows.launch.handle import READY, WITH_PREFECT, WITH_ROLES, OwnerSpec
from replayflow.flows.server import connected_to, embedded_unless_configured
from replayflow.pipeline.processes.starters import new_starter


def main(home: Path, flags: list[str]) -> None:
    """Starts what `flags` ask for, waits to be given a run, and owns it to its end."""
    gc.disable()  # Imports leave no garbage, yet looking for it takes a fifth of their time.
    allow_exit = _put_off_exit()
    with ExitStack() as stack:
        starter = stack.enter_context(closing(new_starter())) if WITH_ROLES in flags else None
        server = None
        if WITH_PREFECT in flags:
            server = stack.enter_context(embedded_unless_configured(home, allow_exit))
        allow_exit()
        from replayflow.flows.launch.starting import DirectDriver
        from replayflow.flows.owner.drivers import PrefectDriver
        from replayflow.pipeline.batches.owning import own
        from replayflow.pipeline.runs.lease import Heartbeat
        from replayflow.pipeline.runs.run import Run
        from replayflow.pipeline.services.workspace import Workspace

        if not (line := sys.stdin.buffer.readline()):
            return
        spec = OwnerSpec(*json.loads(line))
        workspace = stack.enter_context(Workspace(spec.url, home))
        run = replace(Run.open(workspace.store, spec.name), term=spec.term)
        run.record.find_users_code()
        _stop_when_told(run.stop, spec.detached)
        # The lease still names the process that started this one, and that may be about to leave.
        Heartbeat(run).beat()
        _say_ready(workspace.folder("runs", run.name) / "owner.log")
        if starter is None:
            gc.enable()
            own(run, DirectDriver(workspace))
        else:
            with connected_to(server):
                own(run, PrefectDriver(workspace, starter, server))


def _put_off_exit() -> Callable[[], None]:
    """Has SIGTERM end this process, but only once the function that it returns has been called.

    An exit in the middle of starting another process would leave that one behind.
    """
    is_told = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_told.set())

    def allow_exit() -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Until it has a run to stop.
        if is_told.is_set():
            sys.exit()

    return allow_exit


def _say_ready(log_file: Path) -> None:
    """Tells the process that started this one that it may leave, and sends output to the log."""
    with log_file.open("wb") as log:
        with suppress(BrokenPipeError):
            os.write(1, READY)
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)


def _stop_when_told(stop_run: Callable[[], None], detached: bool) -> None:
    """Stops the run on a signal and, unless it is detached, when the command has gone."""

    def stop() -> None:
        with suppress(Exception):
            stop_run()

    def stop_at_end_of_input() -> None:
        while os.read(0, 1):
            pass
        stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: threading.Thread(target=stop, daemon=True).start())
    if not detached:
        threading.Thread(target=stop_at_end_of_input, daemon=True).start()


if __name__ == "__main__":
    home_folder, *given_flags = sys.argv[1:]
    del sys.argv[1:]  # A simulator must not see them as its own.
    try:
        main(Path(home_folder), given_flags)
    except Exception as error:
        from replayflow.pipeline.runs.run import explain

        print(explain(error), file=sys.stderr)
    finally:
        os._exit(0)  # Prefect's own exit handlers wait for a server that may be gone by now.
