"""Runs the real `replayflow` command, and finds the processes that it leaves."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.servers import wait_for

ROOT = Path(__file__).resolve().parents[2]
SIMULATORS = ROOT / "tests/support/simulators/basic.py"
UNHURRIED = f"{ROOT}/tests/support/simulators/unhurried.py:make"

QUICK = {
    "agent.hidden": [16],
    "learn.start_rows": 200,
    "learn.batch_size": 32,
    "learn.samples_per_insert": 2,
    "eval.episodes": 2,
    "eval.every": 1000,
    "collect.collectors": 2,
    "collect.num_envs": 4,
    "collect.block_rows": 64,
}
"""Settings for a run that only has to work, not to learn."""

QUICK_FLAGS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]


class Command:
    """The command in one folder. Every process that it starts inherits a mark."""

    def __init__(self, folder, **environment):
        self.folder, self._mark = folder, uuid.uuid4().hex
        self.environment = {**os.environ, **environment, "TEST_MARK": self._mark}
        self._program = str(Path(sys.executable).with_name("replayflow"))

    def __call__(self, *words, status=0):
        """Runs it to its end, and checks its exit status."""
        process = self.start(*words)
        process.out, process.err = process.communicate()
        assert process.returncode == status, process.out + process.err
        return process

    def start(self, *words, program=None):
        return subprocess.Popen(
            [program or self._program, *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def json(self, *words, status=0):
        """Each line of its output under `--json`."""
        return list(map(json.loads, self(*words, "--json", status=status).out.splitlines()))

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark:
                    found.append(process)
        return found

    def kill_all(self):
        def none_left():
            processes = self.processes()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return not processes

        wait_for(none_left)


def read_until(process, condition):
    """Reads a command's `--json` events up to the first that meets `condition`."""
    for line in process.stdout:
        if condition(event := json.loads(line)):
            return event
    raise AssertionError(f"The command ended first: {process.stderr.read()}")
