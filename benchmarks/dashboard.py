"""Measures how soon the dashboard lists 200 runs, and how much ten open pages slow a learner."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.journal import Line, parser_for
from benchmarks.subscribers import updates_per_second
from benchmarks.tables import print_tables
from replayflow import Config, Trainer
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import NAMES, RunKeys


def store_runs(workspace: Workspace, count: int) -> None:
    """Stores `count` copies of one short run. They lack its rows, which the list never reads."""
    config, store = Config.load(env="CartPole-v1", steps=2000), workspace.store
    Trainer(config, run="run-0", home=workspace.home, local=True).train()
    first = Run.open(store, "run-0")
    for name in (f"run-{number}" for number in range(1, count)):
        keys, record = RunKeys(name), first.record.model_copy(update={"name": name})
        for source, copy in zip(first.keys.stored(), keys.stored(), strict=True):
            if copy != keys.replay:
                store.call("COPY", source, copy)
        store.call("HSET", keys.run, "record", record.model_dump_json())
        store.call("SADD", NAMES, name)


@contextmanager
def dashboard(home: Path) -> Iterator[str]:
    """Runs the dashboard's command, and yields its page's address."""
    command = [Path(sys.executable).with_name("replayflow"), "dashboard", "--json", "--home", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def seconds_to_list(browser: Browser, url: str, count: int) -> float:
    """The time from asking for the page, with an empty cache, to the frame after its last row."""
    with closing(browser.new_page()) as page:
        began = time.monotonic()
        page.goto(url, wait_until="commit")
        page.wait_for_function(f"() => document.querySelectorAll('tbody tr').length == {count}")
        page.evaluate("() => new Promise(requestAnimationFrame)")
        return time.monotonic() - began


def speed(run: Run, pages: list[Page], url: str | None, seconds: float) -> float:
    """The run's updates a second while all `pages` show `url`, or while they are blank."""
    for page in pages:
        page.goto(url or "about:blank")
    for page in pages if url else []:
        page.wait_for_selector("canvas")
    time.sleep(1)
    return updates_per_second(run, seconds)


def measure(options: argparse.Namespace) -> Line:
    """The times to list the runs, and for each pair of spells the speed with pages over none."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workspace = stack.enter_context(Workspace(home=home, create=True))
        store_runs(workspace, options.runs)
        url = stack.enter_context(dashboard(home))
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        times = [seconds_to_list(browser, url, options.runs) for _ in range(5)]

        # Evaluations come and go, which would drown the effect in noise.
        config = Config.load(env="CartPole-v1", steps=10**9, set={"eval.every": 10**9})
        job = Trainer(config, home=home).train_async()
        stack.callback(job.result)
        stack.callback(job.cancel)
        next(event for event in job if event.env_steps > 20_000 or event.ended)
        run, view = Run.open(workspace.store, job.name), f"{url}#runs={job.name}"
        pages, ratios = [browser.new_page() for _ in range(options.pages)], []
        for pair in range(options.pairs):
            order = (None, view)[:: 1 if pair % 2 else -1]
            rates = {shown: speed(run, pages, shown, options.seconds) for shown in order}
            ratios.append(rates[view] / rates[None])
    return {"listing_seconds": times, "ratios": ratios}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--pages", type=int, default=10)
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    options.journal.once(partial(measure, options), runs=options.runs, pages=options.pages)
    print_tables("dashboard", options.journal)


if __name__ == "__main__":
    main()
