"""Tells a fault of a trial's surroundings from one of its own.

The first says nothing about the trial's settings, so the sweep must not go on without that trial.
A run's error comes from another process as text, and is known by the words that we gave it.
"""

import errno
import os
import re

from replayflow.pipeline.runs.status import OWNER_LOST

# A role's name may come first. A traceback of the user's code begins otherwise.
_OF_A_SERVER = re.compile(
    r"([\w-]+: )?(Redis |Cannot reach Redis|The embedded Redis|Prefect could not)"
    r"|[\w-]+ keeps failing on its work pool"
)
_OF_A_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def is_outage(error: str, is_local: bool) -> bool:
    """Whether a run has failed with `error` because of Redis, Prefect, a pool or a full disk.

    A local run's owner also steps its simulator, whose crash may be what has ended it.
    """
    if error.startswith(OWNER_LOST):
        return not is_local
    return bool(_OF_A_SERVER.match(error)) or any(words in error for words in _OF_A_DISK)
