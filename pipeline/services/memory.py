"""Finds out how much memory this process and its children may use."""

import os
import resource
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def machine_bytes() -> int:
    """The memory for all processes together: the machine's, or less in a container or batch job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group, name in product(control_groups("memory"), ("memory.max", "memory.limit_in_bytes")):
        with suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int((group / name).read_text()))
    return min(limits)


def process_bytes() -> int:
    """The memory for each single process, as `ulimit -v` and `ulimit -d` limit it."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=sys.maxsize)


def control_groups(controller: str) -> list[Path]:
    """The folders of this process's control group and of those above it, which may limit it.

    They cover both of Linux's layouts: cgroup v2, and the `controller` of v1.
    """
    folders = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders += [_GROUPS / controllers / folder for folder in (group, *group.parents)]
    return folders
