"""Injects seeded faults into real runs, and keeps a line for each run.

A run that has passed is not made again. One that broke a promise is, and stays counted.
"""

import shutil
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.faults.campaign import KINDS_OF_REDIS, Plan, draw, strike
from benchmarks.faults.home import Home
from benchmarks.journal import parser_for
from benchmarks.tables import print_tables

# Gymnasium's threshold for CartPole-v0. Acting at random gives about 22.
_LEARNED_RETURN = 195
_CAMPAIGN = ("faults", "seed", "redis", "steps", "gap_seconds")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--redis", nargs="+", choices=KINDS_OF_REDIS, default=[*KINDS_OF_REDIS])
    parser.add_argument("--steps", type=int, default=60_000, help="of each run")
    parser.add_argument("--gap-seconds", type=float, default=2, help="the most between faults")
    parser.add_argument("--parallel", type=int, default=4, help="runs under fire at one time")
    given = parser.parse_args()
    journal, campaign = given.journal, {key: getattr(given, key) for key in _CAMPAIGN}
    passed = {line["run"] for line in journal.having(campaign=campaign) if "error" not in line}
    plans = [
        plan for plan in draw(given.faults, given.seed, given.redis) if plan.name not in passed
    ]
    with ProcessPoolExecutor(given.parallel) as pool:
        runs = [pool.submit(attempt, plan, given.steps, given.gap_seconds) for plan in plans]
        try:
            for run in as_completed(runs):
                print(journal.add(run.result() | {"campaign": campaign}), file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)
    print_tables("faults", journal)
    errors = [line["error"] for line in journal.having(campaign=campaign) if "error" in line]
    sys.exit("\n".join(errors) or None)


def attempt(plan: Plan, steps: int, gap_seconds: float) -> dict:
    """One run in a home of its own, which is kept if a promise was broken."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home, started = Home(Path(tempfile.mkdtemp(prefix="faults-"))), time.monotonic()
    try:
        result = strike(home, plan, steps, _LEARNED_RETURN, gap_seconds)
    except Exception:
        return {"run": plan.name, "error": f"{traceback.format_exc()}Kept in {home.folder}."}
    shutil.rmtree(home.folder)
    return {"run": plan.name, **result, "run_seconds": round(time.monotonic() - started)}


if __name__ == "__main__":
    main()
