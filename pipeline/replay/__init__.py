"""Prioritized replay in Redis. It needs numpy and a Redis client, and no torch.

A replay is split into shards, and a shard into chunks of up to 64 consecutive rows. A row's mass is
priority^alpha, and a chunk's score is the sum of its masses. Redis draws chunks by score, and the
client draws rows within them by mass. Each change to a shard is one Lua script.

`table.py` is the place to start reading. `docs/internals/replay-format.md` describes what is
stored.
"""
