"""Reads a replay's shard in Redis or in its log, by `docs/internals/replay-format.md`."""

import json
import math
from collections.abc import Iterator
from itertools import pairwise

import hiredis
import numpy as np
import redis

from benchmarks.faults.home import require


def key(run: str, part: str) -> str:
    return f"replayflow:{{{run}}}:{part}"


class Shard:
    """The keys and the row format of one shard of a run's replay."""

    def __init__(self, client: redis.Redis, run: str, number: int = 0) -> None:
        """`client` is on the server that holds the run's own keys."""
        layout = json.loads(client.get(key(run, "replay")))
        self.tag = layout["tags"][number]
        self._prefix = key(self.tag, f"{layout['id']}:")
        fields = layout["fields"].items()
        self._record = np.dtype([(name, dtype, tuple(shape)) for name, (shape, dtype) in fields])

    def ids(self, client: redis.Redis) -> np.ndarray:
        """The ids of every row, having checked that sizes, rows, masses and scores agree."""
        prefix, moment = self._prefix, client.pipeline()
        for part in ("state", "rows", "masses"):
            moment.hgetall(prefix + part)
        moment.get(prefix + "tail").lrange(prefix + "order", 0, -1)
        moment.zrange(prefix + "scores", 0, -1, withscores=True)
        state, rows, masses, tail, order, scores = moment.execute()
        if b"tail_server" in state:
            require(state[b"last_id"] not in rows, "The tail is a closed chunk too.")
            rows[state[b"last_id"]] = tail
        else:
            require(not tail, "A closed tail holds rows.")
        chunks = [sorted(keys) for keys in (rows, masses, dict(scores))]
        require(chunks == [order] * 3, "Rows, masses, scores and order name different chunks.")
        for chunk, score in scores:
            values = np.frombuffer(masses[chunk], "<f4")
            count = len(rows[chunk]) / self._record.itemsize
            require(len(values) == count, f"{chunk} has {count} rows and {len(values)} masses.")
            require((values > 0).all(), f"{chunk} has a row without mass, though none was evicted.")
            total = values.sum(dtype=float)
            require(math.isclose(score, total, rel_tol=1e-6), f"{chunk}: {score} is not {total}.")
        ids = self._ids(b"".join(rows.values()))
        size = int(state[b"inserted"]) - int(state[b"evicted"])
        require(size == len(ids), f"The replay counts {size} rows, and holds {len(ids)}.")
        return ids

    def inserts_in(self, log: bytes) -> Iterator[np.ndarray]:
        """The ids that each whole transaction in this part of an append-only file added."""
        reader, records = hiredis.Reader(), []
        reader.feed(log)
        rows, tail = (f"{self._prefix}{part}".encode() for part in ("rows", "tail"))
        for command, following in pairwise([*iter(reader.gets, False), None]):
            if command == [b"EXEC"] and any(records):
                yield self._ids(b"".join(records))
            if len(command) == 1:
                records = []
            # Rows that move out of a closing tail are an earlier insert's.
            elif command[1] == tail or (command[1] == rows and following != [b"SET", tail, b""]):
                records.append(command[-1])

    def _ids(self, records: bytes) -> np.ndarray:
        return np.frombuffer(records, self._record)["obs.id"]
