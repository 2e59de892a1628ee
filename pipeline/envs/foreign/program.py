"""Starts a user's program, and exchanges lines with it over its standard input and output."""

import os
import re
import select
import shlex
import signal
import subprocess
import warnings
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from json import dumps
from pathlib import Path
from typing import Any

import psutil

from replayflow.pipeline.config.limits import PROGRAM_LINE_BYTES
from replayflow.pipeline.envs.foreign.messages import shown
from replayflow.pipeline.envs.foreign.warden import guarded
from replayflow.pipeline.errors import InputError, SimulatorError

_READ_BYTES = 1 << 16
_LOOK_SECONDS = 0.5
"""How often a silent program is looked at."""
_HINT_SECONDS = 5
_CLOSING_SECONDS = 2
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{(\w+)\}")
"""`{{text}}` or `{name}`, but not the `${NAME}` of a shell that the command starts."""
_FLUSH = (
    "It must flush its output after every line: fflush(stdout) in C, std::endl in C++, "
    "flush=True in Python."
)


def command_words(command: str, kwargs: Mapping[str, Any]) -> list[str]:
    """Splits a command as a shell would, and puts `env.kwargs.NAME` in the place of `{NAME}`.

    The values go in after the split, so each stays inside its word, whatever it holds.
    """
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"Cannot read the command {command!r}: {error}.") from None
    if not words:
        raise InputError("Give a command after exec:, as in exec:./simulator.")
    places = {name for _, name in _PLACEHOLDER.findall(command) if name}
    for key in places - kwargs.keys():
        raise InputError(
            f"The command has {{{key}}}, but env.kwargs.{key} is not set. If the program should "
            f"get the braces themselves, write {{{{{key}}}}}."
        )
    for key in kwargs.keys() - places:
        raise InputError(
            f"env.kwargs.{key} would not reach the program. Give it a place in the command, as in "
            f"'exec:{command} --{key} {{{key}}}'."
        )
    texts = {key: one if isinstance(one, str) else dumps(one) for key, one in kwargs.items()}
    words[0] = os.path.expanduser(words[0])  # noqa: PTH111 (Path would drop a leading "./".)
    return [
        _PLACEHOLDER.sub(lambda found: texts.get(found[2], found[0][1:-1]), one) for one in words
    ]


class Program:
    """A running program that answers each line with one line.

    It leads a process group of its own. So the terminal's Ctrl-C, which asks a run to stop with a
    checkpoint, does not reach it, and whatever it starts ends with it. Its standard error is this
    process's.
    """

    def __init__(self, words: Sequence[str], timeout_seconds: float) -> None:
        """A program that is silent for `timeout_seconds` counts as hung."""
        self._name, self._timeout_seconds = Path(words[0]).name, timeout_seconds
        self._unread, self._has_spoken = bytearray(), False
        self._process = process = _start(words)
        assert process.stdin is not None and process.stdout is not None
        self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)
        stack = ExitStack()
        stack.callback(process.wait)
        stack.enter_context(guarded(process.pid))
        stack.enter_context(process.stdout)
        stack.callback(_let_it_end, process)
        self.close = weakref.finalize(self, stack.close)
        """Ends its input, gives it a moment to leave, and kills what is left of its group."""

    def send(self, line: bytes) -> None:
        """Writes a line, and does not wait for the answer."""
        if not self.close.alive:  # Its descriptors may be another file's by now.
            raise SimulatorError(f"The program {self._name} has been closed.")
        if self._poller.poll(0):
            self._read()
        # A line too many would otherwise pair every later action with the answer to another.
        if self._unread.strip():
            raise InputError(
                f"The program wrote a line that nobody had asked for: {shown(bytes(self._unread))}"
                "\nIt must answer each message with exactly one line, also at an episode's end."
            )
        try:
            while line:
                line = line[os.write(self._input, line) :]
        except BrokenPipeError:
            raise self._ended() from None

    def receive(self) -> bytes:
        """Waits for the next line that is not blank."""
        searched = 0
        while True:
            if (end := self._unread.find(b"\n", searched)) >= 0:
                line, searched = bytes(self._unread[:end]), 0
                del self._unread[: end + 1]
                if line.strip():
                    self._has_spoken = True
                    return line
            elif (searched := len(self._unread)) > PROGRAM_LINE_BYTES:
                raise InputError(f"The program wrote over {PROGRAM_LINE_BYTES:,} bytes in a line.")
            else:
                self._await_output()
                self._read()

    def _read(self) -> None:
        if not (data := os.read(self._output, _READ_BYTES)):
            raise self._ended()
        self._unread += data

    def _await_output(self) -> None:
        """Waits until there is output. It counts its own waits, so a suspended run does not age."""
        waited, waiting_before = 0.0, None
        while not self._poller.poll(1000 * _LOOK_SECONDS):
            waited += _LOOK_SECONDS
            if self._process.poll() is not None:  # A child of it holds its output open.
                raise self._ended()
            if (waiting := _waiting_for_input(self._process.pid)) and waiting == waiting_before:
                raise self._deadlocked()
            if waited >= self._timeout_seconds:
                raise SimulatorError(
                    f"The program {self._name} gave no answer within "
                    f"collect.step_timeout_seconds ({self._timeout_seconds:g}). {self._advice()}"
                )
            if waited == _HINT_SECONDS and not self._has_spoken:
                warnings.warn(
                    f"{self._name} has yet to write its spaces. {self._advice()}", stacklevel=1
                )
            waiting_before = waiting

    def _advice(self) -> str:
        if self._unread.strip():
            return f"It must end its line with a newline, after: {shown(bytes(self._unread))}"
        return _FLUSH

    def _deadlocked(self) -> InputError:
        owed = "its answer" if self._has_spoken else "its spaces, which it must write first"
        return InputError(
            f"The program {self._name} is waiting for input, while replayflow is waiting for "
            f"{owed}. {self._advice()}"
        )

    def _ended(self) -> SimulatorError:
        try:
            status = self._process.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            return SimulatorError(f"The program {self._name} closed its input or its output.")
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        last = f" It last wrote: {shown(bytes(self._unread))}" if self._unread.strip() else ""
        return SimulatorError(f"The program {self._name} {how}.{last}")


def _start(words: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
    except (OSError, ValueError) as error:
        is_here = isinstance(error, FileNotFoundError) and "/" not in words[0]
        hint = f" Write ./{words[0]}." if is_here and Path(words[0]).is_file() else ""
        raise InputError(
            f"Cannot start {words[0]} in {Path.cwd()}: {getattr(error, 'strerror', error)}.{hint} "
            "No shell reads the command, so put pipes and variables into a script."
        ) from None


def _let_it_end(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None
    process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_CLOSING_SECONDS)


def _waiting_for_input(pid: int) -> list[Any] | None:
    """A program's counts of context switches if it is blocked reading our pipe, or else None.

    A program whose counts then stay the same will never answer. Only Linux shows this, and not for
    a program that waits through an event loop.
    """
    with suppress(OSError, psutil.Error):
        program = psutil.Process(pid)
        family, pipe = [program, *program.children(True)], Path(f"/proc/{pid}/fd/0").readlink()
        for member in family:
            about = Path(f"/proc/{member.pid}")
            if "pipe_read" in (about / "wchan").read_text():
                descriptor = int((about / "syscall").read_text().split()[1], 16)
                if (about / f"fd/{descriptor}").readlink() == pipe:
                    return [(one.num_ctx_switches(), one.cpu_times()) for one in family]
    return None
