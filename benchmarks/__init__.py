"""The measurements behind the figures in the docs.

Run each as `python -m benchmarks.NAME` in the repository's root. Some name a simulator as
`benchmarks.MODULE:NAME`, which `replayflow` looks for in the current folder.

Each adds its raw results to a `Journal`. `benchmarks.tables` makes the tables from those alone.
"""
