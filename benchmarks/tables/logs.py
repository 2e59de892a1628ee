"""The tables of logs.md."""

from collections import Counter
from operator import itemgetter
from statistics import fmean

import scipy

from benchmarks.journal import Journal, Line
from benchmarks.tables.cells import Rows, count, grouped, middle, spread, table


def _verdict(run: Line) -> str:
    findings = " and ".join(f"`{code}`" for code in run["findings"])
    return f"`{run['verdict']}`" + (f" with {findings}" if findings else "")


@table("dither")
def dither(journal: Journal) -> Rows:
    yield "Logs", "The controller", "With that dither", "The policy", "Verdicts", "CPU seconds"
    for log in journal.having(policy="controller"):
        runs = journal.having(task=log["task"], dither=log["dither"], policy="offline")
        form = ".1f" if log["task"] == "tank" else ".2f"
        verdicts = Counter(map(_verdict, runs))
        watts = f"{log['dither']:,} W" if log["dither"] else "no dither"
        yield (
            f"{log['task'].capitalize()}, {watts}",
            format(log["return"], form),
            format(log["with_dither"], form) if log["dither"] else "",
            spread((run["return"] for run in runs), form),
            ", ".join(f"{times} x {verdict}" for verdict, times in verdicts.items()),
            middle((run["cpu_seconds"] for run in runs), ".0f"),
        )


def _rank_correlation(logs: list[Line], key: str) -> str:
    """The mean over `logs` of Spearman's correlation between `key` and the true returns."""
    tasks = [list(log["policies"].values()) for log in logs]
    if not all(key in policy for own in tasks for policy in own):
        return ""
    pairs = (([x[key] for x in own], [x["true"] for x in own]) for own in tasks)
    return f"{fmean(scipy.stats.spearmanr(*pair).statistic for pair in pairs):.2f}"


@table("estimates")
def estimates(journal: Journal) -> Rows:
    verdicts = ("Verdicts given", "Wrong ones", "Intervals that hold the true return")
    yield "Seed", *verdicts, "Rank correlation", "That of d3rlpy's FQE"
    for seed, logs in grouped(journal.lines, itemgetter("seed")).items():
        pairs = [(x, log["behaviour"]) for log in logs for x in log["policies"].values()]
        given = [(x, theirs) for x, theirs in pairs if x["verdict"] != "unknown"]
        yield (
            seed,
            f"{len(given)} of {len(pairs)}",
            sum((x["verdict"] == "better") != (x["true"] > theirs) for x, theirs in given),
            count(x["estimate_ci"][0] <= x["true"] <= x["estimate_ci"][1] for x, _ in pairs),
            *(_rank_correlation(logs, key) for key in ("estimate", "fqe")),
        )


@table("offline")
def offline(journal: Journal) -> Rows:
    names = {
        "recorded": "The recorded episodes",
        "replayflow": "replayflow",
        "uncorrected": "With `agent.offline=false`",
        "d3rlpy": "d3rlpy",
    }
    yield "Return", "Hopper", "CPU seconds", "LunarLander", "CPU seconds"
    for contender, name in names.items():
        cells = []
        for dataset in ("hopper", "lander"):
            runs = journal.having(dataset=dataset, contender=contender)
            cells.append(spread((run["score"] for run in runs), ",.0f"))
            cells.append(middle((x["cpu_seconds"] for x in runs if "cpu_seconds" in x), ".0f"))
        if any(cells):
            yield name, *cells


@table("online")
def online(journal: Journal) -> Rows:
    ways = {
        "online": "with a simulator",
        "live": "through one actor",
        "rule": "from its controller",
    }
    worst = ("The worst that passed", "The last", "The actor's worst 25 episodes")
    yield "Run", "At the start", *worst
    lines = (line for line in journal.lines if line["part"] in ways)
    for (dataset, part), runs in grouped(lines, itemgetter("dataset", "part")).items():
        scores = [run["scores"] for run in runs]
        # A share of a negative return would mislead.
        worst = [min(own[1:] or own) / (1 if part == "rule" else own[0]) for own in scores]
        yield (
            f"{dataset.capitalize()}, {ways[part]}",
            spread((own[0] for own in scores), ",.0f"),
            spread(worst, ",.0f" if part == "rule" else ".0%"),
            spread((own[-1] for own in scores), ",.0f"),
            spread((x["worst_window"] / x["scores"][0] for x in runs if part == "live"), ".0%"),
        )


@table("demos")
def demonstrations(journal: Journal) -> Rows:
    names = {
        None: "None",
        "car-expert": "20 episodes of a trained policy",
        "car": "20 episodes of a simple rule",
    }
    yield "Demonstrations", "Their return", "Reached -110", "Thousand steps"
    for dataset, runs in grouped(journal.having(part="solving"), itemgetter("dataset")).items():
        yield (
            names[dataset],
            f"{runs[0]['theirs']:.0f}" if dataset else "",
            count(run["reached"] for run in runs),
            spread((run["steps"] / 1000 for run in runs), ".0f"),
        )


@table("demos")
def demonstrations_kept(journal: Journal) -> Rows:
    yield "The replay's capacity", "Rows evicted", "Rows of demonstrations", "Still there"
    for line in journal.having(part="turning over"):
        yield [f"{line[key]:,}" for key in ("capacity", "evicted", "recorded", "demos")]


@table("loading")
def loading(journal: Journal) -> Rows:
    yield "Source", "Rows", "File, MB", "CPU seconds", "The command's peak, MB", "Redis, MB"
    for line in journal.lines:
        yield (
            line["source"],
            f"{line['rows']:,}",
            f"{line['file_mb']:.1f}",
            f"{line['cpu_seconds']:.1f}",
            f"{line['peak_mb']:,}",
            line.get("redis_mb", ""),
        )
