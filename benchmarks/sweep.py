"""A sweep of LunarLander with pruning and without, and what a trial costs beyond its training.

The two sweeps are `--local`, and are counted in CPU seconds. The one that prunes is killed half
way through, and resumed. `overhead` runs under Prefect, and needs a quiet machine.
"""

import json
import os
import subprocess
import time
from collections import Counter
from functools import partial
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.services.workspace import Workspace

TRIALS = 30
TASK = ("LunarLander-v3", "--steps", 150_000, "--set", "eval.episodes=10", "--local")
SEARCH = (
    *("sweep", *TASK, "--trials", TRIALS),
    *("--over", "learn.lr=log(1e-6, 1e-1)"),
    *("--over", "agent.gamma=[0.8, 0.95, 0.99, 0.995]"),
    *("--over", "agent.n_step=int(1, 10)"),
)


def follow(workspace: Workspace, *words: object, kill_at: int | None = None) -> tuple[dict, float]:
    """A command's last event, and its CPU seconds. It is killed once `kill_at` runs have ended."""
    command = [REPLAYFLOW, *map(str, words), "--home", str(workspace.home), "--json"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        for event in map(json.loads, process.stdout):
            if event["runs_done"] == kill_at:
                time.sleep(2)  # Into the next trial.
                process.kill()
                break
        _, process.returncode, usage = os.wait4(process.pid, 0)
    return event, usage.ru_utime + usage.ru_stime


def search(workspace: Workspace, seed: int, prunes: bool) -> dict:
    words = (*SEARCH, "--seed", seed, "--run", "search")
    if prunes:
        _, before = follow(workspace, *words, kill_at=TRIALS // 2)
        last, after = follow(workspace, "resume", "search")
    else:
        before, (last, after) = 0, follow(workspace, *words, "--no-prune")
    redis = workspace.store.call("INFO", "cpu")
    return {
        "cpu_seconds": round(before + after + redis["used_cpu_sys"] + redis["used_cpu_user"]),
        "env_steps": last["env_steps"],
        "states": Counter(trial["state"] for trial in last["trials"]),
        "best": {key: last["best"][key] for key in ("run", "settings", "eval_return")},
    }


def fresh(workspace: Workspace, seed: int, settings: dict) -> dict:
    """A winner's settings on three more seeds, since the sweep tries only one."""
    flags = (word for pair in settings.items() for word in ("--set", "{}={}".format(*pair)))
    last, _ = follow(workspace, "train", *TASK, "--runs", 3, "--seed", seed + 2, *flags)
    return {"eval_returns": [round(result["eval_return"]) for result in last["results"]]}


def overhead(workspace: Workspace, seed: int) -> dict:
    """From one trial's last event to the next one's, where each has next to nothing to do."""
    words = ("sweep", "CartPole-v1", "--steps", 128, "--set", "eval.every=128", "--seed", seed)
    last, _ = follow(workspace, *words, "--over", "learn.lr=log(1e-4, 1e-2)", "--trials", 8)
    ends = [history(workspace.store, trial["run"])[-1].time for trial in last["trials"]]
    seconds = [round(later - earlier, 2) for earlier, later in pairwise(ends)]
    return {"median_seconds": median(seconds), "most_seconds": max(seconds)}


def main() -> None:
    parts = {
        "pruned": partial(search, prunes=True),
        "fresh": lambda *given: fresh(*given, measured("pruned")["best"]["settings"]),
        "whole": partial(search, prunes=False),
        "overhead": overhead,
    }
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()

    def measure(part: str) -> Line:
        with TemporaryDirectory() as home, Workspace(home=home, create=True) as workspace:
            return parts[part](workspace, arguments.seed)

    def measured(part: str) -> Line:
        return arguments.journal.once(partial(measure, part), name=part, seed=arguments.seed)

    for part in arguments.only:
        measured(part)
    print_tables("sweep", arguments.journal)


if __name__ == "__main__":
    main()
