"""Injects seeded faults into real runs, and checks the promises of `docs/recovery.md`.

It imports nothing of the product. It sees what a user can: the command's output, the process
table, and the keys that `docs/storage.md` describes.
"""
