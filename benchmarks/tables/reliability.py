"""The tables of reliability.md."""

from collections import Counter

from benchmarks.journal import Journal, Line
from benchmarks.tables.cells import Rows, count, grouped, table

_COUNTS = {
    "rows": "Rows stored",
    "lost": "Rows lost",
    "doubled": "Rows stored twice",
    "half_inserts": "Inserts half applied",
    "dropped_inserts": "Whole inserts that a failover or a cut file lacked",
    "dropped_rows": "The rows in those",
    "unsent": "Steps that killed collectors had not sent",
}


def _campaigns(journal: Journal) -> dict[str, list[Line]]:
    """Each campaign's runs, under the kinds of Redis that it had."""
    return grouped(journal.lines, lambda line: ", ".join(line["campaign"]["redis"]).capitalize())


def _totals(runs: list[Line], key: str) -> Counter[str]:
    return sum((Counter(run.get(key, {})) for run in runs), Counter())


@table("faults")
def fault_checks(journal: Journal) -> Rows:
    campaigns = _campaigns(journal)
    runs = list(campaigns.values())
    returns = ([run["eval_return"] for run in own if "error" not in run] for own in runs)
    yield "Redis", *campaigns
    yield "Faults", *(_totals(own, "faults").total() for own in runs)
    yield "Runs that passed every check", *(count("error" not in x for x in own) for own in runs)
    yield "Their lowest greedy return", *(f"{min(own):.0f}" if own else "" for own in returns)
    for key, name in _COUNTS.items():
        yield name, *(f"{_totals(own, 'counts')[key]:,}" for own in runs)


@table("faults")
def faults(journal: Journal) -> Rows:
    campaigns = {name: _totals(runs, "faults") for name, runs in _campaigns(journal).items()}
    yield "Fault", *campaigns
    for kind in sorted(_totals(journal.lines, "faults"), key=str.lower):
        yield kind, *(own[kind] or "" for own in campaigns.values())


@table("soak")
def soak(journal: Journal) -> Rows:
    yield "Peak MB in each fifth of the run", "1st", "2nd", "3rd", "4th", "5th"
    yield from sorted(
        (
            f"The folder `{kind[5:]}/`" if kind.startswith("home/") else kind.capitalize(),
            *(f"{size:.1f}" for size in sizes),
        )
        for kind, sizes in journal.lines[-1]["peak_mb"].items()
    )


@table("partition")
def lost_link(journal: Journal) -> Rows:
    yield "Seconds without a link", "Sending again after, s", "Processes", "Steps", "Rows"
    for line in journal.lines:
        yield (
            f"{line['outage_seconds']:g}",
            f"{line['delay']:.1f}",
            "The same" if line["same_processes"] else "New",
            *(f"{line[key]:,}" for key in ("steps", "rows")),
        )
