"""What would not fit in memory, or in one of Redis's values, is refused before it is built."""

from contextlib import closing

import pytest

from replayflow import Config, Replay
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.prepare import sizes
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.services import memory
from replayflow.pipeline.store.connection import Store


def planned(env="CartPole-v1", **settings):
    record = plan(Config.load(env=env, set=settings))
    return record.config, record.spaces


def widened(hidden, **settings):
    config, spaces = planned(**settings)
    agent = config.agent.model_copy(update={"hidden": hidden})
    return config.model_copy(update={"agent": agent}), spaces


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts this process in a control group whose parent has a limit."""

    def limit(size, line="0::/job/step", file="job/memory.max"):
        (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{line}\n")
        (tmp_path / file).with_name("step").mkdir(parents=True)
        (tmp_path / file).write_text(f"{size}\n")
        (tmp_path / file).with_name("step").joinpath("memory.max").write_text("max\n")
        monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
        monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    return limit


@pytest.mark.parametrize("kind", ["dqn", "td3", "sac"])
def test_the_estimate_is_just_under_the_real_weights(kind):
    env = "CartPole-v1" if kind == "dqn" else "Pendulum-v1"
    config, spaces = planned(env, **{"agent.kind": kind, "agent.hidden": [256, 256]})
    real = len(Model(config, spaces).dump_weights())
    assert 0.95 * real < sizes.network_sizes(config, spaces).weights <= real


@pytest.mark.parametrize(
    "layout", [(), ("5:memory:/job/step", "memory/job/memory.limit_in_bytes")], ids=["v2", "v1"]
)
def test_a_network_too_large_for_the_container_is_refused_with_the_sizes(container, layout):
    container(4_000_000_000, *layout)
    sizes.check_memory(*widened((4096, 4096)))
    with pytest.raises(InputError, match=r"16384\] makes networks of 2\.1 GB.*allows 4\.0 GB"):
        sizes.check_memory(*widened((16384, 16384)))
    sizes.check_memory(*widened((16384, 16384), **{"learn.pool": "large"}))


def test_a_network_too_large_for_a_process_is_refused(monkeypatch):
    settings = widened((8192, 8192))
    monkeypatch.setattr(memory.resource, "getrlimit", lambda kind: (2_000_000_000, -1))
    with pytest.raises(InputError, match=r"`ulimit` allows a process 2\.0 GB"):
        sizes.check_memory(*settings)


def test_a_replay_too_large_for_the_embedded_servers_container_is_refused(container, tmp_path):
    container(100_000_000)
    with pytest.raises(InputError, match=r"needs 425\.0 MB, but Redis has 6\d\.\d MB"):
        Replay.create("r", {"x": ((100,), "float32")}, capacity=10**6, home=tmp_path / "home")


def test_weights_too_large_for_redis_are_refused(own_redis):
    with closing(Store(own_redis("--proto-max-bulk-len", "1mb").url)) as store:
        sizes.check_checkpoint_fits(store, *widened((256, 256)))
        with pytest.raises(InputError, match=r"\[512, 512\].* 2\.1 MB.*proto-max-bulk-len"):
            sizes.check_checkpoint_fits(store, *widened((512, 512)))
