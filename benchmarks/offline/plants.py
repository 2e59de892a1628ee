"""Measures what a controller's logs teach at each dither, and what reading a table costs."""

import json
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.journal import Line
from benchmarks.offline.bench import Bench
from benchmarks.offline.logs import REPORT_SEED, TASKS, Log, true_returns
from replayflow import load_policy

LOGS = (Log("tank", 0), Log("tank", 300), Log("tank", 1000), Log("battery", 0), Log("battery", 500))
EPISODES = 200


def dither(bench: Bench, seeds: list[int]) -> None:
    """Measures the true return of the default run on each log, which is given no simulator."""

    def measure(log: Log, seed: int) -> Line:
        run, file = f"{log}-{seed}", log.file(bench.folder, REPORT_SEED)
        cost = bench.train(run, "--preload", file, "--seed", seed, settings=log.settings())
        result = json.loads(cost.output.splitlines()[-1])["result"]
        act = load_policy(run, home=bench.workspace.home).act
        return {
            "return": true_returns(log.task, act, EPISODES).mean(),
            "verdict": result["estimate"]["verdict"],
            "findings": [finding["code"] for finding in result["findings"]],
            "cpu_seconds": cost.cpu_seconds,
        }

    def controller(log: Log) -> Line:
        players = TASKS[log.task].controller, log.controller(np.random.default_rng(0))
        plain, dithered = (true_returns(log.task, act, EPISODES, False).mean() for act in players)
        return {"return": plain, "with_dither": dithered}

    for log in LOGS:
        bench.once(partial(controller, log), **log._asdict(), policy="controller")
        for seed in seeds:
            bench.once(partial(measure, log, seed), **log._asdict(), policy="offline", seed=seed)


def tables(bench: Bench) -> None:
    """Measures the cost of loading a table with dates, decimal commas and shuffled rows."""

    def measure(rows: int) -> Line:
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
            "file_mb": round(file.stat().st_size / 1e6, 1),
            "cpu_seconds": cost.cpu_seconds,
            "peak_mb": cost.peak_megabytes,
        }

    for rows in (1000, 100_000, 1_000_000):
        bench.once(partial(measure, rows), source="CSV", rows=rows)
