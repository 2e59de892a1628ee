"""Watches one worker's process, and decides what its death means."""

import signal
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.model.backends import library_threads
from replayflow.pipeline.processes.child import Child
from replayflow.pipeline.processes.link import WorkerSpec
from replayflow.pipeline.processes.starters import Starter
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.crashes import count_crash
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import Poller
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.store.passwords import redact

_HEALTHY_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 10
_LISTEN_SECONDS = 0.5
_FROZEN_SECONDS = 3
_LEAVING_SECONDS = 10
_ORPHAN_SECONDS = 20


class RoleCrashedError(RuntimeError):
    """The process died, and another attempt should follow."""


def crashes_in_a_row(before: int, healthy_seconds: float) -> int:
    """The count after one more crash. A minute of healthy work wipes out those before it."""
    return 1 if healthy_seconds > _HEALTHY_SECONDS else before + 1


class Supervisor:
    """Starts a worker's process, kills it if it hangs, and decides whether another should follow.

    Each call of `attempt` is one process's life, so whoever calls it again restarts the role.
    """

    def __init__(
        self,
        run: Run,
        worker: WorkerId,
        starter: Starter,
        is_joiner: bool = False,
        changes: Mapping[str, Any] | None = None,
        folder: str | None = None,
    ) -> None:
        """`changes` and `folder` replace the run's settings and folder for this worker alone.

        A joiner has come of its own accord, so its failure does not fail the run.
        """
        self.run, self.worker = replace(run, worker=str(worker)), worker
        self._starter, self._is_joiner = starter, is_joiner
        self._spec = WorkerSpec(
            url=run.store.url,
            redis_wait_seconds=run.config.recovery.redis_wait_seconds,
            name=run.name,
            term=run.term,
            worker=worker,
            folder=folder or run.record.folder,
            changes=changes or {},
            new_home=run.new_home and str(run.new_home),
        )
        self._poller = Poller(run, _ORPHAN_SECONDS)
        self._child: Child | None = None
        self._crashes = 0
        self.begun = threading.Event()
        """Set by the first call of `attempt`."""
        self.dismissed = threading.Event()
        """Set it to have the process killed, and no other started."""
        self.settled = threading.Event()
        """Set once no further attempt is wanted."""
        self.error: str | None = None
        """Why it has given up, if it has."""

    def attempt(self) -> None:
        """Returns when the worker needs no process any more, or raises `RoleCrashedError`.

        If a signal interrupts it, the process lives on, and the next call watches the same one.
        """
        self.begun.set()
        try:
            self._child = self._child or self._spawn()
            if self._child is not None:
                self._see_out(self._child)
        except SupersededError:
            pass
        except StoreError as error:
            self.give_up(str(error))
        self.close()
        self.settled.set()

    def give_up(self, error: str) -> None:
        """Makes no further attempt, and fails the run unless the worker is a joiner."""
        self.error = error
        if not self._is_joiner:
            with suppress(StoreError, SupersededError):
                self.run.fail(error)
        self.settled.set()

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def _spawn(self) -> Child | None:
        """Starts a process if one is needed, after a pause that doubles with each crash."""
        if self._crashes:
            self.dismissed.wait(min(2 ** min(self._crashes, 10) / 8, _LONGEST_PAUSE_SECONDS))
        if not self._needs_process():
            return None
        if self._crashes:
            workers.count_restart(self.run, self.worker)
        own_agent = not self.run.config.agent.is_built_in
        is_learner = self.worker.role == "learner"
        threads = library_threads(self.run.config, self.run.record.spaces) if is_learner else 1
        # The URL is read anew, since a cluster's nodes change.
        spec = self._spec.model_copy(update={"url": self.run.store.url})
        return self._starter.spawn(spec.model_dump_json().encode(), own_agent, threads)

    def _see_out(self, child: Child) -> None:
        """Watches the process to its end. Raises `RoleCrashedError` if another should follow."""
        why_killed = self._watch(child)
        self.close()
        workers.leave(self.run, self.worker, child.messages.get("pid", 0))
        if child.messages.get("done") or self._is_unwanted():
            return
        cause = why_killed or _cause_of_death(child)
        error = child.messages.get("error") or redact("\n".join([cause, *child.last_lines]))
        if child.messages.get("fatal"):
            self.give_up(f"{self.worker}: {error}")
            return
        workers.log(self.run, self.worker, child.messages.get("error", cause).splitlines())
        count_crash(self.run, self.worker, error)
        self._crashes = crashes_in_a_row(self._crashes, child.messages.get("healthy_seconds", 0))
        if self._crashes > self.run.config.recovery.max_restarts:
            self.give_up(
                f"{self.worker} failed {self._crashes} times in a row. The last time:\n{error}"
            )
        elif self._needs_process():
            raise RoleCrashedError(f"{self.worker}: {error}")

    def _watch(self, child: Child) -> str | None:
        """Listens until the process ends. Returns why it was killed, if it was."""
        why_killed, overstayed_seconds = None, 0.0
        while True:
            workers.log(self.run, self.worker, child.listen(_LISTEN_SECONDS))
            if child.ended:
                return why_killed
            if child.silent_seconds > _FROZEN_SECONDS:
                self._starter.kill_if_frozen()
            if child.messages.get("done") or self._should_have_left():
                overstayed_seconds += _LISTEN_SECONDS
            if overstayed_seconds > _LEAVING_SECONDS or self._is_unwanted():
                child.messages["done"] = True
                return None
            if why_killed := why_killed or self._fault(child):
                child.kill()

    def _fault(self, child: Child) -> str | None:
        """Why a silent process has to be killed, or None if it may go on."""
        step_seconds = self.run.config.collect.step_timeout_seconds
        hang_seconds = self.run.config.recovery.hang_seconds
        if self.worker.role != "learner":
            hang_seconds = max(hang_seconds, step_seconds + 5)
        if child.stack and child.silent_seconds > step_seconds:
            cause = f"The environment hung for collect.step_timeout_seconds ({step_seconds:g})."
            return "\n".join([cause, *child.stack])
        if "pid" in child.messages and child.silent_seconds > hang_seconds:
            return f"It made no progress for {hang_seconds:g} s, and was killed."
        if child.silent_seconds > _FROZEN_SECONDS and child.is_frozen():
            return "It was frozen, and was killed."
        return None

    def _needs_process(self) -> bool:
        """Whether the worker should get a process.

        In a halted run only a learner that has died does, so that the run's count of updates goes
        back to that of its checkpoint.
        """
        if self._is_unwanted():
            return False
        return (self.worker.role == "learner" and self._crashes > 0) or not self.should_halt()

    def should_halt(self) -> bool:
        """Whether the run is halted or, for a collector, has met a limit."""
        signals = self.run.signals()
        return signals.over if self.worker.role == "collector" else signals.halted

    def _should_have_left(self) -> bool:
        """Whether the process is overstaying. A learner never is: it writes the last checkpoint."""
        return self.worker.role != "learner" and self.should_halt()

    def _is_unwanted(self) -> bool:
        """Whether the worker was dismissed, or the run has ended or lost its owner."""
        if self.dismissed.is_set():
            return True
        event = self._poller.read()
        return event is not None and event.ended


def _cause_of_death(child: Child) -> str:
    status = child.messages.get("exit")
    if status is None:
        return "Its process ended with the fork server."
    if status < 0:
        return f"Its process was killed by signal {-status} ({signal.strsignal(-status)})."
    return f"Its process exited with status {status}."
