import os
import uuid

import pytest
from hypothesis import settings

from pipeline.store.connection import Store
from tests.servers import RedisServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[variable]
for variable in ("REPLAYFLOW_HOME", "REPLAYFLOW_REDIS_URL"):
    os.environ.pop(variable, None)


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
