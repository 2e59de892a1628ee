"""What the process in `flows.owner` does, from its commission to the end of its run or group."""

import gc
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from flows.server import connected_to, embedded_unless_configured
from flows.stage import Stage, staged
from pipeline.config import Config
from pipeline.processes.children import ForkServer
from pipeline.processes.owners import READY, Commission, own_without_prefect
from pipeline.runs.lease import Heartbeat, explain
from pipeline.runs.run import Run
from pipeline.services.prefect_server import EmbeddedPrefect
from pipeline.services.workspace import Workspace
from pipeline.store.passwords import redact_within

_BOOKKEEPING_SECONDS = 20


def own(forks: ForkServer | None) -> None:
    """`forks` is given for a run whose roles are processes."""
    commission = Commission.model_validate_json(sys.stdin.buffer.readline())
    # Whatever else prints, a user's simulator included, must not be taken for our words.
    words = os.dup(1)
    os.dup2(2, 1)
    try:
        with ExitStack() as stack:
            if forks is not None:
                stack.callback(forks.close)
            workspace = stack.enter_context(Workspace(commission.url, commission.home))
            run = replace(Run.open(workspace.store, commission.name), term=commission.term)
            run.record.find_users_code()
            _stop_when_told(run, commission.detached)
            # A group holds the server too, so that it stays up between the group's runs.
            server = (
                None
                if run.record.local
                else stack.enter_context(embedded_unless_configured(workspace))
            )
            # The lease names the process that started this one, which may leave once it hears.
            Heartbeat(run).beat()
            _say(words, READY)
            if forks is None:
                own_without_prefect(workspace, run)
            else:
                _see_through(stack.enter_context(staged(workspace, run, forks)), server)
    except Exception as error:
        _say(words, explain(error).encode(errors="replace")[-30_000:])


def _see_through(stage: Stage, server: EmbeddedPrefect | None) -> None:
    """The roles are at work already, whether or not the flow comes to run."""
    try:
        _run_flow(stage, server)
    except Exception as error:
        if stage.lease.last_event is not None:
            raise
        if stage.run.signals().ending is None:
            stage.run.fail(explain(error))
        else:  # The run has met its limit, and may have published its policy.
            print(explain(error), file=sys.stderr, flush=True)
    stage.leave_without_prefect()


def _run_flow(stage: Stage, server: EmbeddedPrefect | None) -> None:
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")
    run = stage.run
    gc.disable()  # As for the imports in `flows.owner`.
    with connected_to(server):
        from flows.training import training_flow

        gc.freeze()
        gc.enable()
        is_up = server is None or server.wait(give_up=lambda: run.signals().halted)
        if not is_up and run.signals().halted:
            return
        threading.Thread(target=_leave_if_prefect_stalls, args=[stage], daemon=True).start()
        shown = Config.model_validate(redact_within(run.config.model_dump()))
        try:
            training_flow(shown, run.name)
        except BaseException:
            if stage.lease.last_event is None:
                raise
        _flush_prefect()


def _flush_prefect() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with suppress(Exception):
        EventsWorker.drain_all(timeout=5)
        APILogWorker.drain_all(timeout=5)


def _leave_if_prefect_stalls(stage: Stage) -> None:
    """Prefect's client tries for minutes to record the end with a server that has gone away."""
    while stage.lease.last_event is None:
        time.sleep(0.5)
    time.sleep(_BOOKKEEPING_SECONDS)
    os._exit(0)


def _stop_when_told(run: Run, detached: bool) -> None:
    def stop() -> None:
        with suppress(Exception):
            run.stop()

    def stop_at_end_of_input() -> None:
        while os.read(0, 1):
            pass
        stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: threading.Thread(target=stop, daemon=True).start())
    if not detached:
        threading.Thread(target=stop_at_end_of_input, daemon=True).start()


def _say(descriptor: int, words: bytes) -> None:
    with suppress(OSError):  # Nobody listens to a detached owner.
        os.write(descriptor, words)
