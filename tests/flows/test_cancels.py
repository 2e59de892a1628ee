"""What Prefect's page shows of a run's roles, and what cancelling each flow run does."""

import json
import os
import signal
from datetime import datetime

import psutil

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import live_workers
from tests.support.commands import read_until
from tests.support.probes import assert_stopped_with_a_checkpoint, start_learning
from tests.support.servers import wait_for

SUBFLOWS = ("learner", "collector-0", "collector-1", "reporting")


def test_subflows_span_their_processes_show_retries_and_can_be_cancelled(cli, api, store, name):
    """One run and its resumes for the whole story, since starting is most of the cost."""

    def pids():
        return {worker.name: worker.pid for worker in live_workers(Run.open(store, name))}

    def all_at_work():
        wait_for(lambda: len(pids()) == 4)
        running = dict.fromkeys(("", *SUBFLOWS), "RUNNING")
        wait_for(lambda: api.states_of(name) == running)
        return api.flow_runs_of(name)

    def cancel(subflow):
        api.set_state(flow_runs[subflow], "CANCELLING")
        wait_for(lambda: api.states_of(name)[subflow] == "CANCELLED")

    def stops():
        assert json.loads(process.communicate()[0].splitlines()[-1])["state"] == "stopped"
        assert_stopped_with_a_checkpoint(store, name)
        assert not cli.processes()
        return api.states_of(name)

    def resume():
        for flow_run in flow_runs.values():
            api.delete(f"/flow_runs/{flow_run['id']}")
        return cli.start("resume", name, "--json")

    process, _ = start_learning(cli, name)
    flow_runs = all_at_work()
    for role in SUBFLOWS[:3]:
        began = datetime.fromisoformat(flow_runs[role]["start_time"]).timestamp()
        assert began < psutil.Process(pids()[role]).create_time() + 1  # Boot time is in seconds.

    os.kill(killed := pids()["collector-0"], signal.SIGKILL)
    wait_for(lambda: pids().get("collector-0", killed) != killed)
    of_collector = {"flow_run_id": {"any_": [flow_runs["collector-0"]["id"]]}}

    def attempts():
        return [
            (t["state_name"], t["run_count"]) for t in api.find("task_runs", task_runs=of_collector)
        ]

    wait_for(lambda: attempts() == [("Retrying", 2)])

    api.set_state(flow_runs["reporting"], "CANCELLING")
    cancel("collector-0")
    wait_for(lambda: api.states_of(name)["reporting"] == "CANCELLED")
    assert set(pids()) == {"collector-1", "learner", "evaluator"}
    steps = cli.json("status", name)[0]["env_steps"]
    read_until(process, lambda event: event["env_steps"] > steps + 500)
    cancel("collector-1")
    assert stops() == dict.fromkeys(SUBFLOWS, "CANCELLED") | {
        "": "COMPLETED",
        "learner": "COMPLETED",
    }

    for cancelled in ("learner", ""):
        process = resume()
        flow_runs = all_at_work()
        cancel(cancelled)
        assert stops() == dict.fromkeys(flow_runs, "COMPLETED") | {cancelled: "CANCELLED"}
