"""Steps per second: against SB3 given our settings, and the learner against its bare update."""

import argparse
import json
import subprocess
import time
from statistics import median

import numpy as np
import torch

from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import PEER, REPLAYFLOW, Trial, served_home, train
from pipeline.agents.model import Model
from pipeline.replay.table import Table
from pipeline.runs.run import Run
from pipeline.services.workspace import Workspace
from replayflow import Config, Trainer

STEPS = {"CartPole-v1": 120_000, "Pendulum-v1": 30_000}
NO_EVALUATIONS = ("--set", "eval.every=1e9", "--set", "eval.episodes=1")
SIZES = ((256, 256), (64, 128))
ROWS = 100_000
SECONDS = 3


def steps_per_second(trial: Trial) -> float:
    """Over the last two thirds of the steps, which leaves start-up and warm-up out."""
    (begun, first), *_, (ended, last) = (p for p in trial.progress if p[1] > trial.env_steps / 3)
    return (last - first) / (ended - begun)


def against_peer(home: str, task: str, seed: int) -> tuple[float, float]:
    given = [task, "--set", f"steps={STEPS[task]}", "--set", f"seed={seed}"]
    config = json.loads(subprocess.check_output([REPLAYFLOW, "config", *given, "--json"]))
    ours = train(Trial(task, "", seed), home, "--steps", STEPS[task], *NO_EVALUATIONS)
    peer = Trial(task, "", seed).run([*PEER, "matched", json.dumps(config)])
    return steps_per_second(ours), steps_per_second(peer)


def against_bare(home: str, width: int, batch_size: int, repeats: int) -> list[tuple[float, float]]:
    """A learner's process on a full replay, publishing as usual; then its agent on one batch."""
    settings = {"agent.hidden": [width, width], "learn.batch_size": batch_size, "eval.every": 1e9}
    filling = Config.load(
        env="CartPole-v1", steps=ROWS, set=settings | {"learn.samples_per_insert": 0.1}
    )
    (filled,) = Trainer(filling, home=home, local=True).train()
    learning = Config.load(
        env="CartPole-v1",
        from_run=filled.run,
        max_time="1h",
        set=settings | {"collect.collectors": 0},
    )
    with Workspace(home=home) as workspace:
        run = Run.open(workspace.store, filled.run)
        model = Model(run.config, run.record.spaces).train()
        batch = Table.open(workspace.store, run.name).sample(batch_size, 0.4, None)
    fixed, weights = model._transitions(batch.data), torch.from_numpy(batch.weights)

    def bare_rate() -> float:
        started, updates = time.monotonic(), 0
        while time.monotonic() < started + SECONDS:
            model.agent.learn(fixed, weights)
            updates += 1
        return updates / (time.monotonic() - started)

    return [(learner_rate(Trainer(learning, home=home)), bare_rate()) for _ in range(repeats)]


def learner_rate(trainer: Trainer) -> float:
    job, marks = trainer.train_async(), []
    for event in job:
        if event.learner_steps and event.page:
            marks.append((event.time, event.learner_steps))
            if marks[-1][0] - marks[0][0] > 2 * SECONDS:
                break
    job.cancel()
    job.result()
    # The first half is left out, since Prefect is still starting the subflows.
    return float(np.polyfit(*np.transpose(marks[len(marks) // 2 :]), deg=1)[0])


def compared(pairs: list[tuple[float, float]]) -> tuple[str, str, str]:
    ours, theirs = (f"{median(rates):,.0f}" for rates in zip(*pairs, strict=True))
    return ours, theirs, spread((own / other for own, other in pairs), ".2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    with served_home() as home:
        print_table(
            ("Environment steps a second", "replayflow", "Stable-Baselines3", "Ratio"),
            [
                (task, *compared([against_peer(home, task, seed) for seed in range(repeats)]))
                for task in STEPS
            ],
        )
        print_table(
            ("Updates a second", "Learner", "Bare update", "Ratio"),
            [
                (
                    f"Hidden {width}, batch {rows}",
                    *compared(against_bare(home, width, rows, repeats)),
                )
                for width, rows in SIZES
            ],
        )


if __name__ == "__main__":
    main()
