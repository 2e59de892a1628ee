"""Finds a Redis server program, or installs one from conda-forge."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from replayflow.pipeline.errors import InputError

_SPEC = "redis-server>=7"
_HOW_TO_INSTALL = """Install it with one of:
  sudo apt install redis-server
  brew install redis
  conda install -c conda-forge redis-server
or name a server of your own with --redis URL."""


def cache_folder() -> Path:
    """The folder for what replayflow downloads or compiles once for all of a user's homes."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replayflow"


def redis_server() -> str:
    """The path of a Redis or Valkey server of version 7 or later.

    It takes one on `PATH`, or else a copy that it installed earlier, or else installs one now.
    """
    cache = cache_folder()
    installed = cache / "redis" / "bin" / "redis-server"
    for name in ("redis-server", "valkey-server", installed):
        found = shutil.which(name)
        if found and _is_recent(found):
            return str(found)
    _install(cache, installed)
    return str(installed)


def _is_recent(program: str | Path) -> bool:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    version = re.search(r"v=(\d+)\.", banner)
    return version is not None and int(version[1]) >= 7


def _install(cache: Path, program: Path) -> None:
    """Installs the server as `program`, unless that is forbidden or another command just did."""
    if os.environ.get("REPLAYFLOW_NO_INSTALL"):
        raise InputError(f"Found no redis-server of version 7.0 or later. {_HOW_TO_INSTALL}")
    prefix = program.parent.parent
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_recent(program):
            return
        print(
            f"Installing redis-server from conda-forge into {prefix} "
            "(REPLAYFLOW_NO_INSTALL=1 forbids this).",
            file=sys.stderr,
        )
        shutil.rmtree(prefix, ignore_errors=True)
        command = _installer(str(prefix))
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if not _is_recent(program):
        raise InputError(
            f"Could not install redis-server: {done.stderr.strip()[-500:]}\n{_HOW_TO_INSTALL}"
        )


def _installer(prefix: str) -> list[str]:
    """The command that installs the server into `prefix`.

    The user's own conda is preferred, since it knows their mirrors and proxies.
    """
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        return [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("conda_forge.py")),
            prefix,
            _SPEC,
        ]
    channel = ["--override-channels", "-c", "conda-forge"]
    return [conda, "create", "-y", "-q", "-p", prefix, *channel, _SPEC]
