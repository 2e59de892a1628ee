"""Finds out how many cores this process and its children may keep busy."""

import os
from contextlib import suppress

from replayflow.pipeline.services.memory import control_groups


def usable_cores() -> int:
    """The cores that this process may run on, or the whole ones in a container's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # A group without a quota says "max", or -1.
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                counts += [max(quota // period, 1)] if quota > 0 else []
    return min(counts)
