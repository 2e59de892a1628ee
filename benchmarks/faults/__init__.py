"""Injects seeded faults into real runs, and checks the promises of `docs/recovery.md`.

It sees what a user can: the command's output, the process table, Prefect's API, and the keys that
`docs/storage.md` and `docs/replay-format.md` describe. The product only finds it a Redis program.
"""
