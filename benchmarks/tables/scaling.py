"""The tables of scaling.md."""

import math
from collections.abc import Callable

from benchmarks.journal import Journal, Line
from benchmarks.tables.cells import Rows, table
from benchmarks.tables.replay import GAMES
from benchmarks.workloads import FLUSH_STEPS

# The load of Ape-X: its actors, the rows a second that go in and come out, and its capacity.
COLLECTORS, ROWS_IN, ROWS_OUT, CAPACITY = 360, 12_500, 19 * 512, 2_000_000
BUSIEST_CORE = 0.5
"""The share of its one core that a primary is planned to use."""
REFRESH_SECONDS = 11
"""How long a collector of Ape-X takes for the 400 steps between two reads of the weights."""


@table("collectors")
def collectors(journal: Journal) -> Rows:
    yield "Collectors", "Steps a second", "Times the first", "A collector's RSS, MB", "PSS", "USS"
    for line in journal.lines:
        rate, first = line["steps_per_second"], journal.lines[0]["steps_per_second"]
        memory = (f"{size:.0f}" for size in line["median_collector_mb"].values())
        yield line["collectors"], f"{rate:.1f}", f"{rate / first:.2f}", *memory


@table("apex")
def apex_rows(journal: Journal) -> Rows:
    games = [line for line in journal.lines if line["name"] != "weights"]

    def row(name: str, cell: Callable[[Line], object]) -> tuple[object, ...]:
        return name, *map(cell, games)

    def cost(one: Line) -> str:
        return f"{one['cpu_seconds'] * 1e6:.1f} µs, {one['wire_bytes']:,.0f} B"

    def cores(game: Line) -> float:
        return ROWS_IN * game["in"]["cpu_seconds"] + ROWS_OUT * game["out"]["cpu_seconds"]

    yield row("", lambda x: GAMES.get(x["name"], x["name"]))
    yield row("Memory for a row", lambda x: f"{x['bytes']:,.0f} B")
    yield row("A row in, evicting another", lambda x: cost(x["in"]))
    yield row("A row out, with its new priority", lambda x: cost(x["out"]))
    yield row("**Ape-X:** memory", lambda x: f"{CAPACITY * x['bytes'] / 1e9:.1f} GB")
    yield row("Redis's cores", lambda x: f"{cores(x):.2f}")
    yield row("Shards, at half a core each", lambda x: math.ceil(cores(x) / BUSIEST_CORE))
    yield row("Network in", lambda x: f"{ROWS_IN * x['in']['wire_bytes'] / 1e6:.0f} MB/s")
    yield row("Network out", lambda x: f"{ROWS_OUT * x['out']['wire_bytes'] / 1e6:.0f} MB/s")


@table("apex")
def apex_weights(journal: Journal) -> Rows:
    rates = {
        "One read a second": 1,
        "Ape-X, reading before each block": ROWS_IN / FLUSH_STEPS,
        f"With `collect.refresh_seconds={REFRESH_SECONDS}`": COLLECTORS / REFRESH_SECONDS,
    }
    yield "Weights", "Reads a second", "Network, MB/s", "Redis's cores"
    for read in journal.having(name="weights"):
        for name, rate in rates.items():
            megabytes, cores = rate * read["wire_bytes"] / 1e6, rate * read["cpu_seconds"]
            yield name, f"{rate:.0f}", f"{megabytes:,.1f}", f"{cores:.2g}"
