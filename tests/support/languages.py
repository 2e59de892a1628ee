"""Builds the examples in other languages, and writes small programs that speak the protocol."""

import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap

from tests.support.commands import ROOT

PRELUDE = """
import json, os, sys, time
def say(message): print(message if isinstance(message, str) else json.dumps(message), flush=True)
SPACES = {"observation_space": {"low": [0], "high": [9]}, "action_space": {"n": 2}}
def serve(step, reset=lambda seed: {"obs": [0]}, spaces=SPACES):
    say(spaces)
    for line in sys.stdin:
        message = json.loads(line)
        say(reset(message["reset"]) if "reset" in message else step(message["step"]))
"""


def program(folder, source):
    """The `ENV` of a Python program with this source, which may call `say` and `serve`."""
    (file := folder / "sim.py").write_text(PRELUDE + textwrap.dedent(source))
    return "exec:" + shlex.join([sys.executable, "-I", "-S", str(file)])


def build_examples(folder):
    """Copies the examples to `folder`, and builds the program `tank` and both FMUs there."""
    shutil.copytree(ROOT / "examples/languages", folder, dirs_exist_ok=True)
    subprocess.run(["cc", "-O2", "tank.c", "-o", "tank", "-lm"], cwd=folder, check=True)
    build = runpy.run_path(str(folder / "build_fmu.py"))["build"]
    build(folder / "tank.fmu", 3)
    build(folder / "tank2.fmu", 2)
    return folder
