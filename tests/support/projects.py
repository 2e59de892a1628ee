"""What the tests of schedules, pools and joiners share."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.weights import load_model
from tests.support.commands import ROOT

USERCODE = Path(__file__).parent / "simulators/known_returns.py"


IMPORTS_NAMESAKES = """
import cli, flows.roles, pipeline.features
assert cli.OWNER == flows.roles.OWNER == pipeline.features.OWNER == "the project"
"""
"""Source that fails unless it gets the modules of `users_folder`."""

ONLY_THE_PACKAGE = {"PYTHONPATH": str(ROOT / "scripts/editable")}
"""Variables under which a command finds `replayflow`, but not the checkout's other folders."""


def users_folder(folder):
    """Fills `folder` with `usercode.py`, and with modules that are named like parts of ours."""
    packages = ("flows/__init__.py", "flows/roles.py", "pipeline/__init__.py")
    for name in ("cli.py", "pipeline/features.py", *packages):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("OWNER = 'the project'")
    shutil.copy(USERCODE, folder / "usercode.py")
    return folder


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def stored_rows(run, field="obs"):
    """One field of each row, oldest first."""
    table = Table.open(run.store, run.name)
    return [row.tobytes() for rows, _ in blocks(table) for row in rows[field]]


def updates_behind(run):
    """How many updates the last weights of a `Stubborn` run have had, in any run."""
    return int(load_model(run, "last").agent.updates)


def command_lines(command):
    lines = []
    for process in command.processes():
        with suppress(psutil.Error):
            lines.append(" ".join(process.cmdline()))
    return "\n".join(lines)
