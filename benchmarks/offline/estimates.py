"""Holds `estimate` to the true returns of good and bad policies, beside d3rlpy's FQE."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.journal import Line
from benchmarks.offline.bench import Bench
from benchmarks.offline.logs import REPORT_SEED, TASKS, Log, true_returns
from replayflow import Config, load_policy

LOGS = (Log("tank", 300), Log("battery", 500), Log("pendulum", 0.5), Log("cartpole", 0.2))
JUDGING_EPISODES, TRUE_EPISODES = 40, 200
POLICIES = {
    "clone": ["learner_steps=1000"],
    "offline": ["learner_steps=5000"],
    "sabotaged": ["learner_steps=5000", f"data.reward={__file__}:opposite"],
    "unheld": ["learner_steps=2000", "agent.offline=false"],
    "online": ["steps=8000"],
}
"""The settings of each policy. All but the last learn from the log."""


def opposite(table: pd.DataFrame) -> pd.Series:
    """A reward from which a policy learns to do as badly as it can."""
    return -table["reward"]


def _judged(bench: Bench, log: Log, seed: int, python: str | None) -> Line:
    """Trains each policy, and judges it by another log of the same controller."""
    judging = log.file(bench.folder, REPORT_SEED + seed, JUDGING_EPISODES)
    table, figures, actions = pd.read_csv(judging), {}, {}
    obs = table.filter(like="obs").to_numpy(np.float32)
    for name, settings in POLICIES.items():
        run, data = f"{log}-{name}-{seed}", {"preload": log.file(bench.folder, REPORT_SEED)}
        source = {} if name == "online" else {**data, "collect": {"collectors": 0}}
        settings = [*log.settings(), "eval.episodes=0", "learn.threads=1", *settings]
        config = Config.load(env=TASKS[log.task].env, seed=seed, set=settings, **source)
        job = bench.trainer(run, config).train_async()
        job.result()
        act = load_policy(run, home=bench.workspace.home).act
        figures[name] = job.estimate(judging, set=log.settings()).model_dump()
        figures[name]["true"] = true_returns(log.task, act, TRUE_EPISODES).mean()
        actions[name] = act(obs)
    recorded = log.controller(np.random.default_rng(0))
    behaviour = true_returns(log.task, recorded, TRUE_EPISODES, batched=False).mean()
    for name, value in _peer(bench, python, table, obs, actions, seed).items() if python else ():
        figures[name]["fqe"] = value
    return {"behaviour": behaviour, "policies": figures}


def _peer(
    bench: Bench, python: str, table: pd.DataFrame, obs: np.ndarray, actions: dict, seed: int
) -> dict[str, float]:
    """d3rlpy's estimate of each policy, given its `actions` for the observations in `table`."""
    file, ends = bench.folder / "fqe.npz", table["episode"].diff(-1).ne(0).to_numpy()
    terminals, recorded = table["terminated"].eq(True).to_numpy(), table["action"].fillna(0)
    np.savez(
        file,
        observations=obs,
        actions=recorded.to_numpy(next(iter(actions.values())).dtype)[:, None],
        rewards=table["reward"].fillna(0).to_numpy(np.float32),
        terminals=terminals,
        timeouts=ends & ~terminals,
        **{f"policy {name}": own for name, own in actions.items()},
    )
    output = bench.run(python, Path(__file__).with_name("d3rlpy_fqe.py"), file, seed).output
    return json.loads(output.splitlines()[-1])


def estimates(bench: Bench, seeds: list[int], python: str | None) -> None:
    """Measures each policy's estimate and its true return, for each log and seed."""
    for seed in seeds:
        for log in LOGS:
            bench.once(partial(_judged, bench, log, seed, python), **log._asdict(), seed=seed)
