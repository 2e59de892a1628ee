import pytest

from pipeline.launch.creating import create
from pipeline.launch.planning import plan
from pipeline.store.site import Site
from replayflow import Config
from tests.commands import QUICK


@pytest.fixture
def new_run(url, name, tmp_path):
    """Stores a run that this process owns, and starts none of its roles."""
    with Site(url, tmp_path) as site:

        def make(env="CartPole-v1", settings=()):
            config = Config.load(env=env, set={**QUICK, **dict(settings)})
            return create(site, plan(config, name))

        yield make
