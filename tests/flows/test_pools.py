"""Roles on Prefect's work pools."""

import shutil
import sys
from contextlib import closing
from pathlib import Path
from uuid import UUID

import httpx
import prefect.runtime
import psutil
import pytest
from prefect.client.base import PrefectHttpxSyncClient
from prefect.exceptions import TerminationSignal

from replayflow import Config
from replayflow.flows import pools, roles, watcher
from replayflow.flows.ownership import in_background
from replayflow.flows.reporting import reporting_flow
from replayflow.flows.roles import collector_flow, learner_flow
from replayflow.flows.schedules.serving import Scheduler
from replayflow.flows.training import training_flow
from replayflow.flows.watcher import Watcher
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.store.connection import Store
from tests.support.commands import QUICK_FLAGS, ROOT, read_until
from tests.support.probes import assert_stopped_with_a_checkpoint
from tests.support.projects import (
    IMPORTS_NAMESAKES,
    ONLY_THE_PACKAGE,
    USERCODE,
    command_lines,
    users_folder,
)
from tests.support.servers import wait_for

COLLECTOR = WorkerId("collector", 0)


@pytest.mark.timeout(600)
def test_the_learner_and_a_collector_run_on_two_pools(
    commands, prefect_environment, own_redis, api, name, tmp_path
):
    """The workers have the user's file in another folder than the one that the run recorded.

    They start beside the project's own `flows`, which is what the old deployments would import.
    """
    password = "a-password-of-redis"
    server = own_redis()
    server.client.config_set("requirepass", password)
    url = f"redis://default:{password}@127.0.0.1:{server.port}"
    here, there = users_folder(tmp_path), users_folder(tmp_path / "worker")
    environment = {**prefect_environment, **ONLY_THE_PACKAGE, "REPLAYFLOW_REDIS_URL": url}
    cli = commands(**environment)
    placing = commands(
        **environment, REPLAYFLOW_FOLDER=str(there), PREFECT_WORKER_QUERY_SECONDS="1"
    )
    named = [f"--{pool}={name}-{pool}" for pool in ("training", "learners", "collectors")]
    out, err = cli.start(ROOT / "infra" / "deploy.py", *named, program=sys.executable).communicate()
    assert len(out.split()) == 4, err

    for role in ("learner", "collector"):
        deployed = api.get(f"/deployments/name/{role}/{name}-{role}s").json()
        api.patch(f"/deployments/{deployed['id']}", json={"entrypoint": f"flows.roles.{role}_flow"})

    (here / "sims").mkdir()
    (here / "sims" / "usercode.py").write_text(USERCODE.read_text() + IMPORTS_NAMESAKES)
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
        api.set_state(api.flow_runs_of(name)["learner"], "CANCELLING")
        out, err = train.communicate()
        assert_stopped_with_a_checkpoint(store, name)
    assert train.returncode == 0, err

    def states():
        found = api.post("/flow_runs/filter", json={"flow_runs": {"name": {"like_": f"{name}-"}}})
        assert password not in found.text
        return {each["work_pool_name"]: each["state_type"] for each in found.json()}

    wait_for(lambda: states()[f"{name}-collectors"] == "COMPLETED")
    wait_for(lambda: states()[f"{name}-learners"] == "CANCELLED")


@pytest.fixture
def pool(api, connected, name):
    """A pool that has no worker."""
    api.post("/work_pools/", json={"name": name, "type": "prefect-agent"}).raise_for_status()
    return name


@pytest.fixture
def pooled(api, pool, live_run, workspace, monkeypatch):
    """Makes a run with its collectors on the pool, and watches it as its training flow would."""
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.1)
    watching = []

    def make(settings=(), collectors=1):
        placed = {"collect.pool": pool, "collect.collectors": collectors}
        run = live_run(placed | dict(settings)).run

        @prefect.flow
        def training():
            watching.append(one := Watcher(workspace, run, UUID(prefect.runtime.flow_run.id)))
            one.watch()

        watching.append(in_background(training))
        return run

    def end():
        if watching:
            wait_for(lambda: len(watching) == 2)
            [thread] = [each for each in watching if not isinstance(each, Watcher)]
            [one] = [each for each in watching if isinstance(each, Watcher)]
            one.leave.set()
            thread.join()
            watching.clear()

    make.end = end
    yield make
    end()


def flow_runs(api, name):
    found = api.find("flow_runs", flow_runs={"name": {"like_": f"{name}-collector"}})
    return sorted(found, key=lambda each: each["created"])


def test_an_unknown_pool_is_refused_before_the_run_is_stored(cli, store, name):
    done = cli("train", "CartPole-v1", "--run", name, "--set", f"learn.pool={name}", status=2)
    assert f"prefect work-pool create {name}" in done.err
    assert find(store, name) is None and not cli.processes()


def test_serve_refuses_an_unknown_pool_at_once(
    prefect_environment, connected, monkeypatch, url, name, tmp_path
):
    monkeypatch.setenv("PREFECT_API_URL", prefect_environment["PREFECT_API_URL"])
    config = Config.load(env="CartPole-v1", set={"collect.pool": name})
    with pytest.raises(ValueError, match="There is no work pool"):
        Scheduler(config, None, None, "0 2 * * *", None).serve(url, tmp_path, pytest.fail)


def test_a_deployment_keeps_the_job_variables_that_it_was_given(api, pool):
    deployment, variables = pools.deployment_on(pool, learner_flow), {"image": "with-cuda"}
    api.patch(f"/deployments/{deployment}", json={"job_variables": variables}).raise_for_status()
    assert pools.deployment_on(pool, learner_flow) == deployment
    assert api.get(f"/deployments/{deployment}").json()["job_variables"] == variables


@pytest.mark.parametrize(
    ("flow", "stored", "expected"),
    [
        (learner_flow, "flows.roles.learner_flow", "replayflow.flows.roles.learner_flow"),
        (training_flow, "flows.training.training_flow", "replayflow.flows.training.training_flow"),
        (
            reporting_flow,
            "flows.reporting.reporting_flow",
            "replayflow.flows.reporting.reporting_flow",
        ),
        (learner_flow, "flows.mine.learner_flow", "flows.mine.learner_flow"),
    ],
)
def test_only_the_entry_point_of_an_earlier_releases_deployment_changes(
    api, pool, flow, stored, expected
):
    path = f"/deployments/{pools.deployment_on(pool, flow)}"
    nightly = {"schedule": {"cron": "0 2 * * *"}, "active": False, "slug": "nightly"}
    own = {"job_variables": {"image": "mine"}, "tags": ["mine"], "concurrency_limit": 3}
    api.patch(path, json=own | {"entrypoint": stored, "schedules": [nightly]})
    before = api.get(path).json()
    assert before["schedules"] and before["job_variables"] and before["global_concurrency_limit"]
    pools.deployment_on(pool, flow)
    after = api.get(path).json()
    assert after == before | {"entrypoint": expected, "updated": after["updated"]}


def test_one_call_watches_all_flow_runs_and_those_that_nobody_took_end_with_the_run(
    pooled, api, name, monkeypatch
):
    run = pooled(collectors=4)
    wait_for(lambda: len(workers.read_logs(run)) == 4)
    calls, send = [], PrefectHttpxSyncClient.send

    def counted(client, request, **options):
        calls.append(request.url.path)
        return send(client, request, **options)

    monkeypatch.setattr(PrefectHttpxSyncClient, "send", counted)
    polls = []
    monkeypatch.setattr(workers, "live_workers", lambda run: polls.append(len(calls)) or [])
    wait_for(lambda: len(polls) > 3)
    assert polls[3] - polls[1] == 2
    pooled.end()
    assert [each["state_type"] for each in flow_runs(api, name)] == ["CANCELLED"] * 4


def test_a_lost_flow_run_is_replaced_until_the_restarts_are_used_up(pooled, api, name):
    run = pooled({"recovery.max_restarts": 1})
    for index in range(2):
        placed = wait_for(lambda index=index: flow_runs(api, name)[index:])[0]
        api.set_state(placed, "CRASHED", force=True)
    error = wait_for(lambda: run.state().error)
    assert "collector-0 keeps failing on its work pool" in error and "By hand." in error
    assert len(flow_runs(api, name)) == 2


def test_a_spell_of_health_on_a_pool_resets_the_count(pooled, api, name, monkeypatch):
    monkeypatch.setattr("replayflow.pipeline.processes.supervisor._HEALTHY_SECONDS", 0.15)
    polls = []
    alive = [workers.WorkerStatus.model_construct(name=str(COLLECTOR))]
    monkeypatch.setattr(workers, "live_workers", lambda run: polls.append(1) or alive)
    run = pooled({"recovery.max_restarts": 1})
    for index in range(3):
        placed = wait_for(lambda index=index: flow_runs(api, name)[index:])[0]
        polls.clear()
        wait_for(lambda: len(polls) > 3)
        api.set_state(placed, "CRASHED", force=True)
    wait_for(lambda: len(flow_runs(api, name)) == 4)
    assert run.state().error is None


def test_a_deleted_flow_run_is_replaced_once_prefect_is_back(pooled, api, name, monkeypatch):
    run = pooled()
    [first] = wait_for(lambda: workers.read_logs(run) and flow_runs(api, name))
    refusals, place = [httpx.ConnectError("away")] * 2, pools.run_deployment

    def away_at_first(*args, **options):
        if refusals:
            raise refusals.pop()
        return place(*args, **options)

    monkeypatch.setattr(pools, "run_deployment", away_at_first)
    api.delete(f"/flow_runs/{first['id']}")
    [second] = wait_for(lambda: flow_runs(api, name))
    assert second["id"] != first["id"] and not refusals and not run.signals().halted


def test_the_flow_run_of_a_silent_machine_is_cancelled_and_replaced(pooled, api, name):
    run = pooled({"recovery.hang_seconds": 0.5})
    api.set_state(wait_for(lambda: flow_runs(api, name))[0], "RUNNING", force=True)
    wait_for(lambda: len(flow_runs(api, name)) == 2)
    assert [each["state_type"] for each in flow_runs(api, name)] == ["CANCELLING", "SCHEDULED"]
    marks = run.marks("replaced", *(each["id"] for each in flow_runs(api, name)))
    assert marks == [b"1", None]
    pooled.end()
    assert not run.signals().halted


def test_collector_flow_alone_joins_a_run_but_not_for_a_past_term(
    connected, live_run, monkeypatch, url
):
    monkeypatch.setenv("REPLAYFLOW_REDIS_URL", url)
    lease = live_run({"steps": 100, "collect.collectors": 2})
    collector_flow(lease.run.name, 0, lease.run.term + 1)
    assert lease.run.state().starts == 0
    collector_flow(lease.run.name)
    assert list(lease.run.store.fields(lease.run.keys.reported)) == ["collector-2"]
    assert lease.declare_end().env_steps >= 100


def test_a_replacing_cancel_whose_answer_is_lost_is_not_taken_for_the_users(
    pooled, api, name, monkeypatch
):
    send, lost = PrefectHttpxSyncClient.send, []

    def losing(client, request, **options):
        response = send(client, request, **options)
        if b"CANCELLING" in request.content and not lost:
            lost.append(request)
            raise httpx.ReadError("The answer was lost.")
        return response

    monkeypatch.setattr(PrefectHttpxSyncClient, "send", losing)
    run = pooled({"recovery.hang_seconds": 0.5})
    api.set_state(wait_for(lambda: flow_runs(api, name))[0], "RUNNING", force=True)
    wait_for(lambda: len(flow_runs(api, name)) == 2 or run.signals().halted)
    assert lost and not run.signals().halted


@pytest.mark.parametrize("replaced", [True, False])
def test_only_the_cancel_of_the_current_flow_run_retires_its_worker(
    connected, api, live_run, monkeypatch, url, replaced
):
    """Prefect has rewritten the cancel's message, as it does after five minutes."""
    monkeypatch.setenv("REPLAYFLOW_REDIS_URL", url)
    run = live_run({"collect.collectors": 2}).run

    def cancelled_on_waking(supervisor):
        if replaced:
            roles.mark_replaced(run, prefect.runtime.flow_run.id)
        api.set_state({"id": prefect.runtime.flow_run.id}, "CANCELLED", force=True)
        supervisor.dismissed.set()
        raise TerminationSignal(15)

    @prefect.flow
    def on_the_pool():
        with pytest.raises(TerminationSignal):  # Prefect would pass it on to this process.
            collector_flow.fn(run.name, 0, run.term)

    monkeypatch.setattr(roles, "keep_running", cancelled_on_waking)
    on_the_pool(return_state=True)
    assert workers.is_retired(run, "collector-0") != replaced


def test_a_replaced_role_leaves_though_no_cancel_reaches_it(
    connected, api, live_run, monkeypatch, url, name
):
    monkeypatch.setenv("REPLAYFLOW_REDIS_URL", url)
    run = live_run({"collect.collectors": 1}).run
    role = in_background(lambda: collector_flow(name, 0, run.term))
    wait_for(lambda: workers.live_workers(run))
    roles.mark_replaced(run, flow_runs(api, name)[0]["id"])
    wait_for(lambda: not role.is_alive())
    assert not (workers.live_workers(run) or run.signals().halted)
