"""Whole sweeps: their ranking, their failed trials, and their resumes."""

import csv
import os
import signal

import pytest

from replayflow import Config, Job, Replay, RunFailedError, Trainer
from replayflow.pipeline.batches.trial_faults import plan_in_subprocess
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import ProcessId
from replayflow.pipeline.views.summary import outcomes
from tests.support.commands import QUICK_FLAGS, ROOT, read_until
from tests.support.projects import USERCODE
from tests.support.servers import wait_for
from tests.support.simulators.dials import STUBBORN, Dial, Till

DIAL = "tests.support.simulators.dials:Dial"
SHORT = {"steps": 400, "learn.start_rows": 64, "collect.collectors": 1}
ONE_TASK = {"eval.env_kwargs": {"pay": 1, "fault": None}}


def states(trials):
    return [trial.state for trial in trials]


def test_a_sweep_prunes_ranks_and_scores_its_winner_again(trainer, store, url, name, tmp_path):
    place, pays = {"url": url, "home": tmp_path}, [2, 8, 3, 1, 9]
    settings = SHORT | {"steps": 4000, "eval.every": 100, "seed": 7, "agent.kind": STUBBORN}
    job = trainer(Till, settings).sweep({"agent.kwargs.action": pays})
    best, (*_, last) = job.best(), job
    assert states(last.trials) == ["finished", "finished", "finished", "pruned", "finished"]
    assert [trial.eval_return for trial in last.trials] == pays
    assert [trial.eval_return for trial in job.trials()] == [9, 8, 3, 2, 1]
    assert (best.run, best.eval_return) == (f"{name}-4", 9)
    assert best.settings == {"agent.kwargs.action": 9}
    assert (last.state, last.progress, last.runs_done, last.best_return) == ("finished", 1, 6, 9)
    assert [Run.open(store, run).config.seed for run in (best.run, *best.runs)] == [7, 8]
    assert Config.load(best.config) == Config.load(
        set={**Run.open(store, name).record.sweep.given, "agent.kwargs.action": 9}
    )
    winner = Job.attach(best.run, **place)
    assert [one.due for one in winner.evaluations()] == list(range(100, 4001, 100))
    assert Job.attach(f"{name}-3", **place).result()[0].env_steps < 4000

    assert not store.call("EXISTS", Run.open(store, f"{name}-3").keys.contenders)

    loser = f"{name}-0"
    with Replay.open(best.run, **place) as replay:
        assert len(replay) > 0
    assert Job.attach(loser, **place).evaluate(1).return_mean == 2
    for use in (
        lambda: Replay.open(loser, **place),
        lambda: Trainer.resume(loser, steps=9000, **place),
        lambda: trainer(Till, {"from_run": loser}, run=f"{name}x").train(),
    ):
        with pytest.raises(InputError, match="its rows were deleted"):
            use()
    with pytest.raises(InputError, match="would not compare"):
        Trainer.resume(name, steps=9000, **place)
    assert Trainer.resume(name, **place).best() == best
    job.delete()
    assert list(store.scan(f"replayflow:{{{name}*")) == []


@pytest.mark.parametrize(
    ("limit", "ranked", "words"),
    [(2, [2, 1, 3, 4], "overlapped with that of"), (0.5, [1, 2, 3, 4], "No trial has kept")],
)
def test_trials_are_ranked_on_the_same_episodes_and_within_the_limits(
    trainer, limit, ranked, words
):
    lottery = {"weather": 100, "costs": [0, 1, 2, 3, 4]}
    settings = {
        "agent.kind": f"{USERCODE}:Stubborn",
        "env.kwargs": lottery,
        "eval.limits.cost": limit,
    }
    sweeper = trainer(f"{USERCODE}:Lottery", SHORT | settings)
    with pytest.raises(InputError, match=r"cannot search eval\.limits\.cost"):
        sweeper.sweep({"eval.limits.cost": [1, 2]})
    job = sweeper.sweep({"agent.kwargs.action": [4, 1, 3, 2]}, prune=False)
    *_, last = job
    trials = job.trials()
    assert [trial.settings["agent.kwargs.action"] for trial in trials] == ranked
    assert len({round(t.eval_return - a, 6) for t, a in zip(trials, ranked, strict=True)}) == 1
    assert all(low < t.eval_return < high for t in trials for low, high in [t.eval_return_ci])
    assert words in outcomes(last) and last.best.run == trials[0].run


def test_trials_that_fail_are_recorded_and_the_rest_go_on(trainer, name, tmp_path):
    faults = ["refuses", "breaks", "<script>$^$</script>"]
    job = trainer(Dial, SHORT | ONE_TASK | {"steps": 600}).sweep(
        {"env.kwargs.fault": faults}, seeds=2
    )
    best, (*_, last) = job.best(), job
    assert states(last.trials) == ["failed", "failed", "finished"]
    assert "no such dial" in last.trials[0].error and "the dial broke" in last.trials[1].error
    assert best.runs == [f"{name}-best", f"{name}-best.1"]

    page = job.report(tmp_path / "sweep.html").read_text()
    assert "Return against env.kwargs.fault" in page and "<script>" not in page
    assert page.index(f"<td>{name}-2") < page.index(f"<td>{name}-1")
    with job.report(tmp_path / "sweep.csv").open() as file:
        assert {row["run"] for row in csv.DictReader(file)} >= {f"{name}-2.1", f"{name}-best"}


def test_a_sweep_in_which_no_trial_finishes_fails(trainer):
    job = trainer(Dial, SHORT | {"steps": 600, "env.kwargs.fault": "breaks"}).sweep("learn.lr=[1]")
    with pytest.raises(RunFailedError, match=r"(?s)No trial finished.*the dial broke"):
        job.best()


def test_a_sweep_that_an_outage_has_failed_begins_those_trials_anew(
    trainer, url, name, tmp_path, monkeypatch
):
    monkeypatch.setenv("DIAL_IS_AWAY", "1")
    settings = SHORT | {"steps": 600, "eval.env_kwargs.pay": 0}
    job = trainer(Dial, settings).sweep({"env.kwargs.pay": [0, 1]})
    with pytest.raises(RunFailedError, match="No trial finished"):
        job.best()
    monkeypatch.undo()
    *_, last = Trainer.resume(name, url=url, home=tmp_path)
    assert (last.state, states(last.trials)) == ("finished", ["finished"] * 2)


def test_an_open_trial_keeps_its_settings(trainer, url, name, tmp_path):
    job = trainer(Dial, SHORT | {"steps": 10**9}).sweep("learn.lr=[0.1]")
    next(event for event in job if event.env_steps)
    job.cancel()
    assert job.best() is None and states(job.trials()) == ["stopped"]
    with pytest.raises(InputError, match="has yet to score"):
        Trainer.resume(f"{name}-0", set={"env.kwargs.pay": 9}, url=url, home=tmp_path)


def test_a_winner_that_learned_nothing_says_so(trainer):
    *_, last = trainer(Dial, {"steps": 100, "eval.every": 100}).sweep("learn.lr=[0.1]")
    assert "-best: no_updates" in outcomes(last)


def test_offline_trials_wait_for_their_evaluations_too(trainer, url, name, tmp_path):
    trainer(Dial, SHORT, run=f"{name}x").train()
    offline = {"from_run": f"{name}x", "steps": None, "collect.collectors": 0, "learner_steps": 30}
    best = trainer(Dial, offline | {"eval.every": 5}).sweep("agent.imitation=[0.5]").best()
    scored = Job.attach(best.run, url=url, home=tmp_path).evaluations()
    assert [(one.due, one.learner_steps) for one in scored] == [(n, n) for n in range(5, 31, 5)]


def test_a_killed_sweep_resumes_without_repeating_a_trial(cli, api, store, url, name, tmp_path):
    cli.environment["PYTHONPATH"] = str(ROOT)
    flags = (*QUICK_FLAGS, "--collectors", 1, "--steps", 1000, "--set", "eval.every=100")
    over = ("--over", "env.kwargs.pay=uniform(0, 1)", "--trials", 4, "--parallel", 2, "--no-prune")
    over += ("--set", "eval.env_kwargs.pay=1")
    command = cli.start("sweep", DIAL, "--run", name, *flags, *over, "--json")
    before = read_until(command, lambda event: event["runs_done"] == 2)
    owner = store.call("HGET", Run.open(store, name).keys.run, "owner")
    os.kill(ProcessId.model_validate_json(owner).pid, signal.SIGKILL)
    command.communicate()
    assert command.returncode == 1
    begun = {one.run: one.settings for one in Job.attach(name, url=url, home=tmp_path).trials()}

    last = cli.json("resume", name)[-1]
    trials = {trial["run"]: trial for trial in last["trials"]}
    assert [trial["state"] for trial in trials.values()] == ["finished"] * 4
    assert all(trials[run]["settings"] == settings for run, settings in begun.items())
    assert all(result in last["results"] for result in before["results"])
    assert (last["best"]["run"], last["best"]["eval_return"]) == (f"{name}-0", 1)
    scored = Job.attach(f"{name}-3", url=url, home=tmp_path).evaluations()
    assert [one.due for one in scored] == list(range(300, 1001, 100))

    def flow_runs(run):
        return api.find("flow_runs", flow_runs={"name": {"any_": [run]}})

    wait_for(lambda: {one["state_type"] for one in flow_runs(name)} == {"CRASHED", "COMPLETED"})
    assert all(one["parent_task_run_id"] for one in flow_runs(f"{name}-best"))
    assert f"{last['best']['run']} wins" in cli("watch", name).out


def test_a_simulator_that_crashes_while_a_trial_is_planned_fails_that_trial():
    with pytest.raises(InputError, match="with status 7"):
        plan_in_subprocess(Config.load(env=DIAL, set={"env.kwargs.fault": "crashes"}), "a")


def test_a_sweep_that_is_cancelled_in_prefect_keeps_its_open_trial(cli, api, name):
    cli.environment["PYTHONPATH"] = str(ROOT)
    flags = (*QUICK_FLAGS, "--collectors", 1, "--steps", 10**9, "--over", "learn.lr=[0.1, 0.2]")
    command = cli.start("sweep", DIAL, "--run", name, *flags, "--json")
    read_until(command, lambda event: event["env_steps"])
    api.set_state(api.flow_runs_of(name)[""], "CANCELLING")
    last = read_until(command, lambda event: event["trials"])
    assert (last["state"], last["best"], len(last["trials"])) == ("stopped", None, 1)
    command.communicate()
    assert cli.json("replay", "inspect", f"{name}-0")[0]["size"] > 0
