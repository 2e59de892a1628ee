"""The process that owns a run or group. `pipeline.processes.owners` starts it.

Its standard input carries a `Commission`, and then closes when the process that started it ends.
Its standard output carries `READY`, and then any error that Redis could not be told of.
"""

import gc
import os
import sys

from pipeline.processes.children import WITH_ROLES, ForkServer

if __name__ == "__main__":
    # The first step waits for torch longer than for anything else, so that starts loading first.
    forks = ForkServer() if WITH_ROLES in sys.argv else None
    gc.disable()  # An import makes nothing to collect, and collecting takes a fifth of its time.
    from flows.owning import own

    gc.enable()
    own(forks)
    os._exit(0)  # Prefect's own exit handlers wait for a server that may be gone by now.
