"""Servers that offer less than Redis does, as hosted ones and look-alikes do."""

import socket
from contextlib import closing, suppress

import hiredis
import numpy as np
import pytest

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.errors import InputError, StoreError
from replayflow.pipeline.replay.audit import mend
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import evaluations, reports
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.store.clients import COMMANDS
from replayflow.pipeline.store.connection import Store
from tests.support.replays import NUMBERED, assert_consistent, contents, numbered
from tests.support.servers import Proxy


class Gateway(Proxy):
    """A proxy that refuses each command for which `refusal` gives an error, and passes the rest."""

    def __init__(self, port, refusal):
        self._refusal = refusal
        super().__init__(port)

    def _relay(self, client):
        requests, replies = hiredis.Reader(), hiredis.Reader()
        server = socket.create_connection(("127.0.0.1", self.port))
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), client, server:
            while data := client.recv(1 << 16):
                requests.feed(data)
                while words := requests.gets():
                    if error := self._refusal(words):
                        client.sendall(b"-ERR %s\r\n" % error)
                        continue
                    server.sendall(hiredis.pack_command(tuple(words)))
                    while replies.gets() is False and (reply := server.recv(1 << 16)):
                        replies.feed(reply)
                        client.sendall(reply)


@pytest.fixture
def url(shared_redis):
    """The URL of a server that takes at most 3,999 words in a command."""
    with closing(Gateway(shared_redis.port, lambda w: len(w) > 3999 and b"too many")) as gateway:
        yield gateway.url


def test_the_most_evaluations_that_a_run_keeps_are_read_and_thinned(new_run, shared_redis):
    run, most = new_run(), evaluations.KEPT_EVALUATIONS
    steps = {"version": "1:1", "term": 1, "seconds": 0, "env_steps": 0, "learner_steps": 0}
    score = reports.summarize([]).model_dump()
    *earlier, last = (evaluations.Evaluation(**score, **steps, time=t) for t in range(most + 1))
    stored = {repr(one.time): one.model_dump_json() for one in earlier}
    shared_redis.client.hset(run.keys.evaluations, mapping=stored)
    assert evaluations.read_evaluations(run) == earlier
    evaluations.save_evaluation(run, last)
    assert len(evaluations.read_evaluations(run)) == most * 3 // 4 + 1


def test_a_report_of_the_widest_window_of_episodes_arrives_whole(new_run):
    run = new_run({"metrics.window": 10_000})
    episodes = [Episode(float(number), 1, None) for number in range(10_000)]
    reports.report_episodes(run, WorkerId("collector"), episodes, {})
    event = reports.current_event(run, Table.open(run.store, run.name))
    assert (event.episodes, event.return_mean) == (10_000, 4999.5)


def test_a_chunk_of_more_frames_than_a_command_has_arguments_is_stored_whole(store, name):
    shape = (64, 32, 32)
    Layout.plan(store, name, {"voxels": (shape, "uint8")}, 1024, 1).save(store)
    table = Table.open(store, name)
    voxels = np.random.default_rng(0).integers(256, size=(64, *shape), dtype=np.uint8)
    table.add({"voxels": voxels}, 1)
    assert store.call("HLEN", table.layout.shards[0].rows) == 1 + 64 * 64
    assert np.array_equal(np.concatenate([rows["voxels"] for rows, _ in blocks(table)]), voxels)


def test_a_long_order_of_chunks_is_mended(store, name):
    Layout.plan(store, name, NUMBERED, 300_000, 1).save(store)
    table = Table.open(store, name)
    table.add(numbered(0, 300_000), 1)
    order = table.layout.shards[0].order
    assert store.call("LLEN", order) > 4000
    store.call("RPOP", order)
    assert "holds 300,000" in mend(store, name)[0]
    assert len(contents(table)) == 300_000
    assert_consistent(table)


def test_a_server_whose_lua_takes_no_flags_is_refused_on_connecting(shared_redis):
    def refusal(words):
        return any(word.startswith(b"#!lua") for word in words) and b"unexpected symbol near '#'"

    with (
        closing(Gateway(shared_redis.port, refusal)) as gateway,
        pytest.raises(InputError, match=r"`#!lua`.*Use Redis or Valkey"),
    ):
        Store(gateway.url)


def without(*commands):
    return [word for command in commands for word in ("--rename-command", command, "")]


def test_a_server_without_a_command_that_a_run_needs_is_refused_on_connecting(own_redis):
    with pytest.raises(InputError, match="lacks EVALSHA, XDEL"):
        Store(own_redis(*without("XDEL", "EVALSHA")).url)


def test_a_run_needs_no_command_that_connecting_does_not_check(
    trainer, shared_redis, own_redis, name
):
    known = shared_redis.client.command()
    built_in = {name.upper() for name, about in known.items() if "module" not in about["flags"]}
    server = own_redis(*without(*built_in - {*COMMANDS, "PING"}))
    assert trainer(url=server.url).train()[0].state == "finished"
    with closing(Store(server.url)) as store:
        assert store.memory_usage([Table.open(store, name).layout.shards[0].rows]) is None
        with pytest.raises(StoreError, match="lacks UNLINK"):
            store.call("UNLINK", name)
