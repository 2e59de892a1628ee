"""Checks that the working tree trains the same weights as a commit, bit for bit.

    python -m benchmarks.unchanged COMMIT

Run it after a change that should alter no result. Both sides train the same short `--local` runs,
of every kind, through the public interface alone. It takes about two minutes.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import redis
import safetensors
from gymnasium import spaces

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
BRIEF = {"steps": 3000, "eval.episodes": 2, "eval.max_episode_steps": 200}
OFFLINE = {"collect.collectors": 0, "steps": None, "learner_steps": 200}
CASES = {
    "dqn": {"env": "CartPole-v1"},
    "dqn-torch": {"env": "CartPole-v1", "learn.backend": "torch", "collect.collectors": 2},
    "sac": {"env": "Pendulum-v1"},
    "sac-torch": {"env": "Pendulum-v1", "learn.backend": "torch", "steps": 1200},
    "td3": {"env": "Pendulum-v1", "agent.kind": "td3", "preset": "thrifty", "steps": 1600},
    "discrete-observation": {"env": "FrozenLake-v1", "collect.initial_priority": "max"},
    "masked": {"env": "Taxi-v4"},
    "sparse": {"env": "MountainCar-v0", "replay.priority": False},
    "joint-action": {"env": f"{EXAMPLES}/inventory.py:shop"},
    "mixed-action": {"env": f"{EXAMPLES}/inventory.py:suppliers", "steps": 1600},
    "grid": {"env": f"{__file__}:Grid"},
    "image": {"env": f"{EXAMPLES}/catch.py:env", "steps": 1300, "learn.batch_size": 32},
    "hindsight": {"env": f"{EXAMPLES}/bit_flipping.py:BitFlipping", "steps": 1600},
    "memory": {"env": f"{EXAMPLES}/hidden_velocity.py:cartpole", "agent.memory": 16},
    "memory-sac": {
        "env": f"{EXAMPLES}/hidden_velocity.py:pendulum",
        "agent.memory": 16,
        "steps": 1000,
    },
    "own-agent": {"env": "CartPole-v1", "agent.kind": f"{EXAMPLES}/quantile_dqn.py:QuantileDQN"},
    "offline-td3": {"env": "Pendulum-v1", "preload": "sac.npz", **OFFLINE},
    "offline-dqn": {"env": "CartPole-v1", "preload": "dqn.npz", **OFFLINE},
    "demonstrations": {"env": "Pendulum-v1", "preload": "sac.npz", "replay.demo_share": 0.25},
    "going-online": {"env": "Pendulum-v1", "from_run": "offline-td3", "steps": 1600},
    "from": {"env": "CartPole-v1", "from_run": "dqn"},
}
RECORDED = ("dqn", "sac")
"""The runs whose episodes later cases preload."""
RESUMED = ("dqn", "sac", "memory")


class Grid(gymnasium.Env):
    """A task that observes random planes of truth values and a float64 array.

    The action guesses one cell of the planes.
    """

    observation_space = spaces.Dict(
        {"map": spaces.MultiBinary((3, 8, 8)), "level": spaces.Box(0, 9, (5,), np.float64)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self._map[0, 2, 2])
        return self._observe(), reward, bool(self.np_random.random() < 0.1), False, {}

    def _observe(self):
        self._map = self.np_random.integers(2, size=(3, 8, 8), dtype=np.int8)
        return {"map": self._map, "level": self.np_random.uniform(0, 9, 5)}


def train_all(url: str) -> dict[str, dict[str, str]]:
    """Trains every case, and hashes each tensor of its last checkpoint, optimizers included."""
    from replayflow import Config, Trainer

    hashes = {}
    for name, settings in CASES.items():
        config = Config.load(seed=3, set=BRIEF | settings)
        job = Trainer(config, run=name, url=url, local=True).train_async()
        job.result()
        if name in RECORDED:
            job.evaluate(5, out=f"{name}.npz")
        if name in RESUMED:
            Trainer.resume(name, steps=4000, url=url).result()
        with redis.Redis.from_url(url) as client:
            files = client.hmget(f"replayflow:{{{name}}}:checkpoint", "data", "training")
        hashes[name] = {
            key: hashlib.sha256(tensor["data"]).hexdigest()
            for file in files
            for key, tensor in safetensors.deserialize(file)
        }
    return hashes


def start_side(folder: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    """Starts a process that trains every case in `folder`, and writes `hashes.json` there."""
    folder.mkdir()
    program = [sys.executable, "-P", __file__, "--train"]
    return subprocess.Popen(program, cwd=folder, env=os.environ | variables)


def train_here() -> None:
    """Trains every case on a Redis of the current folder's own, and writes `hashes.json`."""
    warnings.simplefilter("ignore")
    command = Path(sys.executable).with_name("replayflow")
    # In the last release, the process that compiles the kernels rounds otherwise than later ones.
    compiling = [command, "train", "CartPole-v1", "--local", "--steps", "1"]
    subprocess.run(compiling, check=True, capture_output=True)
    with subprocess.Popen([command, "server", "--json"], stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["redis"]
            Path("hashes.json").write_text(json.dumps(train_all(url)))
        finally:
            server.terminate()


def main() -> None:
    from benchmarks.release import ROOT, released

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    with released(parser.parse_args().commit) as theirs, tempfile.TemporaryDirectory() as scratch:
        sides = {Path(scratch, "old"): theirs, Path(scratch, "new"): {"PYTHONPATH": str(ROOT)}}
        processes = list(map(start_side, sides, sides.values()))
        if {process.wait() for process in processes} != {0}:
            sys.exit("A run has failed.")
        old, new = (json.loads((folder / "hashes.json").read_text()) for folder in sides)
    for name in CASES:
        differing = sorted({key for key, _ in old[name].items() ^ new[name].items()})
        print(f"{name}: {len(differing)} of {len(old[name])} tensors differ", *differing[:3])
    sys.exit(old != new)


if __name__ == "__main__":
    train_here() if sys.argv[1:] == ["--train"] else main()
