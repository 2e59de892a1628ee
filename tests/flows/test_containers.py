"""What a role is given on a pool of containers. No container is started."""

import asyncio
import json
from importlib.resources import files

import pytest
from prefect import get_client
from prefect.workers.base import BaseJobConfiguration
from pydantic import field_validator

from replayflow import Config
from replayflow.flows.pools import PooledWorker, deployment_on, require_usable_pools
from replayflow.flows.roles import collector_flow
from replayflow.flows.training import training_flow
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.workers import WorkerId

PASSWORD = "a-password-of-redis"
VARIABLE = "REPLAYFLOW_REDIS_URL"


@pytest.fixture
def url(own_redis):
    return f"redis://default:{PASSWORD}@127.0.0.1:{own_redis('--requirepass', PASSWORD).port}"


@pytest.fixture
def new_pool(api, connected, name):
    """Makes the pool `name` with Prefect's own template for its type, and further defaults."""
    listing = files("prefect") / "server/api/collections_data/views/aggregate-worker-metadata.json"
    types = {k: v for each in json.loads(listing.read_text()).values() for k, v in each.items()}

    def make(kind, **defaults):
        template = types[kind]["default_base_job_configuration"]
        for variable, default in defaults.items():
            template["variables"]["properties"][variable] = {"default": default}
        api.post("/work_pools/", json={"name": name, "type": kind, "base_job_template": template})

    return make


class Job(BaseJobConfiguration, extra="allow"):
    """Filled in as every worker fills in its own kind."""

    env: dict | list = {}  # noqa: RUF012

    @field_validator("env", mode="before")
    @classmethod
    def _coerce_env(cls, env):
        """Kubernetes' worker takes a list too."""
        return env

    def prepare_for_flow_run(self, **_):
        pass


@pytest.fixture
def place(api, live_run, workspace, name):
    """Places a collector on the pool, and gives the job that a worker would make for it."""

    async def job_of(flow_run_id):
        async with get_client() as client:
            flow_run, pool = await client.read_flow_run(flow_run_id), client.read_work_pool(name)
            return await Job.resolve_for_flow_run(
                flow_run, client=client, work_pool=await pool, worker_name="worker"
            )

    def place():
        run = live_run({"collect.pool": name, "collect.collectors": 1}).run
        PooledWorker(workspace, run, WorkerId("collector")).tend({}, False, 1)
        return asyncio.run(job_of(api.flow_runs_of(name)["collector-0"]["id"]))

    return place


def container_of(job):
    return job.job_manifest["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
def test_a_container_gets_the_url_and_an_image_and_prefect_shows_no_password(
    new_pool, place, api, url, kind
):
    new_pool(kind)
    job = place()
    assert job.env == {VARIABLE: url}
    if kind == "docker":
        assert (job.image, job.image_pull_policy) == ("replayflow", "IfNotPresent")
    else:
        assert container_of(job)["image"] == "replayflow"
    for records in ("flow_runs", "deployments", "work_pools", "block_documents", "task_runs"):
        assert PASSWORD not in str(api.find(records))


def test_what_the_pool_and_the_deployment_set_is_kept(new_pool, place, api, url, name):
    new_pool("docker", image="registry.example/sim:3", env={"LICENCE": "1"})
    deployment = deployment_on(name, collector_flow)
    api.patch(f"/deployments/{deployment}", json={"job_variables": {"env": {"SITE": "2"}}})
    job = place()
    assert job.image == "registry.example/sim:3"
    assert job.env == {"LICENCE": "1", "SITE": "2", VARIABLE: url}


def test_a_list_of_variables_in_the_form_of_kubernetes_is_kept(new_pool, place, url):
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "sim", "key": "token"}}}
    new_pool("kubernetes", env=[token])
    assert container_of(place())["env"] == [token, {"name": VARIABLE, "value": url}]


def test_a_pool_that_knows_redis_by_its_own_address_keeps_that(new_pool, place, name):
    new_pool("docker", env={VARIABLE: "redis://redis:6379"})
    require_usable_pools(Config.load(env="CartPole-v1", set={"collect.pool": name}), None)
    assert place().env == {VARIABLE: "redis://redis:6379"}


def test_a_process_pool_is_given_nothing(new_pool, place, api, name):
    new_pool("process")
    place()
    assert not api.flow_runs_of(name)["collector-0"]["job_variables"]


@pytest.mark.parametrize("kind", ["docker", "kubernetes", "ecs"])
def test_a_redis_that_no_container_can_reach_is_refused_before_the_run_is_stored(
    new_pool, name, tmp_path, kind
):
    new_pool(kind)
    config = Config.load(env="CartPole-v1", set={"learn.pool": name})
    with pytest.raises(InputError, match="cannot reach a Unix socket"):
        require_usable_pools(config, f"unix://{tmp_path}/redis.sock")
    with pytest.raises(InputError, match=r"cannot reach the embedded Redis.*server --listen"):
        training_flow(config, home=str(tmp_path / "home"))
    assert not (tmp_path / "home").exists()
