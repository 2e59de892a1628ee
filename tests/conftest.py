import gc
import json
import os
import uuid
from pathlib import Path

import gymnasium
import pytest
from hypothesis import settings

from replayflow import Config, Trainer
from replayflow.pipeline.agents.fused.cache import compiled_kinds
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from tests.support.cluster import RedisCluster3
from tests.support.commands import QUICK, Command
from tests.support.languages import build_examples
from tests.support.models import build_kind
from tests.support.prefect_api import PrefectApi
from tests.support.projects import USERCODE
from tests.support.servers import RedisServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # With torch and Prefect loaded, each full collection is slow.

# Idle OpenMP threads spin, which slows tests that share few cores with servers many times over.
os.environ["OMP_NUM_THREADS"] = "1"
for variable in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[variable]
# Without cached bytecode, each of the hundreds of processes would compile the package again.
for variable in ("REPLAYFLOW_HOME", "REPLAYFLOW_REDIS_URL", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(variable, None)


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """A role that had to compile them would pass for hung where a test has short limits."""
    for kind in {"dqn", "td3", "sac"}.difference(compiled_kinds()):
        build_kind(kind, "fused")


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def url(shared_redis):
    return shared_redis.url


@pytest.fixture
def store(url):
    store = Store(url)
    yield store
    store.stop_waiting()  # A stream that a test left open is collected after the server is gone.
    store.close()


@pytest.fixture
def name():
    """A run or replay name that no other test uses."""
    return f"t-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def own_redis(tmp_path):
    """Starts servers with the given options, for a test that breaks or reconfigures them."""
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path / f"redis-{len(servers)}", *options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture(scope="session")
def prefect_environment(tmp_path_factory, shared_redis):
    """The variables that reach one real Prefect server, which all tests share."""
    folder = tmp_path_factory.mktemp("prefect")
    command = Command(folder)
    server = command.start("server", "--json", "--redis", shared_redis.url)
    try:
        urls = json.loads(server.stdout.readline())
        yield {
            "PREFECT_API_URL": urls["prefect_api"],
            "PREFECT_API_AUTH_STRING": Path(urls["prefect_login_file"]).read_text(),
            "PREFECT_HOME": str(folder / "client"),
        }
    finally:
        command.kill_all()
        server.communicate()


@pytest.fixture
def api(prefect_environment):
    with PrefectApi(prefect_environment) as client:
        yield client


@pytest.fixture
def commands(tmp_path):
    """Makes a `Command` with the given environment variables, and ends what it leaves."""
    made = []

    def make(**environment):
        made.append(Command(tmp_path, **environment))
        return made[-1]

    yield make
    for command in made:
        command.kill_all()


@pytest.fixture
def cli(commands, url, prefect_environment):
    """The command, on the shared Redis and the shared Prefect server."""
    return commands(REPLAYFLOW_REDIS_URL=url, **prefect_environment)


@pytest.fixture
def trainer(url, name, tmp_path):
    """Makes a quick local `Trainer` of the run `name`. `settings` are dotted keys."""

    def make(env="CartPole-v1", settings=(), **options):
        config = Config.load(env=env, set={**QUICK, "steps": 1000, **dict(settings)})
        return Trainer(
            config, **{"run": name, "url": url, "home": tmp_path, "local": True, **options}
        )

    return make


@pytest.fixture
def workspace(url, tmp_path):
    with Workspace(url, tmp_path / "home") as workspace:
        yield workspace


@pytest.fixture
def new_run(url, name, tmp_path):
    """Stores the run `name`, owned by this process, without starting any role."""
    with Workspace(url, tmp_path) as workspace:

        def make(settings=(), env="CartPole-v1", name=name, local=True):
            config = Config.load(env=env, set={**QUICK, **dict(settings)})
            return create(workspace, plan(config, name, local))

        yield make


@pytest.fixture
def live_run(workspace, name):
    """Makes a run that this process owns and keeps alive. It has no roles, and holds no pace."""
    leases = []

    def make(settings=(), env=f"{USERCODE}:Dial"):
        unpaced = {"collect.collectors": 0, "learn.samples_per_insert": "off", "steps": 10**9}
        config = Config.load(env=env, set={**QUICK, **unpaced, **dict(settings)})
        leases.append(Lease(create(workspace, plan(config, name))).__enter__())
        return leases[-1]

    yield make
    for lease in leases:
        lease.declare_end()


@pytest.fixture
def connected(prefect_environment):
    """Points this process at the shared Prefect server."""
    import prefect.settings

    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    updates = {getattr(prefect.settings, name): prefect_environment[name] for name in names}
    with prefect.settings.temporary_settings(updates):
        yield


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = RedisCluster3(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.kill()


@pytest.fixture
def register(monkeypatch):
    """Registers an id for the length of the test."""

    def add(env_id, **fields):
        spec = gymnasium.envs.registration.EnvSpec(env_id, **fields)
        monkeypatch.setitem(gymnasium.registry, env_id, spec)

    return add


@pytest.fixture(scope="session")
def languages(tmp_path_factory):
    """A folder with the examples in other languages, built."""
    return build_examples(tmp_path_factory.mktemp("languages"))
