"""A home's Prefect server: `python -m replayflow.flows.server PORT`, in the folder of its files.

It is the application that `prefect server start` serves, on a database that `database.py` prepares.
That command would leave no place to set how the server's own process uses SQLite.
"""

import gc
import os
import sys
from pathlib import Path


def main(port: int) -> None:
    """Prepares the database, and serves Prefect on loopback until a signal ends it."""
    gc.disable()  # Garbage collection would take a quarter of the start.
    import uvicorn
    from prefect.server.api.server import create_app

    from replayflow.flows.server.database import provide_database, take_turns_at_writing

    take_turns_at_writing()
    provide_database(Path("prefect.db"))
    app = create_app()
    gc.freeze()
    gc.enable()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=5)


if __name__ == "__main__":
    main(int(sys.argv[1]))
    os._exit(0)
