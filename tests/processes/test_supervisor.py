"""One worker's process, started by fork as on Linux or by exec as on macOS."""

import os
import signal
import threading
from contextlib import closing

import psutil
import pytest

from replayflow.pipeline.processes.starters import ExecStarter, ForkServer
from replayflow.pipeline.processes.supervisor import RoleCrashedError, Supervisor
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.servers import wait_for

COLLECTOR = WorkerId("collector")
UNPACED = {"learn.samples_per_insert": "off", "steps": 10**9, "agent.n_step": 3}


@pytest.fixture(scope="module")
def forks():
    with closing(ForkServer()) as server:
        yield server


def once_at_work(run, act):
    """Calls `act` with the collector's pid, on a thread, once it has sent rows."""

    def wait_and_act():
        table = Table.open(run.store, run.name)
        before = table.counters().inserted
        wait_for(lambda: table.counters().inserted > before)
        act(workers.live_workers(run)[0].pid)

    threading.Thread(target=wait_and_act, daemon=True).start()


def test_a_role_that_starts_by_exec_is_watched_restarted_and_seen_out(new_run):
    run = new_run(UNPACED)
    supervisor = Supervisor(run, COLLECTOR, ExecStarter())
    children = set(psutil.Process().children())
    with Lease(run):
        once_at_work(run, lambda pid: os.kill(pid, signal.SIGKILL))
        with pytest.raises(RoleCrashedError, match="killed by signal 9"):
            supervisor.attempt()
        once_at_work(run, lambda _: run.stop())
        supervisor.attempt()
    assert run.store.fields(run.keys.restarts) == {"collector-0": b"1"}
    assert supervisor.error is None and set(psutil.Process().children()) <= children


def test_a_retired_collector_sends_its_open_rows_and_the_last_one_stops_the_run(new_run, forks):
    run = new_run(UNPACED)
    with Lease(run):
        once_at_work(run, lambda _: workers.retire(run, "collector-0"))
        Supervisor(run, COLLECTOR, forks).attempt()
        counters = Table.open(run.store, run.name).counters()
        assert counters.inserted == counters.env_steps
        assert not run.signals().halted
        workers.retire(run, "collector-1")
        assert run.signals().halted


@pytest.mark.parametrize(("target", "gives_way"), [(None, True), (10**6, False)])
def test_the_evaluator_gives_way_unless_a_target_ends_the_run(new_run, forks, target, gives_way):
    run, niceness = new_run({"target_return": target}), []

    def look_and_stop():
        (evaluator,) = wait_for(lambda: workers.live_workers(run))
        niceness.append(psutil.Process(evaluator.pid).nice())
        run.stop()

    with Lease(run):
        threading.Thread(target=look_and_stop, daemon=True).start()
        Supervisor(run, WorkerId("evaluator"), forks).attempt()
    assert [one > psutil.Process().nice() for one in niceness] == [gives_way]
