"""However a command is ended, no process is left."""

import json
import signal
import time

import psutil
import pytest

from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import live_workers
from tests.support.commands import QUICK_FLAGS, UNHURRIED, read_until
from tests.support.probes import assert_stopped_with_a_checkpoint, start_learning
from tests.support.servers import wait_for


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_stops_the_run(cli, store, name, number):
    process, _ = start_learning(cli, name)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 130
    assert not cli.processes()
    assert_stopped_with_a_checkpoint(store, name)


def test_a_signal_stops_a_run_whose_prefect_server_is_not_up_yet(commands, url, store, name):
    cli = commands(REPLAYFLOW_REDIS_URL=url)
    process = cli.start("train", "CartPole-v1", "--run", name, "--json", *QUICK_FLAGS)
    server = wait_for(
        lambda: [p for p in cli.processes() if "replayflow.flows.server" in p.cmdline()]
    )[0]
    server.suspend()
    read_until(process, lambda event: event["seq"] > 3)
    process.send_signal(signal.SIGINT)
    last = read_until(process, lambda event: event["result"])
    server.resume()
    process.communicate()
    assert (process.returncode, last["page"]) == (130, None)
    assert (last["state"], last["env_steps"]) == ("stopped", 0)


def test_a_local_run_whose_reader_leaves_stops_with_a_checkpoint(cli, store, name):
    process = cli.start(
        "train", UNHURRIED, "--local", "--run", name, "--steps", "1e9", *QUICK_FLAGS
    )
    next(line for line in process.stdout if "starting" not in line)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 130)
    assert_stopped_with_a_checkpoint(store, name)


def test_a_machine_that_sleeps_past_every_limit_loses_no_role(cli, store, name):
    limits = ("--set", "recovery.hang_seconds=5", "--set", "collect.step_timeout_seconds=3")
    process, _ = start_learning(cli, name, *limits, "--set", "env.kwargs.seconds=0.002")
    run = Run.open(store, name)
    before = wait_for(lambda: len(found := live_workers(run)) == 4 and found)
    asleep = cli.processes()
    for each in asleep:
        each.suspend()
    time.sleep(6)
    run.write("HSET", run.keys.run, "owner_until_ms", 0)  # As after minutes.
    for each in asleep:
        each.resume()
    steps = latest_event(run).env_steps
    read_until(process, lambda event: event["env_steps"] > steps + 500)
    assert all(psutil.pid_exists(worker.pid) for worker in before)
    assert store.fields(run.keys.restarts) == {}


def test_kill_9_of_the_owner_fails_the_run_and_of_the_command_stops_it(cli, api, store, name):
    process, _ = start_learning(cli, name)
    wait_for(lambda: list(api.states_of(name).values()) == ["RUNNING"] * 5)
    lost = {"id": {"any_": [each["id"] for each in api.flow_runs_of(name).values()]}}
    [owner] = [each for each in cli.processes() if "replayflow.flows.owner" in each.cmdline()]
    owner.kill()
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert process.returncode == 1
    assert last["state"] == "failed"
    assert f"replayflow resume {name}" in last["error"]
    wait_for(lambda: not cli.processes())

    process = cli.start("resume", name, "--json")
    read_until(process, lambda event: event["seq"] > last["seq"] and event["state"] == "running")
    read_until(process, lambda event: event["learner_steps"])
    crashed = {**lost, "state": {"type": {"any_": ["CRASHED"]}}}
    wait_for(lambda: len(api.find("flow_runs", flow_runs=crashed)) == 5)
    process.kill()
    process.communicate()
    wait_for(lambda: not cli.processes())
    assert_stopped_with_a_checkpoint(store, name)


def test_a_run_fails_if_redis_loses_the_learners_end(cli, store, name):
    process, _ = start_learning(cli, name)
    run = Run.open(store, name)
    workers = wait_for(lambda: len(found := live_workers(run)) == 4 and found)
    [evaluator] = [psutil.Process(each.pid) for each in workers if each.role == "evaluator"]
    evaluator.suspend()  # So that the run cannot end first.
    run.end("time")
    wait_for(lambda: store.call("HDEL", run.keys.run, "learner_done"))
    wait_for(lambda: run.signals().halted)
    assert "lost the learner's last writes" in process.communicate()[1]
