"""Fixtures that make and open a replay under the test's own name."""

from contextlib import ExitStack

import pytest

from replayflow import Replay
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from tests.support.replays import NUMBERED


@pytest.fixture
def create(url, name):
    """Makes this test's replay: numbered rows and alpha 1, unless told otherwise."""
    with ExitStack() as stack:

        def make(capacity=1000, schema=NUMBERED, **options):
            options = {"alpha": 1, "url": url, "seed": 0, **options}
            return stack.enter_context(Replay.create(name, schema, capacity=capacity, **options))

        yield make


@pytest.fixture
def stored(store, name):
    """Opens this test's replay as a second client, to see what reached the server."""
    yield lambda: Table.open(store, name)
    if layout := Layout.load(store, name):
        layout.delete(store)
