import pytest

from replayflow import Config
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.services.workspace import Workspace
from tests.commands import QUICK
from tests.scaling.helpers import USERCODE


@pytest.fixture
def workspace(url, tmp_path):
    with Workspace(url, tmp_path / "home") as workspace:
        yield workspace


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
