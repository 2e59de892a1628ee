"""Reads the states of a run's flow runs, and acts on them.

Nothing interrupts a subflow in its parent's process, and Prefect does not notice a machine that
vanishes. So the owner asks for all the states at once, every `POLL_SECONDS`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.logging import get_logger
from prefect.states import Cancelled, Crashed

from replayflow.flows.pools import PooledWorker, pool_of
from replayflow.flows.roles import is_cancel
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace

POLL_SECONDS = 2.0
_PAGE_ROWS = 200  # The most that Prefect's API gives at once.


class Watcher:
    """Turns cancels in Prefect into stops and retirements, and tends the workers on pools."""

    def __init__(self, workspace: Workspace, run: Run, flow_run_id: UUID) -> None:
        self._run, self._id = run, flow_run_id
        self._lost_id = run.state().flow_run
        self._pooled = [
            PooledWorker(workspace, run, worker)
            for worker in workers.planned(run.record)
            if pool_of(run.config, worker.role)
        ]
        self.leave = threading.Event()
        """Set it once the run has ended, and its subflows have."""
        self.cancelled = False
        """Whether the training flow itself was cancelled."""

    def watch(self) -> None:
        """Polls until `leave` is set. First it marks a lost owner's flow runs as crashed."""
        with self._despite_prefect():
            if self._lost_id is not None and UUID(self._lost_id) != self._id:
                mark_lost_flow_runs(UUID(self._lost_id))
        pause = 0 if self._pooled else POLL_SECONDS  # The first poll places the pooled workers.
        while not self.leave.wait(pause):
            pause = POLL_SECONDS
            with self._despite_prefect():
                self._poll()
        with self._despite_prefect():
            self._tidy_up()

    def _poll(self) -> None:
        found = self._flow_runs()
        replaced = {each for worker in self._pooled for each in worker.replaced}
        for flow_run in found.values():
            if not is_cancel(flow_run.state) or flow_run.id in replaced:
                continue
            name = flow_run.name.removeprefix(f"{self._run.name}-")
            if flow_run.id == self._id:
                self._run.stop()
            elif not workers.is_retired(self._run, name):
                workers.retire(self._run, name)
        alive = {worker.name for worker in workers.live_workers(self._run)} if self._pooled else ()
        for worker in self._pooled:
            worker.tend(found, str(worker.id) in alive, POLL_SECONDS)

    def _tidy_up(self) -> None:
        """Cancels the subflows that no pool has started, and those here that are `Cancelling`.

        The first would start after their run, and nobody else would end the second.
        """
        with get_client(sync_client=True) as client:
            for flow_run in self._flow_runs().values():
                state, is_here = flow_run.state, flow_run.deployment_id is None
                if state is None or flow_run.id == self._id:
                    continue
                if state.is_scheduled() or (is_here and state.is_cancelling()):
                    client.set_flow_run_state(flow_run.id, Cancelled(message="Its run has ended."))

    def _flow_runs(self) -> dict[UUID, FlowRun]:
        found = _with_subflows(self._id)
        self.cancelled |= any(each.id == self._id and is_cancel(each.state) for each in found)
        return {each.id: each for each in found}

    @contextmanager
    def _despite_prefect(self) -> Iterator[None]:
        """Only logs an error of Prefect's, since training goes on while its server is away.

        A refusal, such as that of a pool which has been deleted, fails the run.
        """
        try:
            yield
        except InputError as error:
            self._run.fail(str(error))
        except Exception as error:
            get_logger("replayflow").warning("Could not look at the flow runs: %r", error)


def mark_lost_flow_runs(lost: UUID) -> None:
    """Marks the flow runs of a killed owner as crashed. Nobody else would ever end them."""
    with get_client(sync_client=True) as client:
        for flow_run in _with_subflows(lost):
            was_in_owner = flow_run.id == lost or flow_run.deployment_id is None
            if was_in_owner and flow_run.state and not flow_run.state.is_final():
                why = "Its process was lost, and the run was resumed."
                client.set_flow_run_state(flow_run.id, Crashed(message=why), force=True)


def _with_subflows(parent: UUID) -> list[FlowRun]:
    """A flow run, and its subflows here and on pools."""
    ours = {"any_": [parent]}
    wanted = FlowRunFilter.model_validate(
        {"operator": "or_", "id": ours, "parent_flow_run_id": ours}
    )
    found: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(found)):
            found += page
            if len(page) < _PAGE_ROWS:
                break
    return found
