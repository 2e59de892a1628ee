"""python -m benchmarks.faults --faults 200 --seed 0"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.faults.campaign import campaign, draw
from benchmarks.faults.home import BrokenPromiseError, Home

# Gymnasium's threshold for CartPole-v0. Acting at random gives about 22.
_LEARNED_RETURN = 195


def main() -> None:
    parser = argparse.ArgumentParser(description="Injects seeded faults into real runs.")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=60_000, help="of each run")
    parser.add_argument("--gap-seconds", type=float, default=2, help="the most between faults")
    given = parser.parse_args()
    home = Home(Path(tempfile.mkdtemp(prefix="faults-")))
    kinds, started = draw(given.faults, given.seed), time.monotonic()
    totals: Counter[str] = Counter()
    try:
        for run in campaign(
            home, kinds, given.seed, given.steps, _LEARNED_RETURN, given.gap_seconds
        ):
            print(json.dumps(run), flush=True)
            totals.update(run.pop("faults"), runs=1)
            totals.update({key: value for key, value in run.items() if key != "eval_return"})
    except BrokenPromiseError as error:
        sys.exit(f"{error}\nThe runs are kept in {home.folder}.")
    print(json.dumps({**totals, "seconds": round(time.monotonic() - started)}))
    shutil.rmtree(home.folder)


if __name__ == "__main__":
    main()
