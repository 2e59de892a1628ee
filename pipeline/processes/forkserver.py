"""The fork server: loads torch and the shared compiled routines once, and forks each role.

It is run as a module, with the argument FD. A request on that socket is one byte with two file
descriptors: the role's link and its output. The server writes the role's exit status to the
link. When the owner's end of FD closes, it kills every role and exits.

It holds no locks, threads, connections or CUDA state, so that forking it is safe.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from replayflow.pipeline.agents.fused.cache import compiled_kinds
from replayflow.pipeline.services.keeper import end_with_parent

ROLE_MODULE = "replayflow.pipeline.processes.role_process"
BUILT_IN_AGENT, OWN_AGENT = b".", b"+"
"""The byte of a request, which says whether the role has an agent of the user's."""


def main(requests: socket.socket) -> None:
    """Forks a role for each request, until the owner closes the socket."""
    _preload(ROLE_MODULE)
    for kind in compiled_kinds():  # The first role that needs another's kernels compiles them.
        _preload("replayflow.pipeline.model.fused")
        _preload(f"replayflow.pipeline.agents.fused.{kind}")
    links: dict[int, socket.socket] = {}
    try:
        while True:
            if select.select([requests], [], [], 0.02)[0]:
                byte, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
                if not byte:
                    return
                if byte == OWN_AGENT:
                    _preload("torch._dynamo")  # Making one of torch's optimizers imports it.
                link, output = socket.socket(fileno=descriptors[0]), descriptors[1]
                if (pid := os.fork()) == 0:
                    _become_role(link, output, [requests, *links.values()])
                os.close(output)
                links[pid] = link
            _reap(links)
    finally:
        for pid in links:
            _kill_group(pid)
            os.waitpid(pid, 0)


def _preload(module: str) -> None:
    """Imports a module for the roles to share. Freezing keeps them from copying its pages."""
    gc.disable()
    with suppress(Exception):  # Each role will meet the same error, and its log shows it.
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _become_role(link: socket.socket, output: int, others: list[socket.socket]) -> NoReturn:
    """In a new fork: takes a process group of its own, closes `others`, and runs the role."""
    try:
        os.setpgid(0, 0)
        end_with_parent(signal.SIGKILL)
        for other in others:
            other.close()
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        importlib.import_module(ROLE_MODULE).main(link)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _reap(links: dict[int, socket.socket]) -> None:
    """Sends the exit status of each role that has ended to its supervisor."""
    while links and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, status = ended
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)  # Processes that its simulator started.
        with links.pop(pid) as link, suppress(OSError):
            message = json.dumps({"exit": os.waitstatus_to_exitcode(status)})
            link.send(f"\n{message}\n".encode(), socket.MSG_DONTWAIT)


def _kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv.pop())))  # A simulator must not see it as its own.
    os._exit(0)  # Tearing torch down takes most of a second.
