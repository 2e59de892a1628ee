"""Whole runs: real processes, Redis and Prefect."""

import itertools
import os
import signal
import sys

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.commands import QUICK_FLAGS, ROOT, SIMULATORS, UNHURRIED, read_until
from tests.support.projects import IMPORTS_NAMESAKES, ONLY_THE_PACKAGE, users_folder
from tests.support.servers import wait_for

ENDLESS = ("--steps", "1e9", *QUICK_FLAGS)


def test_one_command_learns_cartpole_beside_a_users_own_pipeline(commands, tmp_path):
    """Everything is embedded, and the environment imports the project's namesakes of our folders.

    Its home has a name that is no part of a URL, and a proxy is set that httpx cannot use.
    """
    users_folder(tmp_path)
    (tmp_path / "mine.py").write_text(
        "import os, gymnasium\ndef make(num_envs):\n"
        "    print('chatter', os.environ.get('no_proxy'))\n"
        "    return gymnasium.make_vec('CartPole-v1', num_envs)\n" + IMPORTS_NAMESAKES
    )
    home = tmp_path / "homes" / "études%20#1 what?"
    home.parent.mkdir()
    cli = commands(
        REPLAYFLOW_HOME=str(home),
        PREFECT_HOME=str(home.parent / ".prefect"),
        ALL_PROXY="socks5://127.0.0.1:9",
        **ONLY_THE_PACKAGE,
    )
    *_, last = cli.json("train", "mine:make", "--target-return", 150, "--run", "demo")
    assert last["result"]["reached_target"] and cli.processes() == []
    assert cli.json("evaluate", "demo", "--seed", 7)[0]["return_mean"] > 100
    assert f"collector-0: chatter {os.environ.get('no_proxy')}" in cli("logs", "demo").out
    assert last["page"] and (home / "prefect" / "prefect.db").exists()
    assert list(home.parent.iterdir()) == [home]
    assert cli.json("runs") == [last] and cli.processes() == []


def test_a_run_shows_in_prefect_and_each_collector_has_one_torch_thread(cli, name, api, tmp_path):
    cli.environment["OMP_NUM_THREADS"] = "4"
    shown = cli("train", f"{SIMULATORS}:TorchThreads", "--run", name, "--steps", 1500, *QUICK_FLAGS)
    assert f"replayflow evaluate {name}" in shown.out and "\x1b" not in shown.out
    cli("replay", "export", name, "--out", "rows.npz")
    assert set(np.load(tmp_path / "rows.npz")["next_obs"].ravel()) == {1}

    flows = api.flow_runs_of(name).values()
    assert {
        flow["name"].removeprefix(name): bool(flow["parent_task_run_id"]) for flow in flows
    } == {
        "": False,
        **dict.fromkeys(["-collector-0", "-collector-1", "-learner", "-reporting"], True),
    }
    assert {flow["state_type"] for flow in flows} == {"COMPLETED"}
    found = api.find("artifacts", artifacts={"key": {"like_": name}})
    artifacts = {artifact["type"]: artifact["data"] for artifact in found}
    assert artifacts["progress"] == 100 and f"`{name}` finished" in artifacts["markdown"]
    board = EventAccumulator(str(tmp_path / ".replayflow/runs" / name / "tensorboard")).Reload()
    assert board.Scalars("eval/return")[-1].value == 7


def test_a_detached_run_outlives_its_command_until_it_is_stopped(cli, name, url, store):
    starter = cli("train", UNHURRIED, "--run", name, "--detach", *ENDLESS)
    assert f"watch {name}" in starter.out
    plain = cli.start(ROOT / "examples/subscriber.py", url, name, program=sys.executable)
    leaver, watcher = (cli.start("watch", name, "--json") for _ in range(2))
    read_until(leaver, lambda event: event["learner_steps"] > 0)
    os.killpg(leaver.pid, signal.SIGINT)
    assert leaver.wait() == 130

    (status,) = wait_for(lambda: [s for s in cli.json("status", name) if len(s["workers"]) == 4])
    assert status["state"] == "running"
    assert [w["role"] for w in status["workers"]] == [
        "collector",
        "collector",
        "evaluator",
        "learner",
    ]
    assert "is taken" in cli("train", "CartPole-v1", "--run", name, status=2).err

    cli("stop", name)
    last = read_until(watcher, lambda event: event["result"])
    assert last["state"] == "stopped" and watcher.wait() == 0
    assert plain.communicate()[0].splitlines()[-1].startswith(f"stopped {last['env_steps']}")
    saved = store.call("HGET", f"replayflow:{{{name}}}:checkpoint", "version")
    assert saved.decode().endswith(f":{last['learner_steps']}")
    wait_for(lambda: not cli.processes())
    cli("delete", name, status=2)
    cli("delete", name, "--yes")
    assert (
        store.call("KEYS", f"*{name}*") == []
        and not (cli.folder / ".replayflow/runs" / name).exists()
    )


def test_three_runs_two_at_a_time(cli, name):
    group = ("--run", name, "--runs", 3, "--parallel", 2)
    each = ("--steps", 600, *QUICK_FLAGS, "--collectors", 1)
    events = cli.json("train", "CartPole-v1", *group, *each)
    for before, after in itertools.pairwise(events):
        assert before["seq"] < after["seq"] and before["progress"] <= after["progress"]
    last = events[-1]
    assert (last["state"], last["progress"], last["runs_done"]) == ("finished", 1, 3)
    assert sorted(result["run"] for result in last["results"]) == [f"{name}-{i}" for i in range(3)]
    assert cli.processes() == []
