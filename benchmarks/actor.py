"""Times `Actor.step` in a loop of 1,000 steps a second, with Redis up and with it killed."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

from benchmarks.training.tables import print_table
from replayflow import Actor, Config, ExternalEnv, Trainer
from replayflow.pipeline.services.redis_binary import redis_server
from replayflow.pipeline.store.connection import Store

STEPS, PERIOD_SECONDS = 8000, 0.001


def start_redis(folder: Path) -> subprocess.Popen[bytes]:
    """Starts a Redis server on a socket in `folder`, and waits until it answers."""
    options = ["--port", "0", "--unixsocket", folder / "socket", "--appendonly", "yes"]
    server = subprocess.Popen([redis_server(), *options], cwd=folder, stdout=subprocess.DEVNULL)
    Store.again(f"unix://{folder}/socket", 10, lambda: None).close()
    return server


def milliseconds(actor: Actor, simulator: gymnasium.Env) -> tuple[str, ...]:
    """Returns the median, the 99th percentile and the longest of `STEPS` calls, as text."""
    action, seconds = actor.begin(simulator.reset()[0]), []
    while len(seconds) < STEPS:
        time.sleep(PERIOD_SECONDS)
        obs, reward, terminated, truncated, _ = simulator.step(action)
        if terminated or truncated:
            actor.end(obs, reward, terminated)
            action = actor.begin(simulator.reset()[0])
            continue
        started = time.perf_counter()
        action = actor.step(obs, reward)
        seconds.append(time.perf_counter() - started)
    return tuple(f"{1000 * value:.2f}" for value in np.quantile(seconds, [0.5, 0.99, 1]))


def main() -> None:
    simulator = gymnasium.make("CartPole-v1")
    config = Config.load(env=ExternalEnv(simulator.observation_space, simulator.action_space))
    with TemporaryDirectory() as home:
        server, url = start_redis(Path(home)), f"unix://{home}/socket"
        try:
            job = Trainer(config, url=url, home=home).train_async()
            with Actor.join(job.name, url=url) as actor:
                milliseconds(actor, simulator)  # Past the warm-up and the run's start.
                rows = [("up, the learner at work", *milliseconds(actor, simulator))]
                server.kill()
                server.wait()
                rows.append(("killed", *milliseconds(actor, simulator)))
                server = start_redis(Path(home))
            job.cancel()
            (result,) = job.result()
        finally:
            server.terminate()
            server.wait()
    print_table(("Redis", "Median ms", "99th percentile", "Longest"), rows)
    print(f"The run has {result.env_steps:,} steps, of more than {3 * STEPS:,} taken.")


if __name__ == "__main__":
    main()
