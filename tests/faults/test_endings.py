"""However a command is ended, no process is left."""

import json
import signal

import httpx
import pytest

from pipeline.runs.run import Run
from pipeline.runs.status import latest_event
from tests.commands import QUICK_FLAGS, read_until
from tests.faults.probes import checkpoint_steps, start_learning
from tests.servers import wait_for


def assert_stopped_with_a_checkpoint(store, name):
    event = latest_event(Run.open(store, name))
    assert event.state == "stopped", event.error
    assert checkpoint_steps(store, name) == event.learner_steps > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_p5_a_signal_stops_the_run(cli, store, name, number):
    process, _ = start_learning(cli, name)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 130
    assert not cli.processes()
    assert_stopped_with_a_checkpoint(store, name)


def test_a_signal_stops_a_run_whose_prefect_server_is_not_up_yet(commands, url, store, name):
    cli = commands(REPLAYFLOW_REDIS_URL=url)
    process = cli.start("train", "CartPole-v1", "--run", name, "--json", *QUICK_FLAGS)
    server = wait_for(lambda: [p for p in cli.processes() if "flows.prefect" in p.cmdline()])[0]
    server.suspend()
    read_until(process, lambda event: event["learner_steps"] > 0)
    process.send_signal(signal.SIGINT)
    last = read_until(process, lambda event: event["result"])
    server.resume()
    process.communicate()
    assert (process.returncode, last["page"]) == (130, None)
    assert_stopped_with_a_checkpoint(store, name)


def test_p5_a_cancel_in_prefect_stops_the_run(cli, prefect_environment, store, name):
    process, _ = start_learning(cli, name)
    event = read_until(process, lambda event: event["page"])
    api, login = (prefect_environment[f"PREFECT_API_{key}"] for key in ("URL", "AUTH_STRING"))
    flow_run = f"{api}/flow_runs/{event['page'].rpartition('/')[2]}"
    with httpx.Client(auth=tuple(login.split(":")), timeout=60, trust_env=False) as client:
        client.post(f"{flow_run}/set_state", json={"state": {"type": "CANCELLING"}})
        process.communicate()
        assert client.get(flow_run).json()["state_type"] == "CANCELLED"
    assert not cli.processes()
    assert_stopped_with_a_checkpoint(store, name)


def test_p5_kill_9_of_the_command_stops_the_run(cli, store, name):
    process, _ = start_learning(cli, name)
    process.kill()
    process.communicate()
    wait_for(lambda: not cli.processes())
    assert_stopped_with_a_checkpoint(store, name)


def test_p5_kill_9_of_the_owner_fails_the_run(cli, name):
    process, _ = start_learning(cli, name)
    [owner] = [each for each in cli.processes() if "flows.owner" in each.cmdline()]
    owner.kill()
    last = json.loads(process.communicate()[0].splitlines()[-1])
    assert process.returncode == 1
    assert last["state"] == "failed"
    assert f"replayflow resume {name}" in last["error"]
    wait_for(lambda: not cli.processes())
