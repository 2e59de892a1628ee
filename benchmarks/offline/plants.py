"""Measures what a controller's logs teach at each dither, and what reading a table costs."""

import json
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.offline.bench import Bench, Figures, spreads
from benchmarks.offline.logs import REPORT_SEED, TASKS, Log, true_returns
from benchmarks.training.tables import print_table
from replayflow import load_policy

LOGS = (Log("tank", 0), Log("tank", 300), Log("tank", 1000), Log("battery", 0), Log("battery", 500))
EPISODES = 200


def dither(bench: Bench, seeds: list[int]) -> None:
    """Prints the true return of the default run on each log, which is given no simulator."""

    def measure(log: Log, seed: int) -> Figures:
        run, file = f"{log}-{seed}", log.file(bench.folder, REPORT_SEED)
        cost = bench.train(run, "--preload", file, "--seed", seed, settings=log.settings())
        result = json.loads(cost.output.splitlines()[-1])["result"]
        act = load_policy(run, home=bench.workspace.home).act
        return {
            "return": true_returns(log.task, act, EPISODES).mean(),
            "verdict": result["estimate"]["verdict"],
            "findings": [finding["code"] for finding in result["findings"]],
            "seconds": cost.cpu_seconds,
        }

    rows = []
    for log in LOGS:
        runs = [bench.once(f"{log}-{seed}", partial(measure, log, seed)) for seed in seeds]
        players = TASKS[log.task].controller, log.controller(np.random.default_rng(0))
        theirs = (true_returns(log.task, act, EPISODES, batched=False).mean() for act in players)
        verdicts = ", ".join(run["verdict"] for run in runs)
        figures = *spreads(runs, "return", form=".4g"), verdicts, *spreads(runs, "seconds")
        rows.append((log, *(f"{one:.4g}" for one in theirs), *figures))
    print_table(("Log", "Controller", "With dither", "Policy", "Verdicts", "CPU seconds"), rows)


def tables(bench: Bench) -> None:
    """Prints the cost of loading a table with dates and decimal commas, whose rows are shuffled."""

    def measure(rows: int) -> Figures:
        rng, file = np.random.default_rng(0), bench.folder / f"rows-{rows}.csv"
        table = pd.DataFrame(rng.normal(size=(rows, 6)).round(4), columns=list("abcdur"))
        times = pd.date_range("2026-01-13", periods=rows // 4, freq="20s").repeat(4)
        table["when"], table["line"] = times.strftime("%d.%m.%Y %H:%M:%S"), np.arange(rows) % 4
        table.sample(frac=1, random_state=0).to_csv(file, sep=";", decimal=",", index=False)
        columns = {
            "obs": "a,b,c,d",
            "action": "u",
            "reward": "r",
            "time": "when",
            "episode": "line",
        }
        settings = [f"data.{key}={value}" for key, value in {**columns, "held_out": 0}.items()]
        cost = bench.train(file.stem, "--preload", file, "--learner-steps", 0, settings=settings)
        return {
            "Rows": rows,
            "File, MB": round(file.stat().st_size / 1e6, 1),
            "CPU seconds": cost.cpu_seconds,
            "The command's peak memory, MB": cost.peak_megabytes,
        }

    runs = [bench.once(f"rows-{n}", partial(measure, n)) for n in (1000, 100_000, 1_000_000)]
    print_table(list(runs[0]), (run.values() for run in runs))
