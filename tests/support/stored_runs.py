"""A run's keys as JSON, which any supported server can load, unlike its own dump format.

`python -m tests.support.stored_runs` writes the fixture of the present format. Run it once, when
the format's number rises: a fixture is there to stay as it is.

The other fixtures were made by the releases that stored formats 1 and 4. `fixed-unit-N.json` is a
TD3 run of `stored_simulator.Panel` with the actions of its weights, and `released-records.json` has
records alone.
"""

import base64
import json
import tempfile
from pathlib import Path

import numpy as np

from replayflow import Config, Trainer, load_policy
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import FORMAT
from tests.support.commands import QUICK
from tests.support.probes import stored_rows

NAME = "kept"
OBSERVATIONS = 10 * np.sin(np.arange(128, dtype=np.float32) ** 2).reshape(32, 4)


def fixture(format, stem="format"):
    return Path(__file__).parent / f"formats/{stem}-{format}.json"


def load(store, keys):
    """Undoes `dump`."""
    for key, (command, *entries) in keys.items():
        for entry in entries:
            store.call(command, key, *map(_from_json, entry))


def dump(store):
    """For each key, the command that rebuilds it and the arguments of each call."""
    keys = sorted(key.decode() for key in store.call("KEYS", "replayflow:*"))
    return {key: _calls(store, key) for key in keys}


def _calls(store, key):
    match store.call("TYPE", key):
        case b"string":
            command, entries = "SET", [[store.call("GET", key)]]
        case b"hash":
            command, entries = "HSET", sorted(store.call("HGETALL", key).items())
        case b"list":
            command, entries = "RPUSH", [store.call("LRANGE", key, 0, -1)]
        case b"set":
            command, entries = "SADD", [store.call("SMEMBERS", key)]
        case b"zset":
            members = store.call("ZRANGE", key, 0, -1)
            command = "ZADD"
            entries = [(repr(store.call("ZSCORE", key, m)).encode(), m) for m in members]
        case b"stream":
            command = "XADD"
            entries = [
                (entry_id, *(word for pair in fields.items() for word in pair))
                for entry_id, fields in store.call("XRANGE", key, "-", "+")
            ]
    return [command, *([_to_json(value) for value in entry] for entry in entries)]


def _to_json(value):
    if value.isascii() and value.decode().isprintable():
        return value.decode()
    return {"base64": base64.b64encode(value).decode()}


def _from_json(value):
    return value if isinstance(value, str) else base64.b64decode(value["base64"])


def main():
    settings = QUICK | {"agent.hidden": [8], "replay.capacity": 256, "metrics.window": 10}
    config = Config.load(env="CartPole-v1", steps=800, seed=1, set=settings)
    with tempfile.TemporaryDirectory() as home, Workspace(home=home, create=True) as workspace:
        [result] = Trainer(config, run=NAME, home=home, local=True).train()
        # Nothing of the machine that made it.
        run = Run.open(workspace.store, NAME).revised(folder=".", search_path=())
        owner = json.dumps({"pid": 1, "host": "somewhere", "machine": "elsewhere"})
        run.write("HSET", run.keys.run, "owner", owner, "home", ".")
        expected = {
            "result": result.model_dump(),
            "actions": load_policy(NAME, "last", home=home).act(OBSERVATIONS).tolist(),
            "sums": {k: v.sum(dtype=float) for k, v in stored_rows(workspace.store, NAME).items()},
        }
        snapshot = {"expected": expected, "keys": dump(workspace.store)}
    with fixture(FORMAT).open("x") as file:
        print(json.dumps(snapshot), file=file)


if __name__ == "__main__":
    main()
