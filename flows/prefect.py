"""`python -m prefect` with fewer garbage collections, which take a quarter of a server's start."""

import gc
import runpy

if __name__ == "__main__":
    gc.set_threshold(200_000)
    runpy.run_module("prefect", run_name="__main__")
