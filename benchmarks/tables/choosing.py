"""The tables of choosing.md."""

from operator import itemgetter
from statistics import fmean

from benchmarks.journal import Journal
from benchmarks.tables.cells import Rows, count, grouped, table


@table("choosing")
def best_weights(journal: Journal) -> Rows:
    ways = {"now": "The play-off", "release": "The highest evaluation"}
    scores = ("Reported", "`best`", "`last`", "Regret", "With gains as 0")
    yield "Task", "Chosen by", *scores, "Clearly worse than `last`"
    forms = {"Battery": "z.2f", "Tank": "z.2f", "Hopper": "z,.0f", "LunarLander": "z.1f"}
    for task, form in forms.items():
        for contender, way in ways.items():
            if own := journal.having(task=task, contender=contender):
                means = [fmean(line[key] for line in own) for key in ("reported", "best", "last")]
                gaps = [line["best_snapshot"] - line["best"] for line in own]
                means += fmean(gaps), fmean(max(gap, 0) for gap in gaps)
                worse = count(line["best_less_last_high"] < 0 for line in own)
                yield task, way, *(format(mean, form) for mean in means), worse


@table("intervals")
def intervals(journal: Journal) -> Rows:
    sizes = dict.fromkeys(line["episodes"] for line in journal.lines)
    yield "Returns", *(cell for size in sizes for cell in (f"{size} episodes", "Student's alone"))
    for name, own in grouped(journal.lines, itemgetter("name")).items():
        yield name, *(f"{x[key] / x['samples']:.1%}" for x in own for key in ("ours", "student"))


@table("sweep")
def sweep(journal: Journal) -> Rows:
    yield (
        "Sweep",
        "Finished",
        "Pruned",
        "Million steps",
        "CPU seconds",
        "The winner on a fresh seed",
    )
    names = {"pruned": "With pruning, killed half way and resumed", "whole": "`--no-prune`"}
    for part, name in names.items():
        for line in journal.having(name=part):
            yield (
                name,
                *(line["states"].get(state, 0) for state in ("finished", "pruned")),
                f"{line['env_steps'] / 1e6:.1f}",
                f"{line['cpu_seconds']:,}",
                f"{line['best']['eval_return']:.0f}",
            )


@table("sweep")
def sweep_winner(journal: Journal) -> Rows:
    yield "The pruned sweep's winner", "Its settings", "Returns on three more seeds"
    for line in journal.having(name="fresh"):
        best = journal.having(name="pruned", seed=line["seed"])[0]["best"]
        settings = ", ".join(f"`{key}={value:.3g}`" for key, value in best["settings"].items())
        yield f"`{best['run']}`", settings, ", ".join(map(str, line["eval_returns"]))


@table("sweep")
def sweep_overhead(journal: Journal) -> Rows:
    yield "Under Prefect", "Median seconds from start to end"
    for line in journal.having(name="overhead"):
        yield "A trial of 128 steps", f"{line['median_seconds']:.1f}"
