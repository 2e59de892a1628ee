"""Times `Actor.step` in a loop of 1,000 steps a second, with Redis up and with it killed."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import numpy as np

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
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


def milliseconds(actor: Actor, simulator: gymnasium.Env) -> list[float]:
    """Returns the median, the 99th percentile and the longest of `STEPS` calls."""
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
    return np.round(1000 * np.quantile(seconds, [0.5, 0.99, 1]), 3).tolist()


def measure() -> Line:
    simulator = gymnasium.make("CartPole-v1")
    config = Config.load(env=ExternalEnv(simulator.observation_space, simulator.action_space))
    with TemporaryDirectory() as home:
        server, url = start_redis(Path(home)), f"unix://{home}/socket"
        try:
            job = Trainer(config, url=url, home=home).train_async()
            with Actor.join(job.name, url=url) as actor:
                milliseconds(actor, simulator)  # Past the warm-up and the run's start.
                times = {"up": milliseconds(actor, simulator)}
                server.kill()
                server.wait()
                times["killed"] = milliseconds(actor, simulator)
                server = start_redis(Path(home))
            job.cancel()
            (result,) = job.result()
        finally:
            server.terminate()
            server.wait()
    return {"milliseconds": times, "stored_steps": result.env_steps, "least_steps": 3 * STEPS}


def main() -> None:
    journal = parser_for(__doc__).parse_args().journal
    journal.once(measure)
    print_tables("actor", journal)


if __name__ == "__main__":
    main()
