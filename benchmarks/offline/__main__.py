"""Measures offline scores and estimates beside d3rlpy's, going online, and loading data."""

import argparse
import json
import os
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer

from benchmarks.journal import Journal, Line
from benchmarks.offline import estimates, online, plants
from benchmarks.offline.bench import Bench, score
from benchmarks.offline.datasets import RECORDINGS, as_arrays, dataset, recorded_return
from benchmarks.tables import print_tables
from replayflow import load_policy
from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.services.workspace import Workspace

UPDATES = 10_000
EQUAL = ("agent.hidden=[128,128]", "learn.batch_size=256")
JOURNALS = {
    **{part: part for part in ("offline", "dither", "estimates", "demos")},
    **dict.fromkeys(("online", "live", "rule"), "online"),
    **dict.fromkeys(("loading", "tables"), "loading"),
}
"""The name of the .jsonl file in the folder to which each part adds its results."""


def offline_run(bench: Bench, name: str, seed: int, corrected: bool = True) -> Line:
    """Trains offline on one dataset, and scores the last weights, since no simulator chose any.

    Without `corrected`, the policy is not held near the data.
    """
    run = f"{name}-{'offline' if corrected else 'uncorrected'}-{seed}"
    words = ("--preload", f"minari:{dataset(name).id}", "--collectors", 0, "--seed", seed)
    settings = (*EQUAL, "eval.episodes=0", *(() if corrected else ["agent.offline=false"]))
    cost = bench.train(run, *words, "--learner-steps", UPDATES, settings=settings)
    policy = load_policy(run, "last", home=bench.workspace.home)
    return {"score": score(RECORDINGS[name].env, policy.act), "cpu_seconds": cost.cpu_seconds}


def peer_run(bench: Bench, python: str, name: str, seed: int) -> Line:
    """Trains d3rlpy on the same dataset, and scores its policy on the same episodes."""
    arrays, file = as_arrays(name, bench.folder / "arrays.npz"), bench.folder / "policy.pt"
    cost = bench.run(
        python, Path(__file__).with_name("d3rlpy_peer.py"), arrays, file, UPDATES, seed
    )
    policy = torch.jit.load(file)
    act = torch.no_grad()(lambda obs: policy(torch.from_numpy(obs).float()).numpy())
    return {"score": score(RECORDINGS[name].env, act), "cpu_seconds": cost.cpu_seconds}


def offline(bench: Bench, seeds: list[int], names: list[str], python: str | None) -> None:
    """Measures each contender's offline score on each dataset."""
    contenders = {
        "replayflow": partial(offline_run, bench),
        "uncorrected": partial(offline_run, bench, corrected=False),
        **({"d3rlpy": partial(peer_run, bench, python)} if python else {}),
    }

    def recorded(name: str) -> Line:
        return {"score": recorded_return(name)}

    for name in names:
        bench.once(partial(recorded, name), dataset=name, contender="recorded")
        for contender, seed in product(contenders, seeds):
            measure = partial(contenders[contender], name, seed)
            bench.once(measure, dataset=name, contender=contender, seed=seed)


def demos(bench: Bench, seeds: list[int]) -> None:
    """Measures the steps that MountainCar takes to solve, with demonstrations and without."""

    def given(name: str) -> tuple[str, ...]:
        return ("--preload", f"minari:{dataset(name).id}", "--set", "replay.demo_share=0.25")

    def measure(name: str | None, seed: int) -> Line:
        words = ("--target-return", -110, "--steps", 200_000, "--seed", seed)
        words += given(name) if name else ()
        cost = bench.train(f"{name or 'car'}-{bool(name)}-{seed}", "MountainCar-v0", *words)
        result = json.loads(cost.output.splitlines()[-1])["result"]
        theirs = recorded_return(name) if name else None
        return {"steps": result["env_steps"], "reached": result["reached_target"], "theirs": theirs}

    def turn_over() -> Line:
        settings = ("replay.capacity=5000", "eval.episodes=0")
        bench.train("turned", "MountainCar-v0", "--steps", 16_000, *given("car"), settings=settings)
        figures = inspect(Table.open(bench.workspace.store, "turned"))
        kept = {key: figures[key] for key in ("capacity", "evicted", "demos")}
        return kept | {"recorded": dataset("car").total_steps}

    for name, seed in product((None, "car-expert", "car"), seeds):
        bench.once(partial(measure, name, seed), part="solving", dataset=name, seed=seed)
    bench.once(turn_over, part="turning over")


def loading(bench: Bench) -> None:
    """Measures the time and the memory that loading datasets of three sizes takes."""

    def measure(steps: int) -> Line:
        dataset_id, rng = f"noise-{steps}-v0", np.random.default_rng(0)
        if dataset_id not in minari.list_local_datasets():
            episodes = [_noise(rng, 500) for _ in range(steps // 500)]
            with warnings.catch_warnings(action="ignore"):  # It asks for an author and the like.
                minari.create_dataset_from_buffers(
                    dataset_id, episodes, gymnasium.spec("Hopper-v5")
                )
        words = ("--preload", f"minari:{dataset_id}", "--collectors", 0, "--learner-steps", 0)
        settings = ("eval.episodes=0", "env.check=false")  # The check would refuse noise.
        cost = bench.train(f"loaded-{steps}", *words, settings=settings)
        stored = inspect(Table.open(bench.workspace.store, f"loaded-{steps}"))
        return {
            "file_mb": minari.load_dataset(dataset_id).storage.get_size(),
            "cpu_seconds": cost.cpu_seconds,
            "peak_mb": cost.peak_megabytes,
            "stored_rows": stored["size"],
            "redis_mb": round(stored["bytes"] / 1e6, 1),
        }

    for rows in (500, 100_000, 1_000_000):
        bench.once(partial(measure, rows), source="Minari", rows=rows)


def _noise(rng: np.random.Generator, steps: int) -> EpisodeBuffer:
    return EpisodeBuffer(
        observations=rng.normal(size=(steps + 1, 11)),
        actions=rng.uniform(-1, 1, (steps, 3)).astype(np.float32),
        rewards=rng.normal(size=steps),
        terminations=np.arange(steps) == steps - 1,
        truncations=np.zeros(steps, bool),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="What is in it is not recorded or run again.")
    parser.add_argument("part", choices=JOURNALS)
    parser.add_argument("--d3rlpy-python", help="The Python of an environment that has d3rlpy.")
    parser.add_argument("--datasets", nargs="+", default=["hopper", "lander"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    folder, seeds, names = arguments.folder.resolve(), arguments.seeds, arguments.datasets
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    torch.set_num_threads(1)
    with Workspace(home=folder / "home", create=True) as workspace:
        journal = Journal(folder / f"{JOURNALS[arguments.part]}.jsonl")
        bench = Bench(folder, workspace, journal)
        {
            "offline": lambda: offline(bench, seeds, names, arguments.d3rlpy_python),
            "dither": lambda: plants.dither(bench, seeds),
            "estimates": lambda: estimates.estimates(bench, seeds, arguments.d3rlpy_python),
            "online": lambda: online.with_simulator(bench, seeds, names),
            "live": lambda: online.live(bench, seeds, names),
            "rule": lambda: online.from_a_rule(bench, seeds),
            "tables": lambda: plants.tables(bench),
            "demos": lambda: demos(bench, seeds),
            "loading": lambda: loading(bench),
        }[arguments.part]()
    print_tables(JOURNALS[arguments.part], journal)


if __name__ == "__main__":
    main()
