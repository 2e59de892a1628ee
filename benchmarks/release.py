"""The first release, taken from git, to run beside the working tree with the same packages."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "0dea988"
ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def released(commit: str = RELEASE) -> Iterator[dict[str, str]]:
    """The environment variables under which `replayflow`, and all it starts, is `commit`'s."""
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        if not (command := Path(folder, "replayflow", "cli.py")).exists():
            command.write_text("from cli import main")  # Where the installed command looks for it.
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield {"PYTHONPATH": folder}
