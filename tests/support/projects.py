"""What the tests of schedules, pools and joiners share."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.policy import load_model

USERCODE = Path(__file__).parent / "simulators/known_returns.py"


def users_folder(folder):
    """Fills `folder` with the user's code, and with files named like our own packages."""
    (folder / "flows").mkdir(parents=True)
    for name in ("pipeline.py", "cli.py", "flows/__init__.py"):
        (folder / name).write_text(f"raise SystemExit('imported the {name} of the user')")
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
