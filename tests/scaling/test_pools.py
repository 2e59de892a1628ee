"""Roles on Prefect's work pools."""

import contextvars
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import prefect.settings
import psutil
import pytest

from flows import pools
from flows.roles import collector_flow
from flows.series import Series
from pipeline.runs import workers
from pipeline.runs.run import Run
from pipeline.runs.workers import WorkerId
from pipeline.store.connection import Store
from replayflow import Config
from tests.commands import QUICK_FLAGS, ROOT, read_until
from tests.scaling.helpers import command_lines, users_folder
from tests.servers import wait_for

COLLECTOR = WorkerId("collector", 0)


@pytest.mark.timeout(600)
def test_the_learner_and_a_collector_run_on_two_pools(
    commands, prefect_environment, own_redis, api, name, tmp_path
):
    """The workers have the user's file in another folder than the one that the run recorded."""
    password = "a-password-of-redis"
    server = own_redis()
    server.client.config_set("requirepass", password)
    url = f"redis://default:{password}@127.0.0.1:{server.port}"
    here, there = users_folder(tmp_path), tmp_path / "worker"
    environment = {**prefect_environment, "REPLAYFLOW_REDIS_URL": url}
    cli = commands(**environment)
    placing = commands(
        **environment, REPLAYFLOW_FOLDER=str(there), PREFECT_WORKER_QUERY_SECONDS="1"
    )
    named = [f"--{pool}={name}-{pool}" for pool in ("training", "learners", "collectors")]
    out, err = cli.start(ROOT / "infra" / "deploy.py", *named, program=sys.executable).communicate()
    assert len(out.split()) == 4, err

    (here / "sims").mkdir()
    shutil.move(here / "usercode.py", here / "sims")
    shutil.copytree(here / "sims", there / "sims")
    train = cli.start(
        *("train", "sims/usercode.py:Dial", *QUICK_FLAGS, "--run", name, "--json"),
        *("--set", f"learn.pool={name}-learners", "--set", f"collect.pool={name}-collectors"),
        *("--collectors", 1, "--steps", 10**9),
    )
    with closing(Store(url)) as store:
        read_until(train, lambda event: event["page"])
        run = Run.open(store, name)
        # Once the evaluator waits, it has read its file.
        wait_for(lambda: any(worker.waiting_for for worker in workers.live_workers(run)))
        (here / "sims" / "usercode.py").rename(here / "gone.py")
        program = str(Path(sys.executable).with_name("prefect"))
        started = {
            role: placing.start("worker", "start", "--pool", f"{name}-{role}s", program=program)
            for role in ("learner", "collector")
        }
        read_until(train, lambda event: event["learner_steps"])
        for worker in workers.live_workers(run):
            parent = started.get(worker.role, train)
            assert parent.pid in [each.pid for each in psutil.Process(worker.pid).parents()]
        assert password not in command_lines(cli) + command_lines(placing)
        (here / "gone.py").rename(here / "sims" / "usercode.py")
        run.end("time")
        out, err = train.communicate()
    assert train.returncode == 0, err

    def states():
        found = api.post("/flow_runs/filter", json={"flow_runs": {"name": {"like_": f"{name}-"}}})
        assert password not in found.text
        return {each["work_pool_name"]: each["state_type"] for each in found.json()}

    wait_for(lambda: states()[f"{name}-learners"] == states()[f"{name}-collectors"] == "COMPLETED")


@pytest.fixture
def connected(prefect_environment):
    """Points this process at the shared Prefect server."""
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    updates = {getattr(prefect.settings, name): prefect_environment[name] for name in names}
    with prefect.settings.temporary_settings(updates):
        yield


@pytest.fixture
def pool(api, connected, name):
    """A pool that has no worker."""
    api.post("/work_pools/", json={"name": name, "type": "prefect-agent"}).raise_for_status()
    return name


@pytest.fixture
def place(api, pool, monkeypatch):
    """Starts placing a collector. Returns that work, and a function that lists its flow runs."""
    monkeypatch.setattr(pools, "_POLL_SECONDS", 0.1)
    deployment = pools.deploy("collector", pool)
    wanted = {"flow_runs": {"deployment_id": {"any_": [str(deployment)]}}}

    def flow_runs():
        found = api.post("/flow_runs/filter", json=wanted).json()
        return sorted(found, key=lambda each: each["created"])

    threads = ThreadPoolExecutor()
    context = contextvars.copy_context()
    yield (
        lambda run: (
            threads.submit(context.run, pools.keep_placed, run, COLLECTOR, deployment),
            flow_runs,
        )
    )
    threads.shutdown(wait=False)


def force(api, flow_run, state):
    body = {"state": {"type": state, "message": "No room."}, "force": True}
    api.post(f"/flow_runs/{flow_run['id']}/set_state", json=body).raise_for_status()


def test_an_unknown_pool_fails_the_run_and_says_how_to_make_it(cli, name):
    done = cli("train", "CartPole-v1", "--run", name, "--set", f"learn.pool={name}", status=1)
    assert f"prefect work-pool create {name}" in done.err


def test_serve_refuses_an_unknown_pool_at_once(
    prefect_environment, connected, monkeypatch, url, name, tmp_path
):
    monkeypatch.setenv("PREFECT_API_URL", prefect_environment["PREFECT_API_URL"])
    config = Config.load(env="CartPole-v1", set={"collect.pool": name})
    with pytest.raises(ValueError, match="There is no work pool"):
        Series(config, None, None, "0 2 * * *", None).serve(url, tmp_path, pytest.fail)


def test_a_deployment_keeps_the_job_variables_that_it_was_given(api, pool):
    deployment, variables = pools.deploy("learner", pool), {"image": "with-cuda"}
    api.patch(f"/deployments/{deployment}", json={"job_variables": variables}).raise_for_status()
    assert pools.deploy("learner", pool) == deployment
    assert api.get(f"/deployments/{deployment}").json()["job_variables"] == variables


def test_a_flow_run_that_no_worker_took_is_cancelled_when_its_run_ends(place, live_run):
    lease = live_run()
    placing, flow_runs = place(lease.run)
    wait_for(flow_runs)
    lease.declare_end()
    placing.result(90)
    assert [each["state_type"] for each in flow_runs()] == ["CANCELLED"]


def test_a_lost_flow_run_is_replaced_until_the_restarts_are_used_up(place, live_run, api):
    run = live_run({"recovery.max_restarts": 1}).run
    placing, flow_runs = place(run)
    for index in range(2):
        force(api, wait_for(lambda index=index: flow_runs()[index:])[0], "CRASHED")
    placing.result(90)
    assert len(flow_runs()) == 2
    assert "collector-0 keeps failing on its work pool" in run.get("error")[0]
    assert "No room." in run.get("error")[0]


def test_the_flow_run_of_a_silent_machine_is_cancelled_and_replaced(
    place, live_run, api, monkeypatch
):
    lease = live_run({"recovery.hang_seconds": 1})
    heartbeats = []
    monkeypatch.setattr(
        workers, "live_workers", lambda run: [heartbeats.pop()] if heartbeats else []
    )
    placing, flow_runs = place(lease.run)
    force(api, wait_for(flow_runs)[0], "RUNNING")
    heartbeats.append(SimpleNamespace(name=str(COLLECTOR)))
    wait_for(lambda: len(flow_runs()) == 2)
    assert [each["state_type"] for each in flow_runs()] == ["CANCELLING", "SCHEDULED"]
    lease.declare_end()
    placing.result(90)


def test_collector_flow_alone_joins_a_run_but_not_for_a_past_term(
    connected, live_run, monkeypatch, url
):
    monkeypatch.setenv("REPLAYFLOW_REDIS_URL", url)
    lease = live_run({"steps": 100, "collect.collectors": 2})
    collector_flow(lease.run.name, 0, lease.run.term + 1)
    assert lease.run.get("starts") == [None]
    collector_flow(lease.run.name)
    assert list(lease.run.store.fields(lease.run.keys.reported)) == ["collector-2"]
    assert lease.declare_end().env_steps >= 100
