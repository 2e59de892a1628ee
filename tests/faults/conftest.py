import pytest

from replayflow import Config
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.services.workspace import Workspace
from tests.commands import QUICK


@pytest.fixture
def new_run(url, name, tmp_path):
    """Stores a run that this process owns, and starts none of its roles."""
    with Workspace(url, tmp_path) as workspace:

        def make(env="CartPole-v1", settings=()):
            config = Config.load(env=env, set={**QUICK, **dict(settings)})
            return create(workspace, plan(config, name))

        yield make
