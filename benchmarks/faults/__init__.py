"""Injects seeded faults into real runs, and checks the promises of `docs/internals/recovery.md`.

It sees what a user can: the command's output, the process table, Prefect's API, and the keys that
`docs/internals/storage.md` and `docs/internals/replay-format.md` describe. The product only finds
it a Redis program.
"""
