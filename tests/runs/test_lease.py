"""What the owner does at each beat of its lease."""

import os

import pytest

from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.workers import WorkerId

JOINER = WorkerId("collector", 1)


def is_halted_after(lease, beats):
    for _ in range(beats):
        lease.beat()
    return lease.run.signals().halted


@pytest.mark.parametrize("has_met_a_limit", [False, True])
def test_a_run_stops_once_the_joiner_that_outlived_its_collectors_is_gone(new_run, has_met_a_limit):
    lease = Lease(run := new_run({"collect.collectors": 1}))
    workers.beat(run, JOINER)
    workers.retire(run, "collector-0")
    for _ in range(2):  # As across its restarts.
        workers.beat(run, JOINER)
        assert not is_halted_after(lease, 40)
        workers.leave(run, JOINER, os.getpid())
        assert not is_halted_after(lease, 20)
    if has_met_a_limit:
        run.end("target")
    assert is_halted_after(lease, 20) != has_met_a_limit


def test_a_run_without_collectors_of_its_own_waits_for_joiners(new_run):
    run = new_run({"collect.collectors": 0}, local=False)
    assert not is_halted_after(Lease(run), 40)
