"""Finds out how much memory this process and its children may use."""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def machine_bytes() -> int:
    """The memory for all processes together: the machine's, or less in a container or batch job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def process_bytes() -> int:
    """The memory for each single process, as `ulimit -v` and `ulimit -d` limit it."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=sys.maxsize)


def _limit_files() -> list[Path]:
    """The files that may hold a memory limit of this process's control group or one above it.

    They cover both of Linux's layouts, cgroup v1 and v2.
    """
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers):
            group = Path(path.lstrip("/"))
            files += [_GROUPS / controllers / folder / name for folder in (group, *group.parents)]
    return files
