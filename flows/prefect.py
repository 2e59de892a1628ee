"""`python -m prefect`, made quicker to start as a home's server."""

import gc
import os
import runpy
from pathlib import Path

from flows.database import provide_database

if __name__ == "__main__":
    gc.set_threshold(200_000)  # Collecting takes a quarter of a server's start.
    provide_database(Path(os.environ["PREFECT_HOME"], "prefect.db"))
    runpy.run_module("prefect", run_name="__main__")
