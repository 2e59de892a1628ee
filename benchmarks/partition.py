"""Cuts the link to collectors in another network namespace, restores it, and sees the run finish.

The run has no collectors of its own, so every step crosses the link. Both ends are namespaces made
here, and the machine's own network is left alone. Needs Linux, `ip`, and root or user namespaces.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow import Config, Trainer
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import live_workers
from replayflow.pipeline.services.workspace import Workspace

NEAR, FAR = "10.200.0.1", "10.200.0.2"
COLLECTORS = 2
REPLAYFLOW = str(Path(sys.executable).with_name("replayflow"))


@contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` in the background until the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def ip(words: str, inside: tuple[str, ...] = ()) -> None:
    """Runs the `ip` command, in another namespace if `inside` has the words for that."""
    subprocess.run([*inside, "ip", *words.split()], check=True)


@contextmanager
def far_machine() -> Iterator[tuple[str, ...]]:
    """Makes a namespace across the link `near`, and yields the words that run a command in it."""
    holding = ("unshare", "--net", "sh", "-c", "echo && exec cat")
    with running(*holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        holder.stdout.readline()
        inside = ("nsenter", "--net", f"--target={holder.pid}")
        ip("link set lo up")
        ip(f"link add near type veth peer name far netns {holder.pid}")
        for device, address, where in (("near", NEAR, ()), ("far", FAR, inside)):
            ip(f"address add {address}/30 dev {device}", where)
            ip(f"link set {device} up", where)
        yield inside


def seconds_until(condition: Callable[[], object], most: float = 180) -> float:
    """Waits for `condition`, and returns how long that took. It gives up after `most` seconds."""
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > most:
            raise SystemExit(f"Nothing happened for {most:g} s.")
        time.sleep(0.1)
    return time.monotonic() - started


def experiment(home: str, steps: int, outage_seconds: float) -> Line:
    """Trains across the link, cuts it for a while, and checks that each step gave one row."""
    with ExitStack() as stack:
        inside = stack.enter_context(far_machine())
        listen = (REPLAYFLOW, "server", "--listen", f"{NEAR}:6379", "--home", home, "--json")
        server = stack.enter_context(running(*listen, stdout=subprocess.PIPE))
        assert server.stdout is not None
        url = json.loads(server.stdout.readline())["redis_listen"]

        config = Config.load(env="CartPole-v1", steps=steps, set={"collect.collectors": 0})
        job = Trainer(config, home=home).train_async()
        store = stack.enter_context(Workspace(home=home)).store
        run, table = Run.open(store, job.name), Table.open(store, job.name)
        collect = (*inside, REPLAYFLOW, "collect", job.name, "--collectors", str(COLLECTORS))
        guests = stack.enter_context(
            running(*collect, env={**os.environ, "REPLAYFLOW_REDIS_URL": url})
        )

        def pids() -> set[int]:
            return {worker.pid for worker in live_workers(run) if worker.role == "collector"}

        def tell(moment: str) -> None:
            print(f"{moment}: {table.counters().env_steps:,} steps, {len(pids())} collectors live")

        seconds_until(lambda: table.counters().env_steps >= steps // 4)
        ip("link set near down")
        before = pids()
        tell("Link cut")
        time.sleep(outage_seconds)
        tell(f"After {outage_seconds:g} s")
        stalled = table.counters().env_steps
        ip("link set near up")
        delay = seconds_until(
            lambda: table.counters().env_steps > stalled and len(pids()) == COLLECTORS
        )
        tell(f"{delay:.1f} s after the link is back")
        are_the_same = pids() == before

        (result,) = job.result(timeout=600)
        rows, status = table.counters().inserted, guests.wait(60)
        print(f"The run has {result.state}: {result.env_steps:,} steps, {rows:,} rows.")
        if (result.state, rows, status) != ("finished", result.env_steps, 0):
            raise SystemExit(f"Expected a row for each step, and `collect` to exit 0 ({status}).")
    return {"delay": delay, "same_processes": are_the_same, "steps": result.env_steps, "rows": rows}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--outage-seconds", type=float, default=25)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        again = [sys.executable, "-u", "-m", "benchmarks.partition", *sys.argv[1:], "--isolated"]
        # No server of the user's can be reached from the new namespace.
        ours = ("PREFECT_", "REPLAYFLOW_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        os.execvpe("unshare", ["unshare", "--map-root-user", "--net", *again], environment)
    with tempfile.TemporaryDirectory() as home:
        measure = partial(experiment, home, options.steps, options.outage_seconds)
        options.journal.once(measure, outage_seconds=options.outage_seconds)
    print_tables("partition", options.journal)


if __name__ == "__main__":
    main()
