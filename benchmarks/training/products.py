"""Measures which share of a `--local` SAC run its matrix products would need on their own.

The products are those between the two hidden layers, timed on one core with the learner's BLAS.
"""

import time

import numpy as np
from scipy.linalg.blas import sgemm
from threadpoolctl import threadpool_limits

from benchmarks.training.learner import BATTERY, default_settings
from benchmarks.training.rates import in_rounds, measure

UPDATES, TIMED_PRODUCTS = 9000, 10_000


def products_per_update(actor_every: int) -> float:
    """A forward pass is one product, and a backward pass one more for each gradient it takes."""
    targets, critics = 1 + 2, 2 * 3
    actor = 3 + 2 * 2  # Its loss goes through both critics, whose weights need no gradient.
    return targets + critics + actor / actor_every


def product_seconds(width: int, batch_size: int) -> float:
    rng = np.random.default_rng(0)
    matrix, values = (rng.random((width, n), np.float32).T for n in (width, batch_size))
    result = values.copy("F")
    with threadpool_limits(1, "blas"):
        started = time.perf_counter()
        for _ in range(TIMED_PRODUCTS):
            sgemm(1, values, matrix, c=result, overwrite_c=True)
        return (time.perf_counter() - started) / TIMED_PRODUCTS


def compare(_: str, seed: int) -> dict:
    """Times the products before and after a run."""
    settings = default_settings(BATTERY, {})
    size = settings["agent"]["hidden"][0], settings["learn"]["batch_size"]
    before = product_seconds(*size)
    run = measure((BATTERY, "--local", "--steps", 10**6, "--seed", seed), UPDATES)
    seconds = (before + product_seconds(*size)) / 2
    count = products_per_update(settings["agent"]["kwargs"]["actor_every"])
    return {"products": count, "product_microseconds": round(seconds * 1e6, 1), **run}


def main() -> None:
    in_rounds("products", __doc__, ["SAC"], compare, seeds=5)


if __name__ == "__main__":
    main()
