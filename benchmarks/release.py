"""Takes an earlier commit from git, to run it beside the working tree with the same packages."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

LAST_RELEASE = "22b2064"
ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def released(commit: str) -> Iterator[dict[str, str]]:
    """Yields the environment variables under which `replayflow` runs the code of `commit`.

    They hold for every process that the command starts.
    """
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        if not (command := Path(folder, "replayflow", "cli.py")).exists():
            # The installed command imports `replayflow.cli`, which older commits have as `cli`.
            command.write_text("from cli import main")
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield {"PYTHONPATH": folder}
