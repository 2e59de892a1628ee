"""Prefect's flows, and the code that starts them. No other package imports Prefect.

Each file holds the code of one process:

    The command, or a user's script    trainer.py and launch/
    An owner's process                 owner/
    The flows                          training.py and sweep.py, where the owner is; roles.py and
                                       reporting.py, there or on a work pool
    `serve`, and its flow runs         schedules/
    The embedded Prefect server        server/

The training flow uses ownership.py, watcher.py, pools.py and containers.py.
"""

import os

from replayflow.pipeline.services.telemetry import NO_TELEMETRY

# Prefect reads these as it is imported.
for _name, _value in NO_TELEMETRY.items():
    os.environ.setdefault(_name, _value)
