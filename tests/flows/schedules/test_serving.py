"""`serve`, and `training_flow` as a step of another flow."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack

import pytest

from replayflow import Config
from replayflow.flows.schedules.series import (
    SeriesSpec,
    only_server,
    prune,
    runs_of,
    turn,
    with_previous,
)
from replayflow.flows.schedules.serving import Scheduler
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.checkpoints import (
    Checkpoint,
    Weights,
    load_checkpoint,
    save_checkpoint,
)
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from tests.support.commands import QUICK, ROOT
from tests.support.projects import (
    IMPORTS_NAMESAKES,
    ONLY_THE_PACKAGE,
    command_lines,
    flags,
    stored_rows,
    users_folder,
)
from tests.support.servers import wait_for

PASSWORD = "a-password-of-the-simulator"


@pytest.mark.timeout(600)
def test_a_served_series(cli, api, workspace, name, tmp_path):
    """One server for the whole story, since starting it is most of the cost."""
    users_folder(tmp_path)
    (tmp_path / "dial.py").write_text(
        "import unhurried\ndef make(database):\n    return unhurried.make()\n" + IMPORTS_NAMESAKES
    )
    shutil.copy(ROOT / "tests/support/simulators/unhurried.py", tmp_path)
    earlier = {
        "name": name,
        "flow_id": api.post("/flows/", json={"name": "scheduled-training"}).json()["id"],
        "entrypoint": "flows.schedules.scheduled_flow",  # As an earlier release has left it.
        "job_variables": {"env": {"SITE": "2"}},
    }
    earlier = api.post("/deployments/", json=earlier).json()
    cli.environment |= ONLY_THE_PACKAGE
    cli.environment["PREFECT_LOGGING_LEVEL"] = "WARNING"  # Nobody reads the pipe.
    database = f"redis://user:{PASSWORD}@127.0.0.1"
    (tmp_path / "run.json").write_text(json.dumps({"env.kwargs.database": database}))
    server = cli.start(
        *("serve", "dial:make", "--config", "run.json", *flags(QUICK), "--run", name),
        *("--interval", 2, "--from", "previous", "--keep", 2),
        *("--steps", 400, "--collectors", 1, "--publish", "policy.pt2", "--min-gain", 1000),
    )

    def eventually(condition):
        def look():
            assert server.poll() is None, server.stderr.read()
            return condition()

        return wait_for(look, 240)

    def ended(run):
        return eventually(lambda: latest_event(run).result)

    def ready_runs():
        return [run for run in runs_of(workspace, name) if run.record.ready]

    def flow_runs(*states):
        wanted = {"deployment_id": {"any_": [served["id"]]}, "state": {"type": {"any_": states}}}
        return api.post("/flow_runs/filter", json={"flow_runs": wanted}).json()

    first, second = eventually(lambda: len(runs := ready_runs()) == 2 and runs)
    served = api.get(f"/deployments/name/scheduled-training/{name}").json()
    assert (served["id"], served["job_variables"]) == (earlier["id"], earlier["job_variables"])
    schedule = f"/deployments/{served['id']}/schedules/{served['schedules'][0]['id']}"
    api.patch(schedule, json={"active": False}).raise_for_status()
    before, after = ended(first), ended(second)
    assert before.state == after.state == "finished"
    assert (before.published, after.published) == (True, False)
    (tmp_path / "policy.pt2").unlink()  # Each later run would take seconds to load it.
    assert "Skipped" in [each["state_name"] for each in flow_runs("CANCELLED")]
    assert second.config.from_run == first.name
    assert stored_rows(second)[: before.env_steps] == stored_rows(first)

    eventually(lambda: not flow_runs("SCHEDULED", "PENDING", "RUNNING"))
    changes = {"parameters": {"changes": {"steps": 10**9, "learn.lr": 0.5}}}
    by_hand = api.post(f"/deployments/{served['id']}/create_flow_run", json=changes).json()
    third = eventually(lambda: (run := ready_runs()[-1]).config.learn.lr == 0.5 and run)
    eventually(lambda: latest_event(third).learner_steps)
    assert PASSWORD not in command_lines(cli)
    cancel = {"state": {"type": "CANCELLING"}}
    api.post(f"/flow_runs/{by_hand['id']}/set_state", json=cancel).raise_for_status()
    result = ended(third)
    assert result.state == "stopped"
    assert load_checkpoint(third).weights.learner_steps == result.learner_steps
    eventually(lambda: by_hand["id"] in [each["id"] for each in flow_runs("CANCELLED")])
    assert [run.name for run in runs_of(workspace, name)][1:] == [third.name]  # --keep

    shown = api.post("/flow_runs/filter", json={"flow_runs": {"name": {"like_": name}}}).text
    assert "redis://user:***@" in shown
    assert PASSWORD not in shown + json.dumps(served)

    api.post(f"/deployments/{served['id']}/create_flow_run", json=changes).raise_for_status()
    last = eventually(lambda: (run := ready_runs()[-1]).name != third.name and run)
    eventually(lambda: latest_event(last).page)
    os.killpg(server.pid, signal.SIGINT)  # As Ctrl-C does.
    server.communicate()
    assert (server.returncode, latest_event(last).state) == (130, "stopped")
    assert api.get(f"/deployments/{served['id']}").json()["paused"]


def test_training_flow_is_a_step_of_a_users_flow(cli, api, store, name, tmp_path):
    settings = QUICK | {"collect.collectors": 1}
    settings["env.kwargs.database"] = f"redis://user:{PASSWORD}@127.0.0.1"
    users_folder(tmp_path / "code")
    (tmp_path / "nightly.py").write_text(f"""
from prefect import flow
from replayflow import Config, training_flow

@flow
def nightly():
    config = Config.load(env="code/usercode.py:Dial", steps=400, set={settings})
    return training_flow.with_options(retries=0)(config, {name!r})

print(nightly().model_dump_json())
""")
    out, err = cli.start("nightly.py", program=sys.executable).communicate()
    assert out, err
    result = latest_event(Run.open(store, name)).result
    assert (json.loads(out), result.state) == (result.model_dump(mode="json"), "finished")
    found = api.post("/flow_runs/filter", json={"flow_runs": {"name": {"any_": [name]}}}).json()
    assert [(each["state_type"], bool(each["parent_task_run_id"])) for each in found] == [
        ("COMPLETED", True)
    ]
    assert "redis://user:***@" in json.dumps(found) and PASSWORD not in json.dumps(found)
    assert PASSWORD in Run.open(store, name).config.env.kwargs["database"]


@pytest.mark.parametrize(
    ("cron", "interval", "words"),
    [
        ("every night", None, "--cron takes five fields"),
        ("61 2 * * *", None, "--cron takes five fields"),
        (None, float("inf"), "--interval takes seconds"),
        (None, None, "one of --cron and --interval"),
        ("0 2 * * *", 60, "one of --cron and --interval"),
    ],
)
def test_a_bad_schedule_is_refused(cron, interval, words):
    with pytest.raises(ValueError, match=words):
        Scheduler(Config.load(env="CartPole-v1"), None, None, cron, interval)


def test_a_source_that_does_not_fit_is_refused_before_anything_is_served(past, url, tmp_path):
    config = Config.load(env="Acrobot-v1", from_run=past("finished").name)
    with pytest.raises(ValueError, match=config.from_run):
        Scheduler(config, None, None, "0 2 * * *", None).serve(url, tmp_path, pytest.fail)


@pytest.fixture
def past(workspace, name):
    """Adds a run in the given state to the series `name`."""

    def add(state, checkpoint=True):
        record = plan(Config.load(env="CartPole-v1"), f"{name}-{len(runs_of(workspace, name))}")
        run = create(workspace, record.model_copy(update={"series": name}))
        if checkpoint:
            save_checkpoint(run, Checkpoint(Weights(0, 0, b""), b""))
        if state == "running":
            owners.enter_context(Lease(run))
        else:
            with Lease(run):
                run.end("steps") if state == "finished" else run.fail("It broke.")
        return run

    with ExitStack() as owners:
        yield add


def test_previous_is_the_newest_run_with_a_checkpoint_and_all_its_rows(past, workspace, name):
    config = Config.load(from_run="previous", preload="rows.npz")
    first = with_previous(config, runs_of(workspace, name))
    assert (first.from_run, first.preload) == (None, "rows.npz")
    past("finished")
    usable = past("failed")
    past("failed", checkpoint=False)
    past("failed").revised(ready=False)
    later = with_previous(config, runs_of(workspace, name))
    assert (later.from_run, later.preload) == (usable.name, None)


def test_keep_removes_failures_but_not_the_last_good_run_or_a_live_one(past, workspace, name):
    states = ("running", "finished", "finished", "failed", "failed", "failed")
    names = [past(state).name for state in states]
    prune(workspace, name, keep=2)
    assert [run.name for run in runs_of(workspace, name)] == [names[0], names[2], *names[4:]]


def test_keep_spares_the_run_that_the_series_starts_from(past, workspace, name):
    names = [past("finished").name for _ in range(3)]
    prune(workspace, name, keep=1, parent=names[0])
    assert [run.name for run in runs_of(workspace, name)] == [names[0], names[2]]


def test_what_would_fail_every_run_is_refused_when_serving_starts(
    past, workspace, url, name, tmp_path
):
    def serve(**settings):
        config = Config.load(env="CartPole-v1", from_run="previous", **settings)
        Scheduler(config, name, None, None, 60).serve(url, workspace.home, print)

    with only_server(workspace, name), pytest.raises(ValueError, match="served already"):
        serve()
    save_checkpoint(past("running"), Checkpoint(Weights(1, 1, b""), b""))
    with pytest.raises(ValueError, match=r"agent\.gamma"):
        serve(agent={"gamma": 0.5})
    (tmp_path / "junk.pt2").write_text("junk")
    with pytest.raises(ValueError, match="is not a policy"):
        serve(publish=tmp_path / "junk.pt2")


def test_a_setting_that_was_left_open_reaches_a_run_open(tmp_path):
    config = Config.load(set={"learn.lr": 0.5})
    spec = SeriesSpec(series="nightly", config=config, keep=None, folder=tmp_path)
    assert SeriesSpec.model_validate_json(spec.to_json()).config.learn.model_fields_set == {"lr"}


def test_runs_of_a_series_never_overlap(past, workspace, name):
    past("finished")
    with (
        turn(workspace, name) as first,
        turn(workspace, name) as second,
        turn(workspace, "other") as other,
    ):
        assert (first, second, other) == (True, False, True)
    with turn(workspace, name) as later:
        assert later
    past("running")
    with turn(workspace, name) as while_resumed:
        assert not while_resumed
