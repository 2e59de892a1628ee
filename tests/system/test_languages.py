"""Whole runs with no Python of the user's: from a simulator in C to a policy in C."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from replayflow import Config, Job, Trainer, load_policy
from replayflow.pipeline.envs.seeding import Stream, episode_seeds
from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.collect.actor import Actor
from replayflow.pipeline.roles.collect.line_actor import converse
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from tests.support.c_policies import STRICT, act_in_c, compile_driver
from tests.support.commands import QUICK_FLAGS, ROOT, read_until
from tests.support.servers import wait_for


def test_a_c_tank_survives_a_kill_and_its_policy_in_c_scores_as_evaluate_does(
    cli, languages, name, store, url, tmp_path
):
    (tmp_path / "tank").symlink_to(languages / "tank")
    sizes = ["--set", "collect.collectors=1", "--set", "env.kwargs.litres=20", "--steps", "1e9"]
    training = cli.start(
        "train", "exec:./tank {litres}", "--run", name, "--json", *QUICK_FLAGS, *sizes
    )
    read_until(training, lambda event: event["learner_steps"] > 0)
    run = Run.open(store, name)
    (collector,) = [one for one in workers.live_workers(run) if one.role == "collector"]
    tanks = [one for one in cli.processes() if one.name() == "tank" and one.ppid() == collector.pid]
    assert len(tanks) == 4
    tanks[0].kill()
    wait_for(lambda: store.fields(run.keys.restarts))
    steps = latest_event(run).env_steps
    read_until(training, lambda event: event["env_steps"] > steps + 2000)
    training.terminate()
    training.communicate()
    assert list(map(int, store.fields(run.keys.restarts).values())) == [1]
    assert "tank was killed by signal 9" in cli("logs", name).out
    wait_for(lambda: not cli.processes())

    job = Job.attach(name, url=url, home=tmp_path)
    job.export(tmp_path / "policy.c")
    assert '"power_w", from 0 to 9000' in (tmp_path / "policy.h").read_text()
    sources = [languages / "controlled_tank.c", "policy.c"]
    subprocess.run(["cc", *STRICT, "-I.", *sources, "-lm"], cwd=tmp_path, check=True)
    first = episode_seeds(10, 3, Stream.EVALUATE)[0]
    in_c = float(subprocess.check_output([tmp_path / "a.out", "10", str(first)]))
    assert in_c == pytest.approx(job.evaluate(episodes=10, seed=3).return_mean, rel=1e-4)

    networks = load_model(Run.open(store, name), "best").networks
    compile_driver(tmp_path, networks)
    obs = np.random.default_rng(0).uniform([30, 40, 0, 0], [60, 55, 9000, 2], (1000, 4))
    actions = act_in_c(tmp_path, networks, {"obs": np.float32(obs)})["action"]
    assert np.abs(actions - load_policy(name, url=url).act(obs)).max() < 1e-5 * 9000


def test_an_fmu_trains_and_beats_a_proportional_controller(languages, name, url, tmp_path):
    settings = {"agent.gamma": 0.9, "agent.hidden": [32, 32], "eval.playoff": 0, "eval.episodes": 4}
    config = Config.load(
        languages / "tank_fmu.toml", env=str(languages / "tank.fmu"), steps=8000, set=settings
    )
    job = Trainer(config, run=name, url=url, home=tmp_path, local=True).train_async()
    job.result()
    _, rule = job.compare(f"{ROOT}/examples/tank.py:proportional", episodes=32)
    assert rule.difference_ci[1] < 0


def test_the_same_program_feeds_a_run_through_the_actor_until_that_is_over(
    live_run, languages, name, url, tmp_path
):
    (spaces := tmp_path / "tank.json").write_bytes(
        subprocess.check_output(languages / "tank", input=b"")
    )
    lease = live_run({"eval.episodes": 0}, str(spaces))
    command = [Path(sys.executable).with_name("replayflow"), "actor", name, "--redis", url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(languages / "tank", **pipes) as tank:
        actor = subprocess.Popen(command, stdin=tank.stdout, stdout=tank.stdin, cwd=tmp_path)
        tank.stdin.close()
        table = Table.open(lease.run.store, name)
        try:
            wait_for(lambda: table.counters().env_steps >= 300)
            lease.run.stop()
            assert (actor.wait(30), tank.wait(30)) == (0, 0)
        finally:
            actor.kill()


def test_the_actor_answers_each_line_and_refuses_a_wrong_one_with_its_text(
    live_run, name, url, tmp_path
):
    declared = {"observation_space": {"low": [0], "high": [9]}, "action_space": {"n": 3}}
    (spaces := tmp_path / "robot.json").write_text(json.dumps(declared))
    lease = live_run({"eval.episodes": 0, "agent.n_step": 1}, str(spaces))
    only_two = {"action_mask": [0, 0, 1]}
    said = [
        {"obs": [1], "info": only_two},
        {"obs": [2], "reward": 5},
        {"obs": [3], "reward": 6, "terminated": True, "taken": 1},
        {"obs": [3], "reward": 6, "terminated": True},  # A repeated last frame begins nothing.
        {"obs": [4], "reward": 0, "info": only_two},  # It prints a reset as it prints a step.
        declared | {"action_space": {"n": 4}},
    ]
    with (
        (answers := tmp_path / "answers").open("wb") as output,
        Actor.join(name, url=url, home=tmp_path) as actor,
        pytest.raises(ValueError, match=r'(?s)In line 6, the program wrote: .*"n": 4.*action is'),
    ):
        converse(actor, [json.dumps(one).encode() for one in said], output.fileno())
    first, second, third, again, fourth = map(json.loads, answers.read_text().splitlines())
    assert (
        (first, fourth) == ({"step": 2},) * 2 and second["step"] in (0, 1, 2) and "reset" in third
    )
    assert "reset" in again
    export_replay(Table.open(lease.run.store, name), tmp_path / "rows.npz", False)
    rows = np.load(tmp_path / "rows.npz")
    assert (rows["action"].tolist(), rows["reward"].tolist()) == ([2, 1], [5, 6])
