"""The default capacity holds the first rows and fits Redis. One that cannot fit is refused."""

import numpy as np
import pytest
from gymnasium import spaces

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services import redis_server
from replayflow.pipeline.services.workspace import Workspace
from tests.support.simulators.basic import Counting

WIDE = {"agent.hidden": [2], "agent.n_step": 1, "eval.episodes": 0, "learn.samples_per_insert": 0.1}


class Wide(Counting):
    """Observes 5,000 floats, of which so many are noise and the rest 0."""

    observation_space = spaces.Box(0, 1, (5000,))

    def __init__(self, noisy=5000):
        super().__init__(length=100)
        self.noisy = noisy

    def reset(self, **arguments):
        return super().reset(**arguments) and self.look(), {}

    def step(self, action):
        return self.look(), *super().step(action)[1:]

    def look(self):
        return self.np_random.random(5000, np.float32) * (np.arange(5000) < self.noisy)


@pytest.mark.parametrize("runs", [None, 2])
def test_the_default_capacity_fits_the_memory(trainer, own_redis, runs):
    url = own_redis("--maxmemory", "40mb").url
    with pytest.warns(UserWarning, match="usual 1,000,000 rows .* would not fit"):
        results = trainer(Wide, WIDE | {"steps": 2200}, url=url, runs=runs).train()
    with Workspace(url) as workspace:
        for result in results:
            assert result.state == "finished"
            assert (
                900 < Table.open(workspace.store, result.run).counters().size * len(results) < 1300
            )


def test_a_capacity_that_was_asked_for_is_refused_unless_its_rows_compress(trainer, own_redis):
    url, asked = own_redis("--maxmemory", "40mb").url, WIDE | {"replay.capacity": 10_000}
    with pytest.raises(InputError, match=r"10,000 rows of 2\d,\d+ bytes needs 2\d\d\.\d MB"):
        trainer(Wide, asked, url=url).train()
    (result,) = trainer(Wide, asked | {"env.kwargs.noisy": 10, "steps": 300}, url=url).train()
    assert result.state == "finished"


def test_the_embedded_redis_refuses_rows_before_the_system_would_end_it(monkeypatch, tmp_path):
    monkeypatch.setattr(redis_server, "process_bytes", lambda: 900_000_000)
    with Workspace(home=tmp_path, create=True) as workspace:
        assert workspace.store.memory()[""]["maxmemory"] == 630_000_000


def test_all_preloaded_rows_stay_while_a_run_collects(trainer, store, name, tmp_path):
    obs = np.float32(np.arange(150_000) % 3)[:, None]
    steps = {"action": np.zeros(len(obs), int), "reward": obs[:, 0], "terminated": obs[:, 0] == 2}
    np.savez(tmp_path / "rows.npz", obs=obs, next_obs=obs + 1, **steps)
    trainer(Counting, {"preload": tmp_path / "rows.npz", "steps": 300}).train()
    assert Table.open(store, name).counters().evicted == 0
    assert Run.open(store, name).config.replay.capacity >= 250_000


@pytest.mark.filterwarnings("error:replay.capacity is")
def test_a_run_too_short_to_fill_the_smaller_replay_is_not_warned(trainer, own_redis):
    url = own_redis("--maxmemory", "40mb").url
    (result,) = trainer(Wide, WIDE | {"steps": 300}, url=url).train()
    with Workspace(url) as workspace:
        assert 900 < Table.open(workspace.store, result.run).layout.capacity < 1300
