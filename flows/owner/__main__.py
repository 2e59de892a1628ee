"""The process that owns a run or group: `python -m replayflow.flows.owner HOME [FLAGS]`.

Its standard input carries an `OwnerSpec`, and then closes when the process that started it ends.
Its output ends with `READY`, and goes to the run's `owner.log` from then on. It imports late, so
that what takes longest to start is started first.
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
    gc.disable()  # An import makes nothing to collect, and collecting takes a fifth of its time.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Until it has a run to stop.
    with ExitStack() as stack:
        starter = stack.enter_context(closing(new_starter())) if WITH_ROLES in flags else None
        server = None
        if WITH_PREFECT in flags:
            server = stack.enter_context(embedded_unless_configured(home))
        from replayflow.flows.launch.starting import (
            Ownership,
            own_without_prefect,
            sweep_in_flow,
            train_in_flow,
        )
        from replayflow.pipeline.runs.lease import Heartbeat, Lease
        from replayflow.pipeline.runs.run import Run
        from replayflow.pipeline.services.workspace import Workspace

        if not (line := sys.stdin.buffer.readline()):
            return
        spec = OwnerSpec(*json.loads(line))
        workspace = stack.enter_context(Workspace(spec.url, home))
        run = replace(Run.open(workspace.store, spec.name), term=spec.term)
        run.record.find_users_code()
        _stop_when_told(run.stop, spec.detached)
        # The lease names the process that started this one, which may leave once it hears.
        Heartbeat(run).beat()
        with (workspace.folder("runs", run.name) / "owner.log").open("wb") as log:
            with suppress(BrokenPipeError):
                os.write(1, READY)
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        if starter is None:
            gc.enable()
            own_without_prefect(workspace, run)
            return
        if run.record.sweep:
            with connected_to(server):
                sweep_in_flow(workspace, run, starter, server)
            return
        with Lease(run, home) as lease, closing(starter), connected_to(server):
            train_in_flow(Ownership(workspace, lease, starter), server)


def _stop_when_told(stop_run: Callable[[], None], detached: bool) -> None:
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
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except Exception as error:
        from replayflow.pipeline.runs.run import explain

        print(explain(error), file=sys.stderr)
    finally:
        os._exit(0)  # Prefect's own exit handlers wait for a server that may be gone by now.
