"""Watches the process at one post, and decides what its death means."""

import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any

from pipeline.errors import StoreError, SupersededError
from pipeline.processes.children import Child, ForkServer
from pipeline.processes.link import Order
from pipeline.runs import workers
from pipeline.runs.run import Run
from pipeline.runs.status import Poller
from pipeline.runs.workers import WorkerId
from pipeline.store.passwords import redact

_HEALTHY_SECONDS = 60
_LONGEST_BACK_OFF_SECONDS = 10
_FROZEN_SECONDS = 3
_LEAVING_SECONDS = 10
_ORPHAN_SECONDS = 20


class RoleCrashedError(RuntimeError):
    """The process died, and another attempt should follow."""


class Supervisor:
    """Each `attempt` is one process's life. Whoever calls it again restarts the role."""

    def __init__(
        self,
        run: Run,
        post: WorkerId,
        forks: ForkServer,
        guest: bool = False,
        changes: Mapping[str, Any] | None = None,
        folder: str | None = None,
    ) -> None:
        """A guest has joined of its own accord, so its failure is not the run's."""
        self._run, self.post, self._forks, self._guest = run, post, forks, guest
        self._order = Order(
            url=run.store.url,
            redis_wait_seconds=run.config.recovery.redis_wait_seconds,
            name=run.name,
            term=run.term,
            post=post,
            folder=folder or run.record.folder,
            changes=changes or {},
        )
        self._poller = Poller(run, _ORPHAN_SECONDS)
        self._crashes = 0
        self._ahead: Future[None] | None = None
        self._one_at_a_time = threading.Lock()
        self.begun = threading.Event()
        """Set by the first call of `attempt`."""
        self.dismissed = threading.Event()
        """Set it to have the process killed, and no other started."""
        self.settled = threading.Event()
        """Set once no further attempt is wanted."""
        self.error: str | None = None

    def start_ahead(self) -> None:
        """Begins the first attempt now, on a thread. The next `attempt` only waits for its end."""
        self._ahead = ahead = Future[None]()

        def work() -> None:
            try:
                self._attempt_while_redis_lasts()
            except BaseException as error:
                ahead.set_exception(error)
            else:
                ahead.set_result(None)

        threading.Thread(target=work, name=str(self.post), daemon=True).start()

    def attempt(self) -> None:
        """Returns when the post needs no process any more. Two callers take turns."""
        self.begun.set()
        with self._one_at_a_time:
            ahead, self._ahead = self._ahead, None
            if ahead is not None:
                ahead.result()
            elif not self.settled.is_set():
                self._attempt_while_redis_lasts()
            self.settled.set()

    def attempt_until_settled(self) -> None:
        """For a post that no Prefect task retries."""
        try:
            while not self.settled.is_set():
                with suppress(RoleCrashedError):
                    self.attempt()
        finally:
            self.settled.set()

    def _attempt_while_redis_lasts(self) -> None:
        try:
            self._attempt()
        except SupersededError:
            pass
        except StoreError as error:
            self._give_up(str(error))

    def _attempt(self) -> None:
        if self._crashes:
            self.dismissed.wait(
                min(0.25 * 2 ** min(self._crashes - 1, 10), _LONGEST_BACK_OFF_SECONDS)
            )
        if self._is_unwanted():
            return
        if self._crashes:
            workers.count_restart(self._run, self.post)
        own_agent = ":" in str(self._run.config.agent.kind)
        with closing(self._forks.spawn(self._order, own_agent)) as child:
            verdict = self._watch(child)
        workers.leave(self._run, self.post, child.said.get("pid", 0))
        if child.said.get("done") or self._is_unwanted():
            return
        error = child.said.get("error") or self._cause_of_death(child, verdict)
        if child.said.get("fatal"):
            self._give_up(f"{self.post}: {error}")
            return
        workers.log(
            self._run, self.post, (child.said.get("error") or error.partition("\n")[0]).splitlines()
        )
        was_healthy = child.said.get("healthy_seconds", 0) > _HEALTHY_SECONDS
        self._crashes = 1 if was_healthy else self._crashes + 1
        if self._crashes > self._run.config.recovery.max_restarts:
            self._give_up(
                f"{self.post} failed {self._crashes} times in a row. The last time:\n{error}"
            )
        elif self.post.role == "learner" or not self._run.signals().halted:
            raise RoleCrashedError(f"{self.post}: {error}")

    def _watch(self, child: Child) -> str | None:
        """Listens until the process ends. Returns why it was killed, if it was."""
        config = self._run.config
        hang_seconds = config.recovery.hang_seconds
        if self.post.role != "learner":
            hang_seconds = max(hang_seconds, config.collect.step_timeout_seconds + 5)
        verdict, leave_by = None, float("inf")
        while True:
            lines = child.listen(0.5)
            # Taken before Redis is asked anything, since that can mean a long wait.
            silence = time.monotonic() - child.heard if "pid" in child.said else 0
            workers.log(self._run, self.post, lines)
            if child.ended:
                return verdict
            if time.monotonic() - child.heard > _FROZEN_SECONDS:
                self._forks.kill_if_frozen()
            if child.said.get("done") or self._should_have_left():
                leave_by = min(leave_by, time.monotonic() + _LEAVING_SECONDS)
            if silence > hang_seconds:
                verdict = f"It made no progress for {hang_seconds:g} s, and was killed."
            elif silence > _FROZEN_SECONDS and child.is_frozen():
                verdict = "It was frozen, and was killed."
            elif time.monotonic() > leave_by or self._is_unwanted():
                if "pid" not in child.said:
                    return None
                child.said["done"] = True
            else:
                continue
            child.kill()

    def _should_have_left(self) -> bool:
        """The learner is given its time, since it writes the last checkpoint."""
        signals = self._run.signals()
        return {"collector": signals.over, "evaluator": signals.halted}.get(self.post.role, False)

    def _is_unwanted(self) -> bool:
        if self.dismissed.is_set():
            return True
        event = self._poller.read()
        return event is not None and event.ended

    def _cause_of_death(self, child: Child, verdict: str | None) -> str:
        status = child.said.get("exit")
        if verdict is not None:
            cause = verdict
        elif status == -signal.SIGALRM:
            seconds = self._run.config.collect.step_timeout_seconds
            cause = f"The environment hung for collect.step_timeout_seconds ({seconds:g})."
        elif status is None:
            cause = "Its process ended with the fork server."
        elif status < 0:
            cause = f"Its process was killed by signal {-status} ({signal.strsignal(-status)})."
        else:
            cause = f"Its process exited with status {status}."
        return redact("\n".join([cause, *child.last_lines]))

    def _give_up(self, error: str) -> None:
        self.error = error
        if not self._guest:
            with suppress(StoreError, SupersededError):
                self._run.fail(error)
